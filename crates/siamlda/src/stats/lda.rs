//! Class statistics of descriptors, and the projections that linear discriminant analysis (LDA)
//! draws from them.
//!
//! As in `docs/method.md`, there are Q rows of d numbers, from P classes.

use siamlda_linalg::Matrix;

use crate::base::rng::Rng;
use crate::{Error, ErrorKind, Result};

/// This share of the total variance is added to the covariance, so that it always has an inverse.
pub(crate) const FLOOR: f64 = 1e-6;

/// Beyond this many columns, a full eigendecomposition takes seconds.
const WIDE: usize = 512;

/// The means and the pooled within-class covariance of labelled rows.
pub(crate) struct Scatter {
    /// P: the labels that occur, in order. Rows of `means` and entries of `counts` follow it.
    pub classes: Vec<usize>,
    /// Q: for each row, the place of its label in `classes`.
    pub members: Vec<usize>,
    /// P: the number of rows in each class.
    pub counts: Vec<usize>,
    /// d: the mean of all rows.
    pub centre: Vec<f64>,
    /// P × d: class means minus `centre`.
    pub means: Matrix,
    /// Q × d: each row minus its class mean.
    pub residuals: Matrix,
    /// d × d: S, the within-class scatter matrix divided by Q.
    pub within: Matrix,
}

/// `y ↦ axes · (y − centre)`
pub(crate) struct Projection {
    pub centre: Vec<f64>,
    /// Outputs × inputs: one axis a row.
    pub axes: Matrix,
}

impl Scatter {
    /// There must be at least one row, and a label for each.
    pub(crate) fn new(mut rows: Matrix, labels: &[usize]) -> Self {
        let total = labels.len() as f64;
        let dim = rows.cols();
        let mut classes = labels.to_vec();
        classes.sort_unstable();
        classes.dedup();
        let members: Vec<usize> = labels
            .iter()
            .map(|label| classes.partition_point(|class| class < label))
            .collect();

        // Working relative to the first row makes identical rows cancel exactly.
        let origin = rows.row(0).to_vec();
        let mut counts = vec![0; classes.len()];
        let mut sums = Matrix::zeros(classes.len(), dim);
        for (row, &class) in members.iter().enumerate() {
            add_scaled(rows.row_mut(row), -1.0, &origin);
            add_scaled(sums.row_mut(class), 1.0, rows.row(row));
            counts[class] += 1;
        }
        let mut overall_mean = vec![0.0; dim];
        for class in 0..classes.len() {
            add_scaled(&mut overall_mean, 1.0 / total, sums.row(class));
        }
        let mut means = sums;
        for (class, &count) in counts.iter().enumerate() {
            divide(means.row_mut(class), count as f64);
        }
        let mut residuals = rows;
        for (row, &class) in members.iter().enumerate() {
            add_scaled(residuals.row_mut(row), -1.0, means.row(class));
        }
        let within = residuals.transpose_mul(&residuals).scaled(1.0 / total);

        // From here on, the means are relative to the overall mean.
        for class in 0..classes.len() {
            add_scaled(means.row_mut(class), -1.0, &overall_mean);
        }
        let mut centre = origin;
        add_scaled(&mut centre, 1.0, &overall_mean);
        Self {
            classes,
            members,
            counts,
            centre,
            means,
            residuals,
            within,
        }
    }

    pub(crate) fn from_f32(values: &[f32], dim: usize, labels: &[usize]) -> Self {
        Self::new(Matrix::from_f32(labels.len(), dim, values), labels)
    }

    pub(crate) fn dim(&self) -> usize {
        self.centre.len()
    }

    /// Q × d: each row minus `centre`.
    pub(crate) fn into_centred_rows(self) -> Matrix {
        let mut rows = self.residuals;
        for (row, &class) in self.members.iter().enumerate() {
            add_scaled(rows.row_mut(row), 1.0, self.means.row(class));
        }
        rows
    }

