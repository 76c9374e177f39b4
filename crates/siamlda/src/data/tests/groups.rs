use super::*;

#[test]
fn groups_come_from_a_folder_level() {
    let scratch = Scratch::with_images(&[
        "test/ill/bob/1.png",
        "train/ill/ann/1.png",
        "train/ill/bob/1.png",
        "train/well/0.png",
        "train/well/ann/1.png",
    ]);
    let data = open_with(scratch.root(), &grouped_by("folder"));
    assert_eq!(labels(&data), ["ill", "ill", "ill", "well", "well"]);
    assert_eq!(group_names(&data), ["bob", "ann", "bob", "", "ann"]);
    assert_eq!(data.group_numbers(), [0, 1, 0, 2, 1]);
    let text = data.survey(&Silent).unwrap().to_string();
    assert_mentions(
        &text,
        &[
            "Groups    2",
            "'bob' (test and train)",
            "no group for 1 image",
        ],
    );
    assert_mentions(
        &checked(scratch.root(), &DataOptions::default()),
        &["`group=folder`"],
    );

    let flat = Scratch::with_images(&["a/1.png", "b/1.png"]);
    assert_mentions(
        &refusal_with(flat.root(), &grouped_by("folder")),
        &["class/patient"],
    );
}

#[test]
fn groups_come_from_a_pattern_in_files_or_folders() {
    let found = |paths: [&str; 3], pattern: &str| {
        let scratch = Scratch::with_images(&paths);
        let data = open_with(scratch.root(), &grouped_by(pattern));
        format!(
            "{} / {}",
            labels(&data).join(" "),
            group_names(&data).join(" ")
        )
    };
    let in_files = ["a/t1_2.png", "a/t2_1.png", "b/t1_3.png"];
    assert_eq!(found(in_files, r"t(\d+)_"), "a a b / 1 2 1");
    assert_eq!(found(in_files, r"t\d+"), "a a b / t1 t2 t1");
    assert_eq!(found(in_files, r"(\w)/t(\d)"), "a a b / a/1 a/2 b/1");
    assert_eq!(found(in_files, r"^[^/]+"), "a a b / a a b");
    assert_eq!(
        found(["a/p1/1.png", "a/p2/1.png", "b/p3/1.png"], r"p\d"),
        "a a b / p1 p2 p3"
    );
    assert_eq!(
        found(["p1/a/1.png", "p1/b/1.png", "p2/a/1.png"], r"p\d/"),
        "a b a / p1/ p1/ p2/"
    );

    let scratch = Scratch::with_images(&in_files);
    assert_mentions(
        &refusal_with(scratch.root(), &grouped_by("plate")),
        &["a/t1_2.png"],
    );
    assert_mentions(
        &refusal_with(scratch.root(), &grouped_by("(")),
        &["regular expression"],
    );
}

#[test]
fn the_option_overrides_the_groups_of_a_table() {
    let scratch = Scratch::with_images(&["x/1.png", "y/1.png"]);
    let table = scratch.write("t.csv", "path,label,group\nx/1.png,a,g\ny/1.png,b,g\n");
    assert_eq!(group_names(&open(&table)), ["g", "g"]);
    assert_eq!(
        group_names(&open_with(&table, &grouped_by("folder"))),
        ["x", "y"]
    );
    assert_eq!(open_with(&table, &grouped_by("none")).group_count(), 0);
}

/// Vectors of one value each, in two alternating classes. Equal values are copies.
fn with_values(values: &[u8], groups: &[&str]) -> Dataset {
    let data =
        Dataset::from_vectors(1, values.iter().map(|&value| value.into()).collect()).unwrap();
    let classes = Vec::from_iter(["a", "b"].into_iter().cycle().take(values.len()));
    data.with_labels(&classes)
        .unwrap()
        .with_groups(groups)
        .unwrap()
}

fn with_copies_grouped(data: &Dataset, listener: &Listener) -> Dataset {
    let survey = data.survey(&Silent).unwrap();
    data.grouped_by_near_duplicates(&survey, listener).unwrap()
}

#[test]
fn groups_keep_their_names_through_subsets_and_joins() {
    let first = with_values(&[0, 1, 2], &["p", "q", ""]);
    let second = with_values(&[3, 4], &["r", "q"]);
    let joined = Dataset::concat(&[first.subset(&[2, 1]), second]);
    assert_eq!(group_names(&joined), ["", "q", "r", "q"]);
    assert_eq!(joined.group(1), joined.group(3));
    assert_eq!(joined.group_count(), 2);
}

#[test]
fn copies_join_the_groups_that_share_them() {
    let data = with_values(
        &[0, 1, 1, 2, 3, 3, 4, 5],
        &["p", "p", "q", "q", "", "", "r", ""],
    );
    let listener = Listener::default();
    let grouped = with_copies_grouped(&data, &listener);
    let like = "like vectors#4";
    assert_eq!(
        group_names(&grouped),
        ["p + q", "p + q", "p + q", "p + q", like, like, "r", ""]
    );
    assert_mentions(
        &listener.heard(),
        &["4 images are near-duplicates, in 2 sets", "p + q"],
    );
    let report = serde_json::to_value(data.survey(&Silent).unwrap()).unwrap();
    assert_eq!([&report["near_duplicates"], &report["groups"]], [4, 3]);
    assert_eq!(
        with_copies_grouped(&data.without_groups(), &listener).group_count(),
        0
    );
}

#[test]
fn copies_never_make_one_group_of_everything() {
    let plates = with_values(&[0, 1, 0, 2, 0, 3], &["p", "p", "q", "q", "r", "r"]);
    let listener = Listener::default();
    let grouped = with_copies_grouped(&plates, &listener);
    assert_eq!(group_names(&grouped), ["p", "p", "p", "q", "p", "r"]);
    assert_mentions(&listener.heard(), &["moved 2 images"]);

    let symbols = with_values(&[0, 1, 0, 1], &[""; 4]);
    assert_eq!(with_copies_grouped(&symbols, &listener).group_count(), 0);
    assert_mentions(&listener.heard(), &["says little"]);
}
