//! The columns, labels and paths of tables.

use super::*;
use crate::base::Table;
use crate::data::table_paths::locate;

#[test]
fn other_columns_are_named_and_then_read() {
    let scratch = Scratch::with_images(&["pics/7.jpeg", "pics/8.jpeg", "thumbs/7.jpeg"]);
    let table = scratch.write("t.csv", "Photo No.;Diagnosis\n7;mild\n8.0;severe\n");
    let flags = ["`path_column=`", "`label_column=`", "Diagnosis"];
    assert_mentions(&refusal(&table), &flags);
    let mut options = DataOptions {
        path_column: Some("Photo No.".into()),
        ..DataOptions::default()
    };
    assert_mentions(&refusal_with(&table, &options), &flags);

    options.label_column = Some("diagnosis".into());
    assert_mentions(
        &refusal_with(&table, &options),
        &["line 2", "thumbs", "`path_pattern=`"],
    );
    options.path_pattern = Some("pics/{}.jpeg".into());
    let data = open_with(&table, &options);
    assert_eq!(labels(&data), ["mild", "severe"]);
    assert_eq!(data.image(1).unwrap(), flat(1));

    options.path_pattern = Some("pics/".into());
    assert_mentions(&refusal_with(&table, &options), &["needs {}"]);
}

#[test]
fn bare_ids_find_their_images_and_a_missing_one_is_reported() {
    let scratch = Scratch::with_images(&["part1/ISIC_1.jpg", "part2/ISIC_2.png"]);
    let table = scratch.write(
        "t.csv",
        "image_id,label\nISIC_2,x\nISIC_1.jpg,y\nISIC_3,y\n",
    );
    let (data, survey) = Dataset::check(&table, &DataOptions::default(), &Silent).unwrap();
    assert_eq!(
        [0, 1].map(|index| data.image(index).unwrap()),
        [flat(1), flat(0)]
    );
    assert_mentions(&survey.to_string(), &["by name", "ISIC_3: no such file"]);
}

#[test]
fn whole_numbers_lose_their_decimals_and_nothing_else_does() {
    let scratch = Scratch::with_images(&["1.png"]);
    let classes_of = |cells: &[&str]| {
        let rows: Vec<String> = cells.iter().map(|cell| format!("1.png;{cell}\n")).collect();
        open(scratch.write("t.csv", format!("path;label\n{}", rows.concat())))
            .classes()
            .to_vec()
    };
    assert_eq!(
        classes_of(&["1.0", "1", "2,00", "-3.0", "", "NA"]),
        ["-3", "1", "2"]
    );
    assert_eq!(
        classes_of(&[
            "1.000000000e+00",
            "1e+00",
            "1.2E+01",
            "１２",
            "n/a",
            "#REF!"
        ]),
        ["1", "12"]
    );
    assert_eq!(classes_of(&["1E1", "10"]), ["1E1", "10"]);
    assert_eq!(classes_of(&["0.5", "1.0"]), ["0.5", "1.0"]);
    assert_eq!(classes_of(&["007", "7"]), ["007", "7"]);
    assert_eq!(classes_of(&["EU", "NA"]), ["EU", "NA"]);
}

#[test]
fn classes_match_a_model_across_spellings_unless_that_is_ambiguous() {
    let with = |names: &[&str]| {
        Dataset::from_vectors(1, vec![0.0; names.len()])
            .unwrap()
            .with_labels(names)
            .unwrap()
    };
    let known = ["0.0", "1", "cat ", "2.0", "2.00"].map(String::from);
    let data = with(&["0", "1.0", "cat", "2"]);
    assert_eq!(data.labels_in(&known), [Some(0), Some(1), Some(2), None]);
    assert_eq!(data.unseen_classes(&known), ["2"]);
    assert_eq!(with(&["1", "1.0"]).labels_in(&known), [Some(1), None]);
}

