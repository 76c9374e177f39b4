//! The faults that a survey looks for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;

use super::survey::Inspection;
use super::{Dataset, Split};
use crate::Result;

/// The most names that one message spells out.
const EXAMPLES: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Problem {
    kind: Kind,
    message: String,
    /// The images concerned, where the fault is in particular ones.
    paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Unreadable,
    TooFewToTrain,
    DuplicatesAcrossSplits,
    ConflictingLabels,
    UnseenClasses,
    SimilarClassNames,
    GroupsAcrossSplits,
    MixedDepths,
    MixedChannels,
}

impl Problem {
    fn new(kind: Kind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            paths: Vec::new(),
        }
    }

    /// The other kinds become errors in the commands that they stop.
    pub(super) fn is_warning(&self) -> bool {
        !matches!(self.kind, Kind::Unreadable | Kind::TooFewToTrain)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

pub(super) struct Findings {
    pub(super) problems: Vec<Problem>,
    pub(super) duplicates_across_splits: Vec<Vec<String>>,
    pub(super) unseen_classes: Vec<String>,
}

pub(super) fn find(data: &Dataset, inspections: &[Result<Inspection>]) -> Findings {
    let unreadable = |(index, image): (usize, &Result<Inspection>)| {
        Some(Problem {
            paths: vec![data.name(index)],
            ..Problem::new(Kind::Unreadable, image.as_ref().err()?)
        })
    };
    let mut problems: Vec<Problem> = inspections
        .iter()
        .enumerate()
        .filter_map(unreadable)
        .collect();
    let train = data.split(Split::Train);
    problems.extend(too_few(train.as_ref().unwrap_or(data)));

    let copies = copies(inspections);
    let across_splits = differing(data, &copies, |index| data.split_of(index));
    problems.extend(about_copies(
        Kind::DuplicatesAcrossSplits,
        "in different splits, which flatters scores",
        &across_splits,
    ));
    let conflicting = differing(data, &copies, |index| data.label(index));
    problems.extend(about_copies(
        Kind::ConflictingLabels,
        "with different labels",
        &conflicting,
    ));

    let unseen_classes = train.map_or(Vec::new(), |train| unseen_classes(data, &train));
    if !unseen_classes.is_empty() {
        let message = format!(
            "classes unseen in training, which cannot be predicted: {}",
            examples(&unseen_classes)
        );
        problems.push(Problem::new(Kind::UnseenClasses, message));
    }
    let others = [
        similar_names(data),
        groups_across_splits(data),
        mixed_depths(data, inspections),
        mixed_channels(data, inspections),
    ];
    problems.extend(others.into_iter().flatten());
    Findings {
        problems,
        duplicates_across_splits: across_splits,
        unseen_classes,
    }
}

/// The first few names, and how many more there are.
pub(super) fn examples(names: &[String]) -> String {
    match names.split_at_checked(EXAMPLES) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

fn too_few(train: &Dataset) -> Option<Problem> {
    let message = match train.classes() {
        [] => return None,
        [only] => format!("there is only one class, '{only}'; training needs two or more"),
        _ if train.class_counts().iter().all(|&count| count == 1) => {
            "every class has only one image; training needs classes with two or more".to_owned()
        }
        _ => return None,
    };
    Some(Problem::new(Kind::TooFewToTrain, message))
}

/// The sets of two or more images with the same pixels, in order of appearance.
fn copies(inspections: &[Result<Inspection>]) -> Vec<Vec<usize>> {
    let mut sorted: Vec<(u64, usize)> = inspections
        .iter()
        .zip(0..)
        .filter_map(|(image, index)| Some((image.as_ref().ok()?.fingerprint, index)))
        .collect();
    sorted.sort_unstable();
    let runs = sorted
        .chunk_by(|left, right| left.0 == right.0)
        .filter(|run| run.len() > 1);
    let mut sets: Vec<Vec<usize>> = runs
        .map(|run| run.iter().map(|&(_, index)| index).collect())
        .collect();
    sets.sort_unstable();
    sets
}

/// The names in each set whose members disagree on `property`.
fn differing<T: Ord>(
    data: &Dataset,
    sets: &[Vec<usize>],
    property: impl Fn(usize) -> Option<T>,
) -> Vec<Vec<String>> {
    let differs = |set: &&Vec<usize>| {
        set.iter()
            .filter_map(|&index| property(index))
            .collect::<BTreeSet<_>>()
            .len()
            > 1
    };
    sets.iter()
        .filter(differs)
        .map(|set| set.iter().map(|&index| data.name(index)).collect())
        .collect()
}

fn about_copies(kind: Kind, fault: &str, sets: &[Vec<String>]) -> Option<Problem> {
    let (count, first) = (sets.len(), examples(sets.first()?));
    let message = match count {
        1 => format!("one image has duplicates {fault}: {first}"),
        _ => format!("{count} images have duplicates {fault}; the first: {first}"),
    };
    Some(Problem {
        kind,
        message,
        paths: sets.concat(),
    })
}

fn unseen_classes(data: &Dataset, train: &Dataset) -> Vec<String> {
    let seen: BTreeSet<&String> = train.classes().iter().collect();
    data.classes()
        .iter()
        .filter(|name| !seen.contains(name))
        .cloned()
        .collect()
}

/// Finds `Cat` beside `cat`, and `1` beside `1.0`. Single letters may well be classes in both
/// cases.
fn similar_names(data: &Dataset) -> Option<Problem> {
    let mut spellings: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for name in data.classes() {
        let plain = name.trim().trim_end_matches(".0");
        let key = if plain.chars().count() > 1 {
            plain.to_lowercase()
        } else {
            plain.to_owned()
        };
        spellings.entry(key).or_default().push(name);
    }
    let clashes = spellings.values().filter(|names| names.len() > 1);
    let clashes: Vec<String> = clashes
        .map(|names| format!("'{}'", names.join("' and '")))
        .collect();
    let message = format!(
        "these are separate classes; spell them alike if they are one: {}",
        examples(&clashes)
    );
    (!clashes.is_empty()).then(|| Problem::new(Kind::SimilarClassNames, message))
}

fn groups_across_splits(data: &Dataset) -> Option<Problem> {
    let mut first_split = HashMap::new();
    let mut divided = BTreeSet::new();
    let mut paths = Vec::new();
    for index in 0..data.len() {
        let (Some(group), Some(split)) = (data.group(index), data.split_of(index)) else {
            continue;
        };
        if *first_split.entry(group).or_insert(split) != split && divided.insert(group) {
            paths.push(data.name(index));
        }
    }
    let message = format!(
        "groups lie in more than one split, which flatters scores: those of {}",
        examples(&paths)
    );
    (!paths.is_empty()).then_some(Problem {
        kind: Kind::GroupsAcrossSplits,
        message,
        paths,
    })
}

/// Each value of `property`, with the first image that has it.
fn first_of_each<T: Ord>(
    inspections: &[Result<Inspection>],
    property: impl Fn(&Inspection) -> T,
) -> BTreeMap<T, usize> {
    let readable = inspections
        .iter()
        .enumerate()
        .rev()
        .filter_map(|(index, image)| Some((index, image.as_ref().ok()?)));
    let mut firsts = BTreeMap::new();
    firsts.extend(readable.map(|(index, image)| (property(image), index)));
    firsts
}

fn about_mixture<T: fmt::Display>(
    kind: Kind,
    fault: &str,
    data: &Dataset,
    firsts: &BTreeMap<T, usize>,
) -> Problem {
    let listed: Vec<String> = firsts
        .iter()
        .map(|(value, &index)| format!("{value} in {}", data.name(index)))
        .collect();
    let paths = firsts.values().map(|&index| data.name(index)).collect();
    Problem {
        kind,
        message: format!("{fault}: {}", examples(&listed)),
        paths,
    }
}

fn mixed_depths(data: &Dataset, inspections: &[Result<Inspection>]) -> Option<Problem> {
    let firsts = first_of_each(inspections, |image| image.depth);
    let fault = "depths are mixed, and all are converted to the commonest";
    (firsts.len() > 1).then(|| about_mixture(Kind::MixedDepths, fault, data, &firsts))
}

/// Grey and colour convert into each other, but nothing else does.
fn mixed_channels(data: &Dataset, inspections: &[Result<Inspection>]) -> Option<Problem> {
    let firsts = first_of_each(inspections, |image| image.channels);
    let clash = firsts.len() > 1 && firsts.keys().any(|channels| !matches!(channels, 1 | 3));
    clash.then(|| {
        about_mixture(
            Kind::MixedChannels,
            "one model cannot take these numbers of channels",
            data,
            &firsts,
        )
    })
}