    /// `d / (Q − P)`, dimensions over degrees of freedom. The larger it is, the noisier is S.
    pub(crate) fn scarcity(&self) -> f64 {
        self.dim() as f64 / (self.members.len() - self.classes.len()) as f64
    }

    /// `S̃ = (1 − α) S + (α tr(S)/d + ε) I`, where α is `shrinkage` and ε comes from [`FLOOR`].
    pub(crate) fn shrunk(&self, shrinkage: f64) -> Matrix {
        let mut shrunk = self.within.clone().scaled(1.0 - shrinkage);
        shrunk.add_diagonal(self.ridge(shrinkage));
        shrunk
    }

    fn ridge(&self, shrinkage: f64) -> f64 {
        let within_variance = self.within.trace();
        let total_variance = within_variance + self.between_variance();
        (shrinkage * within_variance + FLOOR * total_variance) / self.dim() as f64
    }

    /// `S̃^(−1/2)` in Q d² steps, and not d³. Outside the span of the few rows, S̃ is the ridge
    /// alone. Within it, S̃ has the eigenvalues of their Gram matrix.
    fn whitener_of_few_rows(&self, shrinkage: f64) -> Result<Matrix> {
        let share = (1.0 - shrinkage) / self.members.len() as f64;
        let rows = self.residuals.clone().scaled(share.sqrt());
        let eigen = rows.mul_transpose(&rows).symmetric_eigen();
        let ridge = self.ridge(shrinkage);
        let (variances, mixtures) = eigen.filter(|_| ridge.is_normal()).ok_or_else(degenerate)?;
        // Each has the squared length λ, and needs the factor ((λ + ridge)^(−1/2) − ridge^(−1/2)) / λ.
        let axes = mixtures.mul(&rows);
        let weighted = Matrix::from_fn(axes.rows(), axes.cols(), |axis, column| {
            let (floor, whole) = (ridge.sqrt(), (variances[axis].max(0.0) + ridge).sqrt());
            -axes[(axis, column)] / (floor * whole * (floor + whole))
        });
        let mut whitener = axes.transpose_mul(&weighted);
        whitener.add_diagonal(ridge.sqrt().recip());
        Ok(whitener)
    }

    /// The trace of the between-class covariance, with classes weighted by their size.
    fn between_variance(&self) -> f64 {
        let sum_of_squares: f64 = (0..self.classes.len())
            .map(|class| self.counts[class] as f64 * squared_length(self.means.row(class)))
            .sum();
        sum_of_squares / self.members.len() as f64
    }

    /// The projection after which the shrunk within-class covariance is the identity.
    pub(crate) fn whitening(&self, shrinkage: f64) -> Result<Projection> {
        let has_few_rows = self.dim() > WIDE && 8 * self.members.len() < self.dim();
        let axes = if has_few_rows {
            self.whitener_of_few_rows(shrinkage)?
        } else {
            whitener(&self.shrunk(shrinkage))?
        };
        Ok(Projection {
            centre: self.centre.clone(),
            axes,
        })
    }

    /// The `dim` whitened axes that best separate the classes, taken as equally likely, and their
    /// eigenvalues, largest first.
    pub(crate) fn discriminants(
        &self,
        shrinkage: f64,
        dim: usize,
    ) -> Result<(Projection, Vec<f64>)> {
        // LDA is a principal component analysis of the whitened class means.
        let whitening = self.whitening(shrinkage)?;
        let whitened_means = self.means.mul_transpose(&whitening.axes);
        let (eigenvalues, eigenvectors) = principal_axes(whitened_means, dim)?;

        let dim = dim.min(self.dim());
        let leading = Matrix::from_fn(dim, self.dim(), |i, j| eigenvectors[(i, j)]);
        let projection = Projection {
            centre: whitening.centre,
            axes: leading.mul(&whitening.axes),
        };
        // Rounding can make an eigenvalue of zero negative.
        let eigenvalues = eigenvalues.iter().take(dim).map(|value| value.max(0.0));
        Ok((projection, eigenvalues.collect()))
    }

