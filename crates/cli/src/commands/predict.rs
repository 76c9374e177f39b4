use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use siamlda::{Cell, Event, Model, Monitor, Prediction, Runtime, Space, Table, Task};

use crate::options::{Inputs, Priors, rate};
use crate::terminal::{say, stdout};

#[derive(Args)]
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
    /// Flag unknowns in the discriminant or the features space [default: as the model does]
    #[arg(long, value_name = "NAME")]
    unknown_space: Option<Space>,
    /// Add the column unknown_score, the distance that decides is_unknown
    #[arg(long)]
    unknown_score: bool,
    #[command(flatten)]
    priors: Priors,
}

impl Predict {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let model = self.model()?;
        let data = self.inputs.open(runtime)?;
        let mut header = vec!["path", "label", "probability", "distance", "is_unknown"];
        header.extend(self.unknown_score.then_some("unknown_score"));
        header.extend(model.good_class().map(|_| "passed"));

        let runtime = without_bar_on_screen(runtime);
        let mut predictions = model.predictions(&data, &runtime);
        // An error in the first images leaves the output empty, without even a header.
        let first = predictions.next().transpose()?;
        let mut failure = None;
        Table::write(&mut stdout(), &header, |table| {
            for (index, prediction) in first.map(Ok).into_iter().chain(predictions).enumerate() {
                match prediction {
                    Ok(prediction) => self.write(table, &model, &data.name(index), &prediction)?,
                    Err(error) => failure = Some(error),
                }
            }
            Ok(())
        })?;
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// The rows of one image.
    fn write(
        &self,
        table: &mut Table<'_>,
        model: &Model,
        path: &str,
        prediction: &Prediction,
    ) -> io::Result<()> {
        for class in prediction.top(self.top_k.get()) {
            let mut cells = vec![
                path.into(),
                model.classes()[class].as_str().into(),
                prediction.probabilities[class].into(),
                prediction.distances[class].into(),
                prediction.is_unknown.into(),
            ];
            cells.extend(self.unknown_score.then(|| prediction.unknown_score.into()));
            cells.extend(prediction.passed.map(Cell::from));
            table.row(cells)?;
        }
        Ok(())
    }

    fn model(&self) -> Result<Model> {
        let mut model = self.priors.apply(Model::load(&self.model)?)?;
        if let Some(space) = self.unknown_space {
            model = model.with_space(Task::Unknowns, space);
        }
        if let Some(rate) = self.false_reject_rate {
            model = model.with_false_reject_rate(rate)?;
        }
        if model.info().false_reject_rate.is_none() {
            say(
                "warning: is_unknown is empty, because too few held-out images calibrated the \
                 model; run `calibrate`",
            );
        }
        Ok(model)
    }
}

/// A progress bar would draw over the rows as they come.
fn without_bar_on_screen(runtime: &Runtime) -> Runtime {
    struct WithoutProgress(Runtime);

    impl Monitor for WithoutProgress {
        fn event(&self, event: Event<'_>) {
            if !matches!(event, Event::Progress { .. }) {
                self.0.monitor().event(event);
            }
        }

        fn should_stop(&self) -> bool {
            self.0.monitor().should_stop()
        }
    }

    if !io::stdout().is_terminal() {
        return runtime.clone();
    }
    let monitor = WithoutProgress(runtime.clone());
    runtime.clone().with_monitor(Arc::new(monitor))
}
