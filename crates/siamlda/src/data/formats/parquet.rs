//! Parquet in Hugging Face's layout: a column of encoded images, and class names in the metadata.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use ::parquet::basic::Type;
use ::parquet::errors::ParquetError;
use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::record::Field;
use ::parquet::schema::types::{self, ColumnDescPtr};
use serde_json::Value;

use super::shard_splits::split_of;
use crate::base::error::ensure;
use crate::data::classes::{Labels, without_float_spelling};
use crate::data::image::{Image, catch_panic};
use crate::data::limits::check_count;
use crate::data::names::{bytes_as_text, examples};
use crate::data::source::Source;
use crate::data::store::{Store, damaged_by};
use crate::data::{Dataset, Split};
use crate::{Error, Result};

const IMAGE_COLUMNS: [&str; 2] = ["image", "img"];
const LABEL_COLUMNS: [&str; 5] = ["label", "labels", "class", "fine_label", "category"];
const ROWS_AT_ONCE: usize = 256;

type ParquetFile = SerializedFileReader<File>;

pub(super) fn open(shards: &[PathBuf], label_column: Option<&str>) -> Result<Dataset> {
    let unpacked = Arc::new(RwLock::new(Store::for_unpacking()?));
    let mut shards: Vec<&PathBuf> = shards.iter().collect();
    shards.sort_by_key(|path| split_of(path));
    let open = |path: &&PathBuf| {
        let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
        catch_panic(|| open_shard(path, file, label_column, unpacked.clone()))
            .map_err(|error| error.about(path.display()))
    };
    Ok(Dataset::concat(
        &shards.iter().map(open).collect::<Result<Vec<_>>>()?,
    ))
}

fn open_shard(
    path: &Path,
    file: File,
    label_column: Option<&str>,
    unpacked: Arc<RwLock<Store>>,
) -> Result<Dataset> {
    let reader = ParquetFile::new(file).map_err(damaged_by)?;
    let columns = columns(&reader);
    let mut groups = Vec::new();
    let mut count = 0;
    for group in reader.metadata().row_groups() {
        let rows = check_count(u64::try_from(group.num_rows()).map_err(damaged_by)?)?;
        groups.push(RowGroup {
            first_row: count,
            rows,
            spans: OnceLock::new(),
        });
        count = check_count((count + rows) as u64)?;
    }
    let shard = Shard {
        path: path.to_owned(),
        column: image_column(columns)?,
        groups,
        count,
        unpacked,
    };
    let mut data = Dataset::from_source(shard).with_splits(|_| split_of(path));

    let features = features(&reader);
    let named = |name: &str| {
        columns
            .iter()
            .position(|column| is_flat(column) && column.path().parts() == [name])
    };
    let labels_at = match label_column {
        Some(name) => Some(named(name).ok_or_else(|| {
            let names = column_names(columns);
            Error::invalid(format_args!(
                "has no column '{name}' for `label_column=`, only {names}"
            ))
        })?),
        None => LABEL_COLUMNS
            .into_iter()
            .chain(only_class_label(&features))
            .find_map(named),
    };
    if let Some(column) = labels_at {
        let cells = read_as_text(&reader, column)?;
        data = data.labelled(labels(&cells, &features[columns[column].name()])?)?;
    }
    if let Some(column) = named("group") {
        data = data.with_groups(&read_as_text(&reader, column)?)?;
    }
    if let (Some(column), None) = (named("split"), split_of(path)) {
        let splits: Vec<Split> = read_as_text(&reader, column)?
            .iter()
            .map(|word| word.parse())
            .collect::<Result<_>>()?;
        data = data.with_splits(|row| splits.get(row).copied());
    }
    Ok(data)
}

fn columns(reader: &ParquetFile) -> &[ColumnDescPtr] {
    reader.metadata().file_metadata().schema_descr().columns()
}

fn column_names(columns: &[ColumnDescPtr]) -> String {
    let names: Vec<String> = columns
        .iter()
        .map(|column| column.path().string())
        .collect();
    examples(&names)
}

fn is_flat(column: &ColumnDescPtr) -> bool {
    column.max_rep_level() == 0
}

/// The `bytes` of an image struct, or a plain binary column with the usual name.
fn image_column(columns: &[ColumnDescPtr]) -> Result<usize> {
    let has_usual_name =
        |index: &usize| IMAGE_COLUMNS.contains(&columns[*index].path().parts()[0].as_str());
    let holds_images = |index: &usize| {
        let column = &columns[*index];
        let is_plain = column.path().parts().len() == 1 && has_usual_name(index);
        is_flat(column)
            && column.physical_type() == Type::BYTE_ARRAY
            && (is_plain || column.name() == "bytes")
    };
    let candidates: Vec<usize> = (0..columns.len()).filter(holds_images).collect();
    let only = candidates.first().filter(|_| candidates.len() == 1);
    candidates
        .iter()
        .find(|index| has_usual_name(index))
        .or(only)
        .copied()
        .ok_or_else(|| {
            Error::invalid(format_args!(
                "needs a column of encoded images named 'image', but has {}",
                column_names(columns)
            ))
        })
}

/// What the `datasets` library noted about each column, or null.
fn features(reader: &ParquetFile) -> Value {
    let entries = reader.metadata().file_metadata().key_value_metadata();
    let entry = entries.and_then(|all| all.iter().find(|entry| entry.key == "huggingface"));
    let text = entry.and_then(|entry| entry.value.as_deref()).unwrap_or("");
    let notes: Value = serde_json::from_str(text).unwrap_or_default();
    notes["info"]["features"].clone()
}

