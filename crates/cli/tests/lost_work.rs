//! No run loses work: not to a signal, a crash, a full disk, another run or its own replacement.

mod desk;

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use siamlda::{
    CrossValidation, DataOptions, Dataset, ErrorKind, Event, Grouping, Monitor, Precision, Runtime,
    Settings, Silent, Training,
};

use crate::desk::Desk;

const SHORT_RUN: &str = "train parts --arch tiny.toml --epochs 4 --batch-size 12";
/// Part of the way through a short run.
const SOME_STEPS: usize = 13;

/// Calls `act` at each training step, with the number of steps so far, until it returns true.
struct AtEachStep<Act> {
    act: Act,
    steps: AtomicUsize,
    stop: Mutex<bool>,
}

impl<Act: Fn(usize) -> bool + Sync> Monitor for AtEachStep<Act> {
    fn event(&self, event: Event<'_>) {
        if let Event::Progress { task, .. } = event
            && task == "training"
        {
            let steps = self.steps.fetch_add(1, Ordering::Relaxed) + 1;
            *self.stop.lock().unwrap() |= (self.act)(steps);
        }
    }

    fn should_stop(&self) -> bool {
        *self.stop.lock().unwrap()
    }
}

fn runtime_with(monitor: impl Monitor + Send + 'static) -> Runtime {
    let runtime = Runtime::new(Some(1), Precision::Auto).unwrap();
    runtime.with_monitor(Arc::new(monitor))
}

fn at_each_step(act: impl Fn(usize) -> bool + Send + Sync + 'static) -> Runtime {
    runtime_with(AtEachStep {
        act,
        steps: AtomicUsize::new(0),
        stop: Mutex::new(false),
    })
}

fn stopping_after(steps: usize) -> Runtime {
    at_each_step(move |taken| taken >= steps)
}

/// The settings of [`SHORT_RUN`].
fn short(desk: &Desk) -> Settings {
    let mut settings = Settings::default();
    settings.arch = Some(desk.path("tiny.toml").display().to_string());
    settings.epochs = Some(4);
    settings.batch_size = Some(12);
    settings
}

fn parts(desk: &Desk) -> Dataset {
    Dataset::open(desk.path("parts"), &Silent).unwrap()
}

fn short_run(desk: &Desk, data: &Dataset) -> Training {
    let training = Training::new(data).settings(short(desk));
    training.folder(desk.path("run"))
}

