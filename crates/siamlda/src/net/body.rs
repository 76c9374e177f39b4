//! Well-known networks, without their classifiers. Convolutions and batch norms have the names that
//! timm gives them, so that its checkpoints map onto the tensors.

use serde::{Deserialize, Serialize};

use super::graph::{Activation, ConvPlan, GraphBuilder, NodeId, Pooling};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Body {
    /// He et al. (2016); timm's `resnet18`.
    #[serde(rename = "resnet18")]
    ResNet18,
    /// Qin et al. (2024); timm's `mobilenetv4_conv_small`.
    #[serde(rename = "mobilenetv4-small")]
    MobileNetV4Small,
}

/// The channels of a ResNet of basic blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ResNet {
    pub stem: usize,
    /// Those of both convolutions of each block.
    pub stages: [Vec<[usize; 2]>; 4],
}

/// A block of MobileNetV4.
#[derive(Clone, Copy)]
enum Block {
    /// One convolution: its kernel, stride and channels.
    Plain(usize, usize, usize),
    /// A universal inverted bottleneck: the depthwise kernels before and after the expansion (zero
    /// for none), the stride, the expansion factor and the channels.
    Bottleneck([usize; 2], usize, usize, usize),
}

const MOBILENET_STEM: usize = 32;
const MOBILENET_STAGES: [&[Block]; 5] = [
    &[Block::Plain(3, 2, 32), Block::Plain(1, 1, 32)],
    &[Block::Plain(3, 2, 96), Block::Plain(1, 1, 64)],
    &[
        Block::Bottleneck([5, 5], 2, 3, 96),
        Block::Bottleneck([0, 3], 1, 2, 96),
        Block::Bottleneck([0, 3], 1, 2, 96),
        Block::Bottleneck([0, 3], 1, 2, 96),
        Block::Bottleneck([0, 3], 1, 2, 96),
        Block::Bottleneck([3, 0], 1, 4, 96),
    ],
    &[
        Block::Bottleneck([3, 3], 2, 6, 128),
        Block::Bottleneck([5, 5], 1, 4, 128),
        Block::Bottleneck([0, 5], 1, 4, 128),
        Block::Bottleneck([0, 5], 1, 3, 128),
        Block::Bottleneck([0, 3], 1, 4, 128),
        Block::Bottleneck([0, 3], 1, 4, 128),
    ],
    &[Block::Plain(1, 1, 960)],
];
const MOBILENET_FEATURES: usize = 1280;

impl Body {
    pub(super) const ALL: [Self; 2] = [Self::ResNet18, Self::MobileNetV4Small];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ResNet18 => "resnet18",
            Self::MobileNetV4Small => "mobilenetv4-small",
        }
    }

    /// Adds the layers to `graph`, and returns the last node of each stage. The average of the last
    /// stage's map is what the classifier would read.
    ///
    /// MobileNetV4 has one more convolution after that average, where it costs next to nothing.
    /// `with_head` adds it as a stage.
    pub(crate) fn lower(self, graph: &mut GraphBuilder, with_head: bool) -> Vec<NodeId> {
        match self {
            Self::ResNet18 => {
                let stages = [64, 128, 256, 512].map(|channels| vec![[channels; 2]; 2]);
                ResNet { stem: 64, stages }.lower(graph)
            }
            Self::MobileNetV4Small => mobilenet(graph, with_head),
        }
    }
}

impl ResNet {
    /// As [`Body::lower`].
    pub(crate) fn lower(&self, graph: &mut GraphBuilder) -> Vec<NodeId> {
        let stem = ConvPlan::new(7, 2, self.stem);
        let mut top = graph.conv(["conv1", "bn1"], GraphBuilder::INPUT, stem);
        top = graph.max_pool(top, 3);
        let mut ends = Vec::new();
        for (stage, blocks) in (1..).zip(&self.stages) {
            for (index, &channels) in blocks.iter().enumerate() {
                let stride = if stage > 1 && index == 0 { 2 } else { 1 };
                top = basic_block(
                    graph,
                    &format!("layer{stage}.{index}"),
                    top,
                    stride,
                    channels,
                );
            }
            ends.push(top);
        }
        ends
    }
}

fn basic_block(
    graph: &mut GraphBuilder,
    name: &str,
    input: NodeId,
    stride: usize,
    [hidden, channels]: [usize; 2],
) -> NodeId {
    let [_, _, inputs] = graph.nodes[input].shape;
    let mut conv = |parts: [&str; 2], input, plan| {
        let [conv, norm] = parts.map(|part| format!("{name}.{part}"));
        graph.conv([&conv, &norm], input, plan)
    };
    let hidden = conv(["conv1", "bn1"], input, ConvPlan::new(3, stride, hidden));
    let plan = ConvPlan::new(3, 1, channels).linear();
    let residual = conv(["conv2", "bn2"], hidden, plan);
    let shortcut = if stride > 1 || channels != inputs {
        let plan = ConvPlan::new(1, stride, channels).linear();
        conv(["downsample.0", "downsample.1"], input, plan)
    } else {
        input
    };
    graph.add([residual, shortcut], Activation::Relu)
}

fn mobilenet(graph: &mut GraphBuilder, with_head: bool) -> Vec<NodeId> {
    let stem = ConvPlan::new(3, 2, MOBILENET_STEM);
    let mut top = graph.conv(["conv_stem", "bn1"], GraphBuilder::INPUT, stem);
    let mut ends = Vec::new();
    for (stage, blocks) in MOBILENET_STAGES.iter().enumerate() {
        for (index, &block) in blocks.iter().enumerate() {
            top = mobilenet_block(graph, &format!("blocks.{stage}.{index}"), top, block);
        }
        ends.push(top);
    }
    if with_head {
        let pooled = graph.global_pool(top, Pooling::Average);
        let head = ConvPlan::new(1, 1, MOBILENET_FEATURES);
        ends.push(graph.conv(["conv_head", "norm_head"], pooled, head));
    }
    ends
}

fn mobilenet_block(graph: &mut GraphBuilder, name: &str, input: NodeId, block: Block) -> NodeId {
    let ([start, middle], stride, expansion, channels) = match block {
        Block::Plain(kernel, stride, channels) => {
            let [conv, norm] = ["conv", "bn1"].map(|part| format!("{name}.{part}"));
            let plan = ConvPlan::new(kernel, stride, channels);
            return graph.conv([&conv, &norm], input, plan);
        }
        Block::Bottleneck(kernels, stride, expansion, channels) => {
            (kernels, stride, expansion, channels)
        }
    };
    let [_, _, inputs] = graph.nodes[input].shape;
    let hidden = inputs * expansion;
    let mut conv = |layer: &str, input, plan| {
        let [conv, norm] = ["conv", "bn"].map(|part| format!("{name}.{layer}.{part}"));
        graph.conv([&conv, &norm], input, plan)
    };
    let mut top = input;
    if start > 0 {
        let plan = ConvPlan::new(start, 1, inputs).depthwise().linear();
        top = conv("dw_start", top, plan);
    }
    top = conv("pw_exp", top, ConvPlan::new(1, 1, hidden));
    if middle > 0 {
        let plan = ConvPlan::new(middle, stride, hidden).depthwise();
        top = conv("dw_mid", top, plan);
    }
    top = conv("pw_proj", top, ConvPlan::new(1, 1, channels).linear());
    if graph.nodes[top].shape == graph.nodes[input].shape && stride == 1 {
        top = graph.add([top, input], Activation::None);
    }
    top
}
