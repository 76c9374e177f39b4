//! Heat maps of the evidence for a class, or for "unknown".
//!
//! The evidence is the position of the model's descriptor along one axis (`axis`). A patch layer says
//! where it lies (`patches`). Without one, parts of the image are hidden (`canvas`), coarse to fine
//! (`search`). The model is then only called on whole images, so its kind does not matter.
//!
//! A model with good patches shows how far each place lies from those instead, but for a defect that
//! its patch layer has learnt.

mod axis;
mod canvas;
mod cost;
mod folder;
mod grid;
mod overlay;
mod patches;
mod search;
mod surface;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use self::axis::Axis;
use self::canvas::Canvas;
pub use self::folder::SavedMap;
use self::grid::Grid;
use self::patches::Pass;
use crate::base::error::ensure;
use crate::data::Image;
use crate::model::{Branch, Descriptors, Model, Verdict};
use crate::net::Runtime;
use crate::{Error, Result};

/// The default is within these. Fewer cannot find a small mark, and more change little.
const USUAL_PASSES: [usize; 2] = [24, 256];
/// Two for the whole image, and two for one cut.
const FEWEST_PASSES: usize = 4;
const MOST_PASSES: usize = 10_000;
/// Seven cuts, which narrow one mark down to about a hundredth of the image.
const SKETCH_PASSES: usize = 16;
/// The longest side of a sketch.
const SKETCH_SIDE: usize = 48;
/// In patches. It calms a lone odd patch about as much as the score does.
const DISTANCE_BLUR: f32 = 1.5;

/// Makes heat maps for one model.
#[derive(Clone, Debug)]
#[must_use]
pub struct Explainer<'a> {
    model: &'a Model,
    /// `None` for the model's own verdict on each image.
    verdict: Option<Verdict>,
    passes: usize,
}

/// Where in an image the evidence for a verdict lies.
#[derive(Clone, Debug, PartialEq)]
pub struct HeatMap {
    verdict: Verdict,
    grid: Grid,
    /// If the values are distances from good patches: the image's score, and the model's threshold.
    scale: Option<[f32; 2]>,
}

impl<'a> Explainer<'a> {
    /// Explains the model's own [verdict](Model::verdict) on each image. A model of feature vectors
    /// is refused.
    pub fn new(model: &'a Model) -> Result<Self> {
        ensure!(
            !model.image_preprocess().is_vectors(),
            "this model reads feature vectors, and only images have heat maps"
        );
        let [fewest, most] = USUAL_PASSES;
        Ok(Self {
            model,
            verdict: None,
            passes: (cost::passes_in_a_second(model) as usize).clamp(fewest, most),
        })
    }

    /// Shows the evidence for the class of this name. `unknown` is [`Verdict::Unknown`], unless a
    /// class is called so.
    pub fn class(self, name: &str) -> Result<Self> {
        match self.model.classes().iter().position(|class| class == name) {
            Some(class) => self.verdict(Verdict::Class(class)),
            None if name == "unknown" => self.verdict(Verdict::Unknown),
            None => Err(Error::invalid(format_args!(
                "the model has no class {name:?}; give unknown, or one that `info` lists"
            ))),
        }
    }

    /// Shows the evidence for this verdict, whatever the model's own is.
    pub fn verdict(self, verdict: Verdict) -> Result<Self> {
        if let Verdict::Class(class) = verdict {
            let count = self.model.classes().len();
            ensure!(class < count, "there is no class {class} among {count}");
        }
        Ok(Self {
            verdict: Some(verdict),
            ..self
        })
    }

    /// Runs the model on at most this many altered copies of an image. The default follows from the
    /// model's size, and takes about a second. A map from patch scores needs none.
    pub fn passes(self, passes: usize) -> Result<Self> {
        ensure!(
            (FEWEST_PASSES..=MOST_PASSES).contains(&passes),
            "`passes=` must be from {FEWEST_PASSES} to {MOST_PASSES}, not {passes}"
        );
        Ok(Self { passes, ..self })
    }

    /// A map of the image's own height and width.
    pub fn explain(&self, image: &Image, runtime: &Runtime) -> Result<HeatMap> {
        let map = self.working_map(image, runtime)?;
        Ok(map.resized(image.height(), image.width()))
    }

