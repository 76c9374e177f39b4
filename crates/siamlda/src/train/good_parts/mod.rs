//! Learning from good parts alone. [`GoodPatches`](crate::model::GoodPatches) describes the model,
//! and `docs/good-parts.md` its use.

mod sample;

use self::sample::PatchSample;
use super::plan::{BACKBONE, PATCH};
use super::recipe::size_up_to_area;
use super::{DataProfile, Settings};
use crate::base::error::ensure;
use crate::base::lists::{counts, median};
use crate::base::names::{counted, examples};
use crate::data::{Dataset, ImageSize, sample_rows};
use crate::explain::HeatMap;
use crate::model::backbone::Depths;
use crate::model::{Both, Descriptors, Frozen, Model, WINDOW, fingerprints};
use crate::net::Runtime;
use crate::{Error, ErrorKind, Result};

const FOLDS: usize = 10;
const USUAL_AREA: f64 = 448.0 * 448.0;
/// No labels can show how small a defect may be, so a large frame keeps this share of its area.
const LEAST_SHARE_OF_AREA: f64 = 1.0 / 6.0;
const LARGEST_AREA: f64 = 1400.0 * 1400.0;
/// The classes come from as many images as have so many values in their patches, which is 400 MB.
const VALUES_IN_SAMPLE: usize = 100_000_000;
/// At most this share of the images is taken for defective.
const MOST_SUSPECTS: f64 = 0.03;
/// Iglewicz and Hoaglin's limit for an outlier, in standard deviations that come from the median
/// absolute deviation.
const OUTLIER_DEVIATIONS: f32 = 3.5;
const DEVIATIONS_IN_A_MEDIAN_ONE: f32 = 1.4826;
/// Among fewer images, the median deviation is too uncertain to suspect any.
const FEWEST_TO_SUSPECT: usize = 19;
/// A report shows so many of the oddest images, or all that would not pass if those are more.
const ODDEST: usize = 12;

/// A model of good parts, and what its own images scored.
pub(crate) struct GoodParts {
    pub model: Model,
    pub images: Dataset,
    /// Of each image, by classes of patches that owe nothing to its fold. The one number of the
    /// discriminant space is the score.
    pub descriptors: Both<Descriptors>,
    pub folds: usize,
    /// Rows of `images`, from the highest score down.
    pub oddest_first: Vec<usize>,
    /// Those of the first few, out of fold too.
    pub oddest_maps: Vec<HeatMap>,
}

impl Settings {
    /// These settings, with the backbone and the size for good parts if they name none.
    pub(crate) fn for_good_parts(&self, profile: &DataProfile) -> Self {
        let (height, width) = profile.typical_size;
        let area = (LEAST_SHARE_OF_AREA * (height * width) as f64).clamp(USUAL_AREA, LARGEST_AREA);
        let ImageSize { height, width } = size_up_to_area((height, width), area, PATCH);
        let size = ImageSize::new(height.max(WINDOW * PATCH), width.max(WINDOW * PATCH));
        Self {
            good: self.good.clone(),
            backbone: Some(self.frozen_backbone().unwrap_or(BACKBONE).into()),
            img_size: self.img_size.or(Some(size)),
            seed: self.seed.or(Some(0)),
            ..Self::default()
        }
    }
}

