//! Keeping the probabilities and the threshold for unknowns right when classes are enrolled.
//!
//! The network never saw an enrolled image, so the image is held out once it is taken from its
//! class's mean. A class of one image has none to spare, and takes a posterior that calibration
//! has fitted for that case.

use std::collections::{BTreeSet, HashMap};

use super::{Both, Decision, Descriptors, Model, Space};
use crate::Monitor;
use crate::base::rng::Rng;
use crate::stats::calibrate::Posterior;
use crate::stats::lda::{enrolled_variance, trained_variance};

/// About so many of the images are kept to calibrate on.
const MOST_IMAGES: usize = 2000;
/// Fewer say less than the posterior for one image does.
const FEWEST_IMAGES: usize = 19;

/// Images that have just joined enrolled classes, in whole groups.
pub(super) struct Newcomers {
    descriptors: Both<Descriptors>,
    labels: Vec<usize>,
    groups: Vec<usize>,
    /// The chance that a group is kept.
    share: f32,
}

impl Newcomers {
    /// With no `descriptors` yet, for a sample of `count` images.
    pub(super) fn new(descriptors: Both<Descriptors>, count: usize) -> Self {
        Self {
            descriptors,
            labels: Vec::new(),
            groups: Vec::new(),
            share: MOST_IMAGES as f32 / count as f32,
        }
    }

    /// Keeps the image at `row` of a batch, if its group is in the sample.
    pub(super) fn offer(
        &mut self,
        batch: &Both<Descriptors>,
        row: usize,
        label: usize,
        group: usize,
    ) {
        if Rng::new(group as u64, "newcomers").unit() < self.share {
            self.descriptors.append(&batch.pick(&[row]));
            self.labels.push(label);
            self.groups.push(group);
        }
    }
}

impl Model {
    /// What the cost of a class is multiplied by, if it is enrolled from `count` images.
    fn enrolled_scale(&self, count: usize) -> f32 {
        let usual = match self.calibration.enrolled.is_empty() {
            true => trained_variance(&self.counts),
            false => self.calibration.trained_variance.unwrap_or(1.0),
        };
        usual / enrolled_variance(count)
    }

    /// The posterior if each class were enrolled from one image. Such an image is made up of the
    /// class's mean, and the way from some `held_out` image's own mean to that image.
    pub(super) fn one_shot_posterior(
        &self,
        space: Space,
        held_out: &Descriptors,
        labels: &[usize],
    ) -> Option<Posterior> {
        let means = self.means.get(space);
        let scale = self.enrolled_scale(1);
        let costs_of = |row: usize| {
            let mut rng = Rng::new(row as u64, "one shot");
            let cost = |mean: &[f32]| {
                let other = (row + 1 + rng.below(labels.len() - 1)) % labels.len();
                let shrink = enrolled_variance(self.counts[labels[other]]).sqrt().recip();
                let way = held_out.row(other).iter().zip(means.row(labels[other]));
                let example = way
                    .zip(mean)
                    .map(|((to, from), at)| at + shrink * (to - from));
                let squares = example.zip(held_out.row(row)).map(|(a, b)| (a - b).powi(2));
                0.5 * scale * squares.sum::<f32>()
            };
            means.rows().map(cost).collect()
        };
        (labels.len() > 1).then(|| Posterior::fit(costs_of, means.len(), labels))
    }

    /// After the classes from `first_new` on were enrolled. The calibration becomes stale if one of
    /// them has too few images and the model has no posterior for that.
    pub(super) fn recalibrate(&mut self, new: &Newcomers, first_new: usize, monitor: &dyn Monitor) {
        let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
        let key = |row: usize| (new.labels[row], new.groups[row]);
        (0..new.labels.len()).for_each(|row| groups.entry(key(row)).or_default().push(row));
        let has_others = |&row: &usize| groups[&key(row)].len() < self.counts[new.labels[row]];
        let mut rows: Vec<usize> = (0..new.labels.len()).filter(has_others).collect();
        if rows.len() < FEWEST_IMAGES {
            rows.clear();
        }
        let labels: Vec<usize> = rows.iter().map(|&row| new.labels[row]).collect();

        // Each posterior has the say of the classes that it holds for.
        let classes = self.classes.len();
        let sampled = BTreeSet::from_iter(labels.iter().copied());
        let is_judged = |&class: &usize| match class < first_new {
            true => sampled.contains(&class),
            false => !rows.is_empty() && self.counts[class] > 1,
        };
        let (judged, others): (Vec<usize>, Vec<usize>) = (0..classes).partition(is_judged);
        let unchanged = others.partition_point(|&class| class < first_new);
        let one_shot = others.len() - unchanged;
        if unchanged == classes {
            return;
        }

        for space in [Space::Discriminant, Space::Features] {
            let decision = Decision::new(self, space, space);
            let descriptors = new.descriptors.get(space);
            let mut own_costs = vec![0.0; descriptors.len()];
            for (&(class, _), rows) in groups.iter().filter(|(_, rows)| has_others(&rows[0])) {
                let costs = self.costs_without(&descriptors.pick(rows), space, class);
                (rows.iter().zip(costs)).for_each(|(&row, cost)| own_costs[row] = cost);
            }
            let costs_of = |nth: usize| {
                let mut costs = decision.costs(descriptors.row(rows[nth]));
                costs[labels[nth]] = own_costs[rows[nth]];
                costs
            };
            let own = Posterior::fit(costs_of, classes, &labels);
            let old_scores = self.calibration.unknown_scores.get(space);
            let mut scores = old_scores.clone();
            let mut wanted = (scores.len() * judged.len()).div_ceil(others.len().max(1));
            if others.is_empty() {
                scores.clear();
                wanted = rows.len();
            }
            let wanted = wanted.min(rows.len());
            for nth in 0..wanted {
                let costs = costs_of(nth * rows.len() / wanted).into_iter();
                scores.push((2.0 * costs.fold(f32::MAX / 2.0, f32::min)).sqrt());
            }

            let fit = self.calibration.fits.get_mut(space);
            let says = [
                (fit.posterior, unchanged),
                (own, judged.len()),
                (fit.one_shot.unwrap_or(fit.posterior), one_shot),
            ];
            fit.posterior = blend(&says, &scores);
            self.calibration.images = scores.len();
            *self.calibration.unknown_scores.get_mut(space) = scores;
        }
        let calibration = &mut self.calibration;
        let lacks_posterior = calibration.fits.features.one_shot.is_none();
        calibration.stale = calibration.stale && unchanged > 0 || one_shot > 0 && lacks_posterior;
        let rate = calibration.unknown_threshold().map(|old| old.rate);
        if let Some(Err(too_few)) = rate.map(|rate| calibration.set_unknown_thresholds(rate)) {
            monitor.warn(too_few.to_string());
        }
    }

