//! Descriptors to search, with their names and the network that made them. `docs/formats.md`
//! describes the file.

mod rows;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use self::rows::{Row, label_by_folder, packed, real_path, unpacked};
use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{self, Format, Reader, Writer};
use crate::data::{Dataset, Image};
use crate::model::{Embedder, Model, Space, StoredBackbone, fingerprints};
use crate::net::Runtime;
use crate::stats::neighbours::{Gallery, Neighbour};
use crate::{ErrorKind, Result};

const FORMAT: Format = Format {
    kind: "index",
    version: 3,
};
/// The scan numbers rows with 32 bits.
const MOST_ROWS: usize = u32::MAX as usize;
/// A search for distinct classes holds the neighbours of this many queries at a time.
const QUERIES_AT_ONCE: usize = 64;

#[derive(Serialize, Deserialize)]
struct Header {
    space: Space,
    count: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backbone: Option<StoredBackbone>,
    /// Whether the file has real paths and fingerprints, as it does from version 3 on.
    #[serde(default)]
    identifies_images: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    label_type: Option<String>,
}

/// Images that can be searched by their descriptors. The search is exact.
#[derive(Clone)]
pub struct Index {
    /// The NumPy type in which Python gives the labels back, unless that is text.
    pub label_type: Option<String>,
    embedder: Embedder,
    gallery: Gallery,
    rows: Vec<Row>,
}

impl Index {
    /// An empty index, which keeps its own copy of the model. `model.space(Task::Pairs)` is the
    /// space that suits a search.
    pub fn new(model: &Model, space: Space) -> Self {
        Self::with_embedder(&Embedder::from_model(model, space))
    }

    /// An empty index of a model or a backbone.
    pub fn with_embedder(embedder: &Embedder) -> Self {
        Self {
            gallery: Gallery::new(&[], embedder.dim()),
            embedder: embedder.clone(),
            rows: Vec::new(),
            label_type: embedder.model().and_then(|model| model.info().label_type),
        }
    }

    /// What describes the images and the queries.
    pub fn embedder(&self) -> &Embedder {
        &self.embedder
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The path or name of a row's image, if there is such a row.
    pub fn name(&self, index: usize) -> Option<&str> {
        Some(&self.rows.get(index)?.name)
    }

    /// The label of a row's image, if it had one.
    pub fn label(&self, index: usize) -> Option<&str> {
        Some(self.rows.get(index)?.label.as_str()).filter(|label| !label.is_empty())
    }

    /// A row's image, if its file is still there and unchanged.
    pub(crate) fn image(&self, index: usize) -> Option<Image> {
        let row = &self.rows[index];
        let is_unchanged = |image: &Image| [0, image.fingerprint()].contains(&row.fingerprint);
        let files = [&row.real_path, &row.name].into_iter();
        files
            .filter_map(|file| Image::open(file).ok())
            .find(is_unchanged)
    }

    /// Adds a row for each image, after the present ones. If it fails, nothing is added.
    pub fn add(&mut self, data: &Dataset, runtime: &Runtime) -> Result<()> {
        let rows = Row::of(data, fingerprints(data, runtime)?);
        self.append(self.embedder.embed(data, runtime)?.values(), rows, runtime)
    }

    /// As [`Index::add`], but a file has one row however its path is spelled. If its content or its
    /// label has changed, so does that row. Images from a class's own folder get that label.
    pub fn update(&mut self, data: &Dataset, runtime: &Runtime) -> Result<()> {
        let mut given = Row::of(data, fingerprints(data, runtime)?);
        let classes = self.embedder.model().map_or(&[][..], Model::classes);
        for row in self.rows.iter_mut().filter(|row| row.fingerprint == 0) {
            row.real_path = real_path(&row.name);
        }
        label_by_folder(&mut given, &self.rows, classes);

        // After a folder has moved, a file is still known by its name and content.
        let mut by_content = HashMap::new();
        let mut by_path = HashMap::new();
        for (place, row) in self.rows.iter().enumerate() {
            by_content.insert((row.name.clone(), row.fingerprint), place);
            by_path.insert(row.real_path.clone(), place);
        }
        let mut rows = self.rows.clone();
        let mut places = Vec::new();
        let mut to_describe = Vec::new();
        for (index, mut row) in given.into_iter().enumerate() {
            let same_file = by_path
                .get(&row.real_path)
                .filter(|_| !row.real_path.is_empty());
            let present = same_file.or(by_content.get(&(row.name.clone(), row.fingerprint)));
            let place = present.copied().unwrap_or(rows.len());
            by_path.insert(row.real_path.clone(), place);
            rows.resize_with(rows.len().max(place + 1), Row::default);
            if rows[place].fingerprint != row.fingerprint {
                places.push(place);
                to_describe.push(index);
            }
            if row.label.is_empty() {
                row.label.clone_from(&rows[place].label);
            }
            rows[place] = row;
        }
        check_count(rows.len())?;
        let descriptors = self.embedder.embed(&data.subset(&to_describe), runtime)?;
        for (&place, descriptor) in places.iter().zip(descriptors.rows()) {
            self.gallery.set(place, descriptor);
        }
        self.rows = rows;
        if let present @ 1.. = data.len() - places.len() {
            let note = format!("left out {present} images that are in the index as they are");
            runtime.monitor().note(note);
        }
        Ok(())
    }

    /// Adds descriptors that the model gave earlier, one after another. They are named
    /// `descriptors#ROW`.
    pub fn add_descriptors(&mut self, descriptors: &[f32], runtime: &Runtime) -> Result<()> {
        let row = |place| Row {
            name: format!("descriptors#{place}"),
            ..Row::default()
        };
        let places = (self.len()..).take(descriptors.len() / self.gallery.dim());
        self.append(descriptors, places.map(row).collect(), runtime)
    }

    /// The `k` nearest rows for each image, nearest first, or all if there are fewer. Ties go to
    /// the earlier row.
    pub fn search(
        &self,
        queries: &Dataset,
        k: usize,
        runtime: &Runtime,
    ) -> Result<Vec<Vec<Neighbour>>> {
        let descriptors = self.embedder.embed(queries, runtime)?;
        self.search_descriptors(descriptors.values(), k, runtime)
    }

    /// As [`Index::search`], but the nearest row of each of the `k` nearest classes. A row without
    /// a label is a class of its own.
    pub fn search_distinct(
        &self,
        queries: &Dataset,
        k: usize,
        runtime: &Runtime,
    ) -> Result<Vec<Vec<Neighbour>>> {
        let class = |row: usize| self.label(row).ok_or(row);
        let k = k.min((0..self.len()).map(class).collect::<HashSet<_>>().len());
        let first_of_each_class = |_, neighbours: &[Neighbour]| {
            let mut met = HashSet::new();
            let firsts = neighbours.iter().filter(|row| met.insert(class(row.index)));
            Some(Vec::from_iter(firsts.take(k).copied())).filter(|firsts| firsts.len() == k)
        };
        let descriptors = self.embedder.embed(queries, runtime)?;
        let parts = descriptors
            .values()
            .chunks(QUERIES_AT_ONCE * self.gallery.dim());
        let search = |part| self.gallery.nearest_until(part, 8 * k, first_of_each_class);
        Ok(runtime.install(|| parts.flat_map(search).collect()))
    }

    /// As [`Index::search`], for descriptors that lie one after another.
    pub fn search_descriptors(
        &self,
        queries: &[f32],
        k: usize,
        runtime: &Runtime,
    ) -> Result<Vec<Vec<Neighbour>>> {
        self.check(queries)?;
        Ok(runtime.install(|| self.gallery.nearest(queries, k)))
    }

    fn append(&mut self, descriptors: &[f32], rows: Vec<Row>, runtime: &Runtime) -> Result<()> {
        self.check(descriptors)?;
        check_count(self.len() + rows.len())?;
        runtime.install(|| self.gallery.append(descriptors));
        self.rows.extend(rows);
        Ok(())
    }

    fn check(&self, descriptors: &[f32]) -> Result<()> {
        let dim = self.gallery.dim();
        let are_finite = descriptors.iter().all(|value| value.is_finite());
        ensure!(
            are_finite && descriptors.len().is_multiple_of(dim),
            "each descriptor must be {dim} finite numbers"
        );
        Ok(())
    }

    /// Reads an index file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        tensor_file::load(path.as_ref(), Self::from_bytes)
    }

