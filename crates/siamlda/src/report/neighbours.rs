//! The images that most resemble each listed one.

use std::collections::HashMap;

use super::Subject;
use super::catalogue::Catalogue;
use crate::Result;
use crate::model::{Descriptors, Model, Space};
use crate::net::Runtime;
use crate::stats::neighbours::nearest;

const NEIGHBOURS: usize = 5;
/// A search among 5,000 wide features takes about a third of a millisecond for each.
const MOST_QUERIES: usize = 2_000;

/// From a row of the catalogue to its nearest other rows, with their distances.
pub(super) type Neighbours = HashMap<usize, Vec<(usize, f32)>>;

/// The neighbours of `rows`, of which the most important come first.
///
/// Images look alike where their features do, and the features owe least to a label that may be
/// wrong. But only the references' features are at hand, so the model runs again on at most
/// `affordable` others. The rest are compared in the discriminant space, which costs nothing.
pub(super) fn find(
    model: &Model,
    catalogue: &Catalogue,
    subject: Subject<'_>,
    rows: &[usize],
    affordable: usize,
    runtime: &Runtime,
) -> Result<Neighbours> {
    let mut rows = rows[..rows.len().min(MOST_QUERIES)].to_vec();
    let mut found = Neighbours::new();
    if let Some(references) = subject.references {
        let features = &references.described.descriptors.features;
        let gallery = (features, &catalogue.references[..]);
        let (at_hand, queries) = pick(gallery, &rows);
        found.extend(search(gallery, &at_hand, &queries));

        rows.retain(|row| !found.contains_key(row));
        let again: Vec<usize> = rows.drain(..affordable.min(rows.len())).collect();
        let queries = model.embed(&catalogue.subset(&again), Space::Features, runtime)?;
        found.extend(search(gallery, &again, &queries));
    }

    let scored = subject.scored.map(|(_, evaluation)| &evaluation.outputs);
    // Out-of-fold descriptors lie in another space than the references'.
    let is_out_of_fold = scored.is_some_and(|outputs| outputs.folds.is_some());
    let scored = scored.map(|outputs| (&outputs.descriptors, &catalogue.scored[..]));
    let unlabelled = subject
        .unlabelled
        .map(|(_, sorted)| (&sorted.descriptors, &catalogue.unlabelled[..]));
    let references = subject.references.filter(|_| !is_out_of_fold);
    let references = references.map(|images| {
        let descriptors = &images.described.descriptors.discriminant;
        (descriptors, &catalogue.references[..])
    });
    // Images that are close along a single axis need not look alike at all.
    let gallery = references.or(scored).or(unlabelled);
    if let Some(gallery) = gallery.filter(|(descriptors, _)| descriptors.dim() > 1) {
        for source in [scored, unlabelled].into_iter().flatten() {
            let (own, queries) = pick(source, &rows);
            found.extend(search(gallery, &own, &queries));
        }
    }
    Ok(found)
}

/// Descriptors, and the catalogue's row for each.
type Placed<'a> = (&'a Descriptors, &'a [usize]);

/// Those of the `wanted` rows that have a descriptor here, and their descriptors.
fn pick((descriptors, rows): Placed<'_>, wanted: &[usize]) -> (Vec<usize>, Descriptors) {
    let places: HashMap<usize, usize> = rows.iter().copied().zip(0..).collect();
    let place = |row: &usize| Some((*row, *places.get(row)?));
    let (present, places): (Vec<usize>, Vec<usize>) = wanted.iter().filter_map(place).unzip();
    (present, descriptors.pick(&places))
}

fn search(gallery: Placed<'_>, rows: &[usize], queries: &Descriptors) -> Neighbours {
    let (descriptors, gallery_rows) = gallery;
    // One more, since an image may be in the gallery itself.
    let count = NEIGHBOURS + 1;
    let found = nearest(descriptors.values(), queries.values(), queries.dim(), count);
    let mut neighbours = Neighbours::new();
    for (&row, nearest) in rows.iter().zip(found) {
        let others = nearest.iter().filter_map(|near| {
            let other = gallery_rows[near.index];
            let distance = (near.distance * 100.0).round() / 100.0;
            (other != row).then_some((other, distance))
        });
        neighbours.insert(row, others.take(NEIGHBOURS).collect());
    }
    neighbours
}
