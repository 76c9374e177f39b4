//! A table of coloured cells, which stays legible from two rows to thousands.

use std::f64::consts::FRAC_1_SQRT_2;
use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};

use super::colour::{BLUES, Colour, GRID, Ramp, WHITE};
use super::pictures::data_uri;
use super::plot::finite_range;
use super::svg::{NAME_WIDTH, Rect, Style, Svg, text_width};

/// With up to this many rows and columns, each cell shows its value.
pub(super) const LABELLED_CELLS: usize = 16;
/// Beyond this many, the cells are one embedded image, since an element for each would take
/// megabytes.
const VECTOR_CELLS: usize = 48;
/// The side of the grid when the cells are too small for their values, and the most pixels of that
/// image.
const GRID_SIDE: f64 = 640.0;
const LINE_HEIGHT: f64 = 13.0;

pub(super) struct Cell {
    pub colour: Colour,
    pub value: f64,
}

pub(super) struct HeatMap<'a> {
    pub title: &'a str,
    pub rows: &'a [String],
    pub columns: &'a [String],
    /// The width beyond which a name is shortened.
    pub name_room: f64,
    /// The cell at a row and column, or `None` for a blank.
    pub cell: &'a dyn Fn(usize, usize) -> Option<Cell>,
    pub format: &'a dyn Fn(f64) -> String,
    pub key: Key<'a>,
}

/// The bar that explains the colours.
pub(super) struct Key<'a> {
    pub ramp: Ramp,
    /// The values at its light and dark ends, if any cell has a value.
    pub ends: Option<(f64, f64)>,
    pub caption: &'a str,
}

/// `values` are percentages, by row and then column. Larger is darker; what is missing or not
/// finite is blank.
pub(crate) fn heat_map_svg(
    rows: &[String],
    columns: &[String],
    values: &[Vec<Option<f64>>],
    title: &str,
) -> String {
    let ends = finite_range(values.iter().flatten().flatten().copied());
    let cell = |row: usize, column: usize| {
        let value = values
            .get(row)?
            .get(column)?
            .filter(|value| value.is_finite())?;
        let (low, high) = ends?;
        Some(Cell {
            colour: BLUES.at((value - low) / (high - low)),
            value,
        })
    };
    let format = |value: f64| format!("{value:.2}");
    // Names list several settings, and differ anywhere.
    let name_room = 3.0 * NAME_WIDTH;
    let key = Key {
        ramp: BLUES,
        ends,
        caption: "",
    };
    HeatMap {
        title,
        rows,
        columns,
        name_room,
        cell: &cell,
        format: &format,
        key,
    }
    .svg()
}

