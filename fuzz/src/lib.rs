//! Coverage-guided fuzzing of the parsers. From the repository's root, with cargo-fuzz installed:
//!
//! ```console
//! RUSTC_BOOTSTRAP=1 cargo fuzz run --sanitizer none npy
//! ```
//!
//! Put a few valid files in `fuzz/corpus/TARGET` first. For `model` and `index` there are some in
//! `crates/cli/tests/fixtures`; a model with a backbone also reaches the ONNX parser.

pub mod readers;

/// Removes libFuzzer's hook, which aborts at any panic. The library turns the panics of other
/// packages' decoders into errors, so only a panic that escapes from it is a finding.
pub fn allow_caught_panics() {
    drop(std::panic::take_hook());
}
