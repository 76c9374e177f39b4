//! Common operators, written so that they hold in every operator set that a spliced model may
//! bring.

use std::ops::Range;

use super::{Attribute, Graph, Value};

impl Graph {
    /// In `shape`, 0 copies that axis of the input and −1 stands for what is left.
    pub(crate) fn reshape(&mut self, input: Value, shape: &[i64]) -> Value {
        let shape = self.ints(&[shape.len()], shape);
        self.node("Reshape", &[input, shape], &[])
    }

    pub(crate) fn transpose(&mut self, input: Value, order: &[i64]) -> Value {
        self.node("Transpose", &[input], &[("perm", Attribute::Ints(order))])
    }

    /// Takes one position along an axis, which disappears.
    pub(crate) fn select(&mut self, input: Value, axis: i64, position: i64) -> Value {
        let position = self.ints(&[], &[position]);
        let axis = [("axis", Attribute::Int(axis))];
        self.node("Gather", &[input, position], &axis)
    }

    /// Takes a range of positions along an axis. It needs opset 10.
    pub(crate) fn slice(&mut self, input: Value, axis: i64, range: Range<i64>) -> Value {
        let starts = self.ints(&[1], &[range.start]);
        let ends = self.ints(&[1], &[range.end]);
        let axes = self.ints(&[1], &[axis]);
        self.node("Slice", &[input, starts, ends, axes], &[])
    }

    /// `input · weightᵀ + bias` for a matrix `input`. `weight` has one row for each element of
    /// `bias`.
    pub(crate) fn linear(&mut self, input: Value, weight: &[f32], bias: &[f32]) -> Value {
        let weight = self.floats(&[bias.len(), weight.len() / bias.len()], weight);
        let bias = self.floats(&[bias.len()], bias);
        let transposed = [("transB", Attribute::Int(1))];
        self.node("Gemm", &[input, weight, bias], &transposed)
    }

    /// A 2-D convolution of an NCHW input. `shape` is the weight's: outputs, inputs, height, width.
    pub(crate) fn convolve(
        &mut self,
        input: Value,
        shape: [usize; 4],
        weight: &[f32],
        bias: &[f32],
        stride: usize,
        padding: usize,
    ) -> Value {
        let [outputs, _, height, width] = shape;
        let weight = self.floats(&shape, weight);
        let bias = self.floats(&[outputs], bias);
        let kernel_shape = [height as i64, width as i64];
        let attributes = [
            ("kernel_shape", Attribute::Ints(&kernel_shape)),
            ("strides", Attribute::Ints(&[stride as i64; 2])),
            ("pads", Attribute::Ints(&[padding as i64; 4])),
        ];
        self.node("Conv", &[input, weight, bias], &attributes)
    }

    /// Applies `ReduceSum`, `ReduceMin` or one of their kin. The axes stay, with a size of one.
    ///
    /// Drop them with a reshape. After `keepdims=0`, OpenVINO can give wrong products with a
    /// vector, and OpenCV 4 can fail to load the model.
    pub(crate) fn reduce(&mut self, operator: &str, input: Value, axes: &[i64]) -> Value {
        let keep = ("keepdims", Attribute::Int(1));
        let axes_are_an_input_since = if operator == "ReduceSum" { 13 } else { 18 };
        if self.opset >= axes_are_an_input_since {
            let axes = self.ints(&[axes.len()], axes);
            self.node(operator, &[input, axes], &[keep])
        } else {
            self.node(operator, &[input], &[("axes", Attribute::Ints(axes)), keep])
        }
    }
}
