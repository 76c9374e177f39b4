//! Fills the report's template.

use std::collections::BTreeMap;
use std::path::Path;

use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::{Value as Json, json};

use super::catalogue::{Catalogue, Shown};
use super::colour::Colour;
use super::lists::{Lists, within_limit};
use super::map::Points;
use super::summary::Summary;
use super::svg::short_number;
use super::thresholds::Ladder;
use super::{Context, scores};
use crate::data::image::stable_hash;
use crate::score::Evaluation;
use crate::stats::eval::Metrics;
use crate::{Error, Result};

const LISTED_EIGENVALUES: usize = 8;
/// Later axes separate the classes least, and each one adds to the file.
const MOST_AXES: usize = 32;
/// The names of a list that a viewer without scripts gets.
const NAMES_WITHOUT_SCRIPTS: usize = 12;
/// What every page has: its images, the decisions about them, the viewer and the lists.
pub(super) const LISTS_SCRIPT: &str = concat!(
    include_str!("web/page.js"),
    include_str!("web/images.js"),
    include_str!("web/decisions.js"),
    include_str!("web/downloads.js"),
    include_str!("web/viewer.js"),
    include_str!("web/lists.js"),
);
const FIGURES_SCRIPT: &str = concat!(
    include_str!("web/figure.js"),
    include_str!("web/explorer.js"),
    include_str!("web/classes.js"),
    include_str!("web/curves.js"),
    include_str!("web/inspection.js"),
);

/// Everything that a report shows. A section with nothing in it is left out.
pub(super) struct Page<'a> {
    pub context: &'a Context,
    pub subtitle: String,
    pub summary: Summary,
    pub evaluation: Option<&'a Evaluation>,
    pub catalogue: &'a Catalogue,
    /// How many of the catalogue's classes the model knows.
    pub known: usize,
    pub lists: &'a Lists,
    pub points: Points,
    pub ladder: Option<Ladder>,
    /// For a model of good parts alone: its threshold, and the scores by row.
    pub patches: Option<(f64, BTreeMap<usize, f32>)>,
    pub shown: BTreeMap<usize, Shown>,
    /// What the neighbours are, such as "training images".
    pub searched: &'static str,
    /// Whether a browser would show the images' own files as the model sees them.
    pub shows_originals: bool,
}

