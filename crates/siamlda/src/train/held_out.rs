//! Setting images aside in other ways than by a plain share: whole classes, and what an earlier model
//! has not seen.

use std::collections::HashSet;

use super::Screened;
use crate::Result;
use crate::base::error::ensure;
use crate::base::rng::Rng;
use crate::data::Dataset;
use crate::model::Model;

/// The rows to keep, and those to hold out.
pub(super) type Parts = (Vec<usize>, Vec<usize>);

/// Holds out `count` classes, drawn at random from those that are new to any `earlier` model.
pub(super) fn hold_out_classes(
    data: &Dataset,
    count: usize,
    earlier: Option<&Model>,
    seed: u64,
) -> Result<Parts> {
    let known: HashSet<&String> = earlier.iter().flat_map(|model| &model.classes).collect();
    let sizes = data.class_counts();
    // One image is enrolled, and another must be there to be recognised.
    let suits = |&class: &usize| sizes[class] >= 2 && !known.contains(&data.classes()[class]);
    let mut classes: Vec<usize> = (0..sizes.len()).filter(suits).collect();
    let learnable = sizes.iter().filter(|&&size| size >= 2).count();
    let most = classes.len().min(learnable.saturating_sub(2));
    ensure!(
        count <= most,
        "`val_classes=` can be at most {most} here: each needs two images and must be new to the \
         model, and two classes must stay to learn from"
    );
    Rng::new(seed, "hold out classes").shuffle(&mut classes);
    let held: HashSet<usize> = classes.into_iter().take(count).collect();
    let is_held = |row: usize| data.label(row).is_some_and(|class| held.contains(&class));
    Ok((0..data.len()).partition(|&row| !is_held(row)))
}

/// As [`hold_out`](crate::data::hold_out), but never an image that `earlier` learned from, or one
/// in its group: the score would measure memory. Each class gives up its `share` as far as it has
/// other images.
pub(super) fn hold_out_unseen(images: &Screened, earlier: &Model, share: f64, seed: u64) -> Parts {
    let data = &images.data;
    let groups = data.group_numbers();
    let mut unseen = vec![Vec::new(); data.len()];
    for row in images.rows_unseen_by(earlier) {
        unseen[groups[row]].push(row);
    }
    Rng::new(seed, "hold out").shuffle(&mut unseen);
    let counts = data.class_counts().into_iter();
    // Two images stay, for the scatter within the class.
    let wanted =
        |count: usize| ((share * count as f64).ceil() as usize).min(count.saturating_sub(2));
    let mut wanted: Vec<usize> = counts.map(wanted).collect();
    let mut is_held = vec![false; data.len()];
    for group in unseen {
        let labels: Vec<usize> = group.iter().filter_map(|&row| data.label(row)).collect();
        let count = |label| labels.iter().filter(|&&other| other == label).count();
        if labels.iter().all(|&label| count(label) <= wanted[label]) {
            for (row, label) in group.into_iter().zip(labels) {
                is_held[row] = true;
                wanted[label] -= 1;
            }
        }
    }
    (0..data.len()).partition(|&row| !is_held[row])
}
