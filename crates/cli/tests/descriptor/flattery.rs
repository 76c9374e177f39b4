//! Scores that copies, shared groups and wrong pairings must not flatter.

use std::fs;
use std::path::Path;

use crate::Bench;

#[test]
fn a_query_finds_neither_its_copy_nor_its_group_in_a_gallery() {
    let bench = Bench::trained();
    // The labels mean nothing, since all classes have the same bright row.
    bench.draw("queries", &[("x", 2), ("y", 2), ("z", 2)], 20);
    bench.draw("copies", &[("x", 2), ("y", 2), ("z", 2)], 20);
    for class in ["x", "y", "z"] {
        for (index, file) in fs::read_dir(bench.path("queries").join(class))
            .unwrap()
            .enumerate()
        {
            let copy = bench.path(&format!("copies/{class}/{index}.png"));
            fs::copy(file.unwrap().path(), copy).unwrap();
        }
    }
    let alone = bench.json("eval run queries --space features");
    assert!(alone["precision_at_1"].as_f64().unwrap() < 0.6);
    for gallery in ["queries", "copies"] {
        let scores = bench.json(&format!(
            "eval run queries --space features --gallery {gallery}"
        ));
        for key in ["precision_at_1", "r_precision"] {
            assert_eq!(scores[key], alone[key], "{gallery}");
        }
    }
    let by_class = bench.json("eval run queries --gallery queries --group ([xyz])/");
    assert_eq!(by_class["left_out_of_retrieval"], 60);
}

#[test]
fn training_images_among_the_test_images_are_not_scored() {
    let bench = Bench::trained();
    bench.draw("test", &[("a", 0), ("b", 1)], 50);
    for index in 0..40 {
        let copy = bench.path(&format!("test/a/copy-{index}.png"));
        fs::copy(bench.path(&format!("train/a/{index}.png")), copy).unwrap();
    }
    // Training held 12 of them out.
    assert_eq!(bench.json("eval run test")["count"], 112);
}

#[test]
fn two_folders_are_paired_by_name() {
    let bench = Bench::trained();
    bench.draw("before", &[("a", 0)], 3);
    bench.draw("after", &[("a", 0)], 3);
    let image = image::open(bench.path("after/a/1.png")).unwrap();
    image.save(bench.path("after/a/1.bmp")).unwrap();
    fs::remove_file(bench.path("after/a/1.png")).unwrap();
    let rows = bench.csv("verify run before after/a");
    let stems =
        |side: &str| Vec::from_iter(rows.iter().map(|row| Path::new(&row[side]).file_stem()));
    assert_eq!((rows.len(), stems("a")), (3, stems("b")));

    fs::rename(bench.path("after/a/0.png"), bench.path("after/a/3.png")).unwrap();
    bench.says(
        1,
        "verify run before after",
        "0.png: the other folder has no",
    );
}

#[test]
fn an_image_beside_itself_is_not_scored_as_a_pair() {
    let bench = Bench::trained();
    let table = "a,b,same\na/0.png,a/0.png,1\na/0.png,a/1.png,1\na/0.png,b/0.png,0\n";
    fs::write(bench.path("train/pairs.csv"), table).unwrap();
    assert_eq!(bench.csv("verify run --pairs train/pairs.csv").len(), 3);
    assert_eq!(
        bench.json("verify run --pairs train/pairs.csv")["same_pairs"],
        1
    );
}

#[test]
fn another_spelling_of_a_class_is_not_added_as_a_rival() {
    let bench = Bench::trained();
    bench.draw("new", &[("rust", 2)], 2);
    bench.draw("more", &[("RUST", 2)], 2);
    bench.run("enroll run new --out three");
    bench.says(1, "enroll three more --add --out four", "class \"rust\"");
    assert!(!bench.path("four").exists());
}
