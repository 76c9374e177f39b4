//! What a data set keeps so that its files are not decoded again: each image's traits from the
//! screening, and its [`Frame`] from the first read after that.

#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{OnceLock, PoisonError, RwLock};

use rayon::prelude::*;

use super::fit::resize_rule;
use super::image::{Frame, Image, ImageSize, Pixels, Preprocess, Resize, Traits};
use super::limits::memory_budget;
use super::source::Source;
use super::store::Store;
use super::{Dataset, hub};
use crate::{Monitor, Result};

/// A source that reads through to `data`.
pub(super) struct Kept {
    data: Dataset,
    /// One for each row, or none before the screening.
    traits: Vec<Traits>,
    frames: Option<Frames>,
}

struct Frames {
    frame: Frame,
    rule: Resize,
    store: RwLock<Store>,
    /// For each row: the offset of its pixels in `store`, and the image without them.
    stored: Vec<OnceLock<(u64, Image)>>,
}

impl Dataset {
    /// The same data set, ready for a model whose branches have these input `sizes`. Preprocessing
    /// that is fitted to it, or to a subset, gets its frame. A frame that is large enough stays.
    pub(crate) fn framed(&self, sizes: &[ImageSize]) -> Result<Self> {
        if self.is_vectors() || self.is_empty() || sizes.is_empty() {
            return Ok(self.clone());
        }
        let traits = self.all_traits()?;
        let frame = Frame::new(sizes, &traits);
        let holds = |own: &Frame| own.height >= frame.height && own.width >= frame.width;
        if self.frame().is_some_and(|(own, _)| holds(own)) {
            return Ok(self.clone());
        }
        let aspect = |image: &Traits| image.width as f32 / image.height as f32;
        let rule = resize_rule(traits.iter().map(aspect).collect());
        self.with_frames(traits, frame, rule)
    }

    /// The same data set with a frame that images are stretched to, whatever their shapes.
    pub(crate) fn stretched(&self) -> Result<Self> {
        match self.frame() {
            Some((frame, Resize::Pad)) => {
                self.with_frames(self.all_traits()?, frame.clone(), Resize::Stretch)
            }
            _ => Ok(self.clone()),
        }
    }

    /// The same data set with the frame of `other`, if that has one.
    pub(crate) fn framed_like(&self, other: &Self) -> Result<Self> {
        match other.frame().filter(|&frame| Some(frame) != self.frame()) {
            Some((frame, rule)) => self.with_frames(self.all_traits()?, frame.clone(), rule),
            None => Ok(self.clone()),
        }
    }

    /// As [`Self::without_bad`], and keeps the frames that `preprocess` needs if they fit in memory.
    pub(crate) fn checked_for(
        &self,
        preprocess: &Preprocess,
        skip_bad: bool,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let (height, width) = preprocess.frame_size();
        let frame_bytes = height * width * preprocess.channels * preprocess.depth.bytes();
        let data = match preprocess.frame.clone() {
            Some(frame) if self.len() <= frames_budget()? / frame_bytes => {
                &self.with_frames(Vec::new(), frame, preprocess.resize)?
            }
            _ => self,
        };
        Ok(data.without_bad(skip_bad, monitor)?.0)
    }

    /// An image's traits. After screening they take no decoding.
    pub(crate) fn traits(&self, index: usize) -> Result<Traits> {
        match self
            .kept(index)
            .and_then(|(kept, row)| kept.traits.get(row))
        {
            Some(traits) => Ok(traits.clone()),
            None => Ok(self.image(index)?.traits()),
        }
    }

    /// Writes the network's input for an image. An error names the image.
    pub(crate) fn read(
        &self,
        index: usize,
        preprocess: &Preprocess,
        out: &mut [f32],
    ) -> Result<()> {
        let applied = preprocess.apply(&self.image_for(index, preprocess)?, out);
        applied.map_err(|error| error.about(self.name(index)))
    }

    /// An image as [`Preprocess::conform`] gives it. An error names the image.
    pub(crate) fn input(&self, index: usize, preprocess: &Preprocess) -> Result<Image> {
        let conformed = preprocess.conform(&self.image_for(index, preprocess)?);
        conformed.map_err(|error| error.about(self.name(index)))
    }

