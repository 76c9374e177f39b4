//! A list of images with their labels, groups and splits.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Split;
use super::classes::{Labels, natural_order, positions_in};
use super::kept::Kept;
use super::remarks::Remarks;
use super::source::{Source, Vectors};
use crate::base::error::ensure;
use crate::base::lists::{label_counts, numbered};
use crate::data::image::{Image, check_shape};
use crate::{Error, ErrorKind, Result};

/// Images or feature vectors, usually labelled.
///
/// Pixels are read only when asked for, so a data set may be larger than memory, and cloning one is
/// cheap. Methods that take the index of an image panic if it is out of range, as slices do, unless
/// they return a `Result`.
#[derive(Clone)]
pub struct Dataset {
    sources: Arc<[Arc<dyn Source>]>,
    items: Arc<[Item]>,
    classes: Arc<[String]>,
    /// The names of the groups, including some that a subset has no image of.
    groups: Arc<[String]>,
    /// Whether the user wants no groups at all, not even of near-duplicates.
    ungrouped: bool,
    origin: Arc<str>,
    remarks: Arc<Remarks>,
    benchmark: Option<&'static str>,
}

#[derive(Clone, Copy)]
struct Item {
    source: u32,
    row: u32,
    label: Option<u32>,
    group: Option<u32>,
    split: Option<Split>,
}

impl Dataset {
    /// Images in memory, without labels.
    pub fn from_images(images: Vec<Image>) -> Self {
        Self::from_source(images).described("images in memory")
    }

    /// Image files, without labels. They are not opened yet.
    pub fn from_paths(paths: Vec<PathBuf>) -> Self {
        Self::from_source(paths).described("image files")
    }

