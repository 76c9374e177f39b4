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
    /// The number of folds
    #[arg(long, value_name = "K", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    folds: u32,
    /// The class that should pass; also counts escapes and false alarms
    #[arg(long, value_name = "CLASS")]
    good: Option<String>,
    /// Go on with a cross-validation that was stopped, to the same scores
    #[arg(long, conflicts_with = "force")]
    resume: bool,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    recipe: RecipeFlags,
    #[command(flatten)]
    reading: Reading,
}

impl Cv {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        signals::stop_gently();
        let settings = self.recipe.settings()?;
        let data = self.reading.open(&self.data, runtime)?;
        let mut validation = CrossValidation::new(&data)
            .folds(self.folds as usize)
            .settings(settings)
            .folder(&self.out)
            .reading([&self.data])
            .resume(self.resume)
            .force(self.overwrite.force)
            .skip_bad(self.bad.skip_bad);
        if let Some(name) = &self.good {
            validation = validation.good_class(name);
        }
        let result = validation.run(runtime)?;
        say(&format!(
            "wrote metrics.json, predictions.csv and report.html to {}",
            self.out.display()
        ));
        self.format.print(&result)
    }
}
