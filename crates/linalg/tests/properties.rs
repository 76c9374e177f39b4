//! The operations against plain loops, closed forms, and matrices built from known answers.

use std::f64::consts::PI;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use siamlda_linalg::Matrix;

/// Spans several blocks and strips of the implementations.
const LARGEST_SIZE: usize = 100;

fn plain_product(left: &Matrix, right: &Matrix) -> Matrix {
    Matrix::from_fn(left.rows(), right.cols(), |i, j| {
        (0..left.cols()).map(|k| left[(i, k)] * right[(k, j)]).sum()
    })
}

fn diagonal(values: &[f64]) -> Matrix {
    let size = values.len();
    Matrix::from_fn(size, size, |i, j| if i == j { values[i] } else { 0.0 })
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = (actual - expected).abs();
        assert!(error <= tolerance, "entry {at}: {actual} ≠ {expected}");
    }
}

/// Checks the eigenvalues, and that the vectors are orthonormal, belong to them and have the right
/// signs. `expected` may be in any order.
fn assert_eigen(matrix: &Matrix, mut expected: Vec<f64>) {
    expected.sort_by(|a, b| b.total_cmp(a));
    let norm = expected.iter().fold(0.0, |norm: f64, x| norm.max(x.abs()));
    let (values, vectors) = matrix.symmetric_eigen().unwrap();
    assert_close(&values, &expected, 1e-13 * norm);
    assert!(values.is_sorted_by(|a, b| a >= b));

    let overlaps = plain_product(&vectors, &vectors.transpose());
    let identity = Matrix::identity(values.len());
    assert_close(overlaps.values(), identity.values(), 1e-13);
    let mapped = plain_product(&vectors, matrix);
    let stretched = plain_product(&diagonal(&values), &vectors);
    assert_close(mapped.values(), stretched.values(), 1e-13 * norm);

    for i in 0..values.len() {
        let highest = vectors.row(i).iter().copied().fold(0.0, f64::max);
        assert!(vectors.row(i).iter().all(|&entry| -entry <= highest));
    }
}

/// A dense matrix with these eigenvalues, and the cosine transform's basis as its eigenvectors.
fn with_eigenvalues(values: &[f64]) -> Matrix {
    let size = values.len() as f64;
    let basis = Matrix::from_fn(values.len(), values.len(), |i, j| {
        (2.0 / size).sqrt() * (PI / size * (i as f64 + 0.5) * (j as f64 + 0.5)).cos()
    });
    plain_product(&plain_product(&basis, &diagonal(values)), &basis)
}

fn matrices(rows: usize, cols: usize) -> impl Strategy<Value = Matrix> {
    prop::collection::vec(-1.0..1.0, rows * cols).prop_map(move |all| Matrix::new(rows, cols, all))
}

fn factors() -> impl Strategy<Value = (Matrix, Matrix)> {
    (0..40usize, 0..300usize, 0..40usize)
        .prop_flat_map(|(rows, inner, cols)| (matrices(rows, inner), matrices(inner, cols)))
}

/// Lower triangular, with a diagonal that outweighs the rest of its row.
fn cholesky_factors() -> impl Strategy<Value = Matrix> {
    let squares = (1..=LARGEST_SIZE).prop_flat_map(|size| matrices(size, size));
    squares.prop_map(|mut factor| {
        for i in 0..factor.rows() {
            factor.row_mut(i)[i + 1..].fill(0.0);
            factor[(i, i)] += 2.0 + i as f64;
        }
        factor
    })
}