    /// Writes the index file. An old file at `path` stays whole until the new one is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), self.to_bytes()?)
    }

    /// The content of the index file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let model = self.embedder.model().map(Model::to_bytes).transpose()?;
        let descriptors = self.gallery.descriptors();
        let rows = || self.rows.iter();
        let fingerprints: Vec<u64> = rows().map(|row| row.fingerprint).collect();
        let columns = [
            ("names", packed(rows().map(|row| &row.name))),
            ("labels", packed(rows().map(|row| &row.label))),
            ("real_paths", packed(rows().map(|row| &row.real_path))),
        ];
        let count = self.len();
        let mut file = Writer::default();
        if let Some(model) = &model {
            file.add("model", &[model.len()], model);
        }
        let backbone = self.embedder.write_backbone(&mut file);
        file.add("descriptors", &[count, self.gallery.dim()], &descriptors);
        file.add("fingerprints", &[count], &fingerprints);
        for (column, (text, ends)) in &columns {
            file.add(&format!("{column}.text"), &[text.len()], text.as_bytes());
            file.add(&format!("{column}.ends"), &[count], ends);
        }
        let header = Header {
            space: self.embedder.space(),
            count,
            backbone,
            identifies_images: true,
            label_type: self.label_type.clone(),
        };
        file.finish(FORMAT, &header)
    }

    /// Reads the content of an index file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes).map_err(|error| error.or_kind(ErrorKind::Damaged))
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        let (file, header): (_, Header) = Reader::open(bytes, FORMAT)?;
        let embedder = match header.backbone {
            Some(stored) => Embedder::read_backbone(stored, &file)?,
            None => {
                let model = Model::from_bytes(file.bytes::<u8>("model", None)?)
                    .map_err(|error| error.about("its model"))?;
                Embedder::from_model(&model, header.space)
            }
        };
        let count = header.count;
        check_count(count)?;
        let names = unpacked(&file, "names", count)?;
        let mut rows = vec![Row::default(); count];
        let labels = unpacked(&file, "labels", count)?;
        for (row, texts) in rows.iter_mut().zip(names.into_iter().zip(labels)) {
            (row.name, row.label) = texts;
        }
        if header.identifies_images {
            let fingerprints = file.values::<u64>("fingerprints", Some(&[count]))?;
            let paths = unpacked(&file, "real_paths", count)?;
            for (row, identity) in rows.iter_mut().zip(paths.into_iter().zip(fingerprints)) {
                (row.real_path, row.fingerprint) = identity;
            }
        }
        let dim = embedder.dim();
        Ok(Self {
            gallery: Gallery::new(&file.finite("descriptors", &[count, dim])?, dim),
            label_type: header.label_type.or(file.noted_label_type()),
            embedder,
            rows,
        })
    }
}

fn check_count(rows: usize) -> Result<()> {
    ensure!(rows <= MOST_ROWS, "an index holds at most {MOST_ROWS} rows");
    Ok(())
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Index({} rows, {:?})", self.len(), self.embedder)
    }
}
