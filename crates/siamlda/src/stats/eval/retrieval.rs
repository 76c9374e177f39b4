//! Scores of the ranking by distance, as pytorch-metric-learning defines them. A query never
//! retrieves from its own group, since finding another shot of itself would measure nothing.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::Metrics;
use crate::base::lists::counts;
use crate::base::rng::Rng;
use crate::stats::descriptors::Labelled;
use crate::stats::neighbours::{Gallery, Neighbour};

/// Each query scans the whole gallery. The mean of this many has a standard error of at most 0.005.
pub(crate) const MOST_QUERIES: usize = 10_000;
/// A thread holds the neighbours of this many queries at a time, so memory grows only with the
/// gallery.
const QUERIES_AT_ONCE: usize = 16;
const NEAREST_CLASSES: usize = 5;
const KEYS: [&str; 4] = [
    "precision_at_1",
    "r_precision",
    "mean_average_precision_at_r",
    "class_recall_at_5",
];

/// One for each of the `KEYS`.
type Scores = [f64; 4];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retrieval {
    /// The means over the queries, or why there are none.
    pub(super) scores: Result<Scores, &'static str>,
    /// The rows that have nothing to find.
    pub(super) left_out: usize,
    /// The other rows.
    eligible: usize,
    /// Those of them that were searched for.
    queries: usize,
}

impl Retrieval {
    pub(crate) const SKIPPED: Self = Self::undefined("it was not asked for", 0);

    const fn undefined(reason: &'static str, left_out: usize) -> Self {
        Self {
            scores: Err(reason),
            left_out,
            eligible: 0,
            queries: 0,
        }
    }

    /// Each row retrieves from `gallery`, or without one from the other rows. Of more than
    /// `most_queries` rows, a seeded sample does.
    pub(crate) fn measure(
        rows: Labelled<'_>,
        gallery: Option<Labelled<'_>>,
        most_queries: usize,
    ) -> Self {
        let search = Search::new(rows, gallery);
        let all_rows = 0..rows.labels.len();
        let mut queries: Vec<usize> = all_rows.filter(|&row| search.relevant(row) > 0).collect();
        let eligible = queries.len();
        let left_out = rows.labels.len() - eligible;
        if queries.is_empty() {
            let reason = match gallery {
                Some(_) => "no query's class is in the gallery, outside its own group",
                None => "no class has two images that are not of one group",
            };
            return Self::undefined(reason, left_out);
        }
        let mut values = rows.descriptors.iter().chain(search.references.descriptors);
        if !values.all(|value| value.is_finite()) {
            return Self::undefined("the descriptors are not finite", left_out);
        }
        if eligible > most_queries {
            Rng::new(0, "queries").shuffle(&mut queries);
            queries.truncate(most_queries);
        }

        // Queries that are searched together then need about as many neighbours as each other.
        queries.sort_by_cached_key(|&row| search.relevant(row));
        let prepared = Gallery::new(search.references.descriptors, rows.dim);
        let batches = queries.par_chunks(QUERIES_AT_ONCE);
        let each: Vec<_> = batches
            .flat_map_iter(|batch| search.score(&prepared, batch))
            .map(|scores| (scores, 1))
            .collect();
        Self {
            scores: Ok(weighted_mean(&each)),
            left_out,
            eligible,
            queries: queries.len(),
        }
    }

    /// The means over all queries of at least one fold, where each searched its own fold.
    pub(crate) fn pooled(folds: &[Self]) -> Self {
        let scores_of = |fold: &Self| Some((fold.scores.ok()?, fold.eligible));
        let scored: Vec<_> = folds.iter().filter_map(scores_of).collect();
        Self {
            scores: match scored[..] {
                [] => folds[0].scores,
                _ => Ok(weighted_mean(&scored)),
            },
            left_out: folds.iter().map(|fold| fold.left_out).sum(),
            eligible: folds.iter().map(|fold| fold.eligible).sum(),
            queries: folds.iter().map(|fold| fold.queries).sum(),
        }
    }
}

