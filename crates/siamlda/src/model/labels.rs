//! The classes, groups and copies of a data set's images, as a model sees them.

use std::collections::HashMap;

use rayon::prelude::*;

use crate::Result;
use crate::base::DisjointSets;
use crate::base::error::ensure;
use crate::data::Dataset;
use crate::net::Runtime;

/// Of the pixels of each image.
pub(crate) fn fingerprints(data: &Dataset, runtime: &Runtime) -> Result<Vec<u64>> {
    let fingerprint = |index| {
        runtime.monitor().check_stop()?;
        Ok(data.traits(index)?.fingerprint)
    };
    runtime.install(|| (0..data.len()).into_par_iter().map(fingerprint).collect())
}

/// A number for each image, which it shares with its group and its copies. A group that has a copy
/// of another group's image takes that group's number.
pub(crate) fn groups_with_copies(data: &Dataset, runtime: &Runtime) -> Result<Vec<usize>> {
    let groups = data.group_numbers();
    let mut sets = DisjointSets::new(data.len());
    let mut first_with = HashMap::new();
    for (&group, fingerprint) in groups.iter().zip(fingerprints(data, runtime)?) {
        sets.join(*first_with.entry(fingerprint).or_insert(group), group);
    }
    Ok(groups.into_iter().map(|group| sets.root(group)).collect())
}

/// The `known` classes and then the others of `data`, and the place there of each image's class.
pub(crate) fn match_classes(known: &[String], data: &Dataset) -> Result<(Vec<String>, Vec<usize>)> {
    let unseen = data.unseen_classes(known);
    let places = data
        .labels_in(known)
        .into_iter()
        .zip(data.labels_in(&unseen));
    let mut labels = Vec::with_capacity(data.len());
    for (index, (in_known, in_unseen)) in places.enumerate() {
        let label = in_known.or(in_unseen.map(|place| known.len() + place));
        ensure!(
            label.is_some(),
            Data: "{}: has no label, and every image here needs one",
            data.name(index)
        );
        labels.extend(label);
    }
    Ok(([known, &unseen].concat(), labels))
}

/// A number for the group of each image, if any has a group.
pub(crate) fn groups_of(data: &Dataset) -> Option<Vec<usize>> {
    (data.group_count() > 0).then(|| data.group_numbers())
}
