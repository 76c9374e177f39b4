//! Named data sets and pretrained weights: where they come from, and the cache that keeps them.

mod archive;
mod catalogue;
mod checksum;
mod download;
mod failure;
mod hugging_face;
mod progress;
#[cfg(test)]
mod test_server;
#[cfg(test)]
mod tests;

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::Proxy;

use crate::base::error::ensure;
use crate::{Error, ErrorKind, Monitor, Result};
pub(super) use catalogue::{BENCHMARKS, Benchmark};
pub(crate) use catalogue::{DINOV2_BASE, DINOV2_SMALL, MOBILENETV4_SMALL, Pretrained, RESNET18};
use checksum::Checksum::Md5;
use download::{Client, RemoteFile};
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

/// The folder with a benchmark's own files, which are downloaded unless they are there already.
pub(super) fn dataset(dataset: &Benchmark, monitor: &dyn Monitor) -> Result<PathBuf> {
    Hub::from_env().dataset(dataset, monitor)
}

/// The safetensors file of a pretrained network, which is downloaded unless it is in the cache
/// already.
pub(crate) fn weights(model: &Pretrained, monitor: &dyn Monitor) -> Result<PathBuf> {
    Hub::from_env().weights(model, monitor)
}

/// Gives the value of an environment variable, unless it is empty.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Everything that the environment decides, read once so that tests can decide it otherwise.
struct Hub {
    cache: PathBuf,
    data_mirror: Option<String>,
    hugging_face: HuggingFace,
    client: Client,
}

impl Hub {
    fn from_env() -> Self {
        // A token that was read from a file may end in a line break.
        let variable = |name: &str| {
            let value = env::var(name).ok()?.trim().to_owned();
            (!value.is_empty()).then_some(value)
        };
        Self::new(cache_dir(), &variable, Proxy::try_from_env())
    }

    fn new(cache: PathBuf, variable: Variables, proxy: Option<Proxy>) -> Self {
        Self {
            cache,
            data_mirror: variable("SIAMLDA_DATA_MIRROR"),
            hugging_face: HuggingFace::new(variable),
            client: Client {
                proxy: check_proxies(variable).map(|()| proxy),
                timeout: Duration::from_secs(20),
                first_pause: Duration::from_millis(500),
            },
        }
    }

    fn dataset(&self, dataset: &Benchmark, monitor: &dyn Monitor) -> Result<PathBuf> {
        let folder = self.cache.join(dataset.name);
        let Some(archive) = &dataset.archive else {
            self.download_missing(dataset, &folder, monitor)?;
            return Ok(folder);
        };
        let is_complete =
            |folder: &Path| archive.members.iter().all(|it| folder.join(it).is_file());
        // Someone who unpacks the archive by hand gets its inner folder.
        for unpacked in [folder.clone(), folder.join(archive.inner_folder)] {
            if is_complete(&unpacked) {
                return Ok(unpacked);
            }
        }
        let path = folder.join(dataset.files[0]);
        let is_the_users = path.is_file();
        if is_the_users {
            Md5(dataset.md5[0]).verify(&path)?;
        }
        self.download_missing(dataset, &folder, monitor)?;
        archive::unpack(&path, archive.members, &folder, monitor)?;
        if !is_the_users {
            // An archive that stays behind only wastes space.
            let _ = fs::remove_file(path);
        }
        Ok(folder)
    }

    /// Downloads those of the data set's files that `folder` lacks.
    fn download_missing(
        &self,
        dataset: &Benchmark,
        folder: &Path,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let base = self.data_mirror.as_deref().unwrap_or(dataset.base_url);
        let base = base.replace("{name}", dataset.name);
        let url = |name: &str| format!("{}/{name}", base.trim_end_matches('/'));
        let mut missing = Vec::from_iter(dataset.files.iter().zip(dataset.md5));
        missing.retain(|(name, _)| !folder.join(name).is_file());
        for (index, &(name, md5)) in missing.iter().enumerate() {
            let remote = RemoteFile {
                url: &url(name),
                checksum: Md5(md5),
                token: None,
            };
            if let Err(error) = self.client.download(&remote, &folder.join(name), monitor) {
                let urls: Vec<_> = missing[index..].iter().map(|(name, _)| url(name)).collect();
                let cure = "Try again, set SIAMLDA_DATA_MIRROR to a mirror";
                return Err(with_manual_steps(error, cure, &urls, folder));
            }
        }
        Ok(())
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
            let reason = format!("{name} is in no cache, and HF_HUB_OFFLINE is set");
            let error = Error::new(ErrorKind::Download, reason);
            return Err(with_manual_steps(error, "Unset it", &[url], &folder));
        }
        monitor.note(format!("the licence of {name}: {}", model.licence));
        let remote = RemoteFile {
            url: &url,
            checksum: model.checksum,
            token: self.hugging_face.token.as_deref(),
        };
        if let Err(error) = self.client.download(&remote, &path, monitor) {
            let cure = "Try again, set HF_ENDPOINT to a mirror";
            return Err(with_manual_steps(error, cure, &[url], &folder));
        }
        Ok(path)
    }
}

/// ureq passes over a proxy's address that it cannot parse, and would then connect directly.
fn check_proxies(variable: Variables) -> Result<()> {
    for name in ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"] {
        let address = variable(name).or_else(|| variable(&name.to_lowercase()));
        // The address may hold a password, so the message leaves it out.
        ensure!(
            address.is_none_or(|address| Proxy::new(&address).is_ok()),
            Download: "{name} is not a proxy's address; write it as http://HOST:PORT"
        );
    }
    Ok(())
}

/// Adds `cure` to a failed download, and then how to do without the network.
fn with_manual_steps(error: Error, cure: &str, urls: &[String], folder: &Path) -> Error {
    match error.kind() {
        ErrorKind::Download => {}
        ErrorKind::Io => return error.followed_by("SIAMLDA_CACHE can name another folder"),
        _ => return error,
    }
    let message = format!(
        "{error}\n{cure}, or fetch these yourself and put them in {}:\n  {}",
        folder.display(),
        urls.join("\n  ")
    );
    Error::new(error.kind(), message).caused_by(error)
}
