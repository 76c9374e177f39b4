//! A seeded mutation fuzzer for the readers' tests.
//!
//! Each target runs for a second, or for `SIAMLDA_FUZZ_SECONDS`. `SIAMLDA_FUZZ_SEED` chooses other inputs. Run it under
//! `ulimit -v` to turn a runaway allocation into a failure.

use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use crate::base::rng::Rng;

/// An input this slow has found a loop or an allocation that its size does not justify.
const TOO_SLOW: Duration = Duration::from_secs(20);
const FEWEST_ROUNDS: usize = 50;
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

/// Gives `read` mutations of `seeds`, which are valid files, and fails if it panics or stalls. `read` returns whether
/// it accepted the input.
pub(crate) fn fuzz(name: &str, seeds: &[Vec<u8>], mut read: impl FnMut(&[u8]) -> bool) {
    let setting = |variable| {
        std::env::var(variable)
            .ok()
            .map(|text| text.parse::<u64>().expect(variable))
    };
    let (seconds, seed) = (
        setting("SIAMLDA_FUZZ_SECONDS").unwrap_or(1),
        setting("SIAMLDA_FUZZ_SEED").unwrap_or(0),
    );
    for (index, input) in seeds.iter().enumerate() {
        assert!(
            read(input),
            "{name}: seed {index} is refused as it is, so its mutations would test little"
        );
    }
    let (started, mut rounds, mut refused) = (Instant::now(), 0, 0);
    while rounds < FEWEST_ROUNDS || started.elapsed().as_secs() < seconds {
        let mut rng = Rng::new(seed, name).at(rounds);
        let mut input = seeds[rng.below(seeds.len())].clone();
        (0..=rng.below(3)).for_each(|_| mutate(&mut input, &mut rng));
        let before = Instant::now();
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| read(&input)));
        if outcome.is_err() || before.elapsed() > TOO_SLOW {
            let path = std::env::temp_dir().join(format!("siamlda-fuzz-{name}-{seed}-{rounds}"));
            std::fs::write(&path, &input).unwrap();
            panic!(
                "{name}: round {rounds} of seed {seed} panicked or stalled; the input is {}",
                path.display()
            );
        }
        refused += usize::from(matches!(outcome, Ok(false)));
        rounds += 1;
    }
    println!("{name}: {rounds} inputs, {refused} refused");
    assert!(
        refused > 0,
        "{name}: none of {rounds} damaged inputs was refused"
    );
}

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    if input.is_empty() {
        return input.push(rng.next_u64() as u8);
    }
    // Headers and footers decide the most, so half of the changes go there.
    let at = match rng.below(8) {
        0..=2 => rng.below(input.len().min(160)),
        3 => input.len() - 1 - rng.below(input.len().min(160)),
        _ => rng.below(input.len()),
    };
    let end = input.len().min(at + 1 + rng.below(16));
    let number = EDGE_NUMBERS[rng.below(EDGE_NUMBERS.len())];
    match rng.below(9) {
        0 => input[at] ^= 1 << rng.below(8),
        1 => input[at] = rng.next_u64() as u8,
        2 => input[at] = PUNCTUATION[rng.below(PUNCTUATION.len())],
        3 => overwrite(input, at & !3, &(number as u32).to_be_bytes()),
        4 => overwrite(input, at, &number.to_le_bytes()[..2 << rng.below(3)]),
        5 => replace_digits(input, at, number),
        6 => input.truncate(at),
        7 => drop(input.drain(at..end)),
        _ => drop(input.splice(at..at, input[at..end].repeat(1 + rng.below(40)))),
    }
}

fn overwrite(input: &mut [u8], at: usize, bytes: &[u8]) {
    input[at..]
        .iter_mut()
        .zip(bytes)
        .for_each(|(slot, byte)| *slot = *byte);
}

/// Changes the next number in a text header. Spaces that pad the header make room, so its stated length stays true.
fn replace_digits(input: &mut Vec<u8>, from: usize, number: u64) {
    let Some(start) = (from..input.len()).find(|&index| input[index].is_ascii_digit()) else {
        return;
    };
    let (digits, text) = (
        input[start..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count(),
        number.to_string(),
    );
    input.splice(start..start + digits, text.bytes());
    let grown = text.len().saturating_sub(digits);
    if let Some(padding) = input[start..]
        .windows(grown + 1)
        .position(|run| run.iter().all(|&byte| byte == b' '))
    {
        input.drain(start + padding..start + padding + grown);
    }
}
