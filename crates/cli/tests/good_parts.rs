//! Training on good parts alone, with a stand-in for the download.

mod desk;
mod stand_ins;

use std::fs;

use crate::desk::Desk;

const SIDE: u32 = 56;
const RED: [u8; 3] = [250, 20, 20];
const BLUE: [u8; 3] = [20, 20, 250];
const GREEN: [u8; 3] = [20, 250, 20];

/// A working folder whose parts are all drawn anew.
struct Line {
    desk: Desk,
    state: u32,
}

impl Line {
    fn new() -> Self {
        let desk = Desk::new();
        stand_ins::dinov2(14).save(&desk.path("networks/dinov2-small"));
        Self { desk, state: 1 }
    }

    /// Grey noise, with a spot of this colour in the top left quarter if there is one.
    fn draw(&mut self, folder: &str, count: usize, spot: Option<[u8; 3]>) {
        fs::create_dir_all(self.desk.path(folder)).unwrap();
        for _ in 0..count {
            let image = image::RgbImage::from_fn(SIDE, SIDE, |x, y| {
                // The generator of Numerical Recipes.
                self.state = (self.state.wrapping_mul(1_664_525)).wrapping_add(1_013_904_223);
                let is_spot = (7..21).contains(&x) && (7..21).contains(&y);
                let grey = 100 + (self.state >> 26) as u8;
                image::Rgb(spot.filter(|_| is_spot).unwrap_or([grey; 3]))
            });
            let name = format!("{folder}/{}.png", self.state);
            image.save(self.desk.path(&name)).unwrap();
        }
    }

    /// Whether it succeeds, and all that it prints.
    fn attempt(&self, line: &str) -> (bool, String) {
        let mut command = self.desk.command(line);
        let output = command
            .env("SIAMLDA_BACKBONES", "networks")
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text)
    }

    fn ok(&self, line: &str) -> String {
        let (succeeds, text) = self.attempt(line);
        assert!(succeeds, "{line}: {text}");
        text
    }

    fn fails(&self, line: &str, part: &str) {
        let (succeeds, text) = self.attempt(line);
        assert!(!succeeds && text.contains(part), "{line}: {text}");
    }

    /// How many images of `folder` have this `value` in the `column` of `predict`.
    fn count(&self, model: &str, folder: &str, column: &str, value: &str) -> usize {
        let answers = self.desk.ok(&format!("predict {model} {folder}"));
        self.desk.write("answers.csv", answers);
        let rows = self.desk.rows("answers.csv");
        rows.iter().filter(|row| row[column] == value).count()
    }

    fn passing(&self, model: &str, folder: &str) -> usize {
        self.count(model, folder, "passed", "true")
    }
}

#[test]
fn the_layout_of_mvtec_gives_a_model_that_every_command_takes() {
    let mut line = Line::new();
    line.draw("part/train/good", 40, None);
    line.draw("part/test/good", 40, None);
    line.draw("part/test/stain", 5, Some(RED));
    line.draw("part/ground_truth/stain", 5, Some([255; 3]));
    let said = line.ok("train part --out run");
    assert!(
        said.contains("0 of 5 defective ones do; AUROC 1.0000"),
        "{said}"
    );
    assert!(!said.contains("warning"), "{said}");
    // A threshold from 40 images leaves the rate this uncertain.
    assert!(line.passing("run", "part/test/good") >= 31);
    assert_eq!(
        line.count("run", "part/test/stain", "is_unknown", "true"),
        5
    );

    let desk = &line.desk;
    assert_eq!(
        desk.json("eval run part --json")["inspection"]["auroc"],
        1.0
    );
    let info = desk.json("info run --json");
    assert_eq!(
        (&info["good_class"], &info["false_reject_rate"]),
        (&"good".into(), &0.05.into())
    );
    assert!(
        desk.text("run/report.html")
            .contains("Oddest training images")
    );
    desk.ok("report run part --out page.html");
    assert!(
        desk.text("page.html")
            .contains("rejects 5 of 5 defective images")
    );
    desk.ok("calibrate run part --split test --false-reject-rate 0.5 --out loose");
    assert_eq!(line.passing("loose", "part/test/good"), 21);

    line.ok("train part --config run/config.toml --out again --threads 1");
    assert!(desk.same_model("run", "again"));
    line.fails(
        "predict run part --unknown-space discriminant",
        "good parts",
    );
    line.fails("train part --epochs 3 --out other", "leave out");
    line.fails(
        "enroll run part --split test --replace --out other",
        "stays its good class",
    );
}