    /// A map at the size at which the model sees the image.
    fn working_map(&self, image: &Image, runtime: &Runtime) -> Result<HeatMap> {
        let model = self.model;
        let silent = runtime.silenced();
        runtime.install(|| {
            let pass = Pass::new(model, image, &silent)?;
            let own = || model.verdict(&model.decision().predict(&pass.descriptors, 0));
            let verdict = self.verdict.unwrap_or_else(own);
            let axis = Axis::towards(verdict, model, &pass.descriptors);
            let of_evidence = |grid| HeatMap {
                verdict,
                grid,
                scale: None,
            };
            let class = match verdict {
                Verdict::Class(class) => Some(&*model.classes()[class]),
                Verdict::Unknown => None,
            };
            let is_calm = pass.comparison.is_some() && class == model.good_class();
            let learnt = class.filter(|_| !is_calm);
            if let Some(grid) = learnt.and_then(|class| pass.map(class, axis.length())) {
                return Ok(of_evidence(grid));
            }
            if let Some((comparison, threshold)) = pass.comparison.zip(model.decision().threshold) {
                let score = comparison.score();
                let map = HeatMap::of_distances(
                    comparison.grid,
                    comparison.distances,
                    score,
                    threshold as f32,
                );
                return Ok(HeatMap { verdict, ..map });
            }
            let inputs: Vec<_> = model
                .branches
                .iter()
                .map(Branch::image_preprocess)
                .collect();
            let canvas = Canvas::new(image, &inputs)?;
            let parts = search::credit_parts(canvas.whole(), self.passes, |trials| {
                runtime.monitor().check_stop()?;
                axis.positions(model, &canvas.images(trials)?, &silent)
            })?;
            Ok(of_evidence(canvas.spread(&parts)))
        })
    }
}

impl HeatMap {
    /// From the `distances` of an image's patches from good ones, and the image's `score`.
    pub(crate) fn of_distances(
        [height, width]: [usize; 2],
        distances: Vec<f32>,
        score: f32,
        threshold: f32,
    ) -> Self {
        let grid = Grid {
            height,
            width,
            values: distances,
        };
        Self {
            verdict: Verdict::Unknown,
            grid: grid.blurred(DISTANCE_BLUR),
            scale: Some([score, threshold]),
        }
    }

    /// What the evidence is for.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.grid.height
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.grid.width
    }

    /// Each pixel's share of [`Self::evidence`], row by row. A negative one speaks against the
    /// verdict. In a comparison with good parts, it is the distance from those, in the units of the
    /// unknown score.
    pub fn values(&self) -> &[f32] {
        &self.grid.values
    }

    /// How far the image's details move its descriptor towards the verdict, in within-class
    /// standard deviations. In a comparison with good parts, it is the unknown score.
    pub fn evidence(&self) -> f32 {
        self.scale
            .map_or(self.grid.sum() as f32, |[score, _]| score)
    }

    /// Writes a float32 NumPy array of height × width.
    pub fn write_npy(&self, out: &mut dyn Write) -> io::Result<()> {
        Descriptors::new(self.width(), self.values().to_vec()).write_npy(out)
    }

    /// Shares keep their sum.
    fn resized(&self, height: usize, width: usize) -> Self {
        let mut grid = self.grid.resized(height, width);
        if self.scale.is_none() {
            let area_ratio = self.grid.values.len() as f32 / grid.values.len() as f32;
            grid.values
                .iter_mut()
                .for_each(|value| *value *= area_ratio);
        }
        Self { grid, ..*self }
    }
}

impl Model {
    /// A small, rough map of the whole image, for a report.
    pub(crate) fn sketch(
        &self,
        image: &Image,
        verdict: Verdict,
        runtime: &Runtime,
    ) -> Result<HeatMap> {
        let explainer = Explainer::new(self)?.verdict(verdict)?;
        let map = explainer
            .passes(SKETCH_PASSES)?
            .working_map(image, runtime)?;
        let side = |working: usize| working.min(SKETCH_SIDE);
        Ok(map.resized(side(map.height()), side(map.width())))
    }

    /// On one core. It is estimated from the model's size, so it is the same on every machine.
    pub(crate) fn sketches_in_a_second(&self) -> f64 {
        cost::passes_in_a_second(self) / SKETCH_PASSES as f64
    }

    /// Whether the map of a trained class takes only one pass.
    pub(crate) fn scores_patches(&self) -> bool {
        let mut backbones = self
            .branches
            .iter()
            .filter_map(|branch| branch.frozen.as_ref());
        backbones.any(|frozen| frozen.backbone.patch_layer().is_some())
    }
}
