//! Scores of the ranking by distance, as pytorch-metric-learning defines them.

use rayon::prelude::*;

use super::Metrics;
use crate::base::rng::Rng;
use crate::stats::neighbours::Gallery;

/// Each query scans the whole gallery. The mean of this many has a standard error of at most 0.005.
pub(crate) const MOST_QUERIES: usize = 10_000;
/// A thread holds the neighbours of this many queries at a time, so memory grows only with the
/// gallery.
const QUERIES_AT_ONCE: usize = 16;

/// Descriptors, row by row, and the label of each.
#[derive(Clone, Copy)]
pub(crate) struct Labelled<'a> {
    pub descriptors: &'a [f32],
    pub dim: usize,
    pub labels: &'a [usize],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct RankingScores {
    pub precision_at_1: f64,
    pub r_precision: f64,
    pub mean_average_precision_at_r: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retrieval {
    /// The means over the queries, or why there are none.
    pub(super) scores: Result<RankingScores, &'static str>,
    /// The rows whose class no other image has.
    pub(super) left_out: usize,
    /// The rows that have something to find.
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

    /// Each row retrieves from `gallery`, or without one from all the other rows. Of more than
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
                Some(_) => "no query's class is in the gallery",
                None => "no class has two images",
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
        queries.sort_by_key(|&row| search.relevant(row));
        let prepared = Gallery::new(search.references.descriptors, rows.dim);
        let batches = queries.par_chunks(QUERIES_AT_ONCE);
        let each: Vec<_> = batches
            .flat_map_iter(|batch| search.score(&prepared, batch))
            .collect();
        Self {
            scores: Ok(weighted_mean(each.into_iter().map(|scores| (scores, 1)))),
            left_out,
            eligible,
            queries: queries.len(),
        }
    }

    /// The means over all queries of at least one fold, where each searched its own fold.
    pub(crate) fn pooled(folds: &[Self]) -> Self {
        let scored = folds
            .iter()
            .filter_map(|fold| Some((fold.scores.ok()?, fold.eligible)));
        let eligible = folds.iter().map(|fold| fold.eligible).sum();
        Self {
            scores: if eligible > 0 {
                Ok(weighted_mean(scored))
            } else {
                folds[0].scores
            },
            left_out: folds.iter().map(|fold| fold.left_out).sum(),
            eligible,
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
                self.precision_at_1 = Some(scores.precision_at_1);
                self.r_precision = Some(scores.r_precision);
                self.mean_average_precision_at_r = Some(scores.mean_average_precision_at_r);
            }
            Err(reason) => {
                let keys = [
                    "precision_at_1",
                    "r_precision",
                    "mean_average_precision_at_r",
                ];
                self.explain(&keys, reason);
            }
        }
    }
}

struct Search<'a> {
    rows: Labelled<'a>,
    references: Labelled<'a>,
    /// Whether the references are the rows themselves, so that each query would find itself.
    is_among_rows: bool,
    /// The number of references with each label.
    class_sizes: Vec<usize>,
}

impl<'a> Search<'a> {
    fn new(rows: Labelled<'a>, gallery: Option<Labelled<'a>>) -> Self {
        let references = gallery.unwrap_or(rows);
        let last_label = rows.labels.iter().chain(references.labels).max();
        let mut class_sizes = vec![0; last_label.map_or(0, |label| label + 1)];
        for &label in references.labels {
            class_sizes[label] += 1;
        }
        Self {
            rows,
            references,
            is_among_rows: gallery.is_none(),
            class_sizes,
        }
    }

    /// R: the number of images that `row` should find.
    fn relevant(&self, row: usize) -> usize {
        self.class_sizes[self.rows.labels[row]] - usize::from(self.is_among_rows)
    }

    fn score(&self, prepared: &Gallery, batch: &[usize]) -> Vec<RankingScores> {
        let Labelled {
            descriptors,
            dim,
            labels,
        } = self.rows;
        let queries = batch
            .iter()
            .flat_map(|row| &descriptors[row * dim..][..dim]);
        let queries: Vec<f32> = queries.copied().collect();
        let most_relevant = batch
            .iter()
            .map(|&row| self.relevant(row))
            .max()
            .unwrap_or(0);
        let found = prepared.nearest(&queries, most_relevant + usize::from(self.is_among_rows));

        let mut scores = Vec::new();
        for (&row, neighbours) in batch.iter().zip(found) {
            let places = neighbours.iter().map(|neighbour| neighbour.index);
            let others = places.filter(|&place| !(self.is_among_rows && place == row));
            let hits = others.map(|place| self.references.labels[place] == labels[row]);
            scores.push(score_ranking(hits, self.relevant(row)));
        }
        scores
    }
}

/// `hits` says, nearest first, whether each neighbour has the query's class.
fn score_ranking(hits: impl Iterator<Item = bool>, relevant: usize) -> RankingScores {
    let mut is_first_right = false;
    let mut found = 0.0;
    let mut precisions = 0.0;
    for (rank, _) in hits.take(relevant).enumerate().filter(|&(_, hit)| hit) {
        is_first_right |= rank == 0;
        found += 1.0;
        precisions += found / (rank + 1) as f64;
    }
    RankingScores {
        precision_at_1: is_first_right.into(),
        r_precision: found / relevant as f64,
        mean_average_precision_at_r: precisions / relevant as f64,
    }
}

fn weighted_mean(all: impl Iterator<Item = (RankingScores, usize)>) -> RankingScores {
    let mut sums = RankingScores::default();
    let mut total = 0.0;
    for (scores, weight) in all {
        let weight = weight as f64;
        sums.precision_at_1 += weight * scores.precision_at_1;
        sums.r_precision += weight * scores.r_precision;
        sums.mean_average_precision_at_r += weight * scores.mean_average_precision_at_r;
        total += weight;
    }
    RankingScores {
        precision_at_1: sums.precision_at_1 / total,
        r_precision: sums.r_precision / total,
        mean_average_precision_at_r: sums.mean_average_precision_at_r / total,
    }
}
