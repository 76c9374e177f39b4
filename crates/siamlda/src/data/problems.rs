//! The faults that a survey looks for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use super::classes::means_missing;
use super::image::Traits;
use super::inspection::Inspections;
use super::names::{counted, examples};
use super::remarks::{Problem, ProblemKind};
use super::{Dataset, Split, confounds, likeness};
use crate::base::lists::grouped;

/// Training on good parts alone takes so many images.
pub(crate) const FEWEST_GOOD_IMAGES: usize = 4;

pub(super) struct SurveyFindings {
    pub(super) problems: Vec<Problem>,
    pub(super) duplicates_across_splits: Vec<Vec<String>>,
    /// The validation and test images that have a near-duplicate in an earlier split.
    pub(super) leaked: usize,
    pub(super) unseen_classes: Vec<String>,
}

/// `copies` are the sets of images with the same pixels, and each lies within one of
/// `near_duplicates`.
pub(super) fn find(
    data: &Dataset,
    inspections: &Inspections,
    copies: &[Vec<usize>],
    near_duplicates: &[Vec<usize>],
) -> SurveyFindings {
    let mut problems = Vec::new();
    for (index, error) in inspections.errors() {
        problems
            .push(Problem::new(ProblemKind::Unreadable, error).in_files(vec![data.name(index)]));
    }
    let train = data.split(Split::Train);
    problems.extend(too_few(train.as_ref().unwrap_or(data)));

    let across_splits = differing(data, copies, |index| data.split_of(index));
    let fault = "in different splits (training scores no copy of a training image)";
    problems.extend(about_copies(
        ProblemKind::DuplicatesAcrossSplits,
        fault,
        &across_splits,
    ));
    let conflicting = differing(data, copies, |index| data.label(index));
    let fault = "with different labels";
    problems.extend(about_copies(
        ProblemKind::ConflictingLabels,
        fault,
        &conflicting,
    ));

    let leaks = leaks(data, near_duplicates);
    // Nobody can mend a published benchmark, so there they are only counted.
    if data.benchmark().is_none() {
        if leaks.len() > self::leaks(data, copies).len() {
            problems.push(about_leaks(data, &leaks));
        }
        problems.extend(about_near_duplicates(data, near_duplicates));
    }

    // Good parts alone are tested on defects that training never saw.
    let has_one_class = train.as_ref().is_some_and(|it| it.classes().len() == 1);
    let unseen_classes = train.map_or(Vec::new(), |train| data.unseen_classes(train.classes()));
    if !unseen_classes.is_empty() && !has_one_class {
        let names = examples(&unseen_classes);
        let message = format!("classes unseen in training, which cannot be predicted: {names}");
        problems.push(Problem::new(ProblemKind::UnseenClasses, message));
    }
    problems.extend(similar_names(data));
    problems.extend(several_labels(data));
    problems.extend(confounds::find(data, inspections));
    problems.extend(missing_value_class(data));
    problems.extend(groups_across_splits(data));
    problems.extend(mixed_depths(data, inspections));
    problems.extend(mixed_channels(data, inspections));
    problems.extend(flattened_alpha(data, inspections));
    SurveyFindings {
        problems,
        duplicates_across_splits: across_splits,
        leaked: leaks.len(),
        unseen_classes,
    }
}

fn too_few(train: &Dataset) -> Option<Problem> {
    let sizes = train.classes().iter().zip(train.class_counts());
    let single: Vec<String> = sizes
        .filter(|(_, size)| *size == 1)
        .map(|(name, _)| name.clone())
        .collect();
    let (kind, message) = match train.classes() {
        [_] if train.len() >= FEWEST_GOOD_IMAGES && !train.is_vectors() => return None,
        [only] => (
            ProblemKind::TooFewToTrain,
            format!(
                "there is only one class, '{only}'; training needs two or more, or \
                 {FEWEST_GOOD_IMAGES} images of good parts"
            ),
        ),
        _ if single.is_empty() => return None,
        all if all.len() == single.len() => (
            ProblemKind::TooFewToTrain,
            "every class has only one image; training needs classes with two or more".to_owned(),
        ),
        _ => (
            ProblemKind::SingleImageClasses,
            format!(
                "classes with only one image to train on, which are learnt poorly and cannot be \
                 validated: {}",
                examples(&single)
            ),
        ),
    };
    Some(Problem::new(kind, message))
}

