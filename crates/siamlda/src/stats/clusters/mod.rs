//! Dividing unlabelled descriptors into clusters, in memory that is linear in their number.
//!
//! The descriptors become directions in a few principal axes, and each moves towards its nearest
//! neighbours. Ward's method joins them into a tree, the tree is cut, and k-means refines the cut.

mod graph;
mod points;
#[cfg(test)]
mod tests;
mod ward;

use std::cmp::Reverse;

use self::graph::NeighbourGraph;
pub(crate) use self::points::scale_to_unit_length;
use self::ward::Tree;
use super::Descriptors;
use super::neighbours::{nearest, squared_distance};
use crate::Result;
use crate::base::error::ensure;
use crate::base::lists::label_counts;
use crate::base::rng::Rng;
use crate::net::Runtime;

/// Ward's method takes quadratic time, so the tree is that of a sample of this many rows.
const ROWS_IN_TREE: usize = 4000;
/// The most clusters that are chosen unasked.
const MOST_CHOSEN: usize = 500;
/// Up to this many clusters, plain modularity counts them well.
const CLUSTERS_AT_PLAIN_RESOLUTION: usize = 5;
const SMOOTHING_ROUNDS: usize = 2;
const MOST_KMEANS_ROUNDS: usize = 30;

/// Images in groups of similar ones.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Clusters {
    /// The number of clusters. None of them is empty.
    pub count: usize,
    /// Each image's cluster. They are numbered from 0, largest first.
    pub labels: Vec<usize>,
    /// From each image's direction to the mean direction of its cluster: 0 to 2. The least is that
    /// of the most typical image.
    pub distances: Vec<f32>,
}

impl Descriptors {
    /// Divides the images into `count` clusters, or with `None` into as many as they seem to form.
    /// There are fewer than `count` if too few of the images differ.
    pub fn cluster(&self, count: Option<usize>, runtime: &Runtime) -> Result<Clusters> {
        let images = self.len();
        ensure!(
            count.is_none_or(|count| (1..=images).contains(&count)),
            "{images} images cannot form {} clusters; change `clusters=`",
            count.unwrap_or_default()
        );
        Ok(runtime.install(|| cluster(&self.values, self.dim, count)))
    }
}

/// Divides finite rows of `dim` numbers into `count` clusters, or with `None` into the number with
/// the greatest modularity. There are fewer than `count` if too few rows differ.
pub(crate) fn cluster(descriptors: &[f32], dim: usize, count: Option<usize>) -> Clusters {
    cluster_by_sample(descriptors, dim, count, ROWS_IN_TREE)
}

fn cluster_by_sample(
    descriptors: &[f32],
    dim: usize,
    count: Option<usize>,
    rows_in_tree: usize,
) -> Clusters {
    if descriptors.is_empty() {
        return Clusters::default();
    }
    let directions = Descriptors::directions(descriptors, dim);
    let graph = NeighbourGraph::new(&directions);
    let mut smoothed = directions.clone();
    for _ in 0..SMOOTHING_ROUNDS {
        smoothed = graph.smooth(&smoothed);
    }

    let most = rows_in_tree.max(count.unwrap_or(0));
    let sample = Rng::new(0, "clusters").sample(directions.len(), most);
    let in_tree = smoothed.pick(&sample);
    let tree = Tree::new(&in_tree);
    let count = match count {
        Some(count) => count.clamp(1, tree.most_clusters()),
        None => most_modular_count(&tree, &directions.pick(&sample)),
    };
    let cut = tree.cut(count);
    let mut labels = nearest_centres(&smoothed, &in_tree.means(&cut, count));
    for (&row, label) in sample.iter().zip(cut) {
        labels[row] = label;
    }
    let labels = largest_first(&kmeans(&smoothed, labels, count), count);

    let centres = directions.means(&labels, count);
    let distances = directions
        .rows()
        .zip(&labels)
        .map(|(row, &label)| squared_distance(row, centres.row(label)).sqrt());
    Clusters {
        count,
        distances: distances.collect(),
        labels,
    }
}

/// The cut of the tree over `points` that divides the graph of their neighbours best.
fn most_modular_count(tree: &Tree, points: &Descriptors) -> usize {
    let graph = NeighbourGraph::new(points);
    // Plain modularity joins small groups where there are many (its resolution limit). So the more it
    // finds, the finer the second look is.
    let rough = best_cut(tree, &graph, 1.0);
    if rough <= CLUSTERS_AT_PLAIN_RESOLUTION {
        return rough;
    }
    let resolution = rough as f64 / CLUSTERS_AT_PLAIN_RESOLUTION as f64;
    best_cut(tree, &graph, resolution).max(rough)
}

/// The number of clusters with the greatest modularity. A tie goes to the fewest.
fn best_cut(tree: &Tree, graph: &NeighbourGraph, resolution: f64) -> usize {
    let mut best_count = 1;
    let mut best_modularity = 0.0;
    for count in 2..=tree.most_clusters().min(MOST_CHOSEN) {
        let modularity = graph.modularity(&tree.cut(count), count, resolution);
        if modularity > best_modularity {
            best_count = count;
            best_modularity = modularity;
        }
    }
    best_count
}

fn nearest_centres(points: &Descriptors, centres: &Descriptors) -> Vec<usize> {
    let found = nearest(&centres.values, &points.values, points.dim, 1);
    found.iter().map(|nearest| nearest[0].index).collect()
}

/// Lloyd's algorithm from these labels. It stops before it would empty a cluster.
fn kmeans(points: &Descriptors, mut labels: Vec<usize>, count: usize) -> Vec<usize> {
    for _ in 0..MOST_KMEANS_ROUNDS {
        let next = nearest_centres(points, &points.means(&labels, count));
        if next == labels || label_counts(next.iter().copied(), count).contains(&0) {
            break;
        }
        labels = next;
    }
    labels
}

/// Numbers the clusters anew. Those of one size keep their order.
fn largest_first(labels: &[usize], count: usize) -> Vec<usize> {
    let sizes = label_counts(labels.iter().copied(), count);
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by_key(|&label| Reverse(sizes[label]));
    let mut new_labels = vec![0; count];
    for (new, old) in order.into_iter().enumerate() {
        new_labels[old] = new;
    }
    labels.iter().map(|&label| new_labels[label]).collect()
}
