//! Removing what all images of a set share, so that only what is particular to each is compared.

use siamlda_linalg::Matrix;

use crate::base::rng::Rng;

/// Steps of subspace iteration. The components need not be exact, only span most of the variance.
const ITERATIONS: usize = 5;

/// The mean and the leading principal components of a sample of vectors of unit length.
pub(super) struct SharedPart {
    mean: Vec<f32>,
    /// Orthonormal.
    components: Vec<Vec<f32>>,
}

impl SharedPart {
    /// `sample` is not empty.
    pub(super) fn fit(sample: &[Vec<f32>], components: usize) -> Self {
        let dim = sample[0].len();
        let mut mean = vec![0.0; dim];
        for vector in sample {
            add_scaled(&mut mean, 1.0 / sample.len() as f32, vector);
        }
        if components == 0 {
            return Self {
                mean,
                components: Vec::new(),
            };
        }
        let centred = Matrix::from_fn(sample.len(), dim, |row, column| {
            f64::from(sample[row][column] - mean[column])
        });
        let mut rng = Rng::new(0, "shared components");
        let mut random_vector = |_| (0..dim).map(|_| rng.within(1.0)).collect();
        let mut basis: Vec<Vec<f32>> = (0..components).map(&mut random_vector).collect();
        for _ in 0..ITERATIONS {
            // components × dim, times the scatter matrix, which is never formed.
            let product = as_matrix(&basis).mul_transpose(&centred).mul(&centred);
            basis = orthonormal(product.to_f32().chunks_exact(dim));
        }
        Self {
            mean,
            components: basis,
        }
    }

    /// What is left of a vector of unit length, scaled to unit length again.
    pub(super) fn residual(&self, mut vector: Vec<f32>) -> Vec<f32> {
        add_scaled(&mut vector, -1.0, &self.mean);
        project_out(&mut vector, &self.components);
        normalise(&mut vector);
        vector
    }
}

/// Gram–Schmidt.
fn orthonormal<'a>(vectors: impl Iterator<Item = &'a [f32]>) -> Vec<Vec<f32>> {
    let mut basis = Vec::new();
    for vector in vectors {
        let mut vector = vector.to_vec();
        project_out(&mut vector, &basis);
        normalise(&mut vector);
        basis.push(vector);
    }
    basis
}

fn project_out(vector: &mut [f32], basis: &[Vec<f32>]) {
    for direction in basis {
        let along = dot(vector, direction);
        add_scaled(vector, -along, direction);
    }
}

fn add_scaled(vector: &mut [f32], factor: f32, other: &[f32]) {
    for (value, other) in vector.iter_mut().zip(other) {
        *value += factor * other;
    }
}

/// One row a vector. There is at least one.
pub(super) fn as_matrix(vectors: &[Vec<f32>]) -> Matrix {
    Matrix::from_f32(vectors.len(), vectors[0].len(), &vectors.concat())
}

/// Scales to unit length, and returns the length before. Zeros stay zeros.
pub(super) fn normalise(vector: &mut [f32]) -> f32 {
    let length = dot(vector, vector).sqrt().max(1e-12);
    for value in vector {
        *value /= length;
    }
    length
}

pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    // Separate sums let the compiler use vector instructions without reordering additions.
    const LANES: usize = 16;
    let (left_blocks, left_rest) = left.as_chunks::<LANES>();
    let (right_blocks, right_rest) = right.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (left, right) in left_blocks.iter().zip(right_blocks) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }
    let rest = left_rest.iter().zip(right_rest).map(|(a, b)| a * b);
    sums.into_iter().chain(rest).sum()
}
