//! What a run will train: one split, and a candidate for each branch that the model may get.

mod candidates;
mod method;
mod profile;
mod size;

use std::sync::Arc;

pub(super) use self::candidates::{BACKBONE, PATCH};
pub(super) use self::method::{Inputs, Method};
pub(crate) use self::profile::DataProfile;
use super::patches::TokenStore;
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
            patches: None,
            time: None,
            candidates: None,
            ..given.clone()
        };
        let each = listed
            .iter()
            .map(|own| own.clone().or(&shared).with_preset());
        let (candidates, splits) = open(each.collect(), &splits, runtime)?;
        Ok(Self {
            candidates,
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
        let (candidates, splits) = open(vec![given.clone()], &splits, runtime)?;
        Ok(Self {
            candidates,
            settings: given,
            splits: Arc::new(splits),
        })
    }

    /// The same candidates on other images. They share their pretrained networks with these.
    pub(crate) fn on(&self, splits: Splits) -> Result<Self> {
        Ok(Self {
            splits: Arc::new(splits.framed_like(&self.splits.train)?),
            ..self.clone()
        })
    }

    pub(super) fn has_patches(&self) -> bool {
        let learns_on_patches = |each: &Candidate| matches!(each.method, Method::Patches(_));
        self.candidates.iter().any(learns_on_patches)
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

/// A candidate for each of the settings, and the splits in a frame that serves them all.
fn open(
    each: Vec<Settings>,
    splits: &Splits,
    runtime: &Runtime,
) -> Result<(Vec<Candidate>, Splits)> {
    // Opening a pretrained network reads the images, so they get their frame first. It grows
    // afterwards if a network turns out to need more.
    let asked_sizes: Vec<_> = each.iter().filter_map(|own| own.img_size).collect();
    let splits = splits.framed(&asked_sizes)?;
    let methods = each.iter().map(|own| Method::open(own, &splits, runtime));
    let methods: Vec<Method> = methods.collect::<Result<_>>()?;
    let mut splits = splits.framed(&Vec::from_iter(methods.iter().map(Method::input_size)))?;
    let classes = splits.train.classes().len();
    let mut stretches = false;
    for (settings, method) in each.iter().zip(&methods) {
        stretches |= method.backbone_for_patches(settings, classes)?.is_some();
    }
    // Padding would spend patches on nothing, and leave a small defect fewer.
    if stretches {
        splits = splits.framed_like(&splits.train.stretched()?)?;
    }
    let mut candidates = Vec::new();
    for (settings, method) in each.into_iter().zip(methods) {
        let mut method = method.reading(&splits.train);
        if let Some(frozen) = method.backbone_for_patches(&settings, classes)? {
            method = Method::Patches(Arc::new(TokenStore::new(frozen)?));
        }
        candidates.push(Candidate { settings, method });
    }
    Ok((candidates, splits))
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
            (_, Some(name)) if self.patches == Some(true) => format!("{name} on patches"),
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
