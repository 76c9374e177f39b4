use std::collections::BTreeSet;

use super::*;

/// `sizes[class]` unit Gaussians about each of some distant means, class after class, and their
/// classes.
fn blobs(sizes: &[usize], dim: usize) -> (Vec<f32>, Vec<usize>) {
    let mut rng = Rng::new(1, "blobs");
    let mut values = Vec::new();
    let mut classes = Vec::new();
    for (class, &size) in sizes.iter().enumerate() {
        let mean: Vec<f32> = (0..dim).map(|_| 50.0 + 3.0 * rng.normal()).collect();
        for _ in 0..size {
            values.extend(mean.iter().map(|mean| mean + rng.normal()));
            classes.push(class);
        }
    }
    (values, classes)
}

/// Ward's method by its definition: always the merge that leaves the least sum of squares.
fn ward_by_definition(points: &Descriptors, count: usize) -> BTreeSet<Vec<usize>> {
    let sum_of_squares = |rows: &[usize]| -> f32 {
        let members = points.pick(rows);
        let mean = members.means(&vec![0; rows.len()], 1);
        let distances = members
            .rows()
            .map(|row| squared_distance(row, &mean.values));
        distances.sum()
    };
    let mut clusters: Vec<Vec<usize>> = (0..points.len()).map(|row| vec![row]).collect();
    while clusters.len() > count {
        let cost = |&(a, b): &(usize, usize)| {
            let joined = [&clusters[a][..], &clusters[b][..]].concat();
            sum_of_squares(&joined) - sum_of_squares(&clusters[a]) - sum_of_squares(&clusters[b])
        };
        let pairs = (0..clusters.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let (a, b) = pairs.min_by(|x, y| cost(x).total_cmp(&cost(y))).unwrap();
        let joined = clusters.remove(b);
        clusters[a].extend(joined);
        clusters[a].sort_unstable();
    }
    clusters.into_iter().collect()
}

#[test]
fn the_chain_gives_wards_tree() {
    let (values, _) = blobs(&[30], 3);
    let points = Descriptors { dim: 3, values };
    let tree = Tree::new(&points);
    for count in [1, 2, 5, 13, 30] {
        let labels = tree.cut(count);
        let members = |label| (0..30).filter(|&row| labels[row] == label).collect();
        let found: BTreeSet<Vec<usize>> = (0..count).map(members).collect();
        assert_eq!(found, ward_by_definition(&points, count));
    }
}

#[test]
fn two_triangles_with_a_bridge_have_a_modularity_of_five_fourteenths() {
    let edges = vec![[0, 1], [1, 2], [2, 0], [3, 4], [4, 5], [5, 3], [2, 3]];
    let graph = NeighbourGraph { edges };
    assert!((graph.modularity(&[0, 0, 0, 1, 1, 1], 2, 1.0) - 5.0 / 14.0).abs() < 1e-12);
    assert_eq!(graph.modularity(&[0; 6], 1, 1.0), 0.0);
    assert_eq!(graph.modularity(&[0; 6], 1, 3.0), -2.0);
}

#[test]
fn clear_groups_are_found_with_or_without_their_number() {
    let cases: [(&[usize], usize); 4] = [
        (&[42, 41, 40, 39, 38, 37, 36, 35, 34, 33, 32, 31], 30),
        (&[60, 40, 25, 12], 20),
        (&[30, 20, 10], 200),
        (&[5, 4], 200),
    ];
    for (sizes, dim) in cases {
        let (values, classes) = blobs(sizes, dim);
        for count in [None, Some(sizes.len())] {
            let found = cluster(&values, dim, count);
            assert_eq!(found.count, sizes.len());
            assert_eq!(found.labels, classes);
        }
    }
}

#[test]
fn many_small_groups_are_cut_finer_than_by_plain_modularity() {
    let (values, _) = blobs(&[6; 40], 30);
    let points = Descriptors::directions(&values, 30);
    let tree = Tree::new(&points);
    let plain = best_cut(&tree, &NeighbourGraph::new(&points), 1.0);
    let chosen = most_modular_count(&tree, &points);
    assert!(plain < chosen && chosen <= 40, "{plain}, {chosen}");
}

#[test]
fn rows_outside_the_tree_join_their_group_on_any_number_of_threads() {
    let (values, classes) = blobs(&[300, 200, 60], 16);
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        pool.unwrap()
            .install(|| cluster_by_sample(&values, 16, Some(3), 80))
    };
    let found = on(1);
    assert_eq!(found.labels, classes);
    assert!(found == on(3));
}

#[test]
fn an_odd_member_is_the_farthest_from_its_centre() {
    let (mut values, _) = blobs(&[30, 30], 20);
    values[7 * 20] += 12.0;
    let distances = cluster(&values, 20, Some(2)).distances;
    let farthest = (0..60).max_by(|&a, &b| distances[a].total_cmp(&distances[b]));
    assert_eq!(farthest, Some(7));
}

#[test]
fn few_or_identical_rows_give_no_empty_cluster() {
    assert_eq!(cluster(&[], 4, Some(2)), Clusters::default());
    for dim in [1, 100] {
        for rows in [1, 2, 30] {
            for count in [None, Some(5)] {
                let found = cluster(&vec![0.3; rows * dim], dim, count);
                assert_eq!(found.count, 1);
                assert_eq!(found.distances, vec![0.0; rows]);
            }
        }
    }
    let (values, _) = blobs(&[12], 100);
    assert_eq!(cluster(&values[..200], 100, Some(2)).labels, [0, 1]);
    assert_eq!(cluster(&values[..400], 100, Some(4)).count, 4);
    for count in [1, 7, 12, 99] {
        let found = cluster(&values, 100, Some(count));
        assert_eq!(found.count, count.min(12));
        assert!(!label_counts(found.labels, found.count).contains(&0));
    }
}
