//! A ResNet of basic blocks, such as ResNet-18, from weights named as in timm and torchvision.

use super::BackboneInfo;
use super::weights::{Weights, scale_outputs};
use crate::Result;
use crate::onnx::{Attribute::Ints, Graph, Value};

const OPSET: i64 = 17;
const BATCH_NORM_EPSILON: f32 = 1e-5;

pub(super) fn recognises(weights: &Weights) -> bool {
    weights.contains("conv1.weight") && weights.contains("layer1.0.conv1.weight")
}

/// The features are the last map's average, which is what the classifier would see.
pub(super) fn build(weights: Weights, size: (usize, usize)) -> Result<(BackboneInfo, Vec<u8>)> {
    let mut net = Builder {
        graph: Graph::new(OPSET),
        weights,
    };
    let info = BackboneInfo::new(String::new(), size, 3, 0);
    let image = Map {
        value: info.input(&mut net.graph),
        channels: 3,
    };

    let mut map = net.convolution(image, "conv1", "bn1", 7, 2)?;
    // Pooling commutes with the ReLU, and leaves it a quarter of the values.
    let pooling = [
        ("kernel_shape", Ints(&[3, 3])),
        ("strides", Ints(&[2, 2])),
        ("pads", Ints(&[1; 4])),
    ];
    map.value = net.graph.node("MaxPool", &[map.value], &pooling);
    map = net.relu(map);

    let mut blocks = 0;
    for stage in 1..=4 {
        for index in 0.. {
            let name = format!("layer{stage}.{index}");
            if index > 0 && !net.weights.contains(&format!("{name}.conv1.weight")) {
                break;
            }
            map = net.block(map, &name, if stage > 1 && index == 0 { 2 } else { 1 })?;
            blocks += 1;
        }
    }
    let average = net.graph.node("GlobalAveragePool", &[map.value], &[]);
    let features = net.graph.node("Flatten", &[average], &[]);

    net.weights
        .finish(|name| name.starts_with("fc.") || name.ends_with(".num_batches_tracked"))?;
    BackboneInfo {
        name: format!("resnet{}", 2 * blocks + 2),
        dim: map.channels,
        ..info
    }
    .finish(net.graph, features)
}

#[derive(Clone, Copy)]
struct Map {
    value: Value,
    channels: usize,
}

struct Builder<'a> {
    graph: Graph,
    weights: Weights<'a>,
}

impl Builder<'_> {
    fn block(&mut self, input: Map, name: &str, stride: usize) -> Result<Map> {
        let part = |part| format!("{name}.{part}");
        let hidden = self.convolution(input, &part("conv1"), &part("bn1"), 3, stride)?;
        let hidden = self.relu(hidden);
        let residual = self.convolution(hidden, &part("conv2"), &part("bn2"), 3, 1)?;
        let shortcut = if stride > 1 || residual.channels != input.channels {
            self.convolution(
                input,
                &part("downsample.0"),
                &part("downsample.1"),
                1,
                stride,
            )?
        } else {
            input
        };
        let value = self
            .graph
            .node("Add", &[residual.value, shortcut.value], &[]);
        Ok(self.relu(Map { value, ..residual }))
    }

    /// A convolution with the batch norm after it folded in.
    fn convolution(
        &mut self,
        input: Map,
        name: &str,
        norm: &str,
        kernel: usize,
        stride: usize,
    ) -> Result<Map> {
        let name = format!("{name}.weight");
        let [channels, _, _, _] = self.weights.shape(&name)?;
        let shape = [channels, input.channels, kernel, kernel];
        let mut weight = self.weights.take(&name, &shape)?;
        let mut take = |part| self.weights.take(&format!("{norm}.{part}"), &[channels]);
        let (gain, shift, mean, variance) = (
            take("weight")?,
            take("bias")?,
            take("running_mean")?,
            take("running_var")?,
        );

        let factors: Vec<_> = gain
            .iter()
            .zip(variance)
            .map(|(gain, var)| gain / (var + BATCH_NORM_EPSILON).sqrt())
            .collect();
        let mut bias: Vec<_> = mean.iter().map(|mean| -mean).collect();
        scale_outputs(&mut weight, &mut bias, &factors);
        bias.iter_mut()
            .zip(shift)
            .for_each(|(bias, shift)| *bias += shift);
        Ok(Map {
            value: self
                .graph
                .convolve(input.value, shape, &weight, &bias, stride, kernel / 2),
            channels,
        })
    }

    fn relu(&mut self, input: Map) -> Map {
        Map {
            value: self.graph.node("Relu", &[input.value], &[]),
            ..input
        }
    }
}
