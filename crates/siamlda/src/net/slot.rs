//! Where each tensor lies in the one flat array of a network's weights. Gradients and the
//! optimiser's moments have the same layout.

use std::ops::Range;

use serde::Serialize;

/// How the optimiser treats a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    /// A convolution's filters.
    Filter,
    /// A linear layer's matrix.
    Linear,
    /// Biases and batch norm's gains.
    Vector,
    /// Batch norm's statistics and whitening filters.
    Fixed,
}

/// A tensor's values before training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initial {
    Zeros,
    Ones,
    Random,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Slot {
    /// Its name in a model file.
    pub name: String,
    pub shape: Vec<usize>,
    pub role: Role,
    #[serde(skip)]
    pub initial: Initial,
    #[serde(skip)]
    start: usize,
}

impl Slot {
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.shape.iter().product::<usize>()
    }

    pub(crate) fn of<'a>(&self, flat: &'a [f32]) -> &'a [f32] {
        &flat[self.range()]
    }

    pub(crate) fn of_mut<'a>(&self, flat: &'a mut [f32]) -> &'a mut [f32] {
        &mut flat[self.range()]
    }

    /// The tensor as a matrix from inputs to outputs: (rows, columns).
    pub(crate) fn matrix(&self) -> (usize, usize) {
        let outputs = self.shape.last().copied().unwrap_or(1);
        (self.range().len() / outputs, outputs)
    }
}

/// Hands out slots one after another. Checkpoints store the flat array, so their order is part of
/// the format.
#[derive(Default)]
pub(super) struct Slots {
    /// It saturates, since shapes come from files and are checked only afterwards.
    pub used: usize,
}

impl Slots {
    pub(super) fn add(
        &mut self,
        name: String,
        shape: &[usize],
        role: Role,
        initial: Initial,
    ) -> Slot {
        let start = self.used;
        self.used = start.saturating_add(saturating_product(shape));
        Slot {
            name,
            shape: shape.to_vec(),
            role,
            initial,
            start,
        }
    }
}

pub(super) fn saturating_product(shape: &[usize]) -> usize {
    shape.iter().copied().fold(1, usize::saturating_mul)
}
