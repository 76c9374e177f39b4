//! Groups of unlabelled images.

use crate::Result;
use crate::base::error::ensure;
use crate::model::Descriptors;
use crate::net::Runtime;
use crate::stats::clusters::{Clustering, cluster};

/// Images in groups of similar ones.
#[derive(Clone, Debug)]
pub struct Clusters(Clustering);

impl Clusters {
    /// The number of clusters. None of them is empty.
    pub fn count(&self) -> usize {
        self.0.count
    }

    /// The cluster of each image. They are numbered from 0, largest first.
    pub fn labels(&self) -> &[usize] {
        &self.0.labels
    }

    /// For each image, the distance from the centre of its cluster, from 0 to 2. The least is that
    /// of the most typical image.
    pub fn distances(&self) -> &[f32] {
        &self.0.distances
    }
}

impl Descriptors {
    /// Divides the images into `count` clusters, or with `None` into as many as they seem to form.
    /// There are fewer than `count` if too few of the images differ.
    ///
    /// For classes that a model does not know, embed in [`Space::Features`](crate::Space::Features).
    pub fn cluster(&self, count: Option<usize>, runtime: &Runtime) -> Result<Clusters> {
        let images = self.rows().len();
        if let Some(count) = count {
            ensure!(
                (1..=images).contains(&count),
                "{images} images cannot form {count} clusters; change `clusters=`"
            );
        }
        let clustering = runtime.install(|| cluster(self.values(), self.dim(), count));
        Ok(Clusters(clustering))
    }
}
