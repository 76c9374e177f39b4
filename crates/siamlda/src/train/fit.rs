//! The steps after training: batch norm's statistics, then LDA, folded into the last layer.

use siamlda_kernels::Kernels;
use siamlda_linalg::Matrix;

use super::batch::read_all;
use super::patches::stack;
use super::recipe::{Recipe, WIDEST_FEATURES};
use super::refit::LastLayer;
use crate::Result;
use crate::data::Rows;
use crate::model::{Both, Descriptors, Encoded, Encoder, Whitening, encode};
use crate::net::{Conv, Network, Runner, Runtime};
use crate::stats::lda::{Projection, Scatter, whitener};
use crate::stats::neighbours::nearest;

/// Beyond these numbers of images the statistics hardly change.
const BATCH_NORM_IMAGES: usize = 4000;
const LDA_IMAGES: usize = 20_000;
const LDA_IMAGES_PER_CLASS: usize = 20;
/// A refit learns from the few images near a boundary, so it needs more.
const REFIT_IMAGES: usize = 50_000;
/// The two parts of a stacked head repeat each other, so their covariance needs at least this.
const STACK_SHRINKAGE: f64 = 0.4;

/// What a model takes from its training images.
pub(crate) struct Fitted {
    pub encoder: Encoder,
    pub means: Both<Descriptors>,
    pub scatter: Vec<f32>,
    pub eigenvalues: Vec<f64>,
}

/// Every class from 0 to the largest label must have a row in `train`. A head that stacks patch
/// scores needs `folds`, the fold of each loaded sample.
pub(crate) fn fit(
    network: Network,
    recipe: &Recipe,
    train: &Rows<'_>,
    folds: Option<&[usize]>,
    runtime: &Runtime,
) -> Result<Fitted> {
    let classes = train.labels.iter().max().map_or(0, |last| last + 1);
    let wanted = most_images(recipe, train.balanced_len());
    let train = train.mixed(wanted.max(images_for_lda(classes)));
    let mut runner = runtime.runner();
    let sample = train.mixed(BATCH_NORM_IMAGES);
    let network = with_statistics(&mut *runner, network, recipe, &sample)?;
    let width = network.features();
    let narrowing = (width > WIDEST_FEATURES)
        .then(|| Whitening::from(Projection::random(width, WIDEST_FEATURES / 2)));

    // The closed form is the LDA of the inputs themselves, which are also a head's features.
    let are_the_same = recipe.closed_form && narrowing.is_none() && folds.is_none();
    let mut outputs = Vec::new();
    let mut features = Vec::new();
    let read = |index, out: &mut [f32]| train.read(index, out);
    let collect = |kernels: &mut dyn Kernels, batch: Encoded| {
        let done = batch.first + batch.outputs.len() / network.outputs();
        if !recipe.closed_form {
            outputs.extend(batch.outputs);
        } else if !are_the_same {
            outputs.extend(&batch.features);
        }
        features.extend(match &narrowing {
            Some(narrowing) => narrowing.apply(kernels, batch.features),
            None => batch.features,
        });
        let monitor = runtime.monitor();
        monitor.progress("fitting LDA", "images", done, train.len())
    };
    encode(
        &mut *runner,
        &network,
        recipe.mirror_view,
        train.len(),
        &read,
        collect,
    )?;
    drop(runner);

    let scatter_of =
        |rows: &[f32]| Scatter::from_f32(rows, rows.len() / train.len(), &train.labels);
    let features = scatter_of(&features);
    let mut whitening =
        features.whitening(features_shrinkage(&features, recipe.features_shrinkage))?;
    let feature_means = projected_means(&features, &whitening);
    let (network, outputs) = if recipe.refit_steps > 0 {
        let outputs = scatter_of(&outputs);
        let (first, _) = outputs.discriminants(shrinkage(&outputs), recipe.dim)?;
        let layer = LastLayer {
            features: features.into_centred_rows(),
            whitening: &whitening,
            descriptors: outputs.into_centred_rows().mul_transpose(&first.axes),
            labels: &train.labels,
        };
        let folded = network.folded(&first.centre, &first.axes)?;
        layer.refit(folded, recipe.refit_steps, runtime.monitor())?
    } else if let Some(folds) = folds {
        let folds: Vec<usize> = train.rows.iter().map(|&row| folds[row]).collect();
        let patch_scores = network.outputs() + 1 - classes;
        stack(network, &outputs, patch_scores, &train.labels, &folds)?
    } else if are_the_same {
        (network, features)
    } else {
        (network, scatter_of(&outputs))
    };
    let least_shrinkage = folds.map_or(0.0, |_| STACK_SHRINKAGE);
    let (discriminants, eigenvalues) =
        outputs.discriminants(shrinkage(&outputs).max(least_shrinkage), recipe.dim)?;
    let means = Both {
        discriminant: projected_means(&outputs, &discriminants),
        features: feature_means,
    };
    if let Some(narrowing) = narrowing {
        whitening = widened(
            whitening,
            &Matrix::from_f32(narrowing.dim(), width, &narrowing.axes),
        )?;
    }
    let Projection { centre, axes } = &discriminants;
    let network = if recipe.closed_form && folds.is_none() {
        network.with_last_layer_changed(centre, &axes.transpose())
    } else {
        network.folded(centre, axes)?
    };
    Ok(Fitted {
        encoder: Encoder::new(network, recipe.mirror_view, whitening.into()),
        means,
        scatter: axes.mul(&outputs.within).mul_transpose(axes).to_f32(),
        eigenvalues,
    })
}

