//! The plain verdict that opens a report.

use serde::Serialize;

use super::Context;
use super::lists::{Kind, Lists};
use super::scores::percent;
use crate::stats::eval::Metrics;

const WEAKEST_CLASSES: usize = 3;
/// A class with fewer training images than this is called small.
const SMALL_CLASS: usize = 10;
/// Classes are called uneven if the largest is this many times the smallest.
const UNEVEN: usize = 10;
/// With a wider interval than this, two recipes can hardly be told apart.
const WIDE_INTERVAL: f64 = 0.1;
/// Fewer errors than this share are not worth another recipe.
const FEW_ERRORS: f64 = 0.03;
/// Labels are worth an audit once this share of them is in doubt.
const MANY_DOUBTS: f64 = 0.01;
/// A fall from validation to test is remarked on from this size, unless it may be chance.
const LARGE_FALL: f64 = 0.05;
/// A prediction below this probability is called uncertain.
pub(super) const UNCERTAIN: f32 = 0.8;

/// What the verdict rests on.
pub(super) struct Facts<'a> {
    pub metrics: Option<&'a Metrics>,
    /// Such as "test images".
    pub scored: &'a str,
    pub lists: &'a Lists,
    /// The model's classes, and the training images of each.
    pub classes: &'a [String],
    pub counts: &'a [usize],
    /// Of a sample of the scored images, how many the model was trained on, and its size.
    pub seen: [usize; 2],
    pub validation_images: usize,
    pub uncertain: usize,
    pub problems: Vec<String>,
    pub is_out_of_fold: bool,
    pub is_of_good_parts: bool,
    pub context: &'a Context,
}

#[derive(Serialize)]
pub(super) struct Summary {
    headline: String,
    topics: Vec<(&'static str, Vec<Line>)>,
}

type Line = Vec<Piece>;

#[derive(Serialize)]
struct Piece {
    text: String,
    is_code: bool,
}

fn plain(text: String) -> Line {
    vec![Piece {
        text,
        is_code: false,
    }]
}

/// A message with code between backticks.
fn marked(text: &str) -> Line {
    let piece = |(at, text): (usize, &str)| Piece {
        text: text.into(),
        is_code: at % 2 == 1,
    };
    text.split('`').enumerate().map(piece).collect()
}

/// `1 image` or `2,000 images`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    let digits = count.to_string();
    let mut text = String::new();
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    match (count, noun.strip_suffix('s')) {
        (1, Some(singular)) => format!("{text} {singular}"),
        _ => format!("{text} {noun}"),
    }
}

