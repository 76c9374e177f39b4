use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Model, ModelBenchmark, Runtime, Settings};

use super::recipe_flags::RecipeFlags;
use crate::options::{Format, print_line};

#[derive(Args)]
pub(crate) struct Bench {
    /// A run folder or a model file, whose predictions are timed instead of a recipe
    model: Option<PathBuf>,
    /// How long to time a model, or training; a recipe's inference gets half as long
    #[arg(long, value_name = "S", default_value = "4")]
    seconds: f64,
    /// Also print the time of each layer and pass
    #[arg(long, conflicts_with = "model")]
    layers: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    recipe: RecipeFlags,
}

impl Bench {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let settings = self.recipe.settings()?;
        if let Some(model) = &self.model {
            ensure!(
                settings == Settings::default(),
                "a model is timed as it is; give either MODEL or the flags of a recipe"
            );
            let benchmark = ModelBenchmark::measure(&Model::load(model)?, self.seconds, runtime)?;
            return self.format.print(&benchmark);
        }
        let benchmark = siamlda::benchmark(&settings, self.seconds, runtime)?;
        self.format.print(&benchmark)?;
        let mut layers = benchmark
            .layers
            .iter()
            .filter(|_| self.layers && !self.format.json);
        layers.try_for_each(|layer| {
            print_line(format_args!(
                "{:>9.2} ms  {}",
                layer.milliseconds, layer.name
            ))
        })
    }
}
