use std::path::PathBuf;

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

impl Cv {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        signals::stop_gently();
        let flags = &self.flags;
        let settings = flags.recipe.settings()?;
        let data = flags.reading.open(&self.data, runtime)?;
        let mut validation = CrossValidation::new(&data)
            .folds(flags.folds as usize)
            .settings(settings)
            .folder(&self.out)
            .reading([&self.data])
            .resume(flags.resume)
            .force(flags.overwrite.force)
            .skip_bad(flags.bad.skip_bad);
        if let Some(name) = &flags.good {
            validation = validation.good_class(name);
        }
        let result = validation.run(runtime)?;
        say(&format!(
            "wrote metrics.json, predictions.csv and report.html to {}",
            self.out.display()
        ));
        flags.format.print(&result)
    }
}
