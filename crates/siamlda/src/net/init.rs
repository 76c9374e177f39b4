//! The weights that training starts from.

use siamlda_linalg::Matrix;

use super::Network;
use crate::base::rng::Rng;

impl Network {
    /// Small uniform weights. With `identity`, each convolution also starts by passing its input channels through,
    /// so that a deep network begins as a shallow one.
    pub(crate) fn initialise(&mut self, seed: u64, identity: bool) {
        let mut weights = vec![0.0; self.weight_count()];
        let matrices = self
            .conv
            .iter()
            .map(|block| &block.filter)
            .chain(self.linear.iter().map(|layer| &layer.weight));
        for (index, slot) in matrices.enumerate() {
            let (mut rng, limit) = (
                Rng::new(seed, "weights").at(index),
                (slot.matrix().0 as f32).sqrt().recip(),
            );
            slot.of_mut(&mut weights).fill_with(|| rng.within(limit));
        }
        for (index, block) in self.conv.iter().enumerate() {
            block.gain.of_mut(&mut weights).fill(1.0);
            block.variance.of_mut(&mut weights).fill(1.0);
            let (inputs, outputs) = (block.input[2], block.filter.matrix().1);
            if identity && index > 0 {
                for (row, taps) in block
                    .filter
                    .of_mut(&mut weights)
                    .chunks_mut(outputs)
                    .enumerate()
                {
                    for (output, tap) in taps.iter_mut().enumerate().take(inputs) {
                        *tap = f32::from(row == 4 * inputs + output);
                    }
                }
            }
        }
        self.weights = weights;
    }

    /// Makes a network of one square linear layer pass its input through.
    pub(crate) fn pass_through(&mut self) {
        self.weights = Matrix::identity(self.outputs()).to_f32();
        self.weights.resize(self.weight_count(), 0.0);
    }

    /// Sets a whitening first layer to the principal components of the 2×2 patches in `images`, each with both signs.
    /// The batch norm after it supplies the scaling.
    pub(crate) fn fit_whitening(&mut self, images: &[f32]) {
        let [height, width, channels] = self.input;
        if !self
            .architecture
            .conv
            .first()
            .is_some_and(|conv| conv.whiten)
            || height < 2
            || width < 2
        {
            return;
        }
        let mut patches = Vec::new();
        for image in images.chunks(self.input_len()) {
            for (top, bottom) in image
                .chunks_exact(2 * width * channels)
                .map(|rows| rows.split_at(width * channels))
            {
                for (top, bottom) in top
                    .chunks_exact(2 * channels)
                    .zip(bottom.chunks_exact(2 * channels))
                {
                    patches.extend(top.iter().chain(bottom).map(|&value| f64::from(value)));
                }
            }
        }
        let patches = Matrix::new(patches.len() / (4 * channels), 4 * channels, patches);
        // Without components (the pixels are not finite) the random filters stay, and the first step reports it.
        let Some((variances, components)) = patches.transpose_mul(&patches).symmetric_eigen()
        else {
            return;
        };
        let outputs = self.conv[0].filter.matrix().1;
        let filter = self.conv[0].filter.of_mut(&mut self.weights);
        // A component with no variance, as grey images stored in colour have, would only amplify rounding.
        let useful = variances
            .iter()
            .take_while(|&&variance| variance > 1e-7 * variances[0])
            .count();
        for output in 0..outputs.min(2 * useful) {
            (0..9 * channels).for_each(|row| filter[row * outputs + output] = 0.0);
            let sign = if output % 2 == 0 { 1.0 } else { -1.0 };
            for (at, value) in components.row(output / 2).iter().enumerate() {
                let tap = [4, 5, 7, 8][at / channels];
                filter[(tap * channels + at % channels) * outputs + output] = sign * *value as f32;
            }
        }
    }
}
