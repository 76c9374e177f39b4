//! A summary of what a data set holds, and of what is wrong with it.

use std::collections::HashSet;
use std::fmt;

use serde::{Serialize, Serializer};

use super::inspection::{Inspections, Repeats};
use super::names::{counted, printable};
use super::problems::{self, names_of};
use super::remarks::{Problem, ProblemKind};
use super::{Dataset, Split};
use crate::base::error::ensure;
use crate::base::lists::counts;
use crate::data::image::Depth;
use crate::{Monitor, Result};

/// The most entries of a list that are shown to people. JSON has them all.
const SHOWN_CLASSES: usize = 50;
const LISTED_SIZES: usize = 5;

/// What a data set holds and what is wrong with it. `Display` gives a summary for people, and
/// `Serialize` the same for programs.
#[derive(Clone, Debug, Serialize)]
pub struct Survey {
    layout: String,
    images: usize,
    unreadable: usize,
    skipped: usize,
    classes: Counts,
    #[serde(serialize_with = "as_map")]
    splits: Vec<(String, SplitSummary)>,
    sizes: Option<Sizes>,
    depths: Counts,
    channels: Counts,
    duplicates_across_splits: Vec<Vec<String>>,
    /// The number of images that have one.
    near_duplicates: usize,
    near_duplicates_across_splits: usize,
    #[serde(rename = "near_duplicate_sets")]
    near_duplicate_names: Vec<Vec<String>>,
    /// The user's groups, joined with the sets of near-duplicates.
    groups: usize,
    unseen_classes: Vec<String>,
    guesses: Vec<String>,
    /// Those that were found when the data was opened come first.
    problems: Vec<Problem>,
    #[serde(skip)]
    problems_from_opening: usize,
    #[serde(skip)]
    near_duplicate_sets: Vec<Vec<usize>>,
    #[serde(skip)]
    first_group: Option<String>,
    #[serde(skip)]
    is_vectors: bool,
    #[serde(skip)]
    fingerprints: Vec<u64>,
}

