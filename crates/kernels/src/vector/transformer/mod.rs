//! A vision transformer's forward pass.
//!
//! A line holds one channel of sixteen tokens, and buffers are `[group of tokens][channel]`. So
//! layer norm, softmax and rounding never cross lanes. The weights are the operand that is
//! broadcast, and are read as a file stores them, with no packing.
//!
//! A task carries a block of groups through a whole layer, up to the next layer's keys and values.
//! The threads of one image meet once a layer. No token's values depend on its block.

mod attention;
mod functions;
mod linear;
mod tile;

use std::cell::Cell;

use rayon::prelude::*;

use self::attention::Memory;
use self::functions::layer_norm;
pub(crate) use self::linear::Multiply;
use self::linear::{Finish, Rounding};
use self::tile::MOST_GROUPS;
use super::factors::Floats;
use super::fixed_point::FixedPoint;
use super::isa::Isa;
use super::square::read_square;
use super::tasks::{Shared, with_scratch};
use crate::buffer::{Buffer, LANES, Line};
use crate::transformer::{Linear, Transformer, Weights};
use crate::{Integers, View};

/// See [`Kernels::encode`](crate::Kernels::encode).
pub(crate) fn encode<I: Isa>(
    isa: I,
    transformer: &Transformer,
    integers: Option<&Integers>,
    pixels: &[f32],
    depths: &[usize],
    threads: usize,
) -> Vec<Vec<f32>> {
    assert_eq!(
        pixels.len(),
        transformer.tokens() * transformer.embedding.inputs()
    );
    let groups = transformer.tokens().div_ceil(LANES);
    let floats = Floats(isa);
    let fixed_point = integers.and_then(|_| isa.fixed_point());
    let pass = Pass {
        isa,
        transformer,
        rounded: integers.map_or(&floats, |integers| &*integers.0),
        fixed_point: fixed_point.as_deref(),
        groups,
        groups_in_block: groups.div_ceil(threads).min(MOST_GROUPS),
    };
    pass.run(pixels, depths)
}

struct Pass<'a, I> {
    isa: I,
    transformer: &'a Transformer,
    /// What multiplies by rounded weights.
    rounded: &'a dyn Multiply,
    /// What multiplies in attention, unless that is floats.
    fixed_point: Option<&'a dyn FixedPoint>,
    /// Of sixteen tokens.
    groups: usize,
    groups_in_block: usize,
}

/// The groups that one task works on.
struct Block<'a> {
    first_group: usize,
    tokens: &'a mut [Line],
    queries: &'a mut [Line],
    /// Room for a token's channels, for the widest layer's, and for a product's own needs.
    narrow: &'a mut [Line],
    wide: &'a mut [Line],
    scratch: &'a mut [Line],
}

