use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Dataset, Embedder, Model, Runtime, Space, Table};

use super::embedder::ModelOrBackbone;
use crate::options::Inputs;
use crate::terminal::{say, stdout};

#[derive(Args)]
pub(crate) struct Cluster {
    #[command(flatten)]
    source: ModelOrBackbone,
    #[command(flatten)]
    inputs: Inputs,
    /// The number of clusters [default: chosen from the images]
    #[arg(long, value_name = "K")]
    clusters: Option<NonZeroUsize>,
    /// Only the images that the model calls unknown
    #[arg(long)]
    unknown: bool,
    /// discriminant or features [default: features]
    #[arg(long, value_name = "NAME")]
    space: Option<Space>,
}

impl Cluster {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        ensure!(
            !(self.unknown && Embedder::is_backbone(&self.source.model)),
            "a backbone has no classes, so no image is unknown to it; leave out --unknown"
        );
        let model = self.source.model()?;
        let mut data = self.inputs.open(runtime)?;
        let space = self.space.or(Some(Space::Features));
        let embedder = self.source.embedder(model, space, &data, runtime)?;
        if let Some(model) = embedder.model().filter(|_| self.unknown) {
            data = unknowns(model, &data, runtime)?;
        }
        // A batch without unknowns is good news, whatever number was asked for.
        let count = self.clusters.filter(|_| !data.is_empty());
        let descriptors = embedder.embed(&data, runtime)?;
        let clusters = descriptors.cluster(count.map(usize::from), runtime)?;
        say(&format!(
            "{} images in {} clusters",
            data.len(),
            clusters.count
        ));
        let rows = (0..data.len()).map(|index| {
            let (cluster, distance) = (clusters.labels[index], clusters.distances[index]);
            [data.name(index).into(), cluster.into(), distance.into()]
        });
        Ok(Table::write_rows(
            &mut stdout(),
            &["path", "cluster", "distance"],
            rows,
        )?)
    }
}

fn unknowns(model: &Model, data: &Dataset, runtime: &Runtime) -> Result<Dataset> {
    ensure!(
        model.info().false_reject_rate.is_some(),
        "the model has no threshold for unknowns; `info` says why, and `calibrate` sets one"
    );
    let mut unknown = Vec::new();
    for (index, prediction) in model.predictions(data, runtime).enumerate() {
        if prediction?.is_unknown == Some(true) {
            unknown.push(index);
        }
    }
    Ok(data.subset(&unknown))
}
