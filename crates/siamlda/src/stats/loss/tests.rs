use super::*;
use crate::base::rng::Rng;

const DIM: usize = 4;
/// Unequal classes, one of them a single image.
const LABELS: [usize; 17] = [0, 1, 2, 0, 1, 2, 0, 1, 3, 0, 1, 2, 0, 0, 1, 2, 0];

fn descriptors(seed: u64) -> Vec<f64> {
    let mut rng = Rng::new(seed, "test");
    (0..LABELS.len() * DIM)
        .map(|at| f64::from(rng.normal()) + f64::from(LABELS[at / DIM] == at % DIM) * 2.0)
        .collect()
}

fn assert_gradient(what: &str, point: &[f64], gradient: &[f64], function: impl Fn(&[f64]) -> f64) {
    assert!(
        gradient.iter().any(|slope| slope.abs() > 1e-4),
        "{what} has no gradient to check"
    );
    for at in 0..point.len() {
        let nudged = |by: f64| {
            let mut point = point.to_vec();
            point[at] += by;
            function(&point)
        };
        let numeric = (nudged(1e-6) - nudged(-1e-6)) / 2e-6;
        assert!(
            (numeric - gradient[at]).abs() < 1e-7,
            "{what}: slope {at} is {}, not {numeric}",
            gradient[at]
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
    for (loss, seed) in losses
        .iter()
        .flat_map(|loss| (0..4).map(move |seed| (loss, seed)))
    {
        let evaluate = |values: &[f64]| {
            loss.evaluate(Matrix::new(LABELS.len(), DIM, values.to_vec()), &LABELS)
                .unwrap()
        };
        let point = descriptors(seed);
        assert_gradient(
            &format!("{loss:?}"),
            &point,
            &evaluate(&point).gradient,
            |values| evaluate(values).value,
        );
    }
}

#[test]
fn the_two_branch_gradient_matches_finite_differences() {
    let divergence =
        |values: &[f64]| kl_divergence(&values[..7 * DIM], &values[7 * DIM..], DIM).unwrap();
    let point = descriptors(1);
    let Divergence {
        gradient_a,
        gradient_b,
        ..
    } = divergence(&point);
    assert_gradient(
        "two branches",
        &point,
        &[gradient_a, gradient_b].concat(),
        |values| divergence(values).value,
    );
}

/// Equations (6) to (8) of the supplement, written out with 2×2 matrices and their explicit inverse.
#[test]
fn both_forms_match_the_supplements_matrices() {
    let point = descriptors(2);
    let (a, b) = point.split_at(30);
    let (size_b, size) = ((b.len() / 2) as f64, (point.len() / 2) as f64);
    let mean = |set: &[f64]| {
        [0, 1].map(|j| set.iter().skip(j).step_by(2).sum::<f64>() / (set.len() / 2) as f64)
    };
    let (mean_a, mean_b) = (mean(a), mean(b));
    let spread = |set: &[f64], u: [f64; 2], i: usize, j: usize| {
        set.chunks(2)
            .map(|y| (y[i] - u[i]) * (y[j] - u[j]))
            .sum::<f64>()
    };
    let s = Matrix::from_fn(2, 2, |i, j| {
        (spread(a, mean_a, i, j) + spread(b, mean_b, i, j)) / size
    });
    let determinant = s[(0, 0)] * s[(1, 1)] - s[(0, 1)] * s[(1, 0)];
    let inverse = Matrix::new(2, 2, vec![s[(1, 1)], -s[(0, 1)], -s[(1, 0)], s[(0, 0)]])
        .scaled(1.0 / determinant);
    let c = Matrix::from_fn(2, 2, |i, j| {
        (mean_b[i] - mean_a[i]) * (mean_b[j] - mean_a[j])
    });
    // (7) and (8): the vector along row and column i, doubled where they cross.
    let primed = |v: &[f64], i: usize| {
        Matrix::from_fn(2, 2, |r, k| {
            f64::from(r == i) * v[k] + f64::from(k == i) * v[r]
        })
    };
    let difference = |u: &[f64], v: &[f64], i: usize| primed(&[u[0] - v[0], u[1] - v[1]], i);

    let divergence = kl_divergence(a, b, 2).unwrap();
    assert!((divergence.value - 0.5 * inverse.mul(&c).trace()).abs() < 1e-14);
    let labels: Vec<usize> = (0..point.len() / 2)
        .map(|row| usize::from(row >= 15))
        .collect();
    let loss = KlLoss {
        shrinkage: Some(0.0),
        ..KlLoss::default()
    }
    .evaluate(&point, 2, &labels)
    .unwrap();
    for (at, y, i) in (0..b.len()).map(|at| (at, &b[at / 2 * 2..], at % 2)) {
        let through_mean = difference(&mean_b, &mean_a, i).mul(&inverse).trace() / size_b;
        let through_covariance = c
            .mul(&inverse)
            .mul(&difference(y, &mean_b, i))
            .mul(&inverse)
            .trace()
            / size;
        let expected = 0.5 * (through_mean - through_covariance);
        assert!((divergence.gradient_b[at] - expected).abs() < 1e-14);
        // The loss is −log(D + 1e-4), and its floor on the covariance is a millionth.
        assert!((loss.gradient[a.len() + at] * -(divergence.value + 1e-4) - expected).abs() < 1e-6);
    }
}

#[test]
fn the_kl_loss_ignores_shift_and_scale() {
    for seed in 0..8 {
        let value = |values: &[f64]| {
            KlLoss::default()
                .evaluate(values, DIM, &LABELS)
                .unwrap()
                .value
        };
        let moved: Vec<f64> = descriptors(seed)
            .iter()
            .map(|value| (value + 50.0) * 10_f64.powi(seed as i32 * 4 - 16))
            .collect();
        assert!((value(&descriptors(seed)) - value(&moved)).abs() < 1e-9);
    }
}

#[test]
fn edge_cases_of_the_kl_loss() {
    let kl = KlLoss::default();
    let message =
        |values: &[f64], labels: &[usize]| kl.evaluate(values, 1, labels).unwrap_err().to_string();
    assert!(message(&[1.0, 2.0], &[4, 4]).contains("two classes"));
    assert!(message(&[1.0, 2.0], &[0, 1]).contains("two images"));
    assert!(message(&[1.0, f64::NAN, 2.0], &[0, 1, 1]).contains("finite"));
    assert!(message(&[1.0, 2.0, 3.0], &[0, 1]).contains("2 labels"));
    assert!(
        kl_divergence(&[1.0, 2.0], &[3.0, 5.0], 2)
            .unwrap_err()
            .to_string()
            .contains("no inverse")
    );

    let identical = kl.evaluate(&[0.1; 5], 1, &[0, 0, 0, 1, 1]).unwrap();
    assert_eq!(
        (identical.value, identical.gradient),
        (-1e-4_f64.ln(), vec![0.0; 5])
    );
    let no_scatter = kl.evaluate(&[0.0, 1.0, 1.0], 1, &[0, 1, 1]).unwrap();
    assert!(
        no_scatter.value.is_finite() && no_scatter.gradient.iter().all(|slope| slope.is_finite())
    );
    let capped = KlLoss {
        cap: Some(1.0),
        ..kl
    }
    .evaluate(&[0.0, 1.0, 50.0, 51.0], 1, &[0, 0, 1, 1])
    .unwrap();
    assert!((capped.value + 3_f64.ln()).abs() < 1e-12 && capped.gradient == [0.0; 4]);
}
