use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use siamlda::{Enrollment, Model, Output, Runtime, Space, Split, Task};

use super::eval::checked_and_grouped;
use crate::options::{BadFiles, Overwrite, Reading};
use crate::terminal::say;

#[derive(Args)]
pub(crate) struct Enroll {
    /// A run folder or a model file
    model: PathBuf,
    /// Labelled images of the new classes; one image a class is enough
    #[arg(required_unless_present = "remove")]
    data: Option<PathBuf>,
    /// The model file to write
    #[arg(long, value_name = "MODEL2")]
    out: PathBuf,
    /// Drop all the old classes
    #[arg(long, conflicts_with = "remove")]
    replace: bool,
    /// Let images of a class that the model knows join that class
    #[arg(long, conflicts_with = "replace", requires = "data")]
    add: bool,
    /// Drop this class first; may be repeated
    #[arg(long, value_name = "NAME")]
    remove: Vec<String>,
    /// Classify in the discriminant or the features space [default: as for pairs]
    #[arg(long, value_name = "NAME")]
    space: Option<Space>,
    /// train, val or test [default: train if there is one, and otherwise all images]
    #[arg(long, value_name = "NAME", requires = "data")]
    split: Option<Split>,
    #[command(flatten)]
    bad: BadFiles,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    reading: Reading,
}

impl Enroll {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        // The output may be the model itself, which is therefore read only once it is claimed.
        let output = Output::new(&self.out).force(self.overwrite.force);
        let claim = output.reading(&self.data).claim(runtime.monitor())?;
        let old = Model::load(&self.model)?;
        let mut model = old.remove_classes(&self.remove)?;
        if let Some(path) = &self.data {
            let data = self
                .reading
                .open_split(path, self.split, &[Split::Train], runtime)?;
            claim.ensure_distinct_from(&data)?;
            let data = checked_and_grouped(&data, &self.bad, runtime)?;
            let mode = match (self.add, self.replace) {
                (true, _) => Enrollment::Add,
                (_, true) => Enrollment::Replace,
                _ => Enrollment::New,
            };
            model = model.enroll(&data, mode, runtime)?;
        }
        if let Some(space) = self.space {
            model = model.with_space(Task::Classes, space);
        }
        if let (Some(good), None) = (old.good_class(), model.good_class()) {
            say(&format!(
                "warning: {good:?} is no longer the good class, so there is no column passed; \
                 name one with `calibrate --good`"
            ));
        }
        model.save(claim.path())?;
        let info = model.info();
        let outlook = if info.escape_stale {
            "; its threshold for escapes no longer holds, so it answers nothing until you run \
             `calibrate`"
        } else if info.stale {
            "; its calibration is stale until you run `calibrate`"
        } else {
            ""
        };
        say(&format!(
            "wrote {}, with {} classes in the {} space{outlook}",
            self.out.display(),
            model.classes().len(),
            model.space(Task::Classes)
        ));
        Ok(())
    }
}
