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
    older
        .into_iter()
        .flatten()
        .chain([best, Level::baseline()])
        .collect()
}

fn by_sorting(gallery: &[f32], query: &[f32], k: usize) -> Vec<Neighbour> {
    let distance = |row: &[f32]| {
        row.iter()
            .zip(query)
            .map(|(a, b)| (a - b) * (a - b))
            .sum::<f32>()
            .sqrt()
    };
    let rows = gallery.chunks(query.len()).enumerate();
    let mut all: Vec<_> = rows
        .map(|(index, row)| Neighbour {
            index,
            distance: distance(row),
        })
        .collect();
    all.sort_by(|a, b| a.distance.total_cmp(&b.distance));
    all.truncate(k);
    all
}

/// Small whole numbers: every sum is exact, and ties are everywhere.
fn lattice(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.below(5) as f32).collect()
}

#[test]
fn every_instruction_set_agrees_with_sorting_on_odd_shapes() {
    for seed in 0..60 {
        let mut rng = Rng::new(seed, "test");
        let (dim, rows, count) = (1 + rng.below(40), rng.below(300), rng.below(11));
        let k = [0, 1, 2, 7, 100, usize::MAX][rng.below(6)];
        let (descriptors, queries) = (
            lattice(&mut rng, rows * dim),
            lattice(&mut rng, count * dim),
        );
        let (old, new) = descriptors.split_at(rng.below(rows + 1) * dim);
        let mut gallery = Gallery::new(old, dim);
        gallery.append(new);
        let expected: Vec<_> = queries
            .chunks(dim)
            .map(|query| by_sorting(&descriptors, query, k))
            .collect();
        for level in levels() {
            assert_eq!(
                gallery.nearest_with(level, &queries, k),
                expected,
                "seed {seed}, {level:?}"
            );
        }
    }
}

#[test]
fn sharing_the_work_among_threads_changes_nothing() {
    let mut rng = Rng::new(0, "test");
    for (rows, count) in [(20_001, 3), (90, 600)] {
        let (gallery, queries) = (lattice(&mut rng, rows * 5), lattice(&mut rng, count * 5));
        let expected: Vec<_> = queries
            .chunks(5)
            .map(|query| by_sorting(&gallery, query, 12))
            .collect();
        for threads in [1, 3] {
            let pool = rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap();
            assert_eq!(
                pool.install(|| nearest(&gallery, &queries, 5, 12)),
                expected
            );
        }
    }
}

#[test]
fn close_rows_far_from_the_origin_keep_their_distances() {
    let found = nearest(&[10_000.5, 10_000.25, 10_000.0], &[10_000.0], 1, 3);
    assert_eq!(
        found[0]
            .iter()
            .map(|n| (n.index, n.distance))
            .collect::<Vec<_>>(),
        [(2, 0.0), (1, 0.25), (0, 0.5)]
    );
}

#[test]
fn rows_that_are_not_finite_come_last() {
    let found = nearest(&[f32::NAN, 2.0, f32::INFINITY, 1.0], &[0.0], 1, 4);
    let expected = [(3, 1.0), (1, 2.0), (0, f32::INFINITY), (2, f32::INFINITY)];
    assert_eq!(
        found[0]
            .iter()
            .map(|n| (n.index, n.distance))
            .collect::<Vec<_>>(),
        expected
    );
}
