//! Files of each format version give the answers that the release which wrote them gave.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use assert_cmd::Command;

type Row = HashMap<String, String>;

fn rows(csv: &[u8]) -> Vec<Row> {
    csv::Reader::from_reader(csv)
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// Runs the command in `folder`. It may print more columns than `answers` has.
fn assert_answers(folder: &Path, words: &str, answers: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_siamlda"));
    command
        .current_dir(folder)
        .args(words.split(' '))
        .args(["--precision", "f32"]);
    let actual = rows(&command.assert().success().get_output().stdout);
    let expected = rows(&std::fs::read(folder.join(answers)).unwrap());
    assert!(!expected.is_empty());
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(&expected) {
        for (column, cell) in expected {
            let agrees = match (actual[column].parse::<f64>(), cell.parse::<f64>()) {
                (Ok(actual), Ok(expected)) => (actual - expected).abs() <= 1e-3 * (1.0 + expected),
                _ => actual[column] == *cell,
            };
            assert!(agrees, "{words}: {actual:?} is not {expected:?}");
        }
    }
}

#[test]
fn a_plain_model_and_its_index_give_their_known_answers() {
    for (words, answers) in [
        (
            "predict model-v1.safetensors v1-queries.npy --top-k 2 --unknown-score",
            "v1-predict.csv",
        ),
        (
            "verify model-v1.safetensors v1-queries.npy v1-others.npy",
            "v1-verify.csv",
        ),
        (
            "search index-v1.safetensors v1-queries.npy --top-k 2",
            "v1-search.csv",
        ),
    ] {
        assert_answers(&fixtures(), words, answers);
    }
}

/// `tools/make_v1_fixtures.py` made these.
#[test]
fn every_kind_of_model_gives_its_known_answers() {
    let folder = fixtures().join("v1");
    for name in ["default", "backbone", "enrolled", "python"] {
        let predict = format!("predict {name}.safetensors queries.npy --top-k 3 --unknown-score");
        assert_answers(&folder, &predict, &format!("{name}-predict.csv"));
        let verify = format!("verify {name}.safetensors queries.npy others.npy");
        assert_answers(&folder, &verify, &format!("{name}-verify.csv"));
    }
}

/// `tools/make_v2_fixture.py` made it.
#[test]
fn a_model_of_several_branches_gives_its_known_answers() {
    let predict = "predict joined.safetensors queries.npy --top-k 3 --unknown-score";
    assert_answers(&fixtures().join("v2"), predict, "joined-predict.csv");
}

/// `tools/make_v3_fixture.py` made these.
#[test]
fn backbones_that_are_stored_as_tensors_give_their_known_answers() {
    let folder = fixtures().join("v3");
    for name in ["dinov2", "resnet"] {
        let predict = format!("predict {name}.safetensors queries.npy --top-k 3 --unknown-score");
        assert_answers(&folder, &predict, &format!("{name}-predict.csv"));
    }
    let search = "search index.safetensors queries.npy --top-k 2";
    assert_answers(&folder, search, "search.csv");
}