impl GoodParts {
    /// The `images` have one class and their frame, and the `settings` are
    /// [`Settings::for_good_parts`].
    pub(crate) fn learn(images: Dataset, settings: &Settings, runtime: &Runtime) -> Result<Self> {
        let name = settings.backbone.as_deref().unwrap_or(BACKBONE);
        let frozen = Frozen::open(name, settings.img_size, &images, Depths::Last, runtime)?;
        let shape = frozen.backbone.shape_of_last_map();
        let Some([rows, columns, width]) = shape else {
            let message =
                format!("good parts are learnt from a DINOv2's patches, and {name} has none");
            return Err(Error::new(ErrorKind::Setting, message));
        };
        ensure!(
            rows.min(columns) >= WINDOW,
            Setting: "good parts need more than one patch each way; raise `img_size=`"
        );
        let seed = settings.seed.unwrap_or(0);
        let groups = counts(images.group_numbers()).len();
        let folds = groups.clamp(2, FOLDS);
        let fold_of = images.folds(folds, seed)?;
        let most = (VALUES_IN_SAMPLE / (rows * columns * width)).max(folds);
        let sampled = sample_rows(&fold_of, most);
        let sample = PatchSample::new(&frozen, &images.subset(&sampled), width, seed, runtime)?;

        let mut inputs = vec![Vec::new(); images.len()];
        let mut distances = vec![Vec::new(); images.len()];
        let mut done = 0;
        for fold in 0..folds {
            let patches = sample.good_patches(|image| fold_of[sampled[image]] != fold);
            let members = Vec::from_iter((0..images.len()).filter(|&row| fold_of[row] == fold));
            let (kept, others): (Vec<usize>, Vec<usize>) =
                (members.iter()).partition(|row| sampled.binary_search(row).is_ok());
            for row in kept {
                let image = sampled.partition_point(|&other| other < row);
                let own = sample.patches[image].clone();
                let comparison = patches.compare_whitened([rows, columns], own, runtime);
                inputs[row] = comparison.extend(sample.features[image].clone());
                distances[row] = comparison.distances;
            }
            let unread = images.subset(&others);
            let read = frozen.read_features(&unread, &runtime.silenced(), |features, maps| {
                let comparison = patches.compare(&maps[0], runtime);
                (comparison.extend(features), comparison.distances)
            })?;
            for (row, read) in others.into_iter().zip(read) {
                (inputs[row], distances[row]) = read;
            }
            done += members.len();
            let monitor = runtime.monitor();
            monitor.progress("validating", "images", done, images.len())?;
        }

        // From here on a usual good part scores 1.
        let score_of = |row: &Vec<f32>| row[row.len() - 1];
        let unit = median(inputs.iter().map(score_of)).max(1e-3);
        for score in inputs.iter_mut().filter_map(|row| row.last_mut()) {
            *score /= unit;
        }
        let scores: Vec<f32> = inputs.iter().map(score_of).collect();
        let mut oddest_first = Vec::from_iter(0..images.len());
        oddest_first.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let limit = limit_of_suspicion(&scores);
        let suspects = &oddest_first[..oddest_first.partition_point(|&row| scores[row] > limit)];
        if !suspects.is_empty() {
            runtime.monitor().warn(format!(
                "left out {} of the good ones, as too unlike the others: {}. Move them away if they \
                 are defective; the report shows them",
                counted(suspects.len(), "image"),
                examples(&Vec::from_iter(suspects.iter().map(|&row| images.name(row))))
            ));
        }

        let mut patches = sample.good_patches(|image| !suspects.contains(&sampled[image]));
        patches.unit = unit;
        let inputs = Descriptors::new(inputs[0].len(), inputs.concat());
        let good = &images.classes()[0];
        let (mut model, descriptors) =
            Model::of_good_parts(good, frozen, patches, &inputs, runtime)?;
        // Suspects still count as beyond the threshold, in case they are good, but cannot raise it.
        let capped = scores.iter().map(|score| score.min(limit)).collect();
        model.set_good_threshold(capped, groups, None, runtime.monitor())?;
        // They may be enrolled later, as what they turn out to be.
        let learnt = Vec::from_iter(oddest_first[suspects.len()..].iter().copied());
        model.training_images = fingerprints(&images.subset(&learnt), runtime)?;
        model.training_images.sort_unstable();
        let threshold = model.decision().threshold.unwrap_or(1.0) as f32;
        let rejected = scores.iter().filter(|&&score| score > threshold).count();
        let oddest_maps = oddest_first.iter().take(ODDEST.max(rejected)).map(|&row| {
            let distances = distances[row].iter().map(|it| it / unit).collect();
            HeatMap::of_distances([rows, columns], distances, scores[row], threshold)
        });
        Ok(Self {
            oddest_maps: oddest_maps.collect(),
            model,
            images,
            descriptors,
            folds,
            oddest_first,
        })
    }
}

/// The score beyond which a good image is taken for defective. The `scores` have the median 1.
fn limit_of_suspicion(scores: &[f32]) -> f32 {
    if scores.len() < FEWEST_TO_SUSPECT {
        return f32::INFINITY;
    }
    let deviation = median(scores.iter().map(|score| score.ln().abs()));
    let outlier = (OUTLIER_DEVIATIONS * DEVIATIONS_IN_A_MEDIAN_ONE * deviation).exp();
    let mut highest_first = scores.to_vec();
    highest_first.sort_by(|a, b| b.total_cmp(a));
    outlier.max(highest_first[(MOST_SUSPECTS * scores.len() as f64).ceil() as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_far_scores_are_suspect_and_never_more_than_three_in_a_hundred() {
        let suspects = |far: usize| {
            let usual = (0..100 - far).map(|nth| 0.9 + 0.002 * nth as f32);
            let scores = Vec::from_iter(usual.chain((0..far).map(|nth| 2.0 + nth as f32)));
            let limit = limit_of_suspicion(&scores);
            scores.iter().filter(|&&score| score > limit).count()
        };
        assert_eq!([0, 2, 3, 10].map(suspects), [0, 2, 3, 3]);
    }
}
