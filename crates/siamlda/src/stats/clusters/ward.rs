//! Ward's hierarchical clustering, by the nearest-neighbour chain, which needs no matrix of
//! distances.

use crate::base::DisjointSets;
use crate::base::lists::numbered;
use crate::stats::Descriptors;
use crate::stats::neighbours::squared_distance;

/// A merge that costs less joins points that differ only by rounding.
const NEGLIGIBLE_COST: f32 = 1e-10;

/// The merges that join all points into one cluster, cheapest first.
pub(super) struct Tree(Vec<Merge>);

struct Merge {
    /// A point of each of the two clusters.
    points: [usize; 2],
    /// What it adds to the sum of squared distances from the clusters' means.
    cost: f32,
}

/// The clusters so far. Each is kept in the place of one of its points.
struct Forest {
    means: Descriptors,
    sizes: Vec<f32>,
    /// The places that still hold a cluster, in order.
    places: Vec<usize>,
}

impl Tree {
    /// There must be a point.
    pub(super) fn new(points: &Descriptors) -> Self {
        let mut forest = Forest {
            means: points.clone(),
            sizes: vec![1.0; points.len()],
            places: (0..points.len()).collect(),
        };
        let mut merges = Vec::new();
        // Each cluster here is the nearest to the one before it.
        let mut chain = Vec::new();
        while forest.places.len() > 1 {
            let tip = chain.pop().unwrap_or(forest.places[0]);
            let previous = chain.last().copied();
            let (nearest, cost) = forest.nearest(tip, previous);
            if Some(nearest) == previous {
                chain.pop();
                forest.merge(nearest, tip);
                let points = [nearest, tip];
                merges.push(Merge { points, cost });
            } else {
                // Rounding can lead back to an earlier link, and no cluster may be there twice.
                if let Some(earlier) = chain.iter().position(|&link| link == nearest) {
                    chain.drain(..=earlier);
                }
                chain.extend([tip, nearest]);
            }
        }
        merges.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        Self(merges)
    }

    /// The number of distinct points.
    pub(super) fn most_clusters(&self) -> usize {
        let real_merges = self.0.iter().filter(|merge| merge.cost > NEGLIGIBLE_COST);
        1 + real_merges.count()
    }

    /// Each point's cluster when there are `count`, numbered in the order of their first points.
    pub(super) fn cut(&self, count: usize) -> Vec<usize> {
        let points = self.0.len() + 1;
        let mut clusters = DisjointSets::new(points);
        for merge in &self.0[..points - count] {
            clusters.join(merge.points[0], merge.points[1]);
        }
        numbered((0..points).map(|point| clusters.root(point))).1
    }
}

impl Forest {
    fn cost(&self, first: usize, second: usize) -> f32 {
        let sizes = &self.sizes;
        let weight = sizes[first] * sizes[second] / (sizes[first] + sizes[second]);
        weight * squared_distance(self.means.row(first), self.means.row(second))
    }

    /// The cluster that is cheapest to merge with `tip`, and the cost. A tie goes to `preferred`, so
    /// that the chain ends.
    fn nearest(&self, tip: usize, preferred: Option<usize>) -> (usize, f32) {
        let others = self.places.iter().copied().filter(|&other| other != tip);
        let candidates = preferred.into_iter().chain(others);
        candidates
            .map(|other| (other, self.cost(tip, other)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .expect("there is another cluster")
    }

    fn merge(&mut self, kept: usize, joined: usize) {
        let dim = self.means.dim;
        let size = self.sizes[kept] + self.sizes[joined];
        let share = self.sizes[joined] / size;
        let values = &mut self.means.values;
        for axis in 0..dim {
            let step = values[joined * dim + axis] - values[kept * dim + axis];
            values[kept * dim + axis] += share * step;
        }
        self.sizes[kept] = size;
        self.places.retain(|&place| place != joined);
    }
}
