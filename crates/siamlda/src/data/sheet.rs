//! A contact sheet: near-duplicates side by side, and a few images of each class as the network
//! will see them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rayon::prelude::*;

use super::names::{counted, escape_xml, evenly_spaced};
use super::{Dataset, Split, Survey, fit_preprocess};
use crate::base::error::ensure;
use crate::base::files;
use crate::base::lists::grouped;
use crate::data::image::Preprocess;
use crate::{Monitor, Result};

const MOST_CLASSES: usize = 100;
const MOST_SETS: usize = 8;
const COLUMNS: usize = 10;
/// The most images that are decoded to find the preprocessing.
const FITTED_IMAGES: usize = 1000;

// In pixels.
const CELL: usize = 84;
const GAP: usize = 4;
const MARGIN: usize = 16;
const WIDTH: usize = 2 * MARGIN + COLUMNS * (CELL + GAP) - GAP;
const HEADING_HEIGHT: usize = 36;
const CAPTION_HEIGHT: usize = 26;
/// From the baseline of a text to what is below it.
const TEXT_GAP: usize = 6;
/// About as many letters as fit across the sheet.
const CAPTION_LETTERS: usize = 110;

impl Dataset {
    /// Writes an SVG picture: some of the near-duplicates that a `survey` of this data set found,
    /// and then up to ten images from each of the first hundred classes, resized to `size` (height,
    /// width) and scaled as they would be for training. Unreadable images are left out.
    pub fn contact_sheet(
        &self,
        survey: &Survey,
        size: (usize, usize),
        path: impl AsRef<Path>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        ensure!(
            survey.fingerprints().len() == self.len(),
            "the survey is of another data set"
        );
        ensure!(
            !self.is_vectors(),
            "feature vectors cannot be shown on a contact sheet"
        );
        let train = self.split(Split::Train).unwrap_or_else(|| self.clone());
        let mut sample = evenly_spaced(&Vec::from_iter(0..train.len()), FITTED_IMAGES);
        sample = sample
            .into_par_iter()
            .filter(|&index| train.traits(index).is_ok())
            .collect();
        let preprocess = fit_preprocess(&train.subset(&sample), size, None, monitor)?;

        let mut sheet = Sheet {
            data: self,
            body: String::new(),
            bottom: 0,
        };
        let near_duplicates = survey.near_duplicate_sets();
        if !near_duplicates.is_empty() {
            sheet.near_duplicates(near_duplicates, &preprocess);
        }
        sheet.classes(&preprocess, monitor)?;
        files::write(path.as_ref(), sheet.into_svg())
    }
}

struct Sheet<'a> {
    data: &'a Dataset,
    body: String,
    /// The height that is filled so far.
    bottom: usize,
}

