//! The README's own path: `train` with no flags on photographs, with stand-ins for the downloads.

mod desk;
mod stand_ins;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Output;
use std::thread;

use crate::desk::Desk;

/// Colour images of 48×48 in `train/` and `test/`. Each class has a spot of its own colour, on a
/// ground of any tint.
fn with_photographs() -> Desk {
    let desk = Desk::new();
    let mut state = 1_u32;
    let mut below = |limit: u32| {
        // The generator of Numerical Recipes.
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 16) % limit
    };
    for (class, colour) in [("rust", [250, 60, 0]), ("mildew", [0, 90, 250])] {
        for index in 0..24 {
            let tint = [0; 3].map(|_| 80 + below(40));
            let (left, top) = (below(30), below(30));
            let image = image::RgbImage::from_fn(48, 48, |x, y| {
                let is_spot = (left..left + 18).contains(&x) && (top..top + 18).contains(&y);
                let ground = tint.map(|value| (value + below(60)) as u8);
                image::Rgb(if is_spot { colour } else { ground })
            });
            let split = if index < 18 { "train" } else { "test" };
            let folder = desk.path(&format!("leaves/{split}/{class}"));
            fs::create_dir_all(&folder).unwrap();
            image.save(folder.join(format!("{index}.png"))).unwrap();
        }
    }
    desk
}

fn with_stand_ins(desk: &Desk, line: &str) -> Output {
    stand_ins::write(&desk.path("networks"));
    let mut command = desk.command(line);
    let output = command.env("SIAMLDA_BACKBONES", "networks").output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", said(&output));
    output
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_folder_becomes_a_model_and_a_report_with_no_flags() {
    let desk = with_photographs();
    let output = with_stand_ins(&desk, "train leaves");
    assert!(said(&output).contains("plan: try dinov2-small"));
    let summary = String::from_utf8(output.stdout).unwrap();
    assert!(summary.contains("test accuracy 1.0000"), "{summary}");
    assert!(desk.text("runs/leaves/report.html").contains("mildew"));

    assert!(
        desk.text("runs/leaves/config.toml")
            .contains("patches = true")
    );

    // The model needs no download, and its config repeats the run.
    let answer = desk.ok("predict runs/leaves leaves/test/rust/20.png");
    assert!(answer.contains("20.png,rust,"), "{answer}");
    with_stand_ins(
        &desk,
        "train leaves --config runs/leaves/config.toml --out again",
    );
    assert!(desk.same_model("runs/leaves", "again"));
}

#[test]
fn the_patch_branch_explains_exports_and_trains_further() {
    let desk = with_photographs();
    with_stand_ins(
        &desk,
        "train leaves --backbone dinov2-small --img-size 84 --out run",
    );
    let evidence_for = |class: &str| {
        let line = format!("explain run leaves/test/rust/20.png --class {class} --out {class}");
        desk.write("maps.csv", desk.ok(&line));
        desk.rows("maps.csv")[0]["evidence"].parse::<f64>().unwrap()
    };
    assert!(evidence_for("rust") > 3.0 && evidence_for("mildew") < 1.0);

    desk.ok("export run --out model.onnx");
    assert!(String::from_utf8_lossy(&desk.bytes("model.onnx")).contains("patch_class_names"));
    desk.ok("train leaves --init run --out further");
    assert!(desk.text("further/config.toml").contains("patches = true"));
    assert_eq!(desk.json("eval further leaves --json")["accuracy"], 1.0);
}

#[test]
fn the_other_commands_work_with_the_default() {
    let desk = with_photographs();
    with_stand_ins(&desk, "train leaves --time 5s --out run");
    assert!(desk.text("run/config.toml").contains("patches = true"));

    desk.ok("enroll run leaves/test --add --out enrolled.safetensors");
    let answer = desk.ok("predict enrolled.safetensors leaves/train/rust/3.png");
    assert!(answer.contains("3.png,rust,"), "{answer}");

    let folds = with_stand_ins(&desk, "cv leaves --folds 2 --epochs 3 --out folds");
    assert!(said(&folds).contains("dinov2-small"), "{}", said(&folds));
    let summary = String::from_utf8(folds.stdout).unwrap();
    assert!(summary.contains("1.0000"), "{summary}");

    let [from, to] = ["rust/0.png", "mildew/stray.png"].map(|it| format!("leaves/train/{it}"));
    fs::rename(desk.path(&from), desk.path(&to)).unwrap();
    with_stand_ins(&desk, "audit leaves --out audit");
    assert!(desk.rows("audit/suspects.csv")[0]["path"].ends_with("stray.png"));
}

#[test]
fn naming_the_default_loss_keeps_the_choice_of_head() {
    let desk = with_photographs();
    let line = "train leaves --backbone resnet18 --img-size 32 --force";
    let chooses =
        |flags| said(&with_stand_ins(&desk, &format!("{line} {flags}"))).contains("head: ");
    assert!(chooses("--loss kl"));
    assert!(!chooses("--loss softmax"));
}

#[test]
fn without_the_download_it_stops_and_names_the_way_round() {
    let desk = with_photographs();
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in hub.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
        }
    });
    for line in ["train leaves", "audit leaves --out audit"] {
        let mut command = desk.command(line);
        command.env("HF_ENDPOINT", &endpoint);
        command.env("HF_HUB_CACHE", desk.path("hub"));
        let output = command.env("NO_PROXY", "127.0.0.1").output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            said(&output).contains("--backbone none"),
            "{}",
            said(&output)
        );
    }
    assert!(!desk.path("runs").exists());
}
