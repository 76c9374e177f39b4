//! A score can be trusted: what belongs together stays on one side, and the method is named.

mod desk;

use std::collections::{HashMap, HashSet};
use std::fs;

use serde_json::Value;

use crate::desk::{CLASSES, Desk};

const TINY: &str = "--arch tiny.toml --epochs 3";
/// A model with no convolutions, which is cross-fitted as a backbone's head is.
const HEAD: &str = "--arch lda --img-size 6 --set val_fraction=0";

type Row = HashMap<String, String>;

/// The number of subjects, each counted once for every value that its shots have in `column`.
fn sides(rows: &[Row], column: &str) -> usize {
    let side = |row: &Row| (row["path"].replace("-again", ""), row[column].clone());
    rows.iter().map(side).collect::<HashSet<_>>().len()
}

fn json_in(desk: &Desk, name: &str) -> Value {
    serde_json::from_str(&desk.text(name)).unwrap()
}

#[test]
fn repeated_shots_stay_on_one_side_of_every_split() {
    let desk = Desk::with_second_shots();
    let said = ["240 images are near-duplicates"];
    for (line, table, column) in [
        (
            format!("train parts {TINY} --out a"),
            "a/split.csv",
            "split",
        ),
        (format!("train parts {HEAD} --out b"), "b/split.csv", "fold"),
        (
            format!("cv parts {TINY} --folds 2 --out c"),
            "c/predictions.csv",
            "fold",
        ),
    ] {
        desk.fails(&line, 0, &said);
        let rows = desk.rows(table);
        assert_eq!((rows.len(), sides(&rows, column)), (240, 120), "{line}");
        assert_eq!(sides(&rows, "group"), 120);

        desk.ok(&format!("{line} --force --group none"));
        assert!(sides(&desk.rows(table), column) > 120, "{line}");
    }
}

#[test]
fn held_out_classes_predict_what_enrolling_them_gives() {
    let desk = Desk::new();
    let line = format!("train parts {HEAD} --out run --val-classes");
    desk.fails(&format!("{line} 2"), 1, &["--val-classes can be at most 1"]);
    let line = "train parts --arch lda --img-size 6 --out run --val-classes 1";
    let said = desk.ok(line);
    assert!(said.contains("enrolled from 5 images each"), "{said}");
    let report = desk.text("run/report.html");
    assert!(report.contains("Enrolled from 1 image each"));

    let validation = &json_in(&desk, "run/metrics.json")["validation"];
    let name = validation["unseen_classes"][0].as_str().unwrap();
    assert_eq!(validation["unseen_count"], 40);
    assert_eq!(validation["unknowns"]["auroc"], 1.0);
    let rows = desk.rows("run/split.csv");
    let mut of_class = rows.iter().filter(|row| row["label"] == name);
    assert!(of_class.all(|row| row["split"] == "val"));

    let manifest = |numbers: std::ops::Range<usize>| {
        let rows = numbers.map(|number| format!("parts/{name}/{number}.png,{name}\n"));
        String::from("path,label\n") + &rows.collect::<String>()
    };
    desk.write("five.csv", manifest(0..5));
    desk.write("others.csv", manifest(5..40));
    desk.ok("enroll run five.csv --out more.safetensors");
    let real = desk.json("eval more.safetensors others.csv --json");
    assert_eq!(validation["enrolment"][1]["accuracy"], real["accuracy"]);

    desk.fails("cv parts --val-classes 1 --out cv", 1, &["every fold"]);
    let line = "train run/split.csv --val-classes 1 --out own";
    desk.fails(line, 1, &["its own validation images"]);
}

#[test]
fn shots_across_the_users_own_splits_are_not_scored() {
    let desk = Desk::with_second_shots();
    let mut validation = String::from("path,label\n");
    for class in CLASSES {
        for index in 0..3 {
            let shot = format!("{class}-{index}.png");
            let from = desk.path(&format!("parts/{class}/{index}-again.png"));
            fs::rename(from, desk.path(&shot)).unwrap();
            validation += &format!("{shot},{class}\n");
        }
    }
    desk.write("val.csv", validation);
    let line = format!("train parts {TINY} --val val.csv --out run");
    desk.fails(&line, 0, &["9 of the 9 validation images are not scored"]);
    let method = &json_in(&desk, "run/metrics.json")["validation"]["method"];
    assert!(
        method.to_string().contains("held out from training"),
        "{method}"
    );
}

#[test]
fn a_split_reads_back_with_its_labels_and_groups() {
    let desk = Desk::new();
    fs::rename(desk.path("parts/nut"), desk.path("parts/+ve")).unwrap();
    let said = desk.ok(&format!(
        r"train parts {TINY} --group (\d)\.png --out first"
    ));
    assert!(said.contains("method: held out from training, stratified, with each group"));
    assert!(said.contains("majority class: 0.3333"), "{said}");

    desk.ok(&format!("train first/split.csv {TINY} --out second"));
    assert_eq!(desk.text("first/split.csv"), desk.text("second/split.csv"));
    assert!(desk.same_model("first", "second"));
    let survey = desk.json("check first/split.csv --json");
    assert_eq!(survey["groups"], 10);
    assert_eq!(survey["classes"]["+ve"], 40);
}

