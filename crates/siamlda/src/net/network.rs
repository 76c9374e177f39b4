//! A graph with its weights.

use siamlda_linalg::Matrix;

use super::Architecture;
use super::graph::{Conv, GraphBuilder, Linear, Node, NodeId, Op};
use super::slot::{Slot, saturating_product};
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::{Error, ErrorKind, Result};

const MAX_WEIGHTS: usize = 1 << 28;
/// Each batch reads every filter from memory, so a network with many weights needs more images.
const WEIGHTS_FOR_A_PIXEL: usize = 12;

#[derive(Clone, Debug)]
pub(crate) struct Network {
    /// What the nodes were made from. Files store this.
    pub architecture: Architecture,
    /// Height, width and channels.
    pub input: [usize; 3],
    /// The first is the input, and the last gives the outputs.
    pub nodes: Vec<Node>,
    /// The node whose values are the `features` space, before whitening.
    pub features_node: NodeId,
    /// Every tensor, in one array. It is empty until it is initialised or loaded.
    pub weights: Vec<f32>,
}

impl Network {
    /// Lays the nodes and tensors out, and allocates no weights.
    pub(crate) fn plan(
        architecture: Architecture,
        input: [usize; 3],
        outputs: usize,
    ) -> Result<Self> {
        architecture.validate()?;
        let [height, width, channels] = input;
        let side = architecture.smallest_side();
        ensure!(
            height >= side && width >= side,
            "this network's poolings need images of at least {side}×{side}, not \
             {height}×{width}; raise `img_size=`"
        );
        ensure!(
            channels > 0 && outputs > 0,
            "a network needs at least one input and one output"
        );
        let mut graph = GraphBuilder::new(input);
        let features_node = architecture.lower(&mut graph, outputs);
        let count = graph.slots.used;
        ensure!(
            count <= MAX_WEIGHTS,
            "this network would have {count} weights, and the limit is {MAX_WEIGHTS}; lower \
             `img_size=` or pool globally"
        );
        Ok(Self {
            architecture,
            input,
            nodes: graph.nodes,
            features_node,
            weights: Vec::new(),
        })
    }

    /// A network that no architecture describes, so it cannot be folded. It allocates no weights.
    pub(crate) fn from_graph(graph: GraphBuilder) -> Self {
        Self {
            architecture: Architecture::default(),
            input: graph.nodes[GraphBuilder::INPUT].shape,
            features_node: graph.nodes.len() - 1,
            weights: Vec::new(),
            nodes: graph.nodes,
        }
    }

    /// Adds each tensor to a file, with `prefix` before its name.
    pub(crate) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) {
        for slot in self.slots() {
            let name = format!("{prefix}{}", slot.name);
            file.add(&name, &slot.shape, slot.of(&self.weights));
        }
    }

    /// Takes the weights that [`Self::write`] stored.
    pub(crate) fn read(&mut self, file: &Reader<'_>, prefix: &str) -> Result<()> {
        // A damaged header must not reserve more than the file can fill.
        let counts = self.slots().map(|slot| saturating_product(&slot.shape));
        let count = counts.fold(0, usize::saturating_add);
        let mut weights = Vec::with_capacity(count.min(file.tensor_bytes() / 4));
        for slot in self.slots() {
            file.append_finite(&format!("{prefix}{}", slot.name), &slot.shape, &mut weights)?;
        }
        self.weights = weights;
        Ok(())
    }

    /// The same graph with other weights, which must all be finite.
    pub(crate) fn with_weights(&self, weights: Vec<f32>) -> Result<Self> {
        let needed = self.weight_count();
        let given = weights.len();
        ensure!(
            given == needed,
            "the network has {needed} weights, but {given} were given; keep its layers as they are"
        );
        if !weights.iter().all(|weight| weight.is_finite()) {
            let message = "the weights are not finite; train with a lower learning rate";
            return Err(Error::new(ErrorKind::Diverged, message));
        }
        Ok(Self {
            architecture: self.architecture.clone(),
            nodes: self.nodes.clone(),
            weights,
            ..*self
        })
    }

    /// Every tensor, in the order of the flat array.
    pub(crate) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.nodes.iter().flat_map(Node::slots)
    }

    /// Each convolution, and its node.
    pub(crate) fn convs(&self) -> impl Iterator<Item = (NodeId, &Conv)> {
        self.nodes
            .iter()
            .enumerate()
            .filter_map(|(id, node)| match &node.op {
                Op::Conv(conv) => Some((id, &**conv)),
                _ => None,
            })
    }

    /// Whether it has linear layers only.
    pub(crate) fn is_head(&self) -> bool {
        self.convs().next().is_none()
    }

    fn last_layer(&self) -> &Linear {
        match self.nodes.last().map(|node| &node.op) {
            Some(Op::Linear(linear)) => linear,
            _ => unreachable!("every network ends in a linear layer"),
        }
    }

    pub(crate) fn weight_count(&self) -> usize {
        self.slots().last().map_or(0, |slot| slot.range().end)
    }

    pub(crate) fn input_len(&self) -> usize {
        self.input.iter().product()
    }

    pub(crate) fn outputs(&self) -> usize {
        self.last_layer().weight.matrix().1
    }

    /// The width of the `features` space.
    pub(crate) fn features(&self) -> usize {
        self.nodes[self.features_node].len()
    }

    /// The multiplications of one forward pass of one image.
    pub(crate) fn multiplications(&self) -> f64 {
        self.nodes.iter().map(Node::multiplications).sum()
    }

    /// The pixels that a batch for inference needs, to pay for reading the filters.
    pub(crate) fn fewest_pixels_in_batch(&self) -> usize {
        let filters = self.convs().map(|(_, conv)| conv.filter.range().len());
        filters.sum::<usize>() / WEIGHTS_FOR_A_PIXEL
    }

    /// The network that adds `(x − centre) · change` to its outputs, where x is what the last layer
    /// reads.
    pub(crate) fn with_last_layer_changed(mut self, centre: &[f64], change: &Matrix) -> Self {
        let last = self.last_layer();
        let offset = Matrix::new(1, centre.len(), centre.to_vec()).mul(change);
        let additions = [
            (last.weight.range(), change.to_f32()),
            (last.bias.range(), offset.scaled(-1.0).to_f32()),
        ];
        for (range, addition) in additions {
            for (weight, added) in self.weights[range].iter_mut().zip(addition) {
                *weight += added;
            }
        }
        self
    }

    /// The network whose outputs are `projection · (old outputs − centre)`.
    pub(crate) fn folded(&self, centre: &[f64], projection: &Matrix) -> Result<Self> {
        let last = self.last_layer();
        let (inputs, outputs) = last.weight.matrix();
        let weight = Matrix::from_f32(inputs, outputs, last.weight.of(&self.weights));
        let bias = last.bias.of(&self.weights);
        let centred_bias = Matrix::from_fn(1, outputs, |_, j| f64::from(bias[j]) - centre[j]);

        let mut folded = Self::plan(self.architecture.clone(), self.input, projection.rows())?;
        folded.weights = self.weights[..last.weight.range().start].to_vec();
        folded
            .weights
            .extend(weight.mul_transpose(projection).to_f32());
        folded
            .weights
            .extend(centred_bias.mul_transpose(projection).to_f32());
        Ok(folded)
    }
}
