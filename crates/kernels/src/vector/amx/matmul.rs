//! A general matrix product with bf16 factors.

use rayon::prelude::*;

use super::pack::{Side, pack_panel, pack_step};
use super::tiles::{DEPTH, Operand, Permit, Placement, Steps, TILE};
use crate::buffer::{Buffer, Line};
use crate::vector::Bf16;
use crate::vector::isa::{Isa, vectorised};
use crate::vector::matmul::{Operands, Output};
use crate::vector::prefetch::Lookahead;
use crate::vector::square::transpose;
use crate::vector::tasks::{for_each_task, with_scratch};

/// The rows, and the columns, of a block of 2 × 2 tiles.
const BLOCK: usize = 2 * TILE;
/// A task packs at least this many steps of depth, to pay for handing it to a thread.
const STEPS_IN_TASK: usize = 4;

/// The right operand is packed for all tasks. A task packs one block of rows of the left one, which
/// stays in its core's cache while it crosses the columns.
pub(super) fn matmul(
    isa: Bf16,
    permit: Permit,
    operands: Operands<'_>,
    scratch: &mut Buffer,
    out: &mut [f32],
) {
    let Operands { left, right, .. } = operands;
    let out = Output::new(operands, out);
    let depth = left.cols.div_ceil(DEPTH);
    let blocks_across = right.cols.div_ceil(BLOCK);
    // `[step][block of columns][2 tiles]`. An odd length spreads the steps over the cache sets.
    let step_length = (blocks_across * BLOCK) | 1;
    let packed = scratch.take(depth * step_length);
    let tasks = packed.par_chunks_mut(step_length).enumerate();
    tasks.with_min_len(STEPS_IN_TASK).for_each(|(step, out)| {
        pack_step(isa, &right, step * DEPTH, Side::Right, out);
    });
    let mut steps = Steps::default();
    steps.push(0, 0, [BLOCK, step_length], depth);
    for_each_task(left.rows.div_ceil(BLOCK), &|task| {
        let top = task * BLOCK;
        let mut lookahead = Lookahead::default();
        with_scratch([depth * BLOCK, 4 * TILE], |[left_panel, sums]| {
            if operands.is_gram() {
                turn_panel(isa, &packed[top..], step_length, left_panel);
            } else {
                pack_panel(isa, &left.transpose(), top, Side::Left, left_panel);
                // This task's rows of the output, and the next one's of the left operand.
                out.look_ahead(top..top + BLOCK, &mut lookahead);
                if !left.transposed {
                    let next = left.values.chunks(BLOCK * left.cols).nth(task + 1);
                    lookahead.push(next.unwrap_or_default());
                }
                lookahead.spread_over(blocks_across * depth);
            }
            permit.with_tiles(|tiles| {
                for first in (0..right.cols).step_by(BLOCK) {
                    if !out.wants(top, first) {
                        continue;
                    }
                    tiles.start(2, 2);
                    tiles.multiply(
                        operand(left_panel),
                        operand(&packed[first..]),
                        &steps,
                        0..steps.len(),
                        &mut lookahead,
                    );
                    tiles.store(
                        sums,
                        Placement {
                            down: 2 * TILE,
                            across: TILE,
                        },
                    );
                    for (index, square) in sums.as_chunks_mut().0.iter_mut().enumerate() {
                        let row = top + index / 2 * TILE;
                        let col = first + index % 2 * TILE;
                        if out.wants(row, col) {
                            // SAFETY: each task has its own rows.
                            unsafe { out.write(isa, row, col, square) };
                        }
                    }
                }
            });
        });
    });
}

/// Makes a left panel from the first block of each step of a packed right operand.
fn turn_panel(isa: Bf16, right: &[Line], step_length: usize, out: &mut [Line]) {
    vectorised!(isa, {
        for (out, step) in out.chunks_exact_mut(BLOCK).zip(right.chunks(step_length)) {
            out.copy_from_slice(&step[..BLOCK]);
            for tile in out.as_chunks_mut().0 {
                transpose(isa, tile);
            }
        }
    });
}

fn operand(panel: &[Line]) -> Operand<'_> {
    Operand {
        lines: panel,
        gap: TILE,
    }
}
