//! The pass that decodes every image of a data set once, and what it keeps of each.

use std::collections::HashSet;

use super::image::{Image, Traits};
use super::near_duplicates::{self, Signature};
use super::{Dataset, parallel};
use crate::{Error, Monitor, Result};

/// An inspection is small, so this only bounds the time between reports of progress.
const PENDING_IMAGES: usize = 8192;

/// Which repeated images a pass looks for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Copies,
    NearDuplicates,
}

/// What is kept of a decoded image.
struct Inspection {
    traits: Traits,
    signature: Option<Box<Signature>>,
}

impl Inspection {
    fn of(image: &Image, repeats: Repeats) -> Result<Self> {
        let signature = match repeats {
            Repeats::Copies => None,
            Repeats::NearDuplicates => Signature::of(image)?,
        };
        Ok(Self {
            traits: image.traits(),
            signature,
        })
    }
}

/// For each image, its inspection or the reason that it cannot be read.
pub(super) struct Inspections(Vec<Result<Inspection>>);

impl Inspections {
    pub(super) fn of(data: &Dataset, mut repeats: Repeats, monitor: &dyn Monitor) -> Result<Self> {
        let most = near_duplicates::MOST_IMAGES;
        if repeats == Repeats::NearDuplicates && data.len() > most && !data.is_vectors() {
            monitor.note(format!(
                "among more than {most} images, only exact copies are sought"
            ));
            repeats = Repeats::Copies;
        }
        let inspect = |index| Inspection::of(&data.image(index)?, repeats);
        let count = data.len();
        let mut all = Vec::with_capacity(count);
        let mut profiles = HashSet::new();
        let collect = |mut image: Result<Inspection>| {
            if let Ok(image) = &mut image {
                image.traits.share_profile(&mut profiles);
            }
            all.push(image);
            Ok(())
        };
        parallel::in_order("checking", count, PENDING_IMAGES, monitor, inspect, collect)?;
        Ok(Self(all))
    }

    pub(super) fn readable(&self) -> impl Iterator<Item = (usize, &Traits)> {
        let all = self.0.iter().enumerate();
        all.filter_map(|(index, image)| Some((index, &image.as_ref().ok()?.traits)))
    }

    /// `data`, which has the readable images alone, with their traits at hand from now on.
    pub(super) fn attach_to(&self, data: &Dataset) -> Dataset {
        data.with_traits(self.readable().map(|(_, traits)| traits.clone()).collect())
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = (usize, &Error)> {
        let all = self.0.iter().enumerate();
        all.filter_map(|(index, image)| Some((index, image.as_ref().err()?)))
    }

    pub(super) fn drop_unreadable(&mut self) {
        self.0.retain(Result::is_ok);
    }

    /// 0 for an unreadable image.
    pub(super) fn fingerprints(&self) -> Vec<u64> {
        let fingerprint =
            |image: &Result<Inspection>| image.as_ref().map_or(0, |it| it.traits.fingerprint);
        self.0.iter().map(fingerprint).collect()
    }

    /// The sets of two or more images with the same pixels, in order of appearance.
    pub(super) fn copies(&self) -> Vec<Vec<usize>> {
        let keyed = self
            .readable()
            .map(|(index, image)| (image.fingerprint, index));
        let mut sorted: Vec<(u64, usize)> = keyed.collect();
        sorted.sort_unstable();
        let mut sets: Vec<Vec<usize>> = sorted
            .chunk_by(|left, right| left.0 == right.0)
            .filter(|run| run.len() > 1)
            .map(|run| run.iter().map(|&(_, index)| index).collect())
            .collect();
        sets.sort_unstable();
        sets
    }

    /// The sets of `copies`, widened to near-duplicates if the pass looked for those.
    pub(super) fn near_duplicates(
        &self,
        copies: &[Vec<usize>],
        monitor: &dyn Monitor,
    ) -> Result<Vec<Vec<usize>>> {
        let signatures: Vec<Option<&Signature>> = self
            .0
            .iter()
            .map(|image| image.as_ref().ok()?.signature.as_deref())
            .collect();
        near_duplicates::find(&signatures, copies, monitor)
    }
}
