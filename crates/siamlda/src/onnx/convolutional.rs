//! The nodes of our own graphs that give feature maps, as ONNX nodes.

use super::{Attribute, Graph, Value};
use crate::net::{Activation, Conv, Node, Op, Pooling};

impl Graph {
    /// `values` are those of the nodes before it. A global pooling gives maps of one pixel.
    pub(crate) fn map_node(&mut self, node: &Node, weights: &[f32], values: &[Value]) -> Value {
        let inputs: Vec<Value> = node.inputs.iter().map(|&id| values[id]).collect();
        match &node.op {
            Op::Conv(conv) => self.folded_conv(conv, weights, inputs[0]),
            Op::Add { activation } => {
                let sum = self.node("Add", &inputs, &[]);
                self.activate(*activation, sum)
            }
            Op::MaxPool { kernel } => self.max_pool(inputs[0], *kernel),
            Op::GlobalPool { pooling } => match pooling {
                Pooling::Average => self.node("GlobalAveragePool", &inputs, &[]),
                Pooling::Max => self.node("GlobalMaxPool", &inputs, &[]),
            },
            Op::Input | Op::Flatten | Op::Dropout(_) | Op::Linear(_) => {
                unreachable!("the node computes no maps")
            }
        }
    }

    /// A convolution with its batch norm folded in, and the activation.
    fn folded_conv(&mut self, conv: &Conv, weights: &[f32], input: Value) -> Value {
        let inputs = conv.filter.shape[2];
        let outputs = conv.filter.shape[3];
        let stored = conv.filter.of(weights);
        let mut filter = Vec::with_capacity(stored.len());
        let mut bias = Vec::new();
        // We store [tap][input][output], and ONNX wants [output][input][tap].
        for output in 0..outputs {
            let moments = conv.norm.moments(weights, output);
            let (scale, shift) = conv.norm.scale_and_shift(weights, output, moments);
            for input in 0..inputs {
                let taps = stored[input * outputs + output..]
                    .iter()
                    .step_by(inputs * outputs);
                filter.extend(taps.map(|&tap| (f64::from(tap) * scale) as f32));
            }
            bias.push(shift as f32);
        }
        let shape = [outputs, inputs, conv.kernel, conv.kernel];
        let raw = self.convolve(input, shape, &filter, &bias, conv.stride, conv.kernel / 2);
        if conv.groups > 1
            && let Some(node) = self.graph.node.last_mut()
        {
            let attribute = Attribute::Int(conv.groups as i64).to_proto("group");
            node.attribute.push(attribute);
        }
        self.activate(conv.activation, raw)
    }

    fn activate(&mut self, activation: Activation, raw: Value) -> Value {
        match activation {
            Activation::Relu => self.node("Relu", &[raw], &[]),
            Activation::HardGelu => {
                let slope = [
                    ("alpha", Attribute::Float(0.25)),
                    ("beta", Attribute::Float(0.5)),
                ];
                let gate = self.node("HardSigmoid", &[raw], &slope);
                self.node("Mul", &[raw, gate], &[])
            }
            Activation::None => raw,
        }
    }

    /// Pooling with a stride of two. A kernel of 3 has a padding of 1, and one of 2 has none.
    fn max_pool(&mut self, input: Value, kernel: usize) -> Value {
        let kernel_shape = [kernel as i64; 2];
        let mut attributes = vec![
            ("kernel_shape", Attribute::Ints(&kernel_shape)),
            ("strides", Attribute::Ints(&[2, 2])),
        ];
        if kernel == 3 {
            attributes.push(("pads", Attribute::Ints(&[1; 4])));
        }
        self.node("MaxPool", &[input], &attributes)
    }
}
