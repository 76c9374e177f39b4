use fearless_simd::Level;

use super::{Gallery, Neighbour, nearest};
use crate::base::rng::Rng;

/// Every instruction set that this CPU has.
fn levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let older = [
        best.as_avx2().map(Level::Avx2),
        best.as_sse4_2().map(Level::Sse4_2),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let older = [None];
    let mut levels: Vec<Level> = older.into_iter().flatten().collect();
    levels.extend([best, Level::baseline()]);
    levels
}

/// The oracle: measures every row, and sorts them all.
fn by_sorting(gallery: &[f32], queries: &[f32], dim: usize, k: usize) -> Vec<Vec<Neighbour>> {
    let search = |query: &[f32]| {
        let mut all = Vec::new();
        for (index, row) in gallery.chunks(dim).enumerate() {
            let squares = row.iter().zip(query).map(|(a, b)| (a - b) * (a - b));
            let distance = squares.sum::<f32>().sqrt();
            all.push(Neighbour { index, distance });
        }
        all.sort_by(|a, b| a.distance.total_cmp(&b.distance));
        all.truncate(k);
        all
    };
    queries.chunks(dim).map(search).collect()
}

/// Small whole numbers: every sum is exact, and ties are everywhere.
fn lattice(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.below(5) as f32).collect()
}

/// The index and distance of every point on a line, nearest to `query` first.
fn ranking(points: &[f32], query: f32) -> Vec<(usize, f32)> {
    let found = nearest(points, &[query], 1, points.len());
    let as_pair = |neighbour: &Neighbour| (neighbour.index, neighbour.distance);
    found[0].iter().map(as_pair).collect()
}

#[test]
fn every_instruction_set_agrees_with_sorting_on_odd_shapes() {
    for seed in 0..60 {
        let mut rng = Rng::new(seed, "test");
        let dim = 1 + rng.below(40);
        let rows = rng.below(300);
        let query_count = rng.below(11);
        let k = [0, 1, 2, 7, 100, usize::MAX][rng.below(6)];
        let descriptors = lattice(&mut rng, rows * dim);
        let queries = lattice(&mut rng, query_count * dim);

        let (old, new) = descriptors.split_at(rng.below(rows + 1) * dim);
        let mut gallery = Gallery::new(old, dim);
        gallery.append(new);
        assert_eq!(gallery.descriptors(), descriptors);

        let expected = by_sorting(&descriptors, &queries, dim, k);
        for level in levels() {
            let found = gallery.nearest_with(level, &queries, k);
            assert_eq!(found, expected, "seed {seed}, {level:?}");
        }
    }
}

#[test]
fn sharing_the_work_among_threads_changes_nothing() {
    const DIM: usize = 5;
    const K: usize = 12;
    let mut rng = Rng::new(0, "test");
    // The first has several shards of the gallery, and the second several groups of queries.
    for (rows, query_count) in [(20_001, 3), (90, 600)] {
        let gallery = lattice(&mut rng, rows * DIM);
        let queries = lattice(&mut rng, query_count * DIM);
        let expected = by_sorting(&gallery, &queries, DIM, K);
        for threads in [1, 3] {
            let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
            let pool = builder.build().unwrap();
            let found = pool.install(|| nearest(&gallery, &queries, DIM, K));
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn close_rows_far_from_the_origin_keep_their_distances() {
    let found = ranking(&[10_000.5, 10_000.25, 10_000.0], 10_000.0);
    assert_eq!(found, [(2, 0.0), (1, 0.25), (0, 0.5)]);
}

#[test]
fn rows_that_are_not_finite_come_last() {
    let found = ranking(&[f32::NAN, 2.0, f32::INFINITY, 1.0], 0.0);
    let expected = [(3, 1.0), (1, 2.0), (0, f32::INFINITY), (2, f32::INFINITY)];
    assert_eq!(found, expected);
}
