//! The orthogonal matrix whose rows become the eigenvectors.
//!
//! Reflections and rotations mix rows, and treat each column alone. So the matrix is kept as narrow
//! strips of columns, and a strip takes many of them while it is in the cache.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};

use crate::Matrix;

const LANES: usize = 8;
/// Four independent vectors hide the latency of a multiply-add. A strip of 4096 rows is then 1 MiB,
/// the size of a usual level-2 cache.
const VECTORS: usize = 4;
const STRIP_COLUMNS: usize = VECTORS * LANES;
/// Enough to repay fetching a strip from memory. Their rotations take as much room as two strips.
const SWEEPS_AT_ONCE: usize = 32;
/// With a row more for each sweep, a window is 24 KiB, which fits a level-1 cache.
const WINDOW_ROWS: usize = 64;

/// One row of a strip, aligned to cache lines.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct StripRow([[f64; LANES]; VECTORS]);

/// Turns two rows `a` and `b` into `cos·a + sin·b` and `cos·b − sin·a`.
#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub(super) cos: f64,
    pub(super) sin: f64,
}

/// Rotations of the rows `first` and `first + 1`, then `first + 1` and `first + 2`, and so on.
pub(super) struct Sweep {
    pub(super) first: usize,
    pub(super) rotations: Vec<Rotation>,
}

pub(super) struct Basis {
    strips: Vec<Vec<StripRow>>,
    pending: Vec<Sweep>,
}

impl Basis {
    /// `H₁ ⋯ Hₙ₋₁`, where `Hᵢ = I − v·vᵀ` has its `v` in the first `i` entries of row `i`.
    pub(super) fn from_reflections(reflections: Matrix) -> Self {
        let size = reflections.rows();
        let mut strips = Vec::new();
        for first in (0..size).step_by(STRIP_COLUMNS) {
            let mut strip = vec![StripRow::default(); size];
            for (column, row) in strip[first..].iter_mut().take(STRIP_COLUMNS).enumerate() {
                row.0.as_flattened_mut()[column] = 1.0;
            }
            dispatch!(Level::new(), simd => reflect_strip(simd, &mut strip, &reflections));
            strips.push(strip);
        }
        Self {
            strips,
            pending: Vec::new(),
        }
    }

    pub(super) fn rotate(&mut self, sweep: Sweep) {
        self.pending.push(sweep);
        if self.pending.len() == SWEEPS_AT_ONCE {
            self.apply_pending();
        }
    }

    /// All rows, in the given order.
    pub(super) fn into_rows(mut self, order: &[usize]) -> Matrix {
        self.apply_pending();
        let mut matrix = Matrix::zeros(order.len(), order.len());
        for (to, &from) in order.iter().enumerate() {
            let parts = matrix.row_mut(to).chunks_mut(STRIP_COLUMNS);
            for (part, strip) in parts.zip(&self.strips) {
                part.copy_from_slice(&strip[from].0.as_flattened()[..part.len()]);
            }
        }
        matrix
    }

    fn apply_pending(&mut self) {
        for strip in &mut self.strips {
            dispatch!(Level::new(), simd => rotate_strip(simd, strip, &self.pending));
        }
        self.pending.clear();
    }
}

/// Each pass over the strip applies one reflection, and finds `vᵀ · strip` for the next.
#[inline(always)]
fn reflect_strip<S: Simd>(simd: S, strip: &mut [StripRow], reflections: &Matrix) {
    let size = strip.len();
    let zeros = [f64x8::splat(simd, 0.0); VECTORS];
    let mut overlap = zeros;
    // The first pass has nothing to apply: its `overlap` is zero, whatever its `v`.
    for i in (1..=size).rev() {
        let v = &reflections.row(i.min(size - 1))[..i];
        let next_v = &reflections.row(i - 1)[..i - 1];
        let mut next_overlap = zeros;
        for (j, (row, &weight)) in strip.iter_mut().zip(v).enumerate() {
            let next_weight = next_v.get(j).copied().unwrap_or(0.0);
            for k in 0..VECTORS {
                let entries = overlap[k].mul_add(-weight, f64x8::load_array(simd, row.0[k]));
                row.0[k] = entries.to_array();
                next_overlap[k] = entries.mul_add(next_weight, next_overlap[k]);
            }
        }
        overlap = next_overlap;
    }
}

/// All sweeps pass over one window of rows before any goes on. Each stays a row behind the sweep
/// before it, so every row still takes its rotations in order.
#[inline(always)]
fn rotate_strip<S: Simd>(simd: S, strip: &mut [StripRow], sweeps: &[Sweep]) {
    for window in (0..strip.len() + sweeps.len()).step_by(WINDOW_ROWS) {
        for (lag, Sweep { first, rotations }) in sweeps.iter().enumerate() {
            let start = window.saturating_sub(first + lag);
            let end = (window + WINDOW_ROWS).saturating_sub(first + lag);
            let end = end.min(rotations.len());
            if start < end {
                rotate_rows(simd, &mut strip[first + start..], &rotations[start..end]);
            }
        }
    }
}

#[inline(always)]
fn rotate_rows<S: Simd>(simd: S, rows: &mut [StripRow], rotations: &[Rotation]) {
    let rows = &mut rows[..=rotations.len()];
    // The lower row of one rotation is the upper row of the next, so it stays in registers.
    let mut upper = rows[0].0;
    for (i, &Rotation { cos, sin }) in rotations.iter().enumerate() {
        for (k, upper) in upper.iter_mut().enumerate() {
            let a = f64x8::load_array(simd, *upper);
            let b = f64x8::load_array(simd, rows[i + 1].0[k]);
            rows[i].0[k] = a.mul_add(cos, b * sin).to_array();
            *upper = a.mul_add(-sin, b * cos).to_array();
        }
    }
    rows[rotations.len()].0 = upper;
}
