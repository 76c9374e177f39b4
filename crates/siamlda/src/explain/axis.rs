//! The direction among descriptors along which the evidence for a verdict is measured.
//!
//! A probability will not do: it stays at 1 while most of the evidence is hidden. Nor will the
//! unknown score, since hiding a part can make an image stranger in some other way.

use crate::Result;
use crate::data::Dataset;
use crate::model::{Both, Descriptors, Model, Space, Task, Verdict};
use crate::net::Runtime;

pub(super) struct Axis {
    space: Space,
    /// Of length 1, so that positions are in within-class standard deviations.
    direction: Vec<f32>,
    /// The positions of the axis's start and of the image. An altered image can land far outside
    /// them only because it is unlike any training image, so that counts for nothing.
    ends: [f32; 2],
}

impl Axis {
    /// For a class, from the other classes to it. For "unknown", from the nearest class to the
    /// image.
    pub(super) fn towards(verdict: Verdict, model: &Model, image: &Both<Descriptors>) -> Self {
        let space = model.space(match verdict {
            Verdict::Class(_) => Task::Classes,
            Verdict::Unknown => Task::Unknowns,
        });
        let means = model.means.get(space);
        let descriptor = image.get(space).row(0);
        let (start, goal) = match verdict {
            Verdict::Class(class) => (centre_of_others(means, class), means.row(class)),
            Verdict::Unknown => (nearest(means, descriptor).to_vec(), descriptor),
        };
        let mut direction = difference(goal, &start);
        let length = dot(&direction, &direction).sqrt();
        for value in &mut direction {
            *value /= length.max(f32::MIN_POSITIVE);
        }
        let ends = [&start, descriptor].map(|point| dot(point, &direction));
        Self {
            space,
            direction,
            ends,
        }
    }

    /// How far the image lies beyond the start, if it does.
    pub(super) fn length(&self) -> f32 {
        let [start, image] = self.ends;
        (image - start).max(0.0)
    }

    /// How far along the axis each image lies.
    pub(super) fn positions(
        &self,
        model: &Model,
        images: &Dataset,
        runtime: &Runtime,
    ) -> Result<Vec<f32>> {
        let descriptors = model.embed(images, self.space, runtime)?;
        let [start, image] = self.ends;
        let position = |row| dot(row, &self.direction).min(image).max(start);
        Ok(descriptors.rows().map(position).collect())
    }
}

fn centre_of_others(means: &Descriptors, class: usize) -> Vec<f32> {
    let others = (means.rows().len() - 1).max(1) as f32;
    let average = |(axis, own): (usize, &f32)| {
        let total: f32 = means.rows().map(|mean| mean[axis]).sum();
        (total - own) / others
    };
    means.row(class).iter().enumerate().map(average).collect()
}

fn nearest<'a>(means: &'a Descriptors, descriptor: &[f32]) -> &'a [f32] {
    let squared_distance = |mean: &[f32]| {
        let offset = difference(descriptor, mean);
        dot(&offset, &offset)
    };
    let nearer = |a: &&[f32], b: &&[f32]| squared_distance(a).total_cmp(&squared_distance(b));
    means.rows().min_by(nearer).unwrap_or_default()
}

fn difference(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