    /// P × P: the KL divergence between each two classes, half their squared Mahalanobis distance.
    pub(crate) fn kl_matrix(&self) -> Result<Vec<Vec<f64>>> {
        let whitened_means = self.means.mul_transpose(&self.whitening(0.0)?.axes);
        let divergences = half_squared_distances(&whitened_means, &whitened_means);
        let rows = (0..divergences.rows()).map(|class| divergences.row(class).to_vec());
        Ok(rows.collect())
    }
}

impl Projection {
    /// A fixed Gaussian random projection to `kept` dimensions, for features too wide to whiten.
    pub(crate) fn random(dim: usize, kept: usize) -> Self {
        let mut rng = Rng::new(0, "projection");
        Self {
            centre: vec![0.0; dim],
            axes: Matrix::from_fn(kept, dim, |_, _| rng.normal().into()),
        }
    }
}

/// The variances of `rows` along their principal axes, largest first, and those axes as rows. There
/// are at least `wanted`, or as many as there are columns.
pub(crate) fn principal_axes(rows: Matrix, wanted: usize) -> Result<(Vec<f64>, Matrix)> {
    if rows.cols() > WIDE && wanted < rows.rows() && rows.rows() < rows.cols() {
        // Few rows span few axes, and their small Gram matrix has the same eigenvalues.
        let count = rows.rows() as f64;
        let mean = mean_row(&rows);
        let centred = Matrix::from_fn(rows.rows(), rows.cols(), |i, j| rows[(i, j)] - mean[j]);
        let gram = centred.mul_transpose(&centred).scaled(1.0 / count);
        let (variances, mixtures) = gram.symmetric_eigen().ok_or_else(degenerate)?;
        if variances[wanted - 1] > FLOOR * variances[0] {
            let scale = |axis: usize| (count * variances[axis]).sqrt().recip();
            let mixtures = Matrix::from_fn(wanted, rows.rows(), |i, j| mixtures[(i, j)] * scale(i));
            return Ok((variances, mixtures.mul(&centred)));
        }
    }
    covariance(rows).symmetric_eigen().ok_or_else(degenerate)
}

/// The variance of a new image about the mean of `count` others, where a class has unit variance.
pub(crate) fn enrolled_variance(count: usize) -> f32 {
    1.0 + 1.0 / count as f32
}

/// That of the median class, among classes of these `counts`.
pub(crate) fn trained_variance(counts: &[usize]) -> f32 {
    let mut counts = counts.to_vec();
    counts.sort_unstable();
    enrolled_variance(counts[counts.len() / 2])
}

pub(crate) fn mean_row(rows: &Matrix) -> Vec<f64> {
    let mut mean = vec![0.0; rows.cols()];
    for row in 0..rows.rows() {
        add_scaled(&mut mean, 1.0 / rows.rows() as f64, rows.row(row));
    }
    mean
}

/// The covariance of `rows` around their one mean.
fn covariance(rows: Matrix) -> Matrix {
    let one_class = vec![0; rows.rows()];
    Scatter::new(rows, &one_class).within
}

/// W, with `W · covariance · Wᵀ = I`.
pub(crate) fn whitener(covariance: &Matrix) -> Result<Matrix> {
    covariance.whitener().ok_or_else(degenerate)
}

fn degenerate() -> Error {
    Error::new(
        ErrorKind::Diverged,
        "the descriptors are all the same or not finite, so no direction separates the classes; \
         check that the images differ, or lower `lr=`",
    )
}

/// `row += factor · other`
pub(crate) fn add_scaled(row: &mut [f64], factor: f64, other: &[f64]) {
    for (value, other) in row.iter_mut().zip(other) {
        *value += factor * other;
    }
}

/// `row /= divisor`
pub(crate) fn divide(row: &mut [f64], divisor: f64) {
    for value in row {
        *value /= divisor;
    }
}

