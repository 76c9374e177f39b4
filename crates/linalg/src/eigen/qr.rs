//! The implicit QR algorithm with Wilkinson's shift, for a symmetric tridiagonal matrix.

use super::NEGLIGIBLE;
use super::basis::{Basis, Rotation, Sweep};
use super::tridiagonal::Tridiagonal;

/// LAPACK's limit. An eigenvalue usually takes two.
const MAX_SWEEPS_AN_EIGENVALUE: usize = 30;

/// The eigenvalues, in no order. Row `i` of `basis` becomes the eigenvector of the `i`th.
pub(super) fn diagonalise(mut matrix: Tridiagonal, basis: &mut Basis) -> Option<Vec<f64>> {
    let entries = matrix.diagonal.iter().chain(&matrix.off_diagonal);
    let largest = entries.fold(0.0, |largest: f64, entry| largest.max(entry.abs()));
    // The reduction has already made errors of this size.
    let is_zero = |entry: &f64| entry.abs() <= f64::EPSILON * largest;

    for _ in 0..=MAX_SWEEPS_AN_EIGENVALUE * matrix.diagonal.len() {
        // The rows `first..=last` are the last block that no zero splits.
        let Some(last_link) = matrix.off_diagonal.iter().rposition(|x| !is_zero(x)) else {
            return Some(matrix.diagonal);
        };
        let last = last_link + 1;
        let split = matrix.off_diagonal[..last].iter().rposition(is_zero);
        let first = split.map_or(0, |link| link + 1);
        let rotations = sweep(
            &mut matrix.diagonal[first..=last],
            &mut matrix.off_diagonal[first..last],
        );
        basis.rotate(Sweep { first, rotations });
    }
    None
}

/// One QR step. The first rotation makes a bulge beside the three diagonals, and the others chase
/// it down and out of the matrix.
fn sweep(diagonal: &mut [f64], off_diagonal: &mut [f64]) -> Vec<Rotation> {
    let mut rotations = Vec::with_capacity(off_diagonal.len());
    let mut kept = diagonal[0] - wilkinson_shift(diagonal, off_diagonal);
    let mut bulge = off_diagonal[0];
    for i in 0..off_diagonal.len() {
        let length = (kept * kept + bulge * bulge).sqrt();
        let (cos, sin) = if length > NEGLIGIBLE {
            (kept / length, bulge / length)
        } else {
            (1.0, 0.0)
        };
        rotations.push(Rotation { cos, sin });
        if i > 0 {
            off_diagonal[i - 1] = length;
        }

        // Rotates the 2 × 2 block at `i` from both sides, which keeps its trace.
        let link = off_diagonal[i];
        let mixed = sin * (diagonal[i + 1] - diagonal[i]) + 2.0 * cos * link;
        diagonal[i] += sin * mixed;
        diagonal[i + 1] -= sin * mixed;
        kept = cos * mixed - link;
        off_diagonal[i] = kept;

        if let Some(next_link) = off_diagonal.get_mut(i + 1) {
            bulge = sin * *next_link;
            *next_link *= cos;
        }
    }
    rotations
}

/// The eigenvalue of the last 2 × 2 block that is nearer to the last diagonal entry.
fn wilkinson_shift(diagonal: &[f64], off_diagonal: &[f64]) -> f64 {
    let last = diagonal.len() - 1;
    let link = off_diagonal[last - 1];
    let half_gap = (diagonal[last - 1] - diagonal[last]) / 2.0;
    diagonal[last] - link * link / (half_gap + half_gap.hypot(link).copysign(half_gap))
}
