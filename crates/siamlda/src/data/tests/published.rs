//! Folders as data sets are published.

use super::*;

/// Each folder gets a photograph, and must be read as `split:class`.
#[track_caller]
fn assert_layout(folders: &[(&str, &str)]) {
    let scratch = Scratch::new();
    for (seed, (folder, _)) in folders.iter().enumerate() {
        scratch.write(&format!("{folder}/1.png"), photo(seed));
    }
    let data =
        Dataset::open_inputs(&[scratch.root().into()], &DataOptions::default(), &Silent).unwrap();
    let mut found = places(&data);
    let mut expected: Vec<&str> = folders.iter().map(|(_, place)| *place).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected, "{folders:?}");
}

#[test]
fn splits_are_found_in_their_common_spellings() {
    for [train, test] in [
        ["Train Data", "Test Data"],
        ["TrainingSet", "TestSet"],
        ["trainset", "testset"],
        ["train_images", "test-images"],
        ["train2017", "test2017"],
        ["cars_train/cars_train", "cars_test/cars_test"],
        ["archive/training_set/training_set", "archive/test_set"],
        ["train/train", "test/test"],
        ["train", "holdout"],
        ["1_train", "2_test"],
    ] {
        let folders = [
            format!("{train}/a"),
            format!("{train}/b"),
            format!("{test}/a"),
        ];
        let expected = ["train:a", "train:b", "test:a"];
        assert_layout(&Vec::from_iter(
            folders.iter().map(String::as_str).zip(expected),
        ));
    }
    assert_layout(&[
        ("train/a", "train:a"),
        ("eval/a", "val:a"),
        ("test/b", "test:b"),
    ]);
    assert_layout(&[("train_images", "train:"), ("test_images", "test:")]);
    assert_layout(&[
        ("seg_train/seg_train/sea", "train:sea"),
        ("seg_train/seg_train/street", "train:street"),
        ("seg_test/seg_test/sea", "test:sea"),
        ("seg_pred/seg_pred", ":"),
    ]);
    assert_layout(&[
        ("train/train", "train:train"),
        ("train/bus", "train:bus"),
        ("test/train", "test:train"),
    ]);
}

#[test]
fn classes_that_sound_like_splits_or_masks_stay_classes() {
    for names in [
        &["train", "bus", "mask"][..],
        &["train", "test", "mask"],
        &["bullet_train", "pregnancy_test"],
        &["train_station", "test_tube"],
        &["test1", "test2"],
        &["with_mask", "without_mask"],
        &["ground_truth", "generated"],
        &["mask/p1", "mask/p2", "no_mask/p1", "no_mask/p2"],
    ] {
        let expected: Vec<String> = names.iter().map(|name| format!(":{name}")).collect();
        assert_layout(&Vec::from_iter(
            names
                .iter()
                .copied()
                .zip(expected.iter().map(String::as_str)),
        ));
    }
    assert_layout(&[
        ("Face Mask Data/a", ":Face Mask Data/a"),
        ("Face Mask Data/b", ":Face Mask Data/b"),
        ("images", ":images"),
    ]);
    assert_layout(&[
        ("train/mask", "train:mask"),
        ("train/face", "train:face"),
        ("test/mask", "test:mask"),
    ]);
}

#[test]
fn a_guess_is_stated_and_can_be_undone() {
    let scratch = Scratch::with_images(&["train_set/a/1.png", "test_set/b/1.png"]);
    let text = checked(scratch.root(), &DataOptions::default());
    assert_mentions(
        &text,
        &["train_set/ as train, test_set/ as test", "`no_guess=True`"],
    );
    let literal = open_with(scratch.root(), &no_guess());
    assert_eq!(places(&literal), [":test_set/b", ":train_set/a"]);
}

#[test]
fn masks_are_left_out_wherever_they_lie() {
    for [photograph, mask] in [
        ["{class}/{n}.jpg", "{class}/{n}.png"],
        ["{class}/Imgs/{n}.bmp", "{class}/Imgs/{n}.png"],
        ["{class}/scan ({n}).png", "{class}/scan ({n})_mask_1.png"],
        ["{class}/{n}.png", "{class}/{n}-GT.png"],
        ["{class}/{n}.png", "{class}/mask_{n}.png"],
        ["{class}/{n}.jpg", "{class}/{n}_segmentation.png"],
        ["{class}/images/{n}.png", "{class}/masks/other{n}.png"],
        ["{class}/{n}.jpg", "{class}/Masks/{n}.png"],
        ["{class}/{n}.jpg", "{class} GT/{n}.png"],
        ["photos/{class}/{n}.jpg", "segmentations/{class}/{n}.png"],
        ["{class}/{n}.jpg", "GroundTruth/{class}/{n}_mask.png"],
    ] {
        let scratch = Scratch::new();
        for (seed, class) in ["cat", "cat", "dog", "dog"].into_iter().enumerate() {
            let path = |pattern: &str| {
                pattern
                    .replace("{class}", class)
                    .replace("{n}", &seed.to_string())
            };
            scratch.write(&path(photograph), photo(seed));
            scratch.write(&path(mask), png(255));
        }
        let listener = Listener::default();
        let data = Dataset::open(scratch.root(), &listener).unwrap();
        assert_eq!(labels(&data), ["cat", "cat", "dog", "dog"], "{mask}");
        assert!(
            (0..4).all(|index| data.image(index).unwrap().channels() == 3),
            "{mask}"
        );
        assert_mentions(&listener.heard(), &["left out 4 masks", "`no_guess=True`"]);
        assert_eq!(open_with(scratch.root(), &no_guess()).len(), 8);
    }
}