impl Page<'_> {
    pub(super) fn html(&self) -> Result<String> {
        let has_neighbours = self.shown.values().any(|it| !it.neighbours.is_empty());
        let divergences = self.metrics().map(scores::divergences).unwrap_or_default();
        let own = json!({
            "title": self.context.title.as_deref().unwrap_or("Model report"),
            "subtitle": self.subtitle,
            "summary": self.summary,
            "script": LISTS_SCRIPT.to_owned() + FIGURES_SCRIPT,
            "is_audit": self.context.findings.is_some(),
            "unlabelled": self.catalogue.unlabelled.len(),
            "total": self.catalogue.scored.len() + self.catalogue.unlabelled.len(),
            "searched": has_neighbours.then_some(self.searched),
            "lists": self.list_headings(),
            "copies": self.lists.copies.len(),
            "doubts_elsewhere": self.lists.doubted - self.lists.wrong_labels.len(),
            "space": self.space(),
            "ladder": self.ladder,
            "threshold": self.patches.as_ref().map(|(it, _)| format!("{it:.2}")),
            "has_one_class": self.patches.is_some() && self.known == 1,
            "has_divergences": !divergences.is_empty(),
            "branches": self.context.branches,
            "images_json": self.images_json(&divergences)?,
        });
        let variables = merged(own, self.evaluation.map(scores::sections));
        fill(include_str!("web/page.html"), variables)
    }

    fn metrics(&self) -> Option<&Metrics> {
        self.evaluation.map(|evaluation| &evaluation.metrics)
    }

    fn list_headings(&self) -> Json {
        let heading = |(id, rows): (&str, &[usize])| {
            let first = rows.iter().take(NAMES_WITHOUT_SCRIPTS);
            let names = first.map(|&row| &self.catalogue.entries[row].name);
            let heading = json!({
                "count": rows.len(),
                "left_out": rows.len() - within_limit(rows).len(),
                "first": Vec::from_iter(names),
            });
            (id.to_owned(), heading)
        };
        self.lists.named().into_iter().map(heading).collect()
    }

    /// What the template needs around the figure that the script draws.
    fn space(&self) -> Option<Json> {
        let Points {
            rows, descriptors, ..
        } = &self.points;
        let eigenvalues = self
            .metrics()
            .and_then(|metrics| metrics.lda_eigenvalues.as_ref());
        let eigenvalues = eigenvalues.into_iter().flatten().take(LISTED_EIGENVALUES);
        let space = json!({
            "dim": descriptors.dim().min(MOST_AXES),
            "shown": rows.len(),
            "has_map": self.points.places.is_some(),
            "eigenvalues": Json::from_iter(eigenvalues.map(|&value| short_number(value))),
        });
        (!rows.is_empty()).then_some(space)
    }

    /// The data of the page's scripts.
    fn images_json(&self, divergences: &[(usize, usize, f64)]) -> Result<String> {
        let rounded = |values: &[f32]| {
            let rounded = |&value: &f32| (f64::from(value) * 100.0).round() / 100.0;
            Json::from_iter(values.iter().take(MOST_AXES).map(rounded))
        };
        let point = |(at, row): (usize, &usize)| {
            let place = self.points.places.as_ref().map(|all| rounded(&all[at]));
            let descriptor = rounded(self.points.descriptors.row(at));
            json!({ "row": row, "descriptor": descriptor, "place": place })
        };
        let list = |(id, rows): (&str, &[usize])| (id.to_owned(), json!(within_limit(rows)));
        let colours = (0..self.catalogue.classes.len()).map(Colour::of_class);
        let histories = self.context.branches.iter().map(|it| json!(it.history));
        let own = json!({
            "key": format!("{:016x}", self.key()),
            "root": self.context.location.as_deref().and_then(way_to_working_folder),
            "known": self.known,
            "colours": Json::from_iter(colours.map(|colour| colour.to_string())),
            "searched": self.searched,
            "showsOriginals": self.shows_originals,
            "lists": Json::from_iter(self.lists.named().map(list)),
            "copies": self.lists.copies,
            "gallery": self.lists.gallery,
            "points": Json::from_iter(self.points.rows.iter().enumerate().map(point)),
            "shown": self.shown,
            "hasWholeMatrices": self.catalogue.classes.len() <= scores::MOST_IN_A_MATRIX,
            "divergences": divergences,
            "histories": Json::from_iter(histories),
            "patches": self.patches,
            "inspection": self.metrics().map(|metrics| &metrics.inspection),
            "ladder": self.ladder,
        });
        escaped(&merged(self.catalogue.columns(&self.shown), Some(own)))
    }

    /// A browser keeps decisions by row under this key. No page of other images, other labels,
    /// another model or another command has the same, wherever it lies.
    fn key(&self) -> u64 {
        let is_audit = self.context.findings.is_some();
        let mut text = json!([self.context.title, self.subtitle, is_audit]).to_string();
        for entry in &self.catalogue.entries {
            let label = entry.label.map(|label| &self.catalogue.classes[label]);
            let guess = entry.guess.map(|it| (it.predicted, it.probability));
            text += &json!([entry.name, label, guess]).to_string();
        }
        stable_hash(&[text.as_bytes()])
    }
}

/// Fills in a `template` that extends `frame.html`. Only our own style and scripts, and the
/// [`escaped`] JSON, are marked safe there.
pub(super) fn fill(template: &str, variables: Json) -> Result<String> {
    let common = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "style": include_str!("web/page.css"),
    });
    let variables = Value::from(Serde(merged(variables, Some(common))));
    let mut templates = Environment::new();
    // The names' extension turns on HTML escaping.
    let page = templates
        .add_template("frame.html", include_str!("web/frame.html"))
        .and_then(|()| templates.render_named_str("report.html", template, variables));
    page.map_err(|cause| Error::refused(cause).about("cannot fill in the report"))
}

/// JSON in which no name can end the script's element.
pub(super) fn escaped(data: &Json) -> Result<String> {
    let text = serde_json::to_string(data).map_err(Error::refused)?;
    Ok(text.replace('<', "\\u003c"))
}

/// Such as `../`, for a page that lies in `location`. Images' names start from the working folder.
/// For a page outside it there is none, since the way would name folders that the user never gave.
pub(super) fn way_to_working_folder(location: &Path) -> Option<String> {
    let working = Path::new(".").canonicalize().ok()?;
    let location = working.join(location).canonicalize().ok()?;
    let depth = location.strip_prefix(working).ok()?.components().count();
    Some(format!("./{}", "../".repeat(depth)))
}

/// One object with the keys of both.
fn merged(mut object: Json, more: Option<Json>) -> Json {
    if let (Json::Object(object), Some(Json::Object(more))) = (&mut object, more) {
        object.extend(more);
    }
    object
}