pub(super) fn names_of(data: &Dataset, indices: &[usize]) -> Vec<String> {
    indices.iter().map(|&index| data.name(index)).collect()
}

/// The names in each set whose members disagree on `property`.
fn differing<T: Ord>(
    data: &Dataset,
    sets: &[Vec<usize>],
    property: impl Fn(usize) -> Option<T>,
) -> Vec<Vec<String>> {
    let differs = |set: &&Vec<usize>| {
        let values: BTreeSet<T> = set.iter().filter_map(|&index| property(index)).collect();
        values.len() > 1
    };
    sets.iter()
        .filter(differs)
        .map(|set| names_of(data, set))
        .collect()
}

fn about_copies(kind: ProblemKind, fault: &str, sets: &[Vec<String>]) -> Option<Problem> {
    let first = examples(sets.first()?);
    let message = match sets.len() {
        1 => format!("one image has duplicates {fault}: {first}"),
        count => format!("{count} images have duplicates {fault}; the first: {first}"),
    };
    Some(Problem::new(kind, message).in_files(sets.concat()))
}

/// Each image of a set that has a member in an earlier split, with that member.
fn leaks(data: &Dataset, sets: &[Vec<usize>]) -> Vec<[usize; 2]> {
    let mut leaks = Vec::new();
    for set in sets {
        let with_splits = || set.iter().filter_map(|&at| Some((data.split_of(at)?, at)));
        let Some((earliest, original)) = with_splits().min() else {
            continue;
        };
        let later = with_splits().filter(|&(split, _)| split != earliest);
        leaks.extend(later.map(|(_, index)| [index, original]));
    }
    leaks
}

fn about_leaks(data: &Dataset, leaks: &[[usize; 2]]) -> Problem {
    let [image, original] = leaks[0].map(|index| data.name(index));
    let scored = (0..data.len()).filter(|&index| data.split_of(index) > Some(Split::Train));
    let message = format!(
        "{} of the {} validation and test images seem to have a near-duplicate in another split, \
         which would flatter scores; {image} is like {original}, and the sheet of `check` shows \
         more",
        leaks.len(),
        scored.count()
    );
    let paths = leaks.iter().map(|&[index, _]| data.name(index)).collect();
    Problem::new(ProblemKind::NearDuplicatesAcrossSplits, message).in_files(paths)
}

fn about_near_duplicates(data: &Dataset, sets: &[Vec<usize>]) -> Option<Problem> {
    let first = examples(&names_of(data, sets.first()?));
    let largest = sets.iter().map(Vec::len).max()?;
    let paths = names_of(data, &sets.concat());
    let consequence = if data.is_ungrouped() {
        "With `group=none` a split may divide them, which flatters scores"
    } else {
        "Training and cross-validation keep each set on one side"
    };
    let message = format!(
        "{} images are near-duplicates, in {} of up to {largest}; the first: {first}. \
         {consequence}",
        paths.len(),
        counted(sets.len(), "set")
    );
    Some(Problem::new(ProblemKind::NearDuplicates, message).in_files(paths))
}

fn similar_names(data: &Dataset) -> Option<Problem> {
    let spellings = grouped(
        data.classes()
            .iter()
            .map(|name| (likeness(name), name.as_str())),
    );
    let clashes = spellings.values().filter(|names| names.len() > 1);
    let clashes: Vec<String> = clashes
        .map(|names| format!("'{}'", names.join("' and '")))
        .collect();
    let message = format!(
        "these are separate classes; spell them alike if they are one: {}",
        examples(&clashes)
    );
    (!clashes.is_empty()).then(|| Problem::new(ProblemKind::SimilarClassNames, message))
}

