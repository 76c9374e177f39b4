use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Model, Runtime, Space, Table, Task};

use crate::options::{Inputs, Priors, rate};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Predict {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Rows for each image, most probable class first
    #[arg(long, value_name = "N", default_value = "1")]
    top_k: NonZeroUsize,
    /// The share of images of known classes to flag as unknown [default: the model's]
    #[arg(long, value_name = "R", value_parser = rate)]
    false_reject_rate: Option<f64>,
    /// Flag unknowns in the discriminant or the features space [default: as the model does]
    #[arg(long, value_name = "NAME")]
    unknown_space: Option<Space>,
    /// Add the column unknown_score, the distance that decides is_unknown
    #[arg(long)]
    unknown_score: bool,
    #[command(flatten)]
    priors: Priors,
}

impl Predict {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let (model, data) = (self.model()?, self.inputs.open(runtime)?);
        let predictions = model.predict(&data, runtime)?;
        let header = [
            "path",
            "label",
            "probability",
            "distance",
            "is_unknown",
            "unknown_score",
        ];
        let columns = header.len() - usize::from(!self.unknown_score);
        Ok(Table::write(
            &mut io::stdout(),
            &header[..columns],
            |table| {
                for (index, prediction) in predictions.iter().enumerate() {
                    for class in prediction.ranking().into_iter().take(self.top_k.get()) {
                        let cells = [
                            data.name(index).into(),
                            model.classes()[class].as_str().into(),
                            prediction.probabilities[class].into(),
                            prediction.distances[class].into(),
                            prediction.is_unknown.into(),
                            prediction.unknown_score.into(),
                        ];
                        table.row(cells.into_iter().take(columns))?;
                    }
                }
                Ok(())
            },
        )?)
    }

    fn model(&self) -> Result<Model> {
        let mut model = self.priors.apply(Model::load(&self.model)?)?;
        if let Some(space) = self.unknown_space {
            model = model.with_space(Task::Unknowns, space);
        }
        if let Some(rate) = self.false_reject_rate {
            model = model.with_false_reject_rate(rate)?;
        }
        if model.info().false_reject_rate.is_none() {
            say(
                "warning: is_unknown is empty, because too few held-out images calibrated the model; run `calibrate`",
            );
        }
        Ok(model)
    }
}
