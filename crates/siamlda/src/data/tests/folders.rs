use serde_json::json;

use super::*;

#[test]
fn litter_is_ignored_and_odd_names_are_read() {
    let scratch = Scratch::with_images(&[
        "part10/1.JPG",
        "part10/really_png.jpg",
        "part2/frame.0001",
        "part2/._x.png",
        "part2/old.png.bak",
        "part2/.ipynb_checkpoints/x.png",
        ".ipynb_checkpoints/x.png",
        "__MACOSX/part2/x.png",
    ]);
    for name in [
        "part2/Thumbs.db",
        "part2/notes.txt",
        "notes/README",
        "features.npy",
        "list.csv",
        "part2/a.HEIF",
        "part10/scan.nii.gz",
    ] {
        scratch.write(name, "BM is not an image");
    }
    let listener = Listener::default();
    let (data, survey) = Dataset::open(scratch.root(), &listener)
        .unwrap()
        .without_bad(false, &Silent)
        .unwrap();
    assert_eq!(labels(&data), ["part2", "part10", "part10"]);
    let problems = &serde_json::to_value(survey).unwrap()["problems"];
    let listed = |at: usize| problems[at]["paths"].as_array().unwrap().len();
    assert_eq!([listed(0), listed(1)], [2, 1]);
    assert_mentions(&listener.heard(), &["a.HEIF", "scan.nii.gz", "old.png.bak"]);
}

#[test]
fn classes_are_found_in_every_usual_layout() {
    // Each image's folder, and the split and class that it should get.
    let layouts: [&[(&str, &str)]; 14] = [
        &[("a", ":a"), ("b", ":b"), ("b/c", ":b"), ("c", ":c")],
        &[
            ("greek/alpha", ":greek/alpha"),
            ("latin/a", ":latin/a"),
            ("latin/alpha", ":latin/alpha"),
        ],
        &[("cat/images", ":cat"), ("dog/images", ":dog")],
        &[("cat/images", ":cat")],
        &[("pets/pets/cat", ":cat"), ("pets/pets/dog", ":dog")],
        &[("cat", ":cat"), ("cat/more", ":cat"), ("dog", ":dog")],
        &[("bus", ":bus"), ("train", ":train")],
        &[("invalid", ":invalid"), ("valid", ":valid")],
        &[("car/images", ":car"), ("train/images", ":train")],
        &[
            ("Training/a", "train:a"),
            ("Training/b", "train:b"),
            ("valid/b", "val:b"),
        ],
        &[
            ("a/test", "test:a"),
            ("a/train", "train:a"),
            ("b/train", "train:b"),
        ],
        &[
            ("plots", ":"),
            ("test", "test:"),
            ("train/a", "train:a"),
            ("train/b", "train:b"),
        ],
        &[
            ("t/train/a/images", "train:a"),
            ("t/train/b/images", "train:b"),
            ("t/val/images", "val:"),
        ],
        &[("images", ":")],
    ];
    for layout in layouts {
        let scratch = Scratch::new();
        for (folder, _) in layout {
            scratch.write(&format!("{folder}/1.png"), png(0));
        }
        let data = Dataset::open_inputs(&[scratch.root().into()], &DataOptions::default(), &Silent)
            .unwrap();
        let found = places(&data);
        assert_eq!(
            found,
            layout
                .iter()
                .map(|(_, expected)| *expected)
                .collect::<Vec<_>>(),
            "{layout:?}"
        );
    }
}

#[test]
fn the_survey_shows_the_layout_unseen_classes_and_duplicates() {
    let scratch = Scratch::with_images(&[
        "train/a/1.png",
        "train/b/1.png",
        "train/b/2.png",
        "train/c/1.png",
        "val/c/1.png",
        "val/d/1.png",
    ]);
    scratch.write("val/b/copy.png", png(1));
    let data = open(scratch.root());
    let (train, val) = (
        data.split(Split::Train).unwrap(),
        data.split(Split::Val).unwrap(),
    );
    assert_eq!(val.classes(), ["b", "c", "d"]);
    assert_eq!(val.labels_in(train.classes()), [Some(1), Some(2), None]);

    let survey = data.survey(&Silent).unwrap();
    let report = serde_json::to_value(&survey).unwrap();
    assert_eq!(
        (&report["images"], &report["classes"]),
        (&json!(7), &json!({"a": 1, "b": 3, "c": 2, "d": 1}))
    );
    assert_eq!(report["unseen_classes"], json!(["d"]));
    assert_eq!(
        report["duplicates_across_splits"],
        json!([[data.name(1), data.name(4)]])
    );
    assert_eq!(survey.warnings().len(), 3);
    assert_mentions(
        &survey.to_string(),
        &[
            "one folder a class",
            "train (4), val (3)",
            "unseen in training",
            "only one image to train on, which are learnt poorly and cannot be validated: a, c",
            "copy.png",
        ],
    );
}

#[test]
fn the_survey_says_why_data_cannot_be_trained_on() {
    let text = |paths: &[&str]| {
        open(Scratch::with_images(paths).root())
            .survey(&Silent)
            .unwrap()
            .to_string()
    };
    assert_mentions(&text(&["a/1.png", "a/2.png"]), &["only one class"]);
    assert_mentions(
        &text(&["a/1.png", "b/1.png"]),
        &["every class has only one image"],
    );
}

