//! Users' names as text that is safe to show, and examples from long lists.

use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// The most names that one message spells out.
const EXAMPLES: usize = 5;

/// A file's name or path as text. A byte that is not UTF-8 is written `\xB9`, so that different
/// names stay different.
pub(crate) fn as_text(name: impl AsRef<OsStr>) -> String {
    bytes_as_text(name.as_ref().as_encoded_bytes())
}

pub(crate) fn bytes_as_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            // Writing to a string cannot fail.
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}

/// The path that [`as_text`] wrote so, if `text` has such bytes.
#[cfg(unix)]
pub(crate) fn from_text(text: &str) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;

    let (start, escaped) = text.split_once("\\x")?;
    let mut bytes = start.as_bytes().to_vec();
    for piece in escaped.split("\\x") {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend_from_slice(rest.as_bytes());
    }
    let name = OsStr::from_bytes(&bytes);
    (as_text(name) == text).then(|| name.into())
}

#[cfg(not(unix))]
pub(crate) fn from_text(_: &str) -> Option<PathBuf> {
    None
}

/// The names that lead from `root` to `path`, or all of its names if it lies elsewhere.
pub(crate) fn below(root: &Path, path: &Path) -> Vec<String> {
    let inside = path.strip_prefix(root).unwrap_or(path);
    let names = inside.iter().filter(|&name| name != "." && name != "/");
    names.map(as_text).collect()
}

/// The words of a name, in lower case: `seg_Train2017` and `SegTrain 2017` have the same three.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for letter in name.chars() {
        let starts_a_word = !previous.is_alphanumeric()
            || previous.is_numeric() != letter.is_numeric()
            || previous.is_lowercase() && letter.is_uppercase();
        match words.last_mut() {
            _ if !letter.is_alphanumeric() => {}
            Some(word) if !starts_a_word => word.extend(letter.to_lowercase()),
            _ => words.push(letter.to_lowercase().collect()),
        }
        previous = letter;
    }
    words
}

/// The first few names, and how many more there are.
pub(crate) fn examples(names: &[String]) -> String {
    match names.split_at_checked(EXAMPLES) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// At most `most` items, from all over the list.
pub(crate) fn evenly_spaced<T: Copy>(items: &[T], most: usize) -> Vec<T> {
    let count = most.min(items.len());
    (0..count)
        .map(|step| items[step * items.len() / count])
        .collect()
}

/// `1 set` or `3 sets`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// Without control characters, which a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// For an SVG element or attribute. XML allows no control character, even escaped.
pub(crate) fn escape_xml(text: &str) -> String {
    printable(text)
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
