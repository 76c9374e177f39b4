use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::Runtime;

use super::cv::FoldFlags;
use crate::terminal::{say, signals};

#[derive(Args)]
pub(crate) struct Audit {
    /// Labelled images; every split is checked
    data: PathBuf,
    /// The folder for suspects.csv, audit.json and report.html
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Also write probabilities.csv, with each image's out-of-fold probability of every class
    #[arg(long)]
    probabilities: bool,
    #[command(flatten)]
    flags: FoldFlags,
}

impl Audit {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        signals::stop_gently();
        let flags = &self.flags;
        let settings = flags.recipe.settings()?;
        let data = flags.reading.open(&self.data, runtime)?;
        let mut audit = siamlda::Audit::new(&data)
            .folds(flags.folds as usize)
            .settings(settings)
            .folder(&self.out)
            .reading([&self.data])
            .reading(flags.recipe.config())
            .resume(flags.resume)
            .force(flags.overwrite.force)
            .skip_bad(flags.bad.skip_bad)
            .probabilities(self.probabilities);
        if let Some(name) = &flags.good {
            audit = audit.good_class(name);
        }
        let result = audit.run(runtime)?;
        say(&format!(
            "wrote suspects.csv, audit.json and report.html to {}; correct the labels in the report",
            self.out.display()
        ));
        flags.format.print(&result)
    }
}
