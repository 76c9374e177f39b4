use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use siamlda::{Grid, Runtime};

use super::recipe_flags::RecipeFlags;
use crate::options::{BadFiles, Overwrite, Reading, print_line};
use crate::terminal::{say, signals};

#[derive(Args)]
pub(crate) struct Sweep {
    /// Labelled images
    data: PathBuf,
    /// The folder for the results; what it already holds is not trained again
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Your own grid in TOML, in place of the paper's grid for --preset
    #[arg(long, value_name = "FILE", required_unless_present_any = ["preset", "config"])]
    grid: Option<PathBuf>,
    /// Train each cell with the seeds from 0 to N − 1
    #[arg(long, value_name = "N", conflicts_with = "seed")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: Option<u64>,
    /// Train only part I of N; copy the parts' `cells` folders together and run again for the
    /// tables
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = shard)]
    shard: (usize, usize),
    /// Estimate the time and stop
    #[arg(long)]
    estimate: bool,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    recipe: RecipeFlags,
    #[command(flatten)]
    reading: Reading,
}

fn shard(text: &str) -> Result<(usize, usize)> {
    let (index, count) = text
        .split_once('/')
        .context("write it as I/N, such as 1/4")?;
    Ok((index.parse()?, count.parse()?))
}

impl Sweep {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        signals::stop_gently();
        let settings = self.recipe.settings()?;
        let grid = match (&self.grid, settings.preset) {
            (Some(path), _) => Grid::read(path)?,
            (None, Some(preset)) => Grid::paper(preset),
            (None, None) => bail!("there is no grid; give --preset or --grid"),
        };
        let mut grid = grid.overridden(&settings);
        if let Some(count) = self.seeds {
            grid = grid.seeds(0..count);
        }
        let data = self.reading.open(&self.data, runtime)?;
        let sweep = siamlda::Sweep::new(&data, grid, &self.out)
            .reading([&self.data])
            .shard(self.shard.0, self.shard.1)
            .force(self.overwrite.force)
            .skip_bad(self.bad.skip_bad);
        if self.estimate {
            return Ok(sweep.estimate(runtime).map(drop)?);
        }
        let swept = sweep.run(runtime)?;
        if swept.missing > 0 {
            say(&format!(
                "{} runs belong to other shards and are not in {} yet",
                swept.missing,
                self.out.display()
            ));
        }
        print_line(swept.tables.trim_end())
    }
}
