//! Groups: the images of one plate, patient or subject, which a split keeps on one side.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::names::{counted, examples};
use super::{Dataset, Split, Survey};
use crate::base::DisjointSets;
use crate::base::error::ensure;
use crate::base::lists::{counts, numbered};
use crate::{Monitor, Result};

/// The outcome of joining a data set's groups with its near-duplicates.
struct MergedGroups {
    /// The name of each image's group, or an empty one.
    names: Vec<String>,
    /// The near-duplicates that now share a group, in the split that is trained on if there is one.
    images: usize,
    sets: usize,
    /// The user's groups that have become one.
    merged: Vec<String>,
    /// Each image that joins a near-duplicate's group alone, with that near-duplicate. The two
    /// groups would be too large as one.
    moved: Vec<[usize; 2]>,
}

impl Dataset {
    /// The number of groups. Images without one do not count.
    pub fn group_count(&self) -> usize {
        let groups = (0..self.len()).filter_map(|index| self.group(index));
        groups.collect::<HashSet<_>>().len()
    }

    /// A number for each image that only its group shares, counted from 0 in order of appearance.
    /// An image without a group has a number of its own.
    pub fn group_numbers(&self) -> Vec<usize> {
        let group_or_image = (0..self.len()).map(|index| self.group(index).ok_or(index));
        numbered(group_or_image).1
    }

    /// The same images, with each set of near-duplicates in one group, and a note that says so.
    ///
    /// `survey` is of this data set, from [`Self::survey`] or [`Self::screened`]. Groups that share
    /// near-duplicates become one. Nothing is joined across the source's own splits, in a
    /// well-known benchmark, or if the data was opened with
    /// [`Grouping::None`](super::Grouping::None).
    pub fn grouped_by_near_duplicates(
        &self,
        survey: &Survey,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        ensure!(
            survey.fingerprints().len() == self.len(),
            "the survey is of another data set"
        );
        let sets = survey.near_duplicate_sets();
        if sets.is_empty() || !self.groups_near_duplicates() {
            return Ok(self.clone());
        }
        if self.classes_are_single_subjects(sets) {
            monitor.warn(
                "in most classes all images are near-duplicates of one another, so no split can \
                 keep them apart, and a score says little about new subjects",
            );
            return Ok(self.clone());
        }
        let joined = self.join(sets);
        if joined.sets > 0 {
            monitor.note(format!(
                "{} images are near-duplicates, in {}; each set counts as one group and is never \
                 divided (`group=none` turns this off)",
                joined.images,
                counted(joined.sets, "set")
            ));
        }
        if !joined.merged.is_empty() {
            let names = examples(&joined.merged);
            monitor.note(format!(
                "groups that share near-duplicates count as one: {names}"
            ));
        }
        if let Some(&[image, original]) = joined.moved.first() {
            monitor.note(format!(
                "moved {} to the group of a near-duplicate, such as {} to that of {}",
                counted(joined.moved.len(), "image"),
                self.name(image),
                self.name(original)
            ));
        }
        self.clone().with_groups(&joined.names)
    }

    /// The images that share a group with any of `rows`, or a label and one of the `sets` of
    /// near-duplicates.
    pub(crate) fn repeats_of(&self, rows: &[usize], sets: &[Vec<usize>]) -> HashSet<usize> {
        let groups: HashSet<&str> = rows.iter().filter_map(|&at| self.group_name(at)).collect();
        let is_in_groups = |&at: &usize| self.group_name(at).is_some_and(|it| groups.contains(it));
        let mut repeats: HashSet<usize> = (0..self.len()).filter(is_in_groups).collect();
        // Good parts are meant to look alike, and false alarms are counted on them.
        let are_one_class = counts(rows.iter().filter_map(|&at| self.label(at))).len() == 1;
        if !are_one_class
            && self.groups_near_duplicates()
            && !self.classes_are_single_subjects(sets)
        {
            let rows: HashSet<&usize> = rows.iter().collect();
            for set in sets {
                // Before a fixed camera, a defective part is much like a good one, and no repeat.
                let among_rows = set.iter().filter(|at| rows.contains(at));
                let labels: HashSet<_> = among_rows.map(|&at| self.label(at)).collect();
                repeats.extend(set.iter().filter(|&&at| labels.contains(&self.label(at))));
            }
        }
        repeats
    }

