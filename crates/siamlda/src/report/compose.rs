//! From a model and its scores to a report: choosing the images, and drawing their thumbnails.

use rayon::prelude::*;

use super::input::{HistoryRow, Mistake, Picture, Point, Report};
use super::page::html;
use super::selection::{Disagreement, likely_wrong_labels, sample_rows, worst_errors};
use crate::Result;
use crate::data::Dataset;
use crate::model::{Evaluation, Model, Outputs, Task, likeliest};
use crate::net::Runtime;
use crate::stats::neighbours::{Neighbour, nearest};

/// No more training images than this are searched for neighbours and wrong labels, so that a report
/// takes seconds.
const TRAINING_IMAGES: usize = 5_000;
const LISTED_MISTAKES: usize = 12;
const NEIGHBOURS: usize = 5;
const THUMBNAIL_SIDE: usize = 64;
/// The dots are as many as keep their thumbnails within this many pixel values, and within
/// `POINTS`.
const THUMBNAIL_VALUES: usize = 3_000_000;
const POINTS: [usize; 2] = [400, 2_000];

/// What a report says besides the model's results.
#[derive(Default)]
pub(crate) struct Context {
    pub title: Option<String>,
    /// Such as "test images".
    pub scored: Option<&'static str>,
    pub history: Vec<HistoryRow>,
    pub settings: Vec<(String, String)>,
}

/// Images with the model's outputs. Labels are places in the metrics' classes.
#[derive(Clone, Copy)]
pub(crate) struct Examined<'a> {
    pub data: &'a Dataset,
    pub labels: &'a [usize],
    pub outputs: &'a Outputs,
}

/// The training images that a report looks at, taken from each class in turn.
pub(crate) fn training_sample(labels: &[usize]) -> Vec<usize> {
    sample_rows(labels, TRAINING_IMAGES)
}

impl Model {
    /// Scores the model on `data`, and returns the report: one HTML page that needs no network.
    ///
    /// With the `training` images, it shows each error beside the nearest of them, and checks their
    /// labels too.
    pub fn report(
        &self,
        data: &Dataset,
        training: Option<&Dataset>,
        runtime: &Runtime,
    ) -> Result<String> {
        self.report_with(data, training, &Context::default(), runtime)
    }

    pub(crate) fn report_with(
        &self,
        data: &Dataset,
        training: Option<&Dataset>,
        context: &Context,
        runtime: &Runtime,
    ) -> Result<String> {
        let evaluation = self.evaluation(data, runtime)?;
        let Some(training) = training else {
            return self.compose(data, &evaluation, None, context, runtime);
        };
        let known = training.labels_in(&self.classes).into_iter().enumerate();
        let (rows, labels): (Vec<usize>, Vec<usize>) =
            known.filter_map(|(row, label)| Some((row, label?))).unzip();
        let (rows, labels): (Vec<usize>, Vec<usize>) = training_sample(&labels)
            .into_iter()
            .map(|at| (rows[at], labels[at]))
            .unzip();
        if rows.is_empty() {
            runtime
                .monitor()
                .warn("no training image has one of the model's classes, so none is shown");
        }
        let sample = training.subset(&rows);
        let training = Examined {
            data: &sample,
            labels: &labels,
            outputs: &self.outputs(&sample, runtime)?,
        };
        self.compose(data, &evaluation, Some(training), context, runtime)
    }

    /// `evaluation` is of `data`. The descriptors of `training` are in the space for pairs.
    pub(crate) fn compose(
        &self,
        data: &Dataset,
        evaluation: &Evaluation,
        training: Option<Examined<'_>>,
        context: &Context,
        runtime: &Runtime,
    ) -> Result<String> {
        let scored = Examined {
            data,
            labels: &evaluation.labels,
            outputs: &evaluation.outputs,
        };
        // The origin goes on to explain the layout.
        let origin = data.origin();
        let source = origin
            .split_once(": ")
            .map_or(&*origin, |(source, _)| source);
        runtime.install(|| {
            let mut suspects = self.suspects(scored);
            for suspect in training
                .into_iter()
                .flat_map(|training| self.suspects(training))
            {
                // The scored images may include the training images.
                if !suspects
                    .iter()
                    .any(|listed| listed.picture == suspect.picture)
                {
                    suspects.push(suspect);
                }
            }
            html(&Report {
                title: context.title.as_deref().unwrap_or("Model report"),
                subtitle: &format!(
                    "{} {} of {source}",
                    data.len(),
                    context.scored.unwrap_or("images")
                ),
                metrics: &evaluation.metrics,
                history: &context.history,
                settings: &context.settings,
                points: &self.points(scored),
                worst_errors: &self.errors(scored, training, runtime)?,
                likely_wrong_labels: Some(&suspects),
            })
        })
    }