/// Names with counts, in a meaningful order.
#[derive(Clone, Debug, Serialize)]
struct Counts(#[serde(serialize_with = "as_map")] Vec<(String, usize)>);

#[derive(Clone, Debug, Serialize)]
struct SplitSummary {
    images: usize,
    classes: Counts,
}

#[derive(Clone, Debug, Serialize)]
struct Sizes {
    height: Spread,
    width: Spread,
    distinct: usize,
    commonest: Counts,
}

#[derive(Clone, Copy, Debug, Serialize)]
struct Spread {
    min: usize,
    median: usize,
    max: usize,
}

impl Dataset {
    /// Decodes every image, in parallel, and looks for near-duplicates. Unreadable images do not
    /// make this fail: the survey lists them.
    pub fn survey(&self, monitor: &dyn Monitor) -> Result<Survey> {
        let inspections = Inspections::of(self, Repeats::NearDuplicates, monitor)?;
        Survey::new(self, &inspections, monitor)
    }

    /// Checks that every image can be read. If some cannot, this fails with a list of them, or with
    /// `skip_bad` warns and leaves them out. The survey is of the returned data set, and its only
    /// near-duplicates are exact copies.
    pub fn without_bad(&self, skip_bad: bool, monitor: &dyn Monitor) -> Result<(Self, Survey)> {
        self.readable_part(skip_bad, Repeats::Copies, monitor)
    }

    /// As [`Self::without_bad`], and in the same pass looks for near-duplicates, as is needed
    /// before a split is made.
    ///
    /// MNIST, Fashion-MNIST, CIFAR-10 and STL-10 are not searched, since their scores are compared
    /// with published ones that take every image as it is.
    pub fn screened(&self, skip_bad: bool, monitor: &dyn Monitor) -> Result<(Self, Survey)> {
        let repeats = match self.benchmark() {
            Some(_) => Repeats::Copies,
            None => Repeats::NearDuplicates,
        };
        self.readable_part(skip_bad, repeats, monitor)
    }

    /// Those of these images that share a group or a near-duplicate with `other`. It decodes both.
    pub(crate) fn repeats_in(&self, other: &Self, monitor: &dyn Monitor) -> Result<HashSet<usize>> {
        let both = Self::concat(&[self.clone(), other.clone()]);
        let inspections = Inspections::of(&both, Repeats::NearDuplicates, monitor)?;
        let sets = inspections.near_duplicates(&inspections.copies(), monitor)?;
        let mut repeats = both.repeats_of(&Vec::from_iter(self.len()..both.len()), &sets);
        repeats.retain(|&index| index < self.len());
        Ok(repeats)
    }

    fn readable_part(
        &self,
        skip_bad: bool,
        repeats: Repeats,
        monitor: &dyn Monitor,
    ) -> Result<(Self, Survey)> {
        let mut inspections = Inspections::of(self, repeats, monitor)?;
        let errors = inspections
            .errors()
            .map(|(_, error)| printable(&error.to_string()));
        let errors: Vec<String> = errors.collect();
        let skipped = errors.len();
        if skipped > 0 {
            let total = self.len();
            let list = errors.join("\n  ");
            ensure!(skipped < total, Image: "no image can be read:\n  {list}");
            ensure!(
                skip_bad,
                Image: "{skipped} of {total} images cannot be read:\n  {list}\nRepair or remove \
                 them, or pass `skip_bad=True` to go on without them."
            );
            monitor.warn(format!(
                "skipped {skipped} of {total} images that cannot be read:\n  {list}"
            ));
        }
        let readable: Vec<usize> = inspections.readable().map(|(index, _)| index).collect();
        let good = inspections.attach_to(&self.subset(&readable));
        inspections.drop_unreadable();
        let survey = Survey::new(&good, &inspections, monitor)?;
        let mut remarks = good.remarks().clone();
        remarks.screened = survey.warnings();
        Ok((good.with_remarks(remarks), Survey { skipped, ..survey }))
    }
}

impl Survey {
    fn new(data: &Dataset, inspections: &Inspections, monitor: &dyn Monitor) -> Result<Self> {
        let summary = |split: Split| {
            let part = data.split(split)?;
            let summary = SplitSummary {
                images: part.len(),
                classes: Counts::of_classes(&part),
            };
            Some((split.to_string(), summary))
        };
        let images = || inspections.readable().map(|(_, image)| image);
        let copies = inspections.copies();
        let sets = inspections.near_duplicates(&copies, monitor)?;
        let findings = problems::find(data, inspections, &copies, &sets);
        let remarks = data.remarks().clone();
        Ok(Self {
            layout: data.origin(),
            images: data.len(),
            unreadable: inspections.errors().count(),
            skipped: 0,
            classes: Counts::of_classes(data),
            splits: Split::ALL.into_iter().filter_map(summary).collect(),
            sizes: Sizes::of(inspections),
            depths: Counts::of(images().map(|image| image.depth), Depth::to_string),
            channels: Counts::of(images().map(|image| image.channels), usize::to_string),
            duplicates_across_splits: findings.duplicates_across_splits,
            near_duplicates: sets.iter().map(Vec::len).sum(),
            near_duplicates_across_splits: findings.leaked,
            near_duplicate_names: sets.iter().map(|set| names_of(data, set)).collect(),
            groups: data.group_count_with(&sets),
            unseen_classes: findings.unseen_classes,
            guesses: remarks.guesses,
            problems_from_opening: remarks.problems.len(),
            problems: [remarks.problems, findings.problems].concat(),
            near_duplicate_sets: sets,
            first_group: (0..data.len())
                .find_map(|at| data.group_name(at))
                .map(printable),
            is_vectors: data.is_vectors(),
            fingerprints: inspections.fingerprints(),
        })
    }

    /// The sets of images that are copies or near-duplicates of one another, as indices.
    pub fn near_duplicate_sets(&self) -> &[Vec<usize>] {
        &self.near_duplicate_sets
    }

    /// The number of validation and test images that have a near-duplicate in an earlier split.
    pub fn near_duplicates_across_splits(&self) -> usize {
        self.near_duplicates_across_splits
    }

    /// What was assumed in reading the data, each with the way to have it otherwise.
    pub fn guesses(&self) -> &[String] {
        &self.guesses
    }

    /// The fingerprint of each image, or 0 for an unreadable one.
    pub(crate) fn fingerprints(&self) -> &[u64] {
        &self.fingerprints
    }

    /// The median height and the median width.
    pub(crate) fn typical_size(&self) -> (usize, usize) {
        self.sizes
            .as_ref()
            .map_or((1, 1), |sizes| (sizes.height.median, sizes.width.median))
    }

    /// The problems that do not stop a run but may spoil its result, and that nothing else reports.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let reported_elsewhere = [
            ProblemKind::Unreadable,
            ProblemKind::TooFewToTrain,
            ProblemKind::NearDuplicates,
            ProblemKind::NearDuplicatesAcrossSplits,
            ProblemKind::GroupsAcrossSplits,
        ];
        self.problems[self.problems_from_opening..]
            .iter()
            .filter(|problem| !reported_elsewhere.contains(&problem.kind))
            .map(Problem::to_string)
            .collect()
    }

    fn write_classes(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names come last, because nothing can align columns after letters of unknown width.
        write!(out, "\n{:>9}", "images")?;
        for (name, _) in &self.splits {
            write!(out, "{name:>9}")?;
        }
        writeln!(out, "  class")?;
        for (class, count) in self.classes.0.iter().take(SHOWN_CLASSES) {
            write!(out, "{count:>9}")?;
            for (_, split) in &self.splits {
                write!(out, "{:>9}", split.classes.get(class))?;
            }
            writeln!(out, "  {}", printable(class))?;
        }
        match self.classes.0.len().saturating_sub(SHOWN_CLASSES) {
            0 => Ok(()),
            more => writeln!(out, "  and {more} more classes"),
        }
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "Layout    {}", printable(&self.layout))?;
        let items = if self.is_vectors { "Vectors" } else { "Images" };
        writeln!(out, "{items:<10}{}", self.images)?;
        writeln!(out, "Classes   {}", self.classes.0.len())?;
        if let Some(name) = &self.first_group {
            writeln!(out, "Groups    {}, such as '{name}'", self.groups)?;
        }
        if self.near_duplicates > 0 {
            let sets = counted(self.near_duplicate_sets.len(), "set");
            writeln!(
                out,
                "Alike     {} near-duplicates, in {sets}",
                self.near_duplicates
            )?;
        }
        if !self.splits.is_empty() {
            let splits = self
                .splits
                .iter()
                .map(|(name, split)| (name.clone(), split.images));
            writeln!(out, "Splits    {}", Counts(splits.collect()))?;
        }
        match &self.sizes {
            Some(_) if self.is_vectors => writeln!(out, "Features  {}", self.channels)?,
            Some(sizes) => writeln!(
                out,
                "Sizes     {sizes}\nDepths    {}\nChannels  {}",
                self.depths, self.channels
            )?,
            None => {}
        }
        if !self.classes.0.is_empty() {
            self.write_classes(out)?;
        }
        if !self.guesses.is_empty() {
            writeln!(out, "\nHow it was read")?;
            for guess in &self.guesses {
                writeln!(out, "  - {guess}")?;
            }
        }
        if self.problems.is_empty() {
            return write!(out, "\nNo problems found.");
        }
        write!(out, "\nProblems")?;
        for problem in &self.problems {
            write!(out, "\n  - {problem}")?;
        }
        Ok(())
    }
}

