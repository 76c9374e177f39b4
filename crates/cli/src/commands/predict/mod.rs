mod answers;
mod lines;

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use siamlda::{Dataset, Event, Model, Prediction, Runtime, Sorter};

use self::answers::{Answer, Layout};
use crate::options::{Inputs, Priors, UnknownSpace, rate};
use crate::terminal::{say, stdout};

const STANDARD_INPUT: &str = "-";

#[derive(Args)]
#[command(
    after_help = "With - as INPUT, the model stays loaded and answers each path on standard input \
                  at once."
)]
pub(crate) struct Predict {
    /// A run folder or a model file
    model: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Rows for each image, most probable class first
    #[arg(long, value_name = "N", default_value = "1")]
    top_k: NonZeroUsize,
    /// The share of images of known classes to flag as unknown [default: the model's]
    #[arg(long, value_name = "R", value_parser = rate)]
    false_reject_rate: Option<f64>,
    #[command(flatten)]
    unknown_space: UnknownSpace,
    /// Add the column unknown_score, the distance that decides is_unknown
    #[arg(long)]
    unknown_score: bool,
    /// Print a line of JSON for each image, instead of CSV
    #[arg(long)]
    json: bool,
    /// Copy each image into a folder for its class, or `unknown`; nothing is overwritten
    #[arg(long, value_name = "DIR")]
    sort_into: Option<PathBuf>,
    #[command(flatten)]
    priors: Priors,
}

impl Predict {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let inputs = self.inputs.paths();
        let is_stream = inputs.contains(&STANDARD_INPUT.into());
        ensure!(
            !is_stream || inputs.len() == 1,
            "- reads the paths from standard input, so give no other input beside it"
        );
        let model = self.model()?;
        let layout = Layout {
            model: &model,
            top_k: self.top_k.get(),
            has_unknown_score: self.unknown_score,
            has_sorted_to: self.sort_into.is_some(),
            is_stream,
        };
        if is_stream {
            self.answer_stream(&layout, runtime)
        } else {
            self.answer_inputs(&layout, runtime)
        }
    }

    /// Stops at the first error.
    fn answer_inputs(&self, layout: &Layout<'_>, runtime: &Runtime) -> Result<()> {
        let data = self.inputs.open_for(layout.model, runtime)?;
        if self.sort_into.is_some() {
            ensure_files(&data)?;
        }
        let mut sorter = self.sorter(layout.model, runtime)?;
        let runtime = without_bar_on_screen(runtime);
        let mut predictions = layout.model.predictions(&data, &runtime);
        // An error in the first images leaves the output empty, without even a header.
        let first = predictions.next().transpose()?;
        let predictions = first.map(Ok).into_iter().chain(predictions);
        let mut failure = None;
        let answers = predictions.enumerate().map_while(|(index, prediction)| {
            let outcome = sorted(&mut sorter, data.path(index), prediction);
            failure = outcome.as_ref().err().cloned();
            let path = data.name(index);
            failure.is_none().then_some(Answer { path, outcome })
        });
        self.write(layout, answers)?;
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Answers an error too, and goes on.
    fn answer_stream(&self, layout: &Layout<'_>, runtime: &Runtime) -> Result<()> {
        let mut sorter = self.sorter(layout.model, runtime)?;
        let predictor = layout.model.predictor(runtime)?;
        let mut reading = Ok(());
        let lines = lines::paths(io::stdin().lock());
        let lines = lines.map_while(|line| line.map_err(|cause| reading = Err(cause)).ok());
        let mut errors = 0;
        let answers = lines.map(|line| {
            let prediction = line
                .check()
                .and_then(|()| predictor.predict_file(&line.path));
            let outcome = sorted(&mut sorter, Some(&line.path), prediction);
            errors += usize::from(outcome.is_err());
            let path = Dataset::from_paths(vec![line.path]).name(0);
            Answer { path, outcome }
        });
        self.write(layout, answers)?;
        if errors > 0 {
            say(&format!("warning: {errors} of the answers had an error"));
        }
        reading.context("standard input")
    }

    fn write(&self, layout: &Layout<'_>, mut answers: impl Iterator<Item = Answer>) -> Result<()> {
        let written = if self.json {
            layout.write_json_lines(&mut stdout(), &mut answers)
        } else {
            layout.write_csv(&mut stdout(), &mut answers)
        };
        match written {
            // Nobody reads the rows any more, but the images must still be copied.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && layout.has_sorted_to => {
                answers.for_each(drop);
                Ok(())
            }
            other => Ok(other?),
        }
    }

    fn sorter<'a>(&self, model: &'a Model, runtime: &Runtime) -> Result<Option<Sorter<'a>>> {
        let open = |folder| Sorter::new(model, folder, runtime.monitor());
        Ok(self.sort_into.as_ref().map(open).transpose()?)
    }

    fn model(&self) -> Result<Model> {
        let mut model = self.priors.apply(Model::load(&self.model)?)?;
        model = self.unknown_space.apply(model)?;
        if let Some(rate) = self.false_reject_rate {
            model = model.with_false_reject_rate(rate)?;
        }
        if model.info().false_reject_rate.is_none() {
            say("warning: is_unknown is empty, since the model has no threshold; `info` says why");
        }
        Ok(model)
    }
}

fn ensure_files(data: &Dataset) -> Result<()> {
    match (0..data.len()).find(|&index| data.path(index).is_none()) {
        Some(index) => bail!(
            "{}: is not a file of its own, so --sort-into cannot copy it",
            data.name(index)
        ),
        None => Ok(()),
    }
}

/// The prediction, and the file's copy if there is a sorter.
fn sorted(
    sorter: &mut Option<Sorter<'_>>,
    file: Option<&Path>,
    prediction: siamlda::Result<Prediction>,
) -> siamlda::Result<(Prediction, Option<PathBuf>)> {
    let prediction = prediction?;
    let copy = match sorter.as_mut().zip(file) {
        Some((sorter, file)) => Some(sorter.copy(file, &prediction)?),
        None => None,
    };
    Ok((prediction, copy))
}

/// A progress bar would draw over the rows as they come.
fn without_bar_on_screen(runtime: &Runtime) -> Runtime {
    let is_on_screen = io::stdout().is_terminal();
    runtime.with_relay(move |event, monitor| {
        if !(is_on_screen && matches!(event, Event::Progress { .. })) {
            monitor.event(event);
        }
    })
}
