//! Passing and rejecting.

use std::fs;
use std::path::Path;

use crate::{Bench, Row, share};

#[test]
fn a_good_class_passes_and_all_else_is_a_defect() {
    let bench = Bench::trained();
    bench.draw("more", &[("a", 0), ("b", 1)], 30);
    bench.draw("line", &[("a", 0), ("b", 1), ("c", 2)], 10);
    fs::rename(bench.path("line/a/0.png"), bench.path("line/b/missed.png")).unwrap();
    assert!(!bench.csv("predict run line")[0].contains_key("passed"));
    assert!(bench.json("eval run line").get("inspection").is_none());
    for (flags, expected) in [
        ("--escape-rate 0.05", "name it with --good"),
        ("--good z", "no class \"z\""),
        ("--good a --escape-rate 0.01", "there are 30; add 69 more"),
    ] {
        bench.says(
            1,
            &format!("calibrate run more --out model {flags}"),
            expected,
        );
    }
    assert!(!bench.path("model").exists());

    let flags = "--good a --escape-rate 0.05 --false-reject-rate 0.02";
    bench.says(
        0,
        &format!("calibrate run more --out model {flags}"),
        "the real escape rate is",
    );
    assert!(
        bench
            .run("info model")
            .contains("for an escape rate of 0.05")
    );
    let rows = bench.csv("predict model line");
    for row in &rows {
        let should_pass = row["label"] == "a" && row["is_unknown"] == "false";
        assert_eq!(row["passed"], should_pass.to_string());
    }
    assert_eq!(share(&rows[20..], "passed", "false"), 1.0);
    for words in ["eval model line", "eval run line --good a"] {
        let scores = &bench.json(words)["inspection"];
        let counts = ["escapes", "defective_count", "good_count"].map(|key| &scores[key]);
        assert_eq!(counts, [1, 21, 9], "{words}");
    }
    assert!(bench.run("eval model line").contains("1 of 21 defective"));
    bench.run("report model line --out page.html");
    let page = fs::read_to_string(bench.path("page.html")).unwrap();
    let (_, escapes) = page.split_once("id=\"escapes\"").unwrap();
    assert!(
        escapes
            .split_once("</section>")
            .unwrap()
            .0
            .contains("missed.png")
    );

    bench.draw("new", &[("c", 2)], 2);
    bench.run("enroll model new --out three");
    for words in [
        "predict three line",
        "predict three -",
        "eval three line",
        "predict model line --unknown-space discriminant",
    ] {
        bench.says(1, words, "more defects may pass; run `calibrate`");
    }
    bench.run("calibrate three more --out again");
    assert_eq!(
        share(&bench.csv("predict again more/b"), "passed", "false"),
        1.0
    );
    bench.says(
        0,
        "enroll three --remove a --out two",
        "no longer the good class",
    );
}

/// `tools/make_inspection_fixture.py` made the files.
#[test]
fn a_stored_model_with_a_good_class_gives_its_known_answers() {
    let bench = Bench::empty();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/inspection");
    for name in ["model.safetensors", "queries.npy"] {
        fs::copy(fixtures.join(name), bench.path(name)).unwrap();
    }
    let answers = csv::Reader::from_path(fixtures.join("predict.csv")).unwrap();
    let expected: Vec<Row> = answers.into_deserialize().map(Result::unwrap).collect();
    let actual = bench.csv("predict model.safetensors queries.npy --precision f32");
    assert_eq!([actual.len(), expected.len()], [13; 2]);
    for (actual, expected) in actual.iter().zip(&expected) {
        for column in ["label", "is_unknown", "passed"] {
            assert_eq!(actual[column], expected[column], "{expected:?}");
        }
    }
    assert_eq!(bench.json("info model.safetensors")["escape_rate"], 0.02);
}

#[test]
fn a_part_that_cannot_be_read_does_not_pass() {
    let bench = Bench::trained();
    bench.run("calibrate run train --good a --out model");
    let long_line = "x".repeat(300_000);
    let input = [
        b"gone.png\ncaf\x82.png\n",
        long_line.as_bytes(),
        b"\ntrain/a/0.png",
    ]
    .concat();
    let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_siamlda"));
    command.current_dir(bench.path("")).write_stdin(input);
    let output = command.args(["predict", "model", "-"]).output().unwrap();
    assert!(output.stdout.len() < 1000);
    let rows = csv::Reader::from_reader(&output.stdout[..]).into_deserialize();
    let rows: Vec<Row> = rows.map(Result::unwrap).collect();
    for (row, cause) in rows
        .iter()
        .zip(["no such file", "not UTF-8", "longer than any path"])
    {
        assert!(
            row["passed"] == "false" && row["error"].contains(cause),
            "{row:?}"
        );
    }
    assert_eq!((rows.len(), &*rows[3]["passed"]), (4, "true"));
}

#[test]
fn calibrating_again_keeps_the_rates_and_spares_the_test_split() {
    let bench = Bench::trained();
    bench.draw("may", &[("a", 0), ("b", 1)], 30);
    bench.run("calibrate run may --false-reject-rate 0.2 --false-accept-rate 0.03 --out model");
    bench.draw("june/train", &[("a", 0), ("b", 1)], 11);
    bench.draw("june/test", &[("a", 0), ("b", 1)], 12);
    for (flags, images) in [("", 22.0), (" --split test", 24.0)] {
        bench.run(&format!("calibrate model june --out again --force{flags}"));
        let info = bench.json("info again");
        let keys = [
            "false_reject_rate",
            "false_accept_rate",
            "calibration_images",
        ];
        assert_eq!(keys.map(|key| &info[key]), [0.2, 0.03, images]);
    }
}
