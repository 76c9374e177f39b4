use super::*;
use crate::data::{Column, CsvFile};

const CLEAN: &str = "path,label\nimg/a.png,猫\nimg/b.png,\"a,\"\"b\"\"\"\n";

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let scratch = Scratch::with_images(&["img/a.png", "img/b.png"]);
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n,\n"),
        CLEAN.replace('/', "\\"),
        CLEAN.replace("img/a.png", "IMG/A.PNG"),
        CLEAN.replace("path,label", " File Name ,CLASS"),
        CLEAN.replace("猫\n", " 猫 \npath,label\n"),
        format!("Images, March\nimage\n\n{CLEAN}"),
        "sep=;\nLabel;note;Path;\n猫;1,5;img/a.png;\n\"a,\"\"b\"\"\";;img/b.png;".to_owned(),
        "path\tlabel\nimg/a.png\t猫\nimg/b.png\ta,\"b\"\n".to_owned(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let data = open(scratch.write("list.csv", &bytes));
        assert_eq!(
            labels(&data),
            ["猫", "a,\"b\""],
            "{}",
            String::from_utf8_lossy(&bytes)
        );
        assert_eq!(
            [0, 1].map(|index| data.image(index).unwrap()),
            [flat(0), flat(1)]
        );
    }
}

#[test]
fn splits_and_groups_are_kept_and_checked() {
    let scratch = Scratch::with_images(&["1.png", "2.png", "3.png"]);
    let data = open(scratch.write(
        "m.csv",
        "path,label,split,group\n1.png,Cat,Train,p1\n2.png,cat,validation,p1\n3.png,Cat,train,\n",
    ));
    assert_eq!(
        splits(&data),
        [Some(Split::Train), Some(Split::Val), Some(Split::Train)]
    );
    assert!(data.group(0).is_some() && data.group(0) == data.group(1) && data.group(2).is_none());
    assert_mentions(
        &data.survey(&Silent).unwrap().to_string(),
        &[
            "more than one split",
            "'p1' (train and val)",
            "'Cat' and 'cat'",
        ],
    );
}

#[test]
fn what_is_ambiguous_is_named() {
    let cases: [(&[u8], &str); 10] = [
        (b"a.png,cat\n", "has no header row; one must name path"),
        (b"path,label\n", "no rows"),
        (b"path,kind\na.png,cat\n", "column named label"),
        (
            b"path,label,Label\na.png,cat,dog\n",
            "2 columns are named 'label'",
        ),
        (b"path,label\n\n\na.png,cat,tabby\n", "line 4 has 3 cells"),
        (
            b"path,label\na.png,\"cat\nb.png,dog\n",
            "line 2: a cell runs over several lines",
        ),
        (
            b"path,label\r\na.png,cat\r\n,dog\r\n",
            "line 3 has no 'path'",
        ),
        (
            b"path,label,split\na.png,cat,trian\n",
            "line 2: 'trian' is not a split",
        ),
        (
            b"path,label,split\na.png,cat,train\nb.png,cat,\n",
            "line 3: the split is empty",
        ),
        (b"path,label\na.png,K\xe4fer\n", "save it as UTF-8"),
    ];
    let scratch = Scratch::new();
    for (text, cause) in cases {
        assert_mentions(&refusal(scratch.write("m.csv", text)), &["m.csv", cause]);
    }
    assert_mentions(
        &refusal(scratch.write("m.xlsx", "PK")),
        &["m.xlsx", "Save the sheet as CSV"],
    );
}

#[test]
fn any_cells_survive_writing_and_reading() {
    let letters: Vec<char> = "ab猫1=<,;|\t\"' \\".chars().collect();
    let columns = [
        Column::required(&["a"]),
        Column::required(&["b"]),
        Column::optional(&["same"]),
    ];
    let scratch = Scratch::new();
    for round in 0..200 {
        let mut rng = Rng::new(round, "cells");
        let mut writer = csv::WriterBuilder::new()
            .delimiter(b",;\t|"[rng.below(4)])
            .from_writer(Vec::new());
        let mut cell = || {
            format!(
                "x{}x",
                (0..rng.below(6))
                    .map(|_| letters[rng.below(letters.len())])
                    .collect::<String>()
            )
        };
        let rows: Vec<[String; 3]> = (0..3).map(|_| [cell(), cell(), String::new()]).collect();
        writer.write_record(["B", "A"]).unwrap();
        rows.iter()
            .for_each(|row| writer.write_record([&row[1], &row[0]]).unwrap());
        let table = CsvFile::read(
            &scratch.write("pairs.csv", writer.into_inner().unwrap()),
            columns,
        )
        .unwrap();
        assert_eq!(table.has, [true, true, false]);
        assert_eq!(
            table
                .rows
                .into_iter()
                .map(|row| row.cells)
                .collect::<Vec<_>>(),
            rows
        );
    }
}