#[test]
fn masks_beside_split_folders_need_no_photograph() {
    let scratch = Scratch::with_images(&[
        "bottle/train/good/1.png",
        "bottle/test/good/2.png",
        "bottle/test/dent/3.png",
        "bottle/gt/dent/4.png",
    ]);
    assert_eq!(
        places(&open(scratch.root())),
        ["test:dent", "test:good", "train:good"]
    );
}

#[test]
fn photographs_that_share_a_name_are_all_kept() {
    let scratch = Scratch::new();
    for (seed, name) in ["a/1.jpg", "a/1.png", "b/ann.jpg", "b/ann_mask.jpg"]
        .iter()
        .enumerate()
    {
        scratch.write(name, photo(seed));
    }
    assert_eq!(open(scratch.root()).len(), 4);
}

#[test]
fn exclusions_match_files_and_folders_at_any_level() {
    let scratch = Scratch::with_images(&[
        "a/1.png",
        "a/1_t.png",
        "a/old/2.png",
        "b/1.png",
        "junk/1.png",
    ]);
    let excluding = |glob: &str| DataOptions {
        exclude: vec![glob.into()],
        ..DataOptions::default()
    };
    let whole_path = format!("{}/junk", scratch.root().display());
    for (glob, left) in [
        ("*_t.png", 4),
        ("old", 4),
        ("*/old/*", 4),
        ("./junk/", 4),
        ("a/*", 2),
        ("**/1.png", 2),
        (&whole_path, 4),
    ] {
        assert_eq!(
            open_with(scratch.root(), &excluding(glob)).len(),
            left,
            "{glob}"
        );
    }
    assert_eq!(
        open_with(scratch.root(), &excluding("junk")).classes(),
        ["a", "b"]
    );
    // The scratch folder's own name contains `tmp`.
    assert_mentions(
        &checked(scratch.root(), &excluding("*tmp*")),
        &["matches no file"],
    );
    assert_mentions(
        &refusal_with(scratch.root(), &excluding("*")),
        &["leaves no image"],
    );
    assert_mentions(
        &refusal_with(scratch.root(), &excluding("[")),
        &["not a glob"],
    );

    let table = scratch.write("list.csv", "path,label\na/1.png,x\njunk/1.png,y\n");
    assert_eq!(labels(&open_with(table, &excluding("junk"))), ["x"]);
}

#[test]
fn a_published_table_labels_the_folder() {
    let images = [
        "monday/p1.png",
        "monday/p2.png",
        "tuesday/p3.png",
        "tuesday/p4.png",
    ];
    for (name, text) in [
        (
            "labels.csv",
            "file,class\nmonday/p1.png,ok\nmonday/p2.png,dent\ntuesday/p3.png,ok\n",
        ),
        (
            "Annotations.tsv",
            "image_id\tlabel\np1\tok\np2\tdent\np3\tok\n",
        ),
    ] {
        let scratch = Scratch::with_images(&images);
        scratch.write(name, text);
        assert_eq!(labels(&open(scratch.root())), ["ok", "dent", "ok"]);
        let text = checked(scratch.root(), &DataOptions::default());
        assert_mentions(
            &text,
            &["took the labels from", name, "without a label", "p4.png"],
        );
        assert_eq!(
            open_with(scratch.root(), &no_guess()).classes(),
            ["monday", "tuesday"]
        );
        let inputs =
            Dataset::open_inputs(&[scratch.root().into()], &DataOptions::default(), &Silent)
                .unwrap();
        assert_eq!(inputs.len(), 4);
    }
}

#[test]
fn each_split_may_have_a_table_of_its_own() {
    let images = ["train/1.png", "train/2.png", "test/1.png"];
    let expected = ["test:y", "train:x", "train:y"];
    let inside = Scratch::with_images(&images);
    inside.write("train/metadata.csv", "file_name,label\n1.png,x\n2.png,y\n");
    inside.write("test/metadata.csv", "file_name,label\n1.png,y\n");
    assert_eq!(places(&open(inside.root())), expected);

    let beside = Scratch::with_images(&images);
    beside.write("train.csv", "id,label\n1,x\n2,y\n");
    beside.write("test.csv", "id,label\n1,y\n");
    beside.write("sample_submission.csv", "id,label\n1,x\n");
    assert_eq!(places(&open(beside.root())), expected);
}

#[test]
fn other_tables_never_replace_class_folders_silently() {
    let scratch = Scratch::with_images(&["a/p1.png", "a/p2.png", "b/p3.png", "b/p4.png"]);
    let text = || checked(scratch.root(), &DataOptions::default());
    scratch.write(
        "out.csv",
        "path,label,probability\na/p1.png,b,0.9\na/p2.png,a,0.9\n",
    );
    scratch.write("labels.csv", "path,label\na/p1.png,0\nb/p3.png,1\n");
    assert_mentions(&text(), &["No problems found"]);

    scratch.write("second_opinion.csv", "path,label\na/p1.png,b\na/p2.png,a\n");
    scratch.write("sheet.csv", "photo,breed\np1,x\np2,y\np3,x\n");
    assert_eq!(labels(&open(scratch.root())), ["a", "a", "b", "b"]);
    assert_mentions(
        &text(),
        &[
            "second_opinion.csv may label",
            "sheet.csv may label",
            "`path_column=`",
        ],
    );

    let options = DataOptions {
        path_column: Some("photo".into()),
        label_column: Some("breed".into()),
        ..DataOptions::default()
    };
    assert_eq!(
        labels(&open_with(scratch.root(), &options)),
        ["x", "y", "x"]
    );
}
