//! A network as a list of nodes. The engine, the ONNX export, the memory estimate and the PyTorch
//! builder each walk this list, and know nothing of the description that it came from.

use serde::{Deserialize, Serialize};

use super::slot::{Initial, Role, Slot, Slots, saturating_product};

const BATCH_NORM_EPSILON: f64 = 1e-5;

/// A node's place in the list. A node reads only from those before it.
pub(crate) type NodeId = usize;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Node {
    #[serde(flatten)]
    pub op: Op,
    pub inputs: Vec<NodeId>,
    /// The height, width and channels of one image's output. A vector is 1 × 1 × length.
    pub shape: [usize; 3],
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub(crate) enum Op {
    /// The preprocessed images.
    Input,
    Conv(Box<Conv>),
    /// The maximum of each 2×2 window. An odd last row or column is dropped.
    MaxPool,
    /// One value for each channel of a map.
    GlobalPool {
        pooling: Pooling,
    },
    /// A map as a vector, in the order row, column, channel.
    Flatten,
    /// Dropout on a vector.
    Dropout(Dropout),
    Linear(Box<Linear>),
}

/// A 3×3 convolution with padding 1, then batch norm, an activation and dropout.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Conv {
    /// `[ky][kx][input][output]`
    pub filter: Slot,
    pub norm: BatchNorm,
    pub activation: Activation,
    pub dropout: Dropout,
}

/// `gain · (x − mean) / √(variance + epsilon) + bias`, by channel.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct BatchNorm {
    pub gain: Slot,
    pub bias: Slot,
    pub mean: Slot,
    pub variance: Slot,
    pub epsilon: f64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Linear {
    /// `[input][output]`
    pub weight: Slot,
    pub bias: Slot,
    /// Whether a ReLU follows.
    pub relu: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Dropout {
    pub rate: f64,
    /// Which of a step's random streams draws the mask. Stored runs resume by this number.
    pub stream: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Activation {
    #[default]
    Relu,
    HardGelu,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Pooling {
    Average,
    Max,
}

impl Node {
    /// The values in one image's output.
    pub(crate) fn len(&self) -> usize {
        saturating_product(&self.shape)
    }

    /// Its tensors, in the order of the flat array.
    pub(crate) fn slots(&self) -> Vec<&Slot> {
        match &self.op {
            Op::Conv(conv) => {
                let norm = &conv.norm;
                vec![
                    &conv.filter,
                    &norm.gain,
                    &norm.bias,
                    &norm.mean,
                    &norm.variance,
                ]
            }
            Op::Linear(linear) => vec![&linear.weight, &linear.bias],
            _ => Vec::new(),
        }
    }

    /// The multiplications for one image, counting a convolution in its direct form.
    pub(crate) fn multiplications(&self) -> f64 {
        let [height, width, _] = self.shape;
        match &self.op {
            Op::Conv(conv) => (height * width) as f64 * conv.filter.range().len() as f64,
            Op::Linear(linear) => linear.weight.range().len() as f64,
            _ => 0.0,
        }
    }

    /// Whether the engine stores its output as a feature map. Pooling is evaluated by its reader.
    pub(crate) fn stores_a_map(&self) -> bool {
        matches!(self.op, Op::Conv(_))
    }
}

impl BatchNorm {
    /// One channel as `scale · x + shift`, for the given mean and variance.
    pub(crate) fn scale_and_shift(
        &self,
        weights: &[f32],
        channel: usize,
        [mean, variance]: [f64; 2],
    ) -> (f64, f64) {
        let gain = f64::from(self.gain.of(weights)[channel]);
        let bias = f64::from(self.bias.of(weights)[channel]);
        let scale = gain / (variance + self.epsilon).sqrt();
        (scale, bias - scale * mean)
    }

    /// The stored mean and variance of one channel.
    pub(crate) fn moments(&self, weights: &[f32], channel: usize) -> [f64; 2] {
        [&self.mean, &self.variance].map(|slot| slot.of(weights)[channel].into())
    }
}

/// Appends nodes, works out their shapes, and lays their tensors out. It allocates no weights.
pub(super) struct GraphBuilder {
    pub nodes: Vec<Node>,
    pub slots: Slots,
}

impl GraphBuilder {
    /// The node of the input.
    pub(super) const INPUT: NodeId = 0;

    pub(super) fn new(input: [usize; 3]) -> Self {
        let input = Node {
            op: Op::Input,
            inputs: Vec::new(),
            shape: input,
        };
        Self {
            nodes: vec![input],
            slots: Slots::default(),
        }
    }

    fn push(&mut self, op: Op, input: NodeId, shape: [usize; 3]) -> NodeId {
        self.nodes.push(Node {
            op,
            inputs: vec![input],
            shape,
        });
        self.nodes.len() - 1
    }

    /// `role` is that of the filters.
    pub(super) fn conv(
        &mut self,
        name: &str,
        input: NodeId,
        channels: usize,
        role: Role,
        activation: Activation,
        dropout: Dropout,
    ) -> NodeId {
        let [height, width, inputs] = self.nodes[input].shape;
        let shape = [3, 3, inputs, channels];
        let filter = self
            .slots
            .add(format!("{name}.filter"), &shape, role, Initial::Random);
        let mut vector = |part, role, initial| {
            self.slots
                .add(format!("{name}.{part}"), &[channels], role, initial)
        };
        let norm = BatchNorm {
            gain: vector("gain", Role::Vector, Initial::Ones),
            bias: vector("bias", Role::Vector, Initial::Zeros),
            mean: vector("mean", Role::Fixed, Initial::Zeros),
            variance: vector("variance", Role::Fixed, Initial::Ones),
            epsilon: BATCH_NORM_EPSILON,
        };
        let conv = Conv {
            filter,
            norm,
            activation,
            dropout,
        };
        self.push(Op::Conv(Box::new(conv)), input, [height, width, channels])
    }

    pub(super) fn max_pool(&mut self, input: NodeId) -> NodeId {
        let [height, width, channels] = self.nodes[input].shape;
        self.push(Op::MaxPool, input, [height / 2, width / 2, channels])
    }

    pub(super) fn global_pool(&mut self, input: NodeId, pooling: Pooling) -> NodeId {
        let [_, _, channels] = self.nodes[input].shape;
        self.push(Op::GlobalPool { pooling }, input, [1, 1, channels])
    }

    pub(super) fn flatten(&mut self, input: NodeId) -> NodeId {
        self.push(Op::Flatten, input, [1, 1, self.nodes[input].len()])
    }

    pub(super) fn dropout(&mut self, input: NodeId, dropout: Dropout) -> NodeId {
        self.push(Op::Dropout(dropout), input, self.nodes[input].shape)
    }

    pub(super) fn linear(&mut self, name: &str, input: NodeId, units: usize, relu: bool) -> NodeId {
        let shape = [self.nodes[input].len(), units];
        let slots = &mut self.slots;
        let linear = Linear {
            weight: slots.add(
                format!("{name}.weight"),
                &shape,
                Role::Linear,
                Initial::Random,
            ),
            bias: slots.add(
                format!("{name}.bias"),
                &[units],
                Role::Vector,
                Initial::Zeros,
            ),
            relu,
        };
        self.push(Op::Linear(Box::new(linear)), input, [1, 1, units])
    }
}
