//! An architecture with its weights. All tensors share one flat array, and so do gradients and optimiser state.

use std::ops::Range;

use siamlda_linalg::Matrix;

use super::{Architecture, GlobalPool};
use crate::Result;
use crate::base::error::ensure;

pub(crate) const BATCH_NORM_EPSILON: f64 = 1e-5;
const MAX_WEIGHTS: usize = 1 << 28;

/// How the optimiser treats a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Filter,
    Linear,
    /// Biases and batch norm's gains.
    Vector,
    /// Batch norm's statistics and whitening filters.
    Fixed,
}

/// Where a tensor lies in the flat array.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub name: String,
    pub shape: Vec<usize>,
    pub role: Role,
    start: usize,
}

impl Slot {
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.start + self.shape.iter().product::<usize>()
    }

    pub(crate) fn of<'a>(&self, flat: &'a [f32]) -> &'a [f32] {
        &flat[self.range()]
    }

    pub(crate) fn of_mut<'a>(&self, flat: &'a mut [f32]) -> &'a mut [f32] {
        &mut flat[self.range()]
    }

    /// The tensor as a matrix from inputs to outputs: (rows, columns).
    pub(crate) fn matrix(&self) -> (usize, usize) {
        let outputs = self.shape.last().copied().unwrap_or(1);
        (self.range().len() / outputs, outputs)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ConvSlots {
    /// The height, width and channels that the block reads.
    pub input: [usize; 3],
    /// `[ky][kx][input][output]`
    pub filter: Slot,
    pub gain: Slot,
    pub bias: Slot,
    pub mean: Slot,
    pub variance: Slot,
}

#[derive(Clone, Debug)]
pub(crate) struct LinearSlots {
    /// `[input][output]`
    pub weight: Slot,
    pub bias: Slot,
}

#[derive(Clone, Debug)]
pub(crate) struct Network {
    pub architecture: Architecture,
    /// Height, width and channels.
    pub input: [usize; 3],
    pub conv: Vec<ConvSlots>,
    /// The hidden layers, then the last layer.
    pub linear: Vec<LinearSlots>,
    /// Empty until it is initialised or loaded.
    pub weights: Vec<f32>,
}

impl Network {
    /// Lays the tensors out, and allocates nothing.
    pub(crate) fn plan(
        architecture: Architecture,
        input: [usize; 3],
        outputs: usize,
    ) -> Result<Self> {
        architecture.validate()?;
        let ([height, width, channels], side) = (input, architecture.smallest_side());
        ensure!(
            height >= side && width >= side,
            "this network's poolings need images of at least {side}×{side}, not {height}×{width}; raise `img_size=`"
        );
        ensure!(
            channels > 0 && outputs > 0,
            "a network needs at least one input and one output"
        );
        let mut used = 0_usize;
        let mut slot = |name: String, shape: &[usize], role| {
            let start = used;
            used = used.saturating_add(
                shape
                    .iter()
                    .fold(1, |size: usize, &side| size.saturating_mul(side)),
            );
            Slot {
                name,
                shape: shape.to_vec(),
                role,
                start,
            }
        };
        let (mut size, mut conv) = (input, Vec::new());
        for (index, block) in architecture.conv.iter().enumerate() {
            let role = if block.whiten {
                Role::Fixed
            } else {
                Role::Filter
            };
            let filter = slot(
                format!("conv.{index}.filter"),
                &[3, 3, size[2], block.channels],
                role,
            );
            let mut vector =
                |name, role| slot(format!("conv.{index}.{name}"), &[block.channels], role);
            let (gain, bias) = (vector("gain", Role::Vector), vector("bias", Role::Vector));
            let (mean, variance) = (vector("mean", Role::Fixed), vector("variance", Role::Fixed));
            conv.push(ConvSlots {
                input: size,
                filter,
                gain,
                bias,
                mean,
                variance,
            });
            let shrink = if block.pool { 2 } else { 1 };
            size = [size[0] / shrink, size[1] / shrink, block.channels];
        }
        let pixels = if architecture.global_pool == GlobalPool::None {
            size[0].saturating_mul(size[1])
        } else {
            1
        };
        let (mut inputs, mut linear) = (pixels.saturating_mul(size[2]), Vec::new());
        for (index, units) in architecture
            .hidden
            .iter()
            .map(|layer| layer.units)
            .chain([outputs])
            .enumerate()
        {
            let weight = slot(
                format!("linear.{index}.weight"),
                &[inputs, units],
                Role::Linear,
            );
            linear.push(LinearSlots {
                weight,
                bias: slot(format!("linear.{index}.bias"), &[units], Role::Vector),
            });
            inputs = units;
        }
        ensure!(
            used <= MAX_WEIGHTS,
            "this network would have {used} weights, and the limit is {MAX_WEIGHTS}; lower `img_size=` or pool globally"
        );
        Ok(Self {
            architecture,
            input,
            conv,
            linear,
            weights: Vec::new(),
        })
    }

    /// Every tensor, in the order of the flat array.
    pub(crate) fn slots(&self) -> impl Iterator<Item = &Slot> {
        let conv = self
            .conv
            .iter()
            .flat_map(|c| [&c.filter, &c.gain, &c.bias, &c.mean, &c.variance]);
        conv.chain(
            self.linear
                .iter()
                .flat_map(|layer| [&layer.weight, &layer.bias]),
        )
    }

    fn last(&self) -> &LinearSlots {
        self.linear.last().expect("every network has a last layer")
    }

    pub(crate) fn weight_count(&self) -> usize {
        self.last().bias.range().end
    }

    pub(crate) fn input_len(&self) -> usize {
        self.input.iter().product()
    }

    pub(crate) fn outputs(&self) -> usize {
        self.last().weight.shape[1]
    }

    /// The width of the `features` space: what the last layer reads, or the input itself where there is no image.
    pub(crate) fn features(&self) -> usize {
        if self.conv.is_empty() {
            self.input_len()
        } else {
            self.last().weight.shape[0]
        }
    }

    /// The multiplications of one forward pass of one image, counting convolutions in their direct form.
    pub(crate) fn multiplications(&self) -> f64 {
        let conv = self
            .conv
            .iter()
            .map(|block| block.input[0] * block.input[1] * block.filter.range().len());
        conv.chain(self.linear.iter().map(|layer| layer.weight.range().len()))
            .map(|count| count as f64)
            .sum()
    }

    /// The network whose outputs are `projection · (old outputs − centre)`.
    pub(crate) fn folded(&self, centre: &[f64], projection: &Matrix) -> Result<Self> {
        let mut folded = Self::plan(self.architecture.clone(), self.input, projection.rows())?;
        let LinearSlots { weight, bias } = self.last();
        let (inputs, outputs) = weight.matrix();
        let bias = Matrix::from_fn(1, outputs, |_, j| {
            f64::from(bias.of(&self.weights)[j]) - centre[j]
        });
        let parts = [
            Matrix::from_f32(inputs, outputs, weight.of(&self.weights)),
            bias,
        ];
        folded.weights = self.weights[..weight.start].to_vec();
        folded.weights.extend(
            parts
                .iter()
                .flat_map(|part| part.mul_transpose(projection).to_f32()),
        );
        Ok(folded)
    }
}
