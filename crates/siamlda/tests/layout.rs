//! The library's modules form rows, and a module imports only from the rows above its own.

use std::path::Path;

/// `docs/development.md` says what each one is for.
const ROWS: [&[&str]; 11] = [
    &["base"],
    &["net"],
    &["onnx"],
    &["stats"],
    &["data"],
    &["model"],
    &["score"],
    &["index", "verify", "line", "export", "explain"],
    &["report"],
    &["train"],
    &["run"],
];
/// What `base` exports, and so the only names that code may take from the root of the crate.
const FROM_BASE: [&str; 6] = ["Error", "ErrorKind", "Event", "Monitor", "Result", "Silent"];

fn row_of(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

fn first_word(path: &str) -> &str {
    let is_boundary = |letter: char| !letter.is_alphanumeric() && letter != '_';
    path.trim_start()
        .split(is_boundary)
        .next()
        .unwrap_or_default()
}

/// What `source` takes from the root of the crate and `module` may not. Comments and tests may name
/// anything.
fn forbidden_imports(module: &str, source: &str) -> Vec<String> {
    let own_row = row_of(module).unwrap_or_else(|| panic!("{module} needs a place in ROWS"));
    let before_tests = source
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap_or_default();
    let code: String = before_tests
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect();
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        match path
            .strip_prefix('{')
            .and_then(|group| group.split_once('}'))
        {
            Some((group, _)) => names.extend(group.split(',').map(first_word)),
            None => names.push(first_word(path)),
        }
    }
    let is_allowed = |name: &str| {
        let is_above = row_of(name).is_some_and(|row| row < own_row);
        name.is_empty() || name == module || is_above || FROM_BASE.contains(&name)
    };
    names
        .into_iter()
        .filter(|name| !is_allowed(name))
        .map(String::from)
        .collect()
}

#[test]
fn no_module_imports_from_its_own_row_or_below() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    let mut files_read = 0;
    for entry in walkdir::WalkDir::new(&root).min_depth(2) {
        let path = entry.unwrap().into_path();
        let relative = path.strip_prefix(&root).unwrap();
        let is_test = relative
            .iter()
            .any(|part| part.to_string_lossy().starts_with("test"));
        if is_test || path.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let module = relative.iter().next().unwrap().to_str().unwrap();
        let source = std::fs::read_to_string(&path).unwrap().replace('\r', "");
        for name in forbidden_imports(module, &source) {
            faults.push(format!("{} imports crate::{name}", relative.display()));
        }
        files_read += 1;
    }
    assert!(files_read > 100);
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_check_sees_each_way_to_import() {
    let source = "use crate::{Error, Model, net::Graph};\nuse crate::train::Job;\n\
                  fn f() { crate::data::open() }";
    assert_eq!(
        forbidden_imports("stats", source),
        ["Model", "train", "data"]
    );
}
