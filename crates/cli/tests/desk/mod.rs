//! A working folder in which the binary is driven as a user would.

// Each test file uses its own part of this.
#![allow(dead_code)]

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_siamlda");

pub const CLASSES: [&str; 3] = ["bolt", "nut", "washer"];
/// A network that takes a step in no time, with every kind of state that a checkpoint must keep.
const TINY: &str = "global_pool = \"none\"\n\
                    conv = [{ channels = 4, pool = true, dropout = 0.1 }]";

/// A working folder with `tiny.toml` and `parts/`: three classes of noisy images, each with its own
/// bright band.
pub struct Desk(tempfile::TempDir);

impl Desk {
    pub fn new() -> Self {
        Self::with_images_of(12)
    }

    /// Each image also has a brighter second shot, `N-again.png`. Smaller images would not be
    /// searched for near-duplicates.
    pub fn with_second_shots() -> Self {
        let desk = Self::with_images_of(24);
        for class in CLASSES {
            for path in desk.files(&format!("parts/{class}")).keys() {
                let shot = image::open(path).unwrap().brighten(5);
                let name = format!("{}-again.png", path.file_stem().unwrap().display());
                shot.save(path.with_file_name(name)).unwrap();
            }
        }
        desk
    }

    fn with_images_of(side: u32) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("tiny.toml", TINY);
        let mut state = 1_u32;
        for (band, class) in (0..).zip(CLASSES) {
            fs::create_dir_all(desk.path("parts").join(class)).unwrap();
            for index in 0..40 {
                let image = image::GrayImage::from_fn(side, side, |_, y| {
                    // The generator of Numerical Recipes.
                    state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                    let noise = (state >> 26) as u8;
                    image::Luma([noise + 150 * u8::from(3 * y / side == band)])
                });
                let path = desk.path(&format!("parts/{class}/{index}.png"));
                image.save(path).unwrap();
            }
        }
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(line.split(' '))
            .current_dir(self.0.path())
            .env("SIAMLDA_CACHE", self.path("cache"));
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    pub fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    pub fn fails(&self, line: &str, status: i32, parts: &[&str]) {
        let output = self.run(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{line}: {message}");
        assert!(
            parts.iter().all(|part| message.contains(part)),
            "{line}: {message}"
        );
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn rows(&self, name: &str) -> Vec<HashMap<String, String>> {
        let reader = csv::Reader::from_path(self.path(name)).unwrap();
        reader.into_deserialize().map(Result::unwrap).collect()
    }

    /// The name and content of each file in a folder.
    pub fn files(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(self.path(folder)).unwrap();
        let paths = paths.map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.is_file())
            .map(|path| (path.clone(), fs::read(path).unwrap()))
            .collect()
    }

    /// Runs the command in a shell, after `setup`.
    pub fn in_shell(&self, setup: &str, line: &str) -> Command {
        let mut command = Command::new("sh");
        let script = format!("{setup}; exec \"$0\" {line}");
        command
            .args(["-c", &script, BINARY])
            .current_dir(self.0.path());
        command
    }

    pub fn same_model(&self, first: &str, second: &str) -> bool {
        let read = |run: &str| fs::read(self.path(run).join("model.safetensors")).unwrap();
        read(first) == read(second)
    }
}
