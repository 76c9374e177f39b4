//! Folders of image files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::layout::{FolderLayout, Rules};
use super::listing::Listing;
use super::{masks, tables_inside};
use crate::Result;
use crate::base::error::ensure;
use crate::data::classes::Labels;
use crate::data::names::{as_text, below, examples};
use crate::data::opener::Opener;
use crate::data::remarks::{ProblemKind, Remarks};
use crate::data::{Dataset, Grouping};

pub(super) fn open(root: &Path, listing: Listing, opener: &mut Opener<'_>) -> Result<Dataset> {
    listing.report_unread(&mut opener.remarks);
    let mut images = listing.images;
    if !opener.options.no_guess {
        images = masks::remove(root, images, &mut opener.remarks);
    }
    let tree = FolderTree::of(root, &images);
    let layout = find_layout(&tree, &images, root, opener);
    let labels = Labels::from_names(tree.folder_of_image.iter().map(|&at| &layout.classes[at]));
    let labels = labels.map_err(|error| error.about(root.display()))?;
    let data = Dataset::from_source(images.clone())
        .labelled(labels)?
        .with_splits(|index| layout.splits[tree.folder_of_image[index]]);
    if let Some(listed) = tables_inside::open(root, &listing.others, &images, &data, opener)? {
        return Ok(listed);
    }

    check_encoding(root, &tree, &images, &mut opener.remarks)?;
    for guess in &layout.guesses {
        opener.remarks.guess(guess);
    }
    if layout.is_nested && opener.seeks_labels() && opener.options.group == Grouping::Auto {
        opener.remarks.guess(
            "each innermost folder is a class; if they are patients, plates or the like within a \
             class, pass `group=folder`",
        );
    }
    let data = data.described(format!("{}: {}", as_text(root), layout.description));
    if opener.options.group != Grouping::Folder {
        return opener.group_by_path(data, |index| below(root, &images[index]));
    }
    let groups: Vec<&String> = tree
        .folder_of_image
        .iter()
        .map(|&at| &layout.groups[at])
        .collect();
    opener.group(data, &groups, &below(root, &images[0]).join("/"))
}

/// The folders that hold images. The layout is found from these, which are far fewer than the
/// images.
pub(super) struct FolderTree {
    /// The names that lead from the root to each folder. One may occur twice, around its
    /// subfolders.
    pub(super) folders: Vec<Vec<String>>,
    pub(super) folder_of_image: Vec<usize>,
    first_image: Vec<usize>,
}

impl FolderTree {
    pub(super) fn of(root: &Path, images: &[PathBuf]) -> Self {
        let mut folders = Vec::new();
        let mut first_image = Vec::new();
        let mut folder_of_image = Vec::with_capacity(images.len());
        for run in images.chunk_by(|left, right| left.parent() == right.parent()) {
            first_image.push(folder_of_image.len());
            folder_of_image.extend(std::iter::repeat_n(folders.len(), run.len()));
            folders.push(below(root, run[0].parent().unwrap_or(root)));
        }
        Self {
            folders,
            folder_of_image,
            first_image,
        }
    }
}

/// A folder in which the pattern of groups matches is no part of the class, unless no classes would
/// be left.
fn find_layout(
    tree: &FolderTree,
    images: &[PathBuf],
    root: &Path,
    opener: &Opener<'_>,
) -> FolderLayout {
    let rules = Rules {
        guess_splits: !opener.options.no_guess,
        innermost_is_group: opener.options.group == Grouping::Folder,
    };
    let mut without_groups = tree.folders.clone();
    for (names, &image) in without_groups.iter_mut().zip(&tree.first_image) {
        let path = below(root, &images[image]).join("/");
        let Some(end) = opener.captured(&path).last().map(|span| span.end) else {
            continue;
        };
        let level = path[..end].trim_end_matches('/').matches('/').count();
        if level < names.len() {
            names.remove(level);
        }
    }
    if without_groups != tree.folders {
        let layout = FolderLayout::find(&without_groups, &tree.folders, rules);
        if layout.has_several_classes() {
            return layout;
        }
    }
    FolderLayout::find(&tree.folders, &tree.folders, rules)
}

fn check_encoding(
    root: &Path,
    tree: &FolderTree,
    images: &[PathBuf],
    remarks: &mut Remarks,
) -> Result<()> {
    let mut by_text = HashMap::new();
    let mut not_utf8 = Vec::new();
    for (names, &image) in tree.folders.iter().zip(&tree.first_image) {
        let folder = images[image].parent().unwrap_or(root);
        let earlier = by_text.insert(names, folder);
        ensure!(
            earlier.is_none_or(|earlier| earlier == folder),
            "two folders would both be called {}, since the name of one is not UTF-8; rename it",
            as_text(folder)
        );
        if earlier.is_none()
            && folder
                .strip_prefix(root)
                .is_ok_and(|it| it.to_str().is_none())
        {
            not_utf8.push(as_text(folder));
        }
    }
    if !not_utf8.is_empty() {
        let message = format!(
            "names that are not UTF-8 are spelled by their bytes; for readable ones, rename the \
             folders: {}",
            examples(&not_utf8)
        );
        remarks.problem(ProblemKind::NotUtf8, message, not_utf8);
    }
    Ok(())
}
