//! Small jobs on lists. The maps are ordered, so that no result depends on a hash.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

/// How often each key occurs.
pub(crate) fn counts<Key: Ord>(keys: impl IntoIterator<Item = Key>) -> BTreeMap<Key, usize> {
    let mut counts = BTreeMap::new();
    for key in keys {
        *counts.entry(key).or_default() += 1;
    }
    counts
}

/// How often each label below `classes` occurs.
pub(crate) fn label_counts(labels: impl IntoIterator<Item = usize>, classes: usize) -> Vec<usize> {
    let mut counts = vec![0; classes];
    for label in labels {
        counts[label] += 1;
    }
    counts
}

/// Of an even number of values, the upper of the middle two. There is at least one.
pub(crate) fn median(values: impl IntoIterator<Item = f32>) -> f32 {
    let mut values = Vec::from_iter(values);
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
}

/// Appends a row to `bytes` in eight bits, and returns the scale that gives it back.
pub(crate) fn push_rounded(row: &[f32], bytes: &mut Vec<i8>) -> f32 {
    let largest = row.iter().fold(1e-6_f32, |most, it| most.max(it.abs()));
    let factor = f32::from(i8::MAX) / largest;
    // `round` would be a call for each value.
    let rounded = |value: &f32| (value * factor + 0.5_f32.copysign(*value)) as i8;
    bytes.extend(row.iter().map(rounded));
    factor.recip()
}

/// The values of each key, in their order.
pub(crate) fn grouped<Key: Ord, Value>(
    pairs: impl IntoIterator<Item = (Key, Value)>,
) -> BTreeMap<Key, Vec<Value>> {
    let mut groups: BTreeMap<Key, Vec<Value>> = BTreeMap::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// The distinct keys in order of appearance, and the place of each of `keys` among them.
pub(crate) fn numbered<Key: Copy + Hash + Eq>(
    keys: impl IntoIterator<Item = Key>,
) -> (Vec<Key>, Vec<usize>) {
    let mut distinct = Vec::new();
    let mut places = HashMap::new();
    let place = |key| {
        *places.entry(key).or_insert_with(|| {
            distinct.push(key);
            distinct.len() - 1
        })
    };
    let numbers = keys.into_iter().map(place).collect();
    (distinct, numbers)
}
