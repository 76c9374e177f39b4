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
    bench.says(0, "predict three line", "more defects may pass");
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
