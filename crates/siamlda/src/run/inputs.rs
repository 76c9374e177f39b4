//! Keeping an output from replacing the model or the images that it is made from.

use std::path::Path;

use crate::Result;
use crate::base::{Claim, Output, files};
use crate::data::Dataset;
use crate::model::MODEL_FILE;

impl Output {
    /// As [`Output::reading`], for a model file or the run folder that holds one.
    pub fn reading_model(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.reading([path, &path.join(MODEL_FILE)])
    }
}

impl Claim {
    /// Fails if the claimed file holds one of the images of `data`.
    pub fn ensure_distinct_from(&self, data: &Dataset) -> Result<()> {
        if !self.path().is_file() {
            return Ok(());
        }
        let mut previous = String::new();
        for index in 0..data.len() {
            let name = data.name(index);
            // An array's rows are named `file#row`.
            let file = match name.rsplit_once('#') {
                Some((file, row)) if row.parse::<usize>().is_ok() => file,
                _ => &name,
            };
            if file != previous {
                files::ensure_distinct(self.path(), Path::new(file))?;
                file.clone_into(&mut previous);
            }
        }
        Ok(())
    }
}
