//! A run that an earlier release left unfinished ends with the answers that it would have given.

mod desk;

use std::fs;
use std::path::Path;

use crate::desk::Desk;

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let path = entry.unwrap().path();
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_folder(&path, &target);
        } else {
            fs::copy(path, target).unwrap();
        }
    }
}

/// `tools/make_v2_fixture.py` made it.
#[test]
fn a_stopped_run_of_several_candidates_of_version_2_resumes() {
    let desk = Desk::new();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v2");
    copy_folder(&fixtures, &desk.path(""));
    let line = "train train.npz --out stopped-run --resume --precision f32";
    desk.fails(line, 0, &["resuming at step 120 of 200"]);

    let line = "predict stopped-run queries.npy --top-k 3 --unknown-score --precision f32";
    desk.write("found.csv", desk.ok(line));
    let (found, expected) = (desk.rows("found.csv"), desk.rows("stopped-run-predict.csv"));
    assert_eq!(found.len(), 12);
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found["label"], expected["label"]);
        // Training amplifies the rounding of other kernels.
        for (column, tolerance) in [("probability", 0.02), ("distance", 0.2)] {
            let [found, expected] =
                [found, expected].map(|row| row[column].parse::<f64>().unwrap());
            assert!(
                (found - expected).abs() < tolerance,
                "{column}: {found}, {expected}"
            );
        }
    }
}
