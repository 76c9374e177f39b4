//! Multi-head attention for a block of queries, in the instruction set's floats or fixed point.
//! Only one head's scores for that block exist at a time, in the cache.

use std::f32::consts::LOG2_E;

use super::functions::exp2;
use super::tile::{MOST_GROUPS, ROWS, Tile, WORD_BYTES};
use crate::buffer::{LANES, Line};
use crate::transformer::{HEAD_WIDTH, Transformer};
use crate::vector::factors::Floats;
use crate::vector::fixed_point::FixedPoint;
use crate::vector::isa::{Isa, LaneOps, vectorised};
use crate::vector::tasks::Shared;

/// One layer's keys and values, for all tokens of an image. Each is packed along the axis that its
/// product sums over.
pub(super) struct Memory<'a> {
    /// `[group][word of channels][token of the group]`
    keys: &'a [u8],
    /// `[channel][word of tokens]`
    values: &'a [u8],
    tokens: usize,
    width: usize,
    fixed_point: Option<&'a dyn FixedPoint>,
}

/// Packs one group's queries, keys and values, which lie one after another in `lines`. The keys go
/// to the first half of `memory`, and the values to the second.
///
/// # Safety
/// No other task may use the same `group` of this memory.
#[inline(never)]
pub(super) unsafe fn keep<I: Isa>(
    isa: I,
    lines: &[Line],
    group: usize,
    groups: usize,
    queries: &mut [Line],
    memory: &Shared<'_, Line>,
) {
    let width = lines.len() / 3;
    let words = queries.len();
    // SAFETY: by the caller's promise.
    let keys = unsafe { memory.run(group * words, words) };
    let stored = memory.cast::<I::Stored>();
    vectorised!(isa, {
        for (lines, out) in lines.chunks(width).zip([queries, keys]) {
            for (lines, out) in lines.chunks_exact(I::DEPTH).zip(out) {
                *out = isa.line(isa.pack(isa.load(&lines[0]), isa.load(&lines[I::DEPTH - 1])));
            }
        }
        for (channel, line) in lines[2 * width..].iter().enumerate() {
            let at = (width + channel) * groups + group;
            // SAFETY: by the caller's promise.
            unsafe { *stored.at(at) = isa.narrow(isa.load(line)) };
        }
    });
}

/// Rounds the f32 queries, keys and values that [`keep`] left for all groups.
pub(super) fn round(
    fixed_point: &dyn FixedPoint,
    queries: &mut [Line],
    memory: &mut [Line],
    transformer: &Transformer,
) {
    let (keys, values) = memory.split_at_mut(queries.len());
    for head in queries
        .chunks_mut(HEAD_WIDTH)
        .chain(keys.chunks_mut(HEAD_WIDTH))
    {
        fixed_point.round_lanes(head, 1);
    }
    let tokens = transformer.tokens();
    fixed_point.round_rows(
        values,
        tokens.div_ceil(LANES),
        tokens.next_multiple_of(ROWS),
    );
}

impl<'a> Memory<'a> {
    /// `lines` are as [`keep`] left them, or [`round`] if there is a `fixed_point`.
    pub(super) fn new(
        lines: &'a [Line],
        transformer: &Transformer,
        fixed_point: Option<&'a dyn FixedPoint>,
    ) -> Self {
        let (keys, values) = lines.split_at(lines.len() / 2);
        Self {
            keys: bytemuck::cast_slice(keys),
            values: bytemuck::cast_slice(values),
            tokens: transformer.tokens(),
            width: transformer.width(),
            fixed_point,
        }
    }

    /// `queries` are `[group][word of channels]`, and `out` is `[group][channel]`. `scores` has
    /// room for `[group][key]`.
    pub(super) fn attend<I: Isa>(
        &self,
        isa: I,
        queries: &[Line],
        scores: &mut [Line],
        out: &mut [Line],
    ) {
        let words = self.width / I::DEPTH;
        let groups = queries.len() / words;
        let keys = self.tokens.next_multiple_of(ROWS);
        let value_words = self.values.len() / WORD_BYTES / self.width;
        let multiply = |tile: Tile<'_>, out: &mut [Line]| match self.fixed_point {
            Some(fixed_point) => tile.multiply_in(fixed_point, out),
            None => tile.multiply(Floats(isa), out),
        };
        for head in (0..self.width).step_by(HEAD_WIDTH) {
            for key in (0..keys).step_by(ROWS) {
                let line = key / LANES * words + head / I::DEPTH;
                let tile = Tile {
                    groups,
                    depth: HEAD_WIDTH / I::DEPTH,
                    left: &self.keys[(line * LANES + key % LANES) * WORD_BYTES..],
                    row_stride: 1,
                    depth_stride: LANES,
                    right: &queries[head / I::DEPTH..],
                    right_stride: words,
                    out_stride: keys,
                    upcoming: &self.keys[..0],
                };
                multiply(tile, &mut scores[key..]);
            }
            let mut totals = [Line::default(); MOST_GROUPS];
            for (scores, total) in scores.chunks_mut(keys).zip(&mut totals[..groups]) {
                scores[self.tokens..].fill(Line([f32::NEG_INFINITY; LANES]));
                *total = exponentiate(isa, scores);
                if let Some(fixed_point) = self.fixed_point {
                    fixed_point.round_lanes(scores, 1);
                }
            }
            for channel in (head..head + HEAD_WIDTH).step_by(ROWS) {
                let tile = Tile {
                    groups,
                    depth: keys / I::DEPTH,
                    left: &self.values[channel * value_words * WORD_BYTES..],
                    row_stride: value_words,
                    depth_stride: 1,
                    right: scores,
                    right_stride: keys,
                    out_stride: self.width,
                    upcoming: &self.keys[..0],
                };
                multiply(tile, &mut out[channel..]);
            }
            vectorised!(isa, {
                for (out, total) in out.chunks_mut(self.width).zip(&totals) {
                    let inverse = isa.load(&Line(total.0.map(f32::recip)));
                    for line in &mut out[head..][..HEAD_WIDTH] {
                        *line = isa.line(isa.load(line) * inverse);
                    }
                }
            });
        }
    }
}

/// Softmax's numerators, which are packed into the start of `scores`. Returns their sum.
#[inline(never)]
fn exponentiate<I: Isa>(isa: I, scores: &mut [Line]) -> Line {
    vectorised!(isa, {
        let mut maxima = [isa.splat(f32::MIN); 4];
        for lines in scores.as_chunks::<4>().0 {
            for nth in 0..4 {
                maxima[nth] = maxima[nth].max(isa.load(&lines[nth]));
            }
        }
        let shift = maxima[0].max(maxima[1]).max(maxima[2].max(maxima[3])) * -LOG2_E;
        let mut total = isa.splat(0.0);
        for word in 0..scores.len() / I::DEPTH {
            let mut weights = [isa.splat(0.0); 2];
            for nth in 0..I::DEPTH {
                let score = isa.load(&scores[word * I::DEPTH + nth]);
                weights[nth] = exp2(isa, score.scale_add(LOG2_E, shift));
                total = total + weights[nth];
            }
            scores[word] = isa.line(isa.pack(weights[0], weights[1]));
        }
        isa.line(total)
    })
}
