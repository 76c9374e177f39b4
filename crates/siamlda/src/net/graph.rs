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
    /// The sum of two maps, then an activation.
    Add {
        activation: Activation,
    },
    /// The maximum of each window, with a stride of two. A kernel of 2 drops an odd last row or
    /// column, and one of 3 has a padding of 1.
    MaxPool {
        kernel: usize,
    },
    /// One value for each channel of a map. A convolution may read it, as a map of one pixel.
    GlobalPool {
        pooling: Pooling,
    },
    /// A map as a vector, in the order row, column, channel.
    Flatten,
    /// Dropout on a vector.
    Dropout(Dropout),
    Linear(Box<Linear>),
}

/// A convolution that is padded by half its kernel, then batch norm, an activation and dropout.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Conv {
    pub kernel: usize,
    pub stride: usize,
    /// One, or else as many as there are channels.
    pub groups: usize,
    /// `[ky][kx][input of its group][output]`
    pub filter: Slot,
    pub norm: BatchNorm,
    pub activation: Activation,
    pub dropout: Dropout,
}

/// What [`GraphBuilder::conv`] is asked for.
#[derive(Clone, Copy)]
pub(crate) struct ConvPlan {
    /// Odd, and at most 7.
    pub kernel: usize,
    pub stride: usize,
    pub channels: usize,
    /// It then keeps the number of channels, and cannot read the input node.
    pub depthwise: bool,
    pub activation: Activation,
    pub dropout: Dropout,
    /// That of the filters.
    pub role: Role,
}

impl ConvPlan {
    /// A dense convolution that is trained, with a ReLU and no dropout.
    pub(crate) fn new(kernel: usize, stride: usize, channels: usize) -> Self {
        Self {
            kernel,
            stride,
            channels,
            depthwise: false,
            activation: Activation::Relu,
            dropout: Dropout::default(),
            role: Role::Filter,
        }
    }

    pub(crate) fn depthwise(self) -> Self {
        Self {
            depthwise: true,
            ..self
        }
    }

    /// Without an activation.
    pub(crate) fn linear(self) -> Self {
        Self {
            activation: Activation::None,
            ..self
        }
    }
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

#[derive(Clone, Copy, Debug, Default, Serialize)]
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

    /// Whether the engine stores its output as a feature map. 2×2 pooling is evaluated by its
    /// reader.
    pub(crate) fn stores_a_map(&self) -> bool {
        matches!(
            self.op,
            Op::Conv(_) | Op::Add { .. } | Op::MaxPool { kernel: 3 }
        )
    }

    /// Whether its inputs are feature maps, and not vectors.
    pub(super) fn reads_maps(&self) -> bool {
        !matches!(self.op, Op::Dropout(_) | Op::Linear(_))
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
pub(crate) struct GraphBuilder {
    pub nodes: Vec<Node>,
    pub(super) slots: Slots,
}

impl GraphBuilder {
    /// The node of the input.
    pub(crate) const INPUT: NodeId = 0;

    pub(crate) fn new(input: [usize; 3]) -> Self {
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

    /// The names are those of the convolution and of its batch norm.
    pub(crate) fn conv(
        &mut self,
        [name, norm]: [&str; 2],
        input: NodeId,
        plan: ConvPlan,
    ) -> NodeId {
        let ConvPlan {
            kernel,
            stride,
            channels,
            ..
        } = plan;
        let [height, width, inputs] = self.nodes[input].shape;
        let groups = if plan.depthwise { inputs } else { 1 };
        let shape = [kernel, kernel, inputs / groups, channels];
        let filter = self
            .slots
            .add(format!("{name}.filter"), &shape, plan.role, Initial::Random);
        let mut vector = |part, role, initial| {
            self.slots
                .add(format!("{norm}.{part}"), &[channels], role, initial)
        };
        let norm = BatchNorm {
            gain: vector("gain", Role::Vector, Initial::Ones),
            bias: vector("bias", Role::Vector, Initial::Zeros),
            mean: vector("mean", Role::Fixed, Initial::Zeros),
            variance: vector("variance", Role::Fixed, Initial::Ones),
            epsilon: BATCH_NORM_EPSILON,
        };
        let conv = Conv {
            kernel,
            stride,
            groups,
            filter,
            norm,
            activation: plan.activation,
            dropout: plan.dropout,
        };
        let shape = [height.div_ceil(stride), width.div_ceil(stride), channels];
        self.push(Op::Conv(Box::new(conv)), input, shape)
    }

    /// The inputs have one shape, and neither is the input node.
    pub(crate) fn add(&mut self, inputs: [NodeId; 2], activation: Activation) -> NodeId {
        let shape = self.nodes[inputs[0]].shape;
        let id = self.push(Op::Add { activation }, inputs[0], shape);
        self.nodes[id].inputs.push(inputs[1]);
        id
    }

    /// The kernel is 2 or 3, and the input is a node that stores its map.
    pub(crate) fn max_pool(&mut self, input: NodeId, kernel: usize) -> NodeId {
        let [height, width, channels] = self.nodes[input].shape;
        let padding = (kernel - 1) / 2;
        let [height, width] = [height, width].map(|side| side.saturating_add(padding) / 2);
        self.push(Op::MaxPool { kernel }, input, [height, width, channels])
    }

    pub(crate) fn global_pool(&mut self, input: NodeId, pooling: Pooling) -> NodeId {
        let [_, _, channels] = self.nodes[input].shape;
        self.push(Op::GlobalPool { pooling }, input, [1, 1, channels])
    }

    pub(crate) fn flatten(&mut self, input: NodeId) -> NodeId {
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
