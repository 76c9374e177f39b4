//! Scores of the ranking by distance, as pytorch-metric-learning defines them.

use rayon::prelude::*;

use crate::stats::neighbours::Gallery;

/// A thread holds the neighbours of this many queries at a time, so memory grows only with the
/// gallery.
const QUERIES_AT_ONCE: usize = 16;

/// Means over the queries that have something to find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RankingScores {
    pub precision_at_1: f64,
    pub r_precision: f64,
    pub mean_average_precision_at_r: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retrieval {
    /// The scores, or why there are none.
    pub scores: Result<RankingScores, &'static str>,
    /// The queries whose class no other image has.
    pub left_out: usize,
}

/// Each row retrieves from `gallery` (descriptors and labels), or without one from all the other
/// rows.
pub(crate) fn retrieval(
    descriptors: &[f32],
    dim: usize,
    labels: &[usize],
    gallery: Option<(&[f32], &[usize])>,
) -> Retrieval {
    let (references, reference_labels) = gallery.unwrap_or((descriptors, labels));
    let own_copies = usize::from(gallery.is_none());
    let mut sizes = vec![
        0usize;
        labels
            .iter()
            .chain(reference_labels)
            .max()
            .map_or(0, |label| label + 1)
    ];
    reference_labels.iter().for_each(|&label| sizes[label] += 1);
    let relevant = |row: usize| sizes[labels[row]] - own_copies;

    let mut queries: Vec<usize> = (0..labels.len()).filter(|&row| relevant(row) > 0).collect();
    let left_out = labels.len() - queries.len();
    if queries.is_empty() {
        let reason = if gallery.is_some() {
            "no query's class is in the gallery"
        } else {
            "no class has two images"
        };
        return Retrieval {
            scores: Err(reason),
            left_out,
        };
    }
    if !descriptors
        .iter()
        .chain(references)
        .all(|value| value.is_finite())
    {
        return Retrieval {
            scores: Err("the descriptors are not finite"),
            left_out,
        };
    }

    // Queries that are searched together then need about as many neighbours as each other.
    queries.sort_by_key(|&row| relevant(row));
    let prepared = Gallery::new(references, dim);
    let score_group = |rows: &[usize]| -> Vec<RankingScores> {
        let group: Vec<f32> = rows
            .iter()
            .flat_map(|row| &descriptors[row * dim..][..dim])
            .copied()
            .collect();
        let neighbours = prepared.nearest(&group, relevant(rows[rows.len() - 1]) + own_copies);
        (rows.iter().zip(neighbours))
            .map(|(&row, neighbours)| {
                let others = neighbours
                    .iter()
                    .filter(|neighbour| gallery.is_some() || neighbour.index != row);
                score_ranking(
                    others.map(|neighbour| reference_labels[neighbour.index] == labels[row]),
                    relevant(row),
                )
            })
            .collect()
    };
    let each: Vec<RankingScores> = queries
        .par_chunks(QUERIES_AT_ONCE)
        .flat_map_iter(score_group)
        .collect();
    let mean =
        |score: fn(&RankingScores) -> f64| each.iter().map(score).sum::<f64>() / each.len() as f64;
    let scores = RankingScores {
        precision_at_1: mean(|scores| scores.precision_at_1),
        r_precision: mean(|scores| scores.r_precision),
        mean_average_precision_at_r: mean(|scores| scores.mean_average_precision_at_r),
    };
    Retrieval {
        scores: Ok(scores),
        left_out,
    }
}

/// `hits` says, nearest first, whether each neighbour has the query's class.
fn score_ranking(hits: impl Iterator<Item = bool>, relevant: usize) -> RankingScores {
    let (mut first, mut found, mut precisions) = (false, 0.0, 0.0);
    for (rank, _) in hits.take(relevant).enumerate().filter(|&(_, hit)| hit) {
        first |= rank == 0;
        found += 1.0;
        precisions += found / (rank + 1) as f64;
    }
    RankingScores {
        precision_at_1: first.into(),
        r_precision: found / relevant as f64,
        mean_average_precision_at_r: precisions / relevant as f64,
    }
}
