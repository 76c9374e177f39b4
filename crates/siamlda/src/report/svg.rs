//! Writing SVG. A user's text enters only through [`Svg::text`], [`Svg::name`] and tips, which
//! escape it.

use super::colour::{Colour, INK, MUTED};
use crate::base::names::escape_xml;

/// About the widest that a Latin letter is on average, at the size of ordinary text.
const LETTER_WIDTH: f64 = 7.0;
/// A longer name is shortened. Names may differ anywhere, so nearly all are to fit.
pub(super) const NAME_WIDTH: f64 = 78.0 * LETTER_WIDTH;

#[derive(Clone, Copy)]
pub(super) struct Rect {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

impl Rect {
    /// The attributes that put an element here.
    pub(super) fn attributes(self) -> String {
        let Self {
            x,
            y,
            width,
            height,
        } = self;
        format!(r#"x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}""#)
    }
}

/// How text is set about its position, which is always at half its height.
#[derive(Clone, Copy)]
pub(super) struct Style {
    anchor: &'static str,
    colour: Colour,
    degrees: f64,
}

impl Style {
    pub(super) const START: Self = Self {
        anchor: "start",
        colour: MUTED,
        degrees: 0.0,
    };
    pub(super) const MIDDLE: Self = Self {
        anchor: "middle",
        ..Self::START
    };
    pub(super) const END: Self = Self {
        anchor: "end",
        ..Self::START
    };

    pub(super) fn coloured(self, colour: Colour) -> Self {
        Self { colour, ..self }
    }

    pub(super) fn rotated(self, degrees: f64) -> Self {
        Self { degrees, ..self }
    }
}

/// A figure that needs no style sheet, to be saved alone.
pub(super) struct Svg(String);

impl Svg {
    /// The title takes the top 40 pixels.
    pub(super) fn new(width: f64, height: f64, title: &str) -> Self {
        let width = width.max(32.0 + 1.2 * text_width(title));
        let title = escape_xml(title);
        Self(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" \
             width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\" \
             role=\"img\" aria-label=\"{title}\" font-size=\"12\" \
             font-family=\"system-ui, Helvetica, Arial, sans-serif\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
             <text x=\"16\" y=\"24\" font-size=\"14\" font-weight=\"600\" fill=\"{INK}\">\
             {title}</text>\n"
        ))
    }

    /// Adds markup, which must hold no text of a user's.
    pub(super) fn markup(&mut self, markup: impl AsRef<str>) {
        self.0.push_str(markup.as_ref());
        self.0.push('\n');
    }

    pub(super) fn text(&mut self, position: [f64; 2], style: Style, text: &str) {
        self.escaped_text(position, style, &escape_xml(text));
    }

    /// Text no wider than [`NAME_WIDTH`], with the whole of it as a tip.
    pub(super) fn name(&mut self, position: [f64; 2], style: Style, name: &str) {
        let short = shorten(name, NAME_WIDTH);
        let tip = if short == name {
            String::new()
        } else {
            format!("<title>{}</title>", escape_xml(name))
        };
        self.escaped_text(position, style.coloured(INK), &(escape_xml(&short) + &tip));
    }

    fn escaped_text(&mut self, [x, y]: [f64; 2], style: Style, text: &str) {
        let Style {
            anchor,
            colour,
            degrees,
        } = style;
        let place = format!(r#"x="{x:.1}" y="{y:.1}" dy=".35em" text-anchor="{anchor}""#);
        let turn = if degrees == 0.0 {
            String::new()
        } else {
            format!(r#" transform="rotate({degrees} {x:.1} {y:.1})""#)
        };
        self.markup(format!(
            r#"<text {place} fill="{colour}"{turn}>{text}</text>"#
        ));
    }

    pub(super) fn line(&mut self, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2], colour: Colour) {
        self.markup(format!(
            r#"<path d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}" stroke="{colour}"/>"#
        ));
    }

    pub(super) fn dot(&mut self, [x, y]: [f64; 2], radius: f64, colour: Colour) {
        self.markup(format!(
            r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{colour}"/>"#
        ));
    }

    pub(super) fn rect(&mut self, area: Rect, colour: Colour, tip: Option<&str>) {
        let place = area.attributes();
        let tip = tip.map_or_else(String::new, |tip| {
            format!("<title>{}</title>", escape_xml(tip))
        });
        self.markup(format!(r#"<rect {place} fill="{colour}">{tip}</rect>"#));
    }

    /// A line through the points. The area that it encloses is tinted with the opacity `tint`.
    pub(super) fn curve(
        &mut self,
        points: impl Iterator<Item = [f64; 2]>,
        colour: Colour,
        tint: f64,
    ) {
        let points = points
            .map(|[x, y]| format!("{x:.1},{y:.1}"))
            .collect::<Vec<_>>()
            .join(" ");
        self.markup(format!(
            "<polyline points=\"{points}\" fill=\"{colour}\" fill-opacity=\"{tint}\" \
             stroke=\"{colour}\" stroke-width=\"1.8\" stroke-linejoin=\"round\"/>"
        ));
    }

    pub(super) fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}

/// An estimate, since the font is the viewer's. East Asian scripts are twice as wide.
fn letter_width(letter: char) -> f64 {
    match letter {
        '\u{2e80}'.. => 2.0 * LETTER_WIDTH,
        _ if letter.is_uppercase() => 1.25 * LETTER_WIDTH,
        _ => LETTER_WIDTH,
    }
}

pub(super) fn text_width(text: &str) -> f64 {
    text.chars().map(letter_width).sum()
}

/// The width of the longest name, as it will be written.
pub(super) fn widest(names: &[String]) -> f64 {
    let widths = names.iter().map(|name| text_width(name));
    widths.fold(0.0, f64::max).min(NAME_WIDTH)
}

/// Cuts from the middle, because names such as `Greek/character07` differ at either end.
fn shorten(name: &str, room: f64) -> String {
    fn half(letters: impl Iterator<Item = char>, room: f64) -> Vec<char> {
        let mut width = LETTER_WIDTH / 2.0;
        let mut kept = Vec::new();
        for letter in letters {
            width += letter_width(letter);
            if width > room / 2.0 {
                break;
            }
            kept.push(letter);
        }
        kept
    }
    if text_width(name) <= room {
        return name.to_owned();
    }
    let start = String::from_iter(half(name.chars(), room));
    let end = String::from_iter(half(name.chars().rev(), room).into_iter().rev());
    format!("{start}…{end}")
}

/// About three significant digits, in at most seven characters.
pub(super) fn short_number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        ..1e-3 | 1e5.. => format!("{value:.1e}"),
        ..1.0 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