impl<I: Isa> Pass<'_, I> {
    fn run(&self, pixels: &[f32], depths: &[usize]) -> Vec<Vec<f32>> {
        let mut outs = vec![Vec::new(); depths.len()];
        // It is taken out, because a thread that waits for a block may start on another image.
        thread_local!(static STATE: Cell<Buffer> = Cell::default());
        let mut state = STATE.take();
        let width = self.transformer.width();
        let length = self.groups * width;
        let packed = length / I::DEPTH;
        let (tokens, rest) = state.take(length + 5 * packed).split_at_mut(length);
        let (queries, rest) = rest.split_at_mut(packed);
        let (mut memory, mut next_memory) = rest.split_at_mut(2 * packed);

        let deepest = depths.iter().copied().max().unwrap_or(0);
        for depth in 0..=deepest {
            let current = Memory::new(memory, self.transformer, self.fixed_point);
            let next = Shared::new(&mut *next_memory);
            self.for_each_block(tokens, queries, &|block| {
                match depth.checked_sub(1) {
                    None => self.embed(pixels, block),
                    Some(layer) => self.finish_layer(layer, &current, block),
                }
                if depth < deepest {
                    self.start_layer(depth, block, &next);
                }
            });
            std::mem::swap(&mut memory, &mut next_memory);
            if let Some(fixed_point) = self.fixed_point.filter(|_| depth < deepest) {
                attention::round(fixed_point, queries, memory, self.transformer);
            }
            for (_, out) in depths.iter().zip(&mut outs).filter(|(at, _)| **at == depth) {
                out.resize(self.transformer.positions.len(), 0.0);
                self.hand_out(tokens, out);
            }
        }
        STATE.set(state);
        outs
    }

    fn for_each_block(
        &self,
        tokens: &mut [Line],
        queries: &mut [Line],
        work: &(dyn Fn(&mut Block<'_>) + Sync),
    ) {
        let Transformer {
            embedding, layers, ..
        } = self.transformer;
        let width = self.transformer.width();
        let hidden = layers.iter().map(|layer| layer.expansion.outputs());
        let widest = hidden.fold(embedding.inputs().max(3 * width), usize::max);
        let scratch = linear::scratch_lines(widest).max(MOST_GROUPS * self.groups * LANES);
        let length = self.groups_in_block * width;
        let queries = queries.par_chunks_mut(length / I::DEPTH);
        let blocks = tokens.par_chunks_mut(length).zip(queries).enumerate();
        blocks
            .with_max_len(1)
            .for_each(|(index, (tokens, queries))| {
                let sizes = [tokens.len(), MOST_GROUPS * widest, scratch];
                with_scratch(sizes, |[narrow, wide, scratch]| {
                    work(&mut Block {
                        first_group: index * self.groups_in_block,
                        tokens,
                        queries,
                        narrow,
                        wide,
                        scratch,
                    });
                });
            });
    }

    fn embed(&self, pixels: &[f32], block: &mut Block<'_>) {
        let Transformer {
            embedding,
            positions,
            ..
        } = self.transformer;
        let groups = block.tokens.len() / embedding.outputs();
        let wide = &mut block.wide[..groups * embedding.inputs()];
        self.read_tokens(pixels, block.first_group, wide);
        self.read_tokens(positions, block.first_group, block.tokens);
        self.apply(0, embedding, wide, Finish::Add, block.tokens, block.scratch);
    }

    /// Leaves the block's queries with it, and writes its share of the keys and values.
    fn start_layer(&self, index: usize, block: &mut Block<'_>, memory: &Shared<'_, Line>) {
        let layer = &self.transformer.layers[index];
        layer_norm(self.isa, &layer.attention_norm, block.tokens, block.narrow);
        let wide = &mut block.wide[..3 * block.tokens.len()];
        let linear = &layer.query_key_value;
        self.apply(
            index,
            linear,
            block.narrow,
            Finish::Store,
            wide,
            block.scratch,
        );
        let width = self.transformer.width();
        let queries = block.queries.chunks_mut(width / I::DEPTH);
        for (group, (lines, queries)) in
            (block.first_group..).zip(wide.chunks(3 * width).zip(queries))
        {
            // SAFETY: each block has its own groups.
            unsafe { attention::keep(self.isa, lines, group, self.groups, queries, memory) };
        }
    }

    fn finish_layer(&self, index: usize, memory: &Memory<'_>, block: &mut Block<'_>) {
        let layer = &self.transformer.layers[index];
        let Block {
            tokens,
            queries,
            narrow,
            wide,
            scratch,
            ..
        } = block;
        memory.attend(self.isa, queries, scratch, narrow);
        self.apply(
            index,
            &layer.projection,
            narrow,
            Finish::Add,
            tokens,
            scratch,
        );
        layer_norm(self.isa, &layer.mlp_norm, tokens, narrow);
        let groups = tokens.len() / self.transformer.width();
        let hidden = &mut wide[..groups * layer.expansion.outputs()];
        self.apply(
            index,
            &layer.expansion,
            narrow,
            Finish::Gelu,
            hidden,
            scratch,
        );
        self.apply(
            index,
            &layer.contraction,
            hidden,
            Finish::Add,
            tokens,
            scratch,
        );
    }

    fn apply(
        &self,
        layer: usize,
        linear: &Linear,
        input: &mut [Line],
        finish: Finish,
        out: &mut [Line],
        scratch: &mut [Line],
    ) {
        let multiplier = match linear.weights() {
            Weights::Exact(_) => &Floats(self.isa.plain()),
            Weights::Rounded { .. } => self.rounded,
        };
        // Later layers amplify the errors of earlier ones. With one byte throughout, five sixths
        // of the squared error in DINOv2's descriptors come from the first third of its layers.
        let rounding = if 3 * layer < self.transformer.layers.len() {
            Rounding::TwoBytes
        } else {
            Rounding::OneByte
        };
        multiplier.apply(linear, input, rounding, finish, out, scratch);
    }

    /// From a matrix with a row for each token, the groups from `first_group` on. Tokens beyond the
    /// last are zeros.
    fn read_tokens(&self, matrix: &[f32], first_group: usize, out: &mut [Line]) {
        let tokens = self.transformer.tokens();
        let channels = matrix.len() / tokens;
        let view = View::new(matrix, tokens, channels).transpose();
        let mut square = [Line::default(); LANES];
        for (group, out) in (first_group..).zip(out.chunks_mut(channels)) {
            for (channel, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
                read_square(self.isa.plain(), &view, channel, group * LANES, &mut square);
                out.copy_from_slice(&square[..out.len()]);
            }
        }
    }

    /// Writes the normalised tokens as tokens × channels.
    fn hand_out(&self, tokens: &[Line], out: &mut [f32]) {
        let width = self.transformer.width();
        let mut square = [Line::default(); LANES];
        with_scratch([width], |[normalised]| {
            for (group, out) in tokens.chunks(width).zip(out.chunks_mut(LANES * width)) {
                layer_norm(self.isa, &self.transformer.norm, group, normalised);
                let view = View::new(bytemuck::cast_slice(normalised), width, LANES).transpose();
                for channel in (0..width).step_by(LANES) {
                    read_square(self.isa.plain(), &view, 0, channel, &mut square);
                    for (token, line) in out.chunks_mut(width).zip(&square) {
                        line.write_to(&mut token[channel..]);
                    }
                }
            }
        });
    }
}
