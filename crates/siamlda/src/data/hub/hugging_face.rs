//! The Hugging Face Hub, set up by the same variables as its own client, `huggingface_hub`.

use std::fs;
use std::path::PathBuf;

use super::environment::Environment;
use super::{Pretrained, WEIGHTS_FILE};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// What `huggingface_hub` takes for true, in any case.
const TRUE: [&str; 4] = ["1", "ON", "YES", "TRUE"];

pub(super) struct HuggingFace {
    endpoint: String,
    pub(super) token: Option<String>,
    pub(super) is_offline: bool,
    /// Where `huggingface_hub` keeps its downloads. We only read it.
    cache: Option<PathBuf>,
}

impl HuggingFace {
    pub(super) fn new(environment: &Environment) -> Self {
        let endpoint = environment.text("HF_ENDPOINT");
        let offline = environment.text("HF_HUB_OFFLINE").unwrap_or_default();
        Self {
            endpoint: endpoint.unwrap_or_else(|| DEFAULT_ENDPOINT.into()),
            token: environment.text("HF_TOKEN"),
            is_offline: TRUE.contains(&offline.to_uppercase().as_str()),
            cache: cache_folder(environment),
        }
    }

    pub(super) fn url(&self, model: &Pretrained) -> String {
        format!(
            "{}/{}/resolve/{}/{WEIGHTS_FILE}",
            self.endpoint.trim_end_matches('/'),
            model.repository,
            model.revision
        )
    }

    /// The model's weights, if transformers or timm has downloaded them.
    ///
    /// Those libraries take the latest commit rather than ours, and most commits leave the weights
    /// alone. So the checksum decides, not the commit.
    pub(super) fn cached_weights(&self, model: &Pretrained) -> Option<PathBuf> {
        let repository = format!("models--{}", model.repository.replace('/', "--"));
        let snapshots = self.cache.as_ref()?.join(repository).join("snapshots");
        let commits = fs::read_dir(snapshots).ok()?.flatten();
        commits
            .map(|commit| commit.path().join(WEIGHTS_FILE))
            .find(|path| matches!(model.checksum.mismatch(path), Ok(None)))
    }
}

fn cache_folder(environment: &Environment) -> Option<PathBuf> {
    let inside = |variable, rest| Some(environment.path(variable)?.join(rest));
    // `huggingface_hub` uses ~/.cache on macOS and Windows too.
    let folder = environment
        .path("HF_HUB_CACHE")
        .or_else(|| environment.path("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| inside("HF_HOME", "hub"))
        .or_else(|| inside("XDG_CACHE_HOME", "huggingface/hub"))
        .unwrap_or_else(|| "~/.cache/huggingface/hub".into());
    match folder.strip_prefix("~") {
        Ok(rest) => Some(environment.path("HOME").or_else(dirs::home_dir)?.join(rest)),
        Err(_) => Some(folder),
    }
}
