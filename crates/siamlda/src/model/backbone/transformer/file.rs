//! A transformer's tensors in a model or an index.
//!
//! They are `embedding`, `positions` and `norm`, and then `layer.I.` with `attention_norm`,
//! `query_key_value`, `projection`, `mlp_norm`, `expansion` and `contraction`. A norm has a `.gain`
//! and a `.bias`, and a linear layer a `.weight` of outputs × inputs and a `.bias`. The layer scales
//! and attention's scale are folded in.
//!
//! With `rounded`, each `layer.I.` weight is i8 and has an f32 `.scale` for each row. Each run of 64
//! weights in a row is then `scale · H · values`, where H is Sylvester's Hadamard matrix of ±1.

use siamlda_kernels::transformer::{Layer, LayerNorm, Linear, Transformer, Weights};

use super::{Tiling, TransformerPlan, VisionTransformer};
use crate::base::error::ensure;
use crate::base::tensor_file::{Reader, Writer};
use crate::model::backbone::blocks::FeatureBlock;
use crate::model::backbone::info::{BackboneInfo, DAMAGED};
use crate::{Error, Result};

impl VisionTransformer {
    pub(in crate::model::backbone) fn write<'a>(&'a self, file: &mut Writer<'a>, prefix: &str) {
        let weights = &self.weights;
        write_linear(file, &format!("{prefix}embedding"), &weights.embedding);
        let shape = [weights.tokens(), weights.width()];
        file.add(&format!("{prefix}positions"), &shape, &weights.positions);
        write_norm(file, &format!("{prefix}norm"), &weights.norm);
        for (index, layer) in weights.layers.iter().enumerate() {
            let name = |part| format!("{prefix}layer.{index}.{part}");
            write_norm(file, &name("attention_norm"), &layer.attention_norm);
            write_linear(file, &name("query_key_value"), &layer.query_key_value);
            write_linear(file, &name("projection"), &layer.projection);
            write_norm(file, &name("mlp_norm"), &layer.mlp_norm);
            write_linear(file, &name("expansion"), &layer.expansion);
            write_linear(file, &name("contraction"), &layer.contraction);
        }
    }

    pub(in crate::model::backbone) fn read(
        plan: TransformerPlan,
        info: &BackboneInfo,
        file: &Reader<'_>,
        prefix: &str,
    ) -> Result<Self> {
        let TransformerPlan {
            patch,
            width,
            hidden,
            ..
        } = plan;
        ensure!(plan.is_supported(), "{DAMAGED}");
        let (rows, columns) = (info.height / patch, info.width / patch);
        let fits =
            |block: &FeatureBlock| block.width == width && (1..=plan.layers).contains(&block.depth);
        ensure!(
            (rows * patch, columns * patch) == (info.height, info.width)
                && info.blocks.iter().all(fits),
            "{DAMAGED}"
        );
        let tiling =
            Tiling::new([rows, columns], plan.tile).ok_or_else(|| Error::invalid(DAMAGED))?;
        let tokens = 1 + plan.tile[0] * plan.tile[1];
        let layer = |index| {
            let name = |part| format!("{prefix}layer.{index}.{part}");
            let linear = |part, shape| read_linear(file, &name(part), shape, plan.rounded);
            Ok(Layer {
                attention_norm: read_norm(file, &name("attention_norm"), width)?,
                query_key_value: linear("query_key_value", [3 * width, width])?,
                projection: linear("projection", [width, width])?,
                mlp_norm: read_norm(file, &name("mlp_norm"), width)?,
                expansion: linear("expansion", [hidden, width])?,
                contraction: linear("contraction", [width, hidden])?,
            })
        };
        let embedding_shape = [width, plan.patch_len()];
        let weights = Transformer {
            embedding: read_linear(file, &format!("{prefix}embedding"), embedding_shape, false)?,
            positions: file.finite(&format!("{prefix}positions"), &[tokens, width])?,
            layers: (0..plan.layers).map(layer).collect::<Result<_>>()?,
            norm: read_norm(file, &format!("{prefix}norm"), width)?,
        };
        Ok(Self {
            plan,
            tiling,
            weights,
        })
    }
}

fn write_linear<'a>(file: &mut Writer<'a>, name: &str, linear: &'a Linear) {
    let shape = [linear.outputs(), linear.inputs()];
    match linear.weights() {
        Weights::Exact(values) => file.add(&format!("{name}.weight"), &shape, values),
        Weights::Rounded { values, scales } => {
            file.add(&format!("{name}.weight"), &shape, values);
            file.add(&format!("{name}.scale"), &shape[..1], scales);
        }
    }
    file.add(&format!("{name}.bias"), &shape[..1], linear.bias());
}

/// `shape` is outputs and inputs.
fn read_linear(file: &Reader<'_>, name: &str, shape: [usize; 2], rounded: bool) -> Result<Linear> {
    let weight = format!("{name}.weight");
    let weights = if rounded {
        Weights::Rounded {
            values: bytemuck::cast_slice(file.bytes::<i8>(&weight, Some(&shape))?).to_vec(),
            scales: file.finite(&format!("{name}.scale"), &shape[..1])?,
        }
    } else {
        Weights::Exact(file.finite(&weight, &shape)?)
    };
    Ok(Linear::new(
        weights,
        file.finite(&format!("{name}.bias"), &shape[..1])?,
    ))
}

fn write_norm<'a>(file: &mut Writer<'a>, name: &str, norm: &'a LayerNorm) {
    file.add(&format!("{name}.gain"), &[norm.gain.len()], &norm.gain);
    file.add(&format!("{name}.bias"), &[norm.bias.len()], &norm.bias);
}

fn read_norm(file: &Reader<'_>, name: &str, width: usize) -> Result<LayerNorm> {
    Ok(LayerNorm {
        gain: file.finite(&format!("{name}.gain"), &[width])?,
        bias: file.finite(&format!("{name}.bias"), &[width])?,
    })
}
