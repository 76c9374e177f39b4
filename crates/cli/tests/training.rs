//! The binary, driven as a user would: training, its run folder, its failures, and sweeps.

mod desk;

use std::process::Stdio;

use crate::desk::Desk;

#[test]
fn a_folder_becomes_a_model_that_every_command_reads() {
    let desk = Desk::new();
    assert!(
        desk.ok("train parts --epochs 10")
            .contains("validation accuracy 1.0000")
    );
    for name in [
        "config.toml",
        "split.csv",
        "history.csv",
        "metrics.json",
        "projection.svg",
        "kl_matrix.svg",
    ] {
        assert!(!desk.text(&format!("runs/parts/{name}")).is_empty());
    }
    assert_eq!(desk.text("runs/parts/history.csv").lines().count(), 11);
    assert_eq!(
        desk.json("check parts --json --sheet sheet.svg")["classes"]["nut"],
        40
    );
    assert_eq!(desk.json("info runs/parts --json")["classes"][2], "washer");

    let metrics = desk.json("eval runs/parts/model.safetensors parts --json");
    assert_eq!(
        (metrics["accuracy"].as_f64(), metrics["count"].as_u64()),
        (Some(1.0), Some(24))
    );
    desk.fails("eval runs/parts parts", 0, &["left out 96 images"]);
    let predicted = desk.ok("predict runs/parts parts/nut/3.png --top-k 2");
    assert!(
        predicted
            .starts_with("path,label,probability,distance,is_unknown\nparts/nut/3.png,nut,0.9"),
        "{predicted}"
    );
    assert_eq!(predicted.lines().count(), 3);

    desk.ok("embed runs/parts parts --out x.npy");
    let array = desk.bytes("x.npy");
    assert!(
        String::from_utf8_lossy(&array[..128]).contains("(120, 2")
            && array.len() == 128 + 120 * 2 * 4
    );
    assert_eq!(desk.text("x.paths.csv").lines().count(), 121);

    desk.fails(
        "embed runs/parts parts --out x.npy",
        1,
        &["x.npy", "--force"],
    );
    desk.fails("train parts --epochs 1", 1, &["finished run", "--force"]);
    desk.ok("train parts --config runs/parts/config.toml --out again --threads 1");
    assert!(desk.same_model("runs/parts", "again"));

    let mut child = desk
        .command("predict runs/parts parts")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success(), "a closed pipe is no error");
}

#[test]
fn bad_input_is_named_with_its_cause() {
    let desk = Desk::new();
    desk.fails("train nowhere", 1, &["nowhere"]);
    desk.fails("train parts --loss hinge", 2, &["hinge", "supcon"]);
    desk.fails("train parts --epochs 0", 1, &["epochs"]);
    desk.fails(
        "train parts --arch cifar10 --img-size 16",
        1,
        &["32×32", "--img-size"],
    );
    desk.write(
        "wide.toml",
        "global_pool = \"max\"\nconv = [{ channels = 2048 }]",
    );
    let terabytes = "train parts --arch wide.toml --img-size 256 --batch-size 16000";
    desk.fails(terabytes, 1, &["256×256", "GB of memory", "--batch-size"]);
    desk.write("net.toml", "conv = [{ chanels = 3 }]");
    desk.fails("train parts --arch net.toml", 1, &["net.toml", "chanels"]);
    assert!(!desk.path("runs").exists());

    desk.write("parts/nut/empty.png", "");
    desk.write("parts/bolt/cut.png", &desk.bytes("parts/bolt/0.png")[..60]);
    desk.fails("train parts", 1, &["empty.png", "cut.png", "--skip-bad"]);
    desk.write("empty.toml", "");
    let line = "train parts --skip-bad --arch tiny.toml --epochs 1 --config empty.toml --out run";
    desk.fails(line, 0, &["skipped 2 ", "empty.toml: has no settings"]);

    desk.write(
        "cut.safetensors",
        &desk.bytes("run/model.safetensors")[..4000],
    );
    desk.fails("info cut.safetensors", 1, &["cut.safetensors", "cut off"]);
    for (name, bytes) in [
        ("model.pt", &b"PK\x03\x04 and so on"[..]),
        ("model.pkl", b"\x80\x04\x95 and so on"),
    ] {
        desk.write(name, bytes);
        desk.fails(&format!("info {name}"), 1, &[name, "pickle"]);
    }
    let forced = desk
        .command("info run")
        .env("SIAMLDA_KERNELS", "mmx")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&forced.stderr).contains("reference"));
}

#[test]
fn data_beyond_the_memory_budget_trains_to_the_same_model() {
    let desk = Desk::new();
    // At this size the 96 training images take 1.2 MB.
    let line = |out| format!("train parts --img-size 112 --config quick.toml --out {out}");
    let quick = "epochs = 1\nbatch_size = 12\naugment = \"none\"\n\
                 [network]\nglobal_pool = \"max\"\nconv = [{ channels = 4 }]";
    desk.write("quick.toml", quick);
    desk.ok(&line("memory"));
    let mut on_disk = desk.command(&line("disk"));
    let output = on_disk.env("SIAMLDA_MEMORY_MB", "1").output().unwrap();
    assert!(output.status.success());
    assert!(desk.path("cache").exists() && desk.same_model("memory", "disk"));
}

#[test]
fn a_sweep_shards_resumes_and_chooses_on_validation() {
    let desk = Desk::new();
    let grid = "seeds = [0, 1]\n[base]\narch = \"tiny.toml\"\nepochs = 6\noptimizer = \"sgd\"\n\
                [grid]\nlr = [1e30, 0.01]\nbatch_size = [12, 24]";
    desk.write("grid.toml", grid);
    desk.fails(
        "sweep parts --out sweep --grid grid.toml --estimate",
        0,
        &["8 runs to train"],
    );
    assert!(!desk.path("sweep").exists());
    desk.fails(
        "sweep parts --out sweep --grid grid.toml --shard 1/2",
        0,
        &["4 runs to train", "4 runs belong to other"],
    );
    desk.fails(
        "sweep parts --out sweep --grid grid.toml",
        0,
        &["4 runs to train"],
    );
    desk.fails(
        "sweep parts --out sweep --grid grid.toml",
        0,
        &["nothing left"],
    );
    let table = desk.text("sweep/table.md");
    assert!(
        table.contains("| lr | batch_size=12 | batch_size=24 |")
            && table.contains("| diverged | diverged |"),
        "{table}"
    );
    assert!(table.contains("Bold: lr=0.01 batch_size="), "{table}");
    let bold: Vec<bool> = table
        .split(", %")
        .skip(1)
        .map(|scores| scores.contains("**"))
        .collect();
    assert_eq!(bold[..2], [true, false], "only accuracy chooses: {table}");
    assert_eq!(desk.text("sweep/results.csv").lines().count(), 9);
    assert!(desk.text("sweep/heat_map.svg").contains("batch_size=24"));
    desk.fails(
        "sweep parts --out table4 --preset mnist --arch tiny.toml --lr 0.01 --estimate",
        0,
        &["12 runs to train"],
    );
}

#[test]
fn bench_reports_rates_and_layers() {
    let result = Desk::new().json("bench --arch mnist --batch-size 20 --seconds 0 --json");
    assert!(
        result["train_images_per_second"].as_f64().unwrap() > 0.0
            && result["infer_images_per_second"].as_f64().unwrap() > 0.0
    );
    assert!(
        result["layers"]
            .to_string()
            .contains("conv 6 (128→128 at 7×7) weight gradient")
    );
}
