//! Fills the report's template.

use std::collections::BTreeMap;

use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::{Value as Json, json};

use super::catalogue::{Catalogue, Shown};
use super::colour::Colour;
use super::curves::history_svg;
use super::lists::{Lists, within_limit};
use super::map::Points;
use super::summary::Summary;
use super::svg::short_number;
use super::{Context, HistoryRow, projection_svg, scores};
use crate::model::Evaluation;
use crate::{Error, Result};

const LISTED_EIGENVALUES: usize = 8;
/// Later axes separate the classes least, and each one adds to the file.
const MOST_AXES: usize = 32;
/// The names of a list that a viewer without scripts gets.
const NAMES_WITHOUT_SCRIPTS: usize = 12;
const SCRIPT: &str = concat!(
    include_str!("web/page.js"),
    include_str!("web/images.js"),
    include_str!("web/labels.js"),
    include_str!("web/viewer.js"),
    include_str!("web/lists.js"),
    include_str!("web/explorer.js"),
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
    pub shown: BTreeMap<usize, Shown>,
    /// What the neighbours are, such as "training images".
    pub searched: &'static str,
    /// Whether a browser would show the images' own files as the model sees them.
    pub shows_originals: bool,
}

impl Page<'_> {
    /// Only our own figures, style and script, and the escaped JSON, are marked safe in the
    /// template.
    pub(super) fn html(&self) -> Result<String> {
        let has_neighbours = self.shown.values().any(|it| !it.neighbours.is_empty());
        let branch = self.context.branches.last();
        let own = json!({
            "title": self.context.title.as_deref().unwrap_or("Model report"),
            "subtitle": self.subtitle,
            "summary": self.summary,
            "version": env!("CARGO_PKG_VERSION"),
            "style": include_str!("web/page.css"),
            "script": SCRIPT,
            "is_audit": self.context.findings.is_some(),
            "unlabelled": self.catalogue.unlabelled.len(),
            "total": self.catalogue.scored.len() + self.catalogue.unlabelled.len(),
            "searched": has_neighbours.then_some(self.searched),
            "lists": self.list_headings(),
            "copies": self.lists.copies.len(),
            "space": self.space(),
            "curves": curves(branch.map_or(&[], |branch| &branch.history)),
            "settings": branch.map(|branch| &branch.settings),
            "images_json": self.images_json()?,
        });
        let variables = merged(own, self.evaluation.map(scores::sections));
        // The name's extension turns on HTML escaping.
        Environment::new()
            .render_named_str(
                "report.html",
                include_str!("web/page.html"),
                Value::from(Serde(variables)),
            )
            .map_err(|cause| Error::refused(cause).about("cannot fill in the report"))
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
        let metrics = self.evaluation.map(|evaluation| &evaluation.metrics);
        let eigenvalues = metrics.and_then(|metrics| metrics.lda_eigenvalues.as_ref());
        let eigenvalues = eigenvalues.into_iter().flatten().take(LISTED_EIGENVALUES);
        let label = |&row: &usize| self.catalogue.entries[row].label;
        let still = Option::<Vec<usize>>::from_iter(rows.iter().map(label)).map(|labels| {
            let classes = &self.catalogue.classes;
            projection_svg(classes, descriptors.values(), descriptors.dim(), &labels)
        });
        let space = json!({
            "dim": descriptors.dim().min(MOST_AXES),
            "shown": rows.len(),
            "has_map": self.points.places.is_some(),
            "eigenvalues": Json::from_iter(eigenvalues.map(|&value| short_number(value))),
            "still": still,
        });
        (!rows.is_empty()).then_some(space)
    }

    /// The data of the page's scripts, escaped so that no name can end their element.
    fn images_json(&self) -> Result<String> {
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
        let own = json!({
            "known": self.known,
            "colours": Json::from_iter(colours.map(|colour| colour.to_string())),
            "searched": self.searched,
            "showsOriginals": self.shows_originals,
            "lists": Json::from_iter(self.lists.named().map(list)),
            "copies": self.lists.copies,
            "gallery": self.lists.gallery,
            "points": Json::from_iter(self.points.rows.iter().enumerate().map(point)),
            "shown": self.shown,
        });
        let data = merged(self.catalogue.columns(&self.shown), Some(own));
        let text = serde_json::to_string(&data).map_err(Error::refused)?;
        Ok(text.replace('<', "\\u003c"))
    }
}

/// One object with the keys of both.
fn merged(mut object: Json, more: Option<Json>) -> Json {
    if let (Json::Object(object), Some(Json::Object(more))) = (&mut object, more) {
        object.extend(more);
    }
    object
}

fn curves(history: &[HistoryRow]) -> Json {
    let loss = history_svg(history, "Training loss", |row| Some(row.loss));
    let accuracy = history_svg(history, "Validation accuracy", |row| {
        row.validation_accuracy
    });
    let rate = history_svg(history, "Learning rate", |row| Some(row.learning_rate));
    json!({ "loss": loss, "validation-accuracy": accuracy, "learning-rate": rate })
}
