//! Everything that a run needs in order to go on exactly where it stopped.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Progress, Recipe, Settings};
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
    /// As in [`Checkpoint`]. Earlier releases did not store it.
    #[serde(default)]
    first_weights: Option<u64>,
}

impl Header {
    fn check(&self, expected: &Checkpoint, recipe: &Recipe) -> Result<()> {
        const RESTORE: &str = "restore config.toml, or start again with `force=True`";
        // First, because another seed also draws other training images.
        if let Some(text) = &self.settings {
            let began = Settings::from_toml(text)?;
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
            self.first_weights
                .is_none_or(|hash| hash == expected.first_weights),
            "was made from other weights than `init=` or `backbone=` now names; restore those, or \
             start again with `force=True`"
        );
        ensure!(
            self.data == expected.data,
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

/// Where one candidate keeps its state, and what that state belongs to.
pub(crate) struct Checkpoint {
    path: PathBuf,
    /// A hash of the training images and their labels.
    data: u64,
    /// A hash of the user's files that the weights started from.
    first_weights: u64,
}

impl Checkpoint {
    pub(crate) fn new(path: PathBuf, data: u64, given: &Settings) -> Result<Self> {
        Ok(Self {
            path,
            data,
            first_weights: given.hash_of_weight_files()?,
        })
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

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
            first_weights: Some(self.first_weights),
            steps: recipe.steps(),
            kernels: runtime.kernels().into(),
            progress: progress.clone(),
            settings: Some(recipe.settings.to_record()),
        };
        files::write(&self.path, file.finish(FORMAT, &header)?)
    }

    /// `planned`, with all that it leaves open as it was chosen when the candidate began.
    pub(crate) fn complete(&self, planned: &Settings) -> Result<Settings> {
        let recorded = tensor_file::load(&self.path, |bytes| {
            let (_, header): (_, Header) = Reader::open(bytes, FORMAT)?;
            header
                .settings
                .as_deref()
                .map(Settings::from_toml)
                .transpose()
        })?;
        let mut table = recorded.unwrap_or_default().to_table();
        table.extend(planned.to_table());
        Settings::from_table(table)
    }

    /// Fails unless it is of this recipe and of these images.
    pub(crate) fn load(
        &self,
        recipe: &Recipe,
        runtime: &Runtime,
    ) -> Result<(State<'static>, Progress)> {
        tensor_file::load(&self.path, |bytes| {
            let (file, header): (_, Header) = Reader::open(bytes, FORMAT)?;
            header.check(self, recipe)?;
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
