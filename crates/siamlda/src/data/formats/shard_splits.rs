//! Parquet shards of other splits than train, val and test, such as `gaussian_noise` or
//! `test_blurred`.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::{lowercase_name, stem};
use crate::data::Split;
use crate::data::names::{as_text, examples};
use crate::data::remarks::{ProblemKind, Remarks};

/// The split that a shard's name gives, or else its folder's.
pub(super) fn split_of(shard: &Path) -> Option<Split> {
    Split::within(&lowercase_name(shard))
        .or_else(|| Split::from_word(&lowercase_name(shard.parent()?)))
}

/// The shards to leave out, which are listed as a problem. Without a training split, there are
/// none.
pub(super) fn of_other_splits<'a>(
    shards: &[&'a PathBuf],
    remarks: &mut Remarks,
) -> HashSet<&'a PathBuf> {
    if !shards
        .iter()
        .any(|shard| split_of(shard) == Some(Split::Train))
    {
        return HashSet::new();
    }
    let named_plainly: HashSet<Split> = shards
        .iter()
        .filter_map(|it| Split::from_word(&split_name(it)))
        .collect();
    let is_other = |shard: &&PathBuf| match split_of(shard) {
        None => true,
        // `test_blurred` is the test split only where there is no `test`.
        Some(split) => {
            named_plainly.contains(&split) && Split::from_word(&split_name(shard)).is_none()
        }
    };
    let others: Vec<&PathBuf> = shards.iter().copied().filter(is_other).collect();
    if !others.is_empty() {
        let names: BTreeSet<String> = others.iter().map(|shard| split_name(shard)).collect();
        let message = format!(
            "left out the shards of other splits: {}; to use one, give its file",
            examples(&Vec::from_iter(names))
        );
        remarks.problem(
            ProblemKind::NotRead,
            message,
            others.iter().map(as_text).collect(),
        );
    }
    others.into_iter().collect()
}

/// `train` for `train-00000-of-00002-3f2a.parquet`, `train_1.parquet` and `train/0000.parquet`.
fn split_name(shard: &Path) -> String {
    let folder = shard.parent().map(lowercase_name).unwrap_or_default();
    let stem = stem(shard).to_lowercase();
    let numbered = stem.split("-of-").next().unwrap_or_default();
    let name = numbered.trim_end_matches(|letter: char| !letter.is_alphabetic());
    let is_named_by_folder = name.is_empty() || Split::from_word(&folder).is_some();
    if is_named_by_folder {
        folder
    } else {
        name.to_owned()
    }
}
