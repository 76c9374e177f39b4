use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::*;

/// A shard as the `datasets` library writes it. Each row is an image's shade, or null, and a label.
fn shard(row_groups: &[&[(Option<u8>, i64)]]) -> Vec<u8> {
    let schema =
        "message schema { optional group img { optional binary bytes; } required int64 label; }";
    let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
    let label = serde_json::json!({"names": ["zebra", "ant", "unused"], "_type": "ClassLabel"});
    let features = serde_json::json!({"info": {"features": {"label": label}}});
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(vec![KeyValue::new(
            "huggingface".into(),
            features.to_string(),
        )]));
    let mut file =
        SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build())).unwrap();
    for rows in row_groups {
        let images: Vec<ByteArray> = rows
            .iter()
            .filter_map(|row| Some(png(row.0?).into()))
            .collect();
        let levels: Vec<i16> = rows
            .iter()
            .map(|row| 1 + i16::from(row.0.is_some()))
            .collect();
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column
            .typed::<ByteArrayType>()
            .write_batch(&images, Some(&levels), None)
            .unwrap();
        column.close().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column
            .typed::<Int64Type>()
            .write_batch(
                &rows.iter().map(|row| row.1).collect::<Vec<_>>(),
                None,
                None,
            )
            .unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

#[test]
fn shards_give_images_splits_and_class_names() {
    let scratch = Scratch::with_images(&["figure.png"]);
    scratch.write(
        "data/test-00000-of-00001.parquet",
        shard(&[&[(Some(5), -1), (Some(6), 0)]]),
    );
    scratch.write(
        "data/train-00000-of-00002.parquet",
        shard(&[&[(Some(1), 1)], &[(None, 1), (Some(3), 0)]]),
    );
    scratch.write(
        "data/train-00001-of-00002.parquet",
        shard(&[&[(Some(4), 1)]]),
    );
    let data = open(scratch.root());
    assert_eq!(data.classes(), ["zebra", "ant"]);
    assert_eq!(labels(&data), ["ant", "ant", "zebra", "ant", "zebra"]);
    assert_eq!(data.split(Split::Test).unwrap().len(), 1);
    assert_eq!(
        [4, 2, 0, 3].map(|index| data.image(index).unwrap()),
        [6, 3, 1, 4].map(flat)
    );
    assert_mentions(
        &data.image(1).unwrap_err().to_string(),
        &["train-00000-of-00002.parquet#1", "has no image"],
    );
}

#[test]
fn a_wrong_shard_is_refused_by_name() {
    let scratch = Scratch::new();
    let whole = shard(&[&[(Some(1), 7)]]);
    assert_mentions(
        &refusal(scratch.write("a.parquet", &whole)),
        &["a.parquet", "row 0 has the label 7"],
    );
    assert_mentions(
        &refusal(scratch.write("a.parquet", &whole[..whole.len() / 2])),
        &["a.parquet", "cut off"],
    );
}

#[test]
fn shards_of_other_splits_are_left_out_and_listed() {
    let layouts: [(&[&str], &str); 3] = [
        (
            &[
                "train-00000-of-00001",
                "test-00000-of-00001",
                "extra-00000-of-00001",
            ],
            "extra",
        ),
        (
            &["train_1", "test", "test_blurred", "train_unlabelled-0-of-1"],
            "test_blurred",
        ),
        (&["train/0000", "test/0000", "fog/0000"], "fog"),
    ];
    for (names, other) in layouts {
        let scratch = Scratch::new();
        for name in names {
            scratch.write(&format!("{name}.parquet"), shard(&[&[(Some(1), 1)]]));
        }
        let listener = Listener::default();
        let data = Dataset::open(scratch.root(), &listener).unwrap();
        assert_eq!(splits(&data), [Some(Split::Train), Some(Split::Test)]);
        assert_mentions(&listener.heard(), &["other splits", other]);
    }
}

#[test]
fn a_shard_names_its_columns_when_the_chosen_one_is_missing() {
    let scratch = Scratch::new();
    let path = scratch.write("a.parquet", shard(&[&[(Some(1), 1)]]));
    let options = |name: &str| DataOptions {
        label_column: Some(name.into()),
        ..DataOptions::default()
    };
    assert_eq!(labels(&open_with(&path, &options("label"))), ["ant"]);
    assert_mentions(
        &refusal_with(&path, &options("breed")),
        &["'breed'", "img.bytes, label"],
    );
}
