//! The transforms of F(4×4, 3×3), for f32.
//!
//! They interpolate at 0, ±a, ±b and ∞. With a = ⅝ and b = 3⁄2 the factors stay nearer to one
//! than with the usual 1 and 2, so rounding is magnified less, and those of `A` and `B` are exact.

use super::{Layout, Rows, Tile};
use crate::buffer::Line;
use crate::vector::isa::{Isa, LaneOps, vectorised};

const OUTPUTS: usize = 4;
/// The inputs under a tile, and the points of its transform, along one axis.
pub(super) const INPUTS: usize = OUTPUTS + 2;

const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;
/// For the points 0, ±a and ±b: one over the product of its distances from the other four.
const WEIGHT_0: f32 = 1.0 / (A2 * B2);
const WEIGHT_A: f32 = 1.0 / (2.0 * A2 * (A2 - B2));
const WEIGHT_B: f32 = 1.0 / (2.0 * B2 * (B2 - A2));

/// `Bᵀ d` along one axis.
#[inline(always)]
fn spread_inputs<L: LaneOps>(d: [L; INPUTS]) -> [L; INPUTS] {
    let even_a = d[2].scale_add(-B2, d[4]);
    let odd_a = d[1].scale_add(-B2, d[3]);
    let even_b = d[2].scale_add(-A2, d[4]);
    let odd_b = d[1].scale_add(-A2, d[3]);
    [
        d[0].scale_add(A2 * B2, d[2].scale_add(-(A2 + B2), d[4])),
        odd_a.scale_add(A, even_a),
        odd_a.scale_add(-A, even_a),
        odd_b.scale_add(B, even_b),
        odd_b.scale_add(-B, even_b),
        d[1].scale_add(A2 * B2, d[3].scale_add(-(A2 + B2), d[5])),
    ]
}

/// `Aᵀ m` along one axis.
#[inline(always)]
fn gather_outputs<L: LaneOps>(m: [L; INPUTS]) -> [L; OUTPUTS] {
    let even_a = m[1] + m[2];
    let odd_a = m[1] - m[2];
    let even_b = m[3] + m[4];
    let odd_b = m[3] - m[4];
    [
        m[0] + even_a + even_b,
        odd_a.scale_add(A, odd_b * B),
        even_a.scale_add(A2, even_b * B2),
        odd_a.scale_add(A2 * A, odd_b.scale_add(B2 * B, m[5])),
    ]
}

/// `A y` along one axis.
#[inline(always)]
fn spread_outputs<L: LaneOps>(y: [L; OUTPUTS]) -> [L; INPUTS] {
    let even_a = y[2].scale_add(A2, y[0]);
    let odd_a = y[3].scale_add(A2, y[1]);
    let even_b = y[2].scale_add(B2, y[0]);
    let odd_b = y[3].scale_add(B2, y[1]);
    [
        y[0],
        odd_a.scale_add(A, even_a),
        odd_a.scale_add(-A, even_a),
        odd_b.scale_add(B, even_b),
        odd_b.scale_add(-B, even_b),
        y[3],
    ]
}

/// `G g` along one axis.
#[inline(always)]
pub(super) fn spread_taps<L: LaneOps>([first, middle, last]: [L; 3]) -> [L; INPUTS] {
    let even_a = last.scale_add(A2, first) * WEIGHT_A;
    let even_b = last.scale_add(B2, first) * WEIGHT_B;
    [
        first * WEIGHT_0,
        middle.scale_add(A * WEIGHT_A, even_a),
        middle.scale_add(-A * WEIGHT_A, even_a),
        middle.scale_add(B * WEIGHT_B, even_b),
        middle.scale_add(-B * WEIGHT_B, even_b),
        last,
    ]
}

/// `Gᵀ u` along one axis.
#[inline(always)]
pub(super) fn gather_taps<L: LaneOps>(u: [L; INPUTS]) -> [L; 3] {
    let even_a = (u[1] + u[2]) * WEIGHT_A;
    let even_b = (u[3] + u[4]) * WEIGHT_B;
    [
        u[0].scale_add(WEIGHT_0, even_a + even_b),
        (u[1] - u[2]).scale_add(A * WEIGHT_A, (u[3] - u[4]) * (B * WEIGHT_B)),
        even_a.scale_add(A2, even_b.scale_add(B2, u[5])),
    ]
}

