//! The KL loss: minus the logarithm of a power mean of the divergences between all pairs of classes
//! in a batch.
//!
//! `docs/method.md` derives the gradient, and the comments use its symbols: a batch has Q
//! descriptors of d numbers, from P classes.

use siamlda_linalg::Matrix;

use super::{LossValue, checked_rows, softmax};
use crate::Result;
use crate::base::error::ensure;
use crate::stats::lda::{FLOOR, Scatter, add_scaled, half_squared_distances};

/// Added to each divergence, so that equal means give a finite loss.
const SMALLEST_DIVERGENCE: f64 = 1e-4;
/// The image term's logits are `−TAIL · log(1 + k/d)`, where k is half a squared distance. It is
/// the heavy-tailed form that calibration fits.
const TAIL: f64 = 6.0;
/// The limits of the shrinkage α when the batch decides it.
const LEAST_SHRINKAGE: f64 = 0.01;
const MOST_SHRINKAGE: f64 = 0.5;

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
    /// The power of the mean over class pairs: 1 is classical LDA, 0 geometric, and the default −1
    /// harmonic.
    pub power: f64,
    /// How far the covariance is shrunk towards a sphere, from 0 to 1. `None` is `d / (Q − P)`
    /// within [0.01, 0.5], for Q descriptors of d numbers from P classes.
    pub shrinkage: Option<f64>,
    /// A pair of classes further apart than this divergence is left alone.
    pub cap: Option<f64>,
    /// The weight of an added cross-entropy between each image and the class distributions. The
    /// default is 0.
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
        let rows = labels.len();
        let classes = scatter.classes.len();
        let dim = scatter.dim();
        ensure!(
            classes > 1,
            "the KL loss needs at least two classes in a batch"
        );
        ensure!(
            rows > classes,
            "the KL loss needs a class with at least two images in a batch"
        );
        if is_zero(&scatter.residuals) && is_zero(&scatter.means) {
            // The descriptors are identical, so there is nothing to whiten by.
            let value = -SMALLEST_DIVERGENCE.ln();
            return Ok(LossValue::new(value, Matrix::zeros(rows, dim)));
        }

        let batch_shrinkage = scatter.scarcity().clamp(LEAST_SHRINKAGE, MOST_SHRINKAGE);
        let shrinkage = self.shrinkage.unwrap_or(batch_shrinkage);
        // d × d: W, with WᵀW = S̃⁻¹.
        let whitener = scatter.whitening(shrinkage)?.axes;
        // Q × d: y − ū.
        let centred = Matrix::from_fn(rows, dim, |i, j| {
            scatter.residuals[(i, j)] + scatter.means[(scatter.members[i], j)]
        });
        let whitened = self.in_whitened_space(&scatter, &centred, &whitener);

        // d × d: G = ∂L/∂S̃, and from it ∂L/∂S, by S̃ = (1 − α) S + (α tr(S)/d + ε) I.
        let shrunk_gradient = whitener
            .transpose_mul(&whitened.map_gradient.mul(&whitener))
            .scaled(-0.5);
        let mean_diagonal = shrunk_gradient.trace() / dim as f64;
        let mut within_gradient = shrunk_gradient.scaled(1.0 - shrinkage);
        within_gradient.add_diagonal(shrinkage * mean_diagonal);

        // A descriptor acts on the loss directly, through S, through ε and through its class mean.
        let mut gradient = whitened.point_gradient.mul(&whitener);
        let covariance_scale = 2.0 / rows as f64;
        gradient.add_scaled(covariance_scale, &scatter.residuals.mul(&within_gradient));
        gradient.add_scaled(covariance_scale * FLOOR * mean_diagonal, &centred);
        let mean_gradient = whitened.mean_gradient.mul(&whitener);
        for (row, &class) in scatter.members.iter().enumerate() {
            let share = 1.0 / scatter.counts[class] as f64;
            add_scaled(gradient.row_mut(row), share, mean_gradient.row(class));
        }
        Ok(LossValue::new(whitened.value, gradient))
    }

    /// Both terms depend only on Euclidean distances after whitening, so they are differentiated
    /// there first.
    fn in_whitened_space(
        &self,
        scatter: &Scatter,
        centred: &Matrix,
        whitener: &Matrix,
    ) -> WhitenedLoss {
        let dim = scatter.dim();
        let means = scatter.means.mul_transpose(whitener);
        // Sampling noise inflates a measured divergence, so the cap rises by 2 d P / (Q − P).
        let noise_allowance = 2.0 * means.rows() as f64 * scatter.scarcity();
        let cap = self.cap.map_or(f64::INFINITY, |cap| cap + noise_allowance);

        let (mut value, divergence_gradient) = self.pair_term(&means, cap);
        let mut mean_gradient = through_distances(&divergence_gradient, &means, &means);
        let mut point_gradient = Matrix::zeros(centred.rows(), dim);
        let mut map_gradient = Matrix::zeros(dim, dim);
        if self.image_weight > 0.0 {
            let points = centred.mul_transpose(whitener);
            let (term, distance_gradient) = self.image_term(&points, &means, &scatter.members);
            value += term;
            let by_class = distance_gradient.transpose();
            mean_gradient.add_scaled(1.0, &through_distances(&by_class, &means, &points));
            point_gradient = through_distances(&distance_gradient, &points, &means);
            map_gradient = points.transpose_mul(&point_gradient);
        }
        map_gradient.add_scaled(1.0, &means.transpose_mul(&mean_gradient));
        WhitenedLoss {
            value,
            mean_gradient,
            point_gradient,
            map_gradient,
        }
    }

    /// `−log M_p`, and P × P, its derivative by each divergence. `means` are whitened.
    fn pair_term(&self, means: &Matrix, cap: f64) -> (f64, Matrix) {
        let classes = means.rows();
        let divergences = half_squared_distances(means, means);
        let capped = |a: usize, b: usize| (divergences[(a, b)] + SMALLEST_DIVERGENCE).min(cap);
        let logs: Vec<f64> = (0..classes)
            .flat_map(|a| (0..a).map(move |b| capped(a, b).ln()))
            .collect();
        let pairs = logs.len() as f64;
        let log_mean = log_power_mean(&logs, self.power);

        let gradient = Matrix::from_fn(classes, classes, |a, b| {
            let divergence = capped(a, b);
            if a == b || divergence >= cap {
                return 0.0;
            }
            // (E / M_p)^p, whose mean over the pairs is 1.
            let weight = (self.power * (divergence.ln() - log_mean)).exp();
            -weight / (pairs * divergence)
        });
        (-log_mean, gradient)
    }

    /// The weighted cross-entropy, and Q × P, its derivative by half the squared distance from each
    /// image to each class. `points` and `means` are whitened.
    fn image_term(&self, points: &Matrix, means: &Matrix, members: &[usize]) -> (f64, Matrix) {
        let rows = points.rows();
        let classes = means.rows();
        let dim = points.cols() as f64;
        let distances = half_squared_distances(points, means);
        let logits = Matrix::from_fn(rows, classes, |i, c| {
            -TAIL * (distances[(i, c)] / dim).ln_1p()
        });
        let cross_entropy = softmax::loss(&logits, members, 0.0);
        let gradient = Matrix::from_fn(rows, classes, |i, c| {
            -TAIL * cross_entropy.gradient[i * classes + c] / (dim + distances[(i, c)])
        });
        let value = self.image_weight * cross_entropy.value;
        (value, gradient.scaled(self.image_weight))
    }
}

