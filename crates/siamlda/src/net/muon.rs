//! Muon's step for one filter: the momentum, with its singular values pushed towards one.

use rayon::prelude::*;
use siamlda_kernels::{Kernels, Products, View};

use super::optimizer::{CHUNK, CONSTANTS, Rates, norm};

/// Its fields are scratch memory. All but `direction` are outputs × outputs.
#[derive(Default)]
pub(super) struct Muon {
    direction: Vec<f32>,
    gram: Vec<f32>,
    factor: Vec<f32>,
    product: Vec<f32>,
    spare: Vec<f32>,
}

impl Muon {
    /// The tensors are (taps · inputs) × `outputs`. `gradient` is used up.
    pub(super) fn step(
        &mut self,
        kernels: &mut dyn Kernels,
        outputs: usize,
        rates: Rates,
        weights: &mut [f32],
        gradient: &mut [f32],
        momentum: &mut [f32],
    ) {
        let Rates { lr, clip, .. } = rates;
        let chunks = gradient
            .par_chunks_mut(CHUNK)
            .zip(momentum.par_chunks_mut(CHUNK));
        chunks.for_each(|(gradient, momentum)| {
            // Nesterov momentum.
            for (gradient, momentum) in gradient.iter_mut().zip(momentum) {
                *momentum = CONSTANTS.muon_momentum * *momentum + clip * *gradient;
                *gradient = clip * *gradient + CONSTANTS.muon_momentum * *momentum;
            }
        });
        // Batch norm ignores the length of a filter. Resetting it keeps the rate's meaning.
        let rescale = ((outputs as f64).sqrt() / norm(weights).max(1e-12)) as f32;
        let direction = self.orthogonalise(kernels, gradient, outputs);
        let chunks = weights
            .par_chunks_mut(CHUNK)
            .zip(direction.par_chunks(CHUNK));
        chunks.for_each(|(weights, direction)| {
            for (weight, step) in weights.iter_mut().zip(direction) {
                *weight = *weight * rescale - lr * step;
            }
        });
    }

    /// Newton–Schulz iterations, each `X ← X p(XᵀX)`, on a `matrix` of `size` columns. Carrying the
    /// small Gram matrix XᵀX and the product of the factors along needs the tall X only twice.
    fn orthogonalise(&mut self, kernels: &mut dyn Kernels, matrix: &[f32], size: usize) -> &[f32] {
        let Self {
            direction,
            gram,
            factor,
            product,
            spare,
        } = self;
        for square in [&mut *gram, factor, product, spare] {
            square.resize(size * size, 0.0);
        }
        let tall = View::new(matrix, matrix.len() / size, size);
        kernels.matmul(tall.transpose(), tall, Products::Fastest, gram);
        // At unit Frobenius norm no singular value is above 1, where the iteration converges.
        let squared_norm = gram.iter().step_by(size + 1).sum::<f32>() + 1e-30;
        for entry in gram.iter_mut() {
            *entry /= squared_norm;
        }
        let mut multiply = |left: &[f32], right: &[f32], out: &mut [f32]| {
            let left = View::new(left, left.len() / size, size);
            kernels.matmul(left, View::new(right, size, size), Products::Fastest, out);
        };
        let [a, b, c] = CONSTANTS.muon_polynomial;
        for iteration in 0..CONSTANTS.muon_iterations {
            // factor = a I + b G + c G²
            multiply(gram, gram, factor);
            for (square, gram) in factor.iter_mut().zip(gram.iter()) {
                *square = b * gram + c * *square;
            }
            for diagonal in factor.iter_mut().step_by(size + 1) {
                *diagonal += a;
            }
            if iteration == 0 {
                for (out, factor) in product.iter_mut().zip(factor.iter()) {
                    *out = factor / squared_norm.sqrt();
                }
            } else {
                multiply(product, factor, spare);
                std::mem::swap(product, spare);
            }
            if iteration + 1 < CONSTANTS.muon_iterations {
                // G ← factor · G · factor
                multiply(gram, factor, spare);
                multiply(factor, spare, gram);
            }
        }
        direction.resize(matrix.len(), 0.0);
        multiply(matrix, product, direction);
        direction
    }
}

#[cfg(test)]
mod tests {
    use siamlda_kernels::Backend;
    use siamlda_linalg::Matrix;

    use super::*;
    use crate::base::rng::Rng;

    #[test]
    fn each_singular_value_goes_through_the_polynomial() {
        let mut rng = Rng::new(0, "test");
        let matrix = Matrix::from_fn(90, 20, |_, j| f64::from(rng.normal()) / (1 + j) as f64);
        let (squares, vectors) = matrix.transpose_mul(&matrix).symmetric_eigen().unwrap();
        let [a, b, c] = CONSTANTS.muon_polynomial.map(f64::from);
        let polynomial = |s: f64| a * s + b * s.powi(3) + c * s.powi(5);
        let total = squares.iter().sum::<f64>();
        let gain = |square: f64| {
            let scaled = (square / total).sqrt();
            polynomial(polynomial(polynomial(scaled))) / square.sqrt()
        };
        let gains = Matrix::from_fn(20, 20, |i, j| f64::from(i == j) * gain(squares[i]));
        let expected = matrix
            .mul_transpose(&vectors)
            .mul(&gains)
            .mul(&vectors)
            .to_f32();
        for backend in Backend::available() {
            let mut muon = Muon::default();
            let actual = muon.orthogonalise(&mut *backend.kernels(), &matrix.to_f32(), 20);
            let errors: Vec<f32> = actual.iter().zip(&expected).map(|(a, b)| a - b).collect();
            let tolerance = if backend.is_bf16() { 0.05 } else { 1e-4 };
            assert!(
                norm(&errors) < norm(&expected) * tolerance,
                "{}",
                backend.name()
            );
        }
    }
}
