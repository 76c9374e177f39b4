//! Muon's step for one filter: the momentum, with its singular values pushed towards one.

use rayon::prelude::*;
use siamlda_kernels::{Kernels, Products, View};

use super::optimizer::{CHUNK, norm};

const MOMENTUM: f32 = 0.6;
/// The Newton–Schulz polynomial of Jordan et al. (2024), `a s + b s³ + c s⁵`, and how often it is applied.
const POLYNOMIAL: [f32; 3] = [3.4445, -4.7750, 2.0315];
const ITERATIONS: usize = 3;

#[derive(Default)]
pub(super) struct Muon {
    direction: Vec<f32>,
    squares: [Vec<f32>; 4],
}

impl Muon {
    /// The tensors are (inputs · 9) × `outputs`. `gradient` is used up.
    pub(super) fn step(
        &mut self,
        kernels: &mut dyn Kernels,
        outputs: usize,
        [lr, clip]: [f32; 2],
        weights: &mut [f32],
        gradient: &mut [f32],
        momentum: &mut [f32],
    ) {
        gradient
            .par_chunks_mut(CHUNK)
            .zip(momentum.par_chunks_mut(CHUNK))
            .for_each(|(gradient, momentum)| {
                for (gradient, momentum) in gradient.iter_mut().zip(momentum) {
                    *momentum = MOMENTUM * *momentum + clip * *gradient;
                    *gradient = clip * *gradient + MOMENTUM * *momentum;
                }
            });
        // Batch norm ignores the length of a filter. Resetting it keeps the learning rate's meaning.
        let rescale = ((outputs as f64).sqrt() / norm(weights).max(1e-12)) as f32;
        let direction = self.orthogonalise(kernels, gradient, outputs);
        weights
            .par_chunks_mut(CHUNK)
            .zip(direction.par_chunks(CHUNK))
            .for_each(|(weights, direction)| {
                weights
                    .iter_mut()
                    .zip(direction)
                    .for_each(|(weight, step)| *weight = *weight * rescale - lr * step);
            });
    }

    /// Each iteration is `X ← X p(XᵀX)`. Carrying the small Gram matrix along needs the tall `X` only twice.
    fn orthogonalise(&mut self, kernels: &mut dyn Kernels, matrix: &[f32], size: usize) -> &[f32] {
        let tall = View::new(matrix, matrix.len() / size, size);
        self.squares
            .iter_mut()
            .for_each(|square| square.resize(size * size, 0.0));
        let [gram, factor, mut product, mut spare] = self.squares.each_mut();
        kernels.matmul(tall.transpose(), tall, Products::Fastest, gram);
        let squared_norm = gram.iter().step_by(size + 1).sum::<f32>() + 1e-30;
        gram.iter_mut().for_each(|entry| *entry /= squared_norm);
        let mut multiply = |left: &[f32], right: &[f32], out: &mut [f32]| {
            kernels.matmul(
                View::new(left, left.len() / size, size),
                View::new(right, size, size),
                Products::Fastest,
                out,
            );
        };
        let [a, b, c] = POLYNOMIAL;
        for iteration in 0..ITERATIONS {
            multiply(gram, gram, factor);
            factor
                .iter_mut()
                .zip(gram.iter())
                .for_each(|(square, gram)| *square = b * gram + c * *square);
            factor
                .iter_mut()
                .step_by(size + 1)
                .for_each(|diagonal| *diagonal += a);
            if iteration == 0 {
                product
                    .iter_mut()
                    .zip(factor.iter())
                    .for_each(|(out, factor)| *out = factor / squared_norm.sqrt());
            } else {
                multiply(product, factor, spare);
                std::mem::swap(&mut product, &mut spare);
            }
            if iteration + 1 < ITERATIONS {
                multiply(gram, factor, spare);
                multiply(factor, spare, gram);
            }
        }
        self.direction.resize(matrix.len(), 0.0);
        multiply(matrix, product, &mut self.direction);
        &self.direction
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
        let ([a, b, c], total) = (POLYNOMIAL.map(f64::from), squares.iter().sum::<f64>());
        let gain = |square: f64| {
            (0..3).fold((square / total).sqrt(), |s, _| {
                a * s + b * s.powi(3) + c * s.powi(5)
            }) / square.sqrt()
        };
        let gains = Matrix::from_fn(20, 20, |i, j| f64::from(i == j) * gain(squares[i]));
        let expected = matrix
            .mul_transpose(&vectors)
            .mul(&gains)
            .mul(&vectors)
            .to_f32();
        for path in Backend::available() {
            let actual = Muon::default()
                .orthogonalise(&mut *path.kernels(), &matrix.to_f32(), 20)
                .to_vec();
            let errors: Vec<f32> = actual.iter().zip(&expected).map(|(a, b)| a - b).collect();
            assert!(
                norm(&errors) < norm(&expected) * if path.is_bf16() { 0.05 } else { 1e-4 },
                "{}",
                path.name()
            );
        }
    }
}
