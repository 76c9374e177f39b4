//! The plain binary has no way to a GPU.

use std::process::{Command, Output};

fn train_on(device: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_siamlda"));
    command.args(["train", "./no-such-folder", "--device", device]);
    command.output().unwrap()
}

#[test]
fn a_gpu_is_refused_with_the_cure_before_the_data_is_opened() {
    for device in ["cuda", "mps"] {
        let output = train_on(device);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(message.contains("pip install"), "{message}");
    }
}

#[test]
fn auto_goes_on_with_the_cpu_and_says_so() {
    let message = String::from_utf8(train_on("auto").stderr).unwrap();
    assert!(message.starts_with("device: cpu, since"), "{message}");
    assert!(message.contains("no-such-folder"), "{message}");
}
