//! The environment variables that downloads obey.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

/// A copy of the variables, so that tests can set them without touching the process's own.
pub(super) struct Environment(HashMap<OsString, OsString>);

impl Environment {
    pub(super) fn of_process() -> Self {
        // Windows ignores the case of names.
        let spell = |name: OsString| match cfg!(windows) {
            true => name.to_ascii_uppercase(),
            false => name,
        };
        Self::new(env::vars_os().map(|(name, value)| (spell(name), value)))
    }

    /// A variable that is empty counts as not set.
    pub(super) fn new<T: Into<OsString>>(variables: impl IntoIterator<Item = (T, T)>) -> Self {
        let mut variables: HashMap<OsString, OsString> = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        variables.retain(|_, value| !value.is_empty());
        Self(variables)
    }

    /// Without the space around it, such as the line end of a token that was read from a file.
    pub(super) fn text(&self, name: &str) -> Option<String> {
        let value = self.0.get(&OsString::from(name))?.to_string_lossy();
        let value = value.trim();
        (!value.is_empty()).then(|| value.into())
    }

    pub(super) fn path(&self, name: &str) -> Option<PathBuf> {
        self.0.get(&OsString::from(name)).map(PathBuf::from)
    }
}
