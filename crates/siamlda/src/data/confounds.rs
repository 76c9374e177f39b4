//! Classes that can be told apart by how their images were taken or saved.
//!
//! Resizing and converting leave traces, so a model may learn those, and score well for the wrong
//! reason.

use std::collections::BTreeMap;

use super::Dataset;
use super::inspection::Inspections;
use super::names::examples;
use super::remarks::{Problem, ProblemKind};

/// With fewer images in the class, or outside it, a difference may be chance.
const FEWEST_IMAGES: usize = 5;
/// A trait gives a class away if at most this share of the class lacks it, and at most this share
/// of the other images has it.
const EXCEPTIONS: f64 = 0.1;

pub(super) fn find(data: &Dataset, inspections: &Inspections) -> Option<Problem> {
    if data.is_vectors() {
        return None;
    }
    let mut sizes = vec![0; data.classes().len()];
    // For each trait, the number of images in each class that have it.
    let mut counts: BTreeMap<String, BTreeMap<usize, usize>> = BTreeMap::new();
    for (index, image) in inspections.readable() {
        let Some(class) = data.label(index) else {
            continue;
        };
        sizes[class] += 1;
        let mut traits = vec![
            format!("the size {}x{}", image.height, image.width),
            format!("{}-channel images", image.channels),
            format!("the depth {}", image.depth),
        ];
        if let Some(extension) = data.path(index).and_then(|path| path.extension()) {
            let extension = extension.to_string_lossy().to_lowercase();
            let extension = extension.replace("jpeg", "jpg").replace("tiff", "tif");
            traits.push(format!(".{extension} files"));
        }
        for name in traits {
            *counts.entry(name).or_default().entry(class).or_default() += 1;
        }
    }

    let total: usize = sizes.iter().sum();
    let is_rare = |count: usize, among: usize| {
        among >= FEWEST_IMAGES && count as f64 <= EXCEPTIONS * among as f64
    };
    let mut found = Vec::new();
    for (name, by_class) in &counts {
        let everywhere: usize = by_class.values().sum();
        for (&class, &inside) in by_class {
            let size = sizes[class];
            if is_rare(size - inside, size) && is_rare(everywhere - inside, total - size) {
                found.push(format!("'{}' by {name}", data.classes()[class]));
            }
        }
    }
    let message = format!(
        "classes stand out by how their images were made, which a model may learn in place of \
         what they show: {}. Take and save the images of all classes alike",
        examples(&found)
    );
    (!found.is_empty()).then(|| Problem::new(ProblemKind::ConfoundedClasses, message))
}