#[test]
fn four_images_decide_and_say_what_they_can_promise() {
    let mut line = Line::new();
    line.draw("flat", 3, None);
    line.fails("train flat --good fine", "takes 4 images, and there are 3");
    line.draw("flat", 1, None);
    line.fails("train flat", "--good");
    let said = line.ok("train flat --good fine --out run");
    assert!(said.contains("false-reject rate of only 0.200"), "{said}");
    line.draw("stains", 3, Some(RED));
    assert_eq!(line.passing("run", "stains"), 0);

    line.draw("more/fine", 19, None);
    line.ok("calibrate run more --out better");
    assert_eq!(
        line.desk.json("info better --json")["false_reject_rate"],
        0.05
    );
}

#[test]
fn defects_among_the_good_images_are_named_and_not_learnt() {
    let mut line = Line::new();
    line.draw("line/good", 32, None);
    line.draw("stains", 4, Some(RED));
    let stained = line.desk.files("stains").into_keys().next().unwrap();
    fs::rename(stained, line.desk.path("line/good/stained.png")).unwrap();
    assert!(line.ok("train line --out run").contains("stained.png"));
    let metrics: serde_json::Value =
        serde_json::from_str(&line.desk.text("run/metrics.json")).unwrap();
    assert!(
        metrics["oddest"][0][0]
            .as_str()
            .unwrap()
            .ends_with("stained.png")
    );
    assert_eq!(line.passing("run", "stains"), 0);
}

#[test]
fn labelled_defects_are_named_and_others_still_rejected() {
    // The first are enrolled, and the second train a classifier.
    for (each, branches) in [(2, 1), (12, 2)] {
        let mut line = Line::new();
        line.draw("line/good", 30, None);
        line.draw("new/good", 20, None);
        line.draw("new/other", 4, Some(GREEN));
        for (kind, colour) in [("red", RED), ("blue", BLUE)] {
            line.draw(&format!("line/{kind}"), each, Some(colour));
            line.draw(&format!("new/{kind}"), 4, Some(colour));
        }
        line.ok("train line --good good --backbone dinov2-small --img-size 84 --out run");
        let info = line.desk.json("info run --json");
        assert_eq!(info["branches"].as_array().unwrap().len(), branches);
        for kind in ["red", "blue"] {
            let folder = format!("new/{kind}");
            assert_eq!(line.count("run", &folder, "label", kind), 4);
            assert_eq!(line.count("run", &folder, "is_unknown", "false"), 4);
            assert_eq!(line.passing("run", &folder), 0);
        }
        assert_eq!(line.passing("run", "new/other"), 0);
        line.ok("train line/good --good good --img-size 84 --out alone");
        assert_eq!(
            line.passing("run", "new/good"),
            line.passing("alone", "new/good")
        );
        line.ok("explain run new --out maps");
        line.ok("export run --out model.onnx");
    }
}

#[test]
fn good_patches_flag_unknowns_where_a_classifier_has_too_few_held_out_images() {
    let mut line = Line::new();
    line.draw("line/good", 30, None);
    line.draw("line/red", 24, Some(RED));
    line.draw("other", 4, Some(GREEN));
    let train = "train line --backbone dinov2-small --img-size 84 --set val_fraction=0.2";
    let warning = "too few images to flag unknowns";
    assert!(line.ok(&format!("{train} --out plain")).contains(warning));
    let said = line.ok(&format!("{train} --good good --out run"));
    assert!(!said.contains(warning), "{said}");
    assert_eq!(line.passing("run", "other"), 0);
}

#[test]
fn enrolling_a_mistake_mends_it_and_its_like() {
    let mut line = Line::new();
    line.draw("line/good", 30, None);
    line.ok("train line --out run");
    line.draw("marked/good", 1, Some(BLUE));
    line.draw("also-marked", 5, Some(BLUE));
    line.draw("stains", 5, Some(RED));
    assert_eq!(line.passing("run", "also-marked"), 0);
    assert!(
        !line
            .ok("enroll run marked --add --out wiser")
            .contains("warning")
    );
    assert_eq!(line.passing("wiser", "marked"), 1);
    assert!(line.passing("wiser", "also-marked") >= 4);
    assert_eq!(line.passing("wiser", "stains"), 0);

    // Nothing shows in this one, so its oddest place is blamed.
    line.draw("missed/flaw", 3, None);
    assert!(line.passing("run", "missed") > 0);
    line.ok("enroll run missed --add --out stricter");
    assert_eq!(line.passing("stricter", "missed"), 0);
}

#[test]
fn a_classifier_says_when_enrolling_has_not_mended_a_mistake() {
    let mut line = Line::new();
    line.draw("line/good", 30, None);
    line.draw("line/stain", 30, Some(RED));
    line.ok("train line --good good --backbone none --arch lda --img-size 8 --out run");
    line.draw("missed/stain", 2, None);
    let said = line.ok("enroll run missed --add --out same");
    assert!(said.contains("2 of the 2 enrolled images"), "{said}");
}
