//! Finding wrong labels.

mod doubt;
mod evidence;
mod results;

use self::doubt::{Doubt, doubts};
use self::evidence::Gathered;
pub use self::results::{Audited, Suspect};
use super::cross_validation::CrossValidation;
use super::request::{Started, request_methods};
use crate::Result;
use crate::data::Dataset;
use crate::model::{Both, Descriptors, Model};
use crate::net::Runtime;
use crate::report::{Context, Findings, sure_errors};
use crate::score::Evaluation;
use crate::train::{Screened, without_notes};

/// A search for wrong labels, before it starts.
///
/// It is a [`CrossValidation`] of every image, those of a test split included. Each label is then
/// weighed against the probabilities from the model that never saw the image. Unless the settings
/// choose a network, photographs get the frozen `dinov2-small` and the closed-form LDA. A folder gets
/// `suspects.csv`, `audit.json` and `report.html`.
///
/// ```
/// use siamlda::{Audit, Dataset, Precision, Runtime, Settings};
///
/// let runtime = Runtime::new(None, Precision::Auto)?;
/// let points = (0..60).flat_map(|i| [(i % 2 * 9 + i % 3) as f32, i as f32]).collect();
/// let mut labels: Vec<_> = (0..60).map(|i| ["left", "right"][i % 2]).collect();
/// labels[7] = "left";
/// let data = Dataset::from_vectors(2, points)?.with_labels(&labels)?;
/// let mut settings = Settings::default();
/// settings.set("arch", "lda")?;
///
/// let audited = Audit::new(&data).settings(settings).run(&runtime)?;
/// let first = &audited.suspects[0];
/// assert_eq!((&*first.name, &*first.suggested), ("vectors#7", "right"));
/// # Ok::<(), siamlda::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Audit {
    validation: CrossValidation,
    with_probabilities: bool,
}

/// An audit with the same data, folds, settings and folder.
impl From<CrossValidation> for Audit {
    fn from(validation: CrossValidation) -> Self {
        Self {
            validation,
            with_probabilities: false,
        }
    }
}

impl Audit {
    /// Checks the label of every image of `data`.
    pub fn new(data: &Dataset) -> Self {
        CrossValidation::new(data).into()
    }

    /// The number of folds. The default is 5.
    pub fn folds(mut self, folds: usize) -> Self {
        self.validation = self.validation.folds(folds);
        self
    }

    /// As [`CrossValidation::good_class`].
    pub fn good_class(mut self, name: impl Into<String>) -> Self {
        self.validation = self.validation.good_class(name);
        self
    }

    request_methods!(validation.request);

    /// Keeps each image's out-of-fold probability of every class, and adds `probabilities.csv` to
    /// the folder.
    pub fn probabilities(self, with_probabilities: bool) -> Self {
        Self {
            with_probabilities,
            ..self
        }
    }

    /// Trains a model for each fold, and ranks the labels. The models are not kept.
    pub fn run(&self, runtime: &Runtime) -> Result<Audited> {
        let work = |started: &Started| self.audit(started, runtime);
        self.validation
            .request
            .carry_out(results::KIND, runtime, work)
    }

    fn audit(&self, started: &Started, runtime: &Runtime) -> Result<Audited> {
        let monitor = runtime.monitor();
        let request = &self.validation.request;
        let unsplit = request.data.clone().with_splits(|_| None);
        let all = Screened::new(&unsplit, None, request.skip_bad, monitor)?;
        let settings = started.settings.clone().for_audit(&all.profile, monitor)?;
        let is_closed_form = settings.ask_for_closed_form();
        let plan = self.validation.plan(&all, settings, started, runtime)?;
        let data = &plan.images.data;

        let pass = |left_out: &[usize], started, runtime: &Runtime| -> Result<_> {
            let mut gathered = Gathered::new(data, self.with_probabilities);
            let mut gather = |model: &Model, held: &[usize], descriptors: &Both<Descriptors>| {
                gathered.add_fold(model, held, descriptors);
            };
            let scored = plan.score(left_out, started, &mut gather, runtime)?;
            Ok((scored, gathered))
        };
        let (mut scored, mut gathered) = pass(&[], Some(started), runtime)?;
        // Models that have not learnt from doubtful labels judge better. Only a fit without steps is
        // quick enough to be done twice, and it needs no checkpoints.
        let left_out = to_leave_out(&scored.evaluation);
        if is_closed_form && !left_out.is_empty() {
            let count = left_out.len();
            monitor.note(format!(
                "fitting again, without the doubtful labels: {count}"
            ));
            (scored, gathered) = pass(&left_out, None, &without_notes(runtime))?;
        }

        let doubts = doubts(&gathered.evidence, data.classes().len());
        let ranking = ranking(&doubts);
        let is_likely_wrong = |row: &usize| doubts[*row].is_likely_wrong();
        let findings = Findings {
            doubts: doubts
                .iter()
                .map(|it| (it.chance(), it.suggested))
                .collect(),
            wrong_labels: ranking.iter().copied().filter(is_likely_wrong).collect(),
            copies: conflicting_copies(&plan.images),
            outliers: gathered.outliers(),
        };
        let metrics = scored.evaluation.metrics.clone();
        let audited = Audited::new(data, &ranking, &findings, gathered.probabilities, metrics);
        if let Some(folder) = &started.folder {
            let context = Context {
                findings: Some(findings),
                ..self.validation.context(&all, &scored, folder)
            };
            scored.write_report(data, &context, folder, runtime)?;
            audited.save(&folder.work)?;
            folder.close(monitor)?;
        }
        Ok(audited)
    }
}

/// Every row, from the most doubtful label to the least.
fn ranking(doubts: &[Doubt]) -> Vec<usize> {
    let mut rows: Vec<usize> = (0..doubts.len()).collect();
    rows.sort_by(|&a, &b| doubts[b].log_odds.total_cmp(&doubts[a].log_odds));
    rows
}

/// The rows of the errors of which the model is sure, in order. They are no more than a third of any
/// class, so that every class is still learnt.
fn to_leave_out(evaluation: &Evaluation) -> Vec<usize> {
    let counts = &evaluation.metrics.per_class_count;
    let mut room: Vec<usize> = counts.iter().map(|count| count / 3).collect();
    let mut rows = Vec::new();
    for row in sure_errors(&evaluation.outputs.verdicts) {
        let room = &mut room[evaluation.labels[row]];
        if *room > 0 {
            *room -= 1;
            rows.push(row);
        }
    }
    rows.sort_unstable();
    rows
}

/// The sets of copies and near-duplicates that have more than one label.
fn conflicting_copies(images: &Screened) -> Vec<Vec<usize>> {
    let label = |row: usize| images.data.label(row);
    let mut sets = images.near_duplicate_sets.clone();
    sets.retain(|set| set.iter().any(|&row| label(row) != label(set[0])));
    sets
}
