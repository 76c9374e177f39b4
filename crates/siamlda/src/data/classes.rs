//! Class names and their order.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashMap;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::limits::check_classes;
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
        let mut first_seen: HashMap<String, u32> = HashMap::new();
        let mut rows = Vec::new();
        for name in names {
            let name = &*composed(name.as_ref());
            if !name.is_empty() && !first_seen.contains_key(name) {
                check_classes(first_seen.len() + 1)?;
                first_seen.insert(name.to_owned(), first_seen.len() as u32);
            }
            rows.push(first_seen.get(name).copied());
        }
        let mut sorted: Vec<(String, u32)> = first_seen.into_iter().collect();
        sorted.sort_by(|(left, _), (right, _)| natural_order(left, right));
        let mut rank = vec![0; sorted.len()];
        for ((_, seen), position) in sorted.iter().zip(0..) {
            rank[*seen as usize] = position;
        }
        for label in rows.iter_mut().flatten() {
            *label = rank[*label as usize];
        }
        Ok(Self {
            classes: sorted.into_iter().map(|(name, _)| name).collect(),
            rows,
        })
    }

    /// Labels that count from `first` into a list of names.
    pub(super) fn from_numbers(
        numbers: &[i64],
        first: i64,
        names: &[impl AsRef<str>],
    ) -> Result<Self> {
        check_classes(names.len())?;
        // Two numbers may share a name, and are then one class.
        let mut classes = Vec::new();
        let mut known = HashMap::new();
        let mut class_of_number = Vec::with_capacity(names.len());
        for name in names.iter().map(AsRef::as_ref) {
            let next = classes.len() as u32;
            let class = *known.entry(name).or_insert(next);
            if class == next {
                classes.push(name.to_owned());
            }
            class_of_number.push(class);
        }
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
            rows.push(Some(class));
        }
        Ok(Self { classes, rows })
    }
}

/// macOS spells `é` in a folder's name as two characters, where a keyboard types one.
fn composed(name: &str) -> Cow<'_, str> {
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
