use super::*;
use crate::base::rng::Rng;

const DIM: usize = 4;
/// Unequal classes, one of them a single image.
const LABELS: [usize; 17] = [0, 1, 2, 0, 1, 2, 0, 1, 3, 0, 1, 2, 0, 0, 1, 2, 0];

/// Standard normal, with class `c` moved by 2 along axis `c`.
fn descriptors(seed: u64) -> Vec<f64> {
    let mut rng = Rng::new(seed, "test");
    let mut values = Vec::new();
    for label in LABELS {
        for axis in 0..DIM {
            let class_mean = if axis == label { 2.0 } else { 0.0 };
            values.push(f64::from(rng.normal()) + class_mean);
        }
    }
    values
}

/// Compares `gradient` with the central differences of `function` at `point`.
fn assert_gradient(what: &str, point: &[f64], gradient: &[f64], function: impl Fn(&[f64]) -> f64) {
    const STEP: f64 = 1e-6;
    assert!(
        gradient.iter().any(|derivative| derivative.abs() > 1e-4),
        "{what} has no gradient to check"
    );
    assert_eq!(gradient.len(), point.len());
    for (at, analytic) in gradient.iter().enumerate() {
        let nudged = |by: f64| {
            let mut point = point.to_vec();
            point[at] += by;
            function(&point)
        };
        let numeric = (nudged(STEP) - nudged(-STEP)) / (2.0 * STEP);
        assert!(
            (numeric - analytic).abs() < 1e-7,
            "{what}: derivative {at} is {analytic}, not {numeric}"
        );
    }
}

#[test]
fn every_gradient_matches_finite_differences() {
    let kl = KlLoss::default();
    let losses = [
        Loss::Kl(kl),
        Loss::Kl(KlLoss {
            power: 1.0,
            shrinkage: Some(0.0),
            ..kl
        }),
        Loss::Kl(KlLoss {
            power: 0.0,
            shrinkage: Some(1.0),
            ..kl
        }),
        Loss::Kl(KlLoss {
            power: -3.5,
            cap: Some(6.0),
            ..kl
        }),
        Loss::Kl(KlLoss {
            image_weight: 0.7,
            ..kl
        }),
        Loss::DeepLda { margin: 1.0 },
        Loss::Softmax { smoothing: 0.1 },
        Loss::Contrastive { margin: 1.2 },
        Loss::Triplet { margin: 0.3 },
        Loss::SupCon { temperature: 0.2 },
    ];
    for loss in losses {
        let evaluate = |values: &[f64]| {
            let descriptors = Matrix::new(LABELS.len(), DIM, values.to_vec());
            loss.evaluate(descriptors, &LABELS).unwrap()
        };
        let value = |values: &[f64]| evaluate(values).value;
        for seed in 0..4 {
            let point = descriptors(seed);
            let gradient = evaluate(&point).gradient;
            assert_gradient(&format!("{loss:?}"), &point, &gradient, value);
        }
    }
}

#[test]
fn the_auxiliary_layer_adds_its_cross_entropy_and_its_gradient() {
    // Two outputs are the descriptor, and the four classes share the other two.
    let auxiliary = Auxiliary::new(3.0, 2);
    let loss = Loss::Kl(KlLoss::default());
    let evaluate = |values: &[f64]| {
        let outputs = Matrix::new(LABELS.len(), DIM, values.to_vec());
        auxiliary.evaluate(&loss, &outputs, &LABELS).unwrap()
    };
    let mut point = descriptors(0);
    let gradient = evaluate(&point).gradient;
    assert_gradient("auxiliary", &point, &gradient, |at| evaluate(at).value);

    // Equal logits have the cross-entropy ln 2, whatever the smoothing.
    let mut alone = Vec::new();
    for row in point.chunks_mut(DIM) {
        row[2..].fill(0.3);
        alone.extend(&row[..2]);
    }
    let kl = KlLoss::default().evaluate(&alone, 2, &LABELS).unwrap();
    let expected = 0.25 * kl.value + 0.75 * 2_f64.ln();
    assert!((evaluate(&point).value - expected).abs() < 1e-12);
}

#[test]
fn the_two_branch_gradient_matches_finite_differences() {
    let divergence = |values: &[f64]| {
        let (a, b) = values.split_at(7 * DIM);
        kl_divergence(a, b, DIM).unwrap()
    };
    let value = |values: &[f64]| divergence(values).value;
    let point = descriptors(1);
    let analytic = divergence(&point);
    let gradient = [analytic.gradient_a, analytic.gradient_b].concat();
    assert_gradient("two branches", &point, &gradient, value);
}

/// The mean of a set of points in the plane.
fn plane_mean(set: &[f64]) -> [f64; 2] {
    let count = (set.len() / 2) as f64;
    [0, 1].map(|axis| set.chunks(2).map(|y| y[axis]).sum::<f64>() / count)
}

