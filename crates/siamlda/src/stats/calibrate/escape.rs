//! The threshold that lets at most a chosen share of defects pass.

use serde::{Deserialize, Serialize};

use super::threshold::{nudged, scores_needed};
use crate::Result;
use crate::base::error::ensure;
use crate::stats::eval::Share;

/// A quantile is one held-out image's own score. This share of it further on, that image gets the
/// same decision from an export, which rounds differently.
const MARGIN: f64 = 1e-4;

/// An image passes if its score is above `value`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EscapeThreshold {
    pub value: f64,
    /// The escape rate that was asked for. The real one is at most this, on average over held-out
    /// sets.
    pub rate: f64,
    /// The 95% interval for the real escape rate of this threshold.
    pub interval: [f64; 2],
    /// The number of held-out defective images.
    pub count: usize,
    /// The share of the held-out good images that does not pass, if there were any.
    pub false_alarm_rate: Option<f64>,
}

impl EscapeThreshold {
    /// A score above 0 favours the good class, and one of −∞ can never pass. `rate` is in (0, 1).
    pub(crate) fn fit(
        scores: &[f64],
        is_good: &[bool],
        groups: Option<&[usize]>,
        rate: f64,
    ) -> Result<Self> {
        let (good, defective): (Vec<usize>, Vec<usize>) =
            (0..scores.len()).partition(|&row| is_good[row]);
        let escapes_at = |threshold: f64| {
            Share::of(
                defective.iter().map(|&row| (row, scores[row] > threshold)),
                groups,
            )
        };
        let independent = escapes_at(f64::INFINITY).groups;
        let allowed = allowed_escapes(defective.len(), independent, rate)?;
        let mut highest_first: Vec<f64> = defective.iter().map(|&row| scores[row]).collect();
        highest_first.sort_unstable_by(|a, b| b.total_cmp(a));
        let quantile = highest_first[allowed];

        // Where the classes lie apart, the quantile is deep among the defects. Going that far would
        // pass defects that the model recognises, and save no good image.
        let good_scores = good.iter().map(|&row| scores[row]);
        let lowest_useful = good_scores
            .filter(|score| score.is_finite())
            .fold(0.0, f64::min);
        let mut value = lowest_useful * (1.0 + MARGIN);
        if quantile.is_finite() {
            value = value.max(quantile + MARGIN * quantile.abs());
        }

        let rejections = good.iter().map(|&row| (row, scores[row] <= value));
        Ok(Self {
            value,
            rate,
            interval: escapes_at(value).interval().unwrap_or([0.0, 1.0]),
            count: defective.len(),
            false_alarm_rate: Share::of(rejections, None).value(),
        })
    }

    /// What to expect on new images, in words.
    pub(crate) fn outlook(&self) -> String {
        let [low, high] = self.interval;
        let false_alarms = match self.false_alarm_rate {
            Some(rate) => format!("{rate:.4} of the held-out good images do not pass"),
            None => "no good image was held out to measure false alarms on".into(),
        };
        format!(
            "by {} defective images, the real escape rate is {low:.4} to {high:.4} (95% interval); \
             {false_alarms}",
            self.count
        )
    }

    /// Checks values that were read from a file.
    pub(crate) fn validate(&self) -> Result<()> {
        let mut shares = self.interval.iter().chain(&self.false_alarm_rate);
        let is_sound = self.value.is_finite()
            && self.rate > 0.0
            && self.rate < 1.0
            && self.count > 0
            && shares.all(|share| (0.0..=1.0).contains(share));
        ensure!(is_sound, "has a damaged threshold for escapes");
        Ok(())
    }
}

