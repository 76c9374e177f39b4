//! The steps after training: batch norm's statistics, then LDA, folded into the last layer.

use rayon::prelude::*;
use siamlda_linalg::Matrix;

use crate::data::Rows;
use crate::model::{Both, Descriptors, Encoder, Whitening, encode};
use crate::net::{Engine, Mode, Network};
use crate::stats::lda::{Projection, Scatter, half_squared_distances, whitener};
use crate::train::settings::Recipe;
use crate::{Monitor, Result};

/// Beyond these numbers of images the statistics hardly change.
const BATCH_NORM_IMAGES: usize = 4000;
const LDA_IMAGES: usize = 20_000;
const LDA_IMAGES_PER_CLASS: usize = 20;
/// Less helps a little to flag unknowns, and more helps to enroll and verify new classes. This serves both.
const FEATURES_SHRINKAGE: f64 = 0.5;
/// Wider features are first projected at random, since whitening costs the cube of the width.
const WIDEST_FEATURES: usize = 2048;

/// What a model takes from its training images.
pub(crate) struct Fitted {
    pub encoder: Encoder,
    pub means: Both<Descriptors>,
    pub scatter: Vec<f32>,
    pub eigenvalues: Vec<f64>,
}

/// Fits a copy of `network`. Every class from 0 to the largest label must have a row in `train`.
pub(crate) fn fit(
    engine: &mut Engine,
    network: &Network,
    recipe: &Recipe,
    train: &Rows<'_>,
    monitor: &dyn Monitor,
) -> Result<Fitted> {
    let classes = train.labels.iter().max().map_or(0, |last| last + 1);
    let train = train.mixed(LDA_IMAGES.max(LDA_IMAGES_PER_CLASS * classes));
    let network = with_statistics(engine, network, recipe, &train.mixed(BATCH_NORM_IMAGES))?;
    let width = network.features();
    let narrowing = (width > WIDEST_FEATURES)
        .then(|| Whitening::from(Projection::random(width, WIDEST_FEATURES / 2)));
    let (mut outputs, mut features) = (Vec::new(), Vec::new());
    let read = |index, out: &mut [f32]| train.read(index, out);
    encode(
        engine,
        &network,
        recipe.mirror_view,
        train.len(),
        &read,
        |engine, _, more_outputs, more_features| {
            outputs.extend(more_outputs);
            features.extend(match &narrowing {
                Some(narrowing) => narrowing.apply(engine, more_features),
                None => more_features,
            });
            monitor.progress(
                "fitting LDA",
                "images",
                outputs.len() / network.outputs(),
                train.len(),
            )
        },
    )?;

    let outputs = Scatter::from_f32(&outputs, network.outputs(), &train.labels);
    let (discriminants, eigenvalues) = outputs.discriminants(shrinkage(&outputs), recipe.dim)?;
    let features = Scatter::from_f32(&features, features.len() / train.len(), &train.labels);
    let mut whitening = features.whitening(features.scarcity().clamp(FEATURES_SHRINKAGE, 0.9))?;
    let project = |scatter: &Scatter, axes: &Matrix| {
        Descriptors::new(axes.rows(), scatter.means.mul_transpose(axes).to_f32())
    };
    let means = Both {
        discriminant: project(&outputs, &discriminants.axes),
        features: project(&features, &whitening.axes),
    };
    if let Some(narrowing) = narrowing {
        whitening = widened(
            whitening,
            &Matrix::from_f32(narrowing.dim(), width, &narrowing.axes),
        )?;
    }
    let scatter = discriminants
        .axes
        .mul(&outputs.within)
        .mul_transpose(&discriminants.axes)
        .to_f32();
    let network = network.folded(&discriminants.centre, &discriminants.axes)?;
    Ok(Fitted {
        encoder: Encoder::new(network, recipe.mirror_view, whitening.into()),
        means,
        scatter,
        eigenvalues,
    })
}

