//! Which levels of a tree of folders are splits, which are classes, and which mean nothing.

use std::collections::BTreeSet;

use super::split_folders;
use crate::data::Split;

/// Folder names that say what the files are rather than what they show.
const CONTAINER_NAMES: [&str; 4] = ["images", "image", "imgs", "img"];

#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// Whether names such as `seg_train` may be splits, beside the plain `train`.
    pub(super) guess_splits: bool,
    pub(super) innermost_is_group: bool,
}

/// For each folder that holds images: its split, and its class and group or empty names.
pub(super) struct FolderLayout {
    pub(super) splits: Vec<Option<Split>>,
    pub(super) classes: Vec<String>,
    pub(super) groups: Vec<String>,
    /// Whether a class's name has several levels.
    pub(super) is_nested: bool,
    pub(super) description: String,
    pub(super) guesses: Vec<String>,
}

impl FolderLayout {
    /// `folders` are the names that lead from the root to each folder with images, less any that
    /// are known to be groups. `shown` has them all.
    pub(super) fn find(folders: &[Vec<String>], shown: &[Vec<String>], rules: Rules) -> Self {
        let mut paths: Vec<Vec<&str>> = folders
            .iter()
            .map(|names| names.iter().map(String::as_str).collect())
            .collect();
        let (splits, guess) = split_folders::take(&mut paths, rules.guess_splits);
        drop_shared_start(&mut paths);
        drop_shared_end(&mut paths);
        let mut groups = vec![String::new(); paths.len()];
        for (path, group) in paths.iter_mut().zip(&mut groups) {
            if rules.innermost_is_group && path.len() > 1 {
                *group = path.remove(path.len() - 1).to_owned();
            }
        }
        let classes = merge_subfolders(&paths);

        let depth = classes.iter().map(|names| names.len()).max().unwrap_or(0);
        let mut description = match depth {
            0 => "images without class folders".to_owned(),
            1 => "one folder a class".to_owned(),
            _ => "nested folders, of which each innermost is a class".to_owned(),
        };
        let deepest = classes.iter().position(|class| class.len() == depth);
        if let Some(example) = deepest.filter(|_| depth > 0) {
            let [folder, class] = [shown[example].join("/"), classes[example].join("/")];
            description += &format!(" ({folder}/ is '{class}')");
        }
        let present: BTreeSet<&Split> = splits.iter().flatten().collect();
        if !present.is_empty() {
            let names: Vec<String> = present.into_iter().map(Split::to_string).collect();
            description += &format!(", split into {}", names.join(", "));
        }
        Self {
            splits,
            classes: classes.iter().map(|names| names.join("/")).collect(),
            groups,
            is_nested: depth > 1,
            description,
            guesses: guess.into_iter().collect(),
        }
    }

    pub(super) fn has_several_classes(&self) -> bool {
        let named = self.classes.iter().filter(|class| !class.is_empty());
        named.collect::<BTreeSet<_>>().len() > 1
    }
}

/// Removes folders that wrap everything, as an unpacked archive often has.
fn drop_shared_start(paths: &mut [Vec<&str>]) {
    loop {
        let named = || paths.iter().filter(|path| !path.is_empty());
        let Some(first) = named().find(|path| path.len() > 1).map(|path| path[0]) else {
            return;
        };
        let distinct: BTreeSet<&Vec<&str>> = named().collect();
        let is_one_class =
            distinct.len() == 1 && named().all(|path| path.len() == 2 && is_container(path[1]));
        // With images of its own and one folder inside, a lone folder is a class rather than a
        // wrapper.
        let inner: BTreeSet<&&str> = named().filter_map(|path| path.get(1)).collect();
        let is_class_with_extras = inner.len() == 1 && named().any(|path| path.len() == 1);
        if is_one_class || is_class_with_extras || !named().all(|path| path[0] == first) {
            return;
        }
        for path in paths.iter_mut().filter(|path| !path.is_empty()) {
            path.remove(0);
        }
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
        // `test/images/` has no class at all, but `c/` beside `a/` and `b/c/` is one.
        let is_everywhere = paths
            .iter()
            .all(|path| path.last().is_none_or(|last| *last == shared));
        let is_no_class = is_container(shared) || is_everywhere && paths.len() > 2;
        for path in paths
            .iter_mut()
            .filter(|path| path.len() > 1 || is_no_class)
        {
            path.pop_if(|last| *last == shared);
        }
    }
    if paths
        .iter()
        .all(|path| path.iter().all(|name| is_container(name)))
    {
        paths.fill(Vec::new());
    }
}

pub(super) fn is_container(name: &str) -> bool {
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
