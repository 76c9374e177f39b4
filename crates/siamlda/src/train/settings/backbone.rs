//! What `backbone`, `fine_tune` and `init` ask for together.

use std::path::PathBuf;

use super::{LossKind, Settings};
use crate::Result;
use crate::base::error::ensure;
use crate::base::files;
use crate::data::image::stable_hash;
use crate::model::MODEL_FILE;
use crate::train::recipe::network::CLOSED_FORM;

/// As a backbone or a network: chosen from the data.
pub(crate) const AUTO: &str = "auto";
/// As a backbone: train from scratch.
pub(crate) const NONE: &str = "none";
/// What `fine_tune` trains if no backbone is named.
const USUAL_TO_FINE_TUNE: &str = "mobilenetv4-small";

impl Settings {
    fn named_backbone(&self) -> Option<&str> {
        let name = self.backbone.as_deref()?;
        (![AUTO, NONE].contains(&name)).then_some(name)
    }

    pub(crate) fn frozen_backbone(&self) -> Option<&str> {
        self.named_backbone()
            .filter(|_| self.fine_tune != Some(true))
    }

    pub(crate) fn fine_tuned_backbone(&self) -> Option<&str> {
        let name = self.named_backbone().unwrap_or(USUAL_TO_FINE_TUNE);
        (self.fine_tune == Some(true)).then_some(name)
    }

    pub(crate) fn asks_for_auto(&self) -> bool {
        self.backbone.as_deref() == Some(AUTO)
    }

    pub(crate) fn ask_for_closed_form(&self) -> bool {
        self.arch.as_deref() == Some(CLOSED_FORM) || self.patches == Some(true)
    }

    /// Whether they leave a frozen backbone's head to us.
    pub(crate) fn leave_the_head_open(&self) -> bool {
        let has_usual_loss = self.loss.is_none_or(|loss| loss == LossKind::Kl);
        has_usual_loss && !self.tune_one_network() && !self.has_length()
    }

    /// Whether the user has named no method, and tuned none.
    pub(crate) fn leave_the_method_open(&self) -> bool {
        self.backbone.is_none() && self.fine_tune != Some(true) && !self.tune_one_network()
    }

    /// The files that they name, as far as those may be files.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<PathBuf> = self.arch.iter().map(PathBuf::from).collect();
        files.extend(self.weight_files());
        files
    }

    /// The files of the weights that training starts from. Each is a file, or a folder with one.
    fn weight_files(&self) -> Vec<PathBuf> {
        let named = self.backbone.iter().chain(&self.init).map(PathBuf::from);
        named
            .flat_map(|path| [path.join(MODEL_FILE), path])
            .collect()
    }

    /// Changes if the content of those files does.
    pub(crate) fn hash_of_weight_files(&self) -> Result<u64> {
        let paths = self.weight_files();
        let contents = paths.iter().filter(|path| path.is_file());
        let contents: Vec<Vec<u8>> = contents
            .map(|path| files::read(path))
            .collect::<Result<_>>()?;
        Ok(stable_hash(&Vec::from_iter(
            contents.iter().map(Vec::as_slice),
        )))
    }

    /// Whether they tune the training of one network, in ways that would not suit another.
    pub(crate) fn tune_one_network(&self) -> bool {
        self.arch.is_some()
            || self.network.is_some()
            || self.optimizer.is_some()
            || self.lr.is_some()
            || self.head_lr.is_some()
            || self.weight_decay.is_some()
            || self.dropout.is_some()
            || self.refit_steps.is_some_and(|steps| steps > 0)
    }

    /// Those that decide which images a network reads, and in what form.
    pub(crate) fn of_the_inputs(&self) -> Self {
        Self {
            arch: self.arch.clone(),
            network: self.network.clone(),
            backbone: self.backbone.clone(),
            fine_tune: self.fine_tune,
            several_depths: self.several_depths,
            patches: Some(self.patches.unwrap_or(self.leave_the_head_open())),
            init_branch: self.init_branch,
            img_size: self.img_size,
            seed: self.seed,
            ..self.of_the_split()
        }
    }

    fn of_the_split(&self) -> Self {
        Self {
            val_fraction: self.val_fraction,
            val_classes: self.val_classes,
            init: self.init.clone(),
            ..Self::default()
        }
    }

    pub(super) fn check_backbone(&self) -> Result<()> {
        ensure!(
            self.init.is_some() || self.init_branch.is_none(),
            "init_branch needs the model that has the branch; give `init=`"
        );
        let is_pretrained = self.named_backbone().is_some() || self.fine_tune == Some(true);
        ensure!(
            self.init.is_none() || !is_pretrained,
            "`init=` brings its own networks; drop `backbone=` and `fine_tune=True`"
        );
        let names_arch = self.arch.as_deref().is_some_and(|arch| arch != AUTO);
        let has_weights = self.init.is_some() || self.fine_tune == Some(true);
        ensure!(
            !(has_weights && names_arch),
            "the weights that training starts from decide the network; drop `arch=` and `preset=`"
        );
        ensure!(
            self.fine_tune != Some(true)
                || self.backbone.is_none()
                || self.named_backbone().is_some(),
            "`fine_tune=True` needs one pretrained network, such as `backbone={USUAL_TO_FINE_TUNE}`"
        );
        ensure!(
            !self.asks_for_auto() || !self.tune_one_network(),
            "`backbone=auto` chooses its own networks, optimisers, rates, dropout and refit; leave \
             those settings out, or give `backbone=none`"
        );
        for candidate in self.candidates.iter().flatten() {
            ensure!(
                candidate.candidates.is_none() && !candidate.asks_for_auto(),
                "a candidate is one network, and cannot have candidates of its own"
            );
            ensure!(
                candidate.of_the_split().first_not_in(self).is_none(),
                "the candidates share one split; give val_fraction, val_classes and init for the \
                 whole run, and not for a candidate"
            );
            // The run's own settings hold for it too.
            let init = self.init.clone();
            Self {
                init,
                ..candidate.clone()
            }
            .validate()?;
        }
        ensure!(
            self.candidates.as_ref().is_none_or(|all| !all.is_empty()),
            "the list of candidates is empty"
        );
        Ok(())
    }
}
