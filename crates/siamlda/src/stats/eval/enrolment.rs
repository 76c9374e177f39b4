//! How well unseen classes would be recognised, had they been enrolled from a few of their images.

use serde::Serialize;

use super::{Labelled, Metrics};
use crate::base::lists::grouped;
use crate::base::rng::Rng;
use crate::stats::lda::enrolled_variance;
use crate::stats::neighbours::nearest;

/// Each is the number of images that a class is enrolled from.
const SHOTS: [usize; 2] = [1, 5];
/// Examples are drawn anew until about this many images have been classified, or this many times.
const WANTED_QUERIES: usize = 20_000;
const MOST_DRAWS: usize = 200;
/// The choice of the examples matters most, so each draw classifies only so many images of a class.
const QUERIES_OF_A_CLASS: usize = 20;

/// The accuracy on the other images of unseen classes, over many random choices of the images that
/// they are enrolled from. Scores are fractions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EnrolmentMetrics {
    /// The images that each class is enrolled from.
    pub images_per_class: usize,
    /// The unseen classes that have enough images for that.
    pub classes: usize,
    /// When they are added to the model's classes.
    pub accuracy: f64,
    /// When they replace the model's classes.
    pub accuracy_replacing: f64,
}

/// The images of the unseen classes.
struct Newcomers<'a> {
    images: Labelled<'a>,
    /// For each class, its rows.
    members: Vec<Vec<usize>>,
    /// For each row, the distance to the nearest of the model's own classes.
    to_known: Vec<f32>,
}

#[derive(Default)]
struct Tally {
    queries: usize,
    hits: usize,
    hits_replacing: usize,
}

impl Metrics {
    /// `means` are those of the model's classes, in the space of the `images`. Their own images have
    /// this `variance` about them.
    pub(crate) fn add_enrolment(&mut self, images: Labelled<'_>, means: &[f32], variance: f32) {
        let mut members = grouped(images.labels.iter().copied().zip(0..));
        members.retain(|&label, _| label >= self.known());
        if members.is_empty() {
            return;
        }
        let found = nearest(means, images.descriptors, images.dim, 1);
        let newcomers = Newcomers {
            images,
            members: members.into_values().collect(),
            to_known: found
                .iter()
                .map(|means| means[0].distance / variance.sqrt())
                .collect(),
        };
        let scores = SHOTS.into_iter().filter_map(|shots| newcomers.score(shots));
        self.enrolment = scores.collect();
    }
}

impl Newcomers<'_> {
    /// `None` if no image is left to classify.
    fn score(&self, shots: usize) -> Option<EnrolmentMetrics> {
        let mut members = self.members.clone();
        members.retain(|rows| rows.len() > shots);
        let queries_of = |rows: &Vec<usize>| QUERIES_OF_A_CLASS.min(rows.len() - shots);
        let queries: usize = members.iter().map(queries_of).sum();
        let draws = WANTED_QUERIES.checked_div(queries)?.clamp(1, MOST_DRAWS);
        let mut rng = Rng::new(0, "enrolment");
        let mut tally = Tally::default();
        for _ in 0..draws {
            for rows in &mut members {
                rng.shuffle(rows);
            }
            self.classify(&members, shots, &mut tally);
        }
        (tally.queries > 0).then(|| EnrolmentMetrics {
            images_per_class: shots,
            classes: members.len(),
            accuracy: tally.hits as f64 / tally.queries as f64,
            accuracy_replacing: tally.hits_replacing as f64 / tally.queries as f64,
        })
    }

    /// Enrols each class from its first `shots` rows, and classifies some of the others.
    fn classify(&self, members: &[Vec<usize>], shots: usize, tally: &mut Tally) {
        let mut means = Vec::new();
        let mut queries = Vec::new();
        for (class, rows) in members.iter().enumerate() {
            let (examples, others) = rows.split_at(shots);
            means.extend(self.mean_of(examples));
            // Another shot of an example would measure memory.
            let is_apart = |&&row: &&usize| {
                let mut groups = examples.iter().map(|&example| self.images.group(example));
                groups.all(|group| group != self.images.group(row))
            };
            let rows = others.iter().filter(is_apart).take(QUERIES_OF_A_CLASS);
            queries.extend(rows.map(|&row| (row, class)));
        }
        let descriptors = queries.iter().flat_map(|&(row, _)| self.images.row(row));
        let descriptors: Vec<f32> = descriptors.copied().collect();
        let found = nearest(&means, &descriptors, self.images.dim, 1);
        let deviation = enrolled_variance(shots).sqrt();
        for ((row, class), neighbours) in queries.into_iter().zip(found) {
            let mean = neighbours[0];
            let is_right = mean.index == class;
            tally.queries += 1;
            tally.hits_replacing += usize::from(is_right);
            tally.hits += usize::from(is_right && mean.distance / deviation < self.to_known[row]);
        }
    }

    fn mean_of(&self, rows: &[usize]) -> impl Iterator<Item = f32> {
        (0..self.images.dim).map(move |axis| {
            let sum: f32 = rows.iter().map(|&row| self.images.row(row)[axis]).sum();
            sum / rows.len() as f32
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a line, with the model's one class at 0.
    fn scores(points: &[f32], labels: &[usize], groups: &[usize]) -> Vec<EnrolmentMetrics> {
        let classes = ["known", "near", "far"].map(String::from);
        let mut metrics = Metrics::counted(&classes, 1, labels);
        let images = Labelled {
            descriptors: points,
            dim: 1,
            labels,
            groups: Some(groups),
        };
        metrics.add_enrolment(images, &[0.0], 1.0);
        metrics.enrolment
    }

    #[test]
    fn the_old_classes_are_rivals_unless_they_are_replaced() {
        // Enrolled from 3, the image at 1 goes to the old class. Enrolled from 1, that at 3 is right.
        let found = scores(&[1.0, 3.0, 50.0, 51.0], &[1, 1, 2, 2], &[0, 1, 2, 3]);
        let [one_shot] = found[..] else {
            panic!("two images cannot give five examples: {found:?}")
        };
        assert_eq!((one_shot.classes, one_shot.accuracy_replacing), (2, 1.0));
        assert!((one_shot.accuracy - 0.75).abs() < 0.08, "{one_shot:?}");
    }

    #[test]
    fn an_image_is_never_matched_with_another_shot_of_itself() {
        // The two subjects of one class lie on either side of the other class.
        let points = [10.0, 10.0, 90.0, 90.0, 50.0, 50.0];
        let labels = [1, 1, 1, 1, 2, 2];
        let apart = scores(&points, &labels, &[0, 1, 2, 3, 4, 5]);
        assert_eq!(apart[0].accuracy_replacing, 0.5);
        let grouped = scores(&points, &labels, &[0, 0, 1, 1, 2, 2]);
        assert_eq!(grouped[0].accuracy_replacing, 0.0);
        assert!(scores(&points, &labels, &[0; 6]).is_empty());
    }
}