    /// Feature vectors of `dim` finite values each, one after another, without labels.
    pub fn from_vectors(dim: usize, values: Vec<f32>) -> Result<Self> {
        check_shape(1, 1, dim)?;
        ensure!(
            values.len().is_multiple_of(dim),
            Data: "{} values do not divide into vectors of {dim}",
            values.len()
        );
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            let row = index / dim;
            let column = index % dim;
            let value = values[index];
            return Err(Error::new(
                ErrorKind::Data,
                format_args!("row {row}, column {column} is {value}; replace it with a number"),
            ));
        }
        Ok(Self::from_source(Vectors { dim, values }).described("feature vectors in memory"))
    }

    /// Gives each image the name of its class. An empty name leaves the image without a label.
    pub fn with_labels(self, labels: &[impl AsRef<str>]) -> Result<Self> {
        Ok(Self {
            benchmark: None,
            ..self.labelled(Labels::from_names(labels)?)?
        })
    }

    /// Names the plate, patient or camera of each image. A validation split keeps each group on one
    /// side. An empty name is no group.
    pub fn with_groups(self, groups: &[impl AsRef<str>]) -> Result<Self> {
        ensure!(
            groups.len() == self.len(),
            Data: "there are {} groups for {} images; give one each",
            groups.len(),
            self.len()
        );
        let (names, numbers) = numbered(groups.iter().map(AsRef::as_ref));
        let group = |number: usize| (!names[number].is_empty()).then_some(number as u32);
        Ok(Self {
            groups: names.iter().map(ToString::to_string).collect(),
            ..self.edited(|index, item| item.group = group(numbers[index]))
        })
    }

    /// The number of images.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there is no image.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The classes that have images, in the source's own order if it lists them, or else in natural
    /// order.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The position in [`Self::classes`] of an image's class, if it has one.
    pub fn label(&self, index: usize) -> Option<usize> {
        self.items[index].label.map(|label| label as usize)
    }

    /// The name of an image's class, if it has one.
    pub fn class_name(&self, index: usize) -> Option<&str> {
        Some(&self.classes[self.label(index)?])
    }

    /// A number that is the same for all images of one group, here and in any subset.
    pub fn group(&self, index: usize) -> Option<usize> {
        self.items[index].group.map(|group| group as usize)
    }

    /// The name of an image's group, if it has one.
    pub fn group_name(&self, index: usize) -> Option<&str> {
        Some(&self.groups[self.group(index)?])
    }

    /// An image's path, or `file#row` with rows counted from 0.
    pub fn name(&self, index: usize) -> String {
        let item = self.items[index];
        self.sources[item.source as usize].name(item.row as usize)
    }

    /// The file of an image, if it has one to itself.
    pub fn path(&self, index: usize) -> Option<&Path> {
        let item = self.items[index];
        self.sources[item.source as usize].path(item.row as usize)
    }

    /// Reads and decodes an image.
    pub fn image(&self, index: usize) -> Result<Image> {
        ensure!(
            index < self.len(),
            "there is no image {index} in a data set of {}",
            self.len()
        );
        let item = self.items[index];
        self.sources[item.source as usize].image(item.row as usize)
    }

    /// The images at `indices`, in that order. Classes left without an image are dropped.
    pub fn subset(&self, indices: &[usize]) -> Self {
        Self {
            items: indices.iter().map(|&index| self.items[index]).collect(),
            ..self.clone()
        }
        .without_empty_classes()
    }

    /// The images that the source puts in `split`, if there are any.
    pub fn split(&self, split: Split) -> Option<Self> {
        let indices: Vec<usize> = (0..self.len())
            .filter(|&index| self.split_of(index) == Some(split))
            .collect();
        (!indices.is_empty()).then(|| self.subset(&indices))
    }

    /// Whether the items are feature vectors rather than images.
    pub fn is_vectors(&self) -> bool {
        !self.sources.is_empty() && self.sources.iter().all(|source| source.is_vectors())
    }

    /// This data set's classes that are not among `known`, such as a model's. `1.0` is `1`, and
    /// spaces at the ends of a name do not count, unless that would be ambiguous.
    pub fn unseen_classes(&self, known: &[String]) -> Vec<String> {
        let found = self.classes.iter().zip(positions_in(&self.classes, known));
        let unseen = found.filter(|(_, position)| position.is_none());
        unseen.map(|(name, _)| name.clone()).collect()
    }

    /// Each image's position in another list of classes, matched as in [`Self::unseen_classes`].
    pub(crate) fn labels_in(&self, classes: &[String]) -> Vec<Option<usize>> {
        let positions = positions_in(&self.classes, classes);
        self.items
            .iter()
            .map(|item| positions[item.label? as usize])
            .collect()
    }

    /// Joins data sets end to end. Classes and groups are matched by name.
    pub(crate) fn concat(parts: &[Self]) -> Self {
        let classes = merged_classes(parts);
        let (groups, mut group_numbers) = numbered(parts.iter().flat_map(|part| &*part.groups));
        let mut remarks = Remarks::default();
        let mut sources = Vec::new();
        let mut items = Vec::new();
        for part in parts {
            let first_source = sources.len() as u32;
            let new_label = positions_in(&part.classes, &classes);
            let new_group: Vec<usize> = group_numbers.drain(..part.groups.len()).collect();
            items.extend(part.items.iter().map(|item| {
                Item {
                    source: first_source + item.source,
                    label: item
                        .label
                        .and_then(|old| Some(new_label[old as usize]? as u32)),
                    group: item.group.map(|old| new_group[old as usize] as u32),
                    ..*item
                }
            }));
            sources.extend(part.sources.iter().cloned());
            remarks.extend(&part.remarks);
        }
        let mut origins: Vec<&str> = parts.iter().map(|part| &*part.origin).collect();
        origins.dedup();
        let benchmark = parts.first().and_then(|first| first.benchmark);
        Self {
            sources: sources.into(),
            items: items.into(),
            classes: classes.into(),
            groups: groups.into_iter().cloned().collect(),
            ungrouped: parts.iter().any(|part| part.ungrouped),
            remarks: remarks.into(),
            origin: origins.join("; ").into(),
            benchmark: benchmark.filter(|_| parts.iter().all(|part| part.benchmark == benchmark)),
        }
    }

    /// What was opened, and the layout that was found.
    pub(crate) fn origin(&self) -> String {
        self.origin.to_string()
    }

    /// The name of the well-known data set that this is, or is a part of.
    pub(crate) fn benchmark(&self) -> Option<&str> {
        self.benchmark
    }

    pub(crate) fn split_of(&self, index: usize) -> Option<Split> {
        self.items[index].split
    }

    /// What was guessed and passed over when the data was opened.
    pub(super) fn remarks(&self) -> &Remarks {
        &self.remarks
    }

    /// What may spoil a score: the problems from opening, and then those of the latest screening.
    pub(crate) fn problems(&self) -> Vec<String> {
        let from_opening = self.remarks.problems.iter().map(ToString::to_string);
        from_opening.chain(self.remarks.screened.clone()).collect()
    }

    pub(super) fn is_ungrouped(&self) -> bool {
        self.ungrouped
    }

    /// The number of images in each class.
    pub(crate) fn class_counts(&self) -> Vec<usize> {
        let labels = (0..self.len()).filter_map(|index| self.label(index));
        label_counts(labels, self.classes.len())
    }

    pub(super) fn from_source(source: impl Source + 'static) -> Self {
        let item = |row| Item {
            source: 0,
            row,
            label: None,
            group: None,
            split: None,
        };
        let items = (0..source.len() as u32).map(item).collect();
        let source: Arc<dyn Source> = Arc::new(source);
        Self {
            sources: [source].into(),
            items,
            classes: [].into(),
            groups: [].into(),
            ungrouped: false,
            origin: "".into(),
            remarks: Arc::default(),
            benchmark: None,
        }
    }

    /// The same data set, with image `n` read from row `n` of `source`.
    pub(super) fn read_from(&self, source: impl Source + 'static) -> Self {
        let source: Arc<dyn Source> = Arc::new(source);
        let renumber = |index, item: &mut Item| (item.source, item.row) = (0, index as u32);
        Self {
            sources: [source].into(),
            ..self.clone().edited(renumber)
        }
    }

    /// What is kept of an image, and its row there.
    pub(super) fn kept(&self, index: usize) -> Option<(&Kept, usize)> {
        let item = self.items.get(index)?;
        Some((
            self.sources[item.source as usize].kept()?,
            item.row as usize,
        ))
    }

    /// Classes without images stay until [`Self::without_empty_classes`], so that joined parts keep
    /// their order.
    pub(super) fn labelled(self, labels: Labels) -> Result<Self> {
        let count = labels.rows.len();
        ensure!(
            count == self.len(),
            Data: "there are {count} labels for {} images; give one each",
            self.len()
        );
        Ok(Self {
            classes: labels.classes.into(),
            ..self.edited(|index, item| item.label = labels.rows[index])
        })
    }

    pub(crate) fn with_splits(self, split_of: impl Fn(usize) -> Option<Split>) -> Self {
        self.edited(|index, item| item.split = split_of(index))
    }

    pub(super) fn described(self, origin: impl AsRef<str>) -> Self {
        Self {
            origin: origin.as_ref().into(),
            ..self
        }
    }

    pub(super) fn with_remarks(self, remarks: Remarks) -> Self {
        Self {
            remarks: remarks.into(),
            ..self
        }
    }

    pub(super) fn without_groups(self) -> Self {
        Self {
            ungrouped: true,
            ..self.edited(|_, item| item.group = None)
        }
    }

    pub(super) fn with_benchmark(self, benchmark: Option<&'static str>) -> Self {
        Self { benchmark, ..self }
    }

    pub(super) fn without_empty_classes(self) -> Self {
        let counts = self.class_counts();
        if !counts.contains(&0) {
            return self;
        }
        let present: Vec<usize> = (0..counts.len()).filter(|&old| counts[old] > 0).collect();
        let renumber = |old: u32| present.partition_point(|&class| class < old as usize) as u32;
        let name = |&old: &usize| self.classes[old].clone();
        Self {
            classes: present.iter().map(name).collect(),
            ..self.edited(|_, item| item.label = item.label.map(renumber))
        }
    }

    fn edited(mut self, edit: impl Fn(usize, &mut Item)) -> Self {
        for (index, item) in Arc::make_mut(&mut self.items).iter_mut().enumerate() {
            edit(index, item);
        }
        self
    }
}

/// The list of a part that has every class, which keeps a benchmark's own order, or else the
/// natural order.
fn merged_classes(parts: &[Dataset]) -> Vec<String> {
    let mut all: Vec<&String> = parts.iter().flat_map(|part| part.classes.iter()).collect();
    all.sort_by(|left, right| natural_order(left, right));
    all.dedup();
    match parts.iter().find(|part| part.classes.len() == all.len()) {
        Some(complete) => complete.classes.to_vec(),
        None => all.into_iter().cloned().collect(),
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Dataset({} images, {} classes, {})",
            self.len(),
            self.classes.len(),
            self.origin
        )
    }
}
