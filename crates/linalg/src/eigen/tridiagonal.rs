//! Householder's reduction of a symmetric matrix to a tridiagonal one.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};

use super::NEGLIGIBLE;
use crate::Matrix;

pub(super) struct Tridiagonal {
    pub(super) diagonal: Vec<f64>,
    /// Entry `i` joins the rows `i` and `i + 1`.
    pub(super) off_diagonal: Vec<f64>,
}

/// Reduces the lower triangle of `matrix`, from its last row up.
///
/// Also returns the reflections `Hᵢ = I − v·vᵀ`, with `v` in the first `i` entries of row `i`. The
/// tridiagonal matrix is `H₁ ⋯ Hₙ₋₁ · matrix · Hₙ₋₁ ⋯ H₁`.
pub(super) fn reduce(mut matrix: Matrix) -> (Tridiagonal, Matrix) {
    let tridiagonal = dispatch!(Level::new(), simd => reduce_in_place(simd, &mut matrix));
    (tridiagonal, matrix)
}

#[inline(always)]
fn reduce_in_place<S: Simd>(simd: S, matrix: &mut Matrix) -> Tridiagonal {
    let size = matrix.rows();
    let mut diagonal = vec![0.0; size];
    let mut off_diagonal = vec![0.0; size.saturating_sub(1)];
    // Memory limits the speed, so each update waits for the next step's pass over the matrix.
    let mut pending = Update {
        v: vec![0.0; size],
        w: vec![0.0; size],
    };
    for i in (0..size).rev() {
        pending.apply_to(&mut matrix.row_mut(i)[..=i]);
        diagonal[i] = matrix[(i, i)];
        if i == 0 {
            break;
        }
        off_diagonal[i - 1] = into_reflection(simd, &mut matrix.row_mut(i)[..i]);
        let v = matrix.row(i)[..i].to_vec();

        // `w = A·v`. A row of the lower triangle also stands for a column of the upper one.
        let mut w = vec![0.0; i];
        for j in 0..i {
            let row = &mut matrix.row_mut(j)[..=j];
            pending.apply_to(row);
            add_scaled(&mut w[..j], v[j], row);
            w[j] = dot(simd, row, &v[..=j]);
        }
        let overlap = dot(simd, &v, &w);
        add_scaled(&mut w, -overlap / 2.0, &v);
        pending = Update { v, w };
    }
    Tridiagonal {
        diagonal,
        off_diagonal,
    }
}

/// A reflection from both sides: `H·A·H = A − v·wᵀ − w·vᵀ`, where `w = A·v − (vᵀ·A·v / 2)·v`.
struct Update {
    v: Vec<f64>,
    w: Vec<f64>,
}

impl Update {
    /// `row` ends at the diagonal.
    #[inline(always)]
    fn apply_to(&self, row: &mut [f64]) {
        let row_v = self.v[row.len() - 1];
        let row_w = self.w[row.len() - 1];
        for ((entry, v), w) in row.iter_mut().zip(&self.v).zip(&self.w) {
            *entry -= row_v * w + row_w * v;
        }
    }
}

/// Replaces `x` by the `v` for which `(I − v·vᵀ)·x` is zero but for its last entry, and returns
/// that entry.
#[inline(always)]
fn into_reflection<S: Simd>(simd: S, x: &mut [f64]) -> f64 {
    let last = x.len() - 1;
    let kept = x[last];
    let others_squared = dot(simd, &x[..last], &x[..last]);
    if others_squared.sqrt() <= NEGLIGIBLE {
        x.fill(0.0);
        return kept;
    }
    // With this sign, neither sum below cancels.
    let length = (others_squared + kept * kept).sqrt().copysign(kept);
    x[last] += length;
    let scale = (length * (length + kept)).sqrt().recip();
    for entry in x {
        *entry *= scale;
    }
    -length
}

#[inline(always)]
fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let (a_lanes, a_rest) = a.as_chunks();
    let (b_lanes, b_rest) = b.as_chunks();
    let mut sums = f64x8::splat(simd, 0.0);
    for (a, b) in a_lanes.iter().zip(b_lanes) {
        sums += f64x8::load_array_ref(simd, a) * f64x8::load_array_ref(simd, b);
    }
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    sums.reduce_sum() + rest
}
