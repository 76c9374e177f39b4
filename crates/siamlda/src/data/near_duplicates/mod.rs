//! Finding repeated shots: copies of an image, and versions with another exposure, a small shift or
//! crop, another size or stronger compression, also after quarter turns and mirroring.
//!
//! Each image is aligned with a few likely neighbours. A pair is joined when its correlation is
//! high, and also far above what either image has with the rest of the set. The second test keeps
//! look-alikes apart: a handwritten 1 correlates well with many other 1s, a leaf only with itself.

mod align;
mod neighbours;
mod residual;
mod signature;

use rayon::prelude::*;
use siamlda_linalg::Matrix;

use self::align::{Template, inner};
use self::neighbours::{Nearest, Sketch};
use self::residual::{SharedPart, as_matrix, dot, normalise};
pub(super) use self::signature::Signature;
use self::signature::{Plane, TURNS, signed_root, turned};
use super::parallel;
use crate::base::DisjointSets;
use crate::base::rng::Rng;
use crate::{Monitor, Result};

/// A signature takes 1,280 bytes, so beyond this many images only exact copies are sought.
pub(super) const MOST_IMAGES: usize = 1_000_000;
/// Fewer images than this do not show what unrelated ones look like.
const FEWEST_IMAGES: usize = 8;
/// The random images that stand for the set.
const REFERENCES: usize = 1024;
/// The principal components that count as shared: one for this many references, up to a limit for
/// each band.
const REFERENCES_A_COMPONENT: usize = 32;
const DETAIL_COMPONENTS: usize = 16;
const OUTLINE_COMPONENTS: usize = 4;
/// Aligned shots of one subject nearly always correlate above this, and distinct photographs below.
const LEAST_CORRELATION: f32 = 0.7;
/// An image's background is its correlation with the reference of this rank, about the top 1%.
const BACKGROUND_RANK: usize = 10;
/// A pair's correlation must be this many times the background, in Fisher's z.
const CONTRAST: f32 = 4.0;
/// A larger set has closer chance neighbours, so beyond this size the contrast rises with its
/// logarithm.
const CONTRAST_RISES_FROM: f32 = 2000.0;
const CONTRAST_RISE: f32 = 0.6;
/// The images in one matrix product.
const BLOCK: usize = 256;

/// The sets of two or more images that show one subject, each in ascending order. `copies` are the
/// sets with identical pixels, and an image without a signature is joined to those only.
pub(super) fn find(
    signatures: &[Option<&Signature>],
    copies: &[Vec<usize>],
    monitor: &dyn Monitor,
) -> Result<Vec<Vec<usize>>> {
    let mut sets = DisjointSets::new(signatures.len());
    // One of each set of copies is enough, and the others would crowd out its neighbours.
    let mut distinct = signatures.to_vec();
    for copies in copies {
        for &copy in &copies[1..] {
            sets.join(copies[0], copy);
            distinct[copy] = None;
        }
    }
    let (indices, distinct): (Vec<usize>, Vec<&Signature>) = distinct
        .into_iter()
        .enumerate()
        .filter_map(|(index, signature)| Some((index, signature?)))
        .unzip();
    if distinct.len() >= FEWEST_IMAGES {
        for [first, second] in Search::new(&distinct).pairs(monitor)? {
            sets.join(indices[first], indices[second]);
        }
    }
    Ok(sets.with_several_members())
}

/// How the two images of a pair lie. Each pose has a search of its own.
#[derive(Clone, Copy, PartialEq)]
enum Pose {
    Same,
    Turned,
}

struct Search<'a> {
    signatures: &'a [&'a Signature],
    /// Positions in `signatures`.
    references: Vec<usize>,
    shared_detail: SharedPart,
}