impl Facts<'_> {
    pub(super) fn summary(&self) -> Summary {
        let mut headlines = [self.audit(), self.passing(), self.score(), self.sorting()]
            .into_iter()
            .flatten();
        let headline = headlines.next().unwrap_or_default();
        let mut topics = vec![("Also", headlines.map(plain).collect())];
        if let Some(metrics) = self.metrics {
            if self.passing().is_none() {
                topics.push(("Inspection", inspection(metrics)));
            }
            topics.push(("How it was measured", self.method(metrics)));
            topics.push(("Weakest classes", weakest(metrics)));
            topics.push(("Held-out classes", enrolment(metrics)));
        }
        topics.push(("The model", self.branches()));
        topics.push(("The data", self.problems()));
        topics.push(("What to try next", vec![self.advice()]));
        topics.retain(|(_, lines)| !lines.is_empty());
        Summary { headline, topics }
    }

    fn is_audit(&self) -> bool {
        self.context.findings.is_some()
    }

    fn audit(&self) -> Option<String> {
        let labels = counted(self.metrics?.count, "labels");
        let mut text = match self.context.findings.as_ref()?.wrong_labels.len() {
            0 => format!("Of {labels}, none stands out as wrong."),
            1 => format!("Of {labels}, one is likely wrong."),
            count => format!("Of {labels}, {count} are likely wrong."),
        };
        if !self.lists.copies.is_empty() {
            let sets = counted(self.lists.copies.len(), "sets");
            text += &format!(" Labels also differ within {sets} of copies.");
        }
        Some(text)
    }

    /// In place of the accuracy of a model of good parts alone.
    fn passing(&self) -> Option<String> {
        let counts = self.metrics?.inspection.as_ref()?;
        let good = counted(counts.good_count, "good images");
        let defective = counted(counts.defective_count, "defective images");
        let caught = counts.defective_count - counts.escapes;
        let alarms = counts.false_alarms;
        self.is_of_good_parts.then(|| match counts.defective_count {
            0 => format!("The model rejects {alarms} of {good}. There is no defect to try it on."),
            _ => format!("The model rejects {caught} of {defective}, and {alarms} of {good}."),
        })
    }

    fn score(&self) -> Option<String> {
        let metrics = self
            .metrics
            .filter(|_| self.classes.len() > 1 || !self.is_of_good_parts)?;
        let (Some(accuracy), Some(majority)) = (metrics.accuracy, metrics.majority_accuracy) else {
            let reason = metrics.undefined.get("accuracy")?;
            return Some(format!("There is no accuracy: {reason}."));
        };
        Some(format!(
            "The model gets {} of {} right. Always answering the commonest class would get {}.",
            percent(accuracy),
            counted(metrics.count - metrics.unseen_count, self.scored),
            percent(majority)
        ))
    }

    fn sorting(&self) -> Option<String> {
        let gallery = &self.lists.gallery;
        let all: usize = gallery.iter().map(|group| group.rows.len()).sum();
        let unknown: usize = self.clusters().sum();
        let mut text = format!(
            "Of {} without a label, the model is at least {:.0}% sure of {} and less sure of {}.",
            counted(all, "images"),
            100.0 * UNCERTAIN,
            counted(all - unknown - self.uncertain, "").trim_end(),
            counted(self.uncertain, "").trim_end(),
        );
        if unknown > 0 {
            let clusters = counted(self.clusters().count(), "clusters");
            let unknown = counted(unknown, "images");
            text += &format!(" It has no class for {unknown}, in {clusters}.");
        }
        (all > 0).then_some(text)
    }

    /// The size of each cluster of unknowns.
    fn clusters(&self) -> impl Iterator<Item = usize> {
        let groups = self.lists.gallery.iter();
        let clusters = groups.filter(|group| matches!(group.kind, Kind::Cluster(_)));
        clusters.map(|group| group.rows.len())
    }

    fn method(&self, metrics: &Metrics) -> Vec<Line> {
        let mut text = match (&metrics.method, self.seen) {
            (Some(method), _) if self.is_out_of_fold => {
                format!("Each image was scored by a model that never saw it: {method}.")
            }
            (Some(method), _) => format!("On images that the model did not learn from: {method}."),
            (None, [0, _]) => "On images that the model did not learn from.".into(),
            (None, [seen, sample]) => format!(
                "The model was trained on these images ({seen} of a sample of {sample}), which \
                 flatters the score."
            ),
        };
        if let Some([low, high]) = metrics.accuracy_interval.filter(|_| !self.is_of_good_parts) {
            let [low, high] = [low, high].map(percent);
            text += &format!(" On more such images, expect {low} to {high} (a 95% interval).");
        }
        let fall = self.fall().map(|validation| {
            format!(
                "In validation the model got {}. Such a fall suggests that these images differ \
                 from the training images, or that the validation images were too like them.",
                percent(validation)
            )
        });
        [text].into_iter().chain(fall).map(plain).collect()
    }

    /// The accuracy in validation, if the score here is far below it.
    fn fall(&self) -> Option<f64> {
        let metrics = self.metrics?;
        let [_, high] = metrics.accuracy_interval?;
        let validation = self.context.validation_accuracy?;
        let accuracy = metrics.accuracy?;
        // At the same accuracy, a small validation set can come out this much higher by chance.
        let luck = 1.96 * (accuracy * (1.0 - accuracy) / self.validation_images as f64).sqrt();
        (validation > high + luck && validation - accuracy >= LARGE_FALL).then_some(validation)
    }

    fn branches(&self) -> Vec<Line> {
        let methods = self.context.branches.iter().map(|branch| &*branch.method);
        let text = match Vec::from_iter(methods)[..] {
            [] | [""] => return Vec::new(),
            [method] => format!("One branch: {method}."),
            ref all => format!("It joins {} branches: {}.", all.len(), all.join("; ")),
        };
        vec![plain(text)]
    }

    fn doubts(&self) -> Option<String> {
        let labels = counted(self.lists.doubted, "labels");
        let scored = counted(self.metrics?.count, self.scored);
        let training = counted(self.lists.training_labels.len(), "labels");
        match [self.lists.doubted, self.lists.training_labels.len()] {
            [0, 0] => None,
            [_, 0] => Some(format!("{labels} may be wrong among the {scored}.")),
            [0, _] => Some(format!(
                "{training} may be wrong among the training images."
            )),
            _ => Some(format!(
                "{labels} may be wrong among the {scored}, and {training} among the training images."
            )),
        }
    }

    fn problems(&self) -> Vec<Line> {
        let mut lines = Vec::from_iter(self.doubts().filter(|_| !self.is_audit()));
        if !self.lists.outliers.is_empty() {
            let outliers = counted(self.lists.outliers.len(), "outliers");
            lines.push(format!("It has {outliers}, far from every class."));
        }
        if !self.lists.oddest.is_empty() {
            lines.push("Look at the oddest training images, in case one is defective.".into());
        }
        lines.extend(self.class_sizes());
        if lines.is_empty() && self.problems.is_empty() {
            lines.push("No problem was found.".into());
        }
        let warnings = self.problems.iter().map(|text| marked(&sentence(text)));
        warnings.chain(lines.into_iter().map(plain)).collect()
    }

    fn class_sizes(&self) -> Option<String> {
        let sizes = || self.counts.iter().copied().zip(self.classes);
        let (fewest, smallest) = sizes().min().filter(|_| !self.is_of_good_parts)?;
        let (most, largest) = sizes().max()?;
        let images = counted(fewest, "images");
        if most >= UNEVEN * fewest {
            return Some(format!(
                "The classes are uneven: the model learnt “{smallest}” from {images} and \
                 “{largest}” from {most}."
            ));
        }
        let small = sizes().filter(|&(count, _)| count < SMALL_CLASS).count();
        (small > 0).then(|| {
            format!(
                "The model learnt {small} of the {} classes from fewer than {SMALL_CLASS} images; \
                 “{smallest}” had {images}.",
                self.classes.len()
            )
        })
    }

    /// The first thing that stands in the way.
    fn advice(&self) -> Line {
        let Some(metrics) = self.metrics.filter(|metrics| metrics.accuracy.is_some()) else {
            return marked(self.advice_without_a_score());
        };
        if self.is_of_good_parts {
            return marked(self.advice_on_good_parts(metrics));
        }
        let doubted = self.lists.doubted + self.lists.copies.len();
        let [low, high] = metrics.accuracy_interval.unwrap_or([0.0, 1.0]);
        let errors = 1.0 - metrics.accuracy.unwrap_or(0.0);
        let advice = if self.is_audit() && doubted > 0 {
            "Work through the images below, download the manifest, and run `siamlda train \
             manifest.csv`."
        } else if self.is_audit() {
            "Go on to `siamlda train`."
        } else if self.seen[0] > 0 {
            "Get an honest score, from images that the model has not seen or from `siamlda cv`."
        } else if self.fall().is_some() {
            "Train on images like these too. If several images show one subject, keep them \
             together with `--group`, for an honest validation."
        } else if metrics
            .inspection
            .as_ref()
            .is_some_and(|it| it.target_escape_rate.is_none())
        {
            "Choose an escape rate under Inspection, and run the `siamlda calibrate` that it gives."
        } else if self.context.could_try_more && errors > FEW_ERRORS {
            "Train with `--backbone auto`, which tries several pretrained networks, and keeps those \
             that help."
        } else if high - low > WIDE_INTERVAL && !self.is_out_of_fold {
            "Too few images were scored to trust the figure. `siamlda cv` scores all of them."
        } else if metrics.majority_accuracy >= Some(low) {
            "The model may be no better than that constant answer. Check that you can tell the \
             classes apart in the pictures below, and add images of the rarer ones."
        } else if doubted as f64 >= MANY_DOUBTS * metrics.count as f64 {
            "Look at the likely wrong labels below. If some are indeed wrong, `siamlda audit` \
             checks all the others."
        } else if let Some(advice) = about_confusion(metrics).filter(|_| errors > FEW_ERRORS) {
            return plain(advice);
        } else {
            "Try it on images from another day or camera, with `siamlda report`, before you rely \
             on it."
        };
        marked(advice)
    }

    fn advice_on_good_parts(&self, metrics: &Metrics) -> &'static str {
        match &metrics.inspection {
            Some(counts) if counts.escapes > 0 => {
                "Look at the escapes. `siamlda enroll --add` teaches the model a mistake, and a \
                 larger `--img-size` shows it smaller defects."
            }
            Some(counts) if counts.defective_count > 0 => {
                "Try it on parts from another day, with `siamlda report`, before you rely on it."
            }
            _ => {
                "Check that the oddest training images are good. When you have defects, \
                 `siamlda report` shows how many the model finds."
            }
        }
    }

    fn advice_without_a_score(&self) -> &'static str {
        if self.metrics.is_some() {
            "If the folders are not classes, write this report with `--unlabelled`. If they are \
             new classes, `siamlda enroll` adds them."
        } else if self.clusters().count() > 0 {
            "Name any cluster that is a new class, and check the least certain images. `siamlda \
             train` reads the manifest, and `siamlda enroll` the new classes."
        } else {
            "Check the least certain images of each class, accept the rest, and run `siamlda \
             train` on the manifest."
        }
    }
}

