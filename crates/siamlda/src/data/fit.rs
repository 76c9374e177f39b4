//! Choosing the preprocessing from a sample of the training images.

use super::{Dataset, parallel};
use crate::base::error::ensure;
use crate::base::lists::counts;
use crate::base::rng::Rng;
use crate::data::image::{Depth, Image, Preprocess, Resize};
use crate::{Monitor, Result};

/// The sample is as many images as hold this many values, within the bounds below.
const VALUES_TO_DECODE: usize = 200_000_000;
const FEWEST_IMAGES: usize = 64;
const MOST_IMAGES: usize = 4096;
const MOST_VECTORS: usize = 50_000;
/// The number of values, over all images, from which the range is found.
const RANGE_VALUES: usize = 1_000_000;
/// The share of values left outside the range at each end, so that a few hot pixels do not darken
/// everything.
const RANGE_TAIL: f64 = 1e-4;
/// Images are padded when the wide ones are this many times as wide for their height as the narrow
/// ones.
const PAD_BEYOND_SPREAD: f32 = 2.0;
/// The share of images at each end of the aspect ratios that do not count as wide or narrow.
const ASPECT_TAIL: f64 = 0.05;
/// The per-channel moments that may wait to be merged.
const PENDING_MOMENTS: usize = 1 << 18;

/// Finds the channels, depth, range, resize rule, mean and deviation. Feature vectors ignore `size`
/// and `channels`.
pub(crate) fn fit_preprocess(
    train: &Dataset,
    size: (usize, usize),
    channels: Option<usize>,
    monitor: &dyn Monitor,
) -> Result<Preprocess> {
    ensure!(!train.is_empty(), "there are no training images");
    let first = train.smallest_copy(0)?;
    let sample_size = if train.is_vectors() {
        MOST_VECTORS
    } else {
        (VALUES_TO_DECODE / first.pixels().len()).clamp(FEWEST_IMAGES, MOST_IMAGES)
    };
    // At random, since a stride could fall in step with the order of the classes.
    let sample = train.subset(&Rng::new(0, "preprocessing").sample(train.len(), sample_size));
    let mut preprocess = if train.is_vectors() {
        Preprocess {
            depth: Depth::F32,
            resize: Resize::None,
            ..Preprocess::unit(1, 1, first.channels())
        }
    } else {
        let summaries = summarise(&sample, monitor)?;
        let depths = summaries.iter().map(|summary| summary.depth);
        let depth = commonest(depths).unwrap_or(first.depth());
        let channels = channels.unwrap_or_else(|| channel_count(&summaries));
        let aspects = summaries.iter().map(|summary| summary.aspect).collect();
        let (frame, resize) = train.frame().unzip();
        Preprocess {
            depth,
            range: value_range(&summaries, depth),
            resize: resize.unwrap_or_else(|| resize_rule(aspects)),
            frame: frame.cloned(),
            ..Preprocess::unit(size.0, size.1, channels)
        }
    };
    // Measuring allocates an input, so its size must be checked first.
    preprocess.validate()?;
    (preprocess.mean, preprocess.std) = mean_and_deviation(&sample, &preprocess, monitor)?;
    preprocess.validate()?;
    Ok(preprocess)
}

/// What the choices need to know of one image.
struct Summary {
    depth: Depth,
    channels: usize,
    /// Width over height.
    aspect: f32,
    /// Some of the values and the two extremes. 8-bit images need none.
    values: Vec<f32>,
}

fn summarise(sample: &Dataset, monitor: &dyn Monitor) -> Result<Vec<Summary>> {
    let quota = RANGE_VALUES / sample.len();
    let summary = |index: usize| -> Result<Summary> {
        let image = sample.smallest_copy(index)?;
        let values = if image.depth() == Depth::U8 {
            Vec::new()
        } else {
            some_values(&image, quota, index)
        };
        let aspect = image.width() as f32 / image.height() as f32;
        Ok(Summary {
            depth: image.depth(),
            channels: image.channels(),
            aspect,
            values,
        })
    };
    let mut summaries = Vec::new();
    let count = sample.len();
    parallel::in_order("sampling", count, MOST_IMAGES, monitor, summary, |found| {
        summaries.push(found?);
        Ok(())
    })?;
    Ok(summaries)
}

