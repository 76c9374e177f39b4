//! The KL loss: minus the logarithm of a power mean of the divergences between all pairs of classes in a batch.
//! `docs/method.md` derives the gradient.

use siamlda_linalg::Matrix;

use super::{LossValue, checked_rows, softmax};
use crate::Result;
use crate::base::error::ensure;
use crate::stats::lda::{FLOOR, Scatter, add_scaled, half_squared_distances};

/// Added to each divergence, so that equal means give a finite loss.
const SMALLEST_DIVERGENCE: f64 = 1e-4;
/// The image term's logits are `−TAIL · log(1 + k/d)`, the heavy-tailed form that calibration fits.
const TAIL: f64 = 6.0;

/// The KL loss of Siamese LDA, with its analytic gradient.
///
/// ```
/// let descriptors = [0.0, 2.0, 6.0, 8.0];
/// let loss = siamlda::KlLoss::default().evaluate(&descriptors, 1, &[0, 0, 1, 1])?;
/// // The means are 6 apart and the variance is 1, so the divergence is 18.
/// assert!((loss.value + 18_f64.ln()).abs() < 1e-3);
/// # Ok::<(), siamlda::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct KlLoss {
    /// The power of the mean over class pairs: 1 is classical LDA, 0 geometric, and the default −1 harmonic.
    pub power: f64,
    /// How far the covariance is shrunk towards a sphere, from 0 to 1. `None` is `d / (Q − P)` within [0.01, 0.5].
    pub shrinkage: Option<f64>,
    /// A pair of classes further apart than this divergence is left alone.
    pub cap: Option<f64>,
    /// The weight of an added cross-entropy between each image and the class distributions. The default is 0.
    pub image_weight: f64,
}

impl Default for KlLoss {
    fn default() -> Self {
        Self {
            power: -1.0,
            shrinkage: None,
            cap: None,
            image_weight: 0.0,
        }
    }
}

impl KlLoss {
    /// The loss of row-major `descriptors` with `dim` numbers each.
    ///
    /// It is an error if a number is not finite, there is only one class, or no class has two rows.
    pub fn evaluate(&self, descriptors: &[f64], dim: usize, labels: &[usize]) -> Result<LossValue> {
        self.validate()?;
        let rows = checked_rows(descriptors, dim)?;
        ensure!(
            rows.rows() == labels.len(),
            "there are {} descriptors but {} labels",
            rows.rows(),
            labels.len()
        );
        self.on_matrix(rows, labels)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self {
            power,
            shrinkage,
            cap,
            image_weight,
        } = *self;
        ensure!(
            power.is_finite(),
            "the KL power must be a finite number, not {power}"
        );
        ensure!(
            shrinkage.is_none_or(|share| (0.0..=1.0).contains(&share)),
            "the KL shrinkage must be from 0 to 1"
        );
        ensure!(
            cap.is_none_or(|cap| cap > 0.0),
            "the KL cap must be positive"
        );
        ensure!(
            (0.0..f64::INFINITY).contains(&image_weight),
            "the KL image weight must be 0 or more"
        );
        Ok(())
    }

