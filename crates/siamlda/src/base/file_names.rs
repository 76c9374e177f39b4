//! Names for new files and folders, made from a user's text.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

/// File systems allow 255 bytes, and a number and an extension may follow.
const LONGEST: usize = 200;

/// `text` as one visible name that Linux, macOS and Windows all take.
pub(crate) fn safe_name(text: &str) -> String {
    let is_forbidden = |letter: char| letter.is_control() || r#"/\:*?"<>|"#.contains(letter);
    let mut name = text[..text.floor_char_boundary(LONGEST)].replace(is_forbidden, "_");
    if name.starts_with('.') || name.is_empty() || is_windows_device(&name) {
        name.insert(0, '_');
    }
    // Windows drops these.
    if name.ends_with(['.', ' ']) {
        name.push('_');
    }
    name
}

fn is_windows_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    matches!(
        stem.to_ascii_lowercase().as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'1'..=b'9']
            | [b'l', b'p', b't', b'1'..=b'9']
    )
}

/// A [`safe_name`] for each text. They differ even where case and the spelling of accents do not
/// count. The first text that is safe as it stands keeps its name, and the others get `-2` and so
/// on.
pub(crate) fn distinct_names(texts: &[impl AsRef<str>]) -> Vec<String> {
    let mut taken: HashSet<String> = HashSet::new();
    let key = |name: &str| name.to_lowercase().nfc().collect::<String>();
    let mut take = |name: &str| taken.insert(key(name));
    let mut names = Vec::new();
    let mut changed = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let name = safe_name(text.as_ref());
        if name != text.as_ref() || !take(&name) {
            changed.push(index);
        }
        names.push(name);
    }
    // Counting on from a stem's last number keeps many namesakes from taking quadratic time.
    let mut last_numbers = HashMap::new();
    for index in changed {
        let stem = names[index].clone();
        let number = last_numbers.entry(key(&stem)).or_insert(1);
        while !take(&names[index]) {
            *number += 1;
            names[index] = format!("{stem}-{number}");
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder_hide_or_be_a_device() {
        for (text, expected) in [
            ("猫 1.5", "猫 1.5"),
            ("../a", "_.._a"),
            ("..", "_.._"),
            ("C:\\x\n", "C__x_"),
            ("", "_"),
            ("Nul.txt", "_Nul.txt"),
            ("com10", "com10"),
        ] {
            assert_eq!(safe_name(text), expected);
        }
        assert_eq!(safe_name(&"猫".repeat(100)), "猫".repeat(66));
    }

    #[test]
    fn names_differ_on_any_file_system_and_safe_ones_stay() {
        let names = distinct_names(&["a/b", "a_b", "x", "X", "x-2", "\u{e9}", "e\u{301}"]);
        let expected = ["a_b-2", "a_b", "x", "X-3", "x-2", "\u{e9}", "e\u{301}-2"];
        assert_eq!(names, expected);
    }
}