impl<'a> Search<'a> {
    fn new(signatures: &'a [&'a Signature]) -> Self {
        let references = choose_references(signatures);
        let details: Vec<_> = references
            .iter()
            .map(|&at| detail(signatures[at]))
            .collect();
        let components = DETAIL_COMPONENTS.min(references.len() / REFERENCES_A_COMPONENT);
        Self {
            signatures,
            references,
            shared_detail: SharedPart::fit(&details, components),
        }
    }

    fn pairs(&self, monitor: &dyn Monitor) -> Result<Vec<[usize; 2]>> {
        let count = self.signatures.len();
        let mut correlated = Vec::new();
        for pose in [Pose::Same, Pose::Turned] {
            let nearest = neighbours::find(&self.sketches(pose), monitor)?;
            let compare = |index| self.correlated_neighbours(index, &nearest, pose);
            parallel::in_order("comparing", count, 8192, monitor, compare, |found| {
                correlated.extend(found);
                Ok(())
            })?;
        }

        let mut involved: Vec<usize> = correlated.iter().flat_map(|(pair, _)| *pair).collect();
        involved.sort_unstable();
        involved.dedup();
        let mut background = vec![0.0_f32; count];
        for (&index, level) in involved.iter().zip(self.backgrounds(&involved)) {
            background[index] = level;
        }
        let rise = (count as f32 / CONTRAST_RISES_FROM).ln().max(0.0);
        let contrast = CONTRAST + CONTRAST_RISE * rise;
        correlated.retain(|&([first, second], correlation)| {
            fisher_z(correlation) > contrast * fisher_z(background[first].max(background[second]))
        });
        Ok(correlated.into_iter().map(|(pair, _)| pair).collect())
    }

    fn sketches(&self, pose: Pose) -> Vec<Sketch> {
        let outline = |signature: &Signature| {
            let mut values = match pose {
                Pose::Same => signature.outline(),
                Pose::Turned => signature.turn_invariant(),
            };
            normalise(&mut values);
            values
        };
        let references = self.references.iter();
        let outlines: Vec<_> = references.map(|&at| outline(self.signatures[at])).collect();
        let components = OUTLINE_COMPONENTS.min(outlines.len() / REFERENCES_A_COMPONENT);
        let shared = SharedPart::fit(&outlines, components);
        let projections = neighbours::projections();
        let of_block = |block: &[&Signature]| {
            let residuals = block.iter().map(|image| shared.residual(outline(image)));
            neighbours::sketches(&residuals.collect::<Vec<_>>(), &projections)
        };
        self.signatures
            .par_chunks(BLOCK)
            .flat_map_iter(of_block)
            .collect()
    }

    /// The pairs of an image and a neighbour that correlate well, before or after alignment.
    fn correlated_neighbours(
        &self,
        index: usize,
        nearest: &[Nearest],
        pose: Pose,
    ) -> Vec<([usize; 2], f32)> {
        // Two images that list each other are compared once.
        let is_ours = |&other: &usize| {
            index < other || nearest[other].indices().all(|listed| listed != index)
        };
        let own_plane = self.signatures[index].detail();
        let template = Template::new(&own_plane);
        let own = self.residual(index);
        let correlation = |values| dot(&own, &self.shared_detail.residual(unit_roots(values)));
        let mut found = Vec::new();
        for other in nearest[index].indices().filter(is_ours) {
            let mut plane = self.signatures[other].detail();
            if pose == Pose::Turned {
                plane = best_turn(&plane, &own_plane);
            }
            let best = correlation(inner(&plane)).max(correlation(template.align(&plane)));
            if best > LEAST_CORRELATION {
                found.push(([index, other], best));
            }
        }
        found
    }

    /// How well each of these images correlates with unrelated ones.
    fn backgrounds(&self, images: &[usize]) -> Vec<f32> {
        let references = self.residuals(&self.references);
        let of_block = |block: &[usize]| {
            let correlations = self.residuals(block).mul_transpose(&references);
            let level = |(row, image): (usize, &usize)| {
                let with_each = correlations.row(row).iter().zip(&self.references);
                let others = with_each.filter(|(_, reference)| *reference != image);
                background(others.map(|(&value, _)| value as f32).collect())
            };
            block.iter().enumerate().map(level).collect::<Vec<f32>>()
        };
        images.par_chunks(BLOCK).flat_map_iter(of_block).collect()
    }

    fn residual(&self, index: usize) -> Vec<f32> {
        self.shared_detail.residual(detail(self.signatures[index]))
    }

    fn residuals(&self, indices: &[usize]) -> Matrix {
        let rows: Vec<_> = indices.iter().map(|&index| self.residual(index)).collect();
        as_matrix(&rows)
    }
}

