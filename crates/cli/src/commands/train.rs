use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, InspectionMetrics, Metrics, Runtime, Trained, Training};

use super::recipe_flags::RecipeFlags;
use crate::options::{BadFiles, Overwrite, Reading, print_line};
use crate::terminal::{printable, signals};

#[derive(Args)]
pub struct Train {
    /// A folder, a manifest, a benchmark's files, or demo, mnist, fashion-mnist, cifar10 or stl10
    data: PathBuf,
    /// The run folder [default: runs/NAME, where NAME is the data's]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Validate on these images, and hold none of the training images out
    #[arg(long, value_name = "DATA")]
    val: Option<PathBuf>,
    /// The class that passes inspection, or a name for images without labels. The model also rejects
    /// whatever is unlike them [default: the class, if there is only one]
    #[arg(long, value_name = "CLASS")]
    good: Option<String>,
    /// Go on with a run that was stopped, to the same weights
    #[arg(long, conflicts_with = "force")]
    resume: bool,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    recipe: RecipeFlags,
    #[command(flatten)]
    reading: Reading,
}

impl Train {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        signals::stop_gently();
        let trained = self.training(runtime)?.run(runtime)?;
        print_line(self.summary(&trained))
    }

    /// Opens the data, and returns the run that the flags describe.
    pub fn training(&self, runtime: &Runtime) -> Result<Training> {
        let mut settings = self.recipe.settings()?;
        settings.good = self.good.clone().or(settings.good);
        let folder = self.folder();
        let mut options = self.reading.options();
        options.no_guess |= self.resume && Training::stopped_before_guessing(&folder);
        let open = |path: &Path| Dataset::open_with(path, &options, runtime.monitor());
        let data = match settings.good {
            Some(_) => Dataset::open_partly_labelled(&self.data, &options, runtime.monitor())?,
            None => open(&self.data)?,
        };
        let training = Training::new(&data)
            .settings(settings)
            .folder(folder)
            .reading([&self.data])
            .reading(&self.val)
            .reading(self.recipe.config())
            .resume(self.resume)
            .force(self.overwrite.force)
            .skip_bad(self.bad.skip_bad);
        Ok(match &self.val {
            Some(path) => training.validation(&open(path)?),
            None => training,
        })
    }

    /// The scores, and where the results are.
    pub fn summary(&self, trained: &Trained) -> String {
        let mut lines = Vec::new();
        for (name, metrics) in [("validation", &trained.validation), ("test", &trained.test)] {
            let Some(metrics) = metrics else { continue };
            // With one class every image gets its label.
            if metrics.per_class_count.len() > 1 {
                lines.extend(score(name, metrics));
            }
            lines.extend(metrics.inspection.as_ref().map(|it| inspection(name, it)));
        }
        for (name, file) in [
            ("model: ", "model.safetensors"),
            ("figure:", "projection.svg"),
            ("report:", "report.html"),
        ] {
            lines.push(format!("{name} {}", self.folder().join(file).display()));
        }
        printable(&lines.join("\n"))
    }

    fn folder(&self) -> PathBuf {
        self.out
            .clone()
            .unwrap_or_else(|| default_folder(&self.data))
    }
}

/// The accuracy, beside what guessing would give and how it was measured.
fn score(name: &str, metrics: &Metrics) -> Option<String> {
    let mut text = format!("{name} accuracy {:.4}", metrics.accuracy?);
    if let Some([low, high]) = metrics.accuracy_interval {
        text += &format!(" (95%: {low:.4} to {high:.4})");
    }
    text += &format!(" on {} images", metrics.count - metrics.unseen_count);
    if let Some(majority) = metrics.majority_accuracy {
        text += &format!("\n  always naming the majority class: {majority:.4}");
    }
    text += &scores_of_classes(metrics);
    if let Some(method) = &metrics.method {
        text += &format!("\n  method: {method}");
    }
    Some(text + &scores_of_new_classes(metrics))
}

fn inspection(name: &str, scores: &InspectionMetrics) -> String {
    let mut text = format!(
        "{name}: {} of {} good images do not pass",
        scores.false_alarms, scores.good_count
    );
    if scores.defective_count > 0 {
        text += &format!(
            ", and {} of {} defective ones do",
            scores.escapes, scores.defective_count
        );
    }
    text + &scores
        .auroc
        .map_or(String::new(), |it| format!("; AUROC {it:.4}"))
}

/// What the accuracy hides: rare classes, classes with too few images to judge by, and classes that
/// are mostly missed.
fn scores_of_classes(metrics: &Metrics) -> String {
    /// With fewer, even a class that is always right may be missed one time in two.
    const FEWEST_TO_JUDGE: usize = 5;
    const MOST_NAMED: usize = 8;
    let counts = metrics
        .per_class_count
        .iter()
        .zip(&metrics.per_class_recall);
    let scored = metrics.classes.iter().zip(counts);
    let scored = scored.filter_map(|(name, (&count, &recall))| Some((name, count, recall?)));
    let largest = scored.clone().map(|(_, count, _)| count).max().unwrap_or(0);
    let is_unbalanced = scored.clone().any(|(_, count, _)| 2 * count < largest);
    let mut text = String::new();
    if let Some(balanced) = metrics.balanced_accuracy.filter(|_| is_unbalanced) {
        text += &format!("\n  balanced accuracy, in which each class counts alike: {balanced:.4}");
        if let Some([low, high]) = metrics.balanced_accuracy_interval {
            text += &format!(" (95%: {low:.4} to {high:.4})");
        }
    }
    let (judged, too_few): (Vec<_>, Vec<_>) =
        scored.partition(|&(_, count, _)| count >= FEWEST_TO_JUDGE);
    let missed = judged.into_iter().filter(|&(_, _, recall)| recall < 0.5);
    let rare = too_few.into_iter().filter(|_| is_unbalanced);
    for (heading, classes) in [
        ("mostly missed", Vec::from_iter(missed)),
        ("too few to judge", rare.collect()),
    ] {
        let named = classes
            .iter()
            .take(MOST_NAMED)
            .map(|(name, count, recall)| {
                format!("{name} ({:.0} of {count} right)", recall * *count as f64)
            });
        let mut names: Vec<String> = named.collect();
        if classes.len() > MOST_NAMED {
            names.push(format!("and {} more", classes.len() - MOST_NAMED));
        }
        if !names.is_empty() {
            text += &format!("\n  {heading}: {}", names.join(", "));
        }
    }
    text
}

/// A line for each score, if any class was held out.
fn scores_of_new_classes(metrics: &Metrics) -> String {
    if metrics.enrolment.is_empty() {
        return String::new();
    }
    let count = metrics.unseen_classes.len();
    let mut text = format!("\n  held-out classes, which the model does not know: {count}");
    if let Some(auroc) = metrics.unknowns.and_then(|unknowns| unknowns.auroc) {
        text += &format!("\n    as unknowns: AUROC {auroc:.4}");
    }
    for enrolment in &metrics.enrolment {
        text += &format!("\n    enrolled {enrolment}");
    }
    text
}

fn default_folder(data: &Path) -> PathBuf {
    let data = data.canonicalize().unwrap_or_else(|_| data.into());
    let name = if data.is_file() {
        data.file_stem()
    } else {
        data.file_name()
    };
    let name = name.map_or("run".into(), |name| name.to_string_lossy());
    Path::new("runs").join(name.trim_start_matches("builtin:"))
}
