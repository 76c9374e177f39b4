//! From a model and its scores to a report: choosing the images, and drawing their thumbnails.

use rayon::prelude::*;

use super::input::{HistoryRow, Mistake, Picture, Point, Report};
use super::page::html;
use super::selection::{likely_wrong_labels, sample_rows, worst_errors};
use crate::Result;
use crate::data::Dataset;
use crate::model::{Evaluation, Model, Outputs, Task};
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
        let mut rows = Vec::new();
        let mut labels = Vec::new();
        for (row, label) in training.labels_in(&self.classes).into_iter().enumerate() {
            if let Some(label) = label {
                rows.push(row);
                labels.push(label);
            }
        }
        let picked = training_sample(&labels);
        let rows: Vec<usize> = picked.iter().map(|&at| rows[at]).collect();
        let labels: Vec<usize> = picked.iter().map(|&at| labels[at]).collect();
        if rows.is_empty() {
            runtime
                .monitor()
                .warn("no training image has one of the model's classes, so none is shown");
        }
        let sample = training.subset(&rows);
        let training = Examined {
            data: &sample,
            labels: &labels,
            outputs: &self.outputs(&sample, &labels, runtime)?,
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
                .map(|images| self.suspects(images))
                .unwrap_or_default()
            {
                // The scored images may include the training images.
                if suspects
                    .iter()
                    .all(|listed| listed.picture != suspect.picture)
                {
                    suspects.push(suspect);
                }
            }
            let errors = worst_errors(&scored.outputs.verdicts, LISTED_MISTAKES);
            let escapes = &scored.outputs.escapes;
            let escapes = &escapes[..escapes.len().min(LISTED_MISTAKES)];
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
                is_one_fold: scored.outputs.folds.is_some(),
                escapes: &self.mistakes(scored, escapes, training, runtime)?,
                worst_errors: &self.mistakes(scored, &errors, training, runtime)?,
                likely_wrong_labels: Some(&suspects),
            })
        })
    }

    fn points(&self, scored: Examined<'_>) -> Vec<Point> {
        let preprocess = self.image_preprocess();
        let pixels = preprocess.height.min(THUMBNAIL_SIDE) * preprocess.width.min(THUMBNAIL_SIDE);
        let values = pixels * preprocess.channels.min(3);
        let count = (THUMBNAIL_VALUES / values).clamp(POINTS[0], POINTS[1]);
        let space = &scored.outputs.spaces()[0];
        let labels: Vec<usize> = space.iter().map(|&row| scored.labels[row]).collect();
        let point = |row: usize| Point {
            picture: self.picture(scored, row),
            descriptor: scored.outputs.descriptors.row(row).to_vec(),
            predicted: scored.outputs.verdicts[row].predicted,
        };
        let sample = sample_rows(&labels, count);
        sample.into_par_iter().map(|at| point(space[at])).collect()
    }

    /// These `rows` of the scored images, each beside its nearest training images.
    fn mistakes(
        &self,
        scored: Examined<'_>,
        rows: &[usize],
        training: Option<Examined<'_>>,
        runtime: &Runtime,
    ) -> Result<Vec<Mistake>> {
        let Some(training) = training else {
            let alone = |&row: &usize| self.mistake(scored, row, scored, &[]);
            return Ok(rows.iter().map(alone).collect());
        };
        let queries = self.embed(&scored.data.subset(rows), self.space(Task::Pairs), runtime)?;
        let gallery = training.outputs.descriptors.values();
        // One more, since an image may be among the training images itself.
        let found = nearest(gallery, queries.values(), queries.dim(), NEIGHBOURS + 1);
        let mistake = |(&row, neighbours): (&usize, Vec<Neighbour>)| {
            let mut mistake = self.mistake(scored, row, training, &neighbours);
            mistake
                .neighbours
                .retain(|(neighbour, _)| *neighbour != mistake.picture);
            mistake.neighbours.truncate(NEIGHBOURS);
            mistake
        };
        Ok(rows.par_iter().zip(found).map(mistake).collect())
    }

    fn suspects(&self, images: Examined<'_>) -> Vec<Mistake> {
        likely_wrong_labels(images.outputs, images.labels, LISTED_MISTAKES)
            .into_par_iter()
            .map(|(row, voters)| self.mistake(images, row, images, &voters))
            .collect()
    }

    /// The image at `row` of `images`, beside its `neighbours`, which are rows of `gallery`.
    fn mistake(
        &self,
        images: Examined<'_>,
        row: usize,
        gallery: Examined<'_>,
        neighbours: &[Neighbour],
    ) -> Mistake {
        let verdict = images.outputs.verdicts[row];
        let pictured = |near: &Neighbour| (self.picture(gallery, near.index), near.distance);
        Mistake {
            picture: self.picture(images, row),
            predicted: verdict.predicted,
            probability: verdict.confidence(),
            neighbours: neighbours.iter().map(pictured).collect(),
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
