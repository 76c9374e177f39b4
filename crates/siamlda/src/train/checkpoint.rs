//! Everything that a run needs in order to go on exactly where it stopped.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::settings::{Recipe, Settings};
use super::{Epoch, Progress};
use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{self, Format, Reader, Writer};
use crate::net::{Runtime, State};
use crate::{Error, Result};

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
    /// Every setting, as TOML. Version 0.1 did not store them.
    #[serde(default)]
    settings: Option<String>,
}

impl Header {
    fn check(&self, data: u64, recipe: &Recipe) -> Result<()> {
        const RESTORE: &str = "restore config.toml, or start again with `force=True`";
        // First, because another seed also draws other training images.
        if let Some(text) = &self.settings {
            let began: Settings = toml::from_str(text).map_err(Error::refused)?;
            let lost = began.first_not_in(&recipe.settings);
            let added = recipe.settings.first_not_in(&began);
            let change = match (lost, added) {
                (Some(lost), _) => Some(format!("with {lost}, which config.toml no longer has")),
                (None, Some(added)) => Some(format!("without {added}, which config.toml now has")),
                (None, None) => None,
            };
            if let Some(change) = change {
                return Err(Error::invalid(format_args!("was made {change}; {RESTORE}")));
            }
        }
        ensure!(
            self.data == data,
            "was made from other images or labels; give the same data, or start again with \
             `force=True`"
        );
        ensure!(
            self.steps == recipe.steps() && self.progress.step <= self.steps,
            "was made with other settings; {RESTORE}"
        );
        Ok(())
    }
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
            settings: Some(recipe.settings.to_toml()),
        };
        files::write(self.path, file.finish(FORMAT, &header)?)
    }

    /// The hash of the data that the checkpoint at `path` was made from.
    pub(crate) fn data_of(path: &Path) -> Result<u64> {
        tensor_file::load(path, |bytes| {
            let (_, header): (_, Header) = Reader::open(bytes, FORMAT)?;
            Ok(header.data)
        })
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
            header.check(data, recipe)?;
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
