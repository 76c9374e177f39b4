//! Copying images into a folder for each answer.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::file_names::distinct_names;
use crate::base::files::{self, PARTIAL_PREFIX};
use crate::model::{Model, Prediction, Verdict};
use crate::{Error, Monitor, Result};

const UNKNOWN_FOLDER: &str = "unknown";

/// Copies images into a folder for each class, and `unknown` for unknowns. It replaces no file, so
/// several may fill the same folders at once.
#[derive(Debug)]
pub struct Sorter<'a> {
    model: &'a Model,
    class_folders: Vec<PathBuf>,
    unknown_folder: PathBuf,
    /// For each name that several files share, since a camera may use one name all day.
    taken: HashMap<PathBuf, Taken>,
}

/// The files of one name that were met so far, so that none needs to be read again.
#[derive(Debug, Default)]
struct Taken {
    count: usize,
    /// The number of each, by a hash of its content.
    numbers: HashMap<u64, usize>,
}

impl<'a> Sorter<'a> {
    /// Makes `folder`, and checks that it can be written. The monitor hears of each class whose
    /// folder cannot have its name.
    pub fn new(model: &'a Model, folder: impl AsRef<Path>, monitor: &dyn Monitor) -> Result<Self> {
        let folder = folder.as_ref();
        if folder.is_file() {
            return Err(Error::exists(folder, "is a file; name a folder"));
        }
        partial_copy(&[], folder).map_err(|cause| Error::io(folder, cause))?;

        let mut wanted = vec![UNKNOWN_FOLDER];
        wanted.extend(model.classes().iter().map(String::as_str));
        let mut class_folders = Vec::new();
        for (class, name) in wanted.iter().zip(distinct_names(&wanted)).skip(1) {
            let path = folder.join(&name);
            if name != *class {
                monitor.note(format!("the class {class:?} goes to {}", path.display()));
            }
            class_folders.push(path);
        }
        Ok(Self {
            model,
            class_folders,
            unknown_folder: folder.join(UNKNOWN_FOLDER),
            taken: HashMap::new(),
        })
    }

    /// Copies a file to the folder of its [verdict](Model::verdict), and returns the copy's path.
    ///
    /// If another file has its name, the copy gets a number, as in `part-2.png`. If that file has
    /// the same content, it is the copy.
    pub fn copy(&mut self, file: impl AsRef<Path>, prediction: &Prediction) -> Result<PathBuf> {
        let file = file.as_ref();
        let content = files::read(file)?;
        let folder = match self.model.verdict(prediction) {
            Verdict::Unknown => &self.unknown_folder,
            Verdict::Class(class) => self.class_folders.get(class).ok_or_else(|| {
                Error::file(file, "its prediction is from a model with other classes")
            })?,
        };
        let wanted = folder.join(file.file_name().unwrap_or_default());
        let mut taken = self.taken.remove(&wanted).unwrap_or_default();
        let copy = taken.place(&content, &wanted);
        if taken.count > 1 {
            self.taken.insert(wanted.clone(), taken);
        }
        copy.map_err(|cause| Error::io(&wanted, cause))
    }
}

impl Taken {
    /// Gives `content` the first free name, unless it finds it already there.
    fn place(&mut self, content: &[u8], wanted: &Path) -> io::Result<PathBuf> {
        let hash = |content: &[u8]| BuildHasherDefault::<DefaultHasher>::new().hash_one(content);
        let met = self.numbers.get(&hash(content));
        let met = met.map(|&number| numbered(wanted, number));
        if let Some(path) = met.filter(|path| content_of(path).is_some_and(|it| it == content)) {
            return Ok(path);
        }
        let mut partial = partial_copy(content, files::folder_of(wanted))?;
        loop {
            self.count += 1;
            let path = numbered(wanted, self.count);
            let Err(failure) = partial.persist_noclobber(&path) else {
                self.numbers.insert(hash(content), self.count);
                return Ok(path);
            };
            if failure.error.kind() != io::ErrorKind::AlreadyExists {
                return Err(failure.error);
            }
            partial = failure.path;
            if let Some(found) = content_of(&path) {
                self.numbers.insert(hash(&found), self.count);
                if found == content {
                    return Ok(path);
                }
            }
        }
    }
}

/// A hidden file in `folder`, whole and on the disk. Dropping it removes it.
fn partial_copy(content: &[u8], folder: &Path) -> io::Result<tempfile::TempPath> {
    fs::create_dir_all(folder)?;
    // `File::create_new` keeps the user's umask, where a temporary file would be private.
    let mut file = tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .make_in(folder, |name| File::create_new(name))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file.into_temp_path())
}

/// A link is no copy: it may lead to the original, which the user then deletes.
fn content_of(path: &Path) -> Option<Vec<u8>> {
    let is_file = path.symlink_metadata().ok()?.is_file();
    is_file.then(|| fs::read(path).ok())?
}

/// `part.png`, `part-2.png` and so on.
fn numbered(path: &Path, number: usize) -> PathBuf {
    if number == 1 {
        return path.into();
    }
    let mut name = OsString::from(path.file_stem().unwrap_or_default());
    name.push(format!("-{number}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
