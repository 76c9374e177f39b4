use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Index, Output, Runtime, Table};

use crate::options::{Inputs, Overwrite};
use crate::terminal::{say, stdout};

#[derive(Args)]
pub(crate) struct Search {
    /// A file that `index` wrote
    index: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Rows for each query, nearest first
    #[arg(long, value_name = "N", default_value = "5")]
    top_k: NonZeroUsize,
    /// Only the nearest image of each class, so that the rows are the nearest classes
    #[arg(long)]
    distinct: bool,
    /// Also write a page with each query beside its candidates, to confirm their labels by eye
    #[arg(long, value_name = "X.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
}

impl Search {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let claim = |page: &PathBuf| {
            let output = Output::new(page).force(self.overwrite.force);
            let output = output.reading([&self.index]).reading(self.inputs.paths());
            output.claim(runtime.monitor())
        };
        let page = self.report.as_ref().map(claim).transpose()?;
        let index = Index::load(&self.index)?;
        let queries = self.inputs.open(runtime)?;
        let found = if self.distinct {
            index.search_distinct(&queries, self.top_k.get(), runtime)?
        } else {
            index.search(&queries, self.top_k.get(), runtime)?
        };
        if let Some(page) = page {
            page.ensure_distinct_from(&queries)?;
            index.save_report(page.path(), &queries, &found, runtime)?;
            say(&format!("wrote {}", page.path().display()));
        }
        let header = ["query", "rank", "path", "label", "distance"];
        Table::write(&mut stdout(), &header, |table| {
            for (query, neighbours) in found.iter().enumerate() {
                for (rank, neighbour) in (1_usize..).zip(neighbours) {
                    table.row([
                        queries.name(query).into(),
                        rank.into(),
                        index.name(neighbour.index).into(),
                        index.label(neighbour.index).into(),
                        neighbour.distance.into(),
                    ])?;
                }
            }
            Ok(())
        })?;
        Ok(())
    }
}
