//! The descriptors that can be made of a frozen backbone's features.

use std::fmt;
use std::ops::Range;

use siamlda_linalg::Matrix;

use crate::model::{Descriptors, Whitening};
use crate::stats::clusters::scale_to_unit_length;
use crate::stats::lda::{FLOOR, Projection, Scatter, principal_axes};
use crate::train::recipe::usual_dim;

/// The variance of the discriminant axes in a blend, as a multiple of the features'.
const BLENDS: [f64; 3] = [0.0, 1.0, 3.0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Base {
    /// The backbone's deepest features, as it gives them.
    Bare,
    /// Those, whitened.
    Deepest,
    /// The features of all its depths, whitened.
    All,
    Discriminant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate {
    pub base: Base,
    /// One of the `BLENDS`.
    pub blend: f64,
    /// Whether every descriptor is scaled to one length, so that only its direction counts.
    pub has_one_length: bool,
}

impl Candidate {
    /// What the backbone gives without any training.
    pub(super) const BARE: Self = Self::new(Base::Bare, 0.0, true);
    /// It loses nothing.
    pub(super) const WHOLE: Self = Self::new(Base::All, 0.0, false);

    const fn new(base: Base, blend: f64, has_one_length: bool) -> Self {
        Self {
            base,
            blend,
            has_one_length,
        }
    }

    /// In the order in which they win a tie.
    pub(super) fn all() -> Vec<Self> {
        let mut all = vec![Self::BARE];
        for has_one_length in [true, false] {
            for base in [Base::Deepest, Base::All] {
                all.extend(BLENDS.map(|blend| Self::new(base, blend, has_one_length)));
            }
            all.push(Self::new(Base::Discriminant, 0.0, has_one_length));
        }
        all
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.base {
            Base::Bare => "the bare backbone's features",
            Base::Deepest => "the deepest features, whitened",
            Base::All => "the features of all depths, whitened",
            Base::Discriminant => "the discriminant axes",
        })?;
        if self.blend > 0.0 {
            write!(out, ", blended 1:{} with the discriminant axes", self.blend)?;
        }
        if self.has_one_length {
            out.write_str(", at one length")?;
        }
        Ok(())
    }
}

/// How the standardised features that a head reads come from a backbone's.
pub(super) struct Layout {
    pub means: Vec<f32>,
    pub deviations: Vec<f32>,
    /// The runs that are each pooled from one map, the deepest first.
    pub blocks: Vec<Range<usize>>,
}

/// A linear map of a run of the features, and what it makes of each image.
struct Part {
    reads: Range<usize>,
    map: Projection,
    rows: Descriptors,
}

impl Part {
    fn new(reads: Range<usize>, map: Projection, values: &Descriptors) -> Self {
        let entry = |row, nth| f64::from(values.row(row)[reads.start + nth]) - map.centre[nth];
        let centred = Matrix::from_fn(values.len(), reads.len(), entry);
        let rows = Descriptors::new(map.axes.rows(), centred.mul_transpose(&map.axes).to_f32());
        Self { reads, map, rows }
    }

    /// The sum of the squares of its first `count` rows.
    fn energy(&self, count: usize) -> f64 {
        let values = self.rows.rows().take(count).flatten();
        values.map(|&value| f64::from(value).powi(2)).sum()
    }
}

/// What the candidates are put together from, fitted to some images.
pub(super) struct Parts<'a> {
    values: &'a Descriptors,
    /// Of the first rows, to which the parts are fitted. They run from 0 without a gap.
    labels: &'a [usize],
    bare: Part,
    /// Each block is whitened on its own. That scores as one whitening of all does, and takes a
    /// fraction of the room in a file.
    whitened: Vec<Part>,
    discriminant: Option<Part>,
}

impl<'a> Parts<'a> {
    /// Fits to as many of the first rows of `values` as there are `labels`.
    pub(super) fn fit(
        layout: &Layout,
        values: &'a Descriptors,
        labels: &'a [usize],
        shrinkage: impl Fn(&Scatter) -> f64,
    ) -> Self {
        let whiten = |block: &Range<usize>| {
            let entry = |row, nth| f64::from(values.row(row)[block.start + nth]);
            let scatter = Scatter::new(Matrix::from_fn(labels.len(), block.len(), entry), labels);
            // A block that never varies keeps axes of zeros.
            let map = scatter.whitening(shrinkage(&scatter));
            let map = map.unwrap_or_else(|_| Projection {
                centre: scatter.centre,
                axes: Matrix::zeros(block.len(), block.len()),
            });
            Part::new(block.clone(), map, values)
        };
        let deepest = layout.blocks[0].clone();
        let mut unstandardise = Projection {
            centre: Vec::new(),
            axes: Matrix::zeros(deepest.len(), deepest.len()),
        };
        for (nth, at) in deepest.clone().enumerate() {
            let deviation = f64::from(layout.deviations[at]);
            unstandardise.axes.row_mut(nth)[nth] = deviation;
            let centre = -f64::from(layout.means[at]) / deviation;
            unstandardise.centre.push(centre);
        }
        Self {
            values,
            labels,
            bare: Part::new(deepest, unstandardise, values),
            whitened: layout.blocks.iter().map(whiten).collect(),
            discriminant: None,
        }
    }

