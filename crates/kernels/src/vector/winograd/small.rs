//! The transforms of F(2×2, 3×3). Their factors are only 0, ±1 and ½, which keeps bf16 accurate.

use super::{Layout, Rows, Tile};
use crate::buffer::Line;
use crate::vector::isa::{Isa, LaneOps, Lanes, vectorised};

/// Row `i` of Bᵀ as the two inputs that it combines: a sum for row 1, and otherwise a difference.
const INPUT_TERMS: [(usize, usize); 4] = [(0, 2), (1, 2), (2, 1), (1, 3)];

/// `G g` along one axis.
#[inline(always)]
pub(super) fn spread_taps<L: LaneOps>([first, middle, last]: [L; 3]) -> [L; 4] {
    let ends = first + last;
    [first, (ends + middle) * 0.5, (ends - middle) * 0.5, last]
}

/// `Gᵀ u` along one axis.
#[inline(always)]
pub(super) fn gather_taps<L: LaneOps>([a, b, c, d]: [L; 4]) -> [L; 3] {
    let middle = (b + c) * 0.5;
    [a + middle, (b - c) * 0.5, middle + d]
}

/// One column of row `ROW` of `Bᵀ d`.
#[inline(always)]
unsafe fn input_column<I: Isa, const ROW: usize>(isa: I, rows: &Rows<'_>, at: usize) -> Lanes<I> {
    let (first, second) = INPUT_TERMS[ROW];
    // SAFETY: the caller checked the layout.
    let first = isa.load(unsafe { rows[first].get_unchecked(at) });
    // SAFETY: likewise.
    let second = isa.load(unsafe { rows[second].get_unchecked(at) });
    if ROW == 1 {
        first + second
    } else {
        first - second
    }
}