pub(super) fn images_for_lda(classes: usize) -> usize {
    LDA_IMAGES.max(LDA_IMAGES_PER_CLASS * classes)
}

/// Fewer images for each feature need more than the `least`.
pub(super) fn features_shrinkage(features: &Scatter, least: f64) -> f64 {
    features.scarcity().min(0.9).max(least)
}

/// About how many forward passes [`fit`] takes for so many training images.
pub(super) fn images_in_fit(recipe: &Recipe, images: usize) -> usize {
    let views = 1 + usize::from(recipe.mirror_view);
    images.min(BATCH_NORM_IMAGES) + views * images.min(most_images(recipe, images))
}

/// A refit takes more only while the classes stay `balanced`, since it would favour the larger ones.
fn most_images(recipe: &Recipe, balanced: usize) -> usize {
    if recipe.refit_steps > 0 {
        balanced.clamp(LDA_IMAGES, REFIT_IMAGES)
    } else {
        LDA_IMAGES
    }
}

pub(super) fn projected_means(scatter: &Scatter, projection: &Projection) -> Descriptors {
    let means = scatter.means.mul_transpose(&projection.axes);
    Descriptors::new(means.cols(), means.to_f32())
}

/// For each of the `descriptors`, the row of the nearest of the `means`.
pub(super) fn nearest_means(means: &Descriptors, descriptors: &Descriptors) -> Vec<usize> {
    let found = nearest(means.values(), descriptors.values(), means.dim(), 1);
    let first = found.iter().map(|neighbours| neighbours.first());
    first
        .map(|mean| mean.map_or(0, |mean| mean.index))
        .collect()
}

pub(super) fn share_of_hits(hits: &[bool]) -> f64 {
    hits.iter().filter(|&&is_hit| is_hit).count() as f64 / hits.len() as f64
}