impl Sheet<'_> {
    fn near_duplicates(&mut self, sets: &[Vec<usize>], preprocess: &Preprocess) {
        let data = self.data;
        let splits_of =
            |set: &[usize]| BTreeSet::from_iter(set.iter().filter_map(|&at| data.split_of(at)));
        // The largest set is the likeliest to be a mistake, and those across splits do the most
        // harm.
        let largest = sets.iter().max_by_key(|set| (set.len(), Reverse(set[0])));
        let others = sets.iter().filter(|&set| Some(set) != largest);
        let (across, within): (Vec<_>, Vec<_>) = others.partition(|set| splits_of(set).len() > 1);
        let mut shown = Vec::from_iter(largest);
        shown.extend(evenly_spaced(&across, MOST_SETS / 2));
        shown.extend(evenly_spaced(&within, MOST_SETS - shown.len()));

        let total = counted(sets.len(), "set");
        self.heading(&format!(
            "Near-duplicates: {} of {total}, one a row",
            shown.len()
        ));
        // In more detail than the network may get, so that the eye can judge them.
        let longer = preprocess.height.max(preprocess.width);
        let detailed = Preprocess {
            height: (2 * CELL * preprocess.height / longer).max(1),
            width: (2 * CELL * preprocess.width / longer).max(1),
            ..preprocess.clone()
        };
        for set in shown {
            let mut title = counted(set.len(), "image");
            let splits = Vec::from_iter(splits_of(set).iter().map(Split::to_string));
            if splits.len() > 1 {
                title += &format!(" in {}", splits.join(" and "));
            }
            let name = data.name(set[0]);
            let hidden = name
                .chars()
                .count()
                .saturating_sub(CAPTION_LETTERS - title.len());
            let ellipsis = if hidden > 0 { "…" } else { "" };
            let end: String = name.chars().skip(hidden).collect();
            self.row(&title, &format!("like {ellipsis}{end}"), set, &detailed);
        }
    }

    fn classes(&mut self, preprocess: &Preprocess, monitor: &dyn Monitor) -> Result<()> {
        let data = self.data;
        // Images without a label come last.
        let class_of = |index| data.label(index).unwrap_or(usize::MAX);
        let rows = grouped((0..data.len()).map(class_of).zip(0..));

        let shown = rows.len().min(MOST_CLASSES);
        let rule = preprocess.resize_rule();
        let short_rule = rule.split(';').next().unwrap_or_default();
        let mut heading = format!("As the network sees them: {short_rule}");
        if shown < rows.len() {
            heading += &format!(". The first {shown} of {} classes", rows.len());
        }
        self.heading(&heading);
        for (done, members) in rows.values().take(shown).enumerate() {
            let class = data.class_name(members[0]).unwrap_or("no label");
            self.row(class, &format!("({})", members.len()), members, preprocess);
            monitor.progress("drawing", "classes", done + 1, shown)?;
        }
        Ok(())
    }

    fn heading(&mut self, text: &str) {
        self.bottom += HEADING_HEIGHT;
        self.body += &format!(
            "<text x=\"{MARGIN}\" y=\"{}\" font-size=\"15\">{}</text>\n",
            self.bottom - TEXT_GAP,
            escape_xml(text)
        );
    }

    /// A caption, and below it some of `members`.
    fn row(&mut self, title: &str, detail: &str, members: &[usize], preprocess: &Preprocess) {
        let top = self.bottom + CAPTION_HEIGHT;
        let longer = preprocess.height.max(preprocess.width);
        let height = (CELL * preprocess.height / longer).max(1);
        self.bottom = top + height;
        self.body += &format!(
            "<text x=\"{MARGIN}\" y=\"{}\"><tspan font-weight=\"bold\">{}</tspan> {}</text>\n",
            top - TEXT_GAP,
            escape_xml(title),
            escape_xml(detail)
        );
        let thumbnail = |index: usize| {
            let image = self.data.image(index).ok()?;
            Some((index, image.thumbnail_png(preprocess, 2 * CELL).ok()?))
        };
        let chosen = evenly_spaced(members, COLUMNS);
        let thumbnails: Vec<_> = chosen.into_par_iter().filter_map(thumbnail).collect();
        // Small inputs are shown with their pixels visible, not smoothed into more detail than they
        // have.
        let rendering = if longer < CELL { "pixelated" } else { "auto" };
        for (column, (index, png)) in thumbnails.into_iter().enumerate() {
            self.body += &format!(
                "<image x=\"{}\" y=\"{top}\" width=\"{CELL}\" height=\"{height}\" \
                 style=\"image-rendering:{rendering}\" href=\"data:image/png;base64,{}\">\
                 <title>{}</title></image>\n",
                MARGIN + column * (CELL + GAP),
                BASE64.encode(png),
                escape_xml(&self.data.name(index))
            );
        }
    }

    fn into_svg(self) -> String {
        let height = self.bottom + MARGIN;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
             viewBox=\"0 0 {WIDTH} {height}\" font-family=\"sans-serif\" font-size=\"13\" \
             fill=\"#222\">\n<rect width=\"100%\" height=\"100%\" fill=\"#eceef1\"/>\n{}</svg>\n",
            self.body
        )
    }
}