impl Metrics {
    pub(crate) fn add_retrieval(&mut self, retrieval: Retrieval) {
        self.left_out_of_retrieval = retrieval.left_out;
        self.sampled_queries = Some(retrieval.queries).filter(|&count| count < retrieval.eligible);
        match retrieval.scores {
            Ok(scores) => {
                [
                    self.precision_at_1,
                    self.r_precision,
                    self.mean_average_precision_at_r,
                    self.class_recall_at_5,
                ] = scores.map(Some);
            }
            Err(reason) => self.explain(&KEYS, reason),
        }
    }
}

struct Search<'a> {
    rows: Labelled<'a>,
    references: Labelled<'a>,
    /// The group of each reference.
    groups: Vec<usize>,
    /// The number of references in each class, and in each class and group.
    class_sizes: BTreeMap<usize, usize>,
    shot_counts: BTreeMap<(usize, usize), usize>,
}

impl<'a> Search<'a> {
    fn new(rows: Labelled<'a>, gallery: Option<Labelled<'a>>) -> Self {
        let references = gallery.unwrap_or(rows);
        // A gallery without groups has nothing in common with the rows.
        let is_apart = gallery.is_some_and(|gallery| gallery.groups.is_none());
        let group = |place| {
            if is_apart {
                usize::MAX
            } else {
                references.group(place)
            }
        };
        let groups: Vec<usize> = (0..references.labels.len()).map(group).collect();
        let labels = references.labels.iter().copied();
        Self {
            rows,
            references,
            class_sizes: counts(labels.clone()),
            shot_counts: counts(labels.zip(groups.iter().copied())),
            groups,
        }
    }

    /// R: the number of images that `row` should find.
    fn relevant(&self, row: usize) -> usize {
        let label = self.rows.labels[row];
        let own = self.shot_counts.get(&(label, self.rows.group(row)));
        self.class_sizes.get(&label).unwrap_or(&0) - own.unwrap_or(&0)
    }

    fn score(&self, prepared: &Gallery, batch: &[usize]) -> Vec<Scores> {
        let queries = batch.iter().flat_map(|&row| self.rows.row(row));
        let queries: Vec<f32> = queries.copied().collect();
        let most_relevant = batch.iter().map(|&row| self.relevant(row)).max();
        let first_try = most_relevant.unwrap_or(0) + 4 * NEAREST_CLASSES;
        prepared.nearest_until(&queries, first_try, |query, neighbours| {
            self.score_ranking(batch[query], neighbours)
        })
    }

    /// `None` if the neighbours are too few to tell.
    fn score_ranking(&self, row: usize, neighbours: &[Neighbour]) -> Option<Scores> {
        let places = neighbours.iter().map(|neighbour| neighbour.index);
        let others = places.filter(|&place| self.groups[place] != self.rows.group(row));
        let labels: Vec<usize> = others.map(|place| self.references.labels[place]).collect();
        let label = self.rows.labels[row];
        let relevant = self.relevant(row);

        let mut found = 0.0;
        let mut precisions = 0.0;
        for (rank, _) in (1..)
            .zip(labels.get(..relevant)?)
            .filter(|hit| *hit.1 == label)
        {
            found += 1.0;
            precisions += found / f64::from(rank);
        }
        let nearer_classes = counts(labels.iter().take_while(|&&other| other != label)).len();
        let is_recalled = nearer_classes < NEAREST_CLASSES;
        (!is_recalled || labels.contains(&label)).then_some([
            f64::from(labels[0] == label),
            found / relevant as f64,
            precisions / relevant as f64,
            f64::from(is_recalled),
        ])
    }
}

fn weighted_mean(all: &[(Scores, usize)]) -> Scores {
    let total: usize = all.iter().map(|(_, weight)| weight).sum();
    std::array::from_fn(|key| {
        let terms = all
            .iter()
            .map(|(scores, weight)| scores[key] * *weight as f64);
        terms.sum::<f64>() / total as f64
    })
}
