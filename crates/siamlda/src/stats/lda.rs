//! Class statistics of descriptors, and the projections that linear discriminant analysis draws from them.

use siamlda_linalg::Matrix;

use crate::base::rng::Rng;
use crate::{Error, ErrorKind, Result};

/// The share of the total variance that is added to the covariance, so that it always has an inverse.
pub(crate) const FLOOR: f64 = 1e-6;

/// The means and the pooled within-class covariance of labelled rows.
pub(crate) struct Scatter {
    /// The labels that occur, in order. Rows of `means` and entries of `counts` follow it.
    pub classes: Vec<usize>,
    /// For each row, the place of its label in `classes`.
    pub members: Vec<usize>,
    pub counts: Vec<usize>,
    /// The mean of all rows.
    pub centre: Vec<f64>,
    /// Class means minus `centre`.
    pub means: Matrix,
    /// Each row minus its class mean.
    pub residuals: Matrix,
    /// Divided by the number of rows.
    pub within: Matrix,
}

/// `y ↦ axes · (y − centre)`
pub(crate) struct Projection {
    pub centre: Vec<f64>,
    pub axes: Matrix,
}

impl Scatter {
    pub(crate) fn new(mut rows: Matrix, labels: &[usize]) -> Self {
        let (total, dim) = (labels.len() as f64, rows.cols());
        let mut classes = labels.to_vec();
        classes.sort_unstable();
        classes.dedup();
        let members: Vec<usize> = labels
            .iter()
            .map(|label| classes.partition_point(|class| class < label))
            .collect();
        // Working relative to the first row makes identical rows cancel exactly.
        let mut centre = rows.row(0).to_vec();
        let (mut counts, mut means) = (vec![0; classes.len()], Matrix::zeros(classes.len(), dim));
        for (row, &class) in members.iter().enumerate() {
            add_scaled(rows.row_mut(row), -1.0, &centre);
            add_scaled(means.row_mut(class), 1.0, rows.row(row));
            counts[class] += 1;
        }
        let mut offset = vec![0.0; dim];
        for (class, &count) in counts.iter().enumerate() {
            add_scaled(&mut offset, 1.0 / total, means.row(class));
            means
                .row_mut(class)
                .iter_mut()
                .for_each(|sum| *sum /= count as f64);
        }
        members
            .iter()
            .enumerate()
            .for_each(|(row, &class)| add_scaled(rows.row_mut(row), -1.0, means.row(class)));
        (0..classes.len()).for_each(|class| add_scaled(means.row_mut(class), -1.0, &offset));
        add_scaled(&mut centre, 1.0, &offset);
        let within = rows.transpose_mul(&rows).scaled(1.0 / total);
        Self {
            classes,
            members,
            counts,
            centre,
            means,
            residuals: rows,
            within,
        }
    }

    pub(crate) fn from_f32(values: &[f32], dim: usize, labels: &[usize]) -> Self {
        Self::new(Matrix::from_f32(labels.len(), dim, values), labels)
    }

    pub(crate) fn dim(&self) -> usize {
        self.centre.len()
    }

    /// `d / (Q − P)`: how little the rows say about each direction of the covariance.
    pub(crate) fn scarcity(&self) -> f64 {
        self.dim() as f64 / (self.members.len() - self.classes.len()) as f64
    }

    /// `(1 − α) S + (α tr(S)/d + ε) I`
    pub(crate) fn shrunk(&self, shrinkage: f64) -> Matrix {
        let spread =
            |(class, &count): (usize, &usize)| count as f64 * squared_length(self.means.row(class));
        let between =
            self.counts.iter().enumerate().map(spread).sum::<f64>() / self.members.len() as f64;
        let mut shrunk = self.within.clone().scaled(1.0 - shrinkage);
        shrunk.add_diagonal(
            (shrinkage * self.within.trace() + FLOOR * (self.within.trace() + between))
                / self.dim() as f64,
        );
        shrunk
    }

    /// The projection after which the shrunk within-class covariance is the identity.
    pub(crate) fn whitening(&self, shrinkage: f64) -> Result<Projection> {
        Ok(Projection {
            centre: self.centre.clone(),
            axes: whitener(&self.shrunk(shrinkage))?,
        })
    }

