use std::io::Write;

use super::*;

pub(super) fn idx(axes: &[u32], values: &[u8]) -> Vec<u8> {
    let header = [0, 0, 8, axes.len() as u8]
        .into_iter()
        .chain(axes.iter().flat_map(|axis| axis.to_be_bytes()));
    header.chain(values.iter().copied()).collect()
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_demo_is_balanced_named_and_clean() {
    let demo = open("builtin:demo");
    assert_eq!(demo.benchmark(), Some("demo"));
    assert_eq!(
        (&*demo.classes()[0], &*demo.classes()[9]),
        ("T-shirt/top", "Ankle boot")
    );
    assert_eq!(demo.split(Split::Train).unwrap().class_counts(), [500; 10]);
    assert_eq!(demo.split(Split::Test).unwrap().class_counts(), [100; 10]);
    assert!(demo.split(Split::Val).is_none());
    let survey = demo.screened(false, &Silent).unwrap().1;
    assert_eq!(
        (survey.typical_size(), survey.warnings()),
        ((28, 28), vec![])
    );
}

#[test]
fn an_unknown_name_lists_the_known_ones() {
    assert_mentions(&refusal("mnsit"), &["mnsit: no such file", "fashion-mnist"]);
    assert_mentions(
        &refusal("builtin:imagenet"),
        &["imagenet: no such", "cifar10"],
    );
}

#[test]
fn idx_is_read_plain_or_gzipped_and_only_once() {
    let scratch = Scratch::new();
    let train = idx(&[2, 2, 3], &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
    scratch.write("MNIST/raw/train-images-idx3-ubyte", &train);
    scratch.write("MNIST/raw/train-images-idx3-ubyte.gz", gzip(&train));
    scratch.write(
        "MNIST/raw/train-labels-idx1-ubyte.gz",
        gzip(&idx(&[2], &[10, 2])),
    );
    let test = scratch.write(
        "MNIST/raw/t10k-images.idx3-ubyte.gz",
        gzip(&idx(&[1, 2, 3], &[9; 6])),
    );
    scratch.write("MNIST/raw/t10k-labels.idx1-ubyte", idx(&[1], &[2]));
    let data = open(scratch.root());
    assert_eq!(
        (labels(&data), data.benchmark()),
        (vec!["10", "2", "2"], None)
    );
    assert_eq!(data.classes(), ["2", "10"]);
    assert_eq!(
        splits(&data),
        [Some(Split::Train), Some(Split::Train), Some(Split::Test)]
    );
    assert_eq!(
        data.image(1).unwrap(),
        Image::from_u8(2, 3, 1, vec![7, 8, 9, 10, 11, 12]).unwrap()
    );
    assert!(data.name(2).ends_with("t10k-images.idx3-ubyte.gz#0"));
    assert_eq!(labels(&open(test)), ["2"]);
}

#[test]
fn wrong_idx_files_are_refused_by_name() {
    let whole = idx(&[2, 2, 2], &[0; 8]);
    let packed = gzip(&whole);
    let cases: [(&[u8], &str); 8] = [
        (&whole[..20], "cut off"),
        (&packed[..packed.len() - 6], "cut off"),
        (b"", "header is incomplete"),
        (b"<html>Not found</html>", "does not start as an IDX"),
        (&idx(&[3, 2, 2], &[0; 12]), "has 2 labels"),
        (&idx(&[1_000_000_000, 28, 28], &[]), "limit of 50000000"),
        (
            &gzip(&idx(&[1_000_000_000, 28, 28], &[])),
            "limit of 50000000",
        ),
        (&idx(&[2, 60_000, 60_000], &[]), "limit of 128000000"),
    ];
    for (images, cause) in cases {
        let scratch = Scratch::new();
        scratch.write("train-images-idx3-ubyte", images);
        scratch.write("train-labels-idx1-ubyte", idx(&[2], &[0, 1]));
        assert_mentions(
            &refusal(scratch.root()),
            &["train-images-idx3-ubyte", cause],
        );
    }
}

#[test]
fn cifar_planes_become_pixels() {
    let scratch = Scratch::new();
    let mut record = vec![0; 3073];
    record[0] = 9;
    // Green, row 2, column 5.
    record[1 + 1024 + 2 * 32 + 5] = 200;
    scratch.write("data_batch_1.bin", &record);
    scratch.write("test_batch.bin", [0; 3073]);
    let data = open(scratch.root());
    assert_eq!(
        (labels(&data), data.benchmark()),
        (vec!["truck", "airplane"], Some("cifar10"))
    );
    assert_eq!(splits(&data), [Some(Split::Train), Some(Split::Test)]);
    assert_eq!(
        bytes_of(&data, 0).iter().position(|&value| value == 200),
        Some((2 * 32 + 5) * 3 + 1)
    );

    assert_mentions(
        &refusal(scratch.write("test_batch.bin", [0; 3000])),
        &["test_batch.bin", "cut off"],
    );
    assert_mentions(
        &refusal(scratch.write("test_batch.bin", [10; 3073])),
        &["row 0 has the label 10"],
    );
}

#[test]
fn stl_is_column_major_with_labels_from_one() {
    let scratch = Scratch::new();
    let mut images = vec![0; 2 * 3 * 96 * 96];
    // Blue, column 7, row 3.
    images[2 * 96 * 96 + 7 * 96 + 3] = 200;
    scratch.write("train_X.bin", &images);
    scratch.write("unlabeled_X.bin", &images);
    scratch.write("train_y.bin", [1, 10]);
    let data = open(scratch.root());
    assert_eq!(
        (labels(&data), data.benchmark()),
        (vec!["airplane", "truck"], Some("stl10"))
    );
    assert_eq!(
        bytes_of(&data, 0).iter().position(|&value| value == 200),
        Some((3 * 96 + 7) * 3 + 2)
    );

    scratch.write("train_y.bin", [0, 1]);
    assert_mentions(
        &refusal(scratch.root()),
        &["train_y.bin", "numbered 1 to 10"],
    );
    scratch.write("train_y.bin", [1]);
    assert_mentions(&refusal(scratch.root()), &["train_y.bin has 1 labels"]);
}

#[test]
fn emnist_is_read_upright_and_its_sets_are_not_mixed() {
    let scratch = Scratch::new();
    let write = |start: &str| {
        scratch.write(&format!("{start}-labels-idx1-ubyte"), idx(&[1], &[2]));
        scratch.write(
            &format!("{start}-images-idx3-ubyte"),
            idx(&[1, 2, 2], &[1, 2, 3, 4]),
        )
    };
    assert_eq!(
        bytes_of(&open(write("emnist-digits-test")), 0),
        [1, 3, 2, 4]
    );
    write("emnist-letters-train");
    assert_mentions(&refusal(scratch.root()), &["another data set"]);
    assert_eq!(bytes_of(&open(write("tissuemnist-test")), 0), [1, 2, 3, 4]);
}