fn inspection(metrics: &Metrics) -> Vec<Line> {
    let line = metrics.inspection.iter().map(|counts| {
        plain(format!(
            "{} of the {} passed as “{}”, and {} of the {} did not.",
            counts.escapes,
            counted(counts.defective_count, "defective images"),
            counts.good_class,
            counts.false_alarms,
            counted(counts.good_count, "good images"),
        ))
    });
    line.collect()
}

fn enrolment(metrics: &Metrics) -> Vec<Line> {
    let line = metrics.enrolment.iter().map(|scores| {
        plain(format!(
            "Enrolled from {} each, they would be recognised {} of the time beside the model's \
             classes, and {} in their place.",
            counted(scores.images_per_class, "images"),
            percent(scores.accuracy),
            percent(scores.accuracy_replacing),
        ))
    });
    line.collect()
}

fn weakest(metrics: &Metrics) -> Vec<Line> {
    let line = |class: usize| {
        let recall = (*metrics.per_class_recall.get(class)?)?;
        let rival = *metrics.confusions_of(class).first()?;
        Some(plain(format!(
            "“{}”: {} of {} right, and {} taken for “{}”.",
            metrics.classes[class],
            percent(recall),
            counted(metrics.per_class_count[class], "images"),
            rival.count,
            metrics.classes[rival.class]
        )))
    };
    let classes = metrics.classes_by_recall().into_iter();
    classes.take(WEAKEST_CLASSES).filter_map(line).collect()
}

fn about_confusion(metrics: &Metrics) -> Option<String> {
    let (label, taken_for) = *metrics.commonest_confusions().first()?;
    let names = [label, taken_for.class].map(|class| &metrics.classes[class]);
    // Merging would leave one class, or pass defects.
    let good = metrics.inspection.as_ref().map(|it| &it.good_class);
    let may_merge = metrics.known() > 2 && good.is_none_or(|good| !names.contains(&good));
    let merge = if may_merge {
        ", or merge them if the difference does not matter"
    } else {
        ""
    };
    let [label, taken_for] = names;
    Some(format!(
        "The commonest error takes “{label}” for “{taken_for}”. Add images of both{merge}."
    ))
}

/// A warning, which starts in lower case and has no full stop, as a sentence.
fn sentence(warning: &str) -> String {
    let mut letters = warning.trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}
