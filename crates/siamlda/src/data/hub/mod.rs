//! Named data sets and pretrained weights: where they come from, and the cache that keeps them.

mod archive;
mod catalogue;
mod checksum;
mod download;
mod environment;
mod failure;
mod hugging_face;
mod partial;
mod proxy;
mod request;
#[cfg(test)]
mod test_server;
#[cfg(test)]
mod tests;

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, ErrorKind, Monitor, Result};
use catalogue::{DATASETS, Dataset};
pub(crate) use catalogue::{DINOV2_SMALL, MOBILENETV4_SMALL, Pretrained, RESNET18};
use download::{Client, Source};
use environment::Environment;
use hugging_face::HuggingFace;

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
    hugging_face: HuggingFace,
    client: Client,
}

impl Hub {
    fn from_env() -> Self {
        Self::new(cache_dir(), &Environment::of_process())
    }

    fn new(cache: PathBuf, environment: &Environment) -> Self {
        Self {
            cache,
            data_mirror: environment.text("SIAMLDA_DATA_MIRROR"),
            hugging_face: HuggingFace::new(environment),
            client: Client::new(environment),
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
        let base = self.data_mirror.as_deref().unwrap_or(dataset.base_url);
        let base = base.replace("{name}", dataset.name);
        let url = |name: &str| format!("{}/{name}", base.trim_end_matches('/'));
        let mut missing = dataset.files.to_vec();
        missing.retain(|(name, _)| !folder.join(name).is_file());
        for (index, &(name, checksum)) in missing.iter().enumerate() {
            let source = Source {
                url: &url(name),
                checksum,
                token: None,
            };
            if let Err(error) = self.client.download(&source, &folder.join(name), monitor) {
                let urls: Vec<_> = missing[index..].iter().map(|(name, _)| url(name)).collect();
                let cure = "Try again, set SIAMLDA_DATA_MIRROR to a mirror";
                return Err(with_manual_steps(error, cure, &urls, folder));
            }
        }
        Ok(missing.iter().map(|(name, _)| folder.join(name)).collect())
    }

    /// Looks in our cache, then in Hugging Face's, and only then on the network.
    fn weights(&self, model: &Pretrained, monitor: &dyn Monitor) -> Result<PathBuf> {
        let name = model.repository.rsplit('/').next().unwrap_or_default();
        let folder = self.cache.join("models").join(name);
        let path = folder.join(WEIGHTS_FILE);
        if path.is_file() {
            model.checksum.verify(&path)?;
            return Ok(path);
        }
        if let Some(path) = self.hugging_face.cached_weights(model) {
            return Ok(path);
        }

        let url = self.hugging_face.url(model);
        if self.hugging_face.is_offline {
            let reason = format!(
                "{} is in no cache, and HF_HUB_OFFLINE is set",
                model.repository
            );
            let error = Error::new(ErrorKind::Io, reason);
            return Err(with_manual_steps(error, "Unset it", &[url], &folder));
        }
        let source = Source {
            url: &url,
            checksum: model.checksum,
            token: self.hugging_face.token.as_deref(),
        };
        if let Err(error) = self.client.download(&source, &path, monitor) {
            let cure = "Try again, set HF_ENDPOINT to a mirror";
            return Err(with_manual_steps(error, cure, &[url], &folder));
        }
        Ok(path)
    }
}

/// Adds `cure` to a failure, and then how to do without the network.
fn with_manual_steps(error: Error, cure: &str, urls: &[String], folder: &Path) -> Error {
    if error.kind() == ErrorKind::Interrupted {
        return error;
    }
    let message = format!(
        "{error}\n{cure}, or fetch these yourself and put them in {}:\n  {}",
        folder.display(),
        urls.join("\n  ")
    );
    Error::new(error.kind(), message).caused_by(error)
}