    /// The cost of an enrolled `class` for each image of a `group`, had that not been enrolled.
    fn costs_without(&self, group: &Descriptors, space: Space, class: usize) -> Vec<f32> {
        let mean = self.means.get(space).row(class);
        let others = self.counts[class] - group.len();
        let group_mean = group.means(&vec![0; group.len()], 1);
        let push = group.len() as f32 / others as f32;
        let without = mean.iter().zip(group_mean.values());
        let without: Vec<f32> = without.map(|(all, own)| all + push * (all - own)).collect();
        let scale = self.enrolled_scale(others);
        let half_squares = group.half_squared_distances(&without);
        half_squares.map(|it| scale * it).collect()
    }
}

/// The weighted geometric mean of posteriors: of their b, and of the slope of their logits at the
/// usual one of these `distances`.
fn blend(weighted: &[(Posterior, usize)], distances: &[f32]) -> Posterior {
    let costs = distances.iter().map(|&it| f64::from(it).powi(2) / 2.0);
    let usual_cost = costs.sum::<f64>() / distances.len().max(1) as f64;
    let total: usize = weighted.iter().map(|(_, weight)| weight).sum();
    let mean = |of: &dyn Fn(&Posterior) -> f64| -> f64 {
        let factor = |(it, weight): &(Posterior, usize)| of(it).powf(*weight as f64 / total as f64);
        weighted.iter().map(factor).product()
    };
    let b = mean(&|it| it.b);
    let a = mean(&|it| it.a / (it.b + usual_cost)) * (b + usual_cost);
    Posterior { a, b }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Dataset, Enrollment, Precision, Runtime, Settings, Training};

    const DIM: usize = 100;
    const CLASSES: usize = 20;

    /// Gaussian classes whose means follow from their `family`'s name. Images differ in how noisy
    /// they are, as photographs do.
    fn images(family: &str, each: usize, noise: f32, seed: u64) -> Dataset {
        let mut rng = Rng::new(0, family);
        let means = Vec::from_iter((0..CLASSES * DIM).map(|_| 0.5 * rng.normal()));
        let mut rng = Rng::new(seed, "noise");
        let mut values = Vec::new();
        for mean in means.chunks(DIM).cycle().take(CLASSES * each) {
            let spread = noise * (1.0 + rng.within(0.2));
            values.extend(mean.iter().map(|mean| mean + spread * rng.normal()));
        }
        let labels = (0..CLASSES * each).map(|row| format!("{family}{}", row % CLASSES));
        let data = Dataset::from_vectors(DIM, values).unwrap();
        data.with_labels(&Vec::from_iter(labels)).unwrap()
    }

    #[test]
    fn probabilities_and_flags_hold_for_enrolled_classes() {
        let runtime = Runtime::new(Some(2), Precision::F32).unwrap();
        let mut settings = Settings::default();
        settings.set("arch", "lda").unwrap();
        let old = images("old", 40, 1.0, 1);
        let run = Training::new(&old).settings(settings).run(&runtime);
        let model = run.unwrap().model;
        // Where the new classes vary more than the old, only their own images can tell.
        for (each, noise) in [(1, 1.0), (15, 1.8)] {
            let examples = images("new", each, noise, 2);
            let enrolled = model.enroll(&examples, Enrollment::Replace, &runtime);
            let enrolled = enrolled.unwrap();
            assert!(!enrolled.info().stale);

            let queries = images("new", 50, noise, 3);
            let labels = queries.labels_in(enrolled.classes());
            let predictions = enrolled.predict(&queries, &runtime).unwrap();
            let (mut right, mut confidence, mut flagged) = (0.0, 0.0, 0.0);
            for (prediction, label) in predictions.iter().zip(labels) {
                right += f32::from(Some(prediction.class) == label) / 1000.0;
                confidence += prediction.probabilities[prediction.class] / 1000.0;
                flagged += f32::from(prediction.is_unknown.unwrap()) / 1000.0;
            }
            assert!(
                right < 0.9 && (confidence - right).abs() < 0.08,
                "{each}: {confidence} for {right}"
            );
            assert!(flagged < 0.08, "{each}: {flagged}");
        }
    }
}