#[test]
fn what_the_library_writes_reads_back() {
    let scratch = Scratch::with_images(&["-1.png", "1.0/1.png"]);
    let path = scratch.root().join("own.csv");
    let names = [
        "+ve", "-ve", "=x", "@home", "-1", "'quoted'", "'-2", "'=y", "a,\"b\"", "#3", "NA",
    ];
    let rows = names.map(|name| ["-1.png", name, name].map(Into::into));
    Table::save(&path, &["path", "label", "group"], rows).unwrap();
    let data = open(&path);
    assert_eq!(labels(&data), names);
    assert_eq!(group_names(&data), names);
    assert_eq!(data.image(0).unwrap(), flat(0));

    let from_folder = scratch.write("own.csv", "path,label\n1.0/1.png,1.0\n");
    assert_eq!(labels(&open(from_folder)), ["1.0"]);
}

#[test]
fn an_open_quote_in_an_unused_column_loses_no_rows() {
    let scratch = Scratch::with_images(&["1.png", "2.png"]);
    let table = scratch.write(
        "t.csv",
        "path,label,note\n1.png,a,\"two\nlines\"\n2.png,b,\n",
    );
    assert_eq!(labels(&open(table)), ["a", "b"]);
    let table = scratch.write("t.csv", "path,label,note\n1.png,a,\"5 wide\n2.png,b,\n");
    assert_mentions(&refusal(table), &["line 2", "not closed"]);
}

#[test]
fn a_path_that_could_name_two_files_is_an_error() {
    let folder = Scratch::with_images(&["both.png", "beside.png"]);
    let working = Scratch::with_images(&["both.png", "working.png"]);
    let find =
        |cells: &[&str]| locate(folder.root(), working.root(), cells).map_err(|it| it.reason);
    assert_eq!(
        find(&["beside.png"]).unwrap(),
        [folder.root().join("beside.png")]
    );
    assert_eq!(
        find(&["working.png"]).unwrap(),
        [working.root().join("working.png")]
    );
    assert_mentions(
        &find(&["both.png"]).unwrap_err(),
        &["ambiguous", "both.png"],
    );
    assert_mentions(
        &find(&["beside.png", "working.png"]).unwrap_err(),
        &["start from one"],
    );
    assert!(locate(folder.root(), folder.root(), &["both.png"]).is_ok());
}

// Other systems' files ignore letter case, or cannot have `\` in a name.
#[cfg(target_os = "linux")]
#[test]
fn letter_case_and_backslashes_never_choose_between_files() {
    let scratch = Scratch::with_images(&["a/x.png", r"a\x.png", "Ab.png", "aB.png", "c.png"]);
    let refusal_of = |rows: &str| refusal(scratch.write("t.csv", format!("label,path\n{rows}")));
    assert_mentions(&refusal_of(r"y,a\x.png"), &["line 2", "ambiguous"]);
    assert_mentions(&refusal_of("y,ab.png"), &["Ab.png", "aB.png"]);
    assert_mentions(
        &refusal_of("y,c.png\nz,C.png"),
        &["line 3", "also listed as 'c.png'"],
    );
}

#[test]
fn partly_labelled_data_keeps_its_unlabelled_images() {
    let scratch = Scratch::with_images(&["x/1.png", "x/2.png"]);
    let labels_of = |path: &Path| {
        let data = Dataset::open_partly_labelled(path, &DataOptions::default(), &Silent).unwrap();
        Vec::from_iter((0..data.len()).map(|index| data.label(index)))
    };
    assert_eq!(labels_of(&scratch.root().join("x")), [None, None]);
    let paths = scratch.write("paths.csv", "path\nx/1.png\nx/2.png\n");
    assert_eq!(labels_of(&paths), [None, None]);
    scratch.write("x/labels.csv", "path,label\n1.png,cat\n2.png,\n");
    assert_eq!(labels_of(&scratch.root().join("x")), [Some(0), None]);
}

#[test]
fn data_remembers_its_problems_once_however_often_it_is_screened() {
    let scratch = Scratch::with_images(&["1.png", "2.png", "3.png"]);
    let table = scratch.write("t.csv", "path,label\n1.png,Cat\n2.png,cat\n3.png,\n");
    let once = open(&table).screened(false, &Silent).unwrap().0;
    let twice = once.screened(false, &Silent).unwrap().0;
    assert_mentions(
        &once.problems().concat(),
        &["without a label", "'Cat' and 'cat'"],
    );
    assert_eq!(twice.subset(&[0]).problems(), once.problems());
}