fn some_values(image: &Image, quota: usize, stream: usize) -> Vec<f32> {
    let pixels = image.pixels();
    if pixels.len() <= quota {
        return (0..pixels.len()).map(|index| pixels.unit(index)).collect();
    }
    let mut rng = Rng::new(0, "range").at(stream);
    (0..quota)
        .map(|_| pixels.unit(rng.below(pixels.len())))
        .chain(pixels.extent())
        .collect()
}

/// The most frequent value, or the greater one in a tie.
fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let (value, _) = counts(values).into_iter().max_by_key(|(_, count)| *count)?;
    Some(value)
}

/// The commonest number, except that any colour image makes a grey set colour.
fn channel_count(summaries: &[Summary]) -> usize {
    match commonest(summaries.iter().map(|summary| summary.channels)).unwrap_or(1) {
        1 if summaries.iter().any(|summary| summary.channels == 3) => 3,
        count => count,
    }
}

/// The values that leave `tail` of a non-empty list beyond them at each end.
fn inner_range(values: &mut [f32], tail: f64) -> [f32; 2] {
    let skipped = (values.len() as f64 * tail) as usize;
    [skipped, values.len() - 1 - skipped]
        .map(|rank| *values.select_nth_unstable_by(rank, f32::total_cmp).1)
}

fn value_range(summaries: &[Summary], depth: Depth) -> [f32; 2] {
    let of_depth = summaries.iter().filter(|summary| summary.depth == depth);
    let mut values: Vec<f32> = of_depth
        .flat_map(|summary| &summary.values)
        .copied()
        .collect();
    if values.is_empty() {
        return [0.0, 1.0];
    }
    // Sparse images are all background between the tails, and blank ones have no range at all.
    let ranges = [RANGE_TAIL, 0.0].map(|tail| inner_range(&mut values, tail));
    ranges
        .into_iter()
        .find(|[low, high]| (high - low).is_normal())
        .unwrap_or([0.0, 1.0])
}

/// `aspects` are each image's width over its height. There is at least one.
pub(super) fn resize_rule(mut aspects: Vec<f32>) -> Resize {
    let [narrow, wide] = inner_range(&mut aspects, ASPECT_TAIL);
    if wide > PAD_BEYOND_SPREAD * narrow {
        Resize::Pad
    } else {
        Resize::Stretch
    }
}

/// The count, mean and sum of squared deviations of one channel.
#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn of(values: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = values.len() as f64;
        let mean = values.clone().sum::<f64>() / count;
        Self {
            count,
            mean,
            squares: values.map(|value| (value - mean).powi(2)).sum(),
        }
    }

    /// Chan's update, which stays accurate when the mean dwarfs the spread.
    fn merge(&mut self, other: Self) {
        let count = self.count + other.count;
        let shift = other.mean - self.mean;
        self.squares += other.squares + shift * shift * self.count * other.count / count;
        self.mean += shift * other.count / count;
        self.count = count;
    }

    /// A channel that varies only by rounding gets 1, so that it stays near zero.
    fn deviation(&self) -> f32 {
        let deviation = (self.squares / self.count).sqrt();
        if deviation > f64::from(f32::EPSILON) * self.mean.abs() + 1e-30 {
            deviation as f32
        } else {
            1.0
        }
    }
}

fn mean_and_deviation(
    sample: &Dataset,
    preprocess: &Preprocess,
    monitor: &dyn Monitor,
) -> Result<(Vec<f32>, Vec<f32>)> {
    let channels = preprocess.channels;
    let normaliser = preprocess.normaliser();
    let measure = |index: usize| -> Result<Vec<Moments>> {
        let image = sample.input(index, preprocess)?;
        let mut values = vec![0.0; preprocess.len()];
        normaliser.apply(image.pixels().as_bytes(), &mut values)?;
        let of_channel = |channel: usize| {
            values[channel..]
                .iter()
                .step_by(channels)
                .map(|&value| f64::from(value))
        };
        Ok((0..channels)
            .map(|channel| Moments::of(of_channel(channel)))
            .collect())
    };
    let mut totals = vec![Moments::default(); channels];
    let merge = |moments: Result<Vec<Moments>>| {
        for (total, moments) in totals.iter_mut().zip(moments?) {
            total.merge(moments);
        }
        Ok(())
    };
    let pending = PENDING_MOMENTS / channels;
    parallel::in_order("measuring", sample.len(), pending, monitor, measure, merge)?;
    Ok(totals
        .iter()
        .map(|total| (total.mean as f32, total.deviation()))
        .unzip())
}
