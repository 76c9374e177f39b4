use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, Runtime, Training};

use super::recipe_flags::RecipeFlags;
use crate::options::{BadFiles, Overwrite, print_line};
use crate::terminal;

#[derive(Args)]
pub(crate) struct Train {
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
        let (settings, out) = (
            self.recipe.settings()?,
            self.out
                .clone()
                .unwrap_or_else(|| default_folder(&self.data)),
        );
        let mut training = Training::new(&Dataset::open(&self.data, runtime.monitor())?)
            .settings(settings)
            .folder(&out);
        if let Some(validation) = &self.val {
            training = training.validation(&Dataset::open(validation, runtime.monitor())?);
        }
        let trained = training
            .resume(self.resume)
            .force(self.overwrite.force)
            .skip_bad(self.bad.skip_bad)
            .run(runtime)?;
        for (name, metrics) in [("validation", &trained.validation), ("test", &trained.test)] {
            let Some(metrics) = metrics else { continue };
            if let (Some(accuracy), Some([low, high])) =
                (metrics.accuracy, metrics.accuracy_interval)
            {
                let count = metrics.count - metrics.unseen_count;
                print_line(format_args!(
                    "{name} accuracy {accuracy:.4} (95%: {low:.4} to {high:.4}) on {count} images"
                ))?;
            }
        }
        print_line(format_args!(
            "model:  {}",
            out.join("model.safetensors").display()
        ))?;
        print_line(format_args!(
            "figure: {}",
            out.join("projection.svg").display()
        ))?;
        print_line(format_args!(
            "report: {}",
            out.join("report.html").display()
        ))
    }
}

fn default_folder(data: &Path) -> PathBuf {
    let data = data.canonicalize().unwrap_or_else(|_| data.into());
    let name = if data.is_file() {
        data.file_stem()
    } else {
        data.file_name()
    }
    .unwrap_or("run".as_ref());
    Path::new("runs").join(name.to_string_lossy().trim_start_matches("builtin:"))
}
