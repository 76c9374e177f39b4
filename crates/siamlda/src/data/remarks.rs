//! What is said about data: problems with it, and guesses that were made in reading it.

use std::fmt;

use serde::Serialize;

use super::names::printable;
use crate::Monitor;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Problem {
    pub(super) kind: ProblemKind,
    message: String,
    /// The files concerned, where the fault is in particular ones.
    paths: Vec<String>,
}

/// JSON names each in snake case, and programs rely on that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ProblemKind {
    // Found when the data is opened.
    NotRead,
    Unlabelled,
    UnusedTable,
    UnusedOption,
    Ungrouped,
    NotUtf8,
    UnusedBoxes,
    // Found by a survey.
    Unreadable,
    TooFewToTrain,
    SingleImageClasses,
    DuplicatesAcrossSplits,
    NearDuplicates,
    NearDuplicatesAcrossSplits,
    ConflictingLabels,
    UnseenClasses,
    SimilarClassNames,
    SeveralLabels,
    ConfoundedClasses,
    MissingValueClass,
    GroupsAcrossSplits,
    MixedDepths,
    MixedChannels,
    AlphaFlattened,
}

impl Problem {
    pub(super) fn new(kind: ProblemKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            paths: Vec::new(),
        }
    }

    pub(super) fn in_files(self, paths: Vec<String>) -> Self {
        Self { paths, ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&printable(&self.message))
    }
}

/// What came up while a data set was opened and screened.
#[derive(Clone, Debug, Default)]
pub(super) struct Remarks {
    /// Each says what was assumed, and how to have it otherwise.
    pub(super) guesses: Vec<String>,
    pub(super) problems: Vec<Problem>,
    /// The warnings of the latest screening.
    pub(super) screened: Vec<String>,
}

impl Remarks {
    pub(super) fn guess(&mut self, message: impl AsRef<str>) {
        self.guesses.push(printable(message.as_ref()));
    }

    pub(super) fn problem(
        &mut self,
        kind: ProblemKind,
        message: impl fmt::Display,
        paths: Vec<String>,
    ) {
        self.problems
            .push(Problem::new(kind, message).in_files(paths));
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.guesses.extend_from_slice(&other.guesses);
        self.problems.extend_from_slice(&other.problems);
        self.screened.extend_from_slice(&other.screened);
    }

    pub(super) fn announce(&self, monitor: &dyn Monitor) {
        for guess in &self.guesses {
            monitor.note(guess);
        }
        for problem in &self.problems {
            monitor.warn(problem.to_string());
        }
    }
}