pub(crate) fn squared_length(row: &[f64]) -> f64 {
    row.iter().map(|value| value * value).sum()
}

fn squared_distance(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| (a - b) * (a - b)).sum()
}

/// Between each row of `left` and each row of `right`.
pub(crate) fn half_squared_distances(left: &Matrix, right: &Matrix) -> Matrix {
    Matrix::from_fn(left.rows(), right.rows(), |i, j| {
        0.5 * squared_distance(left.row(i), right.row(j))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows of six correlated numbers, with a mean that depends on the label.
    fn correlated_rows(labels: &[usize], seed: u64) -> Matrix {
        let mut rng = Rng::new(seed, "test");
        let mixing = Matrix::from_fn(6, 6, |_, _| rng.normal().into());
        let independent = Matrix::from_fn(labels.len(), 6, |i, j| {
            let class_mean = ((labels[i] * j) % 4) as f64;
            f64::from(rng.normal()) + class_mean
        });
        independent.mul(&mixing)
    }

    #[test]
    fn discriminants_whiten_the_classes_and_come_in_order() {
        let labels = [3, 5, 5, 8, 9].repeat(18);
        for seed in 0..10 {
            let rows = correlated_rows(&labels, seed);
            let scatter = Scatter::new(rows.clone(), &labels);
            let (projection, eigenvalues) = scatter.discriminants(0.0, 3).unwrap();
            assert_eq!(eigenvalues.len(), 3);
            assert!(eigenvalues.is_sorted_by(|a, b| a >= b));

            let projected = Scatter::new(rows.mul_transpose(&projection.axes), &labels);
            let between = covariance(projected.means);
            for (i, eigenvalue) in eigenvalues.iter().enumerate() {
                for j in 0..3 {
                    let identity = f64::from(i == j);
                    let within = projected.within[(i, j)];
                    assert!((within - identity).abs() < 0.02, "seed {seed}");
                    assert!((between[(i, j)] - identity * eigenvalue).abs() < 1e-9);
                }
            }
        }
    }

    #[test]
    fn few_wide_rows_have_the_axes_of_their_full_covariance() {
        let mut rng = Rng::new(0, "test");
        let rows = Matrix::from_fn(5, WIDE + 1, |_, _| f64::from(rng.normal()) + 3.0);
        let (variances, axes) = principal_axes(rows.clone(), 4).unwrap();
        let stretched = axes.mul(&covariance(rows));
        assert_eq!(axes.rows(), 4);
        for (axis, variance) in variances[..4].iter().enumerate() {
            assert!((squared_length(axes.row(axis)) - 1.0).abs() < 1e-9);
            for (found, unit) in stretched.row(axis).iter().zip(axes.row(axis)) {
                assert!((found - variance * unit).abs() < 1e-9);
            }
        }
    }

    #[test]
    fn few_wide_rows_are_whitened_as_many_would_be() {
        let mut rng = Rng::new(0, "test");
        let rows = Matrix::from_fn(6, WIDE + 1, |_, _| f64::from(rng.normal()));
        let scatter = Scatter::new(rows, &[0, 0, 0, 1, 1, 2]);
        let axes = scatter.whitening(0.3).unwrap().axes;
        let mut error = axes.mul(&scatter.shrunk(0.3)).mul_transpose(&axes);
        error.add_diagonal(-1.0);
        assert!(squared_length(error.values()) < 1e-18);
    }

    #[test]
    fn the_kl_matrix_of_two_points_on_a_line() {
        // The means are 1 and 7, and the pooled variance is 1.
        let scatter = Scatter::from_f32(&[0.0, 2.0, 6.0, 8.0], 1, &[0, 0, 1, 1]);
        let matrix = scatter.kl_matrix().unwrap();
        assert!((matrix[0][1] - 18.0).abs() < 1e-3);
        assert_eq!(matrix[0][0], 0.0);
    }
}
