//! What the readers of every format share while one call opens data.

use std::ops::Range;

use regex_lite::Regex;

use super::exclusions::Exclusions;
use super::names::{counted, examples};
use super::remarks::{ProblemKind, Remarks};
use super::{DataOptions, Dataset, Grouping};
use crate::base::error::ensure;
use crate::{Error, Monitor, Result};

/// What the caller wants of labels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Labelling {
    Required,
    /// Sought as if they were required, but images may lack them.
    Optional,
    /// For the inputs of a prediction, where a table that lies in a folder must not narrow it down.
    Unsought,
}

pub(super) struct Opener<'a> {
    pub(super) options: &'a DataOptions,
    pub(super) monitor: &'a dyn Monitor,
    pub(super) labelling: Labelling,
    pub(super) exclusions: Exclusions,
    pub(super) remarks: Remarks,
    /// Whether a reader had a use for the options about columns.
    pub(super) read_a_table: bool,
    group_pattern: Option<Regex>,
}

impl<'a> Opener<'a> {
    pub(super) fn new(
        options: &'a DataOptions,
        labelling: Labelling,
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let group_pattern = match &options.group {
            Grouping::Pattern(pattern) => Some(Regex::new(pattern).map_err(|cause| {
                let expected = "folder, none or a regular expression";
                Error::invalid(format!(
                    "`group=` takes {expected}, not '{pattern}': {cause}"
                ))
                .caused_by(cause)
            })?),
            _ => None,
        };
        if let Some(pattern) = &options.path_pattern {
            ensure!(
                pattern.contains("{}"),
                "`path_pattern=` needs {{}} where the cell goes, as in 'train/{{}}.jpg'"
            );
        }
        Ok(Self {
            options,
            monitor,
            labelling,
            exclusions: Exclusions::new(&options.exclude)?,
            remarks: Remarks::default(),
            read_a_table: false,
            group_pattern,
        })
    }

    pub(super) fn seeks_labels(&self) -> bool {
        self.labelling != Labelling::Unsought
    }

    /// The spans of `path` that the pattern of groups captures. It has `/` between its names.
    pub(super) fn captured(&self, path: &str) -> Vec<Range<usize>> {
        let Some(captures) = self.group_pattern.as_ref().and_then(|it| it.captures(path)) else {
            return Vec::new();
        };
        // The first is the whole match.
        let wanted = captures.iter().skip(usize::from(captures.len() > 1));
        wanted.flatten().map(|found| found.range()).collect()
    }

    /// Applies a `group` option that asks for groups. `names_of` gives the names in an image's
    /// path.
    pub(super) fn group_by_path(
        &mut self,
        data: Dataset,
        names_of: impl Fn(usize) -> Vec<String>,
    ) -> Result<Dataset> {
        let group_of = |index: usize| {
            let names = names_of(index);
            if self.options.group == Grouping::Folder {
                return names.into_iter().nth_back(1).unwrap_or_default();
            }
            let path = names.join("/");
            let parts: Vec<&str> = self
                .captured(&path)
                .into_iter()
                .map(|at| &path[at])
                .collect();
            parts.join("/")
        };
        if matches!(self.options.group, Grouping::Auto | Grouping::None) || data.is_empty() {
            return Ok(data);
        }
        let groups: Vec<String> = (0..data.len()).map(group_of).collect();
        self.group(data, &groups, &names_of(0).join("/"))
    }

    /// Gives the images the groups that the user asked for, and objects where there are none.
    /// `example` is the path of an image.
    pub(super) fn group(
        &mut self,
        data: Dataset,
        groups: &[impl AsRef<str>],
        example: &str,
    ) -> Result<Dataset> {
        let option = &self.options.group;
        let data = data.with_groups(groups)?;
        let without = (0..data.len()).filter(|&index| data.group(index).is_none());
        let without: Vec<String> = without.map(|index| data.name(index)).collect();
        let cure = match option {
            Grouping::Folder => "it needs a folder for each group, as in class/patient/1.png",
            _ => "the pattern must match a part of each path",
        };
        ensure!(
            without.len() < data.len(),
            "`group={option}` finds no group in paths such as {example}; {cure}"
        );
        if !without.is_empty() {
            let message = format!(
                "`group={option}` finds no group for {}, which may fall on either side of a split: \
                 {}",
                counted(without.len(), "image"),
                examples(&without)
            );
            self.remarks
                .problem(ProblemKind::Ungrouped, message, without);
        }
        Ok(data)
    }

    /// Hands the remarks over to the data.
    pub(super) fn finish(mut self, data: Dataset) -> Dataset {
        self.exclusions.report(&mut self.remarks);
        if self.options.describes_a_table() && !self.read_a_table {
            let message = format!(
                "`path_column=`, `label_column=` and `path_pattern=` do nothing, since no table \
                 was read in {}",
                data.origin()
            );
            self.remarks
                .problem(ProblemKind::UnusedOption, message, Vec::new());
        }
        let data = data.with_remarks(self.remarks);
        match self.options.group {
            Grouping::None => data.without_groups(),
            _ => data,
        }
    }
}