/// A random sample, thinned to about one shot of each subject. Otherwise a long burst would be its
/// own background, and would be removed as a shared component.
fn choose_references(signatures: &[&Signature]) -> Vec<usize> {
    const CLOSE: f64 = 0.8;
    const LOOSE: f64 = 0.55;
    /// So few similar images are a burst, whatever their spread.
    const SHORT_BURST: usize = 12;

    let mut sample: Vec<usize> = (0..signatures.len()).collect();
    Rng::new(0, "references").shuffle(&mut sample);
    sample.truncate(REFERENCES);
    let details: Vec<_> = sample.iter().map(|&at| detail(signatures[at])).collect();
    let mean = SharedPart::fit(&details, 0);
    let centred: Vec<_> = details.into_iter().map(|row| mean.residual(row)).collect();
    let centred = as_matrix(&centred);
    let correlations = centred.mul_transpose(&centred);

    let repeats_an_earlier_one = |position: usize| {
        let row = correlations.row(position);
        let above = |level: f64| row.iter().filter(|&&value| value > level).count();
        // A long burst stands apart and is a small part of the set. Look-alikes fade into the rest.
        let longest_burst = (above(CLOSE) * 3 / 2)
            .min(sample.len() / 10)
            .max(SHORT_BURST);
        above(LOOSE) <= longest_burst && row[..position].iter().any(|&value| value > CLOSE)
    };
    let kept = (0..sample.len()).filter(|&position| !repeats_an_earlier_one(position));
    let thinned: Vec<usize> = kept.map(|position| sample[position]).collect();
    if thinned.len() >= FEWEST_IMAGES {
        thinned
    } else {
        sample
    }
}

/// The upper tail of an image's correlations with the references. A small set has no tail to speak
/// of, so it is also estimated from the median and the median absolute deviation.
fn background(mut correlations: Vec<f32>) -> f32 {
    /// About two standard deviations of a normal distribution.
    const DEVIATIONS: f32 = 3.0;
    let ranked = |values: &mut [f32], rank| *values.select_nth_unstable_by(rank, f32::total_cmp).1;
    let count = correlations.len();
    let tail = ranked(&mut correlations, count - BACKGROUND_RANK.min(count / 3));
    let median = ranked(&mut correlations, count / 2);
    for value in &mut correlations {
        *value = (*value - median).abs();
    }
    tail.max(median + DEVIATIONS * ranked(&mut correlations, count / 2))
}

/// Stretches correlations near 1, so that ratios of them mean the same at any level.
fn fisher_z(correlation: f32) -> f32 {
    correlation.clamp(0.0, 0.9999).atanh()
}

fn detail(signature: &Signature) -> Vec<f32> {
    unit_roots(inner(&signature.detail()))
}

/// Of the seven other ways that `plane` can lie, the one most like `target`.
fn best_turn(plane: &Plane, target: &Plane) -> Plane {
    let likeness = |turn| dot(turned(plane, turn).as_flattened(), target.as_flattened());
    let scored = (1..TURNS).map(|turn| (turn, likeness(turn)));
    let best = scored.max_by(|left, right| left.1.total_cmp(&right.1));
    turned(plane, best.map_or(0, |(turn, _)| turn))
}

fn unit_roots(mut values: Vec<f32>) -> Vec<f32> {
    for value in &mut values {
        *value = signed_root(*value);
    }
    normalise(&mut values);
    values
}
