//! Tables that name their images by an id, without a folder or an extension.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::listing::Listing;
use super::{masks, stem};
use crate::Result;
use crate::data::names::{as_text, below};
use crate::data::opener::{Labelling, Opener};
use crate::data::remarks::Remarks;
use crate::data::table_paths::{check_distinct, loose_name, or_here};
use crate::data::{CsvFile, DataOptions, Split};

/// Replaces each of `paths` by the only image under the table's folder that has the row's id for a
/// name, if one has.
pub(super) fn find<const N: usize>(
    table: &CsvFile<N>,
    table_path: &Path,
    ids: &[Cow<'_, str>],
    paths: &mut [PathBuf],
    opener: &mut Opener<'_>,
) -> Result<()> {
    let root = or_here(table.folder());
    // Excluded images must be found too, so that their rows are left out and not missed.
    let everything = DataOptions::default();
    let listing = Listing::of(
        root,
        &mut Opener::new(&everything, Labelling::Unsought, opener.monitor)?,
    )?;
    let images = masks::remove(root, listing.images, &mut Remarks::default());
    let mut by_id: HashMap<String, Vec<&Path>> = HashMap::new();
    let mut by_loose_id = by_id.clone();
    for image in &images {
        let image = image.strip_prefix(".").unwrap_or(image);
        let mut spellings = vec![stem(image), as_text(image.file_name().unwrap_or_default())];
        spellings.push(below(table.folder(), &image.with_extension("")).join("/"));
        spellings.sort();
        spellings.dedup();
        for spelling in spellings {
            by_loose_id
                .entry(loose_name(&spelling))
                .or_default()
                .push(image);
            by_id.entry(spelling).or_default().push(image);
        }
    }

    // `train.csv` means `train/1.jpg` rather than `test/1.jpg`.
    let own_split = Split::within(&stem(table_path));
    let is_in_own_split = |image: &&Path| {
        let folders = below(table.folder(), image.parent().unwrap_or(root));
        own_split.is_some() && folders.iter().any(|name| Split::within(name) == own_split)
    };
    let mut example = None;
    let mut loosely_matched = Vec::new();
    for (index, (row, id)) in table.rows.iter().zip(ids).enumerate() {
        let found = by_id.get(&**id).or_else(|| {
            loosely_matched.push(index);
            by_loose_id.get(&loose_name(id))
        });
        let mut namesakes = found.cloned().unwrap_or_default();
        if namesakes.len() > 1 && namesakes.iter().any(is_in_own_split) {
            namesakes.retain(is_in_own_split);
        }
        if let [first, second, ..] = namesakes[..] {
            let [first, second] = [first, second].map(as_text);
            let cure = "say which with `path_pattern=`, such as 'train/{}.jpg'";
            let reason = format!("'{id}' is ambiguous: it could be {first} or {second}; {cure}");
            return Err(table.error(row, reason));
        }
        if let [image] = namesakes[..] {
            paths[index] = image.to_owned();
            example.get_or_insert((id, image));
        }
    }
    check_distinct(ids, paths, &loosely_matched)
        .map_err(|ambiguity| table.error(&table.rows[ambiguity.row], ambiguity.reason))?;
    if let Some((id, image)) = example {
        opener.remarks.guess(format!(
            "found the images of {} by name, such as {} for '{id}'; if they are others, pass \
             `path_pattern=`",
            as_text(table_path),
            as_text(image)
        ));
    }
    Ok(())
}