impl Counts {
    fn of_classes(data: &Dataset) -> Self {
        let names = data.classes().iter().cloned();
        Self(names.zip(data.class_counts()).collect())
    }

    /// The commonest value comes first.
    fn of<T: Ord>(values: impl Iterator<Item = T>, name: impl Fn(&T) -> String) -> Self {
        let named = |(value, count): (T, usize)| (name(&value), count);
        let mut counts: Vec<_> = counts(values).into_iter().map(named).collect();
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        Self(counts)
    }

    fn get(&self, wanted: &str) -> usize {
        self.0
            .iter()
            .find(|(name, _)| name == wanted)
            .map_or(0, |(_, count)| *count)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [(only, _)] = &self.0[..] {
            return out.write_str(only);
        }
        let entries: Vec<String> = self
            .0
            .iter()
            .map(|(name, count)| format!("{name} ({count})"))
            .collect();
        out.write_str(&entries.join(", "))
    }
}

impl Sizes {
    fn of(inspections: &Inspections) -> Option<Self> {
        let sizes = || {
            inspections
                .readable()
                .map(|(_, image)| (image.height, image.width))
        };
        let mut commonest = Counts::of(sizes(), |(height, width)| format!("{height}x{width}"));
        let distinct = commonest.0.len();
        commonest.0.truncate(LISTED_SIZES);
        let (heights, widths) = sizes().unzip();
        Some(Self {
            height: Spread::of(heights)?,
            width: Spread::of(widths)?,
            distinct,
            commonest,
        })
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            height,
            width,
            distinct,
            commonest,
        } = self;
        if *distinct <= LISTED_SIZES {
            return write!(out, "{commonest}, as height x width");
        }
        write!(
            out,
            "{distinct} different: height {} to {} (median {}), width {} to {} (median {})",
            height.min, height.max, height.median, width.min, width.max, width.median
        )
    }
}

impl Spread {
    fn of(mut values: Vec<usize>) -> Option<Self> {
        values.sort_unstable();
        Some(Self {
            min: *values.first()?,
            median: values[values.len() / 2],
            max: *values.last()?,
        })
    }
}

fn as_map<S: Serializer, T: Serialize>(
    entries: &[(String, T)],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(name, value)| (name, value)))
}