/// The loss, and its derivatives in the whitened space.
struct WhitenedLoss {
    value: f64,
    /// P × d: by each class mean.
    mean_gradient: Matrix,
    /// Q × d: by each descriptor, with the means held still. Only the image term has any.
    point_gradient: Matrix,
    /// d × d: by a linear map of the whole space, at the identity. Changing S̃ is such a map.
    map_gradient: Matrix,
}

fn is_zero(matrix: &Matrix) -> bool {
    matrix.values().iter().all(|&value| value == 0.0)
}

/// The logarithm of the power mean of some numbers, from their logarithms.
fn log_power_mean(logs: &[f64], power: f64) -> f64 {
    let count = logs.len() as f64;
    if power == 0.0 {
        // The limit is the geometric mean.
        return logs.iter().sum::<f64>() / count;
    }
    // Taking out the largest term keeps any power from overflowing. `exp_m1` and `ln_1p` keep a
    // power near zero precise.
    let by_term = |a: &f64, b: &f64| (power * a).total_cmp(&(power * b));
    let dominant = logs.iter().copied().max_by(by_term).unwrap_or(0.0);
    let terms_minus_one = logs.iter().map(|log| (power * (log - dominant)).exp_m1());
    let mean_minus_one = terms_minus_one.sum::<f64>() / count;
    dominant + mean_minus_one.ln_1p() / power
}

/// The chain rule from half squared distances to `points`. `distance_gradient` is points × others,
/// and row `i` of the result is `Σ_j distance_gradient[i][j] · (points[i] − others[j])`.
fn through_distances(distance_gradient: &Matrix, points: &Matrix, others: &Matrix) -> Matrix {
    let mut gradient = distance_gradient.mul(others).scaled(-1.0);
    for i in 0..points.rows() {
        let row_sum = distance_gradient.row(i).iter().sum();
        add_scaled(gradient.row_mut(i), row_sum, points.row(i));
    }
    gradient
}
