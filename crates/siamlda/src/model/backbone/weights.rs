//! The tensors of a safetensors file, taken one by one with their shapes checked.

use std::collections::BTreeMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::base::error::ensure;
use crate::net::{Conv, Network};
use crate::{Error, Result};

const CURE: &str = "export the network to ONNX and give that file";
/// The layers after a convolutional network's last map. Only MobileNetV4's head is ever used.
const AFTER_POOLING: [&str; 4] = ["fc.", "conv_head.", "norm_head.", "classifier."];

pub(super) struct Weights<'a>(BTreeMap<String, TensorView<'a>>);

impl<'a> Weights<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(|cause| {
            Error::invalid(format_args!(
                "is not a whole safetensors file ({cause}); download it again"
            ))
            .caused_by(cause)
        })?;
        Ok(Self(file.tensors().into_iter().collect()))
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn shape<const RANK: usize>(&self, name: &str) -> Result<[usize; RANK]> {
        let shape = self.find(name)?.shape();
        match shape.try_into() {
            Ok(sizes) if !shape.contains(&0) => Ok(sizes),
            _ => Err(odd_shape(name, shape)),
        }
    }

    /// Removes a tensor, so that [`finish`](Self::finish) can tell what is left over.
    pub(super) fn take(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.find_shaped(name, shape)?;
        ensure!(
            tensor.dtype() == Dtype::F32,
            "'{name}' is {:?}; save the weights as float32",
            tensor.dtype()
        );
        let (words, _) = tensor.data().as_chunks();
        let values: Vec<f32> = words.iter().copied().map(f32::from_le_bytes).collect();
        // A fold without an early exit is vectorised.
        let is_finite = values
            .iter()
            .fold(true, |all, value| all & value.is_finite());
        ensure!(is_finite, "'{name}' has weights that are not finite");
        self.0.remove(name);
        Ok(values)
    }

    /// The flat array of a network whose convolutions have timm's names. Other layers get zeros.
    pub(super) fn into_network(mut self, network: &Network) -> Result<Vec<f32>> {
        // The shapes come first, because they bound the memory.
        for (_, conv) in network.convs() {
            let ([name, _], shape) = stored_as(conv);
            self.find_shaped(&format!("{name}.weight"), &shape)?;
        }
        let mut flat = vec![0.0; network.weight_count()];
        for (_, conv) in network.convs() {
            self.take_convolution(conv, &mut flat)?;
        }
        self.finish(|name| {
            AFTER_POOLING.iter().any(|layer| name.starts_with(layer))
                || name.ends_with(".num_batches_tracked")
        })?;
        Ok(flat)
    }

    fn take_convolution(&mut self, conv: &Conv, flat: &mut [f32]) -> Result<()> {
        let ([name, norm_name], shape) = stored_as(conv);
        let [outputs, inputs, height, width] = shape;
        let taps = height * width;
        let theirs = self.take(&format!("{name}.weight"), &shape)?;
        // PyTorch has [output][input][tap], and we store [tap][input][output].
        for (row, ours) in conv.filter.of_mut(flat).chunks_mut(outputs).enumerate() {
            let column = theirs[row % inputs * taps + row / inputs..].iter();
            for (ours, value) in ours.iter_mut().zip(column.step_by(inputs * taps)) {
                *ours = *value;
            }
        }
        let norm = &conv.norm;
        for (part, slot) in [
            ("weight", &norm.gain),
            ("bias", &norm.bias),
            ("running_mean", &norm.mean),
            ("running_var", &norm.variance),
        ] {
            let values = self.take(&format!("{norm_name}.{part}"), &[outputs])?;
            slot.of_mut(flat).copy_from_slice(&values);
        }
        Ok(())
    }

    /// Fails if a tensor that matters was not taken: a variant with extra layers would give wrong
    /// features silently.
    pub(super) fn finish(self, is_unneeded: impl Fn(&str) -> bool) -> Result<()> {
        match self.0.keys().find(|name| !is_unneeded(name)) {
            Some(name) => Err(Error::invalid(format_args!(
                "is an unknown variant, with a tensor '{name}'; {CURE}"
            ))),
            None => Ok(()),
        }
    }

    fn find_shaped(&self, name: &str, shape: &[usize]) -> Result<&TensorView<'a>> {
        let tensor = self.find(name)?;
        if tensor.shape() != shape {
            return Err(odd_shape(name, tensor.shape()));
        }
        Ok(tensor)
    }

    fn find(&self, name: &str) -> Result<&TensorView<'a>> {
        self.0.get(name).ok_or_else(|| {
            Error::invalid(format_args!(
                "is an unknown variant, without '{name}'; {CURE}"
            ))
        })
    }
}

fn odd_shape(name: &str, shape: &[usize]) -> Error {
    Error::invalid(format_args!(
        "is an unknown variant, where '{name}' has the shape {shape:?}; {CURE}"
    ))
}

/// timm's names for a convolution and its batch norm, and the shape of its weight there.
pub(super) fn stored_as(conv: &Conv) -> ([&str; 2], [usize; 4]) {
    let name = conv.filter.name.trim_end_matches(".filter");
    let norm = conv.norm.gain.name.trim_end_matches(".gain");
    let shape = [3, 2, 0, 1].map(|axis| conv.filter.shape[axis]);
    ([name, norm], shape)
}
