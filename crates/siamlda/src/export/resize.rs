//! [`Preprocess::conform`] as ONNX nodes, for images of one fixed size.
//!
//! ONNX's `Resize` antialiases only from operator set 18 on, and few runtimes do it alike. A resize
//! is linear along each axis, so it is written as two matrix products.

use super::decision::with_constant;
use crate::data::image::{Depth, Preprocess};
use crate::onnx::{Graph, Value};

/// ITU-R BT.601, as the library turns colour into grey.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];
/// Rounds halves up as the library does, even where float32 has left one just below.
const HALF: f64 = 0.500_05;

/// A height and a width.
type Size = (usize, usize);

/// A tensor of batch × channels × height × width, on the scale where white is 1.
#[derive(Clone, Copy)]
pub(super) struct Images {
    pub value: Value,
    pub channels: usize,
    pub size: Size,
}

impl Images {
    /// The first resize, with any padding.
    pub(super) fn framed(self, graph: &mut Graph, preprocess: &Preprocess) -> Self {
        let frame = preprocess.frame_size();
        let fitted = preprocess.resize.size_within(self.size, frame);
        self.resized(graph, fitted, frame, preprocess)
    }

    /// From the frame to a branch's size and channels.
    pub(super) fn conformed(self, graph: &mut Graph, preprocess: &Preprocess) -> Value {
        let size = (preprocess.height, preprocess.width);
        let images = self.resized(graph, size, size, preprocess).value;
        match (self.channels, preprocess.channels) {
            (3, 1) => {
                let grey = graph.convolve(images, [1, 3, 1, 1], &LUMA, &[0.0], 1, 0);
                quantised(graph, grey, preprocess.depth)
            }
            (1, 3) => graph.convolve(images, [3, 1, 1, 1], &[1.0; 3], &[0.0; 3], 1, 0),
            _ => images,
        }
    }

    /// Stretched to `fitted`, and centred in `padded`.
    fn resized(self, graph: &mut Graph, fitted: Size, padded: Size, how: &Preprocess) -> Self {
        let across =
            |images: Self, graph: &mut Graph| images.with_width(graph, fitted.1, padded.1, how);
        let down = |images: Self, graph: &mut Graph| {
            if [fitted.0, padded.0] == [images.size.0; 2] {
                return images;
            }
            let columns = images.transposed(graph);
            columns
                .with_width(graph, fitted.0, padded.0, how)
                .transposed(graph)
        };
        // Each pass rounds and clips, so their order is the library's.
        if how.frame.is_none() && how.depth == Depth::U8 {
            across(down(self, graph), graph)
        } else {
            down(across(self, graph), graph)
        }
    }

    fn with_width(self, graph: &mut Graph, fitted: usize, padded: usize, how: &Preprocess) -> Self {
        let (height, width) = self.size;
        if [fitted, padded] == [width; 2] {
            return self;
        }
        // The padding has no weights, and its value as a bias.
        let left = (padded - fitted) / 2;
        let mut weights = vec![0.0; padded * width];
        weights[left * width..][..fitted * width].copy_from_slice(&bicubic(width, fitted));
        if how.depth == Depth::U8 {
            round_to_fixed_point(&mut weights);
        }
        let mut bias = vec![how.range[0]; padded];
        bias[left..][..fitted].fill(0.0);

        let rows = graph.reshape(self.value, &[-1, width as i64]);
        let rows = graph.linear(rows, &weights, &bias);
        let rows = quantised(graph, rows, how.depth);
        let shape = [-1, self.channels as i64, height as i64, padded as i64];
        Self {
            value: graph.reshape(rows, &shape),
            size: (height, padded),
            ..self
        }
    }

    fn transposed(self, graph: &mut Graph) -> Self {
        Self {
            value: graph.transpose(self.value, &[0, 1, 3, 2]),
            size: (self.size.1, self.size.0),
            ..self
        }
    }
}

/// The nearest values that an image of this depth can hold.
fn quantised(graph: &mut Graph, values: Value, depth: Depth) -> Value {
    if depth == Depth::F32 {
        return values;
    }
    let white = f64::from(depth.white());
    let levels = with_constant(graph, "Mul", values, [white]);
    let raised = with_constant(graph, "Add", levels, [HALF]);
    let rounded = graph.node("Floor", &[raised], &[]);
    // `Clip` is written differently before operator set 11, and OpenVINO gets a `HardSigmoid` with
    // no offset wrong.
    let above_black = graph.node("Relu", &[rounded], &[]);
    let beyond_white = with_constant(graph, "Sub", rounded, [white]);
    let excess = graph.node("Relu", &[beyond_white], &[]);
    let clipped = graph.node("Sub", &[above_black, excess], &[]);
    with_constant(graph, "Div", clipped, [white])
}

/// The library resizes 8-bit images with weights of 16 bits, whose binary point suits the largest.
fn round_to_fixed_point(weights: &mut [f32]) {
    const MOST_FRACTION_BITS: i32 = 21;
    let largest = weights.iter().copied().fold(0.0, f32::max);
    let fits = |scale: &f32| (largest * scale).round() <= f32::from(i16::MAX);
    let mut scales = (0..=MOST_FRACTION_BITS).map(|bits| 2_f32.powi(bits));
    let scale = scales.rfind(fits).unwrap_or(1.0);
    for weight in weights {
        *weight = (*weight * scale).round() / scale;
    }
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
