//! The linear map from several branches' descriptors to one.
//!
//! Side by side, the descriptors have too many numbers. But which class mean is nearest depends
//! only on the span of the means, so projecting on that keeps the decision.

use siamlda_linalg::Matrix;

use crate::Result;
use crate::model::Descriptors;
use crate::score::alignment::centred;
use crate::stats::lda::{mean_row, principal_axes};

/// The joined descriptor is the sum of what each map gives.
pub(in crate::train) struct Joint {
    pub(super) maps: Vec<Map>,
    /// The variance of the class means along each axis.
    pub eigenvalues: Vec<f64>,
}

/// `y ↦ axes · (y − centre)`
pub(super) struct Map {
    /// The candidate whose descriptors it takes.
    pub part: usize,
    /// The factor by which its class means are drawn in before they are mapped.
    pub reach: f32,
    pub centre: Vec<f64>,
    pub axes: Matrix,
}

/// One branch of a join.
pub(super) struct Weighted {
    pub part: usize,
    /// Its own class means times `reach`.
    pub means: Descriptors,
    pub reach: f32,
    /// Its descriptors are multiplied by this.
    pub weight: f64,
}

fn as_matrix(rows: &Descriptors) -> Matrix {
    Matrix::from_f32(rows.rows().len(), rows.dim(), rows.values())
}

impl Joint {
    pub(super) fn new(branches: &[Weighted], dim: usize) -> Result<Self> {
        let scaled = branches
            .iter()
            .map(|branch| branch.means.scaled(branch.weight as f32));
        let scaled: Vec<Descriptors> = scaled.collect();
        let means = Descriptors::side_by_side(&Vec::from_iter(&scaled));
        let dim = dim.min(means.dim());
        let (variances, axes) = principal_axes(as_matrix(&means), dim)?;

        let mut maps = Vec::new();
        let mut first_column = 0;
        for branch in branches {
            let width = branch.means.dim();
            let own_axes = Matrix::from_fn(dim, width, |i, j| axes[(i, first_column + j)]);
            maps.push(Map {
                part: branch.part,
                reach: branch.reach,
                centre: mean_row(&as_matrix(&branch.means)),
                axes: own_axes.scaled(branch.weight),
            });
            first_column += width;
        }
        // Rounding can make a variance of zero negative.
        let eigenvalues = variances.iter().take(dim).map(|variance| variance.max(0.0));
        Ok(Self {
            maps,
            eigenvalues: eigenvalues.collect(),
        })
    }

    pub(super) fn dim(&self) -> usize {
        self.eigenvalues.len()
    }

    pub(super) fn kept(&self) -> Vec<usize> {
        self.maps.iter().map(|map| map.part).collect()
    }

    /// The joined descriptors, from those that `rows_of` gives for a candidate.
    pub(super) fn apply(&self, rows_of: impl Fn(&Map) -> Descriptors) -> Descriptors {
        let mut sum = Matrix::zeros(rows_of(&self.maps[0]).rows().len(), self.dim());
        for map in &self.maps {
            sum.add_scaled(1.0, &map.product(&rows_of(map)));
        }
        Descriptors::new(self.dim(), sum.to_f32())
    }
}

impl Map {
    pub(super) fn apply(&self, rows: &Descriptors) -> Descriptors {
        Descriptors::new(self.axes.rows(), self.product(rows).to_f32())
    }

    fn product(&self, rows: &Descriptors) -> Matrix {
        centred(rows, &self.centre).mul_transpose(&self.axes)
    }
}