/// Returns the message.
fn interrupt(training: Training) -> String {
    let error = training.run(&stopping_after(SOME_STEPS)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
    error.to_string()
}

#[test]
fn the_users_own_files_are_not_taken_for_a_run() {
    let desk = Desk::new();
    desk.ok(&format!("{SHORT_RUN} --out real"));
    desk.write(
        "mine/split.csv",
        "path,label,notes\nparts/nut/1.png,nut,mine\n",
    );
    for config in ["epochs = 1\n".into(), desk.text("real/config.toml")] {
        desk.write("mine/config.toml", config);
        let before = desk.files("mine");
        desk.fails("train parts --out mine --resume", 1, &["is not a run"]);
        assert_eq!(desk.files("mine"), before);
    }
}

#[test]
fn not_even_force_replaces_an_input() {
    let desk = Desk::new();
    desk.ok(&format!("{SHORT_RUN} --out run"));
    desk.write("mine/config.toml", "epochs = 1 # my own\n");
    desk.write("mine/predictions.csv", desk.text("run/split.csv"));
    desk.write("mine/results.csv", desk.text("run/split.csv"));
    for line in [
        "train run/split.csv --out run",
        "train parts --val ./run/../run/split.csv --out run",
        "train parts --config mine/config.toml --out mine",
        "cv mine/predictions.csv --out mine",
        "sweep mine/results.csv --preset mnist --out mine",
    ] {
        desk.fails(&format!("{line} --force"), 1, &["is also an input"]);
    }
    desk.fails("cv parts --out run --force", 1, &["holds a training run"]);
    desk.ok("train parts --config run/config.toml --out run --force");
}

#[test]
fn a_run_has_its_folder_from_before_it_loads() {
    struct Rival(Arc<Desk>, Arc<AtomicUsize>);

    impl Monitor for Rival {
        fn event(&self, _: Event<'_>) {
            if self.1.fetch_add(1, Ordering::Relaxed) == 0 {
                let line = format!("{SHORT_RUN} --out run --force");
                self.0.fails(&line, 1, &["another run is using it"]);
            }
        }
    }

    let desk = Arc::new(Desk::new());
    let events = Arc::new(AtomicUsize::new(0));
    let runtime = runtime_with(Rival(desk.clone(), events.clone()));
    short_run(&desk, &parts(&desk)).run(&runtime).unwrap();
    assert!(events.load(Ordering::Relaxed) > 0);
}

#[test]
fn an_old_run_stays_whole_until_its_replacement_is() {
    let desk = Desk::new();
    desk.ok(&format!("{SHORT_RUN} --out straight"));
    desk.ok(&format!("{SHORT_RUN} --out run --seed 1"));
    let old = desk.files("run");

    let diverging = format!("{SHORT_RUN} --out run --force --optimizer sgd --lr 1e30");
    desk.fails(&diverging, 1, &["last-good.safetensors"]);
    fs::remove_file(desk.path("run/last-good.safetensors")).unwrap();
    assert!(desk.files("run") == old);

    let message = interrupt(short_run(&desk, &parts(&desk)).force(true));
    assert!(message.contains("still has the old one"), "{message}");
    assert!(desk.files("run") == old);

    desk.fails("train parts --out run --resume", 0, &["resuming at step"]);
    assert!(desk.same_model("straight", "run"));
    assert_eq!(fs::read_dir(desk.path("run")).unwrap().count(), old.len());
    for (path, content) in desk.files("run") {
        assert!(content != old[&path], "{path:?} is the old run's");
    }
}

#[test]
fn an_edited_config_is_refused_by_name() {
    let desk = Desk::new();
    interrupt(short_run(&desk, &parts(&desk)));
    let config = desk.text("run/config.toml");
    for (from, to, named) in [
        ("lr = 0.12", "lr = 0.2", "with `lr = 0.12`"),
        ("seed = 0", "seed = 1", "with `seed = 0`"),
        ("dropout = 0.1", "dropout = 0.2", "[network]"),
        (
            "dim =",
            "kl_shrinkage = 0.5\ndim =",
            "without `kl_shrinkage",
        ),
    ] {
        desk.write("run/config.toml", config.replace(from, to));
        desk.fails("train parts --out run --resume", 1, &[named]);
    }
    let resaved = format!("# A remark changes nothing.\n{config}").replace('\n', "\r\n");
    desk.write("run/config.toml", resaved);
    desk.ok("train parts --out run --resume");
}

#[test]
fn a_history_that_cannot_be_replaced_does_not_end_the_run() {
    let desk = Desk::new();
    let history = desk.path("run/history.csv");
    let block = move |steps| {
        if steps == 1 {
            fs::create_dir(&history).unwrap();
        }
        false
    };
    let training = short_run(&desk, &parts(&desk));
    training.run(&at_each_step(block)).unwrap();
    assert!(desk.path("run/history.csv").is_dir() && desk.path("run/metrics.json").exists());

    let line = format!("{SHORT_RUN} --out run --force");
    desk.fails(&line, 0, &["warning: ", "history.csv"]);
}

/// With `group=none` a run splits as a release would that found no near-duplicates.
#[test]
fn a_run_that_divided_near_duplicates_resumes_on_its_own_split() {
    let desk = Desk::with_second_shots();
    desk.ok(&format!("{SHORT_RUN} --out straight --group none"));
    let mut options = DataOptions::default();
    options.group = Grouping::None;
    let data = Dataset::open_with(desk.path("parts"), &options, &Silent).unwrap();
    interrupt(short_run(&desk, &data));
    desk.fails("train parts --out run --resume", 0, &["keeps the split"]);
    // The network is the same. Its calibration now allows for the near-duplicates.
    for run in ["straight", "run"] {
        desk.ok(&format!("embed {run} parts --out {run}.npy"));
    }
    assert!(desk.bytes("straight.npy") == desk.bytes("run.npy"));
}

#[test]
fn a_stopped_cross_validation_keeps_the_old_results_and_resumes() {
    let desk = Desk::new();
    let run = |folder: &str| {
        let validation = CrossValidation::new(&parts(&desk)).folds(3);
        validation.settings(short(&desk)).folder(desk.path(folder))
    };
    let quiet = runtime_with(Silent);
    let straight = run("straight").run(&quiet).unwrap();
    run("cv").folds(2).run(&quiet).unwrap();
    let old = desk.files("cv");
    assert_eq!(run("cv").run(&quiet).unwrap_err().kind(), ErrorKind::Exists);

    // A fold takes 24 steps.
    let error = run("cv").force(true).run(&stopping_after(30)).unwrap_err();
    assert!(error.to_string().starts_with("fold 2/3"), "{error}");
    assert!(desk.files("cv") == old);
    let error = run("cv").folds(4).resume(true).run(&quiet).unwrap_err();
    assert!(
        error.to_string().contains("not begin with `folds=4`"),
        "{error}"
    );

    let too_few_to_start_again = stopping_after(50);
    let resumed = run("cv").resume(true).run(&too_few_to_start_again).unwrap();
    assert_eq!(resumed.predictions, straight.predictions);
    assert_eq!(fs::read_dir(desk.path("cv")).unwrap().count(), 3);
    assert!(desk.bytes("cv/metrics.json") == desk.bytes("straight/metrics.json"));
}

#[cfg(unix)]
mod unix {
    use std::process::{Child, Command, Stdio};
    use std::thread::sleep;
    use std::time::Duration;

    use super::*;

    const ENDLESS_RUN: &str = "train parts --arch tiny.toml --epochs 1000000 --out run --resume";

    fn wait_until(what: &str, done: impl Fn() -> bool) {
        for _ in 0..120_000 {
            if done() {
                return;
            }
            sleep(Duration::from_millis(1));
        }
        panic!("waited in vain for {what}");
    }

    fn send(signal: &str, child: &Child) {
        let script = format!("kill -{signal} {}", child.id());
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.unwrap().success());
    }

    fn is_writing(desk: &Desk) -> bool {
        let mut paths = desk.files("run").into_keys();
        paths.any(|path| path.to_string_lossy().contains(".siamlda-partial"))
    }

    fn wait_for_a_new_checkpoint(desk: &Desk) {
        let saved = || fs::read(desk.path("run/checkpoint.safetensors")).ok();
        let before = saved();
        wait_until("a checkpoint", || saved() != before);
    }

    #[test]
    fn a_run_killed_at_twenty_moments_ends_with_the_same_weights() {
        let desk = Desk::new();
        let line = "train parts --arch tiny.toml --epochs 100 --batch-size 12 --resume --out";
        desk.ok(&format!("{line} straight"));
        let saving = format!("{line} run --set checkpoint_seconds=0");
        for round in 0..20_u64 {
            // A quarter of the kills come in the middle of a write, from a limit on file size, and
            // a quarter during start-up.
            if round % 4 == 3 {
                let mut limited = desk.in_shell("ulimit -c 0; ulimit -f 2", &saving);
                assert_eq!(limited.output().unwrap().status.code(), None);
                assert!(is_writing(&desk));
                continue;
            }
            let mut command = desk.command(&saving);
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            if round % 4 != 0 {
                wait_for_a_new_checkpoint(&desk);
            }
            sleep(Duration::from_micros(round * 7919 % 5000));
            child.kill().unwrap();
            let status = child.wait().unwrap();
            assert_eq!(status.code(), None, "the run ended before kill {round}");
        }
        let last = format!("{line} run --set checkpoint_seconds=30");
        desk.fails(&last, 0, &["resuming at step"]);
        assert!(desk.same_model("straight", "run") && !is_writing(&desk));
    }

    #[test]
    fn a_failed_write_loses_nothing() {
        let desk = Desk::new();
        desk.ok(&format!("{SHORT_RUN} --out straight"));
        interrupt(short_run(&desk, &parts(&desk)));
        let saved = desk.files("run");

        // A limit on file size fails a write halfway, as a full disk does, and needs no privileges.
        let line = "train parts --out run --resume --set checkpoint_seconds=0";
        let mut limited = desk.in_shell("trap '' XFSZ; ulimit -f 2", line);
        let output = limited.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(message.contains("checkpoint.safetensors: "), "{message}");
        assert!(desk.files("run") == saved);

        desk.ok("train parts --out run --resume");
        assert!(desk.same_model("straight", "run"));
    }

    #[test]
    fn each_signal_saves() {
        for signal in ["INT", "TERM", "HUP"] {
            let desk = Desk::new();
            let mut command = desk.command(ENDLESS_RUN);
            let child = command.stderr(Stdio::piped()).spawn().unwrap();
            wait_until("training", || desk.path("run/split.csv").exists());
            send(signal, &child);
            if signal == "HUP" && hangups_are_ignored() {
                send("TERM", &child);
            }
            let output = child.wait_with_output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(130), "{signal}: {message}");
            assert!(message.contains("add --resume"), "{signal}: {message}");
            assert!(desk.path("run/checkpoint.safetensors").exists());
        }
    }

    /// Whether the tests themselves run under `nohup`, which their children inherit.
    fn hangups_are_ignored() -> bool {
        let status = Command::new("sh").args(["-c", "kill -HUP $$"]).status();
        status.unwrap().success()
    }

    #[test]
    fn under_nohup_a_hangup_changes_nothing() {
        let desk = Desk::new();
        let line = format!("{ENDLESS_RUN} --set checkpoint_seconds=0");
        let mut command = desk.in_shell("trap '' HUP", &line);
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        wait_for_a_new_checkpoint(&desk);
        send("HUP", &child);
        // A run that was stopping would save twice more at most.
        for _ in 0..5 {
            wait_for_a_new_checkpoint(&desk);
        }
        send("TERM", &child);
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }

    #[test]
    fn a_replaced_run_keeps_its_links_and_permissions() {
        use std::os::unix::fs::{PermissionsExt, symlink};

        let desk = Desk::new();
        desk.ok(&format!("{SHORT_RUN} --out run"));
        let model = desk.path("run/model.safetensors");
        let store = desk.path("store");
        fs::rename(&model, &store).unwrap();
        symlink(&store, &model).unwrap();
        fs::set_permissions(&store, fs::Permissions::from_mode(0o600)).unwrap();
        let old = desk.bytes("store");
        desk.ok(&format!("{SHORT_RUN} --out run --force --seed 1"));
        assert!(model.is_symlink() && desk.bytes("store") != old);
        assert_eq!(
            fs::metadata(store).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[test]
    fn control_characters_in_names_do_not_reach_the_terminal() {
        let desk = Desk::new();
        let data = "parts\x1b[2J";
        fs::rename(desk.path("parts/nut"), desk.path("parts/nut\x1b]0;x\x07")).unwrap();
        desk.write("parts/bolt/\u{9b}bad\r.png", "");
        fs::rename(desk.path("parts"), desk.path(data)).unwrap();
        for line in [
            format!("check {data}"),
            format!("train {data}"),
            format!("train {data} --arch tiny.toml --epochs 1 --skip-bad"),
            format!("cv {data} --arch tiny.toml --epochs 1 --folds 2 --skip-bad --out cv\x1b"),
            format!("info runs/{data}"),
            format!("eval runs/{data} {data} --skip-bad"),
        ] {
            let output = desk.run(&line);
            let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(shown.contains("[2J") || shown.contains("]0;x"), "{shown}");
            let is_raw = |character: char| character.is_control() && character != '\n';
            assert!(!shown.contains(is_raw), "{line:?}: {shown:?}");
        }
    }
}
