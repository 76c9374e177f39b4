//! One pass over a data set that decodes every image and sums up what it holds.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use super::problems::{self, Problem};
use super::{Dataset, Split, parallel};
use crate::data::image::Depth;
use crate::{Error, Monitor, Result};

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
    unseen_classes: Vec<String>,
    problems: Vec<Problem>,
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

/// What is kept of a decoded image.
#[derive(Clone, Copy)]
pub(super) struct Inspection {
    height: usize,
    width: usize,
    pub(super) channels: usize,
    pub(super) depth: Depth,
    pub(super) fingerprint: u64,
}

impl Dataset {
    /// Decodes every image, in parallel. Unreadable images do not make this fail: the survey lists
    /// them.
    pub fn survey(&self, monitor: &dyn Monitor) -> Result<Survey> {
        Ok(Survey::new(self, &self.inspect(monitor)?))
    }

    /// Checks that every image can be read. If some cannot, this fails with a list of them, or with
    /// `skip_bad` warns and leaves them out. The survey is of the returned data set.
    pub fn without_bad(&self, skip_bad: bool, monitor: &dyn Monitor) -> Result<(Self, Survey)> {
        let mut inspections = self.inspect(monitor)?;
        let errors: Vec<String> = inspections
            .iter()
            .filter_map(|image| image.as_ref().err())
            .map(Error::to_string)
            .collect();
        if errors.is_empty() {
            return Ok((self.clone(), Survey::new(self, &inspections)));
        }
        let (skipped, total, list) = (errors.len(), self.len(), errors.join("\n  "));
        if skipped == total {
            return Err(Error::invalid(format_args!(
                "no image can be read:\n  {list}"
            )));
        }
        if !skip_bad {
            return Err(Error::invalid(format_args!(
                "{skipped} of {total} images cannot be read:\n  {list}\nRepair or remove them, or \
                 pass `skip_bad=True` to go on without them."
            )));
        }
        monitor.warn(format!(
            "skipped {skipped} of {total} images that cannot be read:\n  {list}"
        ));
        let good = self.subset(
            &(0..total)
                .filter(|&index| inspections[index].is_ok())
                .collect::<Vec<_>>(),
        );
        inspections.retain(Result::is_ok);
        let survey = Survey {
            skipped,
            ..Survey::new(&good, &inspections)
        };
        Ok((good, survey))
    }

    fn inspect(&self, monitor: &dyn Monitor) -> Result<Vec<Result<Inspection>>> {
        let inspect = |index| {
            self.image(index).map(|image| Inspection {
                height: image.height(),
                width: image.width(),
                channels: image.channels(),
                depth: image.depth(),
                fingerprint: image.fingerprint(),
            })
        };
        let mut all = Vec::with_capacity(self.len());
        parallel::in_order(
            "checking",
            self.len(),
            8192,
            monitor,
            inspect,
            |inspections| {
                all.push(inspections);
                Ok(())
            },
        )?;
        Ok(all)
    }
}

impl Survey {
    fn new(data: &Dataset, inspections: &[Result<Inspection>]) -> Self {
        let summary = |split: Split| {
            let part = data.split(split)?;
            Some((
                split.to_string(),
                SplitSummary {
                    images: part.len(),
                    classes: Counts::of_classes(&part),
                },
            ))
        };
        let findings = problems::find(data, inspections);
        Self {
            layout: data.origin(),
            images: data.len(),
            unreadable: inspections.iter().filter(|image| image.is_err()).count(),
            skipped: 0,
            classes: Counts::of_classes(data),
            splits: Split::ALL.into_iter().filter_map(summary).collect(),
            sizes: Sizes::of(inspections),
            depths: Counts::of(
                inspections.iter().flatten().map(|image| image.depth),
                Depth::to_string,
            ),
            channels: Counts::of(
                inspections.iter().flatten().map(|image| image.channels),
                usize::to_string,
            ),
            duplicates_across_splits: findings.duplicates_across_splits,
            unseen_classes: findings.unseen_classes,
            problems: findings.problems,
            is_vectors: data.is_vectors(),
            fingerprints: inspections
                .iter()
                .map(|image| {
                    image
                        .as_ref()
                        .map_or(0, |inspections| inspections.fingerprint)
                })
                .collect(),
        }
    }

    /// The number of images that cannot be read.
    pub fn unreadable(&self) -> usize {
        self.unreadable
    }

    /// The number of unreadable images that [`Dataset::without_bad`] left out.
    pub fn skipped(&self) -> usize {
        self.skipped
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

    /// The problems that do not stop a run but may spoil its result.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.problems
            .iter()
            .filter(|problem| problem.is_warning())
            .map(Problem::to_string)
            .collect()
    }

    fn write_classes(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names come last, because nothing can align columns after letters of unknown width.
        write!(out, "\n{:>9}", "images")?;
        self.splits
            .iter()
            .try_for_each(|(name, _)| write!(out, "{name:>9}"))?;
        writeln!(out, "  class")?;
        for (class, count) in self.classes.0.iter().take(SHOWN_CLASSES) {
            write!(out, "{count:>9}")?;
            self.splits
                .iter()
                .try_for_each(|(_, split)| write!(out, "{:>9}", split.classes.get(class)))?;
            writeln!(out, "  {}", class.replace(char::is_control, "\u{fffd}"))?;
        }
        match self.classes.0.len().saturating_sub(SHOWN_CLASSES) {
            0 => Ok(()),
            more => writeln!(out, "  and {more} more classes"),
        }
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "Layout    {}", self.layout)?;
        writeln!(
            out,
            "{:<10}{}",
            if self.is_vectors { "Vectors" } else { "Images" },
            self.images
        )?;
        writeln!(out, "Classes   {}", self.classes.0.len())?;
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
        if self.problems.is_empty() {
            return write!(out, "\nNo problems found.");
        }
        write!(out, "\nProblems")?;
        self.problems
            .iter()
            .try_for_each(|problem| write!(out, "\n  - {problem}"))
    }
}

impl Counts {
    fn of_classes(data: &Dataset) -> Self {
        Self(
            data.classes()
                .iter()
                .cloned()
                .zip(data.class_counts())
                .collect(),
        )
    }

    /// The commonest value comes first.
    fn of<T: Ord>(values: impl Iterator<Item = T>, name: impl Fn(&T) -> String) -> Self {
        let mut counts = BTreeMap::new();
        values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
        let mut counts: Vec<(String, usize)> = counts
            .iter()
            .map(|(value, count)| (name(value), *count))
            .collect();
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
    fn of(inspections: &[Result<Inspection>]) -> Option<Self> {
        let sizes = || {
            inspections
                .iter()
                .flatten()
                .map(|image| (image.height, image.width))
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
