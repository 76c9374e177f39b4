//! Everything that a run needs in order to go on exactly where it stopped.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::trainer::{Progress, Trainer};
use crate::Result;
use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{self, Format, Reader, Writer};
use crate::net::Runtime;
use crate::train::batch::Batches;

const FORMAT: Format = Format {
    kind: "checkpoint",
    version: 1,
};

#[derive(Serialize, Deserialize)]
struct Header {
    /// A hash of the training images and their labels.
    data: u64,
    steps: usize,
    kernels: String,
    progress: Progress,
}

impl Trainer<'_> {
    pub(crate) fn save(&self, path: &Path, data: u64, runtime: &Runtime) -> Result<()> {
        let mut file = Writer::default();
        let tensors = [
            &self.network.weights,
            &self.optimizer.momentum,
            &self.optimizer.squares,
            &self.average,
        ];
        for (name, values) in ["weights", "momentum", "squares", "average"]
            .into_iter()
            .zip(tensors)
        {
            file.add(name, &[values.len()], values);
        }
        let (steps, kernels) = (self.recipe.steps(), runtime.kernels().into());
        files::write(
            path,
            file.finish(
                FORMAT,
                &Header {
                    data,
                    steps,
                    kernels,
                    progress: self.progress.clone(),
                },
            )?,
        )
    }

    pub(crate) fn restore(&mut self, path: &Path, data: u64, runtime: &Runtime) -> Result<()> {
        tensor_file::load(path, |bytes| {
            let (file, header): (_, Header) = Reader::open(bytes, FORMAT)?;
            ensure!(
                header.data == data,
                "was made from other images or labels; give the same data, or start again with `force=True`"
            );
            ensure!(
                header.steps == self.recipe.steps() && header.progress.step <= header.steps,
                "was made with other settings; restore config.toml, or start again with `force=True`"
            );
            if header.kernels != runtime.kernels() {
                let (then, now) = (&header.kernels, runtime.kernels());
                runtime
                    .monitor()
                    .warn(format!("the run began on {then} kernels and goes on with {now}, which round differently"));
            }
            let shape = [self.network.weight_count()];
            self.network.weights = file.values("weights", Some(&shape))?;
            self.optimizer.momentum = file.values("momentum", Some(&shape))?;
            self.optimizer.squares = file.values("squares", Some(&shape))?;
            self.average = file.values("average", None)?;
            ensure!(
                [0, shape[0]].contains(&self.average.len()),
                "has averaged weights of the wrong size"
            );
            self.batches = Batches::new(self.recipe, &self.train.labels, header.progress.step);
            self.progress = header.progress;
            Ok(())
        })
    }
}
