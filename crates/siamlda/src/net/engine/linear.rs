//! A linear layer, forward and backward. Its products are always f32.

use siamlda_kernels::{Products, View};

use super::{Engine, up_to};
use crate::net::{Linear, Network, NodeId};

/// `values` as a matrix with a row for each image.
fn rows(values: &[f32], width: usize) -> View<'_> {
    View::new(values, values.len() / width, width)
}

impl Engine {
    pub(super) fn linear_forward(&mut self, network: &Network, id: NodeId, linear: &Linear) {
        let (inputs, outputs) = linear.weight.matrix();
        let (earlier, state) = up_to(&mut self.states, id);
        let input = &earlier[network.nodes[id].inputs[0]].vectors;
        let weight = rows(linear.weight.of(&network.weights), outputs);
        state.vectors.resize(input.len() / inputs * outputs, 0.0);
        self.kernels.matmul(
            rows(input, inputs),
            weight,
            Products::F32,
            &mut state.vectors,
        );
        for row in state.vectors.chunks_mut(outputs) {
            for (value, bias) in row.iter_mut().zip(linear.bias.of(&network.weights)) {
                *value += bias;
            }
        }
        if linear.relu {
            for value in &mut state.vectors {
                // Unlike `max`, this passes a NaN on.
                *value = if *value < 0.0 { 0.0 } else { *value };
            }
        }
    }

    /// Carries the gradient back through the ReLU, and writes that of the weights to `out`.
    pub(super) fn linear_weight_gradient(
        &mut self,
        network: &Network,
        id: NodeId,
        linear: &Linear,
        out: &mut [f32],
    ) {
        let (inputs, outputs) = linear.weight.matrix();
        let gradient = &mut self.gradients.vectors;
        if linear.relu {
            for (slope, &value) in gradient.iter_mut().zip(&self.states[id].vectors) {
                *slope *= f32::from(value > 0.0);
            }
        }
        let input = rows(&self.states[network.nodes[id].inputs[0]].vectors, inputs);
        let weight = linear.weight.of_mut(out);
        self.kernels.matmul(
            input.transpose(),
            rows(gradient, outputs),
            Products::F32,
            weight,
        );
        let bias = linear.bias.of_mut(out);
        bias.fill(0.0);
        for row in gradient.chunks(outputs) {
            for (sum, slope) in bias.iter_mut().zip(row) {
                *sum += slope;
            }
        }
    }

    pub(super) fn linear_input_gradient(&mut self, network: &Network, linear: &Linear) {
        let (inputs, outputs) = linear.weight.matrix();
        let gradient = &mut self.gradients.vectors;
        let next = &mut self.gradients.spare_vectors;
        next.resize(gradient.len() / outputs * inputs, 0.0);
        let weight = rows(linear.weight.of(&network.weights), outputs);
        self.kernels.matmul(
            rows(gradient, outputs),
            weight.transpose(),
            Products::F32,
            next,
        );
        std::mem::swap(gradient, next);
    }
}