    fn groups_near_duplicates(&self) -> bool {
        !self.is_ungrouped() && self.benchmark().is_none()
    }

    /// The number of groups after [`Self::grouped_by_near_duplicates`].
    pub(super) fn group_count_with(&self, sets: &[Vec<usize>]) -> usize {
        if sets.is_empty()
            || !self.groups_near_duplicates()
            || self.classes_are_single_subjects(sets)
        {
            return self.group_count();
        }
        let names = self.join(sets).names;
        let named = names.iter().filter(|name| !name.is_empty());
        named.collect::<HashSet<_>>().len()
    }

    /// Whether more than half of the classes lie wholly within one set, as drawn symbols may.
    /// Grouping those would leave nothing to validate on.
    fn classes_are_single_subjects(&self, sets: &[Vec<usize>]) -> bool {
        let sizes = self.class_counts();
        let mut swallowed = 0;
        for set in sets {
            let counts = counts(set.iter().filter_map(|&index| self.label(index)));
            let whole = counts
                .iter()
                .filter(|&(&class, &count)| count == sizes[class]);
            swallowed += whole.count();
        }
        2 * swallowed > sizes.len()
    }

    fn join(&self, sets: &[Vec<usize>]) -> MergedGroups {
        let mut groups = DisjointSets::new(self.len());
        let mut first_of_group = HashMap::new();
        let split_sizes = counts((0..self.len()).map(|index| self.split_of(index)));
        for index in 0..self.len() {
            if let Some(group) = self.group(index) {
                groups.join(*first_of_group.entry(group).or_insert(index), index);
            }
        }
        let mut joined = MergedGroups {
            names: vec![String::new(); self.len()],
            images: 0,
            sets: 0,
            merged: Vec::new(),
            moved: Vec::new(),
        };
        let has_training_split = split_sizes.contains_key(&Some(Split::Train));
        for shots in sets.iter().flat_map(|set| self.by_split(set)) {
            let first = shots[0];
            let split = self.split_of(first);
            for &other in &shots[1..] {
                let is_new = groups.root(first) != groups.root(other);
                let is_majority =
                    2 * (groups.size(first) + groups.size(other)) > split_sizes[&split];
                // One stray copy in every plate must not make the whole set one group.
                if is_new && is_majority && self.group(other).is_some() {
                    joined.moved.push([other, first]);
                } else {
                    groups.join(first, other);
                }
            }
            if !has_training_split || split == Some(Split::Train) {
                joined.images += shots.len();
                joined.sets += 1;
            }
        }
        self.name_groups(&groups, &mut joined);
        for &[image, original] in &joined.moved {
            joined.names[image] = joined.names[original].clone();
        }
        joined
    }

    /// The parts of a set that lie in one split and have two or more images. Images with a
    /// group come first in each.
    fn by_split(&self, set: &[usize]) -> Vec<Vec<usize>> {
        let mut sorted = set.to_vec();
        sorted.sort_by_key(|&index| (self.split_of(index), self.group(index).is_none()));
        let parts = sorted.chunk_by(|&left, &right| self.split_of(left) == self.split_of(right));
        parts
            .filter(|part| part.len() > 1)
            .map(<[usize]>::to_vec)
            .collect()
    }

    /// A group keeps the user's names for it, or else is named after its first image.
    fn name_groups(&self, groups: &DisjointSets, joined: &mut MergedGroups) {
        /// A name is stored for every image, so it spells out no more of the user's names.
        const SPELLED_OUT: usize = 4;
        for (index, name) in joined.names.iter_mut().enumerate() {
            *name = self.group_name(index).unwrap_or_default().to_owned();
        }
        for members in groups.with_several_members() {
            let given: BTreeSet<&str> = members
                .iter()
                .filter_map(|&at| self.group_name(at))
                .collect();
            let given = Vec::from_iter(given);
            let name = match given.len() {
                0 => format!("like {}", self.name(members[0])),
                1..=SPELLED_OUT => given.join(" + "),
                count => format!("{} + {} others", given[0], count - 1),
            };
            for &index in &members {
                joined.names[index].clone_from(&name);
            }
            if given.len() > 1 {
                joined.merged.push(name);
            }
        }
    }
}
