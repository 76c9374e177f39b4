//! No command loses a user's work.

use std::fs;

use serde_json::json;

use crate::Bench;

#[test]
fn commands_that_add_to_one_index_at_once_lose_nothing() {
    let bench = Bench::trained();
    bench.run("index run train --out index");
    let folders = ["w", "x", "y", "z"];
    for folder in folders {
        bench.draw(folder, &[("c", 2)], 50);
    }
    std::thread::scope(|scope| {
        for folder in folders {
            let bench = &bench;
            scope.spawn(move || bench.run(&format!("index run {folder} --out index --add")));
        }
    });
    assert_eq!(
        bench.csv("search index w/c/0.png --top-k 999").len(),
        80 + 200
    );
}

#[test]
fn no_command_replaces_its_own_input_but_a_model_is_updated_in_place() {
    let bench = Bench::trained();
    bench.draw("new", &[("c", 2)], 30);
    fs::write(bench.path("x.paths.csv"), "path,label\nnew/c/0.png,c\n").unwrap();
    let model = "run/model.safetensors";
    for (words, out, input) in [
        ("export run", model, model),
        ("index run new", "run/../run/model.safetensors", model),
        ("embed run new", model, model),
        ("embed run x.paths.csv", "x.npy", "x.paths.csv"),
        ("index run x.paths.csv", "x.paths.csv", "x.paths.csv"),
        ("report run new", model, model),
        ("report run train --train new", "new/c/1.png", "new/c/1.png"),
        ("enroll run new", "new/c/1.png", "new/c/1.png"),
        ("calibrate run x.paths.csv", "x.paths.csv", "x.paths.csv"),
    ] {
        let before = fs::read(bench.path(input)).unwrap();
        bench.says(
            1,
            &format!("{words} --out {out} --force"),
            "is also an input",
        );
        assert_eq!(fs::read(bench.path(input)).unwrap(), before, "{words}");
    }
    bench.run(&format!("enroll run new --out {model} --force"));
    bench.run(&format!("calibrate {model} train --out {model} --force"));
    let info = bench.json("info run");
    assert_eq!(
        [&info["enrolled"], &info["stale"]],
        [&json!(["c"]), &json!(false)]
    );
}

#[cfg(unix)]
#[test]
fn embed_keeps_the_old_descriptors_if_their_names_cannot_be_written() {
    let bench = Bench::trained();
    fs::write(bench.path("x.npy"), "old").unwrap();
    // The link leads into a file, where nothing can be written.
    std::os::unix::fs::symlink("x.npy/names", bench.path("x.paths.csv")).unwrap();
    bench.says(1, "embed run train --out x.npy --force", "x.paths.csv");
    assert_eq!(fs::read(bench.path("x.npy")).unwrap(), b"old");
}
