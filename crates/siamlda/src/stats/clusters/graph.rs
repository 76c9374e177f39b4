//! The graph that joins each point to its nearest neighbours.

use super::points::scale_to_unit_length;
use crate::stats::Descriptors;
use crate::stats::neighbours::nearest;

/// The neighbours of a point among several hundred. Among more, they grow with the square root, so
/// that a large class still hangs together, up to the second number, which bounds memory.
const NEIGHBOURS: [usize; 2] = [8, 32];

/// An edge has no direction. Two points that choose each other have two edges.
pub(super) struct NeighbourGraph {
    pub edges: Vec<[usize; 2]>,
}

impl NeighbourGraph {
    pub(super) fn new(points: &Descriptors) -> Self {
        let [usual, most] = NEIGHBOURS;
        // Among a handful of points, the neighbours must not span all the groups.
        let each = (points.len().isqrt() / 3)
            .clamp(usual, most)
            .min(points.len() / 3);
        let found = nearest(&points.values, &points.values, points.dim, each + 1);
        let mut edges = Vec::with_capacity(points.len() * each);
        for (point, neighbours) in found.into_iter().enumerate() {
            let others = neighbours.iter().filter(|other| other.index != point);
            edges.extend(others.take(each).map(|other| [point, other.index]));
        }
        Self { edges }
    }

    /// Moves each direction almost halfway to the mean of its neighbours. That draws a group together, and
    /// widens the gaps between groups.
    pub(super) fn smooth(&self, points: &Descriptors) -> Descriptors {
        let dim = points.dim;
        let mut values = vec![0.0; points.values.len()];
        let mut degrees = vec![0_usize; points.len()];
        for &[first, second] in &self.edges {
            for (point, other) in [(first, second), (second, first)] {
                degrees[point] += 1;
                for (sum, value) in values[point * dim..].iter_mut().zip(points.row(other)) {
                    *sum += value;
                }
            }
        }
        for ((sums, own), degree) in values.chunks_mut(dim).zip(points.rows()).zip(degrees) {
            for (sum, own) in sums.iter_mut().zip(own) {
                // The 1 keeps two points that have only each other from becoming the same.
                *sum = own + *sum / (degree + 1) as f32;
            }
            scale_to_unit_length(sums);
        }
        Descriptors { dim, values }
    }

    /// Newman's modularity: the share of the edges that lie within clusters, less the share that
    /// would if they were drawn at random between points of the same degrees. A `resolution` above 1
    /// weighs that second share more, which favours smaller clusters.
    pub(super) fn modularity(&self, labels: &[usize], count: usize, resolution: f64) -> f64 {
        let mut within = 0_usize;
        let mut degrees = vec![0_usize; count];
        for &[first, second] in &self.edges {
            within += usize::from(labels[first] == labels[second]);
            degrees[labels[first]] += 1;
            degrees[labels[second]] += 1;
        }
        let edges = self.edges.len().max(1) as f64;
        let by_chance = |&degree: &usize| (degree as f64 / (2.0 * edges)).powi(2);
        within as f64 / edges - resolution * degrees.iter().map(by_chance).sum::<f64>()
    }
}
