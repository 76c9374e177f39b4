//! A linear layer on a block of tokens: rounding its input, the product, and what follows it.

use super::functions::gelu;
use super::tile::{MOST_GROUPS, ROWS, Tile, WORD_BYTES};
use crate::buffer::Line;
use crate::transformer::{HADAMARD_SIDE, Linear, Weights, butterflies};
use crate::vector::factors::{Factors, Words};
use crate::vector::isa::{Isa, LaneOps, Lanes, vectorised};

/// Adding this to a small float rounds it to an integer, which is left in the lowest bits.
const ROUNDER: f32 = (1 << 23) as f32;

/// A second byte counts in steps that are this much smaller than the first's.
const FINE_STEPS: f32 = 254.0;

/// How many bytes a token's value gets, where the factors are bytes. Each takes a product.
#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    OneByte = 1,
    /// The second holds what rounding to the first left over.
    TwoBytes = 2,
}

/// What becomes of a layer's outputs.
#[derive(Clone, Copy)]
pub(crate) enum Finish {
    Store,
    Gelu,
    /// They are added to what is there.
    Add,
}

pub(crate) trait Multiply: Send + Sync {
    /// `input` and `out` are `[group][channel]`. The input is used up.
    fn apply(
        &self,
        linear: &Linear,
        input: &mut [Line],
        rounding: Rounding,
        finish: Finish,
        out: &mut [Line],
        scratch: &mut [Line],
    );
}

/// What a layer of this many inputs needs: the packed tokens, and a tile's weights as f32.
pub(super) fn scratch_lines(inputs: usize) -> usize {
    MOST_GROUPS * inputs + (ROWS * inputs * WORD_BYTES).div_ceil(size_of::<Line>())
}

/// A token's value is `origin + step · factor`.
#[derive(Clone, Copy)]
struct Levels {
    origin: Line,
    step: Line,
}

impl<F: Factors> Multiply for F {
    fn apply(
        &self,
        linear: &Linear,
        input: &mut [Line],
        rounding: Rounding,
        finish: Finish,
        out: &mut [Line],
        scratch: &mut [Line],
    ) {
        let factors = *self;
        let inputs = linear.inputs();
        let outputs = linear.outputs();
        let groups = input.len() / inputs;
        let depth = inputs / F::DEPTH;
        let parts = if F::DEPTH == 4 { rounding as usize } else { 1 };
        // `[group][part][word]`
        let (packed, room) = scratch.split_at_mut(groups * parts * depth);
        let room: &mut [u8] = bytemuck::cast_slice_mut(room);
        let (bytes, scales): (&[u8], _) = match linear.weights() {
            Weights::Exact(values) => (bytemuck::cast_slice(values), None),
            Weights::Rounded { values, scales } => (bytemuck::cast_slice(values), Some(scales)),
        };
        assert!(scales.is_some() || F::DEPTH == 1);

        let mut levels = [Levels::FLOATS; MOST_GROUPS];
        let groups_to_pack = input
            .chunks_mut(inputs)
            .zip(packed.chunks_mut(parts * depth));
        for ((input, packed), levels) in groups_to_pack.zip(&mut levels) {
            match scales {
                Some(_) => *levels = rotate_and_pack(factors, input, packed),
                None => packed.copy_from_slice(input),
            }
        }

        let mut sums = [[Line::default(); MOST_GROUPS * ROWS]; 2];
        let mut tiles = bytes.chunks(bytes.len() / outputs * ROWS).peekable();
        vectorised!(factors, {
            let isa = factors.isa();
            for row in (0..outputs).step_by(ROWS) {
                let weights = tiles.next().expect("the outputs are whole tiles");
                let mut tile = Tile {
                    groups,
                    depth,
                    left: match scales {
                        Some(_) => factors.widen(bytemuck::cast_slice(weights), room),
                        None => weights,
                    },
                    row_stride: depth,
                    depth_stride: 1,
                    right: packed,
                    right_stride: parts * depth,
                    out_stride: ROWS,
                    upcoming: tiles.peek().unwrap_or(&weights),
                };
                for part in 0..parts {
                    tile.right = &packed[part * depth..];
                    tile.multiply(factors, &mut sums[part]);
                }

                let scales = scales.map_or(&[1.0; ROWS][..], |scales| &scales[row..][..ROWS]);
                let row_sums = &linear.row_sums[row..][..ROWS];
                let bias = &linear.bias()[row..][..ROWS];
                for group in 0..groups {
                    let origin = isa.load(&levels[group].origin);
                    let step = isa.load(&levels[group].step);
                    let out = &mut out[group * outputs + row..][..ROWS];
                    for r in 0..ROWS {
                        let mut sum = factors.to_float(isa.load(&sums[0][group * ROWS + r]));
                        if parts == 2 {
                            let fine = factors.to_float(isa.load(&sums[1][group * ROWS + r]));
                            sum = fine.scale_add(FINE_STEPS.recip(), sum);
                        }
                        let product = sum.mul_add(step, origin * row_sums[r]);
                        let value = product.scale_add(scales[r], isa.splat(bias[r]));
                        out[r] = isa.line(match finish {
                            Finish::Store => value,
                            Finish::Gelu => gelu(isa, value),
                            Finish::Add => value + isa.load(&out[r]),
                        });
                    }
                }
            }
        });
    }
}