impl HeatMap<'_> {
    pub(super) fn svg(&self) -> String {
        let side = self.rows.len().max(self.columns.len());
        let [cell_width, cell_height] = self.cell_size(side);
        let is_upright = self.widest(self.columns) + 4.0 <= cell_width;
        // Slanted names reach down and to the left by their width over √2.
        let reach = if is_upright {
            0.0
        } else {
            self.widest(self.columns) * FRAC_1_SQRT_2
        };
        let grid = Rect {
            x: 24.0 + self.widest(self.rows).max(reach - cell_width / 2.0),
            y: 44.0,
            width: cell_width * self.columns.len() as f64,
            height: cell_height * self.rows.len() as f64,
        };
        let first_cell = Rect {
            width: cell_width,
            height: cell_height,
            ..grid
        };
        let key_top = grid.y + grid.height + reach + 36.0;
        let key_height = if self.key.caption.is_empty() {
            28.0
        } else {
            50.0
        };
        let width = (grid.x + grid.width + 16.0)
            .max(32.0 + text_width(self.key.caption))
            .max(300.0);

        let mut svg = Svg::new(width, key_top + key_height, self.title);
        if side <= VECTOR_CELLS {
            self.draw_cells(&mut svg, first_cell, side <= LABELLED_CELLS);
        } else {
            self.draw_image(&mut svg, grid);
        }
        self.draw_names(&mut svg, grid, first_cell, is_upright);
        self.draw_key(&mut svg, key_top);
        svg.finish()
    }

    /// The width and height of a cell, in a grid of `side` rows or columns.
    fn cell_size(&self, side: usize) -> [f64; 2] {
        if side > LABELLED_CELLS {
            return [GRID_SIDE / side as f64; 2];
        }
        let cells = self
            .positions()
            .filter_map(|(row, column)| (self.cell)(row, column));
        let widths = cells.map(|cell| text_width(&(self.format)(cell.value)));
        let widest_value = widths.fold(0.0, f64::max);
        let size = (320.0 / side as f64).clamp(30.0, 96.0);
        [size.max(widest_value + 6.0), size]
    }

    /// The width of the longest name, as it will be written.
    fn widest(&self, names: &[String]) -> f64 {
        let widths = names.iter().map(|name| text_width(name));
        widths.fold(0.0, f64::max).min(self.name_room)
    }

    /// Where the names would overlap, only every few are written.
    fn draw_names(&self, svg: &mut Svg, grid: Rect, cell: Rect, is_upright: bool) {
        let step = (LINE_HEIGHT / cell.height).ceil() as usize;
        for (row, name) in self.rows.iter().enumerate().step_by(step) {
            let y = grid.y + (row as f64 + 0.5) * cell.height;
            svg.name([grid.x - 8.0, y], Style::END, name, self.name_room);
        }
        let (style, spacing) = if is_upright {
            (Style::MIDDLE, 1.0)
        } else {
            (Style::END.rotated(-45.0), 1.3 * LINE_HEIGHT)
        };
        let step = (spacing / cell.width).ceil() as usize;
        let y = grid.y + grid.height + 12.0;
        for (column, name) in self.columns.iter().enumerate().step_by(step) {
            let x = grid.x + (column as f64 + 0.5) * cell.width;
            svg.name([x, y], style, name, self.name_room);
        }
    }

    fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rows.len())
            .flat_map(|row| (0..self.columns.len()).map(move |column| (row, column)))
    }

    /// `first` is the top left cell.
    fn draw_cells(&self, svg: &mut Svg, first: Rect, with_values: bool) {
        for (row, column) in self.positions() {
            let x = first.x + column as f64 * first.width;
            let y = first.y + row as f64 * first.height;
            // A pixel is left free, to draw the grid.
            let area = Rect {
                x,
                y,
                width: first.width - 1.0,
                height: first.height - 1.0,
            };
            let Some(Cell { colour, value }) = (self.cell)(row, column) else {
                svg.rect(area, Colour([0xf5, 0xf6, 0xf7]), None);
                continue;
            };
            let text = (self.format)(value);
            let tip = format!("{} · {}: {text}", self.rows[row], self.columns[column]);
            svg.rect(area, colour, Some(&tip));
            if with_values {
                let centre = [x + area.width / 2.0, y + area.height / 2.0];
                svg.text(centre, Style::MIDDLE.coloured(colour.contrast()), &text);
            }
        }
    }

    /// Where several cells share a pixel the darkest wins, so that a lone bad cell is not averaged
    /// away.
    fn draw_image(&self, svg: &mut Svg, grid: Rect) {
        let side = self.rows.len().max(self.columns.len());
        let shrink = side.div_ceil(GRID_SIDE as usize);
        let [across, down] =
            [self.columns, self.rows].map(|names| names.len().div_ceil(shrink) as u32);
        let mut image = RgbImage::from_pixel(across, down, Rgb(WHITE.0));
        for (row, column) in self.positions() {
            let pixel = image.get_pixel_mut((column / shrink) as u32, (row / shrink) as u32);
            let darker = |cell: &Cell| cell.colour.brightness() < Colour(pixel.0).brightness();
            if let Some(cell) = (self.cell)(row, column).filter(darker) {
                pixel.0 = cell.colour.0;
            }
        }
        let place = grid.attributes();
        let mut png = Vec::new();
        // Encoding into memory fails only for an image without pixels, and then there is nothing to
        // draw.
        if image
            .write_to(&mut Cursor::new(&mut png), ImageFormat::Png)
            .is_ok()
        {
            svg.markup(format!(
                "<image {place} preserveAspectRatio=\"none\" image-rendering=\"optimizeSpeed\" \
                 style=\"image-rendering:pixelated\" href=\"{}\"/>",
                data_uri("png", &png)
            ));
        }
        svg.markup(format!(r#"<rect {place} fill="none" stroke="{GRID}"/>"#));
    }

    fn draw_key(&self, svg: &mut Svg, top: f64) {
        const STEPS: u32 = 30;
        const STEP_WIDTH: f64 = 5.0;
        svg.text([16.0, top + 28.0], Style::START, self.key.caption);
        let Some((light, dark)) = self.key.ends.filter(|(light, dark)| light != dark) else {
            return;
        };
        let light = (self.format)(light);
        let left = 24.0 + text_width(&light);
        svg.text([left - 8.0, top + 5.0], Style::END, &light);
        for step in (0..STEPS).map(f64::from) {
            let area = Rect {
                x: left + step * STEP_WIDTH,
                y: top,
                width: STEP_WIDTH + 0.5,
                height: 10.0,
            };
            svg.rect(area, self.key.ramp.at(step / f64::from(STEPS - 1)), None);
        }
        svg.text(
            [left + f64::from(STEPS) * STEP_WIDTH + 8.0, top + 5.0],
            Style::START,
            &(self.format)(dark),
        );
    }
}
