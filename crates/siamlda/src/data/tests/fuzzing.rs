use zip::CompressionMethod;

use super::arrays::{npy, npy_in_order, npz, text_npy};
use super::benchmarks::{gzip, idx};
use super::*;
use crate::data::fuzz::fuzz;

/// Fuzzes the file `target` among intact `companions`, and reads every image of whatever opens.
fn fuzz_file(target: &str, seeds: &[Vec<u8>], companions: &[(&str, &[u8])]) {
    let scratch = Scratch::new();
    for (name, bytes) in companions {
        scratch.write(name, bytes);
    }
    fuzz(target, seeds, |bytes| {
        let path = scratch.write(target, bytes);
        if target.ends_with(".csv") {
            // A manifest's images are not read, since a changed path may name any file.
            return Dataset::open(path, &Silent).is_ok();
        }
        Dataset::open(scratch.root(), &Silent)
            .is_ok_and(|data| (0..data.len()).all(|index| data.image(index).is_ok()))
    });
}

#[test]
fn idx_images() {
    let plain = idx(&[3, 2, 2], &[7; 12]);
    let seeds = [
        gzip(&plain),
        plain,
        idx(&[3, 2, 1, 2], &[7; 12]),
        idx(&[3, 4], &[7; 12]),
    ];
    fuzz_file(
        "train-images-idx3-ubyte",
        &seeds,
        &[("train-labels-idx1-ubyte", &idx(&[3], &[0, 1, 2]))],
    );
}

#[test]
fn idx_labels() {
    let seeds = [idx(&[3], &[0, 1, 2]), gzip(&idx(&[3], &[0, 1, 2]))];
    fuzz_file(
        "train-labels-idx1-ubyte",
        &seeds,
        &[("train-images-idx3-ubyte", &idx(&[3, 2, 2], &[7; 12]))],
    );
}

#[test]
fn cifar() {
    fuzz_file("data_batch_1.bin", &[vec![3; 2 * 3073]], &[]);
}

#[test]
fn stl_images() {
    fuzz_file(
        "train_X.bin",
        &[vec![3; 3 * 96 * 96]],
        &[("train_y.bin", &[1])],
    );
}

#[test]
fn stl_labels() {
    fuzz_file(
        "train_y.bin",
        &[vec![1, 10]],
        &[("train_X.bin", &[3; 2 * 3 * 96 * 96])],
    );
}

#[test]
fn npy_data() {
    let seeds = [
        npy("|u1", "2, 2, 2, 3", &[1; 24]),
        npy("<f4", "2, 3", &[1; 24]),
        npy_in_order("<i2", "2, 3, 2", "True", &[1; 24]),
    ];
    fuzz_file("x.npy", &seeds, &[("y.npy", &text_npy("ab"))]);
}

#[test]
fn npy_labels() {
    let seeds = [
        text_npy("ab"),
        npy("<i4", "2,", &[1; 8]),
        npy("|u1", "2, 2", &[0, 1, 1, 0]),
        npy("|S2", "2,", b"abc\0"),
    ];
    fuzz_file("y.npy", &seeds, &[("x.npy", &npy("<f4", "2, 3", &[1; 24]))]);
}

#[test]
fn npz_archive() {
    let arrays = [("x", npy("<f4", "2, 3", &[1; 24])), ("y", text_npy("ab"))];
    fuzz_file(
        "set.npz",
        &[CompressionMethod::Stored, CompressionMethod::Deflated]
            .map(|method| npz(method, &arrays)),
        &[],
    );
}

#[test]
fn manifest() {
    let text = "Title\r\n\r\npath;label;split;group\r\n\
                img\\1.png;\"猫;\"\"x\"\"\";train;p1\r\n\
                img/2.png;b;test;p2\r\n";
    let utf16 = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    fuzz_file(
        "m.csv",
        &[text.into(), utf16, "path,label\na.png,1\nb.png,2\n".into()],
        &[],
    );
}
