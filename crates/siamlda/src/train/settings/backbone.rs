//! What `backbone`, `fine_tune` and `init` ask for together.

use super::{Settings, network};
use crate::Result;
use crate::base::error::ensure;

/// As a backbone: try several methods, and keep the best.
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
        let names_arch = self
            .arch
            .as_deref()
            .is_some_and(|arch| arch != network::AUTO);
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
            candidate.validate()?;
        }
        ensure!(
            self.candidates.as_ref().is_none_or(|all| !all.is_empty()),
            "the list of candidates is empty"
        );
        Ok(())
    }
}
