//! Segmentation masks that are published beside or near the photographs.
//!
//! `mask` may be a class, and `1.png` a photograph beside `1.jpg`. So a mask needs two signs, among
//! its name, its place, a photograph of the same name, and having few colours.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::folder::FolderTree;
use super::layout::is_container;
use super::{extension, split_folders, stem};
use crate::base::lists::{counts, grouped};
use crate::data::image::Image;
use crate::data::names::{as_text, counted, evenly_spaced, words};
use crate::data::remarks::Remarks;

const MASK_WORDS: [&str; 17] = [
    "mask",
    "masks",
    "gt",
    "gts",
    "groundtruth",
    "groundtruths",
    "truth",
    "seg",
    "segs",
    "segmentation",
    "segmentations",
    "annotation",
    "annotations",
    "label",
    "labels",
    "trimap",
    "trimaps",
];
/// The pairs of one kind that are decoded before all are judged by them.
const SAMPLED_PAIRS: usize = 8;
/// In a mask, no more colours than this cover nearly all pixels. The rest may be soft edges.
const MOST_COLOURS: usize = 16;
const NEARLY_ALL: f64 = 0.95;
/// The pixels of an image whose colours are counted.
const SAMPLED_PIXELS: usize = 1 << 14;

/// The images that are not masks. There is always one left.
pub(super) fn remove(root: &Path, images: Vec<PathBuf>, remarks: &mut Remarks) -> Vec<PathBuf> {
    let tree = FolderTree::of(root, &images);
    let stems: Vec<String> = images.iter().map(|path| stem(path)).collect();
    let files = Files {
        images: &images,
        stems: &stems,
        tree: &tree,
    };
    let mut masks = files.in_mask_folders();
    masks.extend(files.beside_photographs());
    let typical = masks.iter().nth(masks.len() / 2);
    let Some(&typical) = typical.filter(|_| masks.len() < images.len()) else {
        return images;
    };
    remarks.guess(format!(
        "left out {}, such as {}; if they are images to use, pass `no_guess=True`",
        counted(masks.len(), "mask"),
        as_text(&images[typical])
    ));
    let kept = images
        .into_iter()
        .enumerate()
        .filter(|(index, _)| !masks.contains(index));
    kept.map(|(_, path)| path).collect()
}

struct Files<'a> {
    images: &'a [PathBuf],
    stems: &'a [String],
    tree: &'a FolderTree,
}

/// A possible mask and its photograph.
type Pair = [usize; 2];

impl Files<'_> {
    fn folder(&self, image: usize) -> &[String] {
        &self.tree.folders[self.tree.folder_of_image[image]]
    }

    /// Such as `ground_truth/crack/1.png`, or `cat/masks/1.png`.
    fn in_mask_folders(&self) -> BTreeSet<usize> {
        let level_of = |names: &Vec<String>| names.iter().rposition(|name| names_masks(name));
        let levels: Vec<Option<usize>> = self.tree.folders.iter().map(level_of).collect();
        let suspects = grouped((0..self.images.len()).filter_map(|image| {
            let level = levels[self.tree.folder_of_image[image]]?;
            Some((&self.folder(image)[..=level], image))
        }));
        let mut masks = BTreeSet::new();
        if suspects.is_empty() {
            return masks;
        }
        let by_stem = grouped(self.stems.iter().map(String::as_str).zip(0..));
        // The folders with images below each folder.
        let mut within: HashMap<&[String], Vec<&[String]>> = HashMap::new();
        for names in &self.tree.folders {
            for level in 0..names.len() {
                within.entry(&names[..level]).or_default().push(names);
            }
        }
        for (folder, members) in suspects {
            let parent = &folder[..folder.len() - 1];
            let photograph_of = |&mask: &usize| {
                let stem = self.stems[mask].as_str();
                let namesakes = [Some(stem), without_mask_word(stem).map(|(bare, _)| bare)];
                let found = namesakes
                    .into_iter()
                    .filter_map(|name| by_stem.get(name?))
                    .flatten();
                // Outside the folder, but within its parent.
                let mut near = found.filter(|&&other| {
                    let home = self.folder(other);
                    home.starts_with(parent) && !home.starts_with(folder)
                });
                Some([mask, *near.next()?])
            };
            let has_photographs = || {
                let sample = evenly_spaced(&members, SAMPLED_PAIRS);
                let pairs: Vec<Pair> = sample.iter().filter_map(photograph_of).collect();
                is_most(self.plainer_of(&pairs).len(), sample.len())
            };
            if is_placed_as_masks(folder, &within[parent]) || has_photographs() {
                masks.extend(members);
            }
        }
        masks
    }

    /// Such as `1_mask.png` or `1.png` beside `1.jpg`.
    fn beside_photographs(&self) -> Vec<usize> {
        let place = |image: usize| (self.folder(image), self.stems[image].as_str());
        let by_stem = grouped((0..self.images.len()).map(place).zip(0..));
        // The pairs, by the word in the mask's name and the two extensions.
        let mut kinds: BTreeMap<[String; 3], Vec<Pair>> = BTreeMap::new();
        for (image, stem) in self.stems.iter().enumerate() {
            let spellings = without_mask_word(stem)
                .into_iter()
                .chain([(stem.as_str(), "")]);
            for (bare, word) in spellings {
                let mut namesakes = by_stem
                    .get(&(self.folder(image), bare))
                    .into_iter()
                    .flatten();
                if let Some(&other) = namesakes.find(|&&other| other != image) {
                    let [own, theirs] = [image, other].map(|at| extension(&self.images[at]));
                    kinds
                        .entry([word.to_owned(), own, theirs])
                        .or_default()
                        .push([image, other]);
                    break;
                }
            }
        }
        let mut masks = Vec::new();
        for ([word, ..], pairs) in kinds {
            let sample = evenly_spaced(&pairs, SAMPLED_PAIRS);
            let plainer = self.plainer_of(&sample).len();
            // A photograph of someone in a mask is in colour.
            let is_named =
                !word.is_empty() && sample.iter().all(|&[mask, _]| self.may_be_mask(mask));
            if is_named || is_most(plainer, sample.len()) {
                masks.extend(pairs.iter().map(|&[mask, _]| mask));
            } else if plainer > 0 {
                masks.extend(self.plainer_of(&pairs));
            }
        }
        masks
    }

    /// The first of each pair, where it has few colours and the second has several times as many.
    fn plainer_of(&self, pairs: &[Pair]) -> Vec<usize> {
        let colours = |image: usize| Some(main_colours(&Image::open(&self.images[image]).ok()?));
        let if_plainer = |&[mask, photograph]: &Pair| {
            let few = colours(mask).filter(|&count| count <= MOST_COLOURS)?;
            (colours(photograph)? >= 3 * few).then_some(mask)
        };
        pairs.par_iter().filter_map(if_plainer).collect()
    }

    fn may_be_mask(&self, image: usize) -> bool {
        let image = Image::open(&self.images[image]);
        image.is_ok_and(|image| image.channels() == 1 || main_colours(&image) <= MOST_COLOURS)
    }
}

