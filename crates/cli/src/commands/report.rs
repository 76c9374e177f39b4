use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, Model, Runtime, Split};

use crate::options::{BadFiles, Overwrite, open_split, pick_split};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Report {
    /// A model file, or a run folder, which adds the learning curves and the settings
    model: PathBuf,
    /// Labelled images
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
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    overwrite: Overwrite,
}

impl Report {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        self.overwrite.check(&self.out)?;
        let mut model = Model::load(&self.model)?;
        if let Some(good) = &self.good {
            model = model.with_good_class(good)?;
        }
        let all = Dataset::open(&self.data, runtime.monitor())?;
        let data = pick_split(&all, &self.data, self.split, &[Split::Test], runtime)?;
        let data = self.bad.check(&data, runtime)?;
        let run = self.model.is_dir().then_some(self.model.as_path());
        let training = match &self.train {
            Some(path) => Some(open_split(path, None, &[Split::Train], runtime)?),
            None => run
                .and_then(Dataset::trained_in)
                .or_else(|| all.split(Split::Train)),
        };
        let training = training
            .map(|training| self.bad.check(&training, runtime))
            .transpose()?;
        model.save_report(&self.out, &data, training.as_ref(), run, runtime)?;
        say(&format!("wrote {}", self.out.display()));
        Ok(())
    }
}
