use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use siamlda::{Dataset, EvalOptions, Runtime, Space, Split, Task};

use super::embedder::ModelOrBackbone;
use crate::options::{BadFiles, Format, Priors, Reading, print_line};

#[derive(Args)]
pub(crate) struct Eval {
    #[command(flatten)]
    source: ModelOrBackbone,
    /// Labelled images
    data: PathBuf,
    /// train, val or test [default: test if there is one, and otherwise all images]
    #[arg(long, value_name = "NAME")]
    split: Option<Split>,
    /// Retrieve from these labelled images (their train split, if they have one), not from the rest
    /// of DATA
    #[arg(long, value_name = "DATA")]
    gallery: Option<PathBuf>,
    /// The space of the retrieval scores: discriminant or features [default: as for `embed`]
    #[arg(long, value_name = "NAME")]
    space: Option<Space>,
    /// Leave out the retrieval scores, which take the longest on many images
    #[arg(long, conflicts_with_all = ["gallery", "max_queries"])]
    no_retrieval: bool,
    /// Of more images than this, a random sample are the queries of retrieval [default: 10000]
    #[arg(long, value_name = "N")]
    max_queries: Option<NonZeroUsize>,
    /// Score escapes against false alarms, where only this class should pass [default: the model's
    /// good class]
    #[arg(long, value_name = "CLASS")]
    good: Option<String>,
    #[command(flatten)]
    priors: Priors,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    reading: Reading,
}

impl Eval {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let model = self.source.model()?;
        ensure!(
            model.is_some() || (self.good.is_none() && self.priors.is_empty()),
            "a backbone has no classes; leave out --good and --prior"
        );
        let mut model = model.map(|model| self.priors.apply(model)).transpose()?;
        if let (Some(model), Some(good)) = (&mut model, &self.good) {
            *model = model.with_good_class(good)?;
        }
        let data = self
            .reading
            .open_split(&self.data, self.split, &[Split::Test], runtime)?;
        let data = checked_and_grouped(&data, &self.bad, runtime)?;
        let mut options = EvalOptions::default();
        if self.no_retrieval || self.max_queries.is_some() {
            options.max_queries = self.max_queries.map_or(0, usize::from);
        }
        if let Some(path) = &self.gallery {
            let gallery = self
                .reading
                .open_split(path, None, &[Split::Train], runtime)?;
            options.gallery = Some(self.bad.check(&gallery, runtime)?);
        }
        let usual = model.as_ref().map(|model| model.space(Task::Embedding));
        let space = self.space.or(usual);
        let embedder = self.source.embedder(model, space, &data, runtime)?;
        let metrics = embedder.evaluate(&data, &options, runtime)?;
        if self.format.json {
            self.format.print(&metrics)
        } else {
            print_line(format_args!("{metrics:#}"))
        }
    }
}

/// As [`BadFiles::check`], but repeated shots also become groups, since they are worth less to an
/// interval than so many different things would be.
pub(super) fn checked_and_grouped(
    data: &Dataset,
    bad: &BadFiles,
    runtime: &Runtime,
) -> Result<Dataset> {
    let (data, survey) = data.screened(bad.skip_bad, runtime.monitor())?;
    Ok(data.grouped_by_near_duplicates(&survey, runtime.monitor())?)
}