/// How many held-out defects may pass, so that the rate would hold even if one more group came and
/// all of it passed. With one image a group, this is the conformal quantile.
fn allowed_escapes(images: usize, groups: usize, rate: f64) -> Result<usize> {
    let needed = scores_needed(rate);
    let what = if groups < images {
        "groups with a defective image"
    } else {
        "defective images"
    };
    // Rounded up, so that the rate which it names will do.
    let lowest = (1e4 / (groups + 1) as f64).ceil() / 1e4;
    let other_cure = (groups > 0).then(|| format!(", or raise `escape_rate=` to {lowest}"));
    ensure!(
        groups >= needed,
        Data: "an escape rate of {rate} needs at least {needed} held-out {what}, and there are \
         {groups}; add {} more{}",
        needed - groups,
        other_cure.unwrap_or_default()
    );
    let group_size = images as f64 / groups as f64;
    let allowed = nudged(rate) * (images as f64 + group_size) - group_size;
    Ok((allowed as usize).min(images - 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::rng::Rng;

    /// The mean real escape rate, and how often in 100 the stated interval holds it.
    ///
    /// Defects score uniformly in (0, 1), so the real rate of a threshold is 1 less its value. Of
    /// the `shots` of a defect, each repeats its score with the probability 0.7.
    fn simulate(defects: usize, shots: usize, rate: f64) -> (f64, f64) {
        const TRIALS: usize = 2_000;
        let mut rng = Rng::new(defects as u64, "escapes");
        let groups: Vec<usize> = (0..defects * shots).map(|row| row / shots).collect();
        let is_good = vec![false; groups.len()];
        let mut total = 0.0;
        let mut covered = 0;
        for _ in 0..TRIALS {
            let own: Vec<f32> = (0..defects).map(|_| rng.unit()).collect();
            let mut scores = Vec::new();
            for &group in &groups {
                let is_repeat = rng.unit() < 0.7;
                scores.push(f64::from(if is_repeat { own[group] } else { rng.unit() }));
            }
            let groups = (shots > 1).then_some(&groups[..]);
            let threshold = EscapeThreshold::fit(&scores, &is_good, groups, rate).unwrap();
            let real = 1.0 - threshold.value;
            let [low, high] = threshold.interval;
            total += real;
            covered += usize::from((low..=high).contains(&real));
        }
        (
            total / TRIALS as f64,
            100.0 * covered as f64 / TRIALS as f64,
        )
    }

    #[test]
    fn the_real_escape_rate_is_the_one_asked_for_and_lies_in_its_interval() {
        for (defects, rate) in [(19, 0.05), (99, 0.05), (199, 0.01), (399, 0.1)] {
            let (real, covered) = simulate(defects, 1, rate);
            println!("{defects} {rate}: {real} {covered}");
            assert!((real / rate - 1.0).abs() < 0.07, "{defects}: {real}");
            assert!((93.0..=99.0).contains(&covered), "{defects}: {covered}");
        }
    }

    #[test]
    fn repeated_shots_do_not_let_more_defects_escape() {
        for (defects, rate) in [(19, 0.05), (99, 0.05), (99, 0.1)] {
            let (real, covered) = simulate(defects, 4, rate);
            println!("{defects} {rate}: {real} {covered}");
            assert!(real < rate && real > 0.25 * rate, "{defects}: {real}");
            assert!(covered >= 93.0, "{defects}: {covered}");
        }
    }

    #[test]
    fn too_few_defects_give_the_number_needed() {
        let fit = |count: usize, groups| {
            EscapeThreshold::fit(&vec![1.0; count], &vec![false; count], groups, 0.05)
        };
        let refusal = |count, groups| fit(count, groups).unwrap_err().to_string();
        assert!(refusal(0, None).ends_with("there are 0; add 19 more"));
        assert!(refusal(18, None).ends_with("add 1 more, or raise `escape_rate=` to 0.0527"));
        assert!(fit(19, None).unwrap().value > 1.0);
        let groups: Vec<usize> = (0..100).map(|row| row % 7).collect();
        assert!(refusal(100, Some(&groups)).contains("19 held-out groups"));
    }

    #[test]
    fn no_defect_is_let_through_for_nothing() {
        let is_good = [false, false, false, true, true];
        let fit = |scores: [f64; 5]| EscapeThreshold::fit(&scores, &is_good, None, 0.5).unwrap();
        let apart = fit([-9.0, -8.0, -7.0, 3.0, 4.0]);
        assert_eq!(apart.value, 0.0);
        assert_eq!(apart.interval[0], 0.0);
        let one_doubtful = fit([-9.0, -8.0, -7.0, -2.0, 4.0]);
        assert!((-2.001..-2.0).contains(&one_doubtful.value));
        assert_eq!(one_doubtful.false_alarm_rate, Some(0.0));
        let unknown = f64::NEG_INFINITY;
        let all_flagged = fit([unknown, unknown, unknown, unknown, 4.0]);
        assert_eq!(all_flagged.value, 0.0);
        assert_eq!(all_flagged.false_alarm_rate, Some(0.5));
    }
}
