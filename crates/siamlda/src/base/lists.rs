//! Counting, grouping and numbering. The maps are ordered, so that no result depends on a hash.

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
