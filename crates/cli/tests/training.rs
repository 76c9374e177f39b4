//! The binary, driven as a user would: training, its run folder, its failures, and sweeps.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_siamlda");

/// A working folder with `parts/`: three classes of noisy images, each with its own bright band.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        let mut state = 1_u32;
        for (band, class) in ["bolt", "nut", "washer"].into_iter().enumerate() {
            fs::create_dir_all(desk.path("parts").join(class)).unwrap();
            for index in 0..40 {
                let image = image::GrayImage::from_fn(12, 12, |_, y| {
                    state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                    image::Luma([(state >> 26) as u8 + 150 * u8::from(y as usize / 4 == band)])
                });
                image
                    .save(desk.path(&format!("parts/{class}/{index}.png")))
                    .unwrap();
            }
        }
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(line.split(' '))
            .current_dir(self.0.path())
            .env("SIAMLDA_CACHE", self.path("cache"));
        command
    }

    fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    fn fails(&self, line: &str, status: i32, parts: &[&str]) {
        let output = self.run(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{line}: {message}");
        assert!(
            parts.iter().all(|part| message.contains(part)),
            "{line}: {message}"
        );
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn same_model(&self, first: &str, second: &str) -> bool {
        let read = |run: &str| fs::read(self.path(run).join("model.safetensors")).unwrap();
        read(first) == read(second)
    }
}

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
        (Some(1.0), Some(120))
    );
    desk.fails("eval runs/parts parts", 0, &["trained on 96 of these 120"]);
    let predicted = desk.ok("predict runs/parts parts/nut/3.png --top-k 2");
    assert!(
        predicted
            .starts_with("path,label,probability,distance,is_unknown\nparts/nut/3.png,nut,0.9"),
        "{predicted}"
    );
    assert_eq!(predicted.lines().count(), 3);

    desk.ok("embed runs/parts parts --out x.npy");
    let array = fs::read(desk.path("x.npy")).unwrap();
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
    fs::write(
        desk.path("wide.toml"),
        "global_pool = \"max\"\nconv = [{ channels = 2048 }]",
    )
    .unwrap();
    let terabytes = "train parts --arch wide.toml --img-size 256 --batch-size 16000";
    desk.fails(terabytes, 1, &["256×256", "GB of memory", "--batch-size"]);
    fs::write(desk.path("net.toml"), "conv = [{ chanels = 3 }]").unwrap();
    desk.fails("train parts --arch net.toml", 1, &["net.toml", "chanels"]);
    assert!(!desk.path("runs").exists());

    fs::write(desk.path("parts/nut/empty.png"), "").unwrap();
    fs::write(
        desk.path("parts/bolt/cut.png"),
        &fs::read(desk.path("parts/bolt/0.png")).unwrap()[..60],
    )
    .unwrap();
    desk.fails("train parts", 1, &["empty.png", "cut.png", "--skip-bad"]);
    desk.fails("train parts --skip-bad --epochs 1 --out run", 0, &["2 "]);

    fs::write(
        desk.path("cut.safetensors"),
        &fs::read(desk.path("run/model.safetensors")).unwrap()[..9000],
    )
    .unwrap();
    desk.fails("info cut.safetensors", 1, &["cut.safetensors", "cut off"]);
    for (name, bytes) in [
        ("model.pt", &b"PK\x03\x04 and so on"[..]),
        ("model.pkl", b"\x80\x04\x95 and so on"),
    ] {
        fs::write(desk.path(name), bytes).unwrap();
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
    let line = |out| format!("train parts --epochs 1 --img-size 128 --arch net.toml --out {out}");
    fs::write(
        desk.path("net.toml"),
        "global_pool = \"max\"\nconv = [{ channels = 4 }]",
    )
    .unwrap();
    desk.ok(&line("memory"));
    assert!(
        desk.command(&line("disk"))
            .env("SIAMLDA_MEMORY_MB", "1")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(desk.path("cache").exists() && desk.same_model("memory", "disk"));
}

const LONG_RUN: &str = "train parts --epochs 60 --batch-size 12 --dropout 0.1 --resume --out";

fn wait_until(what: &str, done: impl Fn() -> bool) {
    let happened =
        (0..600_000).any(|_| done() || (std::thread::sleep(Duration::from_micros(100)), false).1);
    assert!(happened, "waited in vain for {what}");
}

fn is_writing(folder: &Path) -> bool {
    let partial = |entry: fs::DirEntry| {
        entry
            .file_name()
            .to_string_lossy()
            .starts_with(".siamlda-partial")
    };
    fs::read_dir(folder).is_ok_and(|entries| entries.flatten().any(partial))
}

#[test]
fn a_run_killed_at_twenty_moments_ends_with_the_same_weights() {
    let desk = Desk::new();
    desk.ok(&format!("{LONG_RUN} straight"));
    let (folder, mut killed_mid_write) = (desk.path("killed"), 0);
    let saved = || {
        fs::metadata(folder.join("checkpoint.safetensors"))
            .and_then(|file| file.modified())
            .ok()
    };
    for round in 0..20_u64 {
        let (before, line) = (
            saved(),
            format!("{LONG_RUN} killed --set checkpoint_seconds=0"),
        );
        let mut child = desk
            .command(&line)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // Every fifth kill comes during start-up, and every second of the others aims at a write.
        if round % 5 != 0 {
            wait_until("a checkpoint", || saved() != before);
        }
        std::thread::sleep(Duration::from_micros(round * 7919 % 20_000));
        if round % 5 != 0 && round % 2 == 1 {
            wait_until("a write", || is_writing(&folder));
        }
        child.kill().unwrap();
        assert!(
            !child.wait().unwrap().success(),
            "the run ended before kill {round}"
        );
        killed_mid_write += usize::from(round % 5 != 0 && is_writing(&folder));
    }
    assert!(killed_mid_write > 0);
    desk.fails(
        &format!("{LONG_RUN} killed --set checkpoint_seconds=30"),
        0,
        &["resuming at step"],
    );
    assert!(desk.same_model("straight", "killed") && !is_writing(&folder));
}

#[cfg(unix)]
#[test]
fn ctrl_c_saves_and_a_failed_write_loses_nothing() {
    let desk = Desk::new();
    desk.ok(&format!("{LONG_RUN} straight"));
    let child = desk
        .command(&format!("{LONG_RUN} run"))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("an epoch", || desk.path("run/history.csv").exists());
    assert!(
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill -INT {}", child.id()))
            .status()
            .unwrap()
            .success()
    );
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(130)
            && String::from_utf8_lossy(&output.stderr).contains("add --resume")
    );

    // A limit on file size fails a write halfway, as a full disk does, and needs no privileges.
    let checkpoint = fs::read(desk.path("run/checkpoint.safetensors")).unwrap();
    let script = format!(
        "trap '' XFSZ; ulimit -f 40; exec \"$0\" {LONG_RUN} run --set checkpoint_seconds=0"
    );
    let output = Command::new("sh")
        .args(["-c", &script, BINARY])
        .current_dir(desk.path(""))
        .output()
        .unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stderr).contains("checkpoint.safetensors: ")
    );
    assert!(checkpoint == fs::read(desk.path("run/checkpoint.safetensors")).unwrap());

    desk.ok(&format!("{LONG_RUN} run"));
    assert!(desk.same_model("straight", "run"));
}

#[test]
fn a_sweep_shards_resumes_and_chooses_on_validation() {
    let desk = Desk::new();
    let grid = "seeds = [0, 1]\n[base]\nepochs = 6\noptimizer = \"sgd\"\n\
                [grid]\nlr = [1e30, 0.01]\nbatch_size = [12, 24]";
    fs::write(desk.path("grid.toml"), grid).unwrap();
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
        "sweep parts --out table4 --preset mnist --lr 0.01 --estimate",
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
