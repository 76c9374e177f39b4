use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use siamlda::{Dataset, Model, Pairs, Runtime, Space, Table, Task};

use crate::options::{BadFiles, Reading, print_line};
use crate::terminal::{say, stdout};

#[derive(Args)]
pub(crate) struct Verify {
    /// A run folder or a model file
    model: PathBuf,
    /// Two images; two folders, whose files are paired by name; two data sets, which are paired in
    /// order; or one image and any of these
    #[arg(num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set)]
    #[arg(required_unless_present = "pairs")]
    sides: Vec<PathBuf>,
    /// A table with the columns a and b, and perhaps same (true or false)
    #[arg(long, value_name = "CSV", conflicts_with = "sides")]
    pairs: Option<PathBuf>,
    /// discriminant or features [default: as the model does]
    #[arg(long, value_name = "NAME")]
    space: Option<Space>,
    /// Print the scores of labelled pairs as JSON, in place of the CSV
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    reading: Reading,
}

impl Verify {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let mut model = Model::load(&self.model)?;
        if let Some(space) = self.space {
            model = model.with_space(Task::Pairs, space);
        }
        let pairs = self.open(runtime)?;
        let pairs = pairs.without_bad(self.bad.skip_bad, runtime.monitor())?;
        let results = pairs.verify(&model, runtime)?;
        let metrics = pairs.score(&results, runtime)?;
        // Tables for a contrastive loss often write 0 for the same class.
        let auroc = metrics.as_ref().and_then(|metrics| metrics.auroc);
        if self.pairs.is_some() && auroc.is_some_and(|auroc| auroc < 0.5) {
            say("warning: the pairs marked as the same lie further apart; 1 must mean the same");
        }
        if self.json {
            let metrics = metrics.context(
                "--json scores labelled pairs; give --pairs a table with a column 'same'",
            )?;
            return print_line(serde_json::to_string_pretty(&metrics)?);
        }
        let header = ["a", "b", "distance", "probability", "same"];
        let rows = pairs.names().zip(results).map(|([a, b], result)| {
            [
                a.into(),
                b.into(),
                result.distance.into(),
                result.probability.into(),
                result.same.into(),
            ]
        });
        Table::write_rows(&mut stdout(), &header, rows)?;
        if let Some(metrics) = metrics {
            say(&metrics.to_string());
        }
        Ok(())
    }

    fn open(&self, runtime: &Runtime) -> Result<Pairs> {
        if let Some(table) = &self.pairs {
            return Ok(Pairs::read(table)?);
        }
        let (a, b) = self.sides.split_at(1);
        let options = self.reading.options();
        let open = |side| Dataset::open_inputs(side, &options, runtime.monitor());
        let are_folders = self.sides.iter().all(|side| side.is_dir());
        let pair = if are_folders {
            Pairs::by_name
        } else {
            Pairs::new
        };
        Ok(pair(&open(a)?, &open(b)?)?)
    }
}
