//! Heat maps from a model's own patch scores, which come with the pass that classifies.

use super::grid::Grid;
use crate::Result;
use crate::base::lists::median;
use crate::data::{Dataset, Image};
use crate::model::{Both, Comparison, Descriptors, Model};
use crate::net::Runtime;

/// One pass of a model over an image.
pub(super) struct Pass<'a> {
    pub descriptors: Both<Descriptors>,
    /// With the model's good patches, if it has any.
    pub comparison: Option<Comparison>,
    /// For each class of the model's patch layer, if it has one, its name and its score at each
    /// place of the image.
    scores: Vec<(&'a String, Grid)>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(model: &'a Model, image: &Image, runtime: &Runtime) -> Result<Self> {
        let data = Dataset::from_images(vec![image.clone()]);
        let mut parts = Vec::new();
        let mut scores = Vec::new();
        let mut comparison = None;
        for branch in &model.branches {
            if let Some((features, own)) = branch.compare(&data, runtime, |a, b| (a, b))?.pop() {
                let features = Dataset::from_vectors(features.len(), features)?;
                parts.push(branch.describe_inputs(&features, runtime)?);
                comparison = Some(own);
                continue;
            }
            let frozen = branch.frozen.as_ref();
            let layer = frozen.and_then(|frozen| frozen.backbone.patch_layer());
            let Some((frozen, layer)) = frozen.zip(layer) else {
                parts.push(branch.describe(&data, runtime)?);
                continue;
            };
            let read = frozen.read_features(&data, runtime, |features, maps| {
                (features, maps[0].shape, layer.patch_scores(maps))
            })?;
            for (features, [height, width, _], values) in read {
                let features = Dataset::from_vectors(features.len(), features)?;
                parts.push(branch.describe_inputs(&features, runtime)?);
                let grids = values.chunks(height * width).map(|values| Grid {
                    height,
                    width,
                    values: values.to_vec(),
                });
                scores.extend(layer.plan.classes.iter().zip(grids));
            }
        }
        Ok(Self {
            descriptors: Both::joined(&parts),
            comparison,
            scores,
        })
    }

    /// Shares `evidence` among the patches that score above the image's median for the class.
    /// `None` if no patch layer has learnt the class.
    pub(super) fn map(&self, class: &str, evidence: f32) -> Option<Grid> {
        let (_, scores) = self.scores.iter().find(|(name, _)| *name == class)?;
        let median = median(scores.values.iter().copied());
        // Half of the patches lie above the median by chance. Squaring lets the few stand out.
        let weight = |score: &f32| (score - median).max(0.0).powi(2);
        let total: f32 = scores.values.iter().map(weight).sum();
        let share = |score| evidence * weight(score) / total.max(f32::MIN_POSITIVE);
        Some(Grid {
            values: scores.values.iter().map(share).collect(),
            ..*scores
        })
    }
}
