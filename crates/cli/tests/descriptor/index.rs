//! An index has one row for each file, with its present content and its label.

use std::fs;

use crate::{Bench, number};

fn labels(bench: &Bench, words: &str) -> Vec<String> {
    let rows = bench.csv(words);
    rows.iter().map(|row| row["label"].clone()).collect()
}

#[test]
fn a_file_has_one_row_which_follows_its_content() {
    let bench = Bench::trained();
    bench.draw("archive", &[("a", 0), ("b", 1)], 40);
    bench.says(
        0,
        "index run archive train/../archive --out index",
        "has 80",
    );
    fs::copy(bench.path("train/b/3.png"), bench.path("archive/a/7.png")).unwrap();
    bench.says(0, "index run ./archive --out index --add", "left out 79");
    let rows = bench.csv("search index train/b/3.png --top-k 999");
    assert_eq!(rows.len(), 80);
    assert!(rows[0]["path"].ends_with("7.png") && number(&rows[0], "distance") < 1e-3);
    // Two classes have one discriminant axis, on which any other image might be as near.
    assert!(number(&rows[1], "distance") > 1.0);
}

#[test]
fn the_folder_of_one_class_brings_its_label() {
    let bench = Bench::trained();
    bench.draw("archive", &[("a", 0)], 2);
    bench.run("index run archive --out index");
    bench.draw("archive", &[("c", 2)], 1);
    bench.draw("elsewhere", &[("b", 1), ("monday", 3)], 1);
    for (folder, label) in [
        ("archive/c", "c"),
        ("elsewhere/b", "b"),
        ("elsewhere/monday", ""),
    ] {
        // `monday` lies beside `b` only once that is in the index.
        fs::copy(bench.path("index"), bench.path("grown")).unwrap();
        bench.run(&format!("index run {folder} --out grown --add"));
        assert_eq!(
            labels(&bench, &format!("search grown {folder} --top-k 1")),
            [label]
        );
    }
}

#[test]
fn a_distinct_search_gives_the_first_row_of_each_class() {
    let bench = Bench::trained();
    bench.draw("archive", &[("a", 0), ("b", 1), ("c", 2)], 40);
    bench.run("index run archive --out index");
    let all = bench.csv("search index train/b/0.png --top-k 999");
    let mut firsts = all.clone();
    firsts.retain(|row| all.iter().find(|first| first["label"] == row["label"]) == Some(row));
    for (asked, given) in [(2, 2), (5, 3)] {
        let found = bench.csv(&format!(
            "search index train/b/0.png --distinct --top-k {asked}"
        ));
        let paths =
            |rows: &[crate::Row]| Vec::from_iter(rows.iter().map(|row| row["path"].clone()));
        assert_eq!(paths(&found), paths(&firsts[..given]));
    }
}
