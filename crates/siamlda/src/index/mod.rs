//! Descriptors to search, with their names and the model that made them. `docs/formats.md`
//! describes the file.

mod texts;

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::{Deserialize, Serialize};

use self::texts::Texts;
use crate::base::error::ensure;
use crate::base::files;
use crate::base::tensor_file::{self, Format, Reader, Writer};
use crate::data::Dataset;
use crate::model::{Embedder, Model, Space, StoredBackbone};
use crate::net::Runtime;
use crate::stats::neighbours::{Gallery, Neighbour};
use crate::{Error, ErrorKind, Result};

/// An index of a model is written in version 1, which every release reads. Version 2 may hold a
/// backbone instead.
const FORMAT: Format = Format {
    kind: "index",
    version: 2,
};
/// The scan numbers rows with 32 bits.
const MOST_ROWS: usize = u32::MAX as usize;

#[derive(Serialize, Deserialize)]
struct Header {
    space: Space,
    count: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backbone: Option<StoredBackbone>,
}

/// Images that can be searched by their descriptors. The search is exact.
///
/// A plain `Index` has a trained [`Model`]. An `Index<Embedder>` has a model or a backbone.
#[derive(Clone)]
pub struct Index<Source = Model> {
    embedder: Embedder,
    source: PhantomData<fn() -> Source>,
    gallery: Gallery,
    names: Texts,
    /// Empty for a row without one.
    labels: Texts,
}

impl Index<Model> {
    /// An empty index, which keeps its own copy of the model.
    pub fn new(model: &Model, space: Space) -> Self {
        Self::empty(Embedder::from_model(model, space))
    }

    /// The model that describes the images and the queries.
    pub fn model(&self) -> &Model {
        let model = self.embedder.model();
        model.expect("every way to make this type checks for a model")
    }

    /// Reads an index file that has a model.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        tensor_file::load(path.as_ref(), Self::from_bytes)
    }

    /// Reads the content of an index file that has a model.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let index = Self::parse(bytes)?;
        ensure!(
            index.embedder.model().is_some(),
            "has a backbone and no trained model; use the command `search`, or in Rust \
             `Index::load_any`"
        );
        Ok(index)
    }
}

impl Index<Embedder> {
    /// An empty index, which keeps its own copy of the embedder.
    pub fn with_embedder(embedder: &Embedder) -> Self {
        Self::empty(embedder.clone())
    }

    /// Reads an index file that has a model or a backbone.
    pub fn load_any(path: impl AsRef<Path>) -> Result<Self> {
        tensor_file::load(path.as_ref(), Self::parse)
    }

    /// Reads the content of an index file that has a model or a backbone.
    pub fn from_bytes_any(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes)
    }
}

impl<Source> Index<Source> {
    fn empty(embedder: Embedder) -> Self {
        Self {
            gallery: Gallery::new(&[], embedder.dim()),
            embedder,
            source: PhantomData,
            names: Texts::default(),
            labels: Texts::default(),
        }
    }

    /// What describes the images and the queries.
    pub fn embedder(&self) -> &Embedder {
        &self.embedder
    }

    /// The space of the descriptors.
    pub fn space(&self) -> Space {
        self.embedder.space()
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.gallery.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The path or name of a row's image, if there is such a row.
    pub fn name(&self, index: usize) -> Option<&str> {
        self.names.get(index)
    }

    /// The label of a row's image, if it had one.
    pub fn label(&self, index: usize) -> Option<&str> {
        self.labels.get(index).filter(|label| !label.is_empty())
    }

    /// Adds a row for each image, after the present ones. If it fails, nothing is added.
    pub fn add(&mut self, data: &Dataset, runtime: &Runtime) -> Result<()> {
        let descriptors = self.embedder.embed(data, runtime)?;
        self.append(descriptors.values(), runtime)?;
        for index in 0..data.len() {
            let label = data.label(index).map_or("", |label| &data.classes()[label]);
            self.names.push(&data.name(index));
            self.labels.push(label);
        }
        Ok(())
    }

    /// Adds descriptors that the model gave earlier, one after another. They are named
    /// `descriptors#ROW`.
    pub fn add_descriptors(&mut self, descriptors: &[f32], runtime: &Runtime) -> Result<()> {
        let first = self.len();
        self.append(descriptors, runtime)?;
        for row in first..self.len() {
            self.names.push(&format!("descriptors#{row}"));
            self.labels.push("");
        }
        Ok(())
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

    /// Writes the index file. An old file at `path` stays whole until the new one is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write(path.as_ref(), self.to_bytes()?)
    }

    /// The content of the index file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let model = self.embedder.model().map(Model::to_bytes).transpose()?;
        let (backbone, onnx) = self.embedder.stored_backbone().unzip();
        let descriptors = self.gallery.descriptors();
        let mut file = Writer::default();
        if let Some(model) = &model {
            file.add("model", &[model.len()], model);
        }
        if let Some(onnx) = onnx {
            file.add("backbone.onnx", &[onnx.len()], onnx);
        }
        file.add(
            "descriptors",
            &[self.len(), self.gallery.dim()],
            &descriptors,
        );
        self.names.write(&mut file, ["names.text", "names.ends"]);
        self.labels.write(&mut file, ["labels.text", "labels.ends"]);
        let version = if backbone.is_some() { 2 } else { 1 };
        let header = Header {
            space: self.space(),
            count: self.len(),
            backbone,
        };
        file.finish(Format { version, ..FORMAT }, &header)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes).map_err(|error| error.or_kind(ErrorKind::Damaged))
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        let (file, header): (_, Header) = Reader::open(bytes, FORMAT)?;
        let embedder = match header.backbone {
            Some(stored) => {
                Embedder::from_stored_backbone(stored, file.bytes::<u8>("backbone.onnx", None)?)?
            }
            None => {
                let model = Model::from_bytes(file.bytes::<u8>("model", None)?)
                    .map_err(|error| error.about("its model"))?;
                Embedder::from_model(&model, header.space)
            }
        };
        let count = header.count;
        ensure!(
            count <= MOST_ROWS,
            "has {count} rows, and the limit is {MOST_ROWS}"
        );
        let dim = embedder.dim();
        Ok(Self {
            gallery: Gallery::new(&file.finite("descriptors", &[count, dim])?, dim),
            names: Texts::read(&file, ["names.text", "names.ends"], count)?,
            labels: Texts::read(&file, ["labels.text", "labels.ends"], count)?,
            embedder,
            source: PhantomData,
        })
    }

    fn append(&mut self, descriptors: &[f32], runtime: &Runtime) -> Result<()> {
        self.check(descriptors)?;
        let rows = self.len() + descriptors.len() / self.gallery.dim();
        ensure!(
            rows <= MOST_ROWS,
            "an index holds at most {MOST_ROWS} rows; start another"
        );
        runtime.install(|| self.gallery.append(descriptors));
        Ok(())
    }

    fn check(&self, descriptors: &[f32]) -> Result<()> {
        let count = descriptors.len();
        let dim = self.gallery.dim();
        ensure!(
            count.is_multiple_of(dim),
            "{count} values do not divide into descriptors of {dim}"
        );
        match descriptors.iter().position(|value| !value.is_finite()) {
            None => Ok(()),
            Some(at) => Err(Error::invalid(format_args!(
                "descriptor {} holds a number that is not finite",
                at / dim
            ))),
        }
    }
}

impl<Source> fmt::Debug for Index<Source> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Index({} rows of {} numbers, {} space)",
            self.len(),
            self.gallery.dim(),
            self.space()
        )
    }
}
