//! From a model and its scores to a report.

use std::collections::{BTreeMap, HashSet};

use super::catalogue::{Catalogue, Shown};
use super::lists::Lists;
use super::map::Points;
use super::neighbours::Neighbours;
use super::page::Page;
use super::pictures::{Painter, data_uri};
use super::summary::{Facts, UNCERTAIN, counted};
use super::{
    Context, Effort, Examined, Subject, neighbours, suspects, thresholds, training_sample,
};
use crate::Result;
use crate::base::error::ensure;
use crate::data::image::{Depth, Image};
use crate::data::{Dataset, Split};
use crate::explain::HeatMap;
use crate::model::{Model, Verdict};
use crate::net::Runtime;
use crate::score;

/// The first of the listed images get pictures for their neighbours too, before any others do.
const LISTED_WITH_NEIGHBOURS: usize = 64;
/// So many of the listed images come before the map's.
const LISTED_BEFORE_THE_MAP: usize = 600;
const MOST_HEAT_MAPS: usize = 256;
/// A comparison with good parts takes one pass, and a run's own page has this many.
const FEW_COMPARISONS: usize = 48;
/// A heat map runs the model about this many times.
const PASSES_PER_HEAT_MAP: usize = 16;
/// Heat maps may take one pass of the model for this many images, however slow it is.
const IMAGES_PER_PASS: usize = 20;
/// Enough to find neighbours for what a page shows at first, whatever a pass costs.
const FEWEST_PASSES_FOR_NEIGHBOURS: usize = 24;
/// The scored images that are looked for among the training images.
const SAMPLE_FOR_OVERLAP: usize = 50;

impl Model {
    /// Returns the report on `data`: one HTML page that needs no network. It scores the images
    /// that have a label, and sorts the others by their predicted class.
    ///
    /// With the `training` images, it shows each image beside the nearest of them, checks their
    /// labels too, and includes them in the corrected manifest.
    pub fn report(
        &self,
        data: &Dataset,
        training: Option<&Dataset>,
        runtime: &Runtime,
    ) -> Result<String> {
        compose_for(self, data, training, Context::default(), runtime)
    }
}

/// Runs the model on `data`, and returns the page, as [`Model::report`] describes.
pub(crate) fn compose_for(
    model: &Model,
    data: &Dataset,
    training: Option<&Dataset>,
    mut context: Context,
    runtime: &Runtime,
) -> Result<String> {
    ensure!(!data.is_empty(), "there are no images to score");
    let is_test_split = (0..data.len()).all(|index| data.split_of(index) == Some(Split::Test));
    context.scored = is_test_split.then_some("test images");
    let (labelled, unlabelled): (Vec<usize>, Vec<usize>) =
        (0..data.len()).partition(|&index| data.label(index).is_some());
    let labelled = data.subset(&labelled);
    // The manifest keeps even the images that are not scored.
    let mut parts = vec![(labelled.clone(), training.and(Some(Split::Test)))];
    parts.extend(training.map(|images| (images.clone(), Some(Split::Train))));
    context.manifest.splice(..0, parts);
    let labelled = score::without_leaks(model, &labelled, runtime)?;
    let unlabelled = data.subset(&unlabelled);
    let evaluation = (!labelled.is_empty()).then(|| score::evaluate_all(model, &labelled, runtime));
    let evaluation = evaluation.transpose()?;
    let sorted = (!unlabelled.is_empty()).then(|| score::sorted(model, &unlabelled, runtime));
    let sorted = sorted.transpose()?;
    let subject = Subject {
        scored: evaluation.as_ref().map(|scores| (&labelled, scores)),
        unlabelled: sorted.as_ref().map(|sorted| (&unlabelled, sorted)),
        references: None,
    };
    compose_beside(model, subject, training, &context, runtime)
}

/// As [`compose`], with a sample of `others` for the references.
pub(crate) fn compose_beside(
    model: &Model,
    subject: Subject<'_>,
    others: Option<&Dataset>,
    context: &Context,
    runtime: &Runtime,
) -> Result<String> {
    let Some(others) = others else {
        return compose(model, subject, context, runtime);
    };
    let labels = others.labels_in(&model.classes).into_iter().enumerate();
    let known = labels.filter_map(|(row, label)| Some((row, label?)));
    let (rows, labels): (Vec<usize>, Vec<usize>) = known.unzip();
    if rows.is_empty() {
        let warning = "no training image has one of the model's classes, so none is shown";
        runtime.monitor().warn(warning);
        return compose(model, subject, context, runtime);
    }
    let picked = training_sample(&labels);
    let sample = others.subset(&rows).subset(&picked);
    let labels: Vec<usize> = picked.iter().map(|&at| labels[at]).collect();
    let references = Examined {
        data: &sample,
        labels: &labels,
        described: &score::described(model, &sample, &labels, runtime)?,
    };
    let subject = Subject {
        references: Some(references),
        ..subject
    };
    compose(model, subject, context, runtime)
}

