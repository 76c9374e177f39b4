//! Sharing a score among the parts of an image, coarse to fine.
//!
//! The image is cut in two, and each half gets its Shapley value: the mean of what it adds with the
//! other half shown and with it hidden. So two marks, of which either would convince the model,
//! each get half, where plain occlusion would give neither anything. The part with the most credit
//! is then cut again, which costs two runs of the model each time.

use std::ops::Range;

use super::grid::Rectangle;
use crate::Result;
use crate::base::rng::Rng;

/// With more passes than this, several searches cut in different places, and their mean has no
/// edges of its own.
const PASSES_FOR_A_SEARCH: usize = 32;
/// A cut lies within this share of the side from the middle.
const CUT_SPREAD: f32 = 0.2;
/// A part that is a smaller share of the image than this is not cut.
const FINEST_SHARE: f32 = 0.005;
/// Of two parts with equal credit, the larger is cut first, by this power of its area.
const AREA_EXPONENT: f32 = 0.25;

/// The rectangles that are hidden in one run of the model.
pub(super) type Trial = Vec<Rectangle>;

/// A rectangle, and what it does to the score in one context.
#[derive(Clone)]
struct Part {
    place: Rectangle,
    /// What else is hidden.
    context: Trial,
    score_shown: f32,
    score_hidden: f32,
    /// The share of its effect that is its credit, from 0 to 1.
    weight: f32,
}

/// Rectangles with their credit, which adds up to the score of the image less that of the wholly
/// hidden one. `score` is given at most `passes` trials in all.
pub(super) fn credit_parts(
    whole: Rectangle,
    passes: usize,
    mut score: impl FnMut(&[Trial]) -> Result<Vec<f32>>,
) -> Result<Vec<(Rectangle, f32)>> {
    let count = (passes / PASSES_FOR_A_SEARCH).max(1);
    let finest = (FINEST_SHARE * whole.area() as f32).max(2.0);
    let ends = score(&[Vec::new(), vec![whole.clone()]])?;
    let root = Part {
        place: whole,
        context: Vec::new(),
        score_shown: ends[0],
        score_hidden: ends[1],
        weight: 1.0 / count as f32,
    };
    let mut searches = vec![vec![root]; count];
    let mut rng = Rng::new(0, "cuts");
    // The searches keep step, so that their trials make one batch.
    for _ in 0..(passes - ends.len()) / (2 * count) {
        let mut cuts = Vec::new();
        let mut trials = Vec::new();
        for parts in &mut searches {
            let Some(part) = take_most_promising(parts, finest) else {
                continue;
            };
            let halves = halve(&part.place, &mut rng);
            trials.extend(halves.iter().map(|half| part.context_without(half)));
            cuts.push((parts, part, halves));
        }
        if trials.is_empty() {
            break;
        }
        let scores = score(&trials)?;
        for ((parts, part, halves), &[without_first, without_second]) in
            cuts.into_iter().zip(scores.as_chunks().0)
        {
            let [first, second] = &halves;
            parts.push(part.half(first, without_first, second, without_second));
            parts.push(part.half(second, without_second, first, without_first));
        }
    }
    let parts = searches.into_iter().flatten();
    Ok(parts
        .map(|part| (part.place.clone(), part.credit()))
        .collect())
}

fn take_most_promising(parts: &mut Vec<Part>, finest: f32) -> Option<Part> {
    let can_be_cut = |&index: &usize| parts[index].place.area() as f32 >= finest;
    let by_promise = |&a: &usize, &b: &usize| parts[a].promise().total_cmp(&parts[b].promise());
    let index = (0..parts.len()).filter(can_be_cut).max_by(by_promise)?;
    Some(parts.swap_remove(index))
}

/// Cuts the longer side, near its middle.
fn halve(place: &Rectangle, rng: &mut Rng) -> [Rectangle; 2] {
    let share = 0.5 + rng.within(CUT_SPREAD);
    let cut = |side: &Range<usize>| {
        let length = (share * side.len() as f32).round() as usize;
        let middle = side.start + length.clamp(1, side.len() - 1);
        [side.start..middle, middle..side.end]
    };
    if place.rows.len() > place.columns.len() {
        cut(&place.rows).map(|rows| Rectangle {
            rows,
            ..place.clone()
        })
    } else {
        cut(&place.columns).map(|columns| Rectangle {
            columns,
            ..place.clone()
        })
    }
}

impl Part {
    fn effect(&self) -> f32 {
        self.score_shown - self.score_hidden
    }

    fn credit(&self) -> f32 {
        self.weight * self.effect()
    }

    /// How much a cut may change the picture. A large part can hide a mark behind a small credit,
    /// and evidence against is not drawn.
    fn promise(&self) -> f32 {
        let credit = self.credit();
        credit.max(-0.5 * credit) * (self.place.area() as f32).powf(AREA_EXPONENT)
    }

    fn context_without(&self, place: &Rectangle) -> Trial {
        let mut hidden = self.context.clone();
        hidden.push(place.clone());
        hidden
    }

    /// One half of this part, given the score without it and that without the other half. It keeps
    /// the context in which it does more, since its own halves are best told apart there.
    fn half(
        &self,
        place: &Rectangle,
        without_it: f32,
        other: &Rectangle,
        without_other: f32,
    ) -> Self {
        let together = Self {
            place: place.clone(),
            score_hidden: without_it,
            ..self.clone()
        };
        let alone = Self {
            place: place.clone(),
            context: self.context_without(other),
            score_shown: without_other,
            ..*self
        };
        let mean_effect = 0.5 * (together.effect() + alone.effect());
        let mut half = if alone.effect().abs() > together.effect().abs() {
            alone
        } else {
            together
        };
        if half.effect() != 0.0 {
            half.weight *= mean_effect / half.effect();
        }
        half
    }
}
