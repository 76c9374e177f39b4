use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use siamlda::{CrossValidation, Runtime};

use super::recipe_flags::RecipeFlags;
use crate::options::{BadFiles, Format, Overwrite, Reading};
use crate::terminal::{say, signals};

#[derive(Args)]
pub(crate) struct Cv {
    /// Labelled images; a test split is left out
    data: PathBuf,
    /// The folder for metrics.json, predictions.csv and report.html
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    flags: FoldFlags,
}

/// The flags that `audit` shares.
#[derive(Args)]
pub(super) struct FoldFlags {
    /// The number of folds
    #[arg(long, value_name = "K", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    pub folds: u32,
    /// The class that should pass; also counts escapes and false alarms
    #[arg(long, value_name = "CLASS")]
    pub good: Option<String>,
    /// Go on with work that was stopped, to the same result
    #[arg(long, conflicts_with = "force")]
    pub resume: bool,
    #[command(flatten)]
    pub overwrite: Overwrite,
    #[command(flatten)]
    pub bad: BadFiles,
    #[command(flatten)]
    pub format: Format,
    #[command(flatten)]
    pub recipe: RecipeFlags,
    #[command(flatten)]
    pub reading: Reading,
}

impl FoldFlags {
    /// Opens the data, and returns the work that the flags describe.
    pub(super) fn open(
        &self,
        data: &Path,
        out: &Path,
        runtime: &Runtime,
    ) -> Result<CrossValidation> {
        signals::stop_gently();
        let settings = self.recipe.settings()?;
        let validation = CrossValidation::new(&self.reading.open(data, runtime)?)
            .folds(self.folds as usize)
            .settings(settings)
            .folder(out)
            .reading([data])
            .reading(self.recipe.config())
            .resume(self.resume)
            .force(self.overwrite.force)
            .skip_bad(self.bad.skip_bad);
        Ok(match &self.good {
            Some(name) => validation.good_class(name),
            None => validation,
        })
    }
}

impl Cv {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let validation = self.flags.open(&self.data, &self.out, runtime)?;
        let result = validation.run(runtime)?;
        say(&format!(
            "wrote metrics.json, predictions.csv and report.html to {}",
            self.out.display()
        ));
        self.flags.format.print(&result)
    }
}
