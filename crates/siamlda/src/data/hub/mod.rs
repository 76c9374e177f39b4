//! Named data sets and pretrained weights: where they come from, and the cache that keeps them.

mod archive;
mod catalogue;
mod checksum;
mod download;
#[cfg(test)]
mod test_server;
#[cfg(test)]
mod tests;

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Monitor, Result};
use catalogue::{DATASETS, Dataset};
pub(crate) use catalogue::{DINOV2_SMALL, Pretrained, RESNET18};
use download::Client;

/// The name of the file in a model's repository that holds its weights.
pub(crate) const WEIGHTS_FILE: &str = "model.safetensors";

/// `SIAMLDA_CACHE`, or `siamlda` in the platform's cache folder.
pub(crate) fn cache_dir() -> PathBuf {
    match env::var_os("SIAMLDA_CACHE") {
        Some(folder) if !folder.is_empty() => folder.into(),
        _ => dirs::cache_dir()
            .unwrap_or_else(env::temp_dir)
            .join("siamlda"),
    }
}

/// The folder with a named data set's own files, which are downloaded unless they are there
/// already.
pub(crate) fn dataset(name: &str, monitor: &dyn Monitor) -> Result<PathBuf> {
    let Some(dataset) = DATASETS.iter().find(|dataset| dataset.name == name) else {
        let names = DATASETS.map(|dataset| dataset.name).join(", ");
        return Err(Error::invalid(format_args!(
            "no data set is called '{name}'; these can be downloaded: {names}"
        )));
    };
    Hub::from_env().dataset(dataset, monitor)
}

/// The safetensors file of a pretrained network, which is downloaded unless it is in the cache
/// already.
pub(crate) fn weights(model: &Pretrained, monitor: &dyn Monitor) -> Result<PathBuf> {
    Hub::from_env().weights(model, monitor)
}

/// Everything that the environment decides, read once so that tests can decide it otherwise.
struct Hub {
    cache: PathBuf,
    data_mirror: Option<String>,
    model_endpoint: String,
    client: Client,
}

impl Hub {
    fn from_env() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            cache: cache_dir(),
            data_mirror: variable("SIAMLDA_DATA_MIRROR"),
            model_endpoint: variable("HF_ENDPOINT")
                .unwrap_or_else(|| "https://huggingface.co".into()),
            client: Client::from_env(),
        }
    }

    fn dataset(&self, dataset: &Dataset, monitor: &dyn Monitor) -> Result<PathBuf> {
        let folder = self.cache.join(dataset.name);
        let Some(archive) = &dataset.archive else {
            self.download_missing(dataset, &folder, monitor)?;
            return Ok(folder);
        };
        let is_complete = |folder: &Path| {
            archive
                .members
                .iter()
                .all(|member| folder.join(member).is_file())
        };
        // Someone who unpacks the archive by hand gets its inner folder.
        for unpacked in [folder.clone(), folder.join(archive.inner_folder)] {
            if is_complete(&unpacked) {
                return Ok(unpacked);
            }
        }
        let downloaded = self.download_missing(dataset, &folder, monitor)?;
        for &(name, checksum) in dataset.files {
            let path = folder.join(name);
            if !downloaded.contains(&path) {
                checksum.verify(&path)?;
            }
            archive::unpack(&path, archive.members, &folder, monitor)?;
        }
        for path in downloaded {
            // An archive that stays behind only wastes space.
            let _ = fs::remove_file(path);
        }
        Ok(folder)
    }

    /// Downloads those of the data set's files that `folder` lacks, and returns their paths.
    fn download_missing(
        &self,
        dataset: &Dataset,
        folder: &Path,
        monitor: &dyn Monitor,
    ) -> Result<Vec<PathBuf>> {
        let base = self
            .data_mirror
            .as_deref()
            .unwrap_or(dataset.base_url)
            .replace("{name}", dataset.name);
        let url = |name: &str| format!("{}/{name}", base.trim_end_matches('/'));
        let missing: Vec<_> = dataset
            .files
            .iter()
            .filter(|(name, _)| !folder.join(name).is_file())
            .collect();
        for (index, &&(name, checksum)) in missing.iter().enumerate() {
            self.client
                .download(&url(name), checksum, &folder.join(name), monitor)
                .map_err(|error| {
                    let urls = missing[index..].iter().map(|(name, _)| url(name)).collect();
                    with_manual_steps(error, urls, folder, "SIAMLDA_DATA_MIRROR")
                })?;
        }
        Ok(missing.iter().map(|(name, _)| folder.join(name)).collect())
    }

    fn weights(&self, model: &Pretrained, monitor: &dyn Monitor) -> Result<PathBuf> {
        let Pretrained {
            repository,
            revision,
            checksum,
        } = *model;
        let folder = self
            .cache
            .join("models")
            .join(repository.rsplit('/').next().unwrap_or(repository));
        let path = folder.join(WEIGHTS_FILE);
        if path.is_file() {
            checksum.verify(&path)?;
        } else {
            let url = format!(
                "{}/{repository}/resolve/{revision}/{WEIGHTS_FILE}",
                self.model_endpoint.trim_end_matches('/')
            );
            let downloaded = self.client.download(&url, checksum, &path, monitor);
            downloaded
                .map_err(|error| with_manual_steps(error, vec![url], &folder, "HF_ENDPOINT"))?;
        }
        Ok(path)
    }
}

fn with_manual_steps(
    error: Error,
    urls: Vec<String>,
    folder: &Path,
    mirror_variable: &str,
) -> Error {
    if error.kind() == ErrorKind::Interrupted {
        return error;
    }
    let folder = folder.display();
    let urls = urls.join("\n  ");
    let cure = format!(
        "Try again, set {mirror_variable} to a mirror, or fetch these yourself and put them in"
    );
    let message = format!("{error}\n{cure} {folder}:\n  {urls}");
    Error::new(error.kind(), message).caused_by(error)
}
