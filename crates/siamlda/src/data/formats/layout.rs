//! Which levels of a tree of folders are splits, which are classes, and which mean nothing.

use std::collections::BTreeSet;

use crate::data::Split;

/// Folder names that say what the files are rather than what they show.
const CONTAINER_NAMES: [&str; 4] = ["images", "image", "imgs", "img"];

/// For each folder that holds images: its split, and its class or an empty name.
pub(super) struct Layout {
    pub(super) splits: Vec<Option<Split>>,
    pub(super) classes: Vec<String>,
    pub(super) description: String,
}

impl Layout {
    /// `folders` are the names that lead from the root to each folder with images.
    pub(super) fn find(folders: &[Vec<String>]) -> Self {
        let mut paths: Vec<Vec<&str>> = folders
            .iter()
            .map(|names| names.iter().map(String::as_str).collect())
            .collect();
        let splits = take_splits(&mut paths);
        drop_shared_start(&mut paths);
        drop_shared_end(&mut paths);
        let classes = merge_subfolders(&paths);

        let depth = classes.iter().map(|names| names.len()).max().unwrap_or(0);
        let mut description = match depth {
            0 => "images without class folders".to_owned(),
            1 => "one folder a class".to_owned(),
            _ => "nested folders, of which each innermost is a class".to_owned(),
        };
        if let Some((folder, class)) = folders
            .iter()
            .zip(&classes)
            .find(|(_, class)| depth > 0 && class.len() == depth)
        {
            description += &format!(" ({}/ is '{}')", folder.join("/"), class.join("/"));
        }
        let present: Vec<String> = splits
            .iter()
            .flatten()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(Split::to_string)
            .collect();
        if !present.is_empty() {
            description += &format!(", split into {}", present.join(", "));
        }
        Self {
            splits,
            classes: classes.iter().map(|names| names.join("/")).collect(),
            description,
        }
    }
}

/// Finds the level of train, val and test folders and removes it. Folders outside every split lose
/// their class.
fn take_splits(paths: &mut [Vec<&str>]) -> Vec<Option<Split>> {
    let deepest = paths.iter().map(Vec::len).max().unwrap_or(0);
    let Some(level) = (0..deepest).find(|&level| is_split_level(paths, level)) else {
        return vec![None; paths.len()];
    };
    let take = |path: &mut Vec<&str>| {
        let split = path.get(level).and_then(|name| Split::from_word(name));
        match split {
            Some(_) => _ = path.remove(level),
            None => path.clear(),
        }
        split
    };
    paths.iter_mut().map(take).collect()
}

/// A class may be called `train` or `valid`, so such a name alone is not enough.
fn is_split_level(paths: &[Vec<&str>], level: usize) -> bool {
    let split_of = |path: &Vec<&str>| path.get(level).and_then(|name| Split::from_word(name));
    let (inside, outside): (Vec<&Vec<&str>>, Vec<_>) = paths
        .iter()
        .filter(|path| !path.is_empty())
        .partition(|path| split_of(path).is_some());
    if outside.is_empty() {
        return !inside.is_empty();
    }
    // Beside other folders, it takes a training folder with classes in it, and a second split or no
    // rival.
    let training = inside
        .iter()
        .filter(|path| split_of(path) == Some(Split::Train));
    let training_classes: BTreeSet<&&str> =
        training.filter_map(|path| path.get(level + 1)).collect();
    let has_second_split = inside
        .iter()
        .any(|path| split_of(path) != Some(Split::Train));
    training_classes.len() > 1
        && (has_second_split || outside.iter().all(|path| path.len() <= level + 1))
}

/// Removes folders that wrap everything, as an unpacked archive often has.
fn drop_shared_start(paths: &mut [Vec<&str>]) {
    loop {
        let mut named = paths.iter().filter(|path| !path.is_empty());
        let Some(first) = named
            .clone()
            .find(|path| path.len() > 1)
            .map(|path| path[0])
        else {
            return;
        };
        let is_one_class = named
            .clone()
            .map(Vec::as_slice)
            .collect::<BTreeSet<_>>()
            .len()
            == 1
            && named
                .clone()
                .all(|path| path.len() == 2 && is_container(path[1]));
        // With images of its own and one folder inside, a lone folder is a class rather than a
        // wrapper.
        let inner: BTreeSet<&&str> = named.clone().filter_map(|path| path.get(1)).collect();
        let is_class_with_extras = inner.len() == 1 && named.clone().any(|path| path.len() == 1);
        if is_one_class || is_class_with_extras || !named.all(|path| path[0] == first) {
            return;
        }
        paths
            .iter_mut()
            .filter(|path| !path.is_empty())
            .for_each(|path| _ = path.remove(0));
    }
}

/// Removes a last level that tells no classes apart, as in `cat/images/` and `dog/images/`.
fn drop_shared_end(paths: &mut [Vec<&str>]) {
    loop {
        let last_names: BTreeSet<&str> = paths
            .iter()
            .filter(|path| path.len() > 1)
            .map(|path| path[path.len() - 1])
            .collect();
        let (Some(&shared), 1) = (last_names.first(), last_names.len()) else {
            break;
        };
        // This also strips `test/images/`, which has no class at all.
        paths
            .iter_mut()
            .filter(|path| path.last() == Some(&shared))
            .for_each(|path| path.truncate(path.len() - 1));
    }
    if paths
        .iter()
        .all(|path| path.iter().all(|name| is_container(name)))
    {
        paths.iter_mut().for_each(Vec::clear);
    }
}

fn is_container(name: &str) -> bool {
    CONTAINER_NAMES
        .iter()
        .any(|container| name.eq_ignore_ascii_case(container))
}

/// A folder that holds images itself is a class, and the folders inside it belong to that class.
fn merge_subfolders<'a>(paths: &'a [Vec<&'a str>]) -> Vec<&'a [&'a str]> {
    let with_images: BTreeSet<&[&str]> = paths.iter().map(Vec::as_slice).collect();
    let outermost = |path: &'a Vec<&'a str>| {
        (1..path.len())
            .map(|len| &path[..len])
            .find(|start| with_images.contains(start))
            .unwrap_or(path)
    };
    paths.iter().map(outermost).collect()
}
