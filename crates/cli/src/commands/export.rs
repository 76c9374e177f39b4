use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{ImageSize, Model, Output, Runtime};

use crate::options::Overwrite;
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Export {
    /// A run folder or a model file
    model: PathBuf,
    /// The ONNX file to write
    #[arg(long, value_name = "X.onnx")]
    out: PathBuf,
    /// The size of the camera's images, which the export resizes itself [default: that of the
    /// training images if they had one, or else the model's own]
    #[arg(long, value_name = "N|HxW")]
    img_size: Option<ImageSize>,
    #[command(flatten)]
    overwrite: Overwrite,
}

impl Export {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let output = Output::new(&self.out).force(self.overwrite.force);
        let claim = output.reading_model(&self.model).claim(runtime.monitor())?;
        let model = Model::load(&self.model)?;
        model.save_onnx(claim.path(), self.img_size)?;
        let info = model.info();
        if info.unknown_threshold.is_none() {
            say(
                "warning: the model has no threshold, so there is no output is_unknown; run \
                 `calibrate` first",
            );
        } else if info.stale {
            say(
                "warning: the classes have changed since calibration, so it is stale; run \
                 `calibrate` first",
            );
        }
        if info.escape_stale {
            say("warning: the threshold for escapes is stale, so more defects may pass");
        }
        let rule = model.export_resize_rule(self.img_size);
        say(&format!(
            "wrote {}; resize rule: {rule}",
            self.out.display()
        ));
        Ok(())
    }
}