impl Levels {
    const FLOATS: Self = Self {
        origin: Line([0.0; _]),
        step: Line([1.0; _]),
    };
}

/// Multiplies one group's channels by the Hadamard matrix, and packs them into words. Integers
/// span each token's own range. If `packed` has room for a second byte of each, those follow.
#[inline(never)]
fn rotate_and_pack<F: Factors>(factors: F, channels: &mut [Line], packed: &mut [Line]) -> Levels {
    let (words, fine_words) = packed.split_at_mut(channels.len() / F::DEPTH);
    vectorised!(factors, {
        let isa = factors.isa();
        let [lowest, highest] = rotate(isa, channels);
        let words = words.iter_mut().zip(channels.chunks_exact(F::DEPTH));
        let Some(top_level) = F::TOP_LEVEL else {
            for (word, lines) in words {
                *word = isa.line(isa.pack(isa.load(&lines[0]), isa.load(&lines[F::DEPTH - 1])));
            }
            return Levels::FLOATS;
        };
        // A constant token has no range to divide by.
        let step = ((highest - lowest) * top_level.recip()).max(isa.splat(f32::MIN_POSITIVE));
        let inverse = isa.load(&Line(isa.line(step).0.map(f32::recip)));
        let rounder = isa.splat(ROUNDER);
        let mut levels = [rounder; 4];
        for (at, (word, lines)) in words.enumerate() {
            for nth in 0..F::DEPTH {
                levels[nth] = (isa.load(&lines[nth]) - lowest) * inverse;
            }
            *word = round_into_word(factors, levels);
            if let Some(fine_word) = fine_words.get_mut(at) {
                for level in &mut levels {
                    let rest = *level - ((*level + rounder) - rounder);
                    *level = rest.scale_add(FINE_STEPS, isa.splat(FINE_STEPS / 2.0));
                }
                *fine_word = round_into_word(factors, levels);
            }
        }
        // The level that factors of zero stand for.
        let mut origin = if F::SIGNED { 128.0 } else { 0.0 };
        if !fine_words.is_empty() {
            origin += origin / FINE_STEPS - 0.5;
        }
        Levels {
            origin: isa.line(step.scale_add(origin, lowest)),
            step: isa.line(step),
        }
    })
}

/// Packs the first [`Factors::DEPTH`] of `levels`.
#[inline(always)]
fn round_into_word<F: Factors>(factors: F, levels: [Words<F>; 4]) -> Line {
    let isa = factors.isa();
    // The first factor brings the rounder's own bits, which this cancels. The shifts push them out
    // of the others. Flipping a byte's top bit takes 128 from it.
    let top_bits = if F::SIGNED { 0x8080_8080 } else { 0 };
    let mut bits = isa.splat(f32::from_bits(ROUNDER.to_bits() ^ top_bits));
    for nth in 0..F::DEPTH {
        let rounded = levels[nth] + isa.splat(ROUNDER);
        bits = bits.xor_bits(rounded.shift_bits((nth * 32 / F::DEPTH) as u32));
    }
    isa.line(bits)
}

/// Multiplies each run of 64 channels by the Hadamard matrix, as 8 × 8. Returns the lowest and the
/// highest result.
#[inline(always)]
fn rotate<I: Isa>(isa: I, channels: &mut [Line]) -> [Lanes<I>; 2] {
    const SIDE: usize = HADAMARD_SIDE.isqrt();
    let mut lowest = isa.splat(f32::MAX);
    let mut highest = isa.splat(f32::MIN);
    let mut lanes = [isa.splat(0.0); SIDE];
    for run in channels.as_chunks_mut::<HADAMARD_SIDE>().0 {
        for row in 0..SIDE {
            for column in 0..SIDE {
                lanes[column] = isa.load(&run[row * SIDE + column]);
            }
            butterflies(&mut lanes);
            for column in 0..SIDE {
                run[row * SIDE + column] = isa.line(lanes[column]);
            }
        }
        for column in 0..SIDE {
            for row in 0..SIDE {
                lanes[row] = isa.load(&run[row * SIDE + column]);
            }
            butterflies(&mut lanes);
            for row in 0..SIDE {
                run[row * SIDE + column] = isa.line(lanes[row]);
                lowest = lowest.min(lanes[row]);
                highest = highest.max(lanes[row]);
            }
        }
    }
    [lowest, highest]
}
