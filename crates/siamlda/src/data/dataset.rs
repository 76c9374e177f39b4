//! A list of images with their labels, groups and splits.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Split;
use super::classes::{Labels, natural_order};
use super::source::{Source, Vectors};
use crate::base::error::ensure;
use crate::data::image::{Image, check_shape, stable_hash};
use crate::{Error, Result};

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
    origin: Arc<str>,
    benchmark: Option<&'static str>,
}

#[derive(Clone, Copy)]
struct Item {
    source: u32,
    row: u32,
    label: Option<u32>,
    /// A hash of the group's name, so that groups still match when data sets are joined.
    group: Option<u64>,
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
            "{} values do not divide into vectors of {dim}",
            values.len()
        );
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            let (row, column, value) = (index / dim, index % dim, values[index]);
            return Err(Error::invalid(format_args!(
                "row {row}, column {column} is {value}; replace it with a number"
            )));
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
            "there are {} groups for {} images; give one each",
            groups.len(),
            self.len()
        );
        Ok(self.edited(|index, item| {
            let name = groups[index].as_ref();
            item.group = (!name.is_empty()).then(|| stable_hash(&[name.as_bytes()]));
        }))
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

    /// An image's path, or `file#row` with rows counted from 0.
    pub fn name(&self, index: usize) -> String {
        let item = self.items[index];
        self.sources[item.source as usize].name(item.row as usize)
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

    /// Each image's position in another list of classes, matched by name.
    pub(crate) fn labels_in(&self, classes: &[String]) -> Vec<Option<usize>> {
        let positions = self.class_positions(classes);
        self.items
            .iter()
            .map(|item| positions[item.label? as usize])
            .collect()
    }

    /// Joins data sets end to end. Classes and groups are matched by name.
    pub(crate) fn concat(parts: &[Self]) -> Self {
        let classes = merged_classes(parts);
        let (mut sources, mut items) = (Vec::new(), Vec::new());
        for part in parts {
            let (first_source, positions) = (sources.len() as u32, part.class_positions(&classes));
            sources.extend(part.sources.iter().cloned());
            items.extend(part.items.iter().map(|item| {
                Item {
                    source: first_source + item.source,
                    label: item
                        .label
                        .and_then(|label| positions[label as usize])
                        .map(|label| label as u32),
                    ..*item
                }
            }));
        }
        let mut origins: Vec<&str> = parts.iter().map(|part| &*part.origin).collect();
        origins.dedup();
        let benchmark = parts.first().and_then(|first| first.benchmark);
        Self {
            sources: sources.into(),
            items: items.into(),
            classes: classes.into(),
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

    /// A number that is the same for all images of one group.
    pub(crate) fn group(&self, index: usize) -> Option<u64> {
        self.items[index].group
    }

    /// The number of images in each class.
    pub(crate) fn class_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.classes.len()];
        self.items
            .iter()
            .filter_map(|item| item.label)
            .for_each(|label| counts[label as usize] += 1);
        counts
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
            origin: "".into(),
            benchmark: None,
        }
    }

    /// Classes without images stay until [`Self::without_empty_classes`], so that joined parts keep
    /// their order.
    pub(super) fn labelled(self, labels: Labels) -> Result<Self> {
        let count = labels.rows.len();
        ensure!(
            count == self.len(),
            "there are {count} labels for {} images; give one each",
            self.len()
        );
        Ok(Self {
            classes: labels.classes.into(),
            ..self.edited(|index, item| item.label = labels.rows[index])
        })
    }

    pub(super) fn with_splits(self, split_of: impl Fn(usize) -> Option<Split>) -> Self {
        self.edited(|index, item| item.split = split_of(index))
    }

    pub(super) fn described(self, origin: impl AsRef<str>) -> Self {
        Self {
            origin: origin.as_ref().into(),
            ..self
        }
    }

    pub(super) fn with_benchmark(self, benchmark: Option<&'static str>) -> Self {
        Self { benchmark, ..self }
    }

    pub(super) fn without_empty_classes(self) -> Self {
        let counted = self.classes.iter().zip(self.class_counts());
        let present: Vec<String> = counted
            .filter(|(_, count)| *count > 0)
            .map(|(name, _)| name.clone())
            .collect();
        if present.len() == self.classes.len() {
            return self;
        }
        let labels = self.labels_in(&present);
        let relabelled =
            self.edited(|index, item| item.label = labels[index].map(|label| label as u32));
        Self {
            classes: present.into(),
            ..relabelled
        }
    }

    fn edited(mut self, edit: impl Fn(usize, &mut Item)) -> Self {
        Arc::make_mut(&mut self.items)
            .iter_mut()
            .enumerate()
            .for_each(|(index, item)| edit(index, item));
        self
    }

    fn class_positions(&self, classes: &[String]) -> Vec<Option<usize>> {
        let positions: HashMap<&String, usize> = classes.iter().zip(0..).collect();
        self.classes
            .iter()
            .map(|name| positions.get(name).copied())
            .collect()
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
