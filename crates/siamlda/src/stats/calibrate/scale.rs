//! The warp `log(1 + k/b)` that both calibrations apply to a half squared distance `k`, and the search for `b`.
//!
//! Once `b` is fixed, the other parameters enter a logistic model linearly, so their loss is convex.

use std::ops::RangeInclusive;

/// The values that a stored slope or scale may take. Within them no logit overflows.
pub(super) const STORABLE: RangeInclusive<f64> = 1e-50..=1e50;
/// The values that a fitted slope may take. It stays positive, so that nearer always means likelier.
pub(super) const SLOPES: RangeInclusive<f64> = 1e-3..=1e6;
/// Distances are in within-class standard deviations, so a smaller scale would only fit noise.
const SMALLEST_SCALE: f64 = 1e-2;
const REFINEMENTS: usize = 14;

/// Always finite: a `k` that is not a number counts as very far.
pub(super) fn warp(k: f64, scale: f64) -> f64 {
    let farthest = f64::from(f32::MAX);
    (if k.is_nan() {
        farthest
    } else {
        k.clamp(0.0, farthest)
    } / scale)
        .ln_1p()
}

/// The scale with the least `loss`, for the half squared distances `k`.
pub(super) fn best_scale(k: impl Iterator<Item = f64>, mut loss: impl FnMut(f64) -> f64) -> f64 {
    // Far above the largest distance the warp is linear, and a larger scale changes nothing.
    let largest = k.filter(|k| k.is_finite()).fold(1.0, f64::max).min(1e12);
    let (first, last) = (SMALLEST_SCALE.log10(), (100.0 * largest).log10().ceil());
    let mut loss_at = |exponent: f64| loss(10f64.powf(exponent));

    // The loss need not have one minimum in the scale, so find the best decade before narrowing in.
    let decades = (first.round() as i32..=last as i32)
        .map(|decade| (loss_at(decade.into()), f64::from(decade)));
    let centre = decades
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(first, |best| best.1);

    let golden = (5f64.sqrt() - 1.0) / 2.0;
    let (mut near, mut far) = ((centre - 1.0).max(first), (centre + 1.0).min(last));
    let mut best = far + golden * (near - far);
    let mut least = loss_at(best);
    for _ in 0..REFINEMENTS {
        let probe = near + golden * (far - near);
        let value = loss_at(probe);
        if value < least {
            (near, best, least) = (best, probe, value);
        } else {
            (near, far) = (probe, near);
        }
    }
    10f64.powf(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_a_minimum_in_any_decade() {
        for wanted in [0.013, 0.7, 3.0, 420.0, 8e7] {
            let found = best_scale([1e8].into_iter(), |scale| (scale / wanted).ln().powi(2));
            assert!((found / wanted - 1.0).abs() < 0.01, "{found} for {wanted}");
        }
    }
}
