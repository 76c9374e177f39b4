//! Class names and their order.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::limits::check_classes;
use crate::base::lists::{counts, grouped, numbered};
use crate::{Error, Result};

/// The class of each row of a source.
#[derive(Default)]
pub(super) struct Labels {
    pub(super) classes: Vec<String>,
    /// Indices into `classes`.
    pub(super) rows: Vec<Option<u32>>,
}

impl Labels {
    /// Numbers the distinct names in natural order. An empty name is no label.
    pub(super) fn from_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let names: Vec<_> = names.into_iter().collect();
        let names: Vec<Cow<str>> = names.iter().map(|name| composed(name.as_ref())).collect();
        let distinct: HashSet<&Cow<str>> = names.iter().filter(|name| !name.is_empty()).collect();
        check_classes(distinct.len())?;
        let mut classes: Vec<String> = distinct.iter().map(ToString::to_string).collect();
        classes.sort_by(|left, right| natural_order(left, right));
        let number: HashMap<&str, u32> = classes.iter().map(String::as_str).zip(0..).collect();
        let rows = Vec::from_iter(names.iter().map(|name| number.get(&**name).copied()));
        Ok(Self { classes, rows })
    }

    /// Labels that count from `first` into a list of names.
    pub(super) fn from_numbers(
        numbers: &[i64],
        first: i64,
        names: &[impl AsRef<str>],
    ) -> Result<Self> {
        check_classes(names.len())?;
        // Two numbers may share a name, and are then one class.
        let (classes, class_of_number) = numbered(names.iter().map(AsRef::as_ref));
        let classes = classes.into_iter().map(String::from).collect();
        let mut rows = Vec::with_capacity(numbers.len());
        for (row, &number) in numbers.iter().enumerate() {
            let position = usize::try_from(number.saturating_sub(first)).ok();
            let Some(&class) = position.and_then(|position| class_of_number.get(position)) else {
                let last = first + names.len() as i64 - 1;
                return Err(Error::invalid(format_args!(
                    "row {row} has the label {number}, but the named classes are numbered {first} \
                     to {last}"
                )));
            };
            rows.push(Some(class as u32));
        }
        Ok(Self { classes, rows })
    }
}

/// `1` for the ways in which programs and keyboards write it: `1.0`, `1,00`, `1e+00` and
/// `１`. `None` for other text. Leading zeros stay, since `007` may be a name.
pub(super) fn whole_number(text: &str) -> Option<Cow<'_, str>> {
    if !text.is_ascii() {
        let full_width_digit =
            |letter: char| char::from_digit(u32::from(letter).checked_sub('０'.into())?, 10);
        return text.chars().map(full_width_digit).collect();
    }
    // The sign tells an exponent from a well such as `1E10`.
    if text.contains("e+") || text.contains("E+") {
        let number = text.parse::<f64>().ok()?;
        return (number.fract() == 0.0 && number.abs() < 1e9).then(|| number.to_string().into());
    }
    let (whole, decimals) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let digits = whole.strip_prefix('-').unwrap_or(whole);
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    // Three zeros may be a thousand.
    let is_whole = decimals.bytes().all(|byte| byte == b'0') && decimals.len() != 3;
    (is_integer && is_whole).then_some(whole.into())
}

/// `text` with one ordinary space between its words, and without characters that cannot be seen.
pub(super) fn plain_spaces(text: &str) -> String {
    // A soft hyphen, spaces of no width, and marks of the direction of writing.
    let is_invisible = |letter: char| {
        matches!(
            letter,
            '\u{ad}' | '\u{200b}' | '\u{2060}' | '\u{feff}' | '\u{200e}' | '\u{200f}' | '\u{202a}'
                ..='\u{202e}'
        )
    };
    let visible = text.replace(is_invisible, "");
    Vec::from_iter(visible.split_whitespace()).join(" ")
}

/// A class's name without what a trip through a table changes: spaces, `.0` and leading zeros.
fn plain_spelling(name: &str) -> String {
    let name = plain_spaces(&composed(name));
    let number = whole_number(&name).and_then(|digits| digits.parse::<i128>().ok());
    number.map_or(name, |number| number.to_string())
}

/// The same for names that a person would take for one: `Leaf_Rust` and `leaf rust`, or `1` and
/// `1.0`. Single letters may well be classes in both cases.
pub(crate) fn likeness(name: &str) -> String {
    let plain = plain_spelling(name).replace(['_', '-'], " ");
    match plain.chars().count() {
        1 => plain,
        _ => plain.to_lowercase(),
    }
}

/// Whether this is how pandas, R, SQL or a spreadsheet writes a missing value.
pub(super) fn means_missing(text: &str) -> bool {
    const WORDS: [&str; 10] = [
        "NA", "N/A", "<NA>", "NaN", "NULL", "#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?",
    ];
    WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// The cells of a column of names. If it holds only whole numbers, they are spelled plainly, and
/// the words for a missing value become empty.
pub(super) fn without_float_spelling<'a>(cells: &[&'a str]) -> Vec<Cow<'a, str>> {
    let plain = |&cell: &&'a str| {
        if cell.is_empty() || means_missing(cell) {
            Some("".into())
        } else {
            whole_number(cell)
        }
    };
    let numbers: Option<Vec<Cow<'a, str>>> = cells.iter().map(plain).collect();
    numbers.unwrap_or_else(|| cells.iter().map(|&cell| cell.into()).collect())
}

/// The position in `known` of each of `names`: of the same name, or else of the only one with the
/// same [`plain_spelling`].
pub(super) fn positions_in(names: &[String], known: &[String]) -> Vec<Option<usize>> {
    let exact: HashMap<&String, usize> = known.iter().zip(0..).collect();
    let plain = grouped(known.iter().map(|name| plain_spelling(name)).zip(0..));
    // Where `names` has both `1` and `1.0`, they are two classes, and neither stands for the other.
    let spellings = counts(names.iter().map(|name| plain_spelling(name)));
    let position = |name: &String| {
        let spelling = plain_spelling(name);
        match plain.get(&spelling)?[..] {
            [only] if spellings[&spelling] == 1 => Some(only),
            _ => exact.get(name).copied(),
        }
    };
    names.iter().map(position).collect()
}

/// macOS spells `é` in a file's name as two characters, where a keyboard types one.
pub(super) fn composed(name: &str) -> Cow<'_, str> {
    if is_nfc(name) {
        name.into()
    } else {
        name.nfc().collect()
    }
}

/// The order of a file manager: `part2` before `part10`, and letter case only to break a tie.
pub(super) fn natural_order(left: &str, right: &str) -> Ordering {
    natural_key(left)
        .cmp(natural_key(right))
        .then_with(|| left.cmp(right))
}

/// One key for each letter and each run of digits. A number with more digits is larger.
fn natural_key(mut text: &str) -> impl Iterator<Item = (char, usize, &str)> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        if !first.is_ascii_digit() {
            text = &text[first.len_utf8()..];
            return Some((first.to_ascii_lowercase(), 0, ""));
        }
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        text = rest;
        let digits = digits.trim_start_matches('0');
        Some(('0', digits.len(), digits))
    })
}
