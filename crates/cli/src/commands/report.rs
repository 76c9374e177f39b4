use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, Model, Output, ReportSource, Runtime, Split};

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
        // Every split is checked, as in training, so that both pages have the same warnings and
        // groups.
        let checked = match self.unlabelled {
            true => all.clone().with_labels(&vec![""; all.len()])?,
            false => all.clone(),
        };
        let checked = checked_and_grouped(&checked, &self.bad, runtime)?;
        let data = pick_split(&checked, &self.data, self.split, &[Split::Test], runtime)?;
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
        let mut source = ReportSource::default();
        source.model = self.model.clone();
        source.arguments = arguments_for_calibrate();
        if self.split.is_none() && all.split(Split::Test).is_some() {
            source
                .arguments
                .extend(["--split", "test"].map(String::from));
        }
        model.save_report(
            claim.path(),
            &data,
            training.as_ref(),
            Some(&source),
            runtime,
        )?;
        say(&format!("wrote {}", self.out.display()));
        Ok(())
    }
}

/// The arguments of this command, less those that do not say which model and images to read.
fn arguments_for_calibrate() -> Vec<String> {
    let all = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let mut words = all.skip_while(|word| word != "report").skip(1);
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        match word.split('=').next() {
            Some("--out" | "--train" | "--good") if !word.contains('=') => drop(words.next()),
            Some("--out" | "--train" | "--good" | "--force") => {}
            _ => kept.push(word),
        }
    }
    kept
}
