//! A backbone before there are labels, clusters, the cache of features, and adding to a known class.

mod desk;
mod stand_ins;

use std::collections::{BTreeSet, HashMap};
use std::fs;

use desk::{CLASSES, Desk};
use serde_json::json;

type Row = HashMap<String, String>;

const TRAIN: &str = "train parts --backbone net --img-size 24 --arch lda";

fn desk_with_net() -> Desk {
    let desk = Desk::new();
    stand_ins::resnet(0).save(&desk.path("net"));
    desk
}

fn csv(desk: &Desk, line: &str) -> Vec<Row> {
    let text = desk.ok(line);
    let reader = csv::Reader::from_reader(text.as_bytes());
    reader.into_deserialize().map(Result::unwrap).collect()
}

fn npy_values(desk: &Desk, name: &str) -> Vec<f32> {
    let bytes = desk.bytes(name);
    let (words, _) = bytes[128..].as_chunks();
    words.iter().copied().map(f32::from_le_bytes).collect()
}

/// Each distinct pair of an image's folder and its cluster.
fn folders_and_clusters(rows: &[Row]) -> BTreeSet<(&str, &str)> {
    rows.iter()
        .map(|row| {
            (
                row["path"].split(['/', '\\']).nth(1).unwrap(),
                &*row["cluster"],
            )
        })
        .collect()
}

#[test]
fn a_backbone_embeds_to_unit_length() {
    let desk = desk_with_net();
    desk.ok("embed net parts/nut --img-size 24 --out a.npy");
    let values = npy_values(&desk, "a.npy");
    assert_eq!(values.len(), 40 * 4);
    for row in values.chunks(4) {
        let squared_length: f32 = row.iter().map(|value| value * value).sum();
        assert!((squared_length - 1.0).abs() < 1e-5);
    }
    desk.ok("embed net/model.safetensors parts/nut --img-size 24 --space features --out b.npy");
    assert_eq!(desk.bytes("a.npy"), desk.bytes("b.npy"));
    desk.fails(
        "embed net parts --space discriminant --out c.npy",
        1,
        &["only the features"],
    );
    desk.fails("embed net a.npy --out c.npy", 1, &["feature vectors"]);
    desk.fails(
        "embed net parts --out net/model.safetensors --force",
        1,
        &["also an input"],
    );
    desk.write("cut.onnx", "no network");
    desk.fails(
        "embed cut.onnx parts --out c.npy",
        1,
        &["is not an ONNX model"],
    );
}

#[test]
fn a_run_that_is_called_after_a_backbone_is_still_a_model() {
    let desk = Desk::new();
    desk.ok("train parts --arch lda --out resnet18");
    desk.ok("embed resnet18 parts/nut --out a.npy");
    assert_eq!(npy_values(&desk, "a.npy").len(), 40 * 2);
    desk.fails(
        "embed resnet18 parts --img-size 8 --out b.npy",
        1,
        &["own image size"],
    );
    // It would be given normalised pixels, and normalise them again.
    desk.ok("export resnet18 --out model.onnx");
    desk.fails(
        "embed model.onnx parts --out b.npy",
        1,
        &["not a siamlda model"],
    );
}

#[test]
fn an_index_of_a_backbone_grows_and_is_searched_without_the_weights() {
    let desk = desk_with_net();
    stand_ins::resnet(1).save(&desk.path("other"));
    desk.ok("index net parts/nut --img-size 24 --out all");
    desk.ok("index net parts/bolt --img-size 24 --add --out all");
    for source in ["net --img-size 32", "other --img-size 24"] {
        desk.fails(
            &format!("index {source} parts --add --out all"),
            1,
            &["another model"],
        );
    }
    fs::remove_dir_all(desk.path("net")).unwrap();
    desk.ok("index all parts/washer --add --out all");
    for class in CLASSES {
        let rows = csv(&desk, &format!("search all parts/{class}/7.png"));
        assert_eq!(rows[0]["path"].replace('\\', "/"), rows[0]["query"]);
        assert_eq!(rows[0]["distance"].parse(), Ok(0.0));
        assert!(rows.iter().all(|row| row["path"].contains(class)));
    }
}

#[test]
fn a_stored_index_of_a_backbone_gives_its_answers() {
    let desk = Desk::new();
    desk.write("stored", include_bytes!("fixtures/index-v2.safetensors"));
    desk.write("expected.csv", include_bytes!("fixtures/v2-search.csv"));
    let found = csv(&desk, "search stored parts/nut/0.png parts/bolt/0.png");
    let expected = desk.rows("expected.csv");
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        let distance = |row: &Row| row["distance"].parse::<f32>().unwrap();
        assert_eq!(found["path"], expected["path"]);
        assert!((distance(found) - distance(expected)).abs() < 1e-4);
    }
}

