use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::Runtime;

use super::cv::FoldFlags;
use crate::terminal::say;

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
        let audit = siamlda::Audit::from(self.flags.open(&self.data, &self.out, runtime)?);
        let result = audit.probabilities(self.probabilities).run(runtime)?;
        say(&format!(
            "wrote suspects.csv, audit.json and report.html to {}; correct the labels in the report",
            self.out.display()
        ));
        self.flags.format.print(&result)
    }
}
