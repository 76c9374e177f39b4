//! The first level of a stacked head: an LDA of the pooled features, beside the patch scores.
//!
//! An LDA of 2,000 features draws its own few images far closer together than new ones, and rare
//! classes most of all. So the second level, which joins the two, is fitted to what they give out
//! of fold.

use siamlda_linalg::Matrix;

use super::FOLDS;
use crate::Result;
use crate::model::Descriptors;
use crate::net::Network;
use crate::score::alignment::Alignment;
use crate::stats::lda::{Projection, Scatter};
use crate::train::fit::{projected_means, shrinkage};

/// The LDA of some of the images.
struct Lda {
    /// The labels that occur, and their means.
    classes: Vec<usize>,
    means: Descriptors,
    projection: Projection,
}

impl Lda {
    fn fit(features: Matrix, labels: &[usize], dim: usize) -> Result<Self> {
        let scatter = Scatter::new(features, labels);
        let (projection, _) = scatter.discriminants(shrinkage(&scatter), dim)?;
        Ok(Self {
            means: projected_means(&scatter, &projection),
            classes: scatter.classes,
            projection,
        })
    }

    fn apply(&self, features: &Matrix) -> Descriptors {
        let Projection { centre, axes } = &self.projection;
        let centred = |row, column| features[(row, column)] - centre[column];
        let centred = Matrix::from_fn(features.rows(), features.cols(), centred);
        Descriptors::new(axes.rows(), centred.mul_transpose(axes).to_f32())
    }
}

/// `inputs` has a row for each image: pooled features, and then so many `patch_scores`. Returns the
/// empty `network` with the first level's weights, and the scatter of its outputs out of fold.
pub(in crate::train) fn stack(
    network: Network,
    inputs: &[f32],
    patch_scores: usize,
    labels: &[usize],
    folds: &[usize],
) -> Result<(Network, Scatter)> {
    let width = network.features();
    let (pooled, dim) = (width - patch_scores, network.outputs() - patch_scores);
    let features_of = |rows: &[usize]| {
        Matrix::from_fn(rows.len(), pooled, |at, column| {
            inputs[rows[at] * width + column].into()
        })
    };
    let fit_to = |rows: &[usize]| {
        let labels: Vec<usize> = rows.iter().map(|&row| labels[row]).collect();
        Lda::fit(features_of(rows), &labels, dim)
    };
    let every_row: Vec<usize> = (0..labels.len()).collect();
    let whole = fit_to(&every_row)?;
    let mut centre = whole.projection.centre.clone();
    centre.resize(width, 0.0);
    let mut weights = Matrix::from_fn(width, network.outputs(), |input, output| {
        match (input < pooled, output < dim) {
            (true, true) => whole.projection.axes[(output, input)],
            (false, false) => f64::from(input - pooled == output - dim),
            _ => 0.0,
        }
    });
    let centred = |row, column| f64::from(inputs[row * width + column]) - centre[column];
    let mut outputs = Matrix::from_fn(labels.len(), width, centred).mul(&weights);

    for fold in 0..FOLDS {
        let (held, train): (Vec<usize>, Vec<usize>) =
            every_row.iter().partition(|&&row| folds[row] == fold);
        let part = (!held.is_empty() && !train.is_empty()).then(|| fit_to(&train).ok());
        // An image that no other of its class can stand in for keeps what the whole fit gives it.
        let Some(part) = part.flatten().filter(|part| part.classes.len() > 1) else {
            continue;
        };
        let alignment = Alignment::of_points(&part.means, &whole.means.pick(&part.classes));
        let aligned = alignment.apply(&part.apply(&features_of(&held)));
        for (&row, own) in held.iter().zip(aligned.rows()) {
            if part.classes.contains(&labels[row]) {
                for (output, &value) in outputs.row_mut(row).iter_mut().zip(own) {
                    *output = value.into();
                }
            }
        }
    }

    // Shrinkage treats all directions alike, so each of the two parts gets a variance of 1.
    let within = Scatter::new(outputs.clone(), labels).within;
    let factors = [0..dim, dim..network.outputs()].map(|part| {
        let variance = part.clone().map(|at| within[(at, at)]).sum::<f64>() / part.len() as f64;
        if variance.is_normal() {
            variance.sqrt().recip()
        } else {
            1.0
        }
    });
    for matrix in [&mut weights, &mut outputs] {
        for row in matrix.values_mut().chunks_mut(network.outputs()) {
            for (output, value) in row.iter_mut().enumerate() {
                *value *= factors[usize::from(output >= dim)];
            }
        }
    }
    let network = network.with_last_layer_changed(&centre, &weights);
    Ok((network, Scatter::new(outputs, labels)))
}