/// The page for images whose results are at hand.
pub(crate) fn compose(
    model: &Model,
    subject: Subject<'_>,
    context: &Context,
    runtime: &Runtime,
) -> Result<String> {
    runtime.install(|| {
        let known = match subject.scored {
            // A fold's model may lack a class that the pooled scores have.
            Some((_, scores)) => &scores.metrics.classes[..scores.metrics.known()],
            None => &model.classes[..],
        };
        let catalogue = Catalogue::new(known, subject, context);
        let findings = context.findings.as_ref();
        let (suspects, found) = match findings {
            Some(_) => Default::default(),
            None => suspects::find(model, &catalogue, subject, runtime)?,
        };
        let mut lists = Lists::new(&catalogue, subject, findings, suspects);
        if model.good_patches().is_some() {
            lists.add_rejections(&catalogue, subject);
        }
        let composer = Composer {
            model,
            subject,
            context,
            catalogue: &catalogue,
            lists: &lists,
            runtime,
        };
        let points = Points::new(&catalogue, subject);
        let page = Page {
            context,
            subtitle: composer.subtitle(),
            summary: composer.facts().summary(),
            evaluation: subject.scored.map(|(_, evaluation)| evaluation),
            known: known.len(),
            searched: composer.searched(),
            shows_originals: catalogue.are_files && model.image_preprocess().depth == Depth::U8,
            shown: composer.shown(&points.rows, found)?,
            patches: composer.patch_scores(),
            ladder: thresholds::ladder(model, subject, context, runtime)?,
            catalogue: &catalogue,
            lists: &lists,
            points,
        };
        page.html()
    })
}

struct Composer<'a> {
    model: &'a Model,
    subject: Subject<'a>,
    context: &'a Context,
    catalogue: &'a Catalogue,
    lists: &'a Lists,
    runtime: &'a Runtime,
}

