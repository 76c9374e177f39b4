//! The paper's best settings for each of its data sets.

use super::{Augment, Dropout, OptimizerKind, Preset, Settings};

impl Preset {
    /// The paper gives the network, rate, dropout and batch. We pin the optimiser, the epochs and the
    /// augmentation.
    pub(super) fn settings(self) -> Settings {
        let (lr, dropout, batch_size, epochs) = match self {
            Self::Mnist => (0.01, 0.3, 500, 20),
            Self::Cifar10 => (0.01, 0.05, 500, 20),
            Self::Stl10 => (0.003, 0.1, 200, 100),
        };
        Settings {
            arch: Some(self.to_string()),
            optimizer: Some(OptimizerKind::Sgd),
            lr: Some(lr),
            dropout: Some(Dropout::Rate(dropout)),
            batch_size: Some(batch_size),
            epochs: Some(epochs),
            augment: Some(Augment {
                shifts: true,
                flips: self != Self::Mnist,
                ..Augment::default()
            }),
            mirror_view: Some(false),
            kl_image_weight: Some(0.0),
            softmax_weight: Some(0.0),
            ..Settings::default()
        }
    }
}
