//! The direction among descriptors along which the evidence for a verdict is measured.
//!
//! A probability will not do: it stays at 1 while most of the evidence is hidden. Nor will the
//! unknown score, since hiding a part can make an image stranger in some other way.

use crate::Result;
use crate::data::{Dataset, Image};
use crate::model::{Descriptors, Model, Space, Task, Verdict};
use crate::net::Runtime;

pub(super) struct Axis {
    space: Space,
    /// Of length 1, so that positions are in within-class standard deviations.
    direction: Vec<f32>,
}

impl Axis {
    /// For a class, from the other classes to it. For "unknown", from the nearest class to the
    /// image.
    pub(super) fn towards(
        verdict: Verdict,
        model: &Model,
        image: &Image,
        runtime: &Runtime,
    ) -> Result<Self> {
        match verdict {
            Verdict::Class(class) => {
                let space = model.space(Task::Classes);
                let means = model.means.get(space);
                // The centre of all classes lies on the way from that of the others.
                Ok(Self::new(
                    space,
                    difference(means.row(class), &centre(means)),
                ))
            }
            Verdict::Unknown => {
                let space = model.space(Task::Unknowns);
                let data = Dataset::from_images(vec![image.clone()]);
                let descriptor = model.embed(&data, space, runtime)?;
                let means = model.means.get(space).rows();
                let offsets = means.map(|mean| difference(descriptor.values(), mean));
                let shortest = offsets.min_by(|a, b| dot(a, a).total_cmp(&dot(b, b)));
                Ok(Self::new(space, shortest.unwrap_or_default()))
            }
        }
    }

    fn new(space: Space, mut direction: Vec<f32>) -> Self {
        let length = dot(&direction, &direction).sqrt();
        for value in &mut direction {
            *value /= length.max(f32::MIN_POSITIVE);
        }
        Self { space, direction }
    }

    /// How far along the axis each image lies.
    pub(super) fn positions(
        &self,
        model: &Model,
        images: &Dataset,
        runtime: &Runtime,
    ) -> Result<Vec<f32>> {
        let descriptors = model.embed(images, self.space, runtime)?;
        let positions = descriptors.rows().map(|row| dot(row, &self.direction));
        Ok(positions.collect())
    }
}

fn centre(means: &Descriptors) -> Vec<f32> {
    let count = means.rows().len() as f32;
    let average = |axis: usize| means.rows().map(|mean| mean[axis]).sum::<f32>() / count;
    (0..means.dim()).map(average).collect()
}

fn difference(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