#[test]
fn a_head_scores_every_image_out_of_fold_and_says_so() {
    let desk = Desk::new();
    let line = format!("train parts {HEAD} --out run");
    desk.fails(
        &line,
        0,
        &["120 to train, each also validated in one of 5 folds"],
    );
    let method = "5-fold cross-validation, stratified";
    let validation = &json_in(&desk, "run/metrics.json")["validation"];
    assert_eq!(validation["count"], 120);
    assert_eq!(validation["accuracy"], 1.0);
    assert_eq!(validation["method"], method);
    assert!(desk.text("run/report.html").contains(method));
    let rows = desk.rows("run/split.csv");
    for fold in 1..=5 {
        let in_fold = rows.iter().filter(|row| row["fold"] == fold.to_string());
        assert_eq!(in_fold.count(), 24);
    }
    assert_eq!(
        desk.json("check run/split.csv --json")["splits"]["train"]["images"],
        120
    );
}

#[test]
fn labels_that_mean_nothing_score_no_better_than_chance_out_of_fold() {
    let desk = Desk::new();
    let mut table = String::from("path,label\n");
    for index in 0..120 {
        table += &format!(
            "parts/{}/{}.png,{}\n",
            CLASSES[index % 3],
            index / 3,
            index / 3 % 2
        );
    }
    desk.write("noise.csv", table);
    // With a weight for each of 144 pixels, a model knows its own 120 images by heart.
    let flags = "noise.csv --arch lda --set val_fraction=0";
    desk.ok(&format!("train {flags} --out run"));
    let accuracy = |metrics: &Value| metrics["accuracy"].as_f64().unwrap();
    desk.fails("eval run noise.csv", 1, &["would measure its memory"]);
    assert!(accuracy(&json_in(&desk, "run/metrics.json")["validation"]) < 0.65);
    assert!(accuracy(&desk.json(&format!("cv {flags} --folds 3 --out cv --json"))) < 0.65);
}

#[test]
fn a_class_of_one_image_counts_as_wrong_and_is_named() {
    let desk = Desk::new();
    fs::create_dir(desk.path("parts/clip")).unwrap();
    let stripes = image::GrayImage::from_fn(12, 12, |x, _| image::Luma([x as u8 * 20]));
    stripes.save(desk.path("parts/clip/0.png")).unwrap();
    let named = ["the class \"clip\" has only one image or group"];
    desk.fails(&format!("train parts {HEAD} --out run"), 0, &named);
    desk.fails(&format!("cv parts {HEAD} --folds 2 --out cv"), 0, &named);
    let trained = json_in(&desk, "run/metrics.json");
    for metrics in [&trained["validation"], &json_in(&desk, "cv/metrics.json")] {
        assert_eq!(metrics["count"], 121);
        assert_eq!(metrics["per_class_recall"][1], 0.0);
        assert_eq!(metrics["per_class_recall"][2], 1.0);
    }
}

#[test]
fn a_rare_class_that_is_missed_does_not_hide_behind_the_accuracy() {
    let desk = Desk::new();
    let mut table = String::from("path,label,split\n");
    for index in 0..40 {
        let split = if index < 20 { "train" } else { "test" };
        table += &format!("parts/nut/{index}.png,good,{split}\n");
        // The defects of the test split look like good parts that training has seen.
        let defect = if index < 20 { "bolt" } else { "washer" };
        if index < 20 {
            table += &format!("parts/washer/{index}.png,good,train\n");
        }
        if index < 26 {
            table += &format!("parts/{defect}/{index}.png,defect,{split}\n");
        }
    }
    desk.write("rare.csv", table);
    let said = desk.ok(&format!("train rare.csv {HEAD} --out run"));
    assert!(said.contains("each class counts alike: 0.5000"), "{said}");
    assert!(
        said.contains("mostly missed: defect (0 of 6 right)"),
        "{said}"
    );
}

#[test]
fn cross_validation_pools_train_and_val_and_leaves_the_test_split_alone() {
    let desk = Desk::new();
    let mut table = String::from("path,label,split\n");
    for class in CLASSES {
        for index in 0..40 {
            let split = ["train", "train", "val", "test"][index % 4];
            table += &format!("parts/{class}/{index}.png,{class},{split}\n");
        }
    }
    desk.write("all.csv", table);
    let line = format!("cv all.csv {HEAD} --out cv");
    desk.fails(&format!("{line} --good screw"), 1, &["--good", "screw"]);
    desk.fails(&format!("{line} --group folder"), 1, &["--folds", "bolt"]);
    assert!(!desk.path("cv").exists());

    let metrics = desk.json(&format!("{line} --folds 3 --good nut --json"));
    assert_eq!(metrics, json_in(&desk, "cv/metrics.json"));
    assert_eq!(metrics["count"], 90);
    assert_eq!(metrics["folds"][2]["count"], 30);
    assert!(metrics["inspection"].is_object());
    let rows = desk.rows("cv/predictions.csv");
    assert!(rows.iter().all(|row| !row["path"].ends_with("/3.png")));
    assert!(
        desk.text("cv/report.html")
            .contains("3-fold cross-validation")
    );
}
