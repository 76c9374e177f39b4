//! From the export's one input to the size and the channels that a smaller branch reads.
//!
//! ONNX's `Resize` antialiases only from operator set 18 on, and few runtimes do it alike. A resize
//! is linear along each axis, so it is written as two matrix products.

use crate::data::image::Preprocess;
use crate::onnx::{Graph, Value};

/// ITU-R BT.601, as the library turns colour into grey.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

/// `images` are batch × channels × height × width, in the shape that `from` gives.
pub(super) fn conform(
    graph: &mut Graph,
    images: Value,
    from: &Preprocess,
    to: &Preprocess,
) -> Value {
    let mut images = images;
    if (from.height, from.width) != (to.height, to.width) {
        let shape = [from.channels, from.height, from.width];
        images = resize_rows_and_transpose(graph, images, shape, to.width);
        let shape = [from.channels, to.width, from.height];
        images = resize_rows_and_transpose(graph, images, shape, to.height);
    }
    match (from.channels, to.channels) {
        (3, 1) => graph.convolve(images, [1, 3, 1, 1], &LUMA, &[0.0], 1, 0),
        (1, 3) => graph.convolve(images, [3, 1, 1, 1], &[1.0; 3], &[0.0; 3], 1, 0),
        _ => images,
    }
}

fn resize_rows_and_transpose(
    graph: &mut Graph,
    images: Value,
    [channels, rows, old_length]: [usize; 3],
    length: usize,
) -> Value {
    let lines = graph.reshape(images, &[-1, old_length as i64]);
    let resized = graph.linear(lines, &bicubic(old_length, length), &vec![0.0; length]);
    let images = graph.reshape(resized, &[-1, channels as i64, rows as i64, length as i64]);
    graph.transpose(images, &[0, 1, 3, 2])
}

/// `to` × `from`: each new pixel's share of each old one.
fn bicubic(from: usize, to: usize) -> Vec<f32> {
    let step = from as f64 / to as f64;
    // Antialiasing widens the filter when the image shrinks.
    let stretch = step.max(1.0);
    let mut matrix = Vec::with_capacity(to * from);
    for new in 0..to {
        let centre = (new as f64 + 0.5) * step;
        let weight = |old: usize| catmull_rom((old as f64 + 0.5 - centre) / stretch);
        let total: f64 = (0..from).map(weight).sum();
        matrix.extend((0..from).map(|old| (weight(old) / total) as f32));
    }
    matrix
}

fn catmull_rom(offset: f64) -> f64 {
    match offset.abs() {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..2.0 => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}
