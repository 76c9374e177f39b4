//! The loss that the settings ask for.

use crate::Result;
use crate::stats::loss::{KlLoss, Loss, LossKind};
use crate::train::Settings;

/// Returns the loss, and the settings that describe it, with its defaults filled in.
pub(in crate::train) fn choose(given: &Settings, default_kl_cap: f64) -> Result<(Loss, Settings)> {
    let kind = given.loss.unwrap_or(LossKind::Kl);
    let mut settings = Settings {
        loss: Some(kind),
        ..Settings::default()
    };
    let loss = match kind {
        LossKind::Kl => {
            let loss = KlLoss {
                power: given.kl_power.unwrap_or(-1.0),
                shrinkage: given.kl_shrinkage,
                cap: given.kl_cap.or(Some(default_kl_cap)),
                image_weight: given.kl_image_weight.unwrap_or(0.0),
            };
            loss.validate()?;
            settings.kl_power = Some(loss.power);
            settings.kl_cap = loss.cap;
            settings.kl_image_weight = Some(loss.image_weight);
            Loss::Kl(loss)
        }
        LossKind::DeepLda => {
            let margin = given.margin.unwrap_or(1.0);
            settings.margin = Some(margin);
            Loss::DeepLda { margin }
        }
        LossKind::Softmax => {
            let smoothing = given.label_smoothing.unwrap_or(0.5);
            settings.label_smoothing = Some(smoothing);
            Loss::Softmax { smoothing }
        }
        LossKind::Contrastive => {
            let margin = given.margin.unwrap_or(0.5);
            settings.margin = Some(margin);
            Loss::Contrastive { margin }
        }
        LossKind::Triplet => {
            let margin = given.margin.unwrap_or(0.1);
            settings.margin = Some(margin);
            Loss::Triplet { margin }
        }
        LossKind::SupCon => {
            let temperature = given.temperature.unwrap_or(0.1);
            settings.temperature = Some(temperature);
            Loss::SupCon { temperature }
        }
    };
    Ok((loss, settings))
}
