//! Laying one model's discriminant space onto another's, by the class means that they share.

use std::collections::HashMap;

use siamlda_linalg::Matrix;

use crate::Result;
use crate::model::{Both, Descriptors, Model};
use crate::stats::lda::{add_scaled, mean_row, squared_length};

/// An eigenvalue below this share of the largest is a rounding error.
const NEGLIGIBLE: f64 = 1e-12;

/// A shift, a rotation and a change of scale: the orthogonal Procrustes solution. Both spaces are
/// whitened, so nothing else can differ but noise.
pub(crate) struct Alignment {
    from_centre: Vec<f64>,
    /// It drops directions in which the class means do not differ.
    rotation: Matrix,
    pub scale: f64,
    to_centre: Vec<f64>,
}

impl Alignment {
    pub(crate) fn between(from: &Model, to: &Model) -> Self {
        let places: HashMap<&String, usize> = to.classes.iter().zip(0..).collect();
        let shared = |(own, name)| Some((own, *places.get(name)?));
        let classes = from.classes.iter().enumerate();
        let (own, theirs): (Vec<usize>, Vec<usize>) = classes.filter_map(shared).unzip();
        Self::of_points(
            &from.means.discriminant.pick(&own),
            &to.means.discriminant.pick(&theirs),
        )
    }

    pub(crate) fn of_points(from: &Descriptors, to: &Descriptors) -> Self {
        let centre_of = |points: &Descriptors| mean_row(&centred(points, &vec![0.0; points.dim()]));
        let (from_centre, to_centre) = (centre_of(from), centre_of(to));
        let (from, to) = (centred(from, &from_centre), centred(to, &to_centre));
        let dim = to.cols();

        // With C = fromᵀ · to, the rotation is C (CᵀC)^(−1/2).
        let cross = from.transpose_mul(&to);
        let eigen = cross.transpose_mul(&cross).symmetric_eigen();
        let (values, vectors) = eigen.unwrap_or_else(|| (vec![0.0; dim], Matrix::identity(dim)));
        let scaled = Matrix::from_fn(dim, dim, |vector, axis| match values[vector] {
            value if value > NEGLIGIBLE * values[0] => vectors[(vector, axis)] / value.sqrt(),
            _ => 0.0,
        });
        let scale = (squared_length(to.values()) / squared_length(from.values())).sqrt();
        Self {
            from_centre,
            rotation: cross.mul(&vectors.transpose_mul(&scaled)),
            scale: if scale.is_normal() { scale } else { 1.0 },
            to_centre,
        }
    }

    pub(crate) fn apply(&self, points: &Descriptors) -> Descriptors {
        let turned = centred(points, &self.from_centre).mul(&self.rotation);
        let moved = |row, axis| self.scale * turned[(row, axis)] + self.to_centre[axis];
        let values = Matrix::from_fn(turned.rows(), turned.cols(), moved).to_f32();
        Descriptors::new(turned.cols(), values)
    }

    /// The `model` of one branch, with its discriminant space moved.
    pub(crate) fn move_model(&self, model: &Model) -> Result<Model> {
        // A branch's map shifts only before it turns, so the last shift is turned back.
        let axes = self.rotation.transpose().scaled(self.scale);
        let mut centre = self.from_centre.clone();
        let shift = Matrix::new(1, self.to_centre.len(), self.to_centre.clone()).mul(&axes);
        add_scaled(&mut centre, -self.scale.powi(-2), shift.values());
        let dim = centre.len();
        let scatter = Matrix::from_f32(dim, dim, &model.scatter);
        let means = centred(&model.means.discriminant, &centre).mul_transpose(&axes);
        Ok(Model {
            branches: vec![model.branches[0].mapped(&centre, &axes, 1.0)?],
            means: Both {
                discriminant: Descriptors::new(means.cols(), means.to_f32()),
                features: model.means.features.clone(),
            },
            scatter: axes.mul(&scatter).mul_transpose(&axes).to_f32(),
            ..model.clone()
        })
    }
}

/// Each of the `points` less `centre`, as a row.
pub(crate) fn centred(points: &Descriptors, centre: &[f64]) -> Matrix {
    let entry = |row, axis| f64::from(points.row(row)[axis]) - centre[axis];
    Matrix::from_fn(points.rows().len(), points.dim(), entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_motion_is_recovered_from_the_class_means() {
        // A turn with a reflection, a doubling, and then a shift.
        let moved = |points: &[[f32; 2]]| -> Vec<f32> {
            let image = |&[x, y]: &[f32; 2]| [1.2 * x + 1.6 * y + 3.0, 1.6 * x - 1.2 * y - 1.0];
            points.iter().flat_map(image).collect()
        };
        let means = [[0.0, 0.0], [9.0, 1.0], [2.0, 4.0]];
        let points = [[1.0, 2.0], [-5.0, 7.0]];
        let alignment = Alignment::of_points(
            &Descriptors::new(2, means.as_flattened().to_vec()),
            &Descriptors::new(2, moved(&means)),
        );
        let found = alignment.apply(&Descriptors::new(2, points.as_flattened().to_vec()));
        for (found, expected) in found.values().iter().zip(moved(&points)) {
            assert!((found - expected).abs() < 1e-4, "{found} {expected}");
        }
    }
}
