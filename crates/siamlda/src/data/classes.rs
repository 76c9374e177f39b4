//! Class names and their order.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashMap;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::limits::check_classes;
use crate::Result;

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
        sorted
            .iter()
            .zip(0..)
            .for_each(|((_, seen), position)| rank[*seen as usize] = position);
        rows.iter_mut()
            .flatten()
            .for_each(|label| *label = rank[*label as usize]);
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
        let mut class_of = |name| {
            *known.entry(name).or_insert_with(|| {
                classes.push(String::from(name));
                classes.len() as u32 - 1
            })
        };
        let numbered: Vec<u32> = names.iter().map(|name| class_of(name.as_ref())).collect();
        let label = |(row, &number): (usize, &i64)| {
            let class = usize::try_from(number.saturating_sub(first))
                .ok()
                .and_then(|index| numbered.get(index));
            class.map(|&class| Some(class)).ok_or_else(|| {
                let last = first + names.len() as i64 - 1;
                crate::Error::invalid(format_args!(
                    "row {row} has the label {number}, but the named classes are numbered {first} to {last}"
                ))
            })
        };
        Ok(Self {
            rows: numbers
                .iter()
                .enumerate()
                .map(label)
                .collect::<Result<_>>()?,
            classes,
        })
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