/// Row `ROW` of `Bᵀ d B` along a row of tiles, for `N` images at once. Neighbouring tiles share
/// two columns.
#[inline(always)]
unsafe fn input_points<I: Isa, const ROW: usize, const N: usize>(
    isa: I,
    images: &[Rows<'_>; N],
    layout: Layout,
    mut emit: impl FnMut(usize, [Lanes<I>; N]),
) {
    let right = layout.groups;
    for group in 0..layout.groups {
        let mut shared = [[isa.splat(0.0); 2]; N];
        // SAFETY: the caller checked that the rows hold `2 · tiles + 2` pixels.
        unsafe {
            for (shared, rows) in shared.iter_mut().zip(images) {
                *shared = [
                    input_column::<I, ROW>(isa, rows, group),
                    input_column::<I, ROW>(isa, rows, group + right),
                ];
            }
            for tile in 0..layout.tiles {
                let at = (2 * tile + 2) * right + group;
                let mut points = [[isa.splat(0.0); N]; 4];
                for n in 0..N {
                    let [a, b] = shared[n];
                    let c = input_column::<I, ROW>(isa, &images[n], at);
                    let d = input_column::<I, ROW>(isa, &images[n], at + right);
                    points[0][n] = a - c;
                    points[1][n] = b + c;
                    points[2][n] = c - b;
                    points[3][n] = b - d;
                    shared[n] = [c, d];
                }
                for (column, point) in points.into_iter().enumerate() {
                    emit(
                        (4 * ROW + column) * layout.plane + tile * layout.stride + group,
                        point,
                    );
                }
            }
        }
    }
}

/// `Bᵀ d B` of each tile, in the storage format: the left operand of a convolution.
#[inline(never)]
pub(super) fn transform_input<I: Isa>(
    isa: I,
    rows: Rows<'_>,
    layout: Layout,
    planes: &mut [I::Stored],
) {
    layout.check(Tile::Small, planes.len(), &rows);
    let planes = planes.as_mut_ptr();
    // SAFETY: the layout was checked.
    vectorised!(isa, {
        unsafe {
            let emit = std::convert::identity(
                #[inline(always)]
                |at: usize, [point]: [Lanes<I>; 1]| *planes.add(at) = isa.narrow(point),
            );
            input_points::<I, 0, 1>(isa, &[rows], layout, emit);
            input_points::<I, 1, 1>(isa, &[rows], layout, emit);
            input_points::<I, 2, 1>(isa, &[rows], layout, emit);
            input_points::<I, 3, 1>(isa, &[rows], layout, emit);
        }
    });
}

/// `Bᵀ d B` of the same tiles of two images, packed word by word: the weights' gradient sums over
/// images.
#[inline(never)]
pub(super) fn transform_input_pair<I: Isa>(
    isa: I,
    images: [Rows<'_>; 2],
    layout: Layout,
    planes: &mut [Line],
) {
    layout.check(Tile::Small, planes.len(), images.as_flattened());
    let planes = planes.as_mut_ptr();
    // SAFETY: the layout was checked.
    vectorised!(isa, {
        unsafe {
            let emit = std::convert::identity(
                #[inline(always)]
                |at: usize, [first, second]: [Lanes<I>; 2]| {
                    *planes.add(at) = isa.line(isa.pack(first, second))
                },
            );
            input_points::<I, 0, 2>(isa, &images, layout, emit);
            input_points::<I, 1, 2>(isa, &images, layout, emit);
            input_points::<I, 2, 2>(isa, &images, layout, emit);
            input_points::<I, 3, 2>(isa, &images, layout, emit);
        }
    });
}

/// `A y` along one axis.
#[inline(always)]
fn spread_outputs<I: Isa>(first: Lanes<I>, second: Lanes<I>) -> [Lanes<I>; 4] {
    [first, first + second, first - second, -second]
}

/// `A y Aᵀ` of the gradient's tiles in two images, packed like [`transform_input_pair`].
#[inline(never)]
pub(super) fn transform_gradient_pair<I: Isa>(
    isa: I,
    images: [Rows<'_>; 2],
    layout: Layout,
    planes: &mut [Line],
) {
    layout.check(Tile::Small, planes.len(), images.as_flattened());
    vectorised!(isa, {
        for tile in 0..layout.tiles {
            for group in 0..layout.groups {
                let mut columns = [[[isa.splat(0.0); 4]; 2]; 2];
                for (columns, rows) in columns.iter_mut().zip(&images) {
                    for (x, column) in columns.iter_mut().enumerate() {
                        let at = (2 * tile + 1 + x) * layout.groups + group;
                        // SAFETY: the layout was checked.
                        let top = unsafe { rows[1].get_unchecked(at) };
                        // SAFETY: likewise.
                        let bottom = unsafe { rows[2].get_unchecked(at) };
                        *column = spread_outputs::<I>(isa.load(top), isa.load(bottom));
                    }
                }
                for row in 0..4 {
                    let first = spread_outputs::<I>(columns[0][0][row], columns[0][1][row]);
                    let second = spread_outputs::<I>(columns[1][0][row], columns[1][1][row]);
                    for column in 0..4 {
                        let at = (4 * row + column) * layout.plane + tile * layout.stride + group;
                        // SAFETY: the layout was checked.
                        unsafe {
                            *planes.get_unchecked_mut(at) =
                                isa.line(isa.pack(first[column], second[column]))
                        };
                    }
                }
            }
        }
    });
}

/// `Aᵀ m A` of each tile, into `out[y][x][group]`.
#[inline(never)]
pub(super) fn transform_output<I: Isa>(isa: I, planes: &[Line], layout: Layout, out: &mut [Line]) {
    layout.check(Tile::Small, planes.len(), &[]);
    let (top, bottom) = out.split_at_mut(2 * layout.tiles * layout.groups);
    vectorised!(isa, {
        for tile in 0..layout.tiles {
            for group in 0..layout.groups {
                let mut rows = [[isa.splat(0.0); 2]; 4];
                for (row, out) in rows.iter_mut().enumerate() {
                    let mut m = [isa.splat(0.0); 4];
                    for (column, m) in m.iter_mut().enumerate() {
                        let at = (4 * row + column) * layout.plane + tile * layout.stride + group;
                        // SAFETY: the layout was checked.
                        *m = isa.load(unsafe { planes.get_unchecked(at) });
                    }
                    *out = [m[0] + m[1] + m[2], m[1] - m[2] - m[3]];
                }
                for x in 0..2 {
                    let at = (2 * tile + x) * layout.groups + group;
                    top[at] = isa.line(rows[0][x] + rows[1][x] + rows[2][x]);
                    bottom[at] = isa.line(rows[1][x] - rows[2][x] - rows[3][x]);
                }
            }
        }
    });
}