#[test]
fn clusters_are_the_classes_on_any_number_of_threads() {
    let desk = desk_with_net();
    let line = "cluster net parts --img-size 24";
    let rows = csv(&desk, &format!("{line} --clusters 3"));
    assert_eq!(rows.len(), 120);
    let expected = [("bolt", "0"), ("nut", "1"), ("washer", "2")];
    assert_eq!(folders_and_clusters(&rows), expected.into());
    let rows = csv(&desk, line);
    assert_eq!(csv(&desk, &format!("{line} --threads 1")), rows);
    let rows = csv(&desk, &format!("{line} --clusters 7"));
    assert_eq!(folders_and_clusters(&rows).len(), 7);
    desk.fails(
        &format!("{line} --clusters 121"),
        1,
        &["120 images", "--clusters"],
    );
    desk.fails(&format!("{line} --unknown"), 1, &["no classes"]);
}

#[test]
fn only_the_unknown_images_are_clustered_if_asked() {
    let desk = Desk::new();
    desk.ok("train parts --exclude washer --arch lda --set val_fraction=0.4 --out run");
    let predictions = csv(&desk, "predict run parts");
    let unknown = predictions.iter().filter(|row| row["is_unknown"] == "true");
    let unknown: Vec<&String> = unknown.map(|row| &row["path"]).collect();
    assert!((40..60).contains(&unknown.len()));
    let rows = csv(&desk, "cluster run parts --unknown");
    assert!(rows.iter().map(|row| &row["path"]).eq(unknown));

    let known = predictions.iter().find(|row| row["is_unknown"] == "false");
    let line = format!(
        "cluster run {} --unknown --clusters 3",
        known.unwrap()["path"]
    );
    assert_eq!(desk.ok(&line), "path,cluster,distance\n");
}

#[test]
fn training_caches_features_and_gives_the_same_model() {
    let desk = desk_with_net();
    let run = |megabytes: &str, line: &str| {
        let mut command = desk.command(line);
        let output = command.env("SIAMLDA_FEATURE_CACHE_MB", megabytes).output();
        output.unwrap()
    };
    let ok = |megabytes, line: &str| assert!(run(megabytes, line).status.success());
    ok("0", &format!("{TRAIN} --out without"));
    ok("", "predict without parts");
    ok("", "embed without parts --out x.npy");
    assert!(!desk.path("cache/features").exists());

    ok("", &format!("{TRAIN} --out first"));
    let entries = desk.files("cache/features");
    assert_eq!(entries.len(), 120);
    ok("", &format!("{TRAIN} --out second"));
    assert_eq!(desk.files("cache/features"), entries);
    assert!(desk.same_model("without", "first") && desk.same_model("without", "second"));

    let refused = run("lots", &format!("{TRAIN} --out never"));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("whole number of megabytes"));
}

#[test]
fn enrolling_a_class_in_two_steps_is_enrolling_it_in_one() {
    let desk = Desk::new();
    desk.ok("train parts --exclude washer --arch lda --out run");
    for index in 0..10 {
        let image = desk.bytes(&format!("parts/washer/{index}.png"));
        desk.write(&format!("ten/washer/{index}.png"), &image);
        if index < 3 {
            desk.write(&format!("three/washer/{index}.png"), &image);
        }
    }
    desk.ok("enroll run ten --out once");
    desk.ok("enroll run three --add --out begun");
    desk.fails("enroll begun ten --out twice", 1, &["already has", "--add"]);
    let output = desk.run("enroll begun ten --add --out twice");
    assert!(String::from_utf8_lossy(&output.stderr).contains("left out 3 images"));
    desk.fails("enroll twice ten --add --out never", 1, &["add nothing"]);

    assert_eq!(
        desk.json("info twice --json"),
        desk.json("info once --json")
    );
    let distances = |model: &str| {
        let rows = csv(&desk, &format!("predict {model} parts --top-k 3"));
        rows.into_iter()
            .map(|row| row["distance"].parse::<f32>().unwrap())
    };
    for (twice, once) in distances("twice").zip(distances("once")) {
        assert!((twice - once).abs() <= 1e-4 * once);
    }
}

#[test]
fn adding_to_a_trained_class_keeps_the_space_and_the_priors() {
    let desk = Desk::new();
    desk.ok("train parts --exclude 1?.png --arch lda --out run");
    desk.ok("calibrate run parts --prior nut=0.5 --out model");
    desk.write("more/nut/a.png", desk.bytes("parts/nut/10.png"));
    desk.ok("enroll model more --add --out grown");
    let mut expected = desk.json("info model --json");
    expected["counts"][1] = json!(expected["counts"][1].as_u64().unwrap() + 1);
    assert_eq!(desk.json("info grown --json"), expected);
}

#[test]
fn a_folder_of_weights_takes_the_place_of_the_downloads() {
    let desk = Desk::new();
    stand_ins::write(&desk.path("networks"));
    for (name, dim) in [
        ("mobilenetv4-small", 1280),
        ("resnet18", 4),
        ("dinov2-small", 64),
    ] {
        let line = format!("embed {name} parts/nut --img-size 28 --out {name}.npy");
        let mut command = desk.command(&line);
        command.env("SIAMLDA_BACKBONES", "networks");
        let output = command.env("HF_HUB_OFFLINE", "1").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(npy_values(&desk, &format!("{name}.npy")).len(), 40 * dim);
    }
}
