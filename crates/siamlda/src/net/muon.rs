//! Muon's step for one filter: the momentum, with its singular values pushed towards one.

use rayon::prelude::*;
use siamlda_kernels::{Backend, Kernels, Products, View};

use super::optimizer::{CHUNK, CONSTANTS, Rates, norm};

/// Scratch memory for one filter at a time.
pub(super) struct Muon {
    kernels: Box<dyn Kernels>,
    squares: Squares,
}

/// Matrices of the filter's shorter side.
#[derive(Default)]
struct Squares {
    gram: Vec<f32>,
    factor: Vec<f32>,
    product: Vec<f32>,
    spare: Vec<f32>,
}

impl Muon {
    pub(super) fn new(backend: Backend) -> Self {
        Self {
            kernels: backend.kernels(),
            squares: Squares::default(),
        }
    }

    /// The tensors are (taps · inputs) × `outputs`. `gradient` is used up.
    pub(super) fn step(
        &mut self,
        outputs: usize,
        rates: Rates,
        weights: &mut [f32],
        gradient: &mut [f32],
        momentum: &mut [f32],
    ) {
        let Rates { lr, clip, .. } = rates;
        let kernels = &mut *self.kernels;
        let squares = &mut self.squares;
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
        let matrix = View::new(gradient, gradient.len() / outputs, outputs);
        // X p(XᵀX) = p(XXᵀ) X, so a wide matrix has a smaller Gram matrix on its other side.
        if gradient.len() < outputs * outputs {
            let factor =
                squares.orthogonaliser(kernels, matrix.transpose(), gradient.len() / outputs, -lr);
            kernels.add_matmul(
                factor.transpose(),
                matrix,
                Products::Fastest,
                rescale,
                weights,
            );
        } else {
            let factor = squares.orthogonaliser(kernels, matrix, outputs, -lr);
            kernels.add_matmul(matrix, factor, Products::Fastest, rescale, weights);
        }
    }
}

impl Squares {
    /// The square P for which X·P is `scale` times the result of Newton–Schulz iterations, each
    /// `X ← X p(XᵀX)`, on a `tall` X of `size` columns. Carrying the small Gram matrix G = XᵀX and
    /// the product of the factors along needs X only at the start.
    ///
    /// G·factor and the product of the factors are symmetric only without rounding. Mirroring them
    /// would triple the error in bf16 for an ill-conditioned X.
    fn orthogonaliser(
        &mut self,
        kernels: &mut dyn Kernels,
        tall: View<'_>,
        size: usize,
        scale: f32,
    ) -> View<'_> {
        let Self {
            gram,
            factor,
            product,
            spare,
        } = self;
        for square in [&mut *gram, factor, product, spare] {
            square.resize(size * size, 0.0);
        }
        kernels.symmetric_matmul(tall.transpose(), tall, Products::Fastest, gram);
        // At unit Frobenius norm no singular value is above 1, where the iteration converges.
        let squared_norm = gram.iter().step_by(size + 1).sum::<f32>() + 1e-30;
        let inverse = squared_norm.recip();
        for entry in gram.iter_mut() {
            *entry *= inverse;
        }
        let [a, b, c] = CONSTANTS.muon_polynomial;
        for iteration in 0..CONSTANTS.muon_iterations {
            // factor = a I + b G + c G²
            let old_gram = View::new(gram, size, size);
            kernels.symmetric_matmul(old_gram, old_gram, Products::Fastest, factor);
            for (square, gram) in factor.iter_mut().zip(gram.iter()) {
                *square = b * gram + c * *square;
            }
            for diagonal in factor.iter_mut().step_by(size + 1) {
                *diagonal += a;
            }
            let new_factor = View::new(factor, size, size);
            if iteration == 0 {
                let scale = scale * inverse.sqrt();
                for (out, factor) in product.iter_mut().zip(factor.iter()) {
                    *out = scale * factor;
                }
            } else {
                let old_product = View::new(product, size, size);
                kernels.matmul(old_product, new_factor, Products::Fastest, spare);
                std::mem::swap(product, spare);
            }
            if iteration + 1 < CONSTANTS.muon_iterations {
                // G ← factor · G · factor
                kernels.matmul(old_gram, new_factor, Products::Fastest, spare);
                let half = View::new(spare, size, size);
                kernels.symmetric_matmul(new_factor, half, Products::Fastest, gram);
            }
        }
        View::new(product, size, size)
    }
}

#[cfg(test)]
mod tests {
    use siamlda_linalg::Matrix;

    use super::*;
    use crate::base::rng::Rng;

    #[test]
    fn each_singular_value_goes_through_the_polynomial() {
        for (rows, cols) in [(90, 20), (200, 70), (35, 50)] {
            check_polynomial(rows, cols);
        }
    }

    fn check_polynomial(rows: usize, cols: usize) {
        let mut rng = Rng::new(0, "test");
        let matrix = Matrix::from_fn(rows, cols, |_, j| f64::from(rng.normal()) / (1 + j) as f64);
        let (squares, vectors) = matrix.transpose_mul(&matrix).symmetric_eigen().unwrap();
        let [a, b, c] = CONSTANTS.muon_polynomial.map(f64::from);
        let polynomial = |s: f64| a * s + b * s.powi(3) + c * s.powi(5);
        let total = squares.iter().sum::<f64>();
        let gain = |square: f64| {
            // A wide matrix has zeros among them, which rounding may make negative.
            let square = square.max(1e-12);
            let scaled = (square / total).sqrt();
            polynomial(polynomial(polynomial(scaled))) / square.sqrt()
        };
        let gains = Matrix::from_fn(cols, cols, |i, j| f64::from(i == j) * gain(squares[i]));
        let expected = matrix
            .mul_transpose(&vectors)
            .mul(&gains)
            .mul(&vectors)
            .to_f32();
        for backend in Backend::available() {
            // From zero weights and zero momentum, a step at the rate −1 is the direction itself.
            let rates = Rates {
                lr: -1.0,
                weight_decay: 0.0,
                clip: 1.0,
            };
            let mut actual = vec![0.0; rows * cols];
            let mut momentum = actual.clone();
            let mut gradient = matrix.to_f32();
            Muon::new(backend).step(cols, rates, &mut actual, &mut gradient, &mut momentum);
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
