//! What a run will train: one split, and a candidate for each branch that the model may get.

mod candidates;
mod method;
mod profile;
mod size;

use std::sync::Arc;

pub(super) use self::method::Method;
pub(crate) use self::profile::DataProfile;
use super::settings::AUTO;
use super::{Settings, Splits};
use crate::Result;
use crate::base::error::ensure;
use crate::net::Runtime;

/// `train`, `cv`, `audit` and `sweep` all carry out plans. One network is a plan of one candidate.
#[derive(Clone)]
pub(crate) struct Plan {
    /// Of the whole run. Planning with them again gives this plan.
    pub settings: Settings,
    pub splits: Arc<Splits>,
    pub candidates: Vec<Candidate>,
}

/// One network to train.
#[derive(Clone)]
pub(crate) struct Candidate {
    /// Its own, and those of the whole run that hold for it.
    pub settings: Settings,
    pub(super) method: Method,
}

impl Plan {
    /// Chooses the methods, and opens the pretrained networks that they need. `given` has its
    /// preset, and is valid.
    pub(crate) fn new(given: Settings, splits: Splits, runtime: &Runtime) -> Result<Self> {
        let Some(listed) = candidates::choose(&given, &splits, runtime)? else {
            let backbone = given.backbone.clone().filter(|name| name != AUTO);
            return Self::of_one_network(Settings { backbone, ..given }, splits, runtime);
        };
        let shared = Settings {
            backbone: None,
            time: None,
            candidates: None,
            ..given.clone()
        };
        let open = |own: &Settings| {
            let settings = own.clone().or(&shared).with_preset();
            Candidate::open(settings, &splits, runtime)
        };
        Ok(Self {
            candidates: listed.iter().map(open).collect::<Result<_>>()?,
            settings: Settings {
                backbone: Some(AUTO.into()),
                val_fraction: splits.held_out_share,
                seed: given.seed.or(Some(0)),
                candidates: Some(listed),
                ..given
            },
            splits: Arc::new(splits),
        })
    }

    /// Unless `given` names a pretrained network, it trains from scratch.
    pub(crate) fn of_one_network(
        given: Settings,
        splits: Splits,
        runtime: &Runtime,
    ) -> Result<Self> {
        ensure!(
            !given.asks_for_auto() && given.candidates.is_none(),
            Setting: "`backbone=auto` trains several networks, and this command trains one; name a \
             backbone, or give `backbone=none`"
        );
        Ok(Self {
            candidates: vec![Candidate::open(given.clone(), &splits, runtime)?],
            settings: given,
            splits: Arc::new(splits),
        })
    }

    /// The same candidates on other images. They share their pretrained networks with these.
    pub(crate) fn on(&self, splits: Splits) -> Self {
        Self {
            splits: Arc::new(splits),
            ..self.clone()
        }
    }

    /// The run's settings, with the `resolved` ones of its first few candidates.
    pub(crate) fn settings_with(&self, resolved: &[&Settings]) -> Settings {
        let mut settings = self.settings.clone();
        let Some(listed) = &mut settings.candidates else {
            return resolved[0].clone();
        };
        for (own, &resolved) in listed.iter_mut().zip(resolved) {
            own.clone_from(resolved);
        }
        settings
    }
}

impl Candidate {
    fn open(settings: Settings, splits: &Splits, runtime: &Runtime) -> Result<Self> {
        Ok(Self {
            method: Method::open(&settings, splits, runtime)?,
            settings,
        })
    }
}

impl Settings {
    /// The method of one candidate in words, such as `dinov2-small frozen at 154x154`.
    pub(crate) fn method_in_words(&self) -> String {
        let method = match (self.fine_tuned_backbone(), self.frozen_backbone()) {
            _ if self.init.is_some() => {
                let number = self.init_branch.unwrap_or(1);
                format!("branch {number} of the earlier model")
            }
            (Some(name), _) => format!("{name} fine-tuned"),
            (_, Some(name)) => format!("{name} frozen"),
            _ if self.ask_for_closed_form() => "the closed-form LDA".into(),
            _ => "a network from scratch".into(),
        };
        match self.img_size {
            Some(size) => format!("{method} at {size}"),
            None => method,
        }
    }
}
