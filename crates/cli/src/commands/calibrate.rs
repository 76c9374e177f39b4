use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Model, Output, Rates, Runtime, Split};

use super::eval::checked_and_grouped;
use crate::options::{BadFiles, Overwrite, Priors, Reading, UnknownSpace, rate};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Calibrate {
    /// A run folder or a model file
    model: PathBuf,
    /// Labelled images that the model was not trained on
    data: PathBuf,
    /// The model file to write
    #[arg(long, value_name = "MODEL2")]
    out: PathBuf,
    /// The share of images of known classes to flag as unknown [default: the model's, at first 0.05]
    #[arg(long, value_name = "R", value_parser = rate)]
    false_reject_rate: Option<f64>,
    /// The share of pairs of different classes that `verify` may take for the same [default: the
    /// model's, at first 0.01]
    #[arg(long, value_name = "R", value_parser = rate)]
    false_accept_rate: Option<f64>,
    /// The only class that passes inspection; `predict` then adds the column passed [default: the
    /// model's good class]
    #[arg(long, value_name = "CLASS")]
    good: Option<String>,
    /// The share of defective images that may pass [default: the model's, or else an image passes
    /// if the good class is its likeliest]
    #[arg(long, value_name = "R", value_parser = rate)]
    escape_rate: Option<f64>,
    #[command(flatten)]
    unknown_space: UnknownSpace,
    #[command(flatten)]
    priors: Priors,
    /// train, val or test [default: val, else the images of train that the model has not seen, else
    /// all images]
    #[arg(long, value_name = "NAME")]
    split: Option<Split>,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    reading: Reading,
}

impl Calibrate {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        // The output may be the model itself, which is therefore read only once it is claimed.
        let output = Output::new(&self.out).force(self.overwrite.force);
        let claim = output.reading([&self.data]).claim(runtime.monitor())?;
        let mut model = self.priors.apply(Model::load(&self.model)?)?;
        model = self.unknown_space.apply(model)?;
        if let Some(good) = &self.good {
            model = model.with_good_class(good)?;
        }
        let data = self.reading.open_split(
            &self.data,
            self.split,
            &[Split::Val, Split::Train],
            runtime,
        )?;
        claim.ensure_distinct_from(&data)?;
        let data = checked_and_grouped(&data, &self.bad, runtime)?;
        let mut rates = Rates::default();
        rates.false_reject_rate = self.false_reject_rate;
        rates.false_accept_rate = self.false_accept_rate;
        rates.escape_rate = self.escape_rate;
        model.calibrate(&data, rates, runtime)?.save(claim.path())?;
        say(&format!("wrote {}", self.out.display()));
        Ok(())
    }
}