    fn points(&self, scored: Examined<'_>) -> Vec<Point> {
        let (preprocess, known) = (self.image_preprocess(), self.classes.len());
        let values = preprocess.height.min(THUMBNAIL_SIDE) * preprocess.width.min(THUMBNAIL_SIDE);
        let count =
            (THUMBNAIL_VALUES / (values * preprocess.channels.min(3))).clamp(POINTS[0], POINTS[1]);
        let point = |row: usize| Point {
            picture: self.picture(scored, row),
            descriptor: scored.outputs.descriptors.row(row).to_vec(),
            predicted: likeliest(&scored.outputs.log_probabilities[row * known..][..known]),
        };
        sample_rows(scored.labels, count)
            .into_par_iter()
            .map(point)
            .collect()
    }

    fn errors(
        &self,
        scored: Examined<'_>,
        training: Option<Examined<'_>>,
        runtime: &Runtime,
    ) -> Result<Vec<Mistake>> {
        let errors = worst_errors(
            &scored.outputs.log_probabilities,
            self.classes.len(),
            scored.labels,
            LISTED_MISTAKES,
        );
        let Some(training) = training else {
            return Ok(errors
                .into_iter()
                .map(|error| self.mistake(scored, error, scored, &[]))
                .collect());
        };
        let rows: Vec<usize> = errors.iter().map(|error| error.row).collect();
        let queries = self.embed(&scored.data.subset(&rows), self.space(Task::Pairs), runtime)?;
        let neighbours = nearest(
            training.outputs.descriptors.values(),
            queries.values(),
            queries.dim(),
            NEIGHBOURS + 1,
        );
        let mistake = |(error, neighbours): (Disagreement, Vec<Neighbour>)| {
            let mut mistake = self.mistake(scored, error, training, &neighbours);
            mistake
                .neighbours
                .retain(|(neighbour, _)| *neighbour != mistake.picture);
            mistake.neighbours.truncate(NEIGHBOURS);
            mistake
        };
        Ok(errors
            .into_par_iter()
            .zip(neighbours)
            .map(mistake)
            .collect())
    }

    fn suspects(&self, images: Examined<'_>) -> Vec<Mistake> {
        let Outputs {
            descriptors,
            log_probabilities,
        } = images.outputs;
        let (known, values, dim) = (self.classes.len(), descriptors.values(), descriptors.dim());
        let found = likely_wrong_labels(
            log_probabilities,
            known,
            images.labels,
            values,
            dim,
            LISTED_MISTAKES,
        );
        found
            .into_par_iter()
            .map(|(error, voters)| self.mistake(images, error, images, &voters))
            .collect()
    }

    fn mistake(
        &self,
        of: Examined<'_>,
        error: Disagreement,
        among: Examined<'_>,
        near: &[Neighbour],
    ) -> Mistake {
        Mistake {
            picture: self.picture(of, error.row),
            predicted: error.predicted,
            probability: error.probability,
            neighbours: near
                .iter()
                .map(|near| (self.picture(among, near.index), near.distance))
                .collect(),
        }
    }

    /// Feature vectors get no thumbnail, and neither does a file that has gone since it was scored.
    fn picture(&self, images: Examined<'_>, row: usize) -> Picture {
        let png = images
            .data
            .image(row)
            .and_then(|image| image.thumbnail_png(self.image_preprocess(), THUMBNAIL_SIDE));
        Picture {
            name: images.data.name(row),
            label: images.labels[row],
            png: png.unwrap_or_default(),
        }
    }
}
