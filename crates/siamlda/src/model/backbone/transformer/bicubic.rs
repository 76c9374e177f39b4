//! Resizing a transformer's position table to another grid of patches.

/// Resizes a side × side table of vectors as PyTorch's bicubic `interpolate` does without
/// `align_corners`.
pub(super) fn resize_bicubic(
    table: &[f32],
    side: usize,
    (rows, columns): (usize, usize),
) -> Vec<f32> {
    let width = table.len() / (side * side);
    let mut resized = vec![0.0; rows * columns * width];
    for (cell, sum) in resized.chunks_mut(width).enumerate() {
        for (row, row_weight) in cubic_taps(cell / columns, rows, side) {
            for (column, column_weight) in cubic_taps(cell % columns, columns, side) {
                let source = &table[(row * side + column) * width..][..width];
                for (sum, value) in sum.iter_mut().zip(source) {
                    *sum += row_weight * column_weight * value;
                }
            }
        }
    }
    resized
}

/// The four source positions behind one of `targets` positions, and their weights under Keys'
/// kernel.
fn cubic_taps(target: usize, targets: usize, sources: usize) -> [(usize, f32); 4] {
    /// The kernel's slope at 1, as PyTorch and OpenCV choose it.
    const A: f32 = -0.75;
    let centre = (target as f32 + 0.5) * sources as f32 / targets as f32 - 0.5;
    [-1.0, 0.0, 1.0, 2.0].map(|step| {
        let source = centre.floor() + step;
        let weight = match (source - centre).abs() {
            x @ ..=1.0 => ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0,
            x => (((x - 5.0) * x + 8.0) * x - 4.0) * A,
        };
        // The edge is repeated beyond the table.
        let position = (source.max(0.0) as usize).min(sources - 1);
        (position, weight)
    })
}