/// The inverse of the pooled covariance of two sets of points in the plane, by Cramer's rule.
fn plane_inverse_covariance(a: &[f64], b: &[f64]) -> Matrix {
    let scatter = |set: &[f64], i: usize, j: usize| -> f64 {
        let u = plane_mean(set);
        set.chunks(2).map(|y| (y[i] - u[i]) * (y[j] - u[j])).sum()
    };
    let count = ((a.len() + b.len()) / 2) as f64;
    let s = Matrix::from_fn(2, 2, |i, j| (scatter(a, i, j) + scatter(b, i, j)) / count);
    let determinant = s[(0, 0)] * s[(1, 1)] - s[(0, 1)] * s[(1, 0)];
    let adjugate = Matrix::new(2, 2, vec![s[(1, 1)], -s[(0, 1)], -s[(1, 0)], s[(0, 0)]]);
    adjugate.scaled(1.0 / determinant)
}

/// The supplement's (7) and (8): `u − v` along row and column `axis`, doubled where they cross.
fn outer_product_derivative(u: &[f64], v: &[f64], axis: usize) -> Matrix {
    let difference = [u[0] - v[0], u[1] - v[1]];
    Matrix::from_fn(2, 2, |i, j| {
        f64::from(i == axis) * difference[j] + f64::from(j == axis) * difference[i]
    })
}

/// Equations (6) to (8) of the supplement, written out with 2×2 matrices.
#[test]
fn both_forms_match_the_supplements_matrices() {
    let point = descriptors(2);
    let size = point.len() / 2;
    let size_a = 15;
    let size_b = size - size_a;
    let (a, b) = point.split_at(2 * size_a);
    let mean_a = plane_mean(a);
    let mean_b = plane_mean(b);
    let inverse = plane_inverse_covariance(a, b);
    let between = Matrix::from_fn(2, 2, |i, j| {
        (mean_b[i] - mean_a[i]) * (mean_b[j] - mean_a[j])
    });

    let divergence = kl_divergence(a, b, 2).unwrap();
    assert!((divergence.value - 0.5 * inverse.mul(&between).trace()).abs() < 1e-14);

    let labels = [vec![0; size_a], vec![1; size_b]].concat();
    let unshrunk = KlLoss {
        shrinkage: Some(0.0),
        ..KlLoss::default()
    };
    let loss = unshrunk.evaluate(&point, 2, &labels).unwrap();
    for (row, y) in b.chunks(2).enumerate() {
        for axis in 0..2 {
            let of_between = outer_product_derivative(&mean_b, &mean_a, axis);
            let of_within = outer_product_derivative(y, &mean_b, axis);
            let through_mean = of_between.mul(&inverse).trace() / size_b as f64;
            let product = between.mul(&inverse).mul(&of_within).mul(&inverse);
            let through_covariance = product.trace() / size as f64;
            let expected = 0.5 * (through_mean - through_covariance);

            let at = 2 * row + axis;
            assert!((divergence.gradient_b[at] - expected).abs() < 1e-14);
            // The loss is −log(D + 1e-4), and its floor on the covariance is a millionth.
            let from_loss = loss.gradient[a.len() + at] * -(divergence.value + 1e-4);
            assert!((from_loss - expected).abs() < 1e-6);
        }
    }
}

#[test]
fn the_kl_loss_ignores_shift_and_scale() {
    let kl = KlLoss::default();
    let value = |values: &[f64]| kl.evaluate(values, DIM, &LABELS).unwrap().value;
    for seed in 0..8 {
        let scale = 10_f64.powi(seed as i32 * 4 - 16);
        let original = descriptors(seed);
        let moved: Vec<f64> = original.iter().map(|y| (y + 50.0) * scale).collect();
        assert!((value(&original) - value(&moved)).abs() < 1e-9);
    }
}

#[test]
fn unusable_batches_are_refused() {
    let message = |values: &[f64], labels: &[usize]| {
        let result = KlLoss::default().evaluate(values, 1, labels);
        result.unwrap_err().to_string()
    };
    assert!(message(&[1.0, 2.0], &[4, 4]).contains("two classes"));
    assert!(message(&[1.0, 2.0], &[0, 1]).contains("two images"));
    assert!(message(&[1.0, f64::NAN, 2.0], &[0, 1, 1]).contains("finite"));
    assert!(message(&[1.0, 2.0, 3.0], &[0, 1]).contains("2 labels"));

    let too_few = kl_divergence(&[1.0, 2.0], &[3.0, 5.0], 2).unwrap_err();
    assert!(too_few.to_string().contains("no inverse"));
}

#[test]
fn batches_without_spread_have_a_finite_loss() {
    let kl = KlLoss::default();
    let identical = kl.evaluate(&[0.1; 5], 1, &[0, 0, 0, 1, 1]).unwrap();
    assert_eq!(identical.value, -1e-4_f64.ln());
    assert_eq!(identical.gradient, [0.0; 5]);

    let no_scatter = kl.evaluate(&[0.0, 1.0, 1.0], 1, &[0, 1, 1]).unwrap();
    assert!(no_scatter.value.is_finite());
    assert!(no_scatter.gradient.iter().all(|value| value.is_finite()));
}

#[test]
fn classes_beyond_the_cap_have_no_gradient() {
    let kl = KlLoss {
        cap: Some(1.0),
        ..KlLoss::default()
    };
    let descriptors = [0.0, 1.0, 50.0, 51.0];
    let capped = kl.evaluate(&descriptors, 1, &[0, 0, 1, 1]).unwrap();
    // The cap rises by 2 d P / (Q − P), to 3.
    assert!((capped.value + 3_f64.ln()).abs() < 1e-12);
    assert_eq!(capped.gradient, [0.0; 4]);
}
