//! The Hugging Face Hub, set up by the same variables as its own client, `huggingface_hub`.

use std::fs;
use std::path::PathBuf;

use super::{Pretrained, Variables, WEIGHTS_FILE};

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
    pub(super) fn new(variable: Variables) -> Self {
        let endpoint = variable("HF_ENDPOINT");
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default();
        Self {
            endpoint: endpoint.unwrap_or_else(|| DEFAULT_ENDPOINT.into()),
            token: variable("HF_TOKEN"),
            is_offline: TRUE.contains(&offline.to_uppercase().as_str()),
            cache: cache_folder(variable),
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

fn cache_folder(variable: Variables) -> Option<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from);
    // `huggingface_hub` uses ~/.cache on macOS and Windows too.
    let folder = path("HF_HUB_CACHE")
        .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
        .or_else(|| Some(path("HF_HOME")?.join("hub")))
        .or_else(|| Some(path("XDG_CACHE_HOME")?.join("huggingface/hub")))
        .unwrap_or_else(|| "~/.cache/huggingface/hub".into());
    match folder.strip_prefix("~") {
        Ok(rest) => Some(path("HOME").or_else(dirs::home_dir)?.join(rest)),
        Err(_) => Some(folder),
    }
}