    /// The mean of each class, from the `rows` of all images.
    pub(super) fn class_means(&self, rows: &Descriptors) -> Descriptors {
        let classes = self.labels.iter().max().map_or(0, |last| last + 1);
        rows.means(self.labels, classes)
    }

    /// The principal axes of the whitened class means, which are those of LDA. `None` if the
    /// classes do not differ.
    pub(super) fn discriminant_axes(&self) -> Option<Matrix> {
        let means = |block: &Part| self.class_means(&block.rows);
        let means: Vec<Descriptors> = self.whitened.iter().map(means).collect();
        let means = Descriptors::side_by_side(&Vec::from_iter(&means));
        let dim = usual_dim(means.len().max(2)).min(means.dim());
        let rows = Matrix::from_f32(means.len(), means.dim(), means.values());
        let (_, axes) = principal_axes(rows, dim).ok()?;
        Some(Matrix::from_fn(dim, means.dim(), |i, j| axes[(i, j)]))
    }

    /// Adds the discriminant part, along `axes` of the whitened blocks.
    pub(super) fn add_discriminant(&mut self, axes: &Matrix) {
        let width = self.values.dim();
        let mut map = Projection {
            centre: vec![0.0; width],
            axes: Matrix::zeros(axes.rows(), width),
        };
        let mut first = 0;
        for Part {
            reads, map: own, ..
        } in &self.whitened
        {
            let slice = Matrix::from_fn(axes.rows(), reads.len(), |i, j| axes[(i, first + j)]);
            paste(&mut map, 0, reads, &own.centre, &slice.mul(&own.axes));
            first += reads.len();
        }
        self.discriminant = Some(Part::new(0..width, map, self.values));
    }

    /// The parts of a candidate, each with its factor.
    fn weighted(&self, candidate: Candidate) -> Vec<(&Part, f64)> {
        let base = match candidate.base {
            Base::Bare => std::slice::from_ref(&self.bare),
            Base::Deepest => &self.whitened[..1],
            Base::All => &self.whitened[..],
            Base::Discriminant => self.discriminant.as_slice(),
        };
        let mut parts: Vec<(&Part, f64)> = base.iter().map(|part| (part, 1.0)).collect();
        if let Some(axes) = self.discriminant.as_ref().filter(|_| candidate.blend > 0.0) {
            let energy = |part: &Part| part.energy(self.labels.len());
            let ratio = base.iter().map(energy).sum::<f64>() / energy(axes).max(FLOOR);
            parts.push((axes, (candidate.blend * ratio).sqrt()));
        }
        parts
    }

    /// A candidate's descriptor of each image, and the length of each if they have but one. That
    /// length gives the classes a variance of 1.
    pub(super) fn describe(&self, candidate: Candidate) -> (Descriptors, Option<f32>) {
        let scale = |(part, factor): (&Part, f64)| part.rows.scaled(factor as f32);
        let parts: Vec<Descriptors> = self.weighted(candidate).into_iter().map(scale).collect();
        let mut rows = Descriptors::side_by_side(&Vec::from_iter(&parts));
        if !candidate.has_one_length {
            return (rows, None);
        }
        (0..rows.len()).for_each(|row| scale_to_unit_length(rows.row_mut(row)));
        let fitted = rows.pick(&Vec::from_iter(0..self.labels.len()));
        let variance = fitted.variance_about(&self.class_means(&rows), self.labels);
        let length = variance.max(FLOOR / rows.dim() as f64).sqrt().recip() as f32;
        (rows.scaled(length), Some(length))
    }

    /// The map that gives a candidate's descriptors, and their class means.
    pub(super) fn features_space(&self, candidate: Candidate) -> (Whitening, Descriptors) {
        let (rows, length) = self.describe(candidate);
        let mut whole = Projection {
            centre: vec![0.0; self.values.dim()],
            axes: Matrix::zeros(rows.dim(), self.values.dim()),
        };
        let mut first_axis = 0;
        for (Part { reads, map, .. }, factor) in self.weighted(candidate) {
            let axes = map.axes.clone().scaled(factor);
            paste(&mut whole, first_axis, reads, &map.centre, &axes);
            first_axis += axes.rows();
        }
        let whitening = Whitening {
            length,
            ..whole.into()
        };
        (whitening, self.class_means(&rows))
    }
}

/// Writes a map of the features in `reads` into the `whole` map, from `first_axis` on.
fn paste(
    whole: &mut Projection,
    first_axis: usize,
    reads: &Range<usize>,
    centre: &[f64],
    axes: &Matrix,
) {
    whole.centre[reads.clone()].copy_from_slice(centre);
    for axis in 0..axes.rows() {
        whole.axes.row_mut(first_axis + axis)[reads.clone()].copy_from_slice(axes.row(axis));
    }
}

/// Orthonormal axes of the same span as `axes`, which point as nearly like the `reference` as they
/// can. Principal axes turn freely from one sample to the next, and cross-fitting needs them not to.
pub(super) fn turned_towards(reference: &Matrix, axes: &Matrix) -> Option<Matrix> {
    let shadows = reference.mul_transpose(axes).mul(axes);
    let mut gram = shadows.mul_transpose(&shadows);
    gram.add_diagonal(FLOOR);
    Some(gram.whitener()?.mul(&shadows))
}