    pub(super) fn on_matrix(&self, descriptors: Matrix, labels: &[usize]) -> Result<LossValue> {
        let scatter = Scatter::new(descriptors, labels);
        let (rows, classes, dim) = (labels.len(), scatter.classes.len(), scatter.dim());
        ensure!(
            classes > 1,
            "the KL loss needs at least two classes in a batch"
        );
        ensure!(
            rows > classes,
            "the KL loss needs a class with at least two images in a batch"
        );
        if scatter
            .residuals
            .values()
            .iter()
            .chain(scatter.means.values())
            .all(|&value| value == 0.0)
        {
            return Ok(LossValue::new(
                -SMALLEST_DIVERGENCE.ln(),
                Matrix::zeros(rows, dim),
            ));
        }
        let shrinkage = self
            .shrinkage
            .unwrap_or(scatter.scarcity().clamp(0.01, 0.5));
        let whitener = scatter.whitening(shrinkage)?.axes;
        let centred = Matrix::from_fn(rows, dim, |i, j| {
            scatter.residuals[(i, j)] + scatter.means[(scatter.members[i], j)]
        });

        // Both terms are functions of distances in the whitened space, and are differentiated there first.
        let means = scatter.means.mul_transpose(&whitener);
        let cap = self.cap.map_or(f64::INFINITY, |cap| {
            cap + 2.0 * classes as f64 * scatter.scarcity()
        });
        let (mut value, pair_slopes) = self.pair_term(&means, cap);
        let mut by_means = pull(&pair_slopes, &means, &means);
        let mut by_rows = Matrix::zeros(rows, dim);
        let mut stretch = Matrix::zeros(dim, dim);
        if self.image_weight > 0.0 {
            let points = centred.mul_transpose(&whitener);
            let (term, slopes) = self.image_term(&points, &means, &scatter.members);
            value += term;
            by_means.add_scaled(1.0, &pull(&slopes.transpose(), &means, &points));
            by_rows = pull(&slopes, &points, &means);
            stretch = points.transpose_mul(&by_rows);
        }
        stretch.add_scaled(1.0, &means.transpose_mul(&by_means));

        // G, the derivative by the shrunk covariance, reaches each row through S and through the floor.
        let by_covariance = whitener.transpose_mul(&stretch.mul(&whitener)).scaled(-0.5);
        let mean_diagonal = by_covariance.trace() / dim as f64;
        let mut by_within = by_covariance.scaled(1.0 - shrinkage);
        by_within.add_diagonal(shrinkage * mean_diagonal);
        let mut gradient = by_rows.mul(&whitener);
        gradient.add_scaled(2.0 / rows as f64, &scatter.residuals.mul(&by_within));
        gradient.add_scaled(2.0 / rows as f64 * FLOOR * mean_diagonal, &centred);
        let by_means = by_means.mul(&whitener);
        for (row, &class) in scatter.members.iter().enumerate() {
            add_scaled(
                gradient.row_mut(row),
                1.0 / scatter.counts[class] as f64,
                by_means.row(class),
            );
        }
        Ok(LossValue::new(value, gradient))
    }

    /// `−log M_p` and its derivative by each divergence. Logarithms keep any power from overflowing.
    fn pair_term(&self, means: &Matrix, cap: f64) -> (f64, Matrix) {
        let (classes, divergences) = (means.rows(), half_squared_distances(means, means));
        let capped = |a: usize, b: usize| (divergences[(a, b)] + SMALLEST_DIVERGENCE).min(cap);
        let logs: Vec<f64> = (0..classes)
            .flat_map(|a| (0..a).map(move |b| capped(a, b).ln()))
            .collect();
        let pairs = logs.len() as f64;
        let peak = logs
            .iter()
            .copied()
            .max_by(|a, b| (self.power * a).total_cmp(&(self.power * b)))
            .unwrap_or(0.0);
        let excess = logs
            .iter()
            .map(|log| (self.power * (log - peak)).exp_m1())
            .sum::<f64>()
            / pairs;
        let log_mean = if self.power == 0.0 {
            logs.iter().sum::<f64>() / pairs
        } else {
            peak + excess.ln_1p() / self.power
        };
        let slopes = Matrix::from_fn(classes, classes, |a, b| match capped(a, b) {
            divergence if a == b || divergence >= cap => 0.0,
            divergence => -(self.power * (divergence.ln() - log_mean)).exp() / (pairs * divergence),
        });
        (-log_mean, slopes)
    }

    /// The weighted cross-entropy and its derivative by each image's half squared distance to each class.
    fn image_term(&self, points: &Matrix, means: &Matrix, members: &[usize]) -> (f64, Matrix) {
        let (distances, scale) = (half_squared_distances(points, means), points.cols() as f64);
        let (rows, classes) = (points.rows(), means.rows());
        let logits = Matrix::from_fn(rows, classes, |i, c| {
            -TAIL * (distances[(i, c)] / scale).ln_1p()
        });
        let LossValue { value, gradient } = softmax::loss(&logits, members, 0.0);
        let slopes = Matrix::from_fn(rows, classes, |i, c| {
            -TAIL * gradient[i * classes + c] / (scale + distances[(i, c)])
        });
        (self.image_weight * value, slopes.scaled(self.image_weight))
    }
}

/// Row `i` is `Σ_j slopes[i][j] · (points[i] − others[j])`: the derivative through half squared distances.
fn pull(slopes: &Matrix, points: &Matrix, others: &Matrix) -> Matrix {
    let mut out = slopes.mul(others).scaled(-1.0);
    (0..points.rows())
        .for_each(|i| add_scaled(out.row_mut(i), slopes.row(i).iter().sum(), points.row(i)));
    out
}
