//! A seeded property test for the readers: a damaged file is read or refused, and never panics.
//!
//! Every run tries the same inputs. `SIAMLDA_FUZZ_CASES` asks for more of them, and
//! `SIAMLDA_FUZZ_SEED` for others. The targets in `fuzz/` search further, guided by coverage.

use std::panic::{self, AssertUnwindSafe};

use crate::base::rng::Rng;

const CASES: u64 = 500;
const MAX_MUTATIONS: usize = 3;
/// Headers and footers decide the most, so half of the changes fall this near to an end.
const END_BYTES: usize = 160;
const MAX_SPAN_BYTES: usize = 16;
const MAX_REPEATS: usize = 40;
const EDGE_NUMBERS: [u64; 10] = [
    0,
    1,
    0x7f,
    0xff,
    0xffff,
    60_000,
    1_000_000_000,
    0x7fff_ffff,
    0xffff_ffff,
    u64::MAX,
];
const PUNCTUATION: &[u8] = b"\0\n\r\t \"',;|\\/()[]{}:-.";

/// Gives `read` mutations of `seeds`, which are valid files, and fails if it panics. `read` returns
/// whether it accepted the input.
pub(crate) fn fuzz(name: &str, seeds: &[Vec<u8>], mut read: impl FnMut(&[u8]) -> bool) {
    let cases = setting("SIAMLDA_FUZZ_CASES").unwrap_or(CASES) as usize;
    let seed = setting("SIAMLDA_FUZZ_SEED").unwrap_or(0);
    for (index, input) in seeds.iter().enumerate() {
        assert!(
            read(input),
            "{name}: file {index} is refused as it is, so its mutations would test little"
        );
    }

    let mut any_refused = false;
    for case in 0..cases {
        let mut rng = Rng::new(seed, name).at(case);
        let mut input = seeds[rng.below(seeds.len())].clone();
        for _ in 0..=rng.below(MAX_MUTATIONS) {
            mutate(&mut input, &mut rng);
        }
        let Ok(accepted) = panic::catch_unwind(AssertUnwindSafe(|| read(&input))) else {
            let path = std::env::temp_dir().join(format!("siamlda-fuzz-{name}-{seed}-{case}"));
            std::fs::write(&path, &input).unwrap();
            panic!(
                "{name}: case {case} of seed {seed} panicked; the input is {}",
                path.display()
            );
        };
        any_refused |= !accepted;
    }
    assert!(any_refused, "{name}: no damaged input was refused");
}

fn setting(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().expect(variable))
}

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    if input.is_empty() {
        input.push(rng.next_u64() as u8);
        return;
    }
    let end_bytes = input.len().min(END_BYTES);
    let at = match rng.below(8) {
        0..=2 => rng.below(end_bytes),
        3 => input.len() - 1 - rng.below(end_bytes),
        _ => rng.below(input.len()),
    };
    let span = at..input.len().min(at + 1 + rng.below(MAX_SPAN_BYTES));
    let number = EDGE_NUMBERS[rng.below(EDGE_NUMBERS.len())];
    match rng.below(9) {
        0 => input[at] ^= 1 << rng.below(8),
        1 => input[at] = rng.next_u64() as u8,
        2 => input[at] = PUNCTUATION[rng.below(PUNCTUATION.len())],
        // An aligned big-endian size, as in an IDX header.
        3 => overwrite(input, at / 4 * 4, &(number as u32).to_be_bytes()),
        // A little-endian size of 2, 4 or 8 bytes.
        4 => overwrite(input, at, &number.to_le_bytes()[..2 << rng.below(3)]),
        5 => replace_digits(input, at, number),
        6 => input.truncate(at),
        7 => drop(input.drain(span)),
        _ => {
            let repeated = input[span].repeat(1 + rng.below(MAX_REPEATS));
            input.splice(at..at, repeated);
        }
    }
}

fn overwrite(input: &mut [u8], at: usize, bytes: &[u8]) {
    for (slot, byte) in input[at..].iter_mut().zip(bytes) {
        *slot = *byte;
    }
}

/// Changes the next number in a text header. Spaces that pad the header make room, so its stated
/// length stays true.
fn replace_digits(input: &mut Vec<u8>, from: usize, number: u64) {
    let is_digit = |&index: &usize| input[index].is_ascii_digit();
    let Some(start) = (from..input.len()).find(is_digit) else {
        return;
    };
    let digits = (start..input.len()).take_while(is_digit).count();
    let text = number.to_string();
    input.splice(start..start + digits, text.bytes());

    let grown = text.len().saturating_sub(digits);
    let is_blank = |run: &[u8]| run.iter().all(|&byte| byte == b' ');
    if let Some(offset) = input[start..].windows(grown + 1).position(is_blank) {
        let padding = start + offset;
        input.drain(padding..padding + grown);
    }
}