/// The accuracy on `validation` of a rough fit to `train`, without the mirrored view.
pub(super) fn quick_accuracy(
    runner: &mut dyn Runner,
    network: Network,
    recipe: &Recipe,
    train: &Rows<'_>,
    validation: &Rows<'_>,
) -> Result<f64> {
    let network = with_statistics(runner, network, recipe, &train.mixed(recipe.batch_size()))?;
    let scatter = Scatter::new(outputs_of(runner, &network, train)?, &train.labels);
    let (Projection { axes, .. }, _) = scatter.discriminants(shrinkage(&scatter), recipe.dim)?;
    let uncentred = |class, axis| scatter.means[(class, axis)] + scatter.centre[axis];
    let means = Matrix::from_fn(scatter.classes.len(), scatter.dim(), uncentred);
    let means = means.mul_transpose(&axes);
    let descriptors = outputs_of(runner, &network, validation)?.mul_transpose(&axes);

    let found = nearest(&means.to_f32(), &descriptors.to_f32(), axes.rows(), 1);
    let mut hits = Vec::new();
    for (neighbours, &label) in found.iter().zip(&validation.labels) {
        let class = neighbours.first().map(|mean| scatter.classes[mean.index]);
        hits.push(class == Some(label));
    }
    Ok(share_of_hits(&hits))
}

fn outputs_of(runner: &mut dyn Runner, network: &Network, rows: &Rows<'_>) -> Result<Matrix> {
    let mut outputs = Vec::new();
    let read = |index, out: &mut [f32]| rows.read(index, out);
    encode(runner, network, false, rows.len(), &read, |_, batch| {
        outputs.extend(batch.outputs);
        Ok(())
    })?;
    Ok(Matrix::from_f32(rows.len(), network.outputs(), &outputs))
}

/// None while there are a hundred rows for each dimension, so that the covariance becomes the
/// identity exactly.
pub(super) fn shrinkage(scatter: &Scatter) -> f64 {
    if scatter.scarcity() < 0.01 {
        0.0
    } else {
        scatter.scarcity().min(0.5)
    }
}

/// The one projection that does `narrowing` and then `whitening`.
fn widened(whitening: Projection, narrowing: &Matrix) -> Result<Projection> {
    // The shortest wide vector that narrows to the centre c is c (N Nᵀ)⁻¹ N.
    let inverse_root = whitener(&narrowing.mul_transpose(narrowing))?;
    let centre = Matrix::new(1, narrowing.rows(), whitening.centre);
    let centre = centre
        .mul_transpose(&inverse_root)
        .mul(&inverse_root)
        .mul(narrowing);
    Ok(Projection {
        centre: centre.into_values(),
        axes: whitening.axes.mul(narrowing),
    })
}

/// `network` with batch norm's statistics measured on clean, class-mixed batches. It is left loaded
/// in the runner.
fn with_statistics(
    runner: &mut dyn Runner,
    mut network: Network,
    recipe: &Recipe,
    rows: &Rows<'_>,
) -> Result<Network> {
    runner.load(&network)?;
    if network.is_head() {
        return Ok(network);
    }
    // The mean and the mean square of each channel of each convolution.
    let zeros = |(_, conv): (_, &Conv)| vec![[0.0; 2]; conv.norm.mean.shape[0]];
    let mut totals: Vec<Vec<[f64; 2]>> = network.convs().map(zeros).collect();
    let batches = rows.len().div_ceil(recipe.batch_size().max(64));
    for batch in 0..batches {
        // Batches take every nth row, so all have the same mix of classes.
        let members: Vec<usize> = (batch..rows.len()).step_by(batches).collect();
        let pixels = read_all(rows, &members, network.input_len())?;
        let moments = runner.measure(&network, &pixels)?;
        let share = members.len() as f64 / rows.len() as f64;
        for (total, [mean, variance]) in totals.iter_mut().flatten().zip(moments) {
            total[0] += share * mean;
            total[1] += share * (variance + mean * mean);
        }
    }
    let mut weights = std::mem::take(&mut network.weights);
    for ((_, conv), totals) in network.convs().zip(totals) {
        for (channel, [mean, square]) in totals.into_iter().enumerate() {
            let variance = (square - mean * mean).max(0.0);
            conv.norm.mean.of_mut(&mut weights)[channel] = mean as f32;
            conv.norm.variance.of_mut(&mut weights)[channel] = variance as f32;
        }
    }
    network.weights = weights;
    runner.load(&network)?;
    Ok(network)
}
