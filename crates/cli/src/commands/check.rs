use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::Value;
use siamlda::{Dataset, Event, ImageSize, Output, Runtime, Survey};

use crate::options::{Format, Overwrite, Reading, print_line};
use crate::wording::with_flags;

#[derive(Args)]
pub(crate) struct Check {
    /// A folder, a manifest, a benchmark's files, or a name
    data: PathBuf,
    /// Draw near-duplicates side by side, and a few images of each class as the network sees them
    #[arg(long, value_name = "X.svg")]
    sheet: Option<PathBuf>,
    /// The size on the sheet [default: what `train` would choose]
    #[arg(long, value_name = "N|HxW", requires = "sheet")]
    img_size: Option<ImageSize>,
    #[command(flatten)]
    overwrite: Overwrite,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    reading: Reading,
}

impl Check {
    pub(super) fn run(&self, runtime: &Runtime) -> Result<()> {
        let monitor = runtime.monitor();
        let claim = |sheet: &PathBuf| {
            let output = Output::new(sheet).force(self.overwrite.force);
            output.reading([&self.data]).claim(monitor)
        };
        let claim = self.sheet.as_ref().map(claim).transpose()?;
        let (data, survey) = Dataset::check(&self.data, &self.reading.options(), monitor)?;
        if let Some(claim) = &claim {
            claim.ensure_distinct_from(&data)?;
        }
        if self.format.json {
            // Whoever runs a program that reads the JSON should still learn of them.
            for guess in survey.guesses() {
                monitor.event(Event::Note(guess));
            }
            print_line(serde_json::to_string_pretty(&as_json(&survey)?)?)?;
        } else {
            print_line(with_flags(&survey.to_string()))?;
        }
        if let Some(sheet) = &self.sheet {
            let size = self
                .img_size
                .unwrap_or_else(|| ImageSize::for_survey(&survey));
            data.contact_sheet(&survey, (size.height, size.width), sheet, monitor)?;
        } else if !survey.near_duplicate_sets().is_empty() && !data.is_vectors() {
            monitor.event(Event::Note(
                "to see near-duplicates side by side, add --sheet X.svg",
            ));
        }
        Ok(())
    }
}

/// The survey, with its messages in the command line's words.
fn as_json(survey: &Survey) -> Result<Value> {
    let mut json = serde_json::to_value(survey)?;
    json["guesses"] = survey.guesses().iter().map(|it| with_flags(it)).collect();
    for problem in json["problems"].as_array_mut().into_iter().flatten() {
        problem["message"] = with_flags(problem["message"].as_str().unwrap_or_default()).into();
    }
    Ok(json)
}
