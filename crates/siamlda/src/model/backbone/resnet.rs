//! A ResNet of basic blocks, such as ResNet-18, from weights named as in timm and torchvision.

use super::blocks::Blocks;
use super::weights::Weights;
use super::{BackboneInfo, BlockPooling, Depths};
use crate::Result;
use crate::onnx::{Graph, Value};

const OPSET: i64 = 17;
/// Features of several depths come from the ends of this stage and of those after it.
const FIRST_POOLED_STAGE: usize = 2;

pub(super) fn recognises(weights: &Weights) -> bool {
    weights.contains("conv1.weight") && weights.contains("layer1.0.conv1.weight")
}

/// The classifier would read the last map's average.
pub(super) fn build(
    weights: Weights,
    size: (usize, usize),
    depths: Depths,
) -> Result<(BackboneInfo, Vec<u8>)> {
    let mut net = Builder {
        graph: Graph::new(OPSET),
        weights,
    };
    // The name and the number of features are known only once the blocks are counted.
    let mut info = BackboneInfo::new(String::new(), size, 3, 0);
    let image = FeatureMap {
        value: info.declare_input(&mut net.graph),
        channels: 3,
    };

    let mut map = net.convolution(image, "conv1", "bn1", 7, 2)?;
    // Pooling commutes with the ReLU, and leaves it a quarter of the values.
    map.value = net.graph.max_pool(map.value, 3);
    map = net.relu(map);

    let mut blocks = 0;
    let mut pooled = Blocks::default();
    for stage in 1..=4 {
        for index in 0.. {
            let name = format!("layer{stage}.{index}");
            if index > 0 && !net.weights.contains(&format!("{name}.conv1.weight")) {
                break;
            }
            let stride = if stage > 1 && index == 0 { 2 } else { 1 };
            map = net.basic_block(map, &name, stride)?;
            blocks += 1;
        }
        if depths == Depths::Several && stage >= FIRST_POOLED_STAGE {
            for pooling in [BlockPooling::Mean, BlockPooling::Max] {
                pooled.push(&mut net.graph, map.value, stage, map.channels, pooling);
            }
        }
    }
    let features = match depths {
        Depths::Several => pooled.join(&mut net.graph, &mut info),
        Depths::Last => {
            info.dim = map.channels;
            let average = net.graph.node("GlobalAveragePool", &[map.value], &[]);
            net.graph.node("Flatten", &[average], &[])
        }
    };

    let is_unneeded =
        |name: &str| name.starts_with("fc.") || name.ends_with(".num_batches_tracked");
    net.weights.finish(is_unneeded)?;
    // A ResNet is called after its depth: two layers a block, the stem and the classifier.
    info.name = format!("resnet{}", 2 * blocks + 2);
    info.native = true;
    info.finish(net.graph, features)
}

/// A batch × channels × height × width tensor.
#[derive(Clone, Copy)]
struct FeatureMap {
    value: Value,
    channels: usize,
}

struct Builder<'a> {
    graph: Graph,
    weights: Weights<'a>,
}

impl Builder<'_> {
    fn basic_block(&mut self, input: FeatureMap, name: &str, stride: usize) -> Result<FeatureMap> {
        let part = |part| format!("{name}.{part}");
        let hidden = self.convolution(input, &part("conv1"), &part("bn1"), 3, stride)?;
        let hidden = self.relu(hidden);
        let residual = self.convolution(hidden, &part("conv2"), &part("bn2"), 3, 1)?;
        let shortcut = if stride > 1 || residual.channels != input.channels {
            let convolution = part("downsample.0");
            let norm = part("downsample.1");
            self.convolution(input, &convolution, &norm, 1, stride)?
        } else {
            input
        };
        let branches = [residual.value, shortcut.value];
        let value = self.graph.node("Add", &branches, &[]);
        Ok(self.relu(FeatureMap { value, ..residual }))
    }

    /// A convolution with the batch norm after it folded in.
    fn convolution(
        &mut self,
        input: FeatureMap,
        name: &str,
        norm: &str,
        kernel: usize,
        stride: usize,
    ) -> Result<FeatureMap> {
        let [channels, _, _, _] = self.weights.shape(&format!("{name}.weight"))?;
        let shape = [channels, input.channels, kernel, kernel];
        let [weight, bias] = self.weights.take_folded([name, norm], shape)?;
        let padding = kernel / 2;
        let value = self
            .graph
            .convolve(input.value, shape, &weight, &bias, stride, padding);
        Ok(FeatureMap { value, channels })
    }

    fn relu(&mut self, input: FeatureMap) -> FeatureMap {
        FeatureMap {
            value: self.graph.node("Relu", &[input.value], &[]),
            ..input
        }
    }
}
