use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::pairs::auroc;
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
        Value::Object(fields) => {
            for (key, value) in fields {
                assert_agrees(&actual[key], value, key);
            }
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{path}");
            for (at, item) in items.iter().enumerate() {
                assert_agrees(&actual[at], item, path);
            }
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
    evaluate(
        classes,
        log_probabilities,
        known,
        line(descriptors, labels),
        None,
    )
}

fn line<'a>(descriptors: &'a [f32], labels: &'a [usize]) -> Labelled<'a> {
    Labelled {
        descriptors,
        dim: 1,
        labels,
        groups: None,
    }
}

/// `table` has the log-probabilities, as rows × `known`.
fn evaluate(
    classes: &[String],
    table: &[f64],
    known: usize,
    rows: Labelled<'_>,
    gallery: Option<Labelled<'_>>,
) -> Metrics {
    let classifier = Classifier {
        classes: known,
        log_probabilities: &|row, out| out.copy_from_slice(&table[row * known..][..known]),
    };
    let mut metrics = Metrics::counted(classes, known, rows.labels);
    metrics.add_classification(classifier, rows.labels, None);
    metrics.add_retrieval(Retrieval::measure(rows, gallery, MOST_QUERIES));
    metrics.add_separation(Separation::measure(rows, classes.len()));
    metrics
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
    let [descriptors, gallery] = ["descriptors", "gallery"].map(oracle::<Vec<f32>>);
    let [labels, gallery_labels] = ["labels", "gallery_labels"].map(oracle::<Vec<usize>>);
    let dim = oracle("dim");
    let rows = Labelled {
        descriptors: &descriptors,
        dim,
        labels: &labels,
        groups: None,
    };
    let gallery = Labelled {
        descriptors: &gallery,
        dim,
        labels: &gallery_labels,
        groups: None,
    };
    let classes = names(oracle("classes"));
    let table: Vec<f64> = oracle("log_probabilities");
    for (gallery, expected) in [(None, "metrics"), (Some(gallery), "metrics_with_gallery")] {
        let metrics = evaluate(&classes, &table, oracle("known"), rows, gallery);
        assert_agrees(&json!(metrics), &oracle(expected), expected);
        assert_every_null_has_a_reason(&metrics);
    }
}

#[test]
fn tied_probabilities_and_a_class_that_is_never_predicted_agree_with_the_oracles() {
    let labels: Vec<usize> = oracle("labels");
    let descriptors = vec![0.0; labels.len()];
    let table: Vec<f64> = oracle("tied_log_probabilities");
    let classes = names(oracle("classes"));
    let metrics = evaluate(
        &classes,
        &table,
        oracle("known"),
        line(&descriptors, &labels),
        None,
    );
    assert_agrees(&json!(metrics), &oracle("tied_metrics"), "tied_metrics");
    assert_eq!(metrics.per_class_precision[4], None);
    assert_every_null_has_a_reason(&metrics);
}

#[test]
fn inspection_agrees_with_the_oracles() {
    let labels: Vec<usize> = oracle("labels");
    let scores: Vec<f64> = oracle("good_scores");
    let inspect = |&score: &f64| Inspected {
        score,
        passed: score > 0.0,
    };
    let images: Vec<Inspected> = scores.iter().map(inspect).collect();
    let mut metrics = Metrics::counted(&names(oracle("classes")), oracle("known"), &labels);
    let escapes = metrics.add_inspection(&images, &labels, None, 0, None);
    assert_agrees(
        &json!(metrics.inspection),
        &oracle("inspection"),
        "inspection",
    );
    assert_eq!(escapes.len(), metrics.inspection.unwrap().escapes);
    assert!(escapes.is_sorted_by(|&a, &b| scores[a] >= scores[b]));
}

#[test]
fn many_classes_get_lists_in_place_of_the_matrices() {
    // Class c has images at c − 0.1 and c + 0.1, and class 7 has three more among its neighbours.
    let scored = |classes: usize| {
        let mut labels: Vec<usize> = (0..2 * classes).map(|row| row / 2).collect();
        let place = |row: usize| (row / 2) as f32 + [-0.1, 0.1][row % 2];
        let mut descriptors: Vec<f32> = (0..labels.len()).map(place).collect();
        labels.extend([7; 3]);
        descriptors.extend([5.1, 8.0, 8.1]);
        on_a_line(&names(classes), classes, &descriptors, &labels)
    };
    let [few, many] = [MOST_MATRIX_CLASSES, MOST_MATRIX_CLASSES + 1].map(scored);
    assert!(few.confused_with.is_none() && few.nearest_classes.is_none());
    assert!(many.confusion.is_none() && many.kl_matrix.is_none());
    assert_every_null_has_a_reason(&many);

    let errors = json!([{ "class": 8, "count": 2 }, { "class": 5, "count": 1 }]);
    assert_eq!(json!(many)["confused_with"][7], errors);
    assert_eq!(few.commonest_confusions(), many.commonest_confusions());
    let nearest = &many.nearest_classes.as_ref().unwrap()[0];
    assert_eq!(
        Vec::from_iter(nearest.iter().map(|near| near.class)),
        [1, 2, 3]
    );
    for near in nearest {
        let in_matrix = few.kl_matrix.as_ref().unwrap()[0][near.class];
        assert!(
            (near.kl / in_matrix - 1.0).abs() < 0.01,
            "{near:?}: {in_matrix}"
        );
    }
}

