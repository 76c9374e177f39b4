//! Writing the maps of many images to a folder.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Explainer;
use crate::base::error::ensure;
use crate::base::file_names::distinct_names;
use crate::base::lists::counts;
use crate::base::{Output, Staged};
use crate::data::Dataset;
use crate::model::Verdict;
use crate::net::Runtime;
use crate::{Error, Result};

/// The map of one image, as [`Explainer::save`] wrote it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SavedMap {
    /// What the evidence is for.
    pub verdict: Verdict,
    /// See [`HeatMap::evidence`](super::HeatMap::evidence).
    pub evidence: f32,
    /// The picture.
    pub overlay: PathBuf,
    /// The values.
    pub array: PathBuf,
}

impl Explainer<'_> {
    /// Writes `NAME.png` and `NAME.npy` for each image. If one of them exists and `force` is false,
    /// or is an input, nothing is written.
    pub fn save(
        &self,
        data: &Dataset,
        folder: impl AsRef<Path>,
        force: bool,
        runtime: &Runtime,
    ) -> Result<Vec<SavedMap>> {
        let folder = folder.as_ref();
        if folder.is_file() {
            return Err(Error::exists(folder, "is a file; name a folder"));
        }
        let monitor = runtime.monitor();
        let claim = |path: &Path| Output::new(path).force(force).claim(monitor);
        let files = |name: String| ["png", "npy"].map(|kind| folder.join(format!("{name}.{kind}")));
        let outputs: Vec<[PathBuf; 2]> = output_names(data).into_iter().map(files).collect();
        spare_inputs(outputs.as_flattened(), data)?;
        // A claim keeps a file open, so thousands can only be tried now, and taken in turn.
        for path in outputs.as_flattened() {
            drop(claim(path)?);
        }

        let mut saved = Vec::new();
        for (index, [overlay, array]) in outputs.into_iter().enumerate() {
            monitor.progress("explaining", "images", index, data.len())?;
            let overlay_file = claim(&overlay)?;
            let array_file = claim(&array)?;
            let image = data.image(index)?;
            let about_image = |error: Error| error.about(data.name(index));
            let map = self.explain(&image, runtime).map_err(about_image)?;
            let png = self.overlay_png(&image, &map).map_err(about_image)?;
            Staged::commit_together([
                overlay_file.stage(|out| out.write_all(&png))?,
                array_file.stage(|out| map.write_npy(out))?,
            ])?;
            saved.push(SavedMap {
                verdict: map.verdict(),
                evidence: map.evidence(),
                overlay,
                array,
            });
        }
        monitor.progress("explaining", "images", data.len(), data.len())?;
        Ok(saved)
    }
}

/// A file's name without its extension. Where images share one, their folders' names come first.
fn output_names(data: &Dataset) -> Vec<String> {
    let stems: Vec<String> = (0..data.len()).map(|index| stem(data, index)).collect();
    let uses = counts(stems.iter().map(String::as_str));
    let name = |(index, stem): (usize, &String)| {
        let folder = data.path(index).and_then(|path| path.parent()?.file_name());
        match folder {
            Some(folder) if uses[stem.as_str()] > 1 => format!("{}-{stem}", folder.display()),
            _ => stem.clone(),
        }
    };
    let names: Vec<String> = stems.iter().enumerate().map(name).collect();
    distinct_names(&names)
}

/// `a/b.png` gives `b`, and the row `a/b.npy#7` gives `b-7`.
fn stem(data: &Dataset, index: usize) -> String {
    let stem_of = |file: &str| {
        let stem = Path::new(file).file_stem().unwrap_or_default();
        stem.display().to_string()
    };
    let name = data.name(index);
    match name.rsplit_once('#') {
        Some((file, row)) if data.path(index).is_none() => format!("{}-{row}", stem_of(file)),
        _ => stem_of(&name),
    }
}

/// Fails if an output is a file that `data` is read from.
fn spare_inputs(outputs: &[PathBuf], data: &Dataset) -> Result<()> {
    let file = |index| {
        let name = data.name(index);
        let holder = name.rsplit_once('#').map_or(&*name, |(file, _)| file);
        data.path(index)
            .unwrap_or(Path::new(holder))
            .canonicalize()
            .ok()
    };
    let inputs: HashSet<PathBuf> = (0..data.len()).filter_map(file).collect();
    for output in outputs {
        ensure!(
            !output
                .canonicalize()
                .is_ok_and(|file| inputs.contains(&file)),
            "{}: is also an input, which would be lost; choose another `out=`",
            output.display()
        );
    }
    Ok(())
}