/// Whether a folder lies beside `images`, or beside split folders that hold the classes. Either way
/// it cannot be a class. `within_parent` are the folders with images below its parent.
fn is_placed_as_masks(folder: &[String], within_parent: &[&[String]]) -> bool {
    let level = folder.len() - 1;
    // `lung masks` holds masks, but `Face Mask Data` and `seg_val` do not.
    let last_word = words(&folder[level]).pop().unwrap_or_default();
    if !MASK_WORDS.contains(&last_word.as_str()) {
        return false;
    }
    let others = || {
        within_parent
            .iter()
            .filter(|names| names[level] != folder[level])
    };
    let siblings: BTreeSet<&str> = others().map(|names| names[level].as_str()).collect();
    if siblings.iter().any(|name| is_container(name)) {
        return true;
    }
    let mut splits = split_folders::splits_among(&siblings);
    splits.retain(|name, _| !names_masks(name));
    let with_classes = others().filter(|names| names.len() > level + 1);
    let found: BTreeSet<_> = with_classes
        .filter_map(|it| splits.get(&*it[level]))
        .collect();
    found.len() > 1
}

/// Three quarters or more.
fn is_most(count: usize, total: usize) -> bool {
    4 * count >= 3 * total
}

fn names_masks(folder: &str) -> bool {
    words(folder)
        .iter()
        .any(|word| MASK_WORDS.contains(&word.as_str()))
}

/// `12` and `mask` for `12_mask`, `12-Mask_1` or `mask_12`.
fn without_mask_word(stem: &str) -> Option<(&str, &'static str)> {
    const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];
    let lower = stem.to_ascii_lowercase();
    let unnumbered = lower
        .trim_end_matches(char::is_numeric)
        .trim_end_matches(SEPARATORS);
    let by_word = |word: &'static str| {
        let bare = match unnumbered
            .strip_suffix(word)
            .filter(|start| !start.is_empty())
        {
            Some(start) => &stem[..start.len()],
            None => &stem[stem.len() - lower.strip_prefix(word)?.len()..],
        };
        Some((bare.trim_matches(SEPARATORS), word))
    };
    // The longest word wins, so that `segmentation_1` is not `seg` and `mentation_1`.
    let found = MASK_WORDS
        .into_iter()
        .chain(["ground_truth"])
        .filter_map(by_word);
    found.max_by_key(|(_, word)| word.len())
}

/// The number of colours that cover nearly all of an image.
fn main_colours(image: &Image) -> usize {
    let pixel_bytes = image.channels() * image.depth().bytes();
    let pixels = image.pixels().as_bytes().chunks_exact(pixel_bytes);
    // An odd step does not stay in the same columns of a usual width.
    let step = (pixels.len() / SAMPLED_PIXELS) | 1;
    let mut counts = Vec::from_iter(counts(pixels.step_by(step)).into_values());
    counts.sort_unstable();
    let wanted = NEARLY_ALL * counts.iter().sum::<usize>() as f64;
    let mut covered = 0;
    let mut colours = 0;
    while (covered as f64) < wanted {
        colours += 1;
        covered += counts[counts.len() - colours];
    }
    colours
}
