//! Which level of a tree of folders holds the splits, however their names are spelled.
//!
//! A class may be called `train`, `valid` or `test_tube`, so a name alone is never enough.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::is_container;
use crate::data::Split;
use crate::data::names::{examples, words};

/// Words that add nothing to the name of a split, as in `training_set` or `TestImages`.
const FILLERS: [&str; 14] = [
    "set", "sets", "data", "dataset", "images", "image", "imgs", "img", "photos", "samples",
    "files", "split", "dir", "folder",
];
/// The test split, or beside one the validation split.
const HELD_OUT: [&str; 4] = ["eval", "evaluation", "holdout", "heldout"];

/// Finds the level of splits and removes it. Folders outside every split lose their class. Returns
/// each folder's split, and what was guessed.
pub(super) fn take(paths: &mut [Vec<&str>], guess: bool) -> (Vec<Option<Split>>, Option<String>) {
    let deepest = paths.iter().map(Vec::len).max().unwrap_or(0);
    for level in 0..deepest {
        let names: BTreeSet<&str> = paths
            .iter()
            .filter_map(|it| it.get(level).copied())
            .collect();
        let plain = names
            .iter()
            .filter_map(|&name| Some((name, Split::from_word(name)?)));
        let plain: BTreeMap<&str, Split> = plain.collect();
        let loose = splits_among(&names);
        if guess && loose != plain && is_split_level(paths, level, &loose, true) {
            return (
                remove_level(paths, level, &loose, guess),
                Some(describe(&loose)),
            );
        }
        if is_split_level(paths, level, &plain, false) {
            return (remove_level(paths, level, &plain, guess), None);
        }
    }
    (vec![None; paths.len()], None)
}

/// The names among sibling folders that could be splits. Other words than fillers count only where
/// two splits share them, as `seg_train` and `seg_test` do.
pub(super) fn splits_among<'a>(names: &BTreeSet<&'a str>) -> BTreeMap<&'a str, Split> {
    let parsed: Vec<(&str, Spelling)> = names
        .iter()
        .filter_map(|&name| Some((name, Spelling::of(name)?)))
        .collect();
    let mut roles: BTreeMap<&[String], BTreeSet<Option<Split>>> = BTreeMap::new();
    for (_, spelling) in &parsed {
        roles
            .entry(&spelling.subject)
            .or_default()
            .insert(spelling.split);
    }
    let mut splits = BTreeMap::new();
    for (name, spelling) in &parsed {
        let roles = &roles[&spelling.subject[..]];
        let held_out = if roles.contains(&Some(Split::Test)) {
            Split::Val
        } else {
            Split::Test
        };
        if spelling.subject.is_empty() || roles.len() > 1 {
            splits.insert(*name, spelling.split.unwrap_or(held_out));
        }
    }
    splits
}

/// A name with one word for a split.
struct Spelling {
    /// `None` for a word of [`HELD_OUT`].
    split: Option<Split>,
    /// The other words, without fillers and numbers.
    subject: Vec<String>,
}

impl Spelling {
    fn of(name: &str) -> Option<Self> {
        let mut splits = Vec::new();
        let mut subject = Vec::new();
        for word in words(&name.replace("t10k", "test")) {
            // `trainset` is one word.
            let stems = FILLERS
                .iter()
                .filter_map(|filler| word.strip_suffix(filler));
            if let Some(split) = stems.chain([word.as_str()]).find_map(Split::from_word) {
                splits.push(Some(split));
            } else if HELD_OUT.contains(&word.as_str()) {
                splits.push(None);
            } else if !FILLERS.contains(&word.as_str()) && !word.starts_with(char::is_numeric) {
                subject.push(word);
            }
        }
        let [split] = splits[..] else { return None };
        Some(Self { split, subject })
    }
}

fn is_split_level(
    paths: &[Vec<&str>],
    level: usize,
    splits: &BTreeMap<&str, Split>,
    is_guess: bool,
) -> bool {
    let mut outside = Vec::new();
    let mut found = BTreeSet::new();
    // The folders within the training split, and within the others.
    let mut in_training = BTreeSet::new();
    let mut in_others = BTreeSet::new();
    for path in paths.iter().filter(|path| !path.is_empty()) {
        let Some(&split) = path.get(level).and_then(|name| splits.get(name)) else {
            outside.push(path);
            continue;
        };
        found.insert(split);
        let inner = &path[level + 1..];
        if !inner.iter().all(|name| is_container(name)) {
            let side = if split == Split::Train {
                &mut in_training
            } else {
                &mut in_others
            };
            side.insert(inner);
        }
    }
    if outside.is_empty() {
        // `test1` and `test2` are more likely classes than two parts of a split.
        return found.len() > usize::from(is_guess);
    }
    // Beside other folders, it takes classes in the training folder, and a second split or no
    // rival.
    let has_rival = outside.iter().any(|path| path.len() > level + 1);
    let shares_a_class = !in_training.is_disjoint(&in_others);
    shares_a_class || in_training.len() > 1 && (found.len() > 1 || !has_rival && !is_guess)
}

fn remove_level(
    paths: &mut [Vec<&str>],
    level: usize,
    splits: &BTreeMap<&str, Split>,
    guess: bool,
) -> Vec<Option<Split>> {
    let mut split_of_path = Vec::with_capacity(paths.len());
    for path in paths.iter_mut() {
        let split = path.get(level).and_then(|name| splits.get(name)).copied();
        if split.is_some() {
            path.remove(level);
        } else {
            path.clear();
        }
        split_of_path.push(split);
    }
    if guess {
        for split in Split::ALL {
            let with_splits = paths.iter_mut().zip(&split_of_path);
            let members = with_splits.filter(|(_, found)| **found == Some(split));
            unwrap_repeat(members.map(|(path, _)| path).collect(), level, split);
        }
    }
    split_of_path
}

/// Unpacking an archive often doubles a folder, as in `test_set/test_set/`.
fn unwrap_repeat(paths: Vec<&mut Vec<&str>>, level: usize, split: Split) {
    let inner: BTreeSet<Option<&str>> = paths.iter().map(|it| it.get(level).copied()).collect();
    let [Some(only)] = Vec::from_iter(inner)[..] else {
        return;
    };
    if Spelling::of(only).is_some_and(|spelling| spelling.split == Some(split)) {
        for path in paths {
            path.remove(level);
        }
    }
}

fn describe(splits: &BTreeMap<&str, Split>) -> String {
    let mut sorted = Vec::from_iter(splits);
    sorted.sort_by_key(|&(_, split)| split);
    let parts: Vec<String> = sorted
        .iter()
        .map(|(name, split)| format!("{name}/ as {split}"))
        .collect();
    format!(
        "took folders for splits: {}; if they are classes, pass `no_guess=True`",
        examples(&parts)
    )
}
