use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::pairs::{auroc, pair_metrics};
use super::retrieval::retrieval;
use super::*;
use crate::base::rng::Rng;

/// Inputs, and what scikit-learn, SciPy and pytorch-metric-learning make of them. See
/// `tools/metric_oracle.py`.
fn oracle<T: DeserializeOwned>(key: &str) -> T {
    let mut fixture: Value = serde_json::from_str(include_str!("oracle.json")).unwrap();
    serde_json::from_value(fixture[key].take()).unwrap()
}

/// Everything in `expected` is in `actual`, with numbers equal to 1e-6.
fn assert_agrees(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, value)| assert_agrees(&actual[key], value, key)),
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{path}");
            items
                .iter()
                .enumerate()
                .for_each(|(at, item)| assert_agrees(&actual[at], item, path));
        }
        Value::Number(number) => {
            let close = actual
                .as_f64()
                .is_some_and(|actual| (actual - number.as_f64().unwrap()).abs() < 1e-6);
            assert!(close, "{path}: {actual} against {number}");
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|class| format!("class {class}")).collect()
}

/// One-dimensional descriptors, scored by a model whose class `c` has its mean at `c`.
fn on_a_line(classes: &[String], known: usize, descriptors: &[f32], labels: &[usize]) -> Metrics {
    let row = |&y: &f32| {
        let logits = (0..known).map(move |class| -(f64::from(y) - class as f64).powi(2));
        let total = logits.clone().map(f64::exp).sum::<f64>().ln();
        logits.map(move |logit| logit - total)
    };
    let log_probabilities: &[f64] = &descriptors.iter().flat_map(row).collect::<Vec<_>>();
    let (gallery, kl_matrix, lda_eigenvalues) = (None, None, None);
    evaluate(Scored {
        classes,
        known,
        labels,
        log_probabilities,
        descriptors,
        dim: 1,
        gallery,
        kl_matrix,
        lda_eigenvalues,
    })
}

fn assert_every_null_has_a_reason(metrics: &impl serde::Serialize) {
    let json = json!(metrics);
    for (key, value) in json
        .as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| *key != "undefined")
    {
        assert_eq!(
            value.to_string().contains("null"),
            json["undefined"][key].is_string(),
            "{key} in {json}"
        );
    }
}

#[test]
fn metrics_agree_with_the_oracles() {
    let gallery: (Vec<f32>, Vec<usize>) = (oracle("gallery"), oracle("gallery_labels"));
    for (gallery, expected) in [
        (None, "metrics"),
        (
            Some((&gallery.0[..], &gallery.1[..])),
            "metrics_with_gallery",
        ),
    ] {
        let metrics = evaluate(Scored {
            classes: &names(oracle("classes")),
            known: oracle("known"),
            labels: &oracle::<Vec<_>>("labels"),
            log_probabilities: &oracle::<Vec<_>>("log_probabilities"),
            descriptors: &oracle::<Vec<_>>("descriptors"),
            dim: oracle("dim"),
            gallery,
            kl_matrix: None,
            lda_eigenvalues: None,
        });
        assert_agrees(&json!(metrics), &oracle(expected), expected);
        assert_every_null_has_a_reason(&metrics);
    }
}

#[test]
fn pair_metrics_agree_with_the_oracles() {
    let metrics = pair_metrics(
        &oracle::<Vec<f64>>("distances"),
        &oracle::<Vec<bool>>("same"),
    );
    assert_agrees(&json!(metrics), &oracle("pair_metrics"), "pair_metrics");
    assert_every_null_has_a_reason(&metrics);
}

#[test]
fn auroc_counts_the_pairs_in_the_right_order() {
    for seed in 0..100 {
        let mut rng = Rng::new(seed, "test");
        let (scores, flags): (Vec<f32>, Vec<bool>) = (0..rng.below(12))
            .map(|_| (rng.below(4) as f32, rng.unit() < 0.5))
            .unzip();
        let group = |wanted| {
            scores
                .iter()
                .zip(&flags)
                .filter(move |&(_, &flag)| flag == wanted)
                .map(|pair| pair.0)
        };
        let wins = group(true)
            .flat_map(|a| group(false).map(move |b| f64::from(a > b) + f64::from(a == b) / 2.0));
        let wins: Vec<f64> = wins.collect();
        assert_eq!(
            auroc(&scores, &flags),
            (!wins.is_empty()).then(|| wins.iter().sum::<f64>() / wins.len() as f64)
        );
        assert_every_null_has_a_reason(&pair_metrics(&scores, &flags));
    }
    assert_eq!(auroc(&[f64::NAN, 1.0], &[true, false]), None);
}