/// The balanced accuracy on `validation` of a rough fit to `train`, without the mirrored view.
pub(crate) fn quick_accuracy(
    engine: &mut Engine,
    network: &Network,
    recipe: &Recipe,
    train: &Rows<'_>,
    validation: &Rows<'_>,
) -> Result<f64> {
    let network = with_statistics(engine, network, recipe, &train.mixed(recipe.batch_size()))?;
    let mut outputs_of = |rows: &Rows<'_>| {
        let mut all = Vec::new();
        let keep = |_: &mut Engine, _, outputs, _| {
            all.extend::<Vec<f32>>(outputs);
            Ok(())
        };
        encode(
            engine,
            &network,
            false,
            rows.len(),
            &|index, out| rows.read(index, out),
            keep,
        )?;
        Ok(Matrix::from_f32(rows.len(), network.outputs(), &all))
    };
    let scatter = Scatter::new(outputs_of(train)?, &train.labels);
    let axes = scatter
        .discriminants(shrinkage(&scatter), recipe.dim)?
        .0
        .axes;
    let means = Matrix::from_fn(scatter.classes.len(), scatter.dim(), |i, j| {
        scatter.means[(i, j)] + scatter.centre[j]
    });
    let distances = half_squared_distances(
        &outputs_of(validation)?.mul_transpose(&axes),
        &means.mul_transpose(&axes),
    );
    let is_right = |(row, &label): (usize, &usize)| {
        let nearest =
            (0..means.rows()).min_by(|&a, &b| distances[(row, a)].total_cmp(&distances[(row, b)]));
        nearest.is_some_and(|class| scatter.classes[class] == label)
    };
    Ok(validation
        .labels
        .iter()
        .enumerate()
        .filter(|&row| is_right(row))
        .count() as f64
        / validation.len() as f64)
}

/// None while there are a hundred rows for each dimension, so that the covariance becomes the identity exactly.
fn shrinkage(scatter: &Scatter) -> f64 {
    if scatter.scarcity() < 0.01 {
        0.0
    } else {
        scatter.scarcity().min(0.5)
    }
}

/// The one projection that does `narrowing` and then `whitening`.
fn widened(whitening: Projection, narrowing: &Matrix) -> Result<Projection> {
    // The shortest wide vector that narrows to the centre.
    let gram = whitener(&narrowing.mul_transpose(narrowing))?;
    let centre = Matrix::new(1, narrowing.rows(), whitening.centre)
        .mul_transpose(&gram)
        .mul(&gram)
        .mul(narrowing);
    Ok(Projection {
        centre: centre.into_values(),
        axes: whitening.axes.mul(narrowing),
    })
}

/// A copy of `network` with batch norm's statistics measured on clean, class-mixed batches. It is left loaded.
fn with_statistics(
    engine: &mut Engine,
    network: &Network,
    recipe: &Recipe,
    rows: &Rows<'_>,
) -> Result<Network> {
    let mut network = network.clone();
    engine.load(&network);
    if network.conv.is_empty() {
        return Ok(network);
    }
    // The mean and the mean square of each channel. Batches take every nth row, so all have the same mix.
    let mut totals: Vec<Vec<[f64; 2]>> = network
        .conv
        .iter()
        .map(|block| vec![[0.0; 2]; block.mean.shape[0]])
        .collect();
    let batches = rows.len().div_ceil(recipe.batch_size().max(64));
    for batch in 0..batches {
        let members: Vec<usize> = (batch..rows.len()).step_by(batches).collect();
        let mut pixels = vec![0.0; members.len() * network.input_len()];
        pixels
            .par_chunks_mut(network.input_len())
            .zip(&members)
            .try_for_each(|(out, &index)| rows.read(index, out))?;
        engine.forward(&network, &pixels, &Mode::Measure);
        let share = members.len() as f64 / rows.len() as f64;
        for (total, [mean, variance]) in totals.iter_mut().flatten().zip(engine.moments().flatten())
        {
            *total = [
                total[0] + share * mean,
                total[1] + share * (variance + mean * mean),
            ];
        }
    }
    for (block, totals) in network.conv.iter().zip(totals) {
        for (channel, [mean, square]) in totals.into_iter().enumerate() {
            block.mean.of_mut(&mut network.weights)[channel] = mean as f32;
            block.variance.of_mut(&mut network.weights)[channel] =
                (square - mean * mean).max(0.0) as f32;
        }
    }
    Ok(network)
}
