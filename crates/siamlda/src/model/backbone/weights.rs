//! The tensors of a safetensors file, taken one by one with their shapes checked.

use std::collections::BTreeMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::base::error::ensure;
use crate::{Error, Result};

const CURE: &str = "export the network to ONNX and give that file";
/// PyTorch's default, which the weights do not record.
const BATCH_NORM_EPSILON: f32 = 1e-5;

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
        let tensor = self.find(name)?;
        if tensor.shape() != shape {
            return Err(odd_shape(name, tensor.shape()));
        }
        ensure!(
            tensor.dtype() == Dtype::F32,
            "'{name}' is {:?}; save the weights as float32",
            tensor.dtype()
        );
        let (words, _) = tensor.data().as_chunks();
        let values = words.iter().copied().map(f32::from_le_bytes).collect();
        self.0.remove(name);
        Ok(values)
    }

    /// The weight and bias of a convolution with the batch norm after it folded in. `shape` is the
    /// weight's: outputs, inputs, height, width.
    pub(super) fn take_folded(
        &mut self,
        [convolution, norm]: [&str; 2],
        shape: [usize; 4],
    ) -> Result<[Vec<f32>; 2]> {
        let channels = shape[0];
        let mut weight = self.take(&format!("{convolution}.weight"), &shape)?;
        let mut take = |part| self.take(&format!("{norm}.{part}"), &[channels]);
        let gain = take("weight")?;
        let shift = take("bias")?;
        let mean = take("running_mean")?;
        let variance = take("running_var")?;

        // Batch norm is (x − mean) × factor + shift.
        let factors: Vec<_> = (0..channels)
            .map(|channel| gain[channel] / (variance[channel] + BATCH_NORM_EPSILON).sqrt())
            .collect();
        let mut bias: Vec<_> = mean.iter().map(|mean| -mean).collect();
        scale_outputs(&mut weight, &mut bias, &factors);
        for (bias, shift) in bias.iter_mut().zip(shift) {
            *bias += shift;
        }
        Ok([weight, bias])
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

/// Multiplies each output of a layer by a factor, by scaling that output's row of the weight and
/// its bias.
pub(super) fn scale_outputs(weight: &mut [f32], bias: &mut [f32], factors: &[f32]) {
    let rows = weight.chunks_mut(weight.len() / factors.len());
    for ((row, bias), factor) in rows.zip(bias).zip(factors) {
        for value in row {
            *value *= factor;
        }
        *bias *= factor;
    }
}
