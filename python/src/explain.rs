//! Heat maps as arrays.

use pyo3::prelude::*;
use siamlda::{Explainer, Runtime, Verdict};

use crate::compute::Compute;
use crate::data::{Array, Dataset, array};
use crate::model::Model;

/// Overlays are only for display, so they stop when a notebook would grow by about this many bytes.
const OVERLAY_BYTES: usize = 4 << 20;
const MOST_OVERLAYS: usize = 12;

/// The values, the class unless it is "unknown", and the overlay as a PNG file.
type Explained<Values> = (Values, Option<usize>, Option<Vec<u8>>);

#[pyfunction]
pub fn explain<'py>(
    py: Python<'py>,
    model: &Model,
    data: &Dataset,
    class_name: Option<String>,
    unknown: bool,
    passes: Option<usize>,
    compute: Compute,
) -> PyResult<Vec<Explained<Array<'py, f32>>>> {
    let maps = compute.run(py, |runtime| {
        let mut explainer = Explainer::new(&model.0)?;
        if let Some(name) = &class_name {
            explainer = explainer.class(name)?;
        }
        if unknown {
            explainer = explainer.verdict(Verdict::Unknown)?;
        }
        if let Some(passes) = passes {
            explainer = explainer.passes(passes)?;
        }
        explain_each(&explainer, &data.0, runtime)
    })?;
    let as_array = |(map, class, overlay): Explained<siamlda::HeatMap>| {
        let values = array(py, map.values().to_vec(), &[map.height(), map.width()])?;
        Ok((values, class, overlay))
    };
    maps.into_iter().map(as_array).collect()
}

fn explain_each(
    explainer: &Explainer<'_>,
    data: &siamlda::Dataset,
    runtime: &Runtime,
) -> siamlda::Result<Vec<Explained<siamlda::HeatMap>>> {
    let mut maps = Vec::new();
    let mut overlay_bytes = 0;
    for index in 0..data.len() {
        let image = data.image(index)?;
        let map = explainer.explain(&image, runtime)?;
        let is_shown = index < MOST_OVERLAYS && overlay_bytes < OVERLAY_BYTES;
        let overlay = is_shown.then(|| explainer.overlay_png(&image, &map));
        let overlay = overlay.transpose()?;
        overlay_bytes += overlay.as_ref().map_or(0, Vec::len);
        let class = match map.verdict() {
            Verdict::Class(class) => Some(class),
            _ => None,
        };
        maps.push((map, class, overlay));
    }
    Ok(maps)
}
