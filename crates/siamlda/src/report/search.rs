//! The page of a search: each query beside its candidates, to confirm by eye.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rayon::prelude::*;
use serde_json::json;

use super::catalogue::Shown;
use super::page::{LISTS_SCRIPT, escaped, fill, way_to_working_folder};
use super::pictures::picture;
use crate::Result;
use crate::base::error::ensure;
use crate::base::files;
use crate::data::Dataset;
use crate::data::image::stable_hash;
use crate::index::Index;
use crate::net::Runtime;
use crate::stats::neighbours::Neighbour;

/// The pictures share this many pixels, which are about 25 MB of the page, within these sides.
const PIXELS: f64 = 150e6;
const SIDES: [f64; 2] = [200.0, 800.0];

impl Index {
    /// Writes a page with each of the `queries` beside what a search has `found` for it. The labels
    /// that are confirmed there download as a manifest, to add to the index or to enroll.
    pub fn save_report(
        &self,
        path: impl AsRef<Path>,
        queries: &Dataset,
        found: &[Vec<Neighbour>],
        runtime: &Runtime,
    ) -> Result<()> {
        let is_own = |near: &Neighbour| near.index < self.len();
        ensure!(
            found.len() == queries.len() && found.iter().flatten().all(is_own),
            "these are not the results of a search for these queries in this index"
        );
        // The page's rows are the queries, and then the candidates in the order of the index.
        let candidates = BTreeSet::from_iter(found.iter().flatten().map(|near| near.index));
        let candidates = Vec::from_iter(candidates);
        let page_row = |index| queries.len() + candidates.partition_point(|&it| it < index);
        let rows = queries.len() + candidates.len();

        let side = (PIXELS / rows as f64).sqrt().clamp(SIDES[0], SIDES[1]);
        let preprocess = self.embedder().image_preprocess();
        let draw = |row: usize| {
            runtime.monitor().check_stop()?;
            let image = match row.checked_sub(queries.len()) {
                None => queries.image(row).ok(),
                Some(nth) => self.image(candidates[nth]),
            };
            let image = image.filter(|_| !preprocess.is_vectors());
            Ok(image.and_then(|image| picture(&image, preprocess, side as usize).ok()))
        };
        // Each query and its candidates in turn, so that any that miss out are at the page's end.
        let mut drawn = BTreeSet::new();
        for (query, neighbours) in found.iter().enumerate() {
            if drawn.len() as f64 * side * side <= PIXELS {
                drawn.insert(query);
                drawn.extend(neighbours.iter().map(|near| page_row(near.index)));
            }
        }
        let show = |row: usize| {
            let neighbours = found.get(row).into_iter().flatten();
            let rounded = |near: &Neighbour| (near.distance * 100.0).round() / 100.0;
            let shown = Shown {
                thumbnail: drawn
                    .contains(&row)
                    .then(|| draw(row))
                    .transpose()?
                    .flatten(),
                neighbours: neighbours
                    .map(|it| (page_row(it.index), rounded(it)))
                    .collect(),
                ..Shown::default()
            };
            Ok((row, shown))
        };
        let shown: Result<BTreeMap<usize, Shown>> =
            runtime.install(|| (0..rows).into_par_iter().map(show).collect());

        let classes = BTreeSet::from_iter((0..self.len()).filter_map(|row| self.label(row)));
        let classes = Vec::from_iter(classes);
        let mut names: Vec<String> = (0..queries.len()).map(|row| queries.name(row)).collect();
        let mut labels = vec![None; queries.len()];
        for &row in &candidates {
            names.extend(self.name(row).map(String::from));
            labels.push(
                self.label(row)
                    .and_then(|it| classes.binary_search(&it).ok()),
            );
        }
        let key = stable_hash(&[json!([names, labels, classes]).to_string().as_bytes()]);
        let are_files = (0..queries.len()).all(|row| queries.path(row).is_some());
        let data = json!({
            "key": format!("{key:016x}"),
            "root": path.as_ref().parent().and_then(way_to_working_folder),
            "areFiles": are_files,
            "hasManifest": are_files,
            "queries": queries.len(),
            "searched": "images of the index",
            "classes": classes,
            "known": classes.len(),
            "names": names,
            "labels": labels,
            "shown": shown?,
            "predicted": [],
            "probabilities": [],
            "unknown": [],
            "scored": 0,
        });
        let variables = json!({
            "title": "Search",
            "subtitle": format!("{} queries in an index of {} images", queries.len(), self.len()),
            "script": LISTS_SCRIPT.to_owned() + include_str!("web/search.js"),
            "images_json": escaped(&data)?,
        });
        files::write(
            path.as_ref(),
            fill(include_str!("web/search.html"), variables)?,
        )
    }
}