    /// The `dim` whitened axes that best separate the classes, taken as equally likely, and their eigenvalues.
    pub(crate) fn discriminants(
        &self,
        shrinkage: f64,
        dim: usize,
    ) -> Result<(Projection, Vec<f64>)> {
        let Projection { centre, axes } = self.whitening(shrinkage)?;
        let one_class = vec![0; self.classes.len()];
        let between = Self::new(self.means.mul_transpose(&axes), &one_class).within;
        let (eigenvalues, directions) = between.symmetric_eigen().ok_or_else(degenerate)?;
        let dim = dim.min(self.dim());
        let axes = Matrix::from_fn(dim, self.dim(), |i, j| directions[(i, j)]).mul(&axes);
        Ok((
            Projection { centre, axes },
            eigenvalues
                .iter()
                .take(dim)
                .map(|value| value.max(0.0))
                .collect(),
        ))
    }

    /// The KL divergence between each two classes: half their squared Mahalanobis distance.
    pub(crate) fn kl_matrix(&self) -> Result<Vec<Vec<f64>>> {
        let means = self.means.mul_transpose(&self.whitening(0.0)?.axes);
        let divergences = half_squared_distances(&means, &means);
        Ok((0..means.rows())
            .map(|class| divergences.row(class).to_vec())
            .collect())
    }
}

impl Projection {
    /// A fixed random map to `kept` dimensions, for features too wide to whiten.
    pub(crate) fn random(dim: usize, kept: usize) -> Self {
        let mut rng = Rng::new(0, "projection");
        Self {
            centre: vec![0.0; dim],
            axes: Matrix::from_fn(kept, dim, |_, _| rng.normal().into()),
        }
    }
}

pub(crate) fn whitener(covariance: &Matrix) -> Result<Matrix> {
    covariance.whitener().ok_or_else(degenerate)
}

fn degenerate() -> Error {
    Error::new(
        ErrorKind::Diverged,
        "the descriptors are all the same or not finite, so no direction separates the classes; check that the \
         images differ, or lower `lr=`",
    )
}

pub(crate) fn add_scaled(row: &mut [f64], factor: f64, other: &[f64]) {
    row.iter_mut()
        .zip(other)
        .for_each(|(value, other)| *value += factor * other);
}

pub(crate) fn squared_length(row: &[f64]) -> f64 {
    row.iter().map(|value| value * value).sum()
}

/// Between each row of `left` and each row of `right`.
pub(crate) fn half_squared_distances(left: &Matrix, right: &Matrix) -> Matrix {
    Matrix::from_fn(left.rows(), right.rows(), |i, j| {
        0.5 * left
            .row(i)
            .iter()
            .zip(right.row(j))
            .map(|(a, b)| (a - b) * (a - b))
            .sum::<f64>()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discriminants_whiten_the_classes_and_come_in_order() {
        for seed in 0..10 {
            let mut rng = Rng::new(seed, "test");
            let labels: Vec<usize> = (0..90).map(|row| [3, 5, 5, 8, 9][row % 5]).collect();
            let mixing = Matrix::from_fn(6, 6, |_, _| rng.normal().into());
            let rows = Matrix::from_fn(90, 6, |i, j| {
                f64::from(rng.normal()) + ((labels[i] * j) % 4) as f64
            })
            .mul(&mixing);
            let (projection, eigenvalues) = Scatter::new(rows.clone(), &labels)
                .discriminants(0.0, 3)
                .unwrap();
            let projected = Scatter::new(rows.mul_transpose(&projection.axes), &labels);
            let between = Scatter::new(projected.means.clone(), &[0; 4]).within;
            for (i, j) in (0..9).map(|at| (at / 3, at % 3)) {
                assert!(
                    (projected.within[(i, j)] - f64::from(i == j)).abs() < 0.02,
                    "seed {seed}"
                );
                assert!((between[(i, j)] - f64::from(i == j) * eigenvalues[i]).abs() < 1e-9);
            }
            assert!(eigenvalues.is_sorted_by(|a, b| a >= b));
        }
    }

    #[test]
    fn the_kl_matrix_of_two_points_on_a_line() {
        // The means are 1 and 7, and the pooled variance is 1.
        let matrix = Scatter::from_f32(&[0.0, 2.0, 6.0, 8.0], 1, &[0, 0, 1, 1])
            .kl_matrix()
            .unwrap();
        assert!((matrix[0][1] - 18.0).abs() < 1e-3 && matrix[0][0] == 0.0);
    }
}
