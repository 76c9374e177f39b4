use std::io::{Cursor, Write};

use zip::CompressionMethod;

use super::*;

pub(super) fn npy_in_order(descr: &str, shape: &str, fortran_order: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}");
    [
        b"\x93NUMPY\x01\x00\x76\x00",
        format!("{header:117}\n").as_bytes(),
        data,
    ]
    .concat()
}

pub(super) fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_in_order(descr, shape, "False", data)
}

pub(super) fn text_npy(letters: &str) -> Vec<u8> {
    let codes: Vec<u8> = letters
        .chars()
        .flat_map(|letter| [letter as u32, 0])
        .flat_map(u32::to_le_bytes)
        .collect();
    npy("<U2", &format!("{},", letters.chars().count()), &codes)
}

pub(super) fn npz(method: CompressionMethod, arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (key, bytes) in arrays {
        let options = zip::write::SimpleFileOptions::default().compression_method(method);
        archive.start_file(format!("{key}.npy"), options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn open_unlabelled(bytes: Vec<u8>, scratch: &Scratch) -> Dataset {
    Dataset::open_inputs(
        &[scratch.write("a.npy", bytes)],
        &DataOptions::default(),
        &Silent,
    )
    .unwrap()
}

#[test]
fn every_order_of_axes_gives_the_same_image() {
    let sizes @ [_, height, width, channels] = [2, 5, 6, 3];
    let value = |[n, y, x, c]: [usize; 4]| (((n * height + y) * width + x) * channels + c) as u8;
    // `axes` lists the roles from slowest to fastest in the file.
    let stored = |axes: [usize; 4]| -> Vec<u8> {
        let position = |mut flat: usize| {
            let mut position = [0; 4];
            for &axis in axes.iter().rev() {
                position[axis] = flat % sizes[axis];
                flat /= sizes[axis];
            }
            position
        };
        (0..180).map(|flat| value(position(flat))).collect()
    };
    let scratch = Scratch::new();
    for (shape, fortran, axes) in [
        ("2, 5, 6, 3", "False", [0, 1, 2, 3]),
        ("2, 3, 5, 6", "False", [0, 3, 1, 2]),
        ("2, 5, 6, 3", "True", [3, 2, 1, 0]),
        ("2, 3, 5, 6", "True", [2, 1, 3, 0]),
    ] {
        let data = open_unlabelled(npy_in_order("|u1", shape, fortran, &stored(axes)), &scratch);
        assert_eq!(
            data.image(1).unwrap(),
            Image::from_u8(5, 6, 3, (90..180).collect()).unwrap(),
            "{shape} {fortran}"
        );
    }
}

#[test]
fn vectors_of_any_number_type_become_floats() {
    let scratch = Scratch::new();
    for (descr, bytes, expected) in [
        (
            "<f4",
            [1.5f32, -2.0].map(f32::to_le_bytes).concat(),
            [1.5, -2.0],
        ),
        (
            ">f8",
            [1.5f64, -2.0].map(f64::to_be_bytes).concat(),
            [1.5, -2.0],
        ),
        ("<f2", vec![0x00, 0x3e, 0x00, 0xc0], [1.5, -2.0]),
        (
            "<i2",
            [300i16, -2].map(i16::to_le_bytes).concat(),
            [300.0, -2.0],
        ),
        ("|u1", vec![200, 0], [200.0, 0.0]),
    ] {
        let data = open_unlabelled(npy(descr, "1, 2", &bytes), &scratch);
        assert!(data.is_vectors());
        assert_eq!(
            data.image(0).unwrap(),
            Image::from_f32(1, 1, 2, expected.to_vec()).unwrap(),
            "{descr}"
        );
    }
    let data = open_unlabelled(npy("<f4", "1, 1", &f32::NAN.to_le_bytes()), &scratch);
    assert_mentions(&data.image(0).unwrap_err().to_string(), &["a.npy#0", "NaN"]);
}

#[test]
fn later_versions_of_the_format_state_the_header_length_in_four_bytes() {
    let scratch = Scratch::new();
    for version in [2, 3] {
        let mut bytes = npy("|u1", "1, 1, 2", &[7, 9]);
        bytes[6] = version;
        bytes.splice(10..10, [0, 0]);
        assert_eq!(bytes_of(&open_unlabelled(bytes, &scratch), 0), [7, 9]);
    }
}

#[test]
fn labels_are_found_beside_an_array() {
    let data = npy("|u1", "2, 1", &[1, 2]);
    for (data_name, labels_name, content) in [
        ("cells.npy", "cells.labels.npy", text_npy("猫b")),
        ("images.npy", "labels.npy", text_npy("猫b")),
        ("X_train.npy", "y_train.npy", text_npy("猫b")),
        ("cells.npy", "cells.labels.csv", "Label\n猫\nb\n".into()),
    ] {
        let scratch = Scratch::new();
        scratch.write(labels_name, content);
        assert_eq!(labels(&open(scratch.write(data_name, &data))), ["猫", "b"]);
        assert_eq!(labels(&open(scratch.root())), ["猫", "b"]);
    }
    assert_mentions(
        &refusal(Scratch::new().write("cells.npy", &data)),
        &["has no labels", "NAME.labels.npy"],
    );
}

#[test]
fn an_archive_gives_splits_groups_and_class_names() {
    let arrays = [
        ("testX", npy("<u2", "1, 1, 2", &[1, 2, 3, 4])),
        ("testY", npy("|b1", "1, 2", &[0, 1])),
        (
            "train_images",
            npy(">u2", "2, 1, 2", &[0, 1, 0, 2, 0, 3, 1, 0]),
        ),
        (
            "train_labels",
            npy("<i8", "2, 1", &[1i64, 0].map(i64::to_le_bytes).concat()),
        ),
        ("train_groups", text_npy("pp")),
        ("class_names", text_npy("za")),
    ];
    let scratch = Scratch::new();
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        let data = open(scratch.write("set.npz", npz(method, &arrays)));
        assert_eq!(labels(&data), ["a", "z", "a"]);
        assert_eq!(data.label(1), Some(0));
        assert_eq!(
            splits(&data),
            [Some(Split::Train), Some(Split::Train), Some(Split::Test)]
        );
        assert!(data.group(0).is_some() && data.group(0) == data.group(1));
        assert_eq!(
            data.image(1).unwrap(),
            Image::from_u16(1, 2, 1, vec![3, 256]).unwrap()
        );
        assert!(data.name(2).ends_with("set.npz:testX#0"));
    }
}

#[test]
fn wrong_arrays_are_refused_by_name() {
    let scratch = Scratch::new();
    for (bytes, cause) in [
        (npy("|u1", "1000000000, 28, 28", &[]), "limit of 50000000"),
        (npy("|u1", "1, 60000, 60000", &[]), "limit of 128000000"),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(),
            "limit of 4096",
        ),
        (npy("<f4", "3, 2", &[0; 23]), "cut off"),
        (npy("|O", "3,", &[]), "never loaded"),
        (npy("<c8", "1, 1", &[0; 8]), "<c8"),
        (npy("<M8[ns]", "1,", &[0; 8]), "<M8[ns]"),
        (npy("|f4", "1, 1", &[0; 4]), "malformed"),
        (npy("<f4", "", &[0; 4]), "a single value"),
        (npy("|u1", "1, 1, 1, 1, 1", &[0]), "5 axes"),
        (b"label,feature\n1,2".to_vec(), "not a NumPy array"),
    ] {
        assert_mentions(&refusal(scratch.write("a.npy", bytes)), &["a.npy", cause]);
    }
    let row = || npy("|u1", "1, 2", &[1, 1]);
    for (arrays, cause) in [
        ([("a", row()), ("b", row())], "among [a, b]"),
        (
            [("x", row()), ("y", text_npy("ab"))],
            "2 labels for 1 images",
        ),
        ([("x", row()), ("y", row())], "not one-hot"),
    ] {
        assert_mentions(
            &refusal(scratch.write("a.npz", npz(CompressionMethod::Stored, &arrays))),
            &["a.npz", cause],
        );
    }
}
