//! The loss that the settings ask for.

use super::{LossKind, Settings};
use crate::Result;
use crate::stats::loss::{KlLoss, Loss};

/// Returns the loss, and the settings that describe it, with its defaults filled in.
pub(super) fn choose(given: &Settings, default_kl_cap: f64) -> Result<(Loss, Settings)> {
    let kind = given.loss.unwrap_or(LossKind::Kl);
    let named = Settings {
        loss: Some(kind),
        ..Settings::default()
    };
    Ok(match kind {
        LossKind::Kl => {
            let loss = KlLoss {
                power: given.kl_power.unwrap_or(-1.0),
                shrinkage: given.kl_shrinkage,
                cap: given.kl_cap.or(Some(default_kl_cap)),
                image_weight: given.kl_image_weight.unwrap_or(0.0),
            };
            loss.validate()?;
            let settings = Settings {
                kl_power: Some(loss.power),
                kl_cap: loss.cap,
                kl_image_weight: Some(loss.image_weight),
                ..named
            };
            (Loss::Kl(loss), settings)
        }
        LossKind::DeepLda => {
            let margin = given.margin.unwrap_or(1.0);
            (
                Loss::DeepLda { margin },
                Settings {
                    margin: Some(margin),
                    ..named
                },
            )
        }
        LossKind::Softmax => {
            let smoothing = given.label_smoothing.unwrap_or(0.5);
            (
                Loss::Softmax { smoothing },
                Settings {
                    label_smoothing: Some(smoothing),
                    ..named
                },
            )
        }
        LossKind::Contrastive => {
            let margin = given.margin.unwrap_or(0.5);
            (
                Loss::Contrastive { margin },
                Settings {
                    margin: Some(margin),
                    ..named
                },
            )
        }
        LossKind::Triplet => {
            let margin = given.margin.unwrap_or(0.1);
            (
                Loss::Triplet { margin },
                Settings {
                    margin: Some(margin),
                    ..named
                },
            )
        }
        LossKind::SupCon => {
            let temperature = given.temperature.unwrap_or(0.1);
            (
                Loss::SupCon { temperature },
                Settings {
                    temperature: Some(temperature),
                    ..named
                },
            )
        }
    })
}
