//! What can be downloaded, from where, and its checksums.

use super::checksum::Checksum::{self, Sha256};

pub(crate) struct Benchmark<'a> {
    pub(crate) name: &'a str,
    pub(super) base_url: &'a str,
    pub(super) files: &'a [&'a str],
    /// The checksum of each file.
    pub(super) md5: &'a [&'a str],
    /// Set if the one file is a gzipped tar archive.
    pub(super) archive: Option<Archive<'a>>,
}

pub(super) struct Archive<'a> {
    pub(super) inner_folder: &'a str,
    /// The names of the files that we read.
    pub(super) members: &'a [&'a str],
}

/// One commit of a Hugging Face repository, so that a later upload cannot break the checksum.
#[derive(Clone, Copy)]
pub(crate) struct Pretrained<'a> {
    pub(super) repository: &'a str,
    pub(super) revision: &'a str,
    pub(super) checksum: Checksum<'a>,
    /// The terms of the weights, and of the data that they were trained on.
    pub(crate) licence: &'a str,
}

const IDX_FILES: [&str; 4] = [
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
];

/// Every address is `https`, since many proxies open a tunnel to no other port.
pub(crate) const BENCHMARKS: [Benchmark; 4] = [
    Benchmark {
        name: "mnist",
        // PyTorch's mirror, because the authors' own site does not serve the files reliably.
        base_url: "https://ossci-datasets.s3.amazonaws.com/mnist",
        files: &IDX_FILES,
        md5: &[
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ],
        archive: None,
    },
    Benchmark {
        name: "fashion-mnist",
        base_url: "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion",
        files: &IDX_FILES,
        md5: &[
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ],
        archive: None,
    },
    Benchmark {
        name: "cifar10",
        base_url: "https://www.cs.toronto.edu/~kriz",
        files: &["cifar-10-binary.tar.gz"],
        md5: &["c32a1d4ab5d03f1284b67883e8d87530"],
        archive: Some(Archive {
            inner_folder: "cifar-10-batches-bin",
            members: &[
                "batches.meta.txt",
                "data_batch_1.bin",
                "data_batch_2.bin",
                "data_batch_3.bin",
                "data_batch_4.bin",
                "data_batch_5.bin",
                "test_batch.bin",
            ],
        }),
    },
    Benchmark {
        name: "stl10",
        base_url: "https://ai.stanford.edu/~acoates/stl10",
        files: &["stl10_binary.tar.gz"],
        md5: &["91f7769df0f17e558f3565bffb0c7dfb"],
        archive: Some(Archive {
            inner_folder: "stl10_binary",
            members: &[
                "class_names.txt",
                "train_X.bin",
                "train_y.bin",
                "test_X.bin",
                "test_y.bin",
            ],
        }),
    },
];

const TIMM_TERMS: &str = "Apache-2.0; trained on ImageNet-1k, whose terms allow only non-commercial \
    research and education, which their author says to assume for the weights too";
const DINOV2_TERMS: &str = "Apache-2.0; trained on LVD-142M, which its authors have not published";

pub(crate) const RESNET18: Pretrained = Pretrained {
    repository: "timm/resnet18.a1_in1k",
    revision: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    checksum: Sha256("80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"),
    licence: TIMM_TERMS,
};

pub(crate) const MOBILENETV4_SMALL: Pretrained = Pretrained {
    repository: "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    revision: "331fb803779522b685cf942e15f914fb6741c1eb",
    checksum: Sha256("7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"),
    licence: TIMM_TERMS,
};

pub(crate) const DINOV2_SMALL: Pretrained = Pretrained {
    repository: "facebook/dinov2-small",
    revision: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    checksum: Sha256("ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"),
    licence: DINOV2_TERMS,
};

pub(crate) const DINOV2_BASE: Pretrained = Pretrained {
    repository: "facebook/dinov2-base",
    revision: "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    checksum: Sha256("d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841"),
    licence: DINOV2_TERMS,
};