/// Spread out, repeated, nearly repeated, over many magnitudes, or mostly zero.
fn spectra() -> impl Strategy<Value = Vec<f64>> {
    let of = |value: BoxedStrategy<f64>| prop::collection::vec(value, 1..=LARGEST_SIZE);
    prop_oneof![
        of((-1.0..1.0).boxed()),
        of((-2..3).prop_map(f64::from).boxed()),
        of((1.0..1.0 + 1e-12).boxed()),
        of((-40..1).prop_map(|power| 10f64.powi(power)).boxed()),
        of(prop_oneof![9 => Just(0.0), 1 => 0.0..1.0].boxed()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn products_match_plain_loops((left, right) in factors()) {
        let expected = plain_product(&left, &right);
        for product in [
            left.mul(&right),
            left.transpose().transpose_mul(&right),
            left.mul_transpose(&right.transpose()),
        ] {
            assert_eq!((product.rows(), product.cols()), (left.rows(), right.cols()));
            assert_close(product.values(), expected.values(), 1e-12);
        }
    }

    #[test]
    fn the_whitener_inverts_the_cholesky_factor(factor in cholesky_factors()) {
        let whitener = plain_product(&factor, &factor.transpose()).whitener().unwrap();
        let identity = Matrix::identity(factor.rows());
        assert_close(plain_product(&whitener, &factor).values(), identity.values(), 1e-13);
    }

    #[test]
    fn one_negative_eigenvalue_leaves_no_whitener(size in 1..=LARGEST_SIZE, at in 0..LARGEST_SIZE) {
        let mut values = vec![1.0; size];
        values[at % size] = -1e-6;
        assert!(with_eigenvalues(&values).whitener().is_none());
    }

    #[test]
    fn known_eigenvalues_are_found_at_any_scale(spectrum in spectra(), power in -200..200) {
        let values: Vec<f64> = spectrum.iter().map(|value| value * 10f64.powi(power)).collect();
        assert_eigen(&with_eigenvalues(&values), values.clone());
        assert_eigen(&diagonal(&values), values);
    }
}

#[test]
fn eigenvalues_match_closed_forms() {
    for size in [1, 2, 3, 31, 32, 33, 70] {
        let path = Matrix::from_fn(size, size, |i, j| f64::from(i.abs_diff(j) == 1));
        let cosines = (1..=size).map(|k| 2.0 * (k as f64 * PI / (size + 1) as f64).cos());
        if size > 1 {
            assert_eigen(&path, cosines.collect());
        }

        let ones = Matrix::from_fn(size, size, |_, _| 1.0);
        let mut values = vec![0.0; size];
        assert_eigen(&Matrix::zeros(size, size), values.clone());
        values[0] = size as f64;
        assert_eigen(&ones, values);
    }
}

#[test]
fn eigenvectors_come_largest_first_with_fixed_signs() {
    let matrix = Matrix::new(2, 2, vec![2.0, -2.0, -2.0, 5.0]);
    let (values, vectors) = matrix.symmetric_eigen().unwrap();
    assert_close(&values, &[6.0, 1.0], 1e-14);
    let expected = [-1.0, 2.0, 2.0, 1.0].map(|entry| entry / 5f64.sqrt());
    assert_close(vectors.values(), &expected, 1e-14);
}

#[test]
fn a_nearly_singular_covariance_is_whitened() {
    let variances: Vec<f64> = (0..70).map(|i| 10f64.powi(-(i % 13))).collect();
    let covariance = with_eigenvalues(&variances);
    let whitener = covariance.whitener().unwrap();
    let whitened = whitener.mul(&covariance).mul_transpose(&whitener);
    // The condition number, 10¹², leaves about four digits.
    assert_close(whitened.values(), Matrix::identity(70).values(), 1e-3);
}

#[test]
fn the_upper_triangle_is_ignored() {
    let variances: Vec<f64> = (1..=40).map(f64::from).collect();
    let whole = with_eigenvalues(&variances);
    let lower = Matrix::from_fn(40, 40, |i, j| if j <= i { whole[(i, j)] } else { 1e300 });
    assert_eq!(lower.whitener().unwrap(), whole.whitener().unwrap());
    assert_eq!(lower.symmetric_eigen(), whole.symmetric_eigen());
}

#[test]
fn entries_that_are_not_finite_give_no_answer() {
    for entry in [f64::NAN, f64::INFINITY] {
        let matrix = Matrix::new(2, 2, vec![1.0, entry, entry, 1.0]);
        assert!(matrix.whitener().is_none());
        assert!(matrix.symmetric_eigen().is_none());
    }
}

#[test]
fn an_empty_matrix_has_empty_answers() {
    let empty = Matrix::zeros(0, 0);
    assert_eq!(empty.whitener(), Some(empty.clone()));
    assert_eq!(empty.symmetric_eigen(), Some((Vec::new(), empty)));
}

#[test]
#[should_panic(expected = "inner sizes")]
fn a_product_of_unequal_sizes_panics() {
    Matrix::zeros(2, 3).mul(&Matrix::zeros(2, 3));
}
