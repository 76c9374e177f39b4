//! Unknowns, enrolling, search, verification and reports, through the real binary.

mod flattery;
mod index;
mod inspection;
mod outputs;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use image::{GrayImage, Luma};
use serde_json::{Value, json};
use tempfile::TempDir;

type Row = HashMap<String, String>;

/// A folder to run commands in. It has 40 images of each class in `train`, and their model in
/// `run`.
struct Bench(TempDir);

impl Bench {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Two classes, so that the discriminant space is only a line.
    fn trained() -> Self {
        let bench = Self::empty();
        bench.draw("train", &[("a", 0), ("b", 1)], 40);
        bench.run("train train --arch lda --augment none --set val_fraction=0.3 --out run");
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Noisy 4×4 images, each class with one bright row. The noise depends on the folder's name.
    fn draw(&self, folder: &str, classes: &[(&str, u32)], count: usize) {
        let mut state = folder.bytes().fold(1_u64, |state, byte| {
            state.wrapping_mul(31).wrapping_add(byte.into())
        });
        for &(class, bright_row) in classes {
            let folder = self.path(folder).join(class);
            fs::create_dir_all(&folder).unwrap();
            for index in 0..count {
                let image = GrayImage::from_fn(4, 4, |_, row| {
                    state = state
                        .wrapping_mul(6_364_136_223_846_793_005)
                        .wrapping_add(1_442_695_040_888_963_407);
                    Luma([(state >> 59) as u8 + if row == bright_row { 200 } else { 20 }])
                });
                image.save(folder.join(format!("{index}.png"))).unwrap();
            }
        }
    }

    /// Standard output and standard error. Words are divided by spaces.
    fn exit_with(&self, status: i32, words: &str) -> [String; 2] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_siamlda"));
        let done = command
            .current_dir(self.0.path())
            .args(words.split(' '))
            .assert()
            .code(status);
        [&done.get_output().stdout, &done.get_output().stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    fn run(&self, words: &str) -> String {
        self.exit_with(0, words)[0].clone()
    }

    #[track_caller]
    fn says(&self, status: i32, words: &str, expected: &str) {
        let [_, messages] = self.exit_with(status, words);
        assert!(messages.contains(expected), "{messages}");
    }

    fn csv(&self, words: &str) -> Vec<Row> {
        csv::Reader::from_reader(self.run(words).as_bytes())
            .deserialize()
            .map(Result::unwrap)
            .collect()
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap()
    }
}

fn share(rows: &[Row], column: &str, value: &str) -> f64 {
    rows.iter().filter(|row| row[column] == value).count() as f64 / rows.len() as f64
}

fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

#[test]
fn two_classes_flag_unknowns_at_the_rate_asked_for() {
    let bench = Bench::trained();
    bench.draw("more", &[("a", 0), ("b", 1)], 300);
    bench.draw("known", &[("a", 0), ("b", 1)], 300);
    bench.draw("strange", &[("c", 2)], 20);
    assert_eq!(
        share(&bench.csv("predict run strange"), "is_unknown", "true"),
        1.0
    );

    bench.run("calibrate run more --false-reject-rate 0.2 --out model");
    for (flags, rate) in [
        ("", 0.2),
        (" --unknown-space discriminant", 0.2),
        (" --false-reject-rate 0.5", 0.5),
    ] {
        let flagged = share(
            &bench.csv(&format!("predict model known{flags}")),
            "is_unknown",
            "true",
        );
        assert!((flagged - rate).abs() < 0.08, "{flags}: {flagged}");
    }
    let threshold = bench.json("info model")["unknown_threshold"]
        .as_f64()
        .unwrap();
    for row in bench.csv("predict model known --unknown-score") {
        assert_eq!(
            row["is_unknown"],
            (number(&row, "unknown_score") > threshold).to_string()
        );
    }
    for row in bench.csv("predict model more --unknown-score") {
        assert!(
            (number(&row, "unknown_score") / threshold - 1.0).abs() > 1e-5,
            "rounding decides the flag: {row:?}"
        );
    }
    bench.draw("known", &[("c", 2)], 10);
    let unknowns = &bench.json("eval model known")["unknowns"];
    assert_eq!([&unknowns["auroc"], &unknowns["recall"]], [1.0, 1.0]);
}

#[test]
fn calibration_says_when_its_images_will_not_do() {
    let bench = Bench::trained();
    bench.draw("few", &[("a", 0), ("b", 1)], 4);
    bench.says(
        0,
        "calibrate run few --out model",
        "needs at least 19 held-out images, and there are 8",
    );
    assert_eq!(
        share(&bench.csv("predict model few"), "is_unknown", ""),
        1.0
    );
    bench.says(
        1,
        "predict run few --false-reject-rate 0.001",
        "needs at least 999",
    );
    bench.says(1, "calibrate run few --out model", "--force");
    bench.says(
        2,
        "calibrate run few --out other --false-reject-rate 5",
        "between 0 and 1",
    );
    bench.says(
        0,
        "calibrate run train --out again",
        "left out 56 of 80 images",
    );

    bench.draw("unseen", &[("c", 2), ("d", 3)], 20);
    bench.says(
        0,
        "calibrate run unseen --false-accept-rate 0.1 --out pairs",
        "only `verify`",
    );
    let [before, after] = ["info run", "info pairs"].map(|words| bench.json(words));
    assert_eq!(
        (&after["unknown_threshold"], &after["false_accept_rate"]),
        (&before["unknown_threshold"], &json!(0.1))
    );
}

#[test]
fn retrieval_can_be_left_out_or_sampled() {
    let bench = Bench::trained();
    let without = bench.json("eval run train --no-retrieval");
    assert_eq!(
        [&without["accuracy"], &without["majority_accuracy"]],
        [1.0, 0.5]
    );
    assert_eq!(
        without["undefined"]["precision_at_1"],
        "it was not asked for"
    );
    assert!(
        bench
            .json("eval run train")
            .get("sampled_queries")
            .is_none()
    );
    assert_eq!(
        bench.json("eval run train --max-queries 7")["sampled_queries"],
        7
    );
}

#[test]
fn priors_multiply_the_odds() {
    let bench = Bench::trained();
    let odds = |model_and_flags: &str| {
        let rows = bench.csv(&format!(
            "predict {model_and_flags} train/a/0.png --top-k 2"
        ));
        let [a, b] = ["a", "b"].map(|class| {
            number(
                rows.iter().find(|row| row["label"] == class).unwrap(),
                "probability",
            )
        });
        a / b
    };
    assert!((odds("run --prior a=0.2") / odds("run") - 0.25).abs() < 1e-4);
    assert_eq!(
        bench.csv("predict run train/a/0.png --prior a=1e-30")[0]["label"],
        "b"
    );
    bench.run("calibrate run train --prior b=0.75 --out model");
    assert_eq!(bench.json("info model")["priors"], json!([0.25, 0.75]));
    bench.says(1, "predict run train --prior z=0.5", "no class \"z\"");
}

#[test]
fn classes_are_added_replaced_and_removed_from_one_image() {
    let bench = Bench::trained();
    let all = [("a", 0), ("b", 1), ("c", 2), ("d", 3)];
    bench.draw("new", &all[2..], 1);
    bench.draw("all", &all, 10);
    bench.run("enroll run new --out four");
    assert_eq!(bench.json("eval four all")["accuracy"], 1.0);
    let info = bench.json("info four");
    assert_eq!(
        [&info["stale"], &info["enrolled"]],
        [&json!(false), &json!(["c", "d"])]
    );
    assert_eq!(bench.exit_with(0, "predict four all")[1], "");
    // One image leaves a variance of 2 about the mean, and a trained class's 28 leave 1 + 1/28.
    let row = &bench.csv("predict four all/c/0.png --unknown-score")[0];
    assert!(
        (number(row, "distance") / number(row, "unknown_score") - (56.0 / 29_f64).sqrt()).abs()
            < 1e-4
    );
    bench.run("calibrate four all --out fresh");
    assert_eq!(bench.exit_with(0, "predict fresh all")[1], "");
    bench.says(1, "calibrate four new --out never", "all of these images");

    bench.says(
        1,
        "enroll four new --out never",
        "already has the class \"c\"",
    );
    bench.says(1, "enroll run --remove z --out never", "no class \"z\"");
    bench.says(
        1,
        "enroll run --remove a --remove b --out never",
        "leave no class",
    );
    assert!(!bench.path("never").exists());
    for (words, classes) in [
        ("run new --replace", json!(["c", "d"])),
        (
            "four new --remove d --remove a --remove c",
            json!(["b", "c", "d"]),
        ),
        ("run --remove a", json!(["b"])),
    ] {
        bench.run(&format!("enroll {words} --out changed --force"));
        assert_eq!(bench.json("info changed")["classes"], classes);
        assert_eq!(bench.json("eval changed all")["accuracy"], 1.0);
    }
}

#[test]
fn an_index_carries_its_model_and_grows() {
    let bench = Bench::trained();
    bench.draw("new", &[("c", 2)], 3);
    bench.run("index run train --space features --out index");
    bench.says(1, "index run new --out index", "--add");
    bench.says(
        1,
        "index run new --out index --add --space discriminant",
        "features space",
    );
    bench.run("enroll run new --out other");
    bench.says(1, "index other new --out index --add", "another model");
    bench.says(1, "search other new", "is a siamlda model");
    let distance = number(
        &bench.csv("verify run new/c/1.png new/c/2.png --space features")[0],
        "distance",
    );
    bench.says(0, "index run new --out index --add", "now has 83");
    fs::remove_dir_all(bench.path("run")).unwrap();
    bench.says(0, "index index new --out index --add", "left out 3");

    let rows = bench.csv("search index new/c/1.png --top-k 1000");
    assert_eq!(
        (
            rows.len(),
            &*rows[0]["rank"],
            share(&rows[..3], "label", "c")
        ),
        (83, "1", 1.0)
    );
    assert!(
        Path::new(&rows[0]["path"]).ends_with("c/1.png") && number(&rows[0], "distance") < 1e-3
    );
    assert!(rows.iter().map(|row| number(row, "distance")).is_sorted());
    let other = rows
        .iter()
        .find(|row| Path::new(&row["path"]).ends_with("c/2.png"))
        .unwrap();
    assert!((number(other, "distance") - distance).abs() < 1e-3);
}

#[test]
fn pairs_of_unseen_classes_are_verified() {
    let bench = Bench::trained();
    bench.draw("new", &[("c", 2), ("d", 3)], 2);
    let rows = bench.csv("verify run new/c/0.png new");
    assert_eq!(
        rows.iter()
            .map(|row| number(row, "probability") > 0.5)
            .collect::<Vec<_>>(),
        [true, true, false, false]
    );
    bench.says(
        1,
        "verify run new train",
        "the other folder has no file of this name",
    );

    let table =
        "\u{feff}Pairs\r\nA;B;Same\r\nc\\0.png;c\\1.png;TRUE\r\n;;\r\nc\\0.png;d\\0.png;0\r\n";
    fs::write(bench.path("new/pairs.csv"), table).unwrap();
    let rows = bench.csv("verify run --pairs new/pairs.csv");
    assert!(
        rows.len() == 2
            && rows[0]["same"] == "true"
            && number(&rows[1], "distance") > number(&rows[0], "distance")
    );
    let metrics = bench.json("verify run --pairs new/pairs.csv");
    assert_eq!([&metrics["auroc"], &metrics["eer"]], [1.0, 0.0]);

    let reversed = "a,b,label\nc/0.png,c/1.png,0\nc/0.png,d/0.png,1\n";
    fs::write(bench.path("new/pairs.csv"), reversed).unwrap();
    bench.says(
        0,
        "verify run --pairs new/pairs.csv",
        "1 must mean the same",
    );

    fs::write(
        bench.path("new/pairs.csv"),
        "a,b,same\nc/0.png,gone.png,no\nd/0.png,d/1.png,yes\n",
    )
    .unwrap();
    bench.says(1, "verify run --pairs new/pairs.csv", "gone.png");
    let metrics = bench.json("verify run --pairs new/pairs.csv --skip-bad");
    assert_eq!(
        [&metrics["same_pairs"], &metrics["different_pairs"]],
        [1, 0]
    );
    fs::write(
        bench.path("new/pairs.csv"),
        "a,b,same\nc/0.png,c/1.png,maybe\n",
    )
    .unwrap();
    bench.says(
        1,
        "verify run --pairs new/pairs.csv",
        "line 2: 'same' is \"maybe\"",
    );
}

#[test]
fn retrieval_matches_classes_by_name_and_explains_what_it_cannot_score() {
    let bench = Bench::trained();
    bench.draw("queries", &[("b", 1), ("c", 2)], 3);
    bench.draw("queries", &[("d", 3)], 1);
    bench.draw("gallery", &[("a", 0), ("c", 2), ("d", 3)], 2);
    bench.draw("elsewhere", &[("a", 0)], 2);
    let alone = bench.json("eval run queries --space features");
    assert_eq!(
        (&alone["unseen_classes"], &alone["accuracy"]),
        (&json!(["c", "d"]), &json!(1.0))
    );
    assert_eq!(
        (&alone["left_out_of_retrieval"], &alone["precision_at_1"]),
        (&json!(1), &json!(1.0))
    );
    let found = bench.json("eval run queries --gallery gallery --space features");
    assert_eq!(
        (
            &found["left_out_of_retrieval"],
            &found["mean_average_precision_at_r"]
        ),
        (&json!(3), &json!(1.0))
    );
    let none = bench.json("eval run queries --gallery elsewhere");
    assert!(none["r_precision"].is_null());
    assert_eq!(
        none["undefined"]["r_precision"],
        "no query's class is in the gallery, outside its own group"
    );
}

#[test]
fn awkward_class_names_stay_text() {
    let bench = Bench::empty();
    let names = ["<b>x", "=1+1", "a,\"b\"", "猫"];
    bench.draw("images", &[("0", 0), ("1", 1), ("2", 2), ("3", 3)], 12);
    let mut manifest = csv::Writer::from_path(bench.path("list.csv")).unwrap();
    manifest.write_record(["path", "label"]).unwrap();
    for at in 0..48 {
        let path = format!("images/{}/{}.png", at % 4, at / 4);
        manifest.write_record([&path, names[at % 4]]).unwrap();
    }
    manifest.flush().unwrap();
    bench.run("train list.csv --arch lda --augment none --out run");
    bench.run("index run list.csv --out index");
    for words in ["predict run list.csv", "search index list.csv --top-k 1"] {
        let labels: Vec<String> = bench
            .csv(words)
            .iter()
            .take(4)
            .map(|row| row["label"].clone())
            .collect();
        assert_eq!(labels, ["<b>x", "'=1+1", "a,\"b\"", "猫"]);
    }
    for file in ["run/report.html", "run/projection.svg", "run/kl_matrix.svg"] {
        let text = fs::read_to_string(bench.path(file)).unwrap();
        assert!(
            text.contains("&lt;b&gt;x") && text.contains('猫') && !text.contains("<b>x"),
            "{file}"
        );
    }
}

#[test]
fn a_report_finds_the_run_and_shows_a_wrong_label() {
    let bench = Bench::trained();
    bench.draw("test", &[("a", 0), ("b", 1)], 10);
    fs::rename(
        bench.path("test/a/0.png"),
        bench.path("test/b/misfiled.png"),
    )
    .unwrap();
    let page = |words: &str| {
        bench.run(&format!("report {words} --out page.html --force"));
        fs::read_to_string(bench.path("page.html")).unwrap()
    };
    let of_run = page("run test");
    let (_, suspects) = of_run.split_once("id=\"wrong-labels\"").unwrap();
    assert!(suspects.contains("misfiled.png") && of_run.contains("<dt>val_fraction</dt>"));
    let pages = [
        of_run,
        page("run/model.safetensors test"),
        page("run/model.safetensors test --train train"),
    ];
    assert_eq!(
        pages.map(|page| page.contains("nearest training images")),
        [true, false, true]
    );
    bench.says(1, "report run test --out page.html", "--force");
}

#[test]
fn a_cut_off_index_is_refused_by_name() {
    let bench = Bench::empty();
    let whole = include_bytes!("../fixtures/index-v1.safetensors");
    fs::write(bench.path("short"), &whole[..whole.len() - 1]).unwrap();
    bench.says(1, "search short anything.png", "short: is cut off");
}