#[test]
fn separated_and_indistinguishable_pairs_give_the_extreme_error_rates() {
    assert_eq!(pair_metrics(&[1.0, 2.0], &[true, false]).eer, Some(0.0));
    assert_eq!(pair_metrics(&[1.0, 1.0], &[true, false]).eer, Some(0.5));
    assert_eq!(pair_metrics(&[2.0, 1.0], &[true, false]).eer, Some(1.0));
}

#[test]
fn a_class_of_one_image_is_classified_but_left_out_of_retrieval() {
    let metrics = on_a_line(&names(2), 2, &[0.0, 1.0, 1.0], &[0, 1, 1]);
    assert_eq!(
        (
            metrics.count,
            metrics.accuracy,
            metrics.left_out_of_retrieval
        ),
        (3, Some(1.0), 1)
    );
    assert_eq!(metrics.mean_average_precision_at_r, Some(1.0));
    assert!(metrics.to_string().contains("1 image with no other"));
}

#[test]
fn a_query_never_finds_itself_among_its_duplicates() {
    let scores = retrieval(&[0.0; 4], 1, &[0, 0, 1, 1], None).scores.unwrap();
    assert_eq!((scores.precision_at_1, scores.r_precision), (0.5, 0.5));
}

#[test]
fn retrieval_without_any_match_is_undefined() {
    let result = retrieval(&[0.0, 1.0], 1, &[0, 1], Some((&[0.0], &[2])));
    assert_eq!(
        (result.scores, result.left_out),
        (Err("no query's class is in the gallery"), 2)
    );
    let metrics = on_a_line(&names(2), 2, &[0.0, 1.0], &[0, 1]);
    assert_eq!(json!(metrics)["mean_average_precision_at_r"], Value::Null);
    assert_eq!(
        metrics.undefined["mean_average_precision_at_r"],
        "no class has two images"
    );
}

#[test]
fn unseen_classes_count_in_retrieval_only() {
    let classes = ["a", "b", "c", "d"].map(String::from);
    let metrics = on_a_line(&classes, 3, &[1.0, 2.0, 3.0, 3.1], &[1, 2, 3, 3]);
    assert_eq!(
        (
            metrics.accuracy,
            metrics.balanced_accuracy,
            metrics.precision_at_1
        ),
        (Some(1.0), Some(1.0), Some(1.0))
    );
    assert_eq!(metrics.per_class_recall, [None, Some(1.0), Some(1.0)]);
    assert_eq!(
        (&metrics.unseen_classes[..], metrics.unseen_count),
        (&classes[3..], 2)
    );
    assert!(
        metrics
            .to_string()
            .contains("d (2 images, in retrieval only)")
    );
}

#[test]
fn any_small_set_gives_finite_scores_or_reasons() {
    for seed in 0..200 {
        let mut rng = Rng::new(seed, "test");
        let (descriptors, labels): (Vec<f32>, Vec<usize>) = (0..rng.below(6))
            .map(|_| ([0.0, 1.0, 1.0, 2.5, f32::NAN][rng.below(5)], rng.below(3)))
            .unzip();
        let metrics = on_a_line(&names(3), 1 + rng.below(3), &descriptors, &labels);
        assert_every_null_has_a_reason(&metrics);
        assert!(!metrics.to_string().contains("NaN"), "{metrics}");
    }
}

#[test]
fn the_summary_stays_short_and_keeps_names_as_text() {
    let mut classes = names(500);
    classes[..3].clone_from_slice(&["<b>x", "猫", "a,\"b\"\u{1b}[2J"].map(String::from));
    let labels: Vec<usize> = (0..1_000).map(|row| row / 2).collect();
    let metrics = on_a_line(
        &classes,
        400,
        &labels
            .iter()
            .map(|&label| (label % 390 + 1) as f32)
            .collect::<Vec<_>>(),
        &labels,
    );
    let text = metrics.to_string();
    assert!(
        text.lines().count() <= 12 && text.lines().all(|line| line.len() < 120),
        "{text}"
    );
    assert!(
        text.contains("<b>x as 猫 (2)") && text.contains("and 97 more") && !text.contains('\u{1b}'),
        "{text}"
    );
    assert_eq!(json!(metrics)["classes"], json!(classes));
}
