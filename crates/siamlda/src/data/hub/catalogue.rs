//! What can be downloaded, from where, and its checksums.

use super::checksum::Checksum::{self, Md5, Sha256};

pub(super) struct Dataset<'a> {
    pub(super) name: &'a str,
    pub(super) base_url: &'a str,
    pub(super) files: &'a [(&'a str, Checksum<'a>)],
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
}

pub(super) const DATASETS: [Dataset; 4] = [
    Dataset {
        name: "mnist",
        // PyTorch's mirror, because the authors' own site does not serve the files reliably.
        base_url: "https://ossci-datasets.s3.amazonaws.com/mnist",
        files: &[
            (
                "train-images-idx3-ubyte.gz",
                Md5("f68b3c2dcbeaaa9fbdd348bbdeb94873"),
            ),
            (
                "train-labels-idx1-ubyte.gz",
                Md5("d53e105ee54ea40749a09fcbcd1e9432"),
            ),
            (
                "t10k-images-idx3-ubyte.gz",
                Md5("9fb629c4189551a2d022fa330f9573f3"),
            ),
            (
                "t10k-labels-idx1-ubyte.gz",
                Md5("ec29112dd5afa0611ce80d1b7f02629c"),
            ),
        ],
        archive: None,
    },
    Dataset {
        name: "fashion-mnist",
        base_url: "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        files: &[
            (
                "train-images-idx3-ubyte.gz",
                Md5("8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
            ),
            (
                "train-labels-idx1-ubyte.gz",
                Md5("25c81989df183df01b3e8a0aad5dffbe"),
            ),
            (
                "t10k-images-idx3-ubyte.gz",
                Md5("bef4ecab320f06d8554ea6380940ec79"),
            ),
            (
                "t10k-labels-idx1-ubyte.gz",
                Md5("bb300cfdad3c16e7a12a480ee83cd310"),
            ),
        ],
        archive: None,
    },
    Dataset {
        name: "cifar10",
        base_url: "https://www.cs.toronto.edu/~kriz",
        files: &[(
            "cifar-10-binary.tar.gz",
            Md5("c32a1d4ab5d03f1284b67883e8d87530"),
        )],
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
    Dataset {
        name: "stl10",
        base_url: "http://ai.stanford.edu/~acoates/stl10",
        files: &[(
            "stl10_binary.tar.gz",
            Md5("91f7769df0f17e558f3565bffb0c7dfb"),
        )],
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

pub(crate) const RESNET18: Pretrained = Pretrained {
    repository: "timm/resnet18.a1_in1k",
    revision: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    checksum: Sha256("80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"),
};

pub(crate) const MOBILENETV4_SMALL: Pretrained = Pretrained {
    repository: "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    revision: "331fb803779522b685cf942e15f914fb6741c1eb",
    checksum: Sha256("7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"),
};

pub(crate) const DINOV2_SMALL: Pretrained = Pretrained {
    repository: "facebook/dinov2-small",
    revision: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    checksum: Sha256("ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"),
};
