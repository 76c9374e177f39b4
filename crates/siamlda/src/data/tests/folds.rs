use serde_json::Value;

use super::*;

fn dataset(labels: &[String], groups: &[String]) -> Dataset {
    let data = Dataset::from_vectors(1, vec![0.0; labels.len()]).unwrap();
    data.with_labels(labels)
        .unwrap()
        .with_groups(groups)
        .unwrap()
}

fn assert_groups_whole_and_folds_filled(data: &Dataset, folds: &[usize], count: usize) {
    let mut fold_of_group = std::collections::HashMap::new();
    for (group, &fold) in data.group_numbers().into_iter().zip(folds) {
        assert_eq!(*fold_of_group.entry(group).or_insert(fold), fold);
    }
    assert!((0..count).all(|fold| folds.contains(&fold)));
}

/// Classes × folds.
fn counts(data: &Dataset, folds: &[usize], count: usize) -> Vec<Vec<usize>> {
    let mut counts = vec![vec![0; count]; data.classes().len()];
    for (index, &fold) in folds.iter().enumerate() {
        counts[data.label(index).unwrap()][fold] += 1;
    }
    counts
}

/// scikit-learn's measure: the mean over classes of the standard deviation of their shares.
fn imbalance(data: &Dataset, folds: &[usize], count: usize) -> f64 {
    let deviation = |row: Vec<usize>| {
        let size = row.iter().sum::<usize>() as f64;
        let misses = row
            .iter()
            .map(|&images| images as f64 / size - 1.0 / count as f64);
        (misses.map(|miss| miss * miss).sum::<f64>() / count as f64).sqrt()
    };
    let total: f64 = counts(data, folds, count).into_iter().map(deviation).sum();
    total / data.classes().len() as f64
}

/// `tools/fold_oracle.py` writes the cases.
#[test]
fn folds_are_as_balanced_as_those_of_scikit_learn() {
    for line in include_str!("folds.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let table: Vec<Vec<usize>> = serde_json::from_value(case["groups"].clone()).unwrap();
        let mut labels = Vec::new();
        let mut groups = Vec::new();
        for (group, row) in table.iter().enumerate() {
            for (class, &images) in row.iter().enumerate() {
                labels.extend(vec![class.to_string(); images]);
                groups.extend(vec![group.to_string(); images]);
            }
        }
        let data = dataset(&labels, &groups);
        let count = case["folds"].as_u64().unwrap() as usize;
        let theirs = case["imbalance"].as_f64().unwrap();
        for seed in 0..3 {
            let folds = data.folds(count, seed).unwrap();
            assert_groups_whole_and_folds_filled(&data, &folds, count);
            let ours = imbalance(&data, &folds, count);
            assert!(
                ours <= theirs + 1e-9,
                "{ours} against {theirs} in {}",
                case["name"]
            );
        }
    }
}

#[test]
fn without_groups_every_class_and_every_fold_is_even() {
    let labels = Vec::from_iter((0..103_usize).map(|index| index.isqrt().to_string()));
    let data = dataset(&labels, &vec![String::new(); 103]);
    let folds = data.folds(5, 0).unwrap();
    let is_even = |row: &[usize]| row.iter().max().unwrap() - row.iter().min().unwrap() <= 1;
    assert!(counts(&data, &folds, 5).iter().all(|row| is_even(row)));
    let sizes = Vec::from_iter((0..5).map(|fold| folds.iter().filter(|&&it| it == fold).count()));
    assert!(is_even(&sizes), "{sizes:?}");
    assert_eq!(data.folds(5, 0).unwrap(), folds);
    assert_ne!(data.folds(5, 1).unwrap(), folds);
}

#[test]
fn any_groups_fill_the_folds_or_are_named() {
    for seed in 0..200 {
        let mut rng = Rng::new(seed, "folds");
        let images = 1 + rng.below(60);
        let count = 2 + rng.below(6);
        let mut names = |most: usize| {
            let distinct = 1 + rng.below(most);
            Vec::from_iter((0..images).map(|_| format!("n{}", rng.below(distinct))))
        };
        let data = dataset(&names(6), &names(20));
        match data.folds(count, seed) {
            Ok(folds) => assert_groups_whole_and_folds_filled(&data, &folds, count),
            Err(error) => {
                assert!(data.group_count() < count);
                assert_mentions(
                    &error.to_string(),
                    &["`folds=`", data.group_name(0).unwrap()],
                );
            }
        }
    }
}
