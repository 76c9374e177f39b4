use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Dataset, ImageSize, Runtime};

use crate::options::{Format, Overwrite};

#[derive(Args)]
pub(crate) struct Check {
    /// A folder, a manifest, a benchmark's files, or a name
    data: PathBuf,
    /// Draw a few images of each class as the network will see them
    #[arg(long, value_name = "X.svg")]
    sheet: Option<PathBuf>,
    /// The size on the sheet [default: what `train` would choose]
    #[arg(long, value_name = "N|HxW", requires = "sheet")]
    img_size: Option<ImageSize>,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        if let Some(sheet) = &self.sheet {
            self.overwrite.check(sheet)?;
        }
        let data = Dataset::open(&self.data, runtime.monitor())?;
        let survey = data.survey(runtime.monitor())?;
        self.format.print(&survey)?;
        if let Some(sheet) = &self.sheet {
            let size = self
                .img_size
                .unwrap_or_else(|| ImageSize::for_survey(&survey));
            data.contact_sheet((size.height, size.width), sheet, runtime.monitor())?;
        }
        Ok(())
    }
}
