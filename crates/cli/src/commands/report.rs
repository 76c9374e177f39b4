use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, Model, Output, Runtime, Split};

use super::eval::checked_and_grouped;
use crate::options::{BadFiles, Overwrite, Reading, pick_split};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Report {
    /// A model file, or a run folder, which adds the learning curves and the settings
    model: PathBuf,
    /// Images. Those with a label are scored, and the others are sorted by predicted class
    data: PathBuf,
    /// The page to write
    #[arg(long, value_name = "X.html")]
    out: PathBuf,
    /// train, val or test [default: test if there is one, and otherwise all images]
    #[arg(long, value_name = "NAME")]
    split: Option<Split>,
    /// The training images, to show beside the errors [default: the run's, or DATA's train split]
    #[arg(long, value_name = "DATA")]
    train: Option<PathBuf>,
    /// Show escapes against false alarms, where only this class should pass [default: the model's
    /// good class]
    #[arg(long, value_name = "CLASS")]
    good: Option<String>,
    /// Ignore DATA's labels, as when its folders are days or cameras and not classes
    #[arg(long)]
    unlabelled: bool,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    reading: Reading,
}

impl Report {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let claim = Output::new(&self.out)
            .force(self.overwrite.force)
            .reading_model(&self.model)
            .reading([&self.data])
            .reading(&self.train)
            .claim(runtime.monitor())?;
        let mut model = Model::load(&self.model)?;
        if let Some(good) = &self.good {
            model = model.with_good_class(good)?;
        }
        let all =
            Dataset::open_partly_labelled(&self.data, &self.reading.options(), runtime.monitor())?;
        claim.ensure_distinct_from(&all)?;
        let mut data = pick_split(&all, &self.data, self.split, &[Split::Test], runtime)?;
        if self.unlabelled {
            let no_labels = vec![""; data.len()];
            data = data.with_labels(&no_labels)?;
        }
        let data = checked_and_grouped(&data, &self.bad, runtime)?;
        let run = self.model.is_dir().then_some(self.model.as_path());
        let mut training = match &self.train {
            Some(path) => Some(
                self.reading
                    .open_split(path, None, &[Split::Train], runtime)?,
            ),
            None => run
                .and_then(Dataset::trained_in)
                .or_else(|| all.split(Split::Train)),
        };
        if let Some(images) = &mut training {
            claim.ensure_distinct_from(images)?;
            *images = self.bad.check(images, runtime)?;
        }
        model.save_report(claim.path(), &data, training.as_ref(), run, runtime)?;
        say(&format!("wrote {}", self.out.display()));
        Ok(())
    }
}
