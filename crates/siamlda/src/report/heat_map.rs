//! A table of coloured cells, which stays legible from two rows to thousands.

use std::f64::consts::FRAC_1_SQRT_2;
use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};

use super::colour::{BLUES, Colour, GRID, WHITE};
use super::pictures::data_uri;
use super::plot::finite_range;
use super::svg::{Rect, Style, Svg, text_width, widest};

/// With up to this many rows and columns, each cell shows its value.
const LABELLED_CELLS: usize = 16;
/// Beyond this many, the cells are one embedded image, since an element for each would take
/// megabytes.
const VECTOR_CELLS: usize = 48;
/// The side of the grid when the cells are too small for their values, and the most pixels of that
/// image.
const GRID_SIDE: f64 = 640.0;
const LINE_HEIGHT: f64 = 13.0;

pub(super) struct HeatMap<'a> {
    pub title: &'a str,
    pub rows: &'a [String],
    pub columns: &'a [String],
    /// The finite value at a row and column, or `None` for a blank.
    pub value: &'a dyn Fn(usize, usize) -> Option<f64>,
    /// Of two values, the one for which this is larger is darker.
    pub darkness: fn(f64) -> f64,
    pub format: fn(f64) -> String,
}

/// `values` are percentages, by row and then column. Larger is darker; what is missing or not
/// finite is blank.
pub(crate) fn heat_map_svg(
    rows: &[String],
    columns: &[String],
    values: &[Vec<Option<f64>>],
    title: &str,
) -> String {
    let heat_map = HeatMap {
        title,
        rows,
        columns,
        value: &|row, column| values.get(row)?.get(column)?.filter(|it| it.is_finite()),
        darkness: |value| value,
        format: |value| format!("{value:.2}"),
    };
    heat_map.svg()
}

impl HeatMap<'_> {
    pub(super) fn svg(&self) -> String {
        let side = self.rows.len().max(self.columns.len());
        let [cell_width, cell_height] = self.cell_size(side);
        let is_upright = widest(self.columns) + 4.0 <= cell_width;
        // Slanted names reach down and to the left by their width over √2.
        let reach = if is_upright {
            0.0
        } else {
            widest(self.columns) * FRAC_1_SQRT_2
        };
        let grid = Rect {
            x: 24.0 + widest(self.rows).max(reach - cell_width / 2.0),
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
        let width = (grid.x + grid.width + 16.0).max(300.0);
        let mut svg = Svg::new(width, key_top + 28.0, self.title);
        self.draw_names(&mut svg, grid, first_cell, is_upright);
        let Some((least, most)) = finite_range(self.values()) else {
            return svg.finish();
        };
        let mut ends = [least, most];
        ends.sort_by(|&a, &b| (self.darkness)(a).total_cmp(&(self.darkness)(b)));
        let [light, dark] = ends.map(self.darkness);
        let colour = |value| BLUES.at(((self.darkness)(value) - light) / (dark - light));
        if side <= VECTOR_CELLS {
            self.draw_cells(&mut svg, first_cell, &colour, side <= LABELLED_CELLS);
        } else {
            self.draw_image(&mut svg, grid, &colour);
        }
        if least < most {
            draw_key(&mut svg, key_top, ends.map(self.format));
        }
        svg.finish()
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        let positions = self.positions();
        positions.filter_map(|(row, column)| (self.value)(row, column))
    }

    /// The width and height of a cell, in a grid of `side` rows or columns.
    fn cell_size(&self, side: usize) -> [f64; 2] {
        if side > LABELLED_CELLS {
            return [GRID_SIDE / side as f64; 2];
        }
        let widths = self.values().map(|value| text_width(&(self.format)(value)));
        let widest_value = widths.fold(0.0, f64::max);
        let size = (320.0 / side as f64).clamp(30.0, 96.0);
        [size.max(widest_value + 6.0), size]
    }

    /// Where the names would overlap, only every few are written.
    fn draw_names(&self, svg: &mut Svg, grid: Rect, cell: Rect, is_upright: bool) {
        let step = (LINE_HEIGHT / cell.height).ceil() as usize;
        for (row, name) in self.rows.iter().enumerate().step_by(step) {
            let y = grid.y + (row as f64 + 0.5) * cell.height;
            svg.name([grid.x - 8.0, y], Style::END, name);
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
            svg.name([x, y], style, name);
        }
    }

    fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rows.len())
            .flat_map(|row| (0..self.columns.len()).map(move |column| (row, column)))
    }

    /// `first` is the top left cell.
    fn draw_cells(
        &self,
        svg: &mut Svg,
        first: Rect,
        colour_of: &dyn Fn(f64) -> Colour,
        with_values: bool,
    ) {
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
            let Some(value) = (self.value)(row, column) else {
                svg.rect(area, Colour([0xf5, 0xf6, 0xf7]), None);
                continue;
            };
            let colour = colour_of(value);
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
    fn draw_image(&self, svg: &mut Svg, grid: Rect, colour_of: &dyn Fn(f64) -> Colour) {
        let side = self.rows.len().max(self.columns.len());
        let shrink = side.div_ceil(GRID_SIDE as usize);
        let [across, down] =
            [self.columns, self.rows].map(|names| names.len().div_ceil(shrink) as u32);
        let mut image = RgbImage::from_pixel(across, down, Rgb(WHITE.0));
        for (row, column) in self.positions() {
            let pixel = image.get_pixel_mut((column / shrink) as u32, (row / shrink) as u32);
            let darker = |colour: &Colour| colour.brightness() < Colour(pixel.0).brightness();
            if let Some(colour) = (self.value)(row, column).map(colour_of).filter(darker) {
                pixel.0 = colour.0;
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
}

/// The bar that explains the colours, with the values at its ends.
fn draw_key(svg: &mut Svg, top: f64, [light, dark]: [String; 2]) {
    const STEPS: u32 = 30;
    const STEP_WIDTH: f64 = 5.0;
    let left = 24.0 + text_width(&light);
    let right = left + f64::from(STEPS) * STEP_WIDTH;
    for step in (0..STEPS).map(f64::from) {
        let area = Rect {
            x: left + step * STEP_WIDTH,
            y: top,
            width: STEP_WIDTH + 0.5,
            height: 10.0,
        };
        svg.rect(area, BLUES.at(step / f64::from(STEPS - 1)), None);
    }
    svg.text([left - 8.0, top + 5.0], Style::END, &light);
    svg.text([right + 8.0, top + 5.0], Style::START, &dark);
}
