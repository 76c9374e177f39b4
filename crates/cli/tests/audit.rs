//! Finding wrong labels, through the real binary.

mod desk;

use std::fs;

use desk::Desk;
use serde_json::json;

fn misfile(desk: &Desk, from: &str, to: &str) {
    fs::rename(desk.path(from), desk.path(to)).unwrap();
}

#[test]
fn wrong_labels_come_first_with_the_right_suggestion() {
    let desk = Desk::new();
    misfile(&desk, "parts/bolt/3.png", "parts/nut/bolt.png");
    misfile(&desk, "parts/washer/8.png", "parts/bolt/washer.png");
    for recipe in ["--arch lda", "--arch tiny.toml --epochs 10 --augment none"] {
        let printed = desk.ok(&format!("audit parts --out audit --force {recipe}"));
        assert!(
            printed.contains("likely wrong labels, of 120: 2"),
            "{printed}"
        );
        let table = desk.text("audit/suspects.csv");
        assert!(table.starts_with("path,label,suggested,score\n"));
        let rows = desk.rows("audit/suspects.csv");
        for row in &rows[..2] {
            assert!(row["path"].ends_with(&format!("{}.png", row["suggested"])));
        }
        let scores: Vec<f64> = rows.iter().map(|it| it["score"].parse().unwrap()).collect();
        assert!(scores.len() == 120 && scores.is_sorted_by(|a, b| a >= b));
        assert!(scores[1] > 0.9 && scores[2] < 0.1, "{scores:?}");
    }
    assert!(
        !desk.path("cache").exists(),
        "small images need no download"
    );
}

#[test]
fn copies_with_different_labels_and_outliers_are_listed_in_every_split() {
    let desk = Desk::new();
    let copy = desk.bytes("parts/bolt/0.png");
    desk.write("parts/nut/copy.png", copy);
    let checks = image::GrayImage::from_fn(12, 12, |x, y| image::Luma([255 * ((x + y) % 2) as u8]));
    checks.save(desk.path("parts/nut/checks.png")).unwrap();
    let mut manifest = String::from("path,label,split\n");
    for class in desk::CLASSES {
        for path in desk.files(&format!("parts/{class}")).keys() {
            let name = path.file_name().unwrap().to_str().unwrap();
            let split = if name.starts_with('c') {
                "test"
            } else {
                "train"
            };
            manifest += &format!("parts/{class}/{name},{class},{split}\n");
        }
    }
    desk.write("list.csv", manifest);

    let found = desk.json("audit list.csv --arch lda --out audit --probabilities --json");
    let copies = json!([["parts/bolt/0.png", "parts/nut/copy.png"]]);
    assert_eq!(found["conflicting_copies"], copies);
    assert_eq!(found["outliers"], json!(["parts/nut/checks.png"]));
    let page = desk.text("audit/report.html");
    assert!(page.contains("id=\"copies\"") && page.contains(r#""test","#));

    let rows = desk.rows("audit/probabilities.csv");
    let copy = rows.iter().find(|row| row["path"].ends_with("copy.png"));
    assert!(rows.len() == 122 && copy.unwrap()["bolt"].parse::<f64>().unwrap() > 0.9);
}

#[test]
fn an_audit_replaces_another_only_when_told_to_and_is_the_same_on_any_threads() {
    let desk = Desk::new();
    misfile(&desk, "parts/bolt/3.png", "parts/nut/bolt.png");
    // No fold's model can know this class when it scores the image.
    desk.write("parts/rivet/0.png", desk.bytes("parts/nut/0.png"));
    fs::remove_file(desk.path("parts/nut/0.png")).unwrap();
    desk.ok("audit parts --arch lda --out audit --probabilities --threads 1");
    let first = ["audit/suspects.csv", "audit/report.html"].map(|name| desk.text(name));
    assert!(desk.rows("audit/suspects.csv")[0]["path"].ends_with("bolt.png"));

    desk.fails("audit parts --arch lda --out audit", 1, &["--force"]);
    desk.ok("audit parts --arch lda --out audit --force --threads 2");
    assert!(first == ["audit/suspects.csv", "audit/report.html"].map(|name| desk.text(name)));
    assert!(!desk.path("audit/probabilities.csv").exists());
}
