use anyhow::Result;
use clap::Args;
use siamlda::Runtime;

use super::recipe_flags::RecipeFlags;
use crate::options::{Format, print_line};

#[derive(Args)]
pub(crate) struct Bench {
    /// How long to time training; inference gets half as long
    #[arg(long, value_name = "S", default_value = "4")]
    seconds: f64,
    /// Also print the time of each layer and pass
    #[arg(long)]
    layers: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    recipe: RecipeFlags,
}

impl Bench {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let benchmark = siamlda::benchmark(&self.recipe.settings()?, self.seconds, runtime)?;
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