/// Applies `spread` down and across each square of `N` pixels whose corner is `margin` into `rows`.
#[inline(always)]
fn spread_squares<I: Isa, const N: usize>(
    isa: I,
    rows: Rows<'_>,
    layout: Layout,
    planes: &mut [Line],
    spread: impl Fn([I::Lanes; N]) -> [I::Lanes; INPUTS],
) {
    layout.check(Tile::Large, planes.len(), &rows);
    let margin = (INPUTS - N) / 2;
    let zero = isa.splat(0.0);
    // `[point down][x]`
    let mut halves = [[zero; N]; INPUTS];
    for tile in 0..layout.tiles {
        for group in 0..layout.groups {
            for x in 0..N {
                let at = (OUTPUTS * tile + margin + x) * layout.groups + group;
                let mut column = [zero; N];
                for y in 0..N {
                    // SAFETY: the layout was checked.
                    column[y] = isa.load(unsafe { rows[margin + y].get_unchecked(at) });
                }
                let points = spread(column);
                for row in 0..INPUTS {
                    halves[row][x] = points[row];
                }
            }
            let mut at = tile * layout.stride + group;
            for half in &halves {
                let points = spread(*half);
                for column in 0..INPUTS {
                    // SAFETY: the layout was checked.
                    unsafe { *planes.get_unchecked_mut(at) = isa.line(points[column]) };
                    at += layout.plane;
                }
            }
        }
    }
}

/// `Bᵀ d B` of each tile.
#[inline(never)]
pub(super) fn transform_input<I: Isa>(isa: I, rows: Rows<'_>, layout: Layout, planes: &mut [Line]) {
    vectorised!(isa, {
        spread_squares(
            isa,
            rows,
            layout,
            planes,
            #[inline(always)]
            |d| spread_inputs(d),
        );
    });
}

/// `A y Aᵀ` of each tile of a gradient.
#[inline(never)]
pub(super) fn transform_gradient<I: Isa>(
    isa: I,
    rows: Rows<'_>,
    layout: Layout,
    planes: &mut [Line],
) {
    vectorised!(isa, {
        spread_squares(
            isa,
            rows,
            layout,
            planes,
            #[inline(always)]
            |y| spread_outputs(y),
        );
    });
}

/// `Aᵀ m A` of each tile, into `out[y][x][group]`.
#[inline(never)]
pub(super) fn transform_output<I: Isa>(isa: I, planes: &[Line], layout: Layout, out: &mut [Line]) {
    layout.check(Tile::Large, planes.len(), &[]);
    let row_length = OUTPUTS * layout.tiles * layout.groups;
    assert!(out.len() >= OUTPUTS * row_length);
    vectorised!(isa, {
        let zero = isa.splat(0.0);
        // `[x][point down]`
        let mut halves = [[zero; INPUTS]; OUTPUTS];
        for tile in 0..layout.tiles {
            for group in 0..layout.groups {
                let mut at = tile * layout.stride + group;
                for row in 0..INPUTS {
                    let mut points = [zero; INPUTS];
                    for point in &mut points {
                        // SAFETY: the layout was checked.
                        *point = isa.load(unsafe { planes.get_unchecked(at) });
                        at += layout.plane;
                    }
                    let outputs = gather_outputs(points);
                    for x in 0..OUTPUTS {
                        halves[x][row] = outputs[x];
                    }
                }
                for x in 0..OUTPUTS {
                    let column = gather_outputs(halves[x]);
                    for y in 0..OUTPUTS {
                        let at = y * row_length + (OUTPUTS * tile + x) * layout.groups + group;
                        // SAFETY: the length of `out` was checked.
                        unsafe { *out.get_unchecked_mut(at) = isa.line(column[y]) };
                    }
                }
            }
        }
    });
}
