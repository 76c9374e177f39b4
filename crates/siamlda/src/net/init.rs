//! The weights that training starts from.

use std::collections::HashMap;

use siamlda_linalg::Matrix;

use super::slot::{Initial, Slot};
use super::{Network, Node};
use crate::base::rng::Rng;

/// The middle of a 3×3 filter, counted along its rows.
const CENTRE_TAP: usize = 4;
/// The taps of a 3×3 filter that hold a 2×2 patch: the centre, and those right of and below it.
const PATCH_TAPS: [usize; 4] = [4, 5, 7, 8];
/// A component with less of the largest variance than this, as grey images stored in colour have,
/// would only amplify rounding.
const LEAST_VARIANCE: f64 = 1e-7;

impl Network {
    /// Small uniform weights. With `identity`, each convolution of a chain after the first starts by
    /// passing its input channels through, so that a deep network begins as a shallow one.
    pub(crate) fn initialise(&mut self, seed: u64, identity: bool) {
        let mut weights = vec![0.0; self.weight_count()];
        for slot in self.slots().filter(|slot| slot.initial == Initial::Ones) {
            slot.of_mut(&mut weights).fill(1.0);
        }
        let random = self.slots().filter(|slot| slot.initial == Initial::Random);
        for (index, slot) in random.enumerate() {
            let mut rng = Rng::new(seed, "weights").at(index);
            let fan_in = slot.matrix().0;
            let limit = (fan_in as f32).sqrt().recip();
            slot.of_mut(&mut weights).fill_with(|| rng.within(limit));
        }
        if identity && self.architecture.body.is_none() {
            for (_, conv) in self.convs().skip(1) {
                copy_inputs_to_outputs(&conv.filter, &mut weights);
            }
        }
        self.weights = weights;
    }

    /// Takes each tensor that `earlier` has under the same name and shape, except those of the last
    /// layer, which belong to its classes.
    pub(crate) fn inherit(&mut self, earlier: &Self) {
        let before_last = &earlier.nodes[..earlier.nodes.len() - 1];
        let known: HashMap<&str, &Slot> = before_last
            .iter()
            .flat_map(Node::slots)
            .map(|slot| (slot.name.as_str(), slot))
            .collect();
        for slot in self.nodes.iter().flat_map(Node::slots) {
            if let Some(old) = known.get(slot.name.as_str())
                && old.shape == slot.shape
            {
                slot.of_mut(&mut self.weights)
                    .copy_from_slice(old.of(&earlier.weights));
            }
        }
    }

    /// Sets the first filters to the principal components of the 2×2 patches in `images`, each
    /// with both signs. The batch norm after them supplies the scaling.
    pub(crate) fn fit_whitening(&mut self, images: &[f32]) {
        let [height, width, channels] = self.input;
        let slot = match self.convs().next() {
            Some((_, first)) if height >= 2 && width >= 2 => first.filter.clone(),
            _ => return,
        };
        let patches = patches(images, self.input);
        // If the pixels are not finite the random filters stay, and the first step reports it.
        let Some((variances, components)) = patches.transpose_mul(&patches).symmetric_eigen()
        else {
            return;
        };
        let is_useful = |variance: &&f64| **variance > LEAST_VARIANCE * variances[0];
        let useful = variances.iter().take_while(is_useful).count();

        let (rows, outputs) = slot.matrix();
        let filter = slot.of_mut(&mut self.weights);
        for output in 0..outputs.min(2 * useful) {
            for row in 0..rows {
                filter[row * outputs + output] = 0.0;
            }
            let sign = if output % 2 == 0 { 1.0 } else { -1.0 };
            for (at, value) in components.row(output / 2).iter().enumerate() {
                let row = PATCH_TAPS[at / channels] * channels + at % channels;
                filter[row * outputs + output] = sign * *value as f32;
            }
        }
    }
}

/// Makes output `i` a copy of input `i`. Outputs beyond the number of inputs keep their filters.
fn copy_inputs_to_outputs(filter: &Slot, weights: &mut [f32]) {
    let inputs = filter.shape[2];
    let outputs = filter.shape[3];
    for (row, taps) in filter.of_mut(weights).chunks_mut(outputs).enumerate() {
        for (output, tap) in taps.iter_mut().enumerate().take(inputs) {
            *tap = f32::from(row == CENTRE_TAP * inputs + output);
        }
    }
}

/// A row of `[y][x][channel]` for each 2×2 patch of the images. The patches do not overlap.
fn patches(images: &[f32], [height, width, channels]: [usize; 3]) -> Matrix {
    let row_len = width * channels;
    let mut values = Vec::new();
    for image in images.chunks(height * row_len) {
        for two_rows in image.chunks_exact(2 * row_len) {
            let (top, bottom) = two_rows.split_at(row_len);
            let top_pairs = top.chunks_exact(2 * channels);
            for (top, bottom) in top_pairs.zip(bottom.chunks_exact(2 * channels)) {
                values.extend(top.iter().chain(bottom).map(|&value| f64::from(value)));
            }
        }
    }
    Matrix::new(values.len() / (4 * channels), 4 * channels, values)
}
