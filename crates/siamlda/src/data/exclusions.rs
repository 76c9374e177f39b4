//! The files that the user asked to leave out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::classes::composed;
use super::names::{as_text, below, counted};
use super::remarks::{ProblemKind, Remarks};
use crate::{Error, Result};

/// Glob patterns, each with the files that it has left out.
pub(super) struct Exclusions(Vec<(Pattern, HashSet<PathBuf>)>);

impl Exclusions {
    pub(super) fn new(globs: &[String]) -> Result<Self> {
        let mut patterns = Vec::new();
        for glob in globs {
            let portable = composed(glob).replace(std::path::MAIN_SEPARATOR, "/");
            let plain = portable.trim_start_matches("./").trim_end_matches('/');
            let pattern = Pattern::new(plain).map_err(|cause| {
                let message = format!("`exclude=`: '{glob}' is not a glob pattern: {}", cause.msg);
                Error::invalid(message).caused_by(cause)
            })?;
            patterns.push((pattern, HashSet::new()));
        }
        Ok(Self(patterns))
    }

    /// Whether a pattern matches a file or a folder above it. It may match from any level below
    /// `root`, or the path as it was given.
    pub(super) fn leave_out(&mut self, root: &Path, path: &Path) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let names = below(root, path);
        let mut spellings = Vec::new();
        for end in 1..=names.len() {
            spellings
                .extend((0..end).map(|start| composed(&names[start..end].join("/")).into_owned()));
        }
        let root = format!(
            "{}/",
            as_text(root).trim_start_matches("./").trim_end_matches('/')
        );
        let mut is_excluded = false;
        for (pattern, matched) in &mut self.0 {
            // A wildcard must not match the root's own name, so that has to be spelled out.
            let from_root = pattern.as_str().starts_with(&root);
            let matches = |spelling: &String| {
                pattern.matches(spelling)
                    || from_root && pattern.matches(&format!("{root}{spelling}"))
            };
            if spellings.iter().any(matches) {
                matched.insert(path.to_owned());
                is_excluded = true;
            }
        }
        is_excluded
    }

    pub(super) fn report(&self, remarks: &mut Remarks) {
        for (pattern, matched) in &self.0 {
            if matched.is_empty() {
                let message = format!("`exclude={pattern}` matches no file");
                remarks.problem(ProblemKind::UnusedOption, message, Vec::new());
            } else {
                let files = counted(matched.len(), "file");
                remarks.guess(format!("`exclude={pattern}` left out {files}"));
            }
        }
    }
}
