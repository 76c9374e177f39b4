//! The warp `log(1 + k/b)` that both calibrations apply to a half squared distance `k`, and the
//! search for `b`.
//!
//! Once `b` is fixed, the other parameters enter a logistic model linearly, so their loss is
//! convex.

use std::ops::RangeInclusive;

/// The values that a stored slope or scale may take. Within them no logit overflows.
pub(super) const STORABLE: RangeInclusive<f64> = 1e-50..=1e50;
/// The values that a fitted slope may take. It stays positive, so that nearer always means
/// likelier.
pub(super) const SLOPES: RangeInclusive<f64> = 1e-3..=1e6;
/// Distances are in within-class standard deviations, so a smaller scale would only fit noise.
const SMALLEST_SCALE: f64 = 1e-2;
/// Each step of a golden-section search keeps 0.618 of the bracket, so two decades become 0.5%.
const REFINEMENTS: usize = 14;

/// Always finite: a `k` that is not a number counts as very far.
pub(super) fn warp(k: f64, scale: f64) -> f64 {
    let farthest = f64::from(f32::MAX);
    let k = if k.is_nan() {
        farthest
    } else {
        k.clamp(0.0, farthest)
    };
    (k / scale).ln_1p()
}

/// The scale with the least `loss`, for the half squared distances `k`.
pub(super) fn best_scale(k: impl Iterator<Item = f64>, mut loss: impl FnMut(f64) -> f64) -> f64 {
    // Far above the largest distance the warp is linear, and a larger scale changes nothing.
    let largest = k.filter(|k| k.is_finite()).fold(1.0, f64::max).min(1e12);
    let first = SMALLEST_SCALE.log10();
    let last = (100.0 * largest).log10().ceil();
    let mut loss_at = |exponent: f64| loss(10f64.powf(exponent));

    // The loss need not have one minimum in the scale, so find the best decade before narrowing in.
    let decades = (first.round() as i32..=last as i32)
        .map(|decade| (loss_at(decade.into()), f64::from(decade)));
    let centre = decades
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(first, |best| best.1);

    // Golden-section search over the exponent. `best` lies between the bracket's ends, and closer
    // to `near`. The ends swap roles, so either may be the lower one.
    let golden = (5f64.sqrt() - 1.0) / 2.0;
    let mut near = (centre - 1.0).max(first);
    let mut far = (centre + 1.0).min(last);
    let mut best = far + golden * (near - far);
    let mut least_loss = loss_at(best);
    for _ in 0..REFINEMENTS {
        let probe = near + golden * (far - near);
        let probe_loss = loss_at(probe);
        if probe_loss < least_loss {
            near = best;
            best = probe;
            least_loss = probe_loss;
        } else {
            far = near;
            near = probe;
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