#[test]
fn every_bad_file_is_listed_or_skipped() {
    let scratch = Scratch::with_images(&["a/1.png", "a/2.png", "c/1.png"]);
    scratch.write("a/0empty.png", "");
    scratch.write("b/cut.png", &png(9)[..45]);
    let data = open(scratch.root());
    let message = data.without_bad(false, &Silent).unwrap_err().to_string();
    assert_mentions(
        &message,
        &[
            "2 of 5",
            "0empty.png: is an empty file",
            "cut.png: is damaged",
            "`skip_bad=True`",
        ],
    );
    assert_eq!(
        serde_json::json!(data.survey(&Silent).unwrap())["unreadable"],
        2
    );

    let listener = Listener::default();
    let (good, survey) = data.without_bad(true, &listener).unwrap();
    assert_eq!(good.classes(), ["a", "c"]);
    let json = serde_json::json!(survey);
    assert_eq!([&json["skipped"], &json["unreadable"]], [2, 0]);
    assert_eq!(
        survey.fingerprints(),
        [0, 1, 2].map(|shade| flat(shade).fingerprint())
    );
    assert_mentions(&listener.0.lock().unwrap(), &["skipped 2", "cut.png"]);
}

#[test]
fn inputs_keep_their_order_and_need_no_labels() {
    let scratch = Scratch::with_images(&[
        "z.png",
        "flat/1.png",
        "sorted/cat/1.png",
        "sorted/dog/1.png",
    ]);
    let inputs = ["z.png", "missing.png", "sorted", "flat"].map(|name| scratch.root().join(name));
    let data = Dataset::open_inputs(&inputs, &DataOptions::default(), &Silent).unwrap();
    assert_eq!(labels(&data), ["", "", "cat", "dog", ""]);
    assert_mentions(
        &data.image(1).unwrap_err().to_string(),
        &["missing.png: no such file"],
    );
    assert_mentions(
        &refusal(&inputs[3]),
        &["flat: has no labels", "folder named after the class"],
    );
}

#[test]
fn a_folder_without_data_gets_advice() {
    let scratch = Scratch::new();
    assert_mentions(&refusal(scratch.root()), &["is empty"]);
    let pickle = scratch.write("data.pt", "");
    assert_mentions(&refusal(pickle), &["data.pt", "never loaded"]);
    scratch.write("a/1.heic", "");
    assert_mentions(&refusal(scratch.root()), &["1.heic", "convert"]);
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_not_in_circles() {
    use std::os::unix::fs::symlink;
    let (scratch, elsewhere) = (
        Scratch::with_images(&["a/1.png"]),
        Scratch::with_images(&["1.png"]),
    );
    symlink(elsewhere.root(), scratch.root().join("b")).unwrap();
    symlink(scratch.root(), scratch.root().join("a/circle")).unwrap();
    symlink("nowhere", scratch.root().join("b/2.png")).unwrap();
    symlink("nowhere", scratch.root().join("newest")).unwrap();
    let data = open(scratch.root());
    assert_eq!(labels(&data), ["a", "b", "b"]);
    assert_mentions(
        &data.survey(&Silent).unwrap().to_string(),
        &["1 link", "newest"],
    );
    assert_eq!(
        serde_json::json!(data.survey(&Silent).unwrap())["unreadable"],
        1
    );
}

#[test]
fn class_names_stay_text_on_the_contact_sheet() {
    let images = (0..4).map(flat).collect();
    let data = Dataset::from_images(images)
        .with_labels(&["<b>x&", "=1+1", "a,\"b\"", "猫"])
        .unwrap();
    let scratch = Scratch::new();
    let path = scratch.root().join("sheet.svg");
    data.contact_sheet(&data.survey(&Silent).unwrap(), (8, 8), &path, &Silent)
        .unwrap();
    let svg = std::fs::read_to_string(path).unwrap();
    assert_mentions(
        &svg,
        &[">&lt;b&gt;x&amp;<", ">=1+1<", ">a,&quot;b&quot;<", ">猫<"],
    );
    assert_eq!(svg.matches("data:image/png;base64,").count(), 4);
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let data = Dataset::from_images((0..3).map(flat).collect());
    let data = data.with_labels(&["a\u{1b}[2J", "b", "b"]).unwrap();
    let survey = data
        .with_groups(&["\u{7}"; 3])
        .unwrap()
        .survey(&Silent)
        .unwrap();
    assert!(!survey.to_string().contains(['\u{1b}', '\u{7}']));
    assert_mentions(&survey.warnings().concat(), &["a\u{fffd}[2J"]);
}

// macOS refuses such names.
#[cfg(target_os = "linux")]
#[test]
fn names_that_are_not_utf8_stay_apart_and_read_back() {
    use std::os::unix::ffi::OsStrExt;
    let scratch = Scratch::new();
    for (name, shade) in [b"K\xe4fer", b"K\xf6fer"].into_iter().zip(0..) {
        let folder = scratch.root().join(std::ffi::OsStr::from_bytes(name));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(folder.join("1.png"), png(shade)).unwrap();
    }
    let data = open(scratch.root());
    assert_eq!(data.classes(), [r"K\xE4fer", r"K\xF6fer"]);
    assert_mentions(&data.survey(&Silent).unwrap().to_string(), &["not UTF-8"]);

    let elsewhere = Scratch::new();
    let table = elsewhere.write("list.csv", format!("path,label\n{},x\n", data.name(1)));
    assert_eq!(open(table).image(0).unwrap(), flat(1));

    scratch.write(r"K\xE4fer/1.png", png(2));
    assert_mentions(&refusal(scratch.root()), &["would both be called"]);
}
