//! Tables and folders as other programs and other computers leave them.

use std::io::{Cursor, Write};

use super::*;
use crate::base::Table;
use crate::data::fuzz::fuzz;
use crate::data::likeness;

fn problems(path: impl AsRef<Path>) -> String {
    let text = checked(path, &DataOptions::default());
    text.split_once("\nProblems").unwrap_or_default().1.into()
}

/// The least of an Excel workbook. Each sheet is rows of cells between commas.
fn xlsx(sheets: &[&str]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: &str| {
        let options = zip::write::SimpleFileOptions::default();
        let stored = options.compression_method(zip::CompressionMethod::Stored);
        archive.start_file(name, stored).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link = |id: usize, kind: &str, target: &str| {
        format!(r#"<Relationship Id="r{id}" Type="{kinds}/{kind}" Target="{target}"/>"#)
    };
    let cell = |text: &str| match text.parse::<f64>() {
        Ok(_) => format!("<c><v>{text}</v></c>"),
        Err(_) => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    };
    let row = |line: &str| {
        format!(
            "<row>{}</row>",
            String::from_iter(line.split(',').map(cell))
        )
    };
    let mut names = String::new();
    let mut links = String::new();
    for (id, sheet) in sheets.iter().enumerate() {
        let file = format!("worksheets/sheet{id}.xml");
        let rows = String::from_iter(sheet.lines().map(row));
        add(
            &format!("xl/{file}"),
            &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        );
        names += &format!(r#"<sheet name="S{id}" r:id="r{id}"/>"#);
        links += &link(id, "worksheet", &file);
    }
    let root = link(0, "officeDocument", "xl/workbook.xml");
    add(
        "_rels/.rels",
        &format!("<Relationships>{root}</Relationships>"),
    );
    add(
        "xl/_rels/workbook.xml.rels",
        &format!("<Relationships>{links}</Relationships>"),
    );
    add(
        "xl/workbook.xml",
        &format!("<workbook><sheets>{names}</sheets></workbook>"),
    );
    archive.finish().unwrap().into_inner()
}

/// xlwt and odfpy wrote these. The ids, groups and two of the classes are numbers, the table starts
/// in the third row, and the `.ods` repeats an empty row a million times, as LibreOffice does.
#[test]
fn old_excel_and_open_document_workbooks_are_read() {
    let files = [1, 2, 3, 4, 5, 6].map(|id| format!("i/00{id}.png"));
    let scratch = Scratch::with_images(&files.each_ref().map(String::as_str));
    for book in [
        scratch.write("a.xls", include_bytes!("labels.xls")),
        scratch.write("a.ods", include_bytes!("labels.ods")),
    ] {
        let data = open(&book);
        assert_eq!(labels(&data), ["1", "2", "é x", "1", "2", "é x"]);
        assert_eq!(data.group_numbers(), [0, 0, 1, 1, 2, 2]);
        assert_eq!(data.image(5).unwrap(), flat(5));
    }
}

#[test]
fn a_workbook_labels_the_images_of_its_folder() {
    let scratch = Scratch::with_images(&["monday/007.png", "monday/008.png", "tuesday/009.png"]);
    let sheet = "Parts\nid,label\n7,\"dent\"; deep\n8,good\n9,good";
    scratch.write("~$labels.xlsx", "open in Excel");
    let book = scratch.write("labels.xlsx", xlsx(&["Notes", sheet]));
    for path in [scratch.root(), &book] {
        assert_eq!(labels(&open(path)), ["\"dent\"; deep", "good", "good"]);
    }
    scratch.write("labels.xlsx", xlsx(&[sheet, sheet]));
    assert_mentions(&refusal(&book), &["'S0' and 'S1'"]);
    scratch.write("labels.xlsx", "cut off");
    assert_mentions(&problems(scratch.root()), &["labels.xlsx", "as a workbook"]);
}

#[test]
fn a_damaged_workbook_is_read_or_refused() {
    let scratch = Scratch::new();
    fuzz("workbook", &[xlsx(&["path,label\na.png,1"])], |bytes| {
        Dataset::open(scratch.write("m.xlsx", bytes), &Silent).is_ok()
    });
}

#[test]
fn one_hot_columns_are_classes() {
    let scratch = Scratch::with_images(&["train/1.png", "train/2.png", "train/3.png"]);
    let write = |rows: &str| {
        scratch.write(
            "train/_classes.csv",
            format!("filename, age, dent, good\n{rows}"),
        )
    };
    write("1.png, 1, 0, 1\n2.png, 40, 1.0, 0.0\n3.png, 0, NA, 0\n");
    assert_eq!(places(&open(scratch.root())), ["train:good", "train:dent"]);
    let both = write("1.png, 7, 0, 1\n2.png, 40, 1, 1\n");
    assert_mentions(&refusal(both), &["line 3", "'dent' and 'good'"]);
    let slip = write("1.png, 7, 0, 1\n2.png, 40, 1, 0\n3.png, 9, l, 0\n");
    assert_mentions(&refusal(slip), &["line 4", "'dent' is 'l'"]);
    let one_flag = write("1.png, 7, 0, 1\n2.png, 40, 0, 0\n");
    assert_mentions(&refusal(one_flag), &["has no labels"]);
}

#[test]
fn boxes_are_never_taken_for_whole_images_without_a_word() {
    let scratch = Scratch::with_images(&["1.png", "2.png"]);
    for columns in [
        "xmin,ymin,xmax,ymax",
        "Roi.X1,Roi.Y1,Roi.X2,Roi.Y2",
        "x,y,w,h",
    ] {
        let write = |second: &str| {
            let rows = format!("1.png,a,0,0,2,2\n{second},b,2,2,4,4\n");
            scratch.write("t.csv", format!("path,label,{columns}\n{rows}"))
        };
        assert_mentions(&refusal(write("1.png")), &["line 3", "a second box"]);
        assert_mentions(&problems(write("2.png")), &["boxes", "not used"]);
    }
}

#[test]
fn several_labels_in_a_cell_are_named() {
    let scratch = Scratch::with_images(&["1.png"]);
    let is_named = |[first, second, third]: [&str; 3]| {
        let text = format!("path\tlabel\n1.png\t{first}\n1.png\t{second}\n1.png\t{third}\n");
        problems(scratch.write("t.tsv", text)).contains("several labels")
    };
    for list in [
        "rust;scab",
        "rust|mildew",
        "rust, scab",
        "rust scab",
        "rust+scab",
    ] {
        assert!(is_named(["rust", "scab", list]), "{list}");
    }
    assert!(is_named(["['rust']", "['scab']", "['rust', 'scab']"]));
    assert!(!is_named(["rust", "scab", "leaf rust"]));
    assert!(!is_named(["rust", "scab", "rust, early"]));
}

#[test]
fn a_class_that_stands_out_by_its_files_is_named() {
    let found = |is_odd: fn(&str, usize) -> bool, name: &str, odd: &[u8]| {
        let scratch = Scratch::new();
        for class in ["a", "b", "c"] {
            for number in 0..6 {
                match is_odd(class, number) {
                    true => scratch.write(&format!("{class}/{number}.{name}"), odd),
                    false => scratch.write(&format!("{class}/{number}.png"), png(0)),
                };
            }
        }
        problems(scratch.root())
    };
    let in_c = |class: &str, _| class == "c";
    assert_mentions(
        &found(in_c, "png", &photo(0)),
        &["'c' by the size 8x8", "'c' by 3-channel"],
    );
    assert_mentions(&found(in_c, "JPEG", &png(0)), &["'c' by .jpg files"]);
    assert!(!found(|_, number| number < 2, "jpg", &photo(0)).contains("stand out"));
}

#[test]
fn spaces_that_look_alike_make_one_class() {
    let scratch = Scratch::with_images(&["1.png"]);
    let spaces = [" ", "  ", "\u{a0}", "\u{3000}", " \u{200b}", "\n"];
    let rows = spaces.map(|space| format!("1.png,\"leaf{space}rust\"\n"));
    let data = open(scratch.write("t.csv", format!("path,label\n{}", rows.concat())));
    assert_eq!(data.classes(), ["leaf rust"]);
    assert!(data.unseen_classes(&["leaf\u{a0}rust".into()]).is_empty());

    for (first, second) in [
        ("Leaf_Rust", "leaf\u{a0}rust"),
        ("007", "7.0"),
        ("\u{c9}t\u{e9}", "e\u{301}te\u{301}"),
    ] {
        assert_eq!(likeness(first), likeness(second));
    }
    for (first, second) in [("A", "a"), ("A+", "A-"), ("-1", "1"), ("rust", "crust")] {
        assert_ne!(likeness(first), likeness(second));
    }
}

#[test]
fn names_are_found_as_macos_and_spreadsheets_change_them() {
    let scratch = Scratch::with_images(&["in/cafe\u{301}.png", "in/007.png"]);
    let write = |[first, second]: [&str; 2]| {
        scratch.write("t.csv", format!("id,label\n{first},a\n{second},b\n"))
    };
    for cells in [["in/caf\u{e9}.png", "in/7.png"], ["caf\u{e9}", "7"]] {
        let data = open(write(cells));
        assert_eq!([0, 1].map(|at| data.image(at).unwrap()), [flat(0), flat(1)]);
    }
    assert_mentions(
        &refusal(write(["007", "7"])),
        &["line 3", "also listed as '007'"],
    );
    assert_mentions(
        &refusal(write(["7", "2.02401E+13"])),
        &["line 3", "has rounded"],
    );
}

#[test]
fn whole_paths_from_another_computer_start_from_the_table() {
    let scratch = Scratch::with_images(&["a/1.png", "b/1.png", "1.png"]);
    let write = |start: &str, [first, second]: [&str; 2]| {
        scratch.write(
            "t.csv",
            format!("path,label\n{start}{first},x\n{start}{second},y\n"),
        )
    };
    let gone = format!("{}/gone/", scratch.root().display());
    for start in [r"C:\Users\me\parts\", &gone] {
        let data = open(write(start, [r"a\1.png", "b/1.png"]));
        assert_eq!([0, 1].map(|at| data.image(at).unwrap()), [flat(0), flat(1)]);
    }
    if !cfg!(windows) {
        // Neither may become the 1.png beside the table.
        let table = write(r"C:\", [r"c\1.png", r"d\1.png"]);
        assert_mentions(&refusal(table), &["line 2", "on a Windows computer"]);
    }
}

#[test]
fn ecotaxas_export_is_read_without_its_row_of_types() {
    let scratch = Scratch::with_images(&["1.png", "2.png"]);
    scratch.write(
        "ecotaxa_export.tsv",
        "img_file_name\tobject_area\tobject_annotation_category\n[t]\t[f]\t[t]\n\
         1.png\t12\tCopepoda\n2.png\t30\tdetritus\n",
    );
    assert_eq!(labels(&open(scratch.root())), ["Copepoda", "detritus"]);
}

#[cfg(unix)]
#[test]
fn a_name_with_a_line_break_reads_back() {
    let scratch = Scratch::with_images(&["two\nlines.png"]);
    let path = scratch.root().join("own.csv");
    let row = ["two\nlines.png", "a"].map(Into::into);
    Table::save(&path, &["path", "label"], [row]).unwrap();
    assert_eq!(open(path).image(0).unwrap(), flat(0));
}

#[test]
fn archives_and_videos_get_their_cure() {
    let scratch = Scratch::with_images(&["a/1.png", "b/1.png"]);
    for (name, cure) in [
        ("c.ZIP", "unpack"),
        ("d.tar.xz", "unpack"),
        ("e.mp4", "frames"),
    ] {
        assert_mentions(&refusal(scratch.write(name, "bytes")), &[name, cure]);
        assert_mentions(&problems(scratch.root()), &[name, cure]);
    }
    scratch.write("a.zip", "unpacked beside it");
    assert!(!problems(scratch.root()).contains("a.zip"));
}
