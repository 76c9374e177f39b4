//! `config.toml`: reading it, whichever release wrote it, and writing it with its version.
//!
//! A recorded config has every setting, so new defaults cannot change its run. Where a release
//! lacked a key, [`migrate`] supplies what that release did.

use std::path::Path;

use toml::{Table, Value};

use super::Settings;
use crate::base::error::ensure;
use crate::base::files;
use crate::{Error, ErrorKind, Result};

/// Versions 1 and 2 did not write their number, and are known by their keys.
const VERSION: i64 = 3;
/// Every record of version 1 has all of these keys.
const KEYS_OF_VERSION_1: &str = "arch dim loss optimizer epochs batch_size classes_per_batch lr \
    weight_decay dropout augment mirror_view average seed checkpoint_seconds network";

impl Settings {
    /// Reads a TOML file, such as a run's `config.toml`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_table(read_table(path)?).map_err(|error| error.about(path.display()))
    }

    pub(crate) fn from_toml(text: &str) -> Result<Self> {
        Self::from_table(text.parse().map_err(refused)?)
    }

    pub(crate) fn from_table(mut table: Table) -> Result<Self> {
        migrate(&mut table)?;
        table.try_into().map_err(refused)
    }

    /// The text of a run's own `config.toml`.
    pub(crate) fn to_record(&self) -> String {
        format!("version = {VERSION}\n{}", self.to_toml())
    }
}

pub(crate) fn read_table(path: &Path) -> Result<Table> {
    let table = files::read_text(path)?.parse();
    table.map_err(|cause| refused(cause).about(path.display()))
}

/// Whether a run wrote the file, and not a user.
pub(crate) fn is_a_record(path: &Path) -> bool {
    read_table(path).is_ok_and(|table| version_of(&table).is_some())
}

fn refused(cause: toml::de::Error) -> Error {
    Error::new(ErrorKind::Setting, cause.to_string().trim_end()).caused_by(cause)
}

/// `None` for settings that a user wrote.
fn version_of(table: &Table) -> Option<Value> {
    let has_all = |keys: &str| keys.split(' ').all(|key| table.contains_key(key));
    if let Some(version) = table.get("version") {
        Some(version.clone())
    } else if has_all("held_out_units seed checkpoint_seconds") {
        Some(2.into())
    } else if has_all(KEYS_OF_VERSION_1) && !has_all("features_shrinkage") {
        Some(1.into())
    } else {
        None
    }
}

/// Brings a config of any version to today's keys.
fn migrate(table: &mut Table) -> Result<()> {
    let version = version_of(table).map_or(Some(VERSION), |version| version.as_integer());
    ensure!(
        version.is_some_and(|version| (1..=VERSION).contains(&version)),
        TooNew: "has a version other than 1 to {VERSION}; upgrade siamlda"
    );
    table.remove("version");
    if version == Some(1) {
        table.entry("softmax_weight").or_insert(0.0.into());
        if table.contains_key("backbone") {
            table.entry("several_depths").or_insert(false.into());
        }
    }
    // Version 2 had this switch, which changed the unit of distances and no decision.
    table.remove("held_out_units");
    let candidates = table.get_mut("candidates").and_then(Value::as_array_mut);
    for candidate in candidates.into_iter().flatten() {
        if let Some(candidate) = candidate.as_table_mut() {
            candidate.remove("held_out_units");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_record_of_version_1_gets_that_versions_loss() {
        let record = include_str!("../fixtures/stopped-run-v1/config.toml");
        let weight = |text: &str| Settings::from_toml(text).unwrap().softmax_weight;
        assert_eq!(weight(record), Some(0.0));
        assert_eq!(weight(&format!("version = 3\n{record}")), None);
        let by_hand = "seed = 1\ncheckpoint_seconds = 60\n[network]\nconv = [{ channels = 4 }]";
        assert_eq!(weight(by_hand), None);
    }

    #[test]
    fn a_later_version_is_refused() {
        let error = Settings::from_toml("version = 4\nnew_key = 1").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooNew);
    }
}
