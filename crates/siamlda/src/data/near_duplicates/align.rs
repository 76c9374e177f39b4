//! Undoing a small shift and zoom between two thumbnails, by the method of Lucas and Kanade.

use super::residual::{dot, normalise};
use super::signature::{Plane, SIDE};

/// The pixels at each edge that are not compared, because a shift brings in new content there. It
/// is also the largest shift that is undone.
const BORDER: usize = 2;
const INNER: usize = SIDE - 2 * BORDER;
const CENTRE: f32 = (SIDE - 1) as f32 / 2.0;
/// The largest change of scale that is undone.
const MOST_ZOOM: f32 = 0.15;
/// Gauss–Newton steps. Shifts of about a pixel converge in this many.
const STEPS: usize = 3;
/// Keeps the step finite when an image has edges in only one direction.
const DAMPING: f32 = 1e-4;

/// An image that others are aligned to.
pub(super) struct Template {
    /// INNER × INNER, of unit length.
    values: Vec<f32>,
    /// How `values` change with a shift down, a shift right, and a zoom.
    derivatives: [Vec<f32>; 3],
    inverse_hessian: [[f32; 3]; 3],
}

impl Template {
    pub(super) fn new(plane: &Plane) -> Self {
        let mut values = inner(plane);
        let length = normalise(&mut values);
        let mut derivatives = [(); 3].map(|()| Vec::with_capacity(values.len()));
        for row in BORDER..SIDE - BORDER {
            for column in BORDER..SIDE - BORDER {
                let down = (plane[row + 1][column] - plane[row - 1][column]) / (2.0 * length);
                let right = (plane[row][column + 1] - plane[row][column - 1]) / (2.0 * length);
                let zoom = down * (row as f32 - CENTRE) + right * (column as f32 - CENTRE);
                derivatives[0].push(down);
                derivatives[1].push(right);
                derivatives[2].push(zoom);
            }
        }
        let entry = |row: usize, column: usize| {
            let damping = if row == column { DAMPING } else { 0.0 };
            dot(&derivatives[row], &derivatives[column]) + damping
        };
        let hessian = std::array::from_fn(|row| std::array::from_fn(|column| entry(row, column)));
        Self {
            values,
            inverse_hessian: symmetric_inverse(hessian),
            derivatives,
        }
    }

    /// The inner part of `other`, moved to lie over this image.
    pub(super) fn align(&self, other: &Plane) -> Vec<f32> {
        let limits = [BORDER as f32, BORDER as f32, MOST_ZOOM];
        let mut motion = [0.0; 3];
        let mut moved = inner(other);
        for _ in 0..STEPS {
            normalise(&mut moved);
            let pairs = self.values.iter().zip(&moved);
            let error: Vec<f32> = pairs.map(|(wanted, found)| wanted - found).collect();
            let gradient = self.derivatives.each_ref().map(|along| dot(along, &error));
            for (axis, limit) in limits.into_iter().enumerate() {
                let step = dot(&self.inverse_hessian[axis], &gradient);
                motion[axis] = (motion[axis] + step).clamp(-limit, limit);
            }
            moved = resample(other, motion);
        }
        moved
    }
}

/// The plane without its border, row by row.
pub(super) fn inner(plane: &Plane) -> Vec<f32> {
    let mut values = Vec::with_capacity(INNER * INNER);
    for row in &plane[BORDER..SIDE - BORDER] {
        values.extend_from_slice(&row[BORDER..SIDE - BORDER]);
    }
    values
}

/// The inner part after a shift and a zoom about the centre, interpolated bilinearly.
fn resample(plane: &Plane, [down, right, zoom]: [f32; 3]) -> Vec<f32> {
    // For each output position: the pixel before its source, and the weight of the one after.
    let sources = |shift: f32| -> [(usize, f32); INNER] {
        std::array::from_fn(|index| {
            let position = (BORDER + index) as f32;
            let source = position + shift + zoom * (position - CENTRE);
            let before = (source as usize).min(SIDE - 2);
            (before, (source - before as f32).clamp(0.0, 1.0))
        })
    };
    let mix = |first: f32, second: f32, weight: f32| first + weight * (second - first);
    let columns = sources(right);
    let mut values = Vec::with_capacity(INNER * INNER);
    for (above, weight) in sources(down) {
        let row: [f32; SIDE] =
            std::array::from_fn(|at| mix(plane[above][at], plane[above + 1][at], weight));
        values.extend(columns.map(|(left, weight)| mix(row[left], row[left + 1], weight)));
    }
    values
}

/// By cofactors.
fn symmetric_inverse(matrix: [[f32; 3]; 3]) -> [[f32; 3]; 3] {
    let at = |row: usize, column: usize| matrix[row % 3][column % 3];
    let cofactor = |row: usize, column: usize| {
        at(row + 1, column + 1) * at(row + 2, column + 2)
            - at(row + 1, column + 2) * at(row + 2, column + 1)
    };
    let determinant: f32 = (0..3)
        .map(|column| at(0, column) * cofactor(0, column))
        .sum();
    std::array::from_fn(|row| std::array::from_fn(|column| cofactor(row, column) / determinant))
}
