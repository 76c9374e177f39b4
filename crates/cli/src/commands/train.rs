use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, Runtime, Trained, Training};

use super::recipe_flags::RecipeFlags;
use crate::options::{BadFiles, Overwrite, print_line};
use crate::terminal;

#[derive(Args)]
pub struct Train {
    /// A folder, a manifest, a benchmark's files, or demo, mnist, fashion-mnist, cifar10 or stl10
    data: PathBuf,
    /// The run folder [default: runs/NAME, where NAME is the data's]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Validate on these images, and hold none of the training images out
    #[arg(long, value_name = "DATA")]
    val: Option<PathBuf>,
    /// Go on with a run that was stopped, to the same weights
    #[arg(long, conflicts_with = "force")]
    resume: bool,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    recipe: RecipeFlags,
}

impl Train {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        terminal::stop_gently_on_ctrl_c();
        let trained = self.training(runtime)?.run(runtime)?;
        print_line(self.summary(&trained))
    }

    /// Opens the data, and returns the run that the flags describe.
    pub fn training(&self, runtime: &Runtime) -> Result<Training> {
        let settings = self.recipe.settings()?;
        let training = Training::new(&Dataset::open(&self.data, runtime.monitor())?)
            .settings(settings)
            .folder(self.folder())
            .resume(self.resume)
            .force(self.overwrite.force)
            .skip_bad(self.bad.skip_bad);
        Ok(match &self.val {
            Some(path) => training.validation(&Dataset::open(path, runtime.monitor())?),
            None => training,
        })
    }

    /// The scores, and where the results are.
    pub fn summary(&self, trained: &Trained) -> String {
        let mut lines = Vec::new();
        for (name, metrics) in [("validation", &trained.validation), ("test", &trained.test)] {
            let Some(metrics) = metrics else { continue };
            let Some(accuracy) = metrics.accuracy else {
                continue;
            };
            let Some([low, high]) = metrics.accuracy_interval else {
                continue;
            };
            let count = metrics.count - metrics.unseen_count;
            lines.push(format!(
                "{name} accuracy {accuracy:.4} (95%: {low:.4} to {high:.4}) on {count} images"
            ));
        }
        let folder = self.folder();
        lines.push(format!(
            "model:  {}",
            folder.join("model.safetensors").display()
        ));
        lines.push(format!(
            "figure: {}",
            folder.join("projection.svg").display()
        ));
        lines.push(format!("report: {}", folder.join("report.html").display()));
        lines.join("\n")
    }

    fn folder(&self) -> PathBuf {
        self.out
            .clone()
            .unwrap_or_else(|| default_folder(&self.data))
    }
}

fn default_folder(data: &Path) -> PathBuf {
    let data = data.canonicalize().unwrap_or_else(|_| data.into());
    let name = if data.is_file() {
        data.file_stem()
    } else {
        data.file_name()
    };
    let name = name.map_or("run".into(), |name| name.to_string_lossy());
    Path::new("runs").join(name.trim_start_matches("builtin:"))
}
