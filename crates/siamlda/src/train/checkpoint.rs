//! Everything that a run needs in order to go on exactly where it stopped.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::settings::Recipe;
use super::{Epoch, Progress};
use crate::Result;
use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{self, Format, Reader, Writer};
use crate::net::{Runtime, State};

const FORMAT: Format = Format {
    kind: "checkpoint",
    version: 1,
};

#[derive(Serialize, Deserialize)]
struct Header {
    data: u64,
    steps: usize,
    kernels: String,
    progress: Progress,
}

/// Where a run keeps its checkpoint and its history.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoints<'a> {
    pub path: &'a Path,
    /// A hash of the training images and their labels.
    pub data: u64,
    /// Called with the history after each epoch that is shown.
    pub on_epoch: &'a (dyn Fn(&[Epoch]) -> Result<()> + Sync),
}

impl Checkpoints<'_> {
    pub(super) fn save(
        &self,
        recipe: &Recipe,
        state: &State<'_>,
        progress: &Progress,
        runtime: &Runtime,
    ) -> Result<()> {
        let mut file = Writer::default();
        for (name, values) in [
            ("weights", &state.weights),
            ("momentum", &state.momentum),
            ("squares", &state.squares),
            ("average", &state.average),
        ] {
            file.add(name, &[values.len()], values);
        }
        let header = Header {
            data: self.data,
            steps: recipe.steps(),
            kernels: runtime.kernels().into(),
            progress: progress.clone(),
        };
        files::write(self.path, file.finish(FORMAT, &header)?)
    }

    /// Reads the checkpoint at `path`, which must be of this recipe and of the data with this hash.
    pub(crate) fn load(
        path: &Path,
        data: u64,
        recipe: &Recipe,
        runtime: &Runtime,
    ) -> Result<(State<'static>, Progress)> {
        tensor_file::load(path, |bytes| {
            let (file, header): (_, Header) = Reader::open(bytes, FORMAT)?;
            ensure!(
                header.data == data,
                "was made from other images or labels; give the same data, or start again with \
                 `force=True`"
            );
            ensure!(
                header.steps == recipe.steps() && header.progress.step <= header.steps,
                "was made with other settings; restore config.toml, or start again with \
                 `force=True`"
            );
            if header.kernels != runtime.kernels() {
                runtime.monitor().warn(format!(
                    "the run began on {} kernels and goes on with {}, which round differently",
                    header.kernels,
                    runtime.kernels()
                ));
            }
            let count = recipe.network.weight_count();
            let state = State {
                weights: file.finite("weights", &[count])?.into(),
                momentum: file.values("momentum", Some(&[count]))?.into(),
                squares: file.values("squares", Some(&[count]))?.into(),
                average: file.values("average", None)?.into(),
            };
            let averaged = state.average.len();
            ensure!(
                averaged == 0 || averaged == count,
                "has averaged weights of the wrong size"
            );
            Ok((state, header.progress))
        })
    }
}