    /// The kept frame if `preprocess` makes the same of it as of the original, or else the original.
    pub(crate) fn image_for(&self, index: usize, preprocess: &Preprocess) -> Result<Image> {
        let Some((kept, row)) = self.kept(index) else {
            return self.image(index);
        };
        let wanted = preprocess.frame.as_ref().zip(Some(preprocess.resize));
        if wanted.is_some() && wanted == kept.frame_and_rule() {
            let frame = kept.frame(row)?;
            // Another depth is converted before the resize.
            if frame.depth() == preprocess.depth {
                return Ok(frame);
            }
        }
        kept.data.image_for(row, preprocess)
    }

    /// An image's frame if frames are kept, or else the original.
    pub(super) fn smallest_copy(&self, index: usize) -> Result<Image> {
        match self.kept(index) {
            Some((kept, row)) => kept.frame(row),
            None => self.image(index),
        }
    }

    pub(crate) fn frame(&self) -> Option<(&Frame, Resize)> {
        self.kept(0)?.0.frame_and_rule()
    }

    pub(super) fn with_traits(&self, traits: Vec<Traits>) -> Self {
        self.read_from(Kept {
            data: self.clone(),
            traits,
            frames: None,
        })
    }

    fn all_traits(&self) -> Result<Vec<Traits>> {
        (0..self.len())
            .into_par_iter()
            .map(|index| self.traits(index))
            .collect()
    }

    fn with_frames(&self, traits: Vec<Traits>, frame: Frame, rule: Resize) -> Result<Self> {
        let frames = Frames {
            frame,
            rule,
            store: Store::growing(frames_budget()?, hub::cache_dir()).into(),
            stored: vec![OnceLock::new(); self.len()],
        };
        Ok(self.read_from(Kept {
            data: self.clone(),
            traits,
            frames: Some(frames),
        }))
    }
}

/// For one data set, of which a run has three. Frames beyond it go to a temporary file.
fn frames_budget() -> Result<usize> {
    Ok(memory_budget()? / 4)
}

impl Kept {
    fn frame_and_rule(&self) -> Option<(&Frame, Resize)> {
        self.frames
            .as_ref()
            .map(|frames| (&frames.frame, frames.rule))
    }

    fn frame(&self, row: usize) -> Result<Image> {
        let Some(frames) = &self.frames else {
            return self.data.image(row);
        };
        match frames.stored[row].get() {
            Some((offset, empty)) => frames.load(*offset, empty),
            None => self.keep_frame(frames, row, &self.data.image(row)?),
        }
    }

    fn keep_frame(&self, frames: &Frames, row: usize, original: &Image) -> Result<Image> {
        let image = frames.frame.resize(original, frames.rule)?;
        let is_at_hand = self.data.path(row).is_none() && image == *original;
        if !is_at_hand {
            let mut store = frames.store.write().unwrap_or_else(PoisonError::into_inner);
            let offset = store.len();
            store.append(image.pixels().as_bytes())?;
            let empty = image.with_pixels(image.channels(), Pixels::from_bytes(image.depth(), &[]));
            frames.stored[row].get_or_init(|| (offset, empty));
        }
        Ok(image)
    }
}

impl Frames {
    fn load(&self, offset: u64, empty: &Image) -> Result<Image> {
        let values = empty.height() * empty.width() * empty.channels();
        let store = self.store.read().unwrap_or_else(PoisonError::into_inner);
        let bytes = store.read(offset, values * empty.depth().bytes())?;
        Ok(empty.with_pixels(empty.channels(), Pixels::from_bytes(empty.depth(), &bytes)))
    }
}

impl Source for Kept {
    fn len(&self) -> usize {
        self.data.len()
    }

    /// The frame is kept here too, so that a trial at another size costs no further decoding.
    fn image(&self, row: usize) -> Result<Image> {
        let original = self.data.image(row)?;
        if let Some(frames) = &self.frames
            && frames.stored[row].get().is_none()
        {
            self.keep_frame(frames, row, &original)?;
        }
        Ok(original)
    }

    fn name(&self, row: usize) -> String {
        self.data.name(row)
    }

    fn path(&self, row: usize) -> Option<&Path> {
        self.data.path(row)
    }

    fn is_vectors(&self) -> bool {
        self.data.is_vectors()
    }

    fn kept(&self) -> Option<&Kept> {
        Some(self)
    }
}