/// Finds `rust;scab`, `rust scab` or `['rust', 'scab']` beside `rust` and `scab`. Such a mixture
/// may be meant as a class, so it stays one.
fn several_labels(data: &Dataset) -> Option<Problem> {
    let bare = |text: &str| {
        text.trim_matches([' ', '[', ']', '(', ')', '\'', '"'])
            .to_owned()
    };
    let known: BTreeSet<String> = data.classes().iter().map(|name| bare(name)).collect();
    let is_a_list = |name: &&String| {
        let classes_between = |separators: &[char]| {
            let parts = name.split(separators).map(bare);
            parts.filter(|part| known.contains(part)).count()
        };
        // Other separators are common within one name, so they need two known classes.
        name.contains([';', '|']) && classes_between(&[';', '|']) > 0
            || classes_between(&[',', '+', '&']) > 1
            || classes_between(&[' ']) > 1
    };
    let lists = data.classes().iter().filter(is_a_list);
    let lists: Vec<String> = lists.map(|name| format!("'{name}'")).collect();
    let message = format!(
        "these seem to be several labels, but an image has one class, so each is a class of its \
         own: {}. If that is not meant, give those images one label or none",
        examples(&lists)
    );
    (!lists.is_empty()).then(|| Problem::new(ProblemKind::SeveralLabels, message))
}

fn missing_value_class(data: &Dataset) -> Option<Problem> {
    let name = data.classes().iter().find(|name| means_missing(name))?;
    let message =
        format!("'{name}' is read as a class; if it means no label, leave the label empty");
    Some(Problem::new(ProblemKind::MissingValueClass, message))
}

fn groups_across_splits(data: &Dataset) -> Option<Problem> {
    let mut first_split = HashMap::new();
    let mut seen = BTreeSet::new();
    let mut divided = Vec::new();
    let mut paths = Vec::new();
    for index in 0..data.len() {
        let (Some(group), Some(split)) = (data.group_name(index), data.split_of(index)) else {
            continue;
        };
        let first = *first_split.entry(group).or_insert(split);
        if first != split && seen.insert(group) {
            divided.push(format!("'{group}' ({first} and {split})"));
            paths.push(data.name(index));
        }
    }
    let message = format!(
        "groups lie in more than one split, which flatters scores: {}",
        examples(&divided)
    );
    (!paths.is_empty())
        .then(|| Problem::new(ProblemKind::GroupsAcrossSplits, message).in_files(paths))
}

/// Each value of `property`, with the first image that has it.
fn first_of_each<T: Ord>(
    inspections: &Inspections,
    property: impl Fn(&Traits) -> T,
) -> BTreeMap<T, usize> {
    let mut firsts = BTreeMap::new();
    for (index, image) in inspections.readable() {
        firsts.entry(property(image)).or_insert(index);
    }
    firsts
}

fn about_mixture<T: fmt::Display>(
    kind: ProblemKind,
    fault: &str,
    data: &Dataset,
    firsts: &BTreeMap<T, usize>,
) -> Problem {
    let listed: Vec<String> = firsts
        .iter()
        .map(|(value, &index)| format!("{value} in {}", data.name(index)))
        .collect();
    let paths = firsts.values().map(|&index| data.name(index)).collect();
    Problem::new(kind, format!("{fault}: {}", examples(&listed))).in_files(paths)
}

fn mixed_depths(data: &Dataset, inspections: &Inspections) -> Option<Problem> {
    let firsts = first_of_each(inspections, |image| image.depth);
    let fault = "depths are mixed, and all are converted to the commonest";
    (firsts.len() > 1).then(|| about_mixture(ProblemKind::MixedDepths, fault, data, &firsts))
}

/// Grey and colour convert into each other, but nothing else does.
fn mixed_channels(data: &Dataset, inspections: &Inspections) -> Option<Problem> {
    let firsts = first_of_each(inspections, |image| image.channels);
    let clash = firsts.len() > 1 && firsts.keys().any(|channels| !matches!(channels, 1 | 3));
    let fault = "one model cannot take these numbers of channels";
    clash.then(|| about_mixture(ProblemKind::MixedChannels, fault, data, &firsts))
}

fn flattened_alpha(data: &Dataset, inspections: &Inspections) -> Option<Problem> {
    let flattened = inspections
        .readable()
        .filter(|(_, image)| image.lost_doubtful_alpha);
    let paths: Vec<String> = flattened.map(|(index, _)| data.name(index)).collect();
    let message = format!(
        "the last channel of {}, such as {}, is marked as alpha, so it is removed and the image is \
         laid over white. If it is a measurement, save it unmarked; in tifffile that is \
         photometric='minisblack'",
        counted(paths.len(), "TIFF file"),
        paths.first()?
    );
    Some(Problem::new(ProblemKind::AlphaFlattened, message).in_files(paths))
}