/// The column that has class names, if there is just one.
fn only_class_label(features: &Value) -> Option<&str> {
    let columns = features.as_object()?.iter();
    let mut class_labels = columns.filter(|(_, feature)| feature["names"].is_array());
    let (name, _) = class_labels.next()?;
    class_labels.next().is_none().then_some(name)
}

fn labels(cells: &[String], feature: &Value) -> Result<Labels> {
    let cells = without_float_spelling(&Vec::from_iter(cells.iter().map(String::as_str)));
    let Some(names) = feature["names"].as_array() else {
        return Labels::from_names(cells);
    };
    let names: Vec<String> = names
        .iter()
        .map(|name| name.as_str().map_or_else(|| name.to_string(), String::from))
        .collect();
    // A hidden test set has the label -1.
    let is_missing = |cell: &str| cell.is_empty() || cell == "-1";
    let numbers: Option<Vec<i64>> = cells
        .iter()
        .map(|cell| {
            if is_missing(cell) {
                Some(0)
            } else {
                cell.parse().ok()
            }
        })
        .collect();
    let Some(numbers) = numbers else {
        return Labels::from_names(cells);
    };
    let mut labels = Labels::from_numbers(&numbers, 0, &names)?;
    for (label, cell) in labels.rows.iter_mut().zip(&cells) {
        if is_missing(cell) {
            *label = None;
        }
    }
    Ok(labels)
}

/// Every row of a small column, with null as empty text.
fn read_as_text(reader: &ParquetFile, column: usize) -> Result<Vec<String>> {
    let mut cells = Vec::new();
    for group in 0..reader.num_row_groups() {
        for_each_value(reader, group, column, |value| {
            cells.push(match value {
                Field::Null => String::new(),
                Field::Str(text) => text.clone(),
                Field::Bytes(text) => bytes_as_text(text.data()),
                // pandas makes floats of integers once one is missing.
                Field::Float(number) => number.to_string(),
                Field::Double(number) => number.to_string(),
                other => other.to_string(),
            });
            check_count(cells.len() as u64).map(drop)
        })?;
    }
    Ok(cells)
}

/// Visits each row of a row group, in a column without lists.
fn for_each_value(
    reader: &ParquetFile,
    group: usize,
    column: usize,
    mut visit: impl FnMut(&Field) -> Result<()>,
) -> Result<()> {
    let unreadable = |cause: ParquetError| {
        let cure = "write it again, with Snappy, Zstandard or gzip";
        Error::invalid(format_args!("cannot be read ({cause}); {cure}")).caused_by(cause)
    };
    let schema = reader.metadata().file_metadata().schema_descr();
    let projection = types::Type::group_type_builder(schema.name())
        .with_fields(vec![schema.get_column_root_ptr(column)])
        .build()
        .map_err(unreadable)?;
    let group = reader.get_row_group(group).map_err(unreadable)?;
    let rows = group.get_row_iter(Some(projection)).map_err(unreadable)?;
    for row in rows.with_batch_size(ROWS_AT_ONCE) {
        let mut value = &Field::Group(row.map_err(unreadable)?);
        // An image's bytes lie within a struct, which may itself be null.
        for name in columns(reader)[column].path().parts() {
            let Field::Group(members) = value else { break };
            let member = members.get_column_iter().find(|(own, _)| *own == name);
            value = member.map_or(&Field::Null, |(_, member)| member);
        }
        visit(value)?;
    }
    Ok(())
}

/// The offset and length of an image's file in the store, unless the row is null.
type Span = Option<(u64, usize)>;

struct RowGroup {
    first_row: usize,
    rows: usize,
    spans: OnceLock<Result<Vec<Span>>>,
}

/// Compressed pages cannot be read by offset, so a row group's images are copied to a store when
/// one is first needed.
struct Shard {
    path: PathBuf,
    column: usize,
    groups: Vec<RowGroup>,
    count: usize,
    unpacked: Arc<RwLock<Store>>,
}

impl Shard {
    fn unpack(&self, group: usize) -> Result<Vec<Span>> {
        // A reader of its own, because clones of one file share a cursor.
        let file = File::open(&self.path).map_err(|cause| Error::io(&self.path, cause))?;
        let reader = ParquetFile::new(file).map_err(damaged_by)?;
        let mut spans = Vec::new();
        for_each_value(&reader, group, self.column, |value| {
            let image = match value {
                Field::Bytes(image) => Some(image),
                _ => None,
            };
            ensure!(
                spans.len() < self.groups[group].rows,
                "has more images than rows; write it again"
            );
            let mut store = self
                .unpacked
                .write()
                .unwrap_or_else(PoisonError::into_inner);
            spans.push(image.map(|image| (store.len(), image.len())));
            image.map_or(Ok(()), |image| store.append(image.data()))
        })?;
        Ok(spans)
    }

    fn encoded(&self, row: usize) -> Result<Vec<u8>> {
        let index = self.groups.partition_point(|group| group.first_row <= row) - 1;
        let group = &self.groups[index];
        let spans = group
            .spans
            .get_or_init(|| catch_panic(|| self.unpack(index)))
            .as_ref()
            .map_err(Error::clone)?;
        let Some(&Some((offset, len))) = spans.get(row - group.first_row) else {
            return Err(Error::invalid(
                "has no image; embed the files' bytes, since a path alone is not followed",
            ));
        };
        let store = self.unpacked.read().unwrap_or_else(PoisonError::into_inner);
        Ok(store.read(offset, len)?.into_owned())
    }
}

impl Source for Shard {
    fn len(&self) -> usize {
        self.count
    }

    fn image(&self, row: usize) -> Result<Image> {
        self.encoded(row)
            .and_then(|bytes| Image::decode(&bytes))
            .map_err(|error| error.about(self.name(row)))
    }

    fn name(&self, row: usize) -> String {
        format!("{}#{row}", self.path.display())
    }
}
