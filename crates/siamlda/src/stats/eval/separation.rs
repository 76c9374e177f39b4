//! How far apart the classes lie.

use serde::Serialize;

use super::metrics::{LISTED_PER_CLASS, MOST_MATRIX_CLASSES};
use super::{Labelled, Metrics};
use crate::stats::lda::Scatter;
use crate::stats::neighbours::{Neighbour, nearest};

/// A class whose mean lies near that of another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NearClass {
    /// Its place in [`Metrics::classes`].
    pub class: usize,
    /// The KL divergence between the two: half the squared Mahalanobis distance of their means.
    pub kl: f64,
}

/// What the scatter of a set's descriptors says. Too few images leave everything `None`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Separation {
    /// Classes × classes, with NaN for a class without images.
    kl_matrix: Option<Vec<Vec<f64>>>,
    /// Only where there are too many classes for the matrix.
    nearest_classes: Option<Vec<Vec<NearClass>>>,
    lda_eigenvalues: Option<Vec<f64>>,
}

impl Separation {
    /// Every label is below `classes`.
    pub(crate) fn measure(rows: Labelled<'_>, classes: usize) -> Self {
        if rows.labels.is_empty() {
            return Self::default();
        }
        let scatter = Scatter::from_f32(rows.descriptors, rows.dim, rows.labels);
        if scatter.classes.len() < 2 || scatter.scarcity() > 1.0 {
            return Self::default();
        }
        let discriminants = scatter.discriminants(0.0, rows.dim).ok();
        let mut separation = Self {
            lda_eigenvalues: discriminants.map(|(_, eigenvalues)| eigenvalues),
            ..Self::default()
        };
        if classes <= MOST_MATRIX_CLASSES {
            separation.kl_matrix = kl_matrix(&scatter, classes);
        } else {
            separation.nearest_classes = nearest_of_scatter(&scatter, classes);
        }
        separation
    }

    /// Divergences and eigenvalues do not depend on the axes, so those of folds can be averaged.
    /// A list of nearest classes cannot, and comes from the first fold that has the class.
    pub(crate) fn mean_of(folds: &[&Self]) -> Self {
        let matrices: Vec<_> = folds
            .iter()
            .filter_map(|fold| fold.kl_matrix.as_ref())
            .collect();
        let kl_matrix = matrices.first().map(|first| {
            let row = |class| mean_by_place(matrices.iter().map(|matrix| &matrix[class]));
            (0..first.len()).map(row).collect()
        });
        let lists: Vec<_> = folds
            .iter()
            .filter_map(|fold| fold.nearest_classes.as_ref())
            .collect();
        let nearest_classes = lists.first().map(|first| {
            let list = |class| {
                let mut found = lists.iter().map(|lists| -> &Vec<_> { &lists[class] });
                found
                    .find(|list| !list.is_empty())
                    .cloned()
                    .unwrap_or_default()
            };
            (0..first.len()).map(list).collect()
        });
        let spectra = folds
            .iter()
            .filter_map(|fold| fold.lda_eigenvalues.as_ref());
        let lda_eigenvalues = Some(mean_by_place(spectra)).filter(|means| !means.is_empty());
        Self {
            kl_matrix,
            nearest_classes,
            lda_eigenvalues,
        }
    }
}

impl Metrics {
    pub(crate) fn add_separation(&mut self, separation: Separation) {
        const NO_SCATTER: &str = "it needs two classes, images that differ within a class, and \
                                  more images than dimensions";
        if let Some(matrix) = &separation.kl_matrix {
            if matrix.iter().flatten().any(|value| !value.is_finite()) {
                let reason = "a class without images has no divergence from the others";
                self.explain(&["kl_matrix"], reason);
            }
        } else if separation.nearest_classes.is_some() {
            let reason = format!("there are more than {MOST_MATRIX_CLASSES} classes");
            self.explain(&["kl_matrix"], &reason);
        } else {
            self.explain(&["kl_matrix"], NO_SCATTER);
        }
        if separation.lda_eigenvalues.is_none() {
            self.explain(&["lda_eigenvalues"], NO_SCATTER);
        }
        self.kl_matrix = separation.kl_matrix;
        self.nearest_classes = separation.nearest_classes;
        self.lda_eigenvalues = separation.lda_eigenvalues;
    }

    /// The other class with the least divergence from `class`.
    pub(crate) fn nearest_class(&self, class: usize) -> Option<NearClass> {
        if let Some(lists) = &self.nearest_classes {
            return lists.get(class)?.first().copied();
        }
        let row = self.kl_matrix.as_ref()?.get(class)?.iter().enumerate();
        let all = row.map(|(class, &kl)| NearClass { class, kl });
        let others = all.filter(|near| near.class != class && near.kl.is_finite());
        others.min_by(|a, b| a.kl.total_cmp(&b.kl))
    }
}

/// For each of the whitened `means`, the few others that are nearest.
pub(crate) fn nearest_classes(means: &[f32], dim: usize) -> Vec<Vec<NearClass>> {
    let others = |(class, found): (usize, Vec<Neighbour>)| {
        let others = found.into_iter().filter(|near| near.index != class);
        let near_class = |near: Neighbour| NearClass {
            class: near.index,
            kl: 0.5 * f64::from(near.distance).powi(2),
        };
        others.take(LISTED_PER_CLASS).map(near_class).collect()
    };
    let found = nearest(means, means, dim, LISTED_PER_CLASS + 1);
    found.into_iter().enumerate().map(others).collect()
}

/// With an empty list for the classes that have no image.
fn nearest_of_scatter(scatter: &Scatter, classes: usize) -> Option<Vec<Vec<NearClass>>> {
    let means = scatter
        .means
        .mul_transpose(&scatter.whitening(0.0).ok()?.axes);
    let among_present = nearest_classes(&means.to_f32(), means.cols());
    let mut lists = vec![Vec::new(); classes];
    for (&class, mut list) in scatter.classes.iter().zip(among_present) {
        for near in &mut list {
            near.class = scatter.classes[near.class];
        }
        lists[class] = list;
    }
    Some(lists)
}

/// With NaN for the classes that have no image.
fn kl_matrix(scatter: &Scatter, classes: usize) -> Option<Vec<Vec<f64>>> {
    let mut matrix = vec![vec![f64::NAN; classes]; classes];
    for (&a, row) in scatter.classes.iter().zip(scatter.kl_matrix().ok()?) {
        for (&b, divergence) in scatter.classes.iter().zip(row) {
            matrix[a][b] = divergence;
        }
    }
    Some(matrix)
}

/// The mean of the finite values at each place that all the lists have. NaN where there is none.
fn mean_by_place<'a>(lists: impl Iterator<Item = &'a Vec<f64>> + Clone) -> Vec<f64> {
    let mean = |place: usize| {
        let values = lists.clone().map(|list| list[place]);
        let finite: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        finite.iter().sum::<f64>() / finite.len() as f64
    };
    let places = lists.clone().map(Vec::len).min().unwrap_or(0);
    (0..places).map(mean).collect()
}