impl Composer<'_> {
    fn scored_noun(&self) -> &'static str {
        self.context.scored.unwrap_or("images")
    }

    fn is_out_of_fold(&self) -> bool {
        let scored = self.subject.scored;
        scored.is_some_and(|(_, evaluation)| evaluation.outputs.folds.is_some())
    }

    fn subtitle(&self) -> String {
        let scored = self.subject.scored.map(|(data, _)| data);
        let unlabelled = self.subject.unlabelled.map(|(data, _)| data);
        let origin = scored.or(unlabelled).map(Dataset::origin);
        let origin = origin.unwrap_or_default();
        // The origin goes on to explain the layout.
        let source = origin.split(": ").next().unwrap_or_default();
        let count = self.catalogue.scored.len() + self.catalogue.unlabelled.len();
        format!("{} of {source}", counted(count, self.scored_noun()))
    }

    /// What the neighbours are.
    fn searched(&self) -> &'static str {
        if self.subject.references.is_some() && !self.is_out_of_fold() {
            "training images"
        } else {
            "other images"
        }
    }

    fn facts(&self) -> Facts<'_> {
        let scored = self.subject.scored;
        let may_overlap = scored.filter(|(_, evaluation)| evaluation.metrics.method.is_none());
        let seen =
            may_overlap.map(|(data, _)| score::seen_among(self.model, data, SAMPLE_FOR_OVERLAP));
        let answers = self.subject.unlabelled.map(|(_, sorted)| &sorted.answers);
        let answers = answers.into_iter().flatten();
        let uncertain = answers.filter(|it| !it.is_unknown && it.probability < UNCERTAIN);
        Facts {
            metrics: scored.map(|(_, evaluation)| &evaluation.metrics),
            scored: self.scored_noun(),
            lists: self.lists,
            classes: &self.model.classes,
            counts: &self.model.counts,
            seen: seen.unwrap_or_default(),
            validation_images: self.model.info().calibration_images,
            uncertain: uncertain.count(),
            problems: self.catalogue.problems(),
            is_of_good_parts: self.model.is_of_good_parts(),
            is_out_of_fold: self.is_out_of_fold(),
            context: self.context,
        }
    }

    /// For a model of good parts alone: its threshold, and the score of each row that has one.
    fn patch_scores(&self) -> Option<(f64, BTreeMap<usize, f32>)> {
        let Self {
            model,
            subject,
            catalogue,
            ..
        } = self;
        let threshold = model
            .decision()
            .threshold
            .filter(|_| model.is_of_good_parts())?;
        let scored = subject
            .scored
            .map(|(_, it)| (&catalogue.scored, &it.outputs.descriptors));
        let unlabelled = subject
            .unlabelled
            .map(|(_, it)| (&catalogue.unlabelled, &it.descriptors));
        let mut scores = BTreeMap::new();
        for (rows, descriptors) in scored.into_iter().chain(unlabelled) {
            scores.extend(
                rows.iter()
                    .copied()
                    .zip(descriptors.values().iter().copied()),
            );
        }
        let maps = self.context.oddest.iter().flat_map(|oddest| &oddest.maps);
        scores.extend(
            catalogue
                .oddest
                .iter()
                .copied()
                .zip(maps.map(HeatMap::evidence)),
        );
        Some((threshold, scores))
    }

    /// How often the model may run for heat maps, and again for neighbours. It comes from the
    /// model's size and not from a clock, so that a page is the same on any machine.
    fn affordable_passes(&self) -> usize {
        let seconds = match self.context.effort {
            Effort::Brief => 0.3,
            Effort::Thorough => 10.0,
        };
        let heat_maps = seconds * self.model.sketches_in_a_second();
        let in_time = (heat_maps * PASSES_PER_HEAT_MAP as f64) as usize;
        in_time.max(self.catalogue.entries.len() / IMAGES_PER_PASS)
    }

    /// All that the page has of the listed images, their neighbours, and the map's `points`.
    /// `neighbours` are those that have been found already.
    fn shown(
        &self,
        points: &[usize],
        mut neighbours: Neighbours,
    ) -> Result<BTreeMap<usize, Shown>> {
        let listed = self.lists.by_importance();
        let mut queries = distinct([&listed, points]);
        queries.retain(|row| !neighbours.contains_key(row));
        neighbours.extend(neighbours::find(
            self.model,
            self.catalogue,
            self.subject,
            &queries,
            self.affordable_passes().max(FEWEST_PASSES_FOR_NEIGHBOURS),
            self.runtime,
        )?);
        let neighbours_of = |rows: &[usize]| -> Vec<usize> {
            let found = rows.iter().filter_map(|row| neighbours.get(row));
            found.flatten().map(|&(row, _)| row).collect()
        };
        let first = |count: usize| &listed[..count.min(listed.len())];
        let rows = distinct([
            first(LISTED_WITH_NEIGHBOURS),
            &neighbours_of(first(LISTED_WITH_NEIGHBOURS)),
            first(LISTED_BEFORE_THE_MAP),
            points,
            &listed,
            &neighbours_of(&listed),
            &neighbours_of(points),
        ]);

        let doubts = self.context.findings.as_ref().map(|it| &it.doubts);
        let mut shown = BTreeMap::new();
        for &row in &rows {
            let image = Shown {
                doubt: doubts
                    .and_then(|all| all.get(row))
                    .map(|&(chance, _)| chance),
                neighbours: neighbours.remove(&row).unwrap_or_default(),
                ..Shown::default()
            };
            shown.insert(row, image);
        }
        let heat_maps = self.affordable_passes().div_ceil(PASSES_PER_HEAT_MAP);
        // A patch layer's maps are cheap, but it has none for "unknown".
        let is_known = |row: &&usize| {
            self.catalogue.entries[**row]
                .guess
                .is_some_and(|it| !it.unknown)
        };
        let cheap = listed
            .iter()
            .filter(|_| self.model.scores_patches())
            .filter(is_known);
        let compared = match (self.model.good_patches(), self.context.effort) {
            (None, _) => 0,
            (_, Effort::Brief) => FEW_COMPARISONS,
            (_, Effort::Thorough) => MOST_HEAT_MAPS,
        };
        let with_heat_maps = distinct([
            &self.catalogue.oddest,
            first(compared),
            first(heat_maps.min(MOST_HEAT_MAPS)),
            &Vec::from_iter(cheap.copied()),
        ]);
        let painter = Painter {
            catalogue: self.catalogue,
            preprocess: self.model.image_preprocess(),
            with_heat_maps: &with_heat_maps,
            heat_map: &|row, image| self.heat_map(row, image),
        };
        painter.embed(
            &mut shown,
            &rows,
            self.context.effort,
            self.runtime.monitor(),
        )?;
        Ok(shown)
    }

    /// The evidence for the prediction, in the model that made it. A page is worth having without
    /// one that cannot be drawn.
    fn heat_map(&self, row: usize, image: &Image) -> Option<String> {
        // The model itself has learnt these images, and would find nothing.
        if let Some(nth) = self.catalogue.oddest.iter().position(|&odd| odd == row) {
            let map = &self.context.oddest.as_ref()?.maps[nth];
            return Some(data_uri("png", &map.layer_png().ok()?));
        }
        let folds = self
            .subject
            .scored
            .and_then(|(_, it)| it.outputs.folds.as_ref());
        let own_model = folds.and_then(|folds| Some(&folds.models[*folds.of_image.get(row)?]));
        let model = own_model.unwrap_or(self.model);
        let guess = self.catalogue.entries[row].guess?;
        let evidence = if guess.unknown {
            Verdict::Unknown
        } else {
            let name = &self.catalogue.classes[guess.predicted];
            Verdict::Class(model.classes.iter().position(|class| class == name)?)
        };
        let map = model.sketch(image, evidence, self.runtime).ok()?;
        Some(data_uri("png", &map.layer_png().ok()?))
    }
}

/// The lists end to end, with each row only where it first comes.
fn distinct<const N: usize>(lists: [&[usize]; N]) -> Vec<usize> {
    let mut seen = HashSet::new();
    let rows = lists.into_iter().flatten().copied();
    rows.filter(|&row| seen.insert(row)).collect()
}
