//! Where a data set's images come from.

use std::path::{Path, PathBuf};

use super::kept::Kept;
use super::names::as_text;
use crate::Result;
use crate::data::image::Image;

/// Numbered images that are read only when asked for.
pub(super) trait Source: Send + Sync {
    fn len(&self) -> usize;

    /// An error begins with the image's name.
    fn image(&self, row: usize) -> Result<Image>;

    fn name(&self, row: usize) -> String;

    /// The file of a row that has one to itself.
    fn path(&self, _row: usize) -> Option<&Path> {
        None
    }

    fn is_vectors(&self) -> bool {
        false
    }

    /// What spares decoding the images again.
    fn kept(&self) -> Option<&Kept> {
        None
    }
}

impl Source for Vec<PathBuf> {
    fn len(&self) -> usize {
        self.as_slice().len()
    }

    fn image(&self, row: usize) -> Result<Image> {
        Image::open(&self[row])
    }

    fn name(&self, row: usize) -> String {
        as_text(&self[row])
    }

    fn path(&self, row: usize) -> Option<&Path> {
        Some(&self[row])
    }
}

impl Source for Vec<Image> {
    fn len(&self) -> usize {
        self.as_slice().len()
    }

    fn image(&self, row: usize) -> Result<Image> {
        Ok(self[row].clone())
    }

    fn name(&self, row: usize) -> String {
        format!("images#{row}")
    }

    fn is_vectors(&self) -> bool {
        self.first().is_some_and(Image::is_vector)
    }
}

/// Feature vectors in memory, one after another.
pub(super) struct Vectors {
    pub(super) dim: usize,
    pub(super) values: Vec<f32>,
}

impl Source for Vectors {
    fn len(&self) -> usize {
        self.values.len() / self.dim
    }

    fn image(&self, row: usize) -> Result<Image> {
        let vector = &self.values[row * self.dim..][..self.dim];
        Image::from_f32(1, 1, self.dim, vector.to_vec())
    }

    fn name(&self, row: usize) -> String {
        format!("vectors#{row}")
    }

    fn is_vectors(&self) -> bool {
        true
    }
}
