use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Model, Runtime, Table};

use crate::options::Inputs;

#[derive(Args)]
pub(crate) struct Predict {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Rows for each image, most probable class first
    #[arg(long, value_name = "N", default_value = "1")]
    top_k: NonZeroUsize,
}

impl Predict {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let (model, data) = (Model::load(&self.model)?, self.inputs.open(runtime)?);
        let predictions = model.predict(&data, runtime)?;
        Ok(Table::write(&mut io::stdout(), &["path", "label", "probability", "distance", "is_unknown"], |table| {
            for (index, prediction) in predictions.iter().enumerate() {
                for class in prediction.ranking().into_iter().take(self.top_k.get()) {
                    table.row([
                        data.name(index).into(),
                        model.classes()[class].as_str().into(),
                        prediction.probabilities[class].into(),
                        prediction.distances[class].into(),
                        prediction.is_unknown.into(),
                    ])?;
                }
            }
            Ok(())
        })?)
    }
}