#[test]
fn a_sample_of_the_queries_estimates_retrieval_and_says_so() {
    let mut rng = Rng::new(0, "test");
    // The later classes are the easier ones, so the first rows would be a biased sample.
    let labels: Vec<usize> = (0..2_000).map(|row| row / 50).collect();
    let place = |&label: &usize| (label * label) as f32 / 10.0 + rng.normal();
    let descriptors: Vec<f32> = labels.iter().map(place).collect();
    let [all, sampled] = [2_000, 500].map(|most_queries| {
        let mut metrics = Metrics::counted(&names(40), 40, &labels);
        metrics.add_retrieval(Retrieval::measure(
            line(&descriptors, &labels),
            None,
            most_queries,
        ));
        metrics
    });
    assert_eq!(
        [all.sampled_queries, sampled.sampled_queries],
        [None, Some(500)]
    );
    let gap = (all.r_precision.unwrap() - sampled.r_precision.unwrap()).abs();
    assert!(gap > 0.0 && gap < 0.03, "{gap}");
    assert!(sampled.to_string().contains("a random sample of 500"));
}

#[test]
fn pair_metrics_agree_with_the_oracles() {
    let metrics = PairMetrics::new(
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
        assert_every_null_has_a_reason(&PairMetrics::new(&scores, &flags));
    }
    assert_eq!(auroc(&[f64::NAN, 1.0], &[true, false]), None);
}

#[test]
fn separated_and_indistinguishable_pairs_give_the_extreme_error_rates() {
    assert_eq!(PairMetrics::new(&[1.0, 2.0], &[true, false]).eer, Some(0.0));
    assert_eq!(PairMetrics::new(&[1.0, 1.0], &[true, false]).eer, Some(0.5));
    assert_eq!(PairMetrics::new(&[2.0, 1.0], &[true, false]).eer, Some(1.0));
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
    assert!(
        metrics
            .to_string()
            .contains("1 image whose class is in no other")
    );
}

#[test]
fn a_query_never_finds_itself_among_its_duplicates() {
    let retrieval = Retrieval::measure(line(&[0.0; 4], &[0, 0, 1, 1]), None, MOST_QUERIES);
    let scores = retrieval.scores.unwrap();
    assert_eq!(scores[..2], [0.5, 0.5]);
}

/// Ranks all the others for each query, as the definitions have it.
#[test]
fn a_query_retrieves_nothing_of_its_own_group_and_counts_the_nearest_classes() {
    let mut rng = Rng::new(0, "groups");
    // Large classes beside small ones, so that the first search does not reach five classes.
    let labels: Vec<usize> = (0..400)
        .map(|row| if row < 300 { row % 3 } else { row % 25 })
        .collect();
    let groups: Vec<usize> = labels.iter().map(|_| rng.below(6)).collect();
    let points: Vec<f32> = (0..400)
        .map(|row| rng.normal() + if row < 310 { 0.0 } else { 9.0 })
        .collect();
    let mut expected = Vec::new();
    for query in 0..400 {
        let distance = |row: &usize| (points[*row] - points[query]).abs();
        let mut others: Vec<usize> = (0..400)
            .filter(|&row| groups[row] != groups[query])
            .collect();
        others.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let mut classes: Vec<usize> = Vec::new();
        for row in others {
            classes.extend(Some(labels[row]).filter(|label| !classes.contains(label)));
        }
        expected.extend(classes.iter().position(|&class| class == labels[query]));
    }
    let rows = line(&points, &labels).in_groups(Some(&groups));
    for gallery in [None, Some(rows)] {
        let [first, _, _, five] = Retrieval::measure(rows, gallery, MOST_QUERIES)
            .scores
            .unwrap();
        let share = |most| expected.iter().filter(|&&rank| rank < most).count() as f64;
        let queries = expected.len() as f64;
        assert_eq!([first, five], [share(1) / queries, share(5) / queries]);
        assert!(first < five && five < 1.0);
    }
}

#[test]
fn a_score_on_one_defect_does_not_read_as_perfect() {
    let labels: Vec<usize> = (0..41).map(|row| row / 40).collect();
    let points: Vec<f32> = labels.iter().map(|&label| label as f32).collect();
    let metrics = on_a_line(&names(2), 2, &points, &labels);
    // Wilson's interval for 1 of 1 starts at 0.2065, and that for 40 of 40 at 0.9124.
    let [low, high] = metrics.balanced_accuracy_interval.unwrap();
    assert!((low - (1.0 - 0.7935_f64.hypot(0.0876) / 2.0)).abs() < 1e-3 && high == 1.0);
    let shown = metrics.to_string();
    assert!(shown.contains("class 1 has 1 image, so its recall may be anywhere from 0.21 to 1.00"));
}

#[test]
fn retrieval_without_any_match_is_undefined() {
    let gallery = Some(line(&[0.0], &[2]));
    let result = Retrieval::measure(line(&[0.0, 1.0], &[0, 1]), gallery, MOST_QUERIES);
    assert_eq!(
        (result.scores, result.left_out),
        (
            Err("no query's class is in the gallery, outside its own group"),
            2
        )
    );
    let metrics = on_a_line(&names(2), 2, &[0.0, 1.0], &[0, 1]);
    assert_eq!(json!(metrics)["mean_average_precision_at_r"], Value::Null);
    assert_eq!(
        metrics.undefined["mean_average_precision_at_r"],
        "no class has two images that are not of one group"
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
        assert!(!format!("{metrics:#}").contains("NaN"), "{metrics:#}");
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
    let text = format!("{metrics:#}");
    assert!(metrics.to_string().lines().count() <= 15);
    assert!(
        text.lines().count() <= 40 && text.lines().all(|line| line.len() < 120),
        "{text}"
    );
    assert!(
        text.contains("<b>x as 猫 (2)") && text.contains("and 97 more") && !text.contains('\u{1b}'),
        "{text}"
    );
    assert_eq!(json!(metrics)["classes"], json!(classes));
}
