//! A contact sheet: a few images of each class, as the network will see them.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rayon::prelude::*;

use super::{Dataset, Split, fit_preprocess};
use crate::base::error::ensure;
use crate::base::files;
use crate::data::image::Preprocess;
use crate::{Monitor, Result};

const MOST_ROWS: usize = 100;
const COLUMNS: usize = 10;
/// The most images that are decoded to find the preprocessing.
const FITTED_IMAGES: usize = 1000;
const CELL: usize = 84;
const GAP: usize = 4;
const MARGIN: usize = 16;
const HEADING_HEIGHT: usize = 44;
const CAPTION_HEIGHT: usize = 26;

impl Dataset {
    /// Writes an SVG picture of up to ten images from each of the first hundred classes, resized to
    /// `size` (height, width) and scaled as they would be for training. Unreadable images are left
    /// out.
    pub fn contact_sheet(
        &self,
        size: (usize, usize),
        path: impl AsRef<Path>,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        ensure!(
            !self.is_vectors(),
            "feature vectors cannot be shown on a contact sheet"
        );
        let train = self.split(Split::Train).unwrap_or_else(|| self.clone());
        let mut readable = spread(&(0..train.len()).collect::<Vec<_>>(), FITTED_IMAGES);
        readable = readable
            .into_par_iter()
            .filter(|&index| train.image(index).is_ok())
            .collect();
        let preprocess = fit_preprocess(&train.subset(&readable), size, None, monitor)?;

        let rows = self.sheet_rows();
        let shown = rows.len().min(MOST_ROWS);
        let cell = (CELL * size.0 / size.0.max(size.1)).max(1);
        let mut body = String::new();
        for (row, (caption, members)) in rows.iter().take(shown).enumerate() {
            let top = HEADING_HEIGHT + (row + 1) * CAPTION_HEIGHT + row * cell;
            body += &format!(
                "<text x=\"{MARGIN}\" y=\"{}\"><tspan font-weight=\"bold\">{}</tspan> \
                 ({})</text>\n",
                top - 6,
                escape(caption),
                members.len()
            );
            body += &self.sheet_pictures(&spread(members, COLUMNS), &preprocess, top, cell);
            monitor.progress("drawing", "classes", row + 1, shown)?;
        }

        let mut heading = format!("As the network sees them: {}", preprocess.resize_rule());
        heading.truncate(heading.find(';').unwrap_or(heading.len()));
        if shown < rows.len() {
            heading += &format!(". The first {shown} of {} classes", rows.len());
        }
        let width = 2 * MARGIN + COLUMNS * (CELL + GAP) - GAP;
        let height = HEADING_HEIGHT + shown * (CAPTION_HEIGHT + cell) + MARGIN;
        let svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"13\" \
             fill=\"#222\">\n<rect width=\"100%\" height=\"100%\" fill=\"#eceef1\"/>\n<text \
             x=\"{MARGIN}\" y=\"28\">{}</text>\n{body}</svg>\n",
            escape(&heading)
        );
        files::write(path.as_ref(), svg)
    }

    /// Each class's name and images.
    fn sheet_rows(&self) -> Vec<(&str, Vec<usize>)> {
        let names = self
            .classes()
            .iter()
            .map(String::as_str)
            .chain(["no label"]);
        let mut rows: Vec<(&str, Vec<usize>)> = names.map(|name| (name, Vec::new())).collect();
        (0..self.len()).for_each(|index| {
            rows[self.label(index).unwrap_or(self.classes().len())]
                .1
                .push(index)
        });
        rows.retain(|(_, members)| !members.is_empty());
        rows
    }

    fn sheet_pictures(
        &self,
        indices: &[usize],
        preprocess: &Preprocess,
        top: usize,
        height: usize,
    ) -> String {
        let thumbnail = |&index: &usize| {
            Some((
                index,
                self.image(index)
                    .ok()?
                    .thumbnail_png(preprocess, 2 * CELL)
                    .ok()?,
            ))
        };
        let thumbnails: Vec<(usize, Vec<u8>)> = indices.par_iter().filter_map(thumbnail).collect();
        // Small inputs are shown with their pixels visible, not smoothed into more detail than they
        // have.
        let rendering = if preprocess.height.max(preprocess.width) < CELL {
            "pixelated"
        } else {
            "auto"
        };
        let picture = |(column, (index, png)): (usize, &(usize, Vec<u8>))| {
            format!(
                "<image x=\"{}\" y=\"{top}\" width=\"{CELL}\" height=\"{height}\" \
                 style=\"image-rendering:{rendering}\" \
                 href=\"data:image/png;base64,{}\"><title>{}</title></image>\n",
                MARGIN + column * (CELL + GAP),
                BASE64.encode(png),
                escape(&self.name(*index))
            )
        };
        thumbnails.iter().enumerate().map(picture).collect()
    }
}

/// At most `most` items, evenly spaced.
fn spread(items: &[usize], most: usize) -> Vec<usize> {
    let count = most.min(items.len());
    (0..count)
        .map(|step| items[step * items.len() / count])
        .collect()
}

/// For the text of an element. XML allows no control character, even escaped.
fn escape(text: &str) -> String {
    let forbidden = |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(forbidden, "\u{fffd}")
}
