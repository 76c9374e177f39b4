//! One candidate of a plan, ready to train: its images in memory, and its recipe.

use std::sync::Arc;
use std::time::Instant;

use super::budget::Pace;
use super::fit::{Fitted, fit};
use super::new_classes::Choice;
use super::plan::{Inputs, Method};
use super::recipe::Facts;
use super::{Epoch, Learned, Plan, Recipe, Settings, Splits, initial_state, memory, patches};
use crate::data::image::{Preprocess, Resize};
use crate::data::{Dataset, ImageSize, Rows, Samples};
use crate::model::{Branch, Calibration, Frozen, Model};
use crate::net::{Network, Runtime};
use crate::{Error, ErrorKind, Monitor, Result};

pub(crate) struct Job {
    pub splits: Arc<Splits>,
    pub facts: Facts,
    pub recipe: Recipe,
    pub frozen: Option<Frozen>,
    /// What is done to the images, or to the backbone's features of them.
    pub preprocess: Preprocess,
    pub train: Samples,
    pub validation: Option<Samples>,
    pub pace: Pace,
    /// The descriptor for classes that training never saw, if held-out classes chose one.
    pub new_classes: Option<Choice>,
    method: Method,
}

/// What training one candidate gives.
pub(crate) struct TrainedBranch {
    pub job: Arc<Job>,
    /// Of this one branch, and not yet calibrated.
    pub model: Model,
    pub history: Vec<Epoch>,
    /// Why training stopped early, in which case the model has the last good weights.
    pub diverged: Option<Error>,
}

impl Job {
    /// The job of a plan of one network, before any trial or timing has changed its recipe.
    pub(crate) fn untried(plan: &Plan, runtime: &Runtime) -> Result<Self> {
        let candidate = &plan.candidates[0];
        Self::load(
            &candidate.method,
            plan.splits.clone(),
            &candidate.settings,
            None,
            runtime,
        )
    }

    /// Loads the images of a candidate, and decides all that its settings, `given`, leave open.
    /// With a `deadline`, that includes the length.
    pub(crate) fn prepare(
        plan: &Plan,
        index: usize,
        mut given: Settings,
        deadline: Option<Instant>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let monitor = runtime.monitor();
        let method = &plan.candidates[index].method;
        let mut job = Self::load(method, plan.splits.clone(), &given, None, runtime)?;
        // This changes only the length, which nothing reads before the recipe is made again.
        job.facts.is_beside_patches = matches!(method, Method::Scratch(_)) && plan.has_patches();
        let folds = job.folds().filter(|_| plan.candidates.len() == 1);
        monitor.note(plan.splits.describe(folds.as_ref()));

        if given.augment.is_none() && job.recipe.augment.flips {
            given.augment = Some(job.without_harmful_flips(monitor)?);
        }
        if job.has_choice_of_head(&given) {
            given = job.choose_head(given, runtime)?;
        }
        job.recipe = Recipe::new(given.clone(), &job.facts)?;
        if let (Some(deadline), None, None) = (deadline, given.steps, given.epochs) {
            given.steps = Some(job.steps_until(deadline, runtime)?);
            job.recipe = Recipe::new(given, &job.facts)?;
        }
        announce(&job.recipe, monitor);
        job.new_classes = Choice::for_job(&job)?;
        Ok(job)
    }

    /// For fitting the statistics and the LDA of a `branch` whose weights were trained elsewhere.
    pub(crate) fn to_refit(
        branch: &Branch,
        splits: Arc<Splits>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let network = &branch.encoder.network;
        let settings = Settings {
            augment: Some(Default::default()),
            dim: Some(network.outputs()),
            mirror_view: Some(branch.encoder.mirror_view),
            network: Some(network.architecture.clone()),
            ..Settings::default()
        };
        let method = Method::Continued(branch.clone());
        let mut job = Self::load(&method, splits, &settings, None, runtime)?;
        // The new weights replace the earlier ones, and do not start from them.
        job.facts.earlier = None;
        job.recipe = Recipe::new(settings, &job.facts)?;
        Ok(job)
    }

    /// Unless a `preprocess` is given, the method supplies it.
    fn load(
        method: &Method,
        splits: Arc<Splits>,
        given: &Settings,
        preprocess: Option<&Preprocess>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let monitor = runtime.monitor();
        let started = Instant::now();
        let Inputs {
            frozen,
            train: inputs,
            validation,
        } = method.inputs(&splits, given.seed.unwrap_or(0), runtime)?;
        let preprocess = match preprocess {
            Some(given) => given.clone(),
            None => method.preprocess(&inputs, monitor)?,
        };
        let images = frozen
            .as_ref()
            .map_or(&preprocess, |frozen| &frozen.preprocess);
        let facts = Facts {
            images: inputs.len(),
            classes: splits.train.classes().len(),
            input: [preprocess.height, preprocess.width, preprocess.channels],
            vectors: preprocess.is_vectors(),
            patch_scores: match method {
                Method::Patches(_) => splits.train.classes().len(),
                _ => 0,
            },
            image_size: (!images.is_vectors()).then(|| ImageSize::new(images.height, images.width)),
            held_out_share: splits.held_out_share,
            profile: splits.profile,
            is_beside_patches: false,
            earlier: method.earlier_network(),
        };
        let recipe = Recipe::new(given.clone(), &facts);
        let recipe = recipe.map_err(|error| error.or_kind(ErrorKind::Setting))?;
        memory::check(&recipe, runtime)?;
        if images.resize == Resize::Pad {
            monitor.note("resizing: images vary in shape, so they are padded, not stretched");
        }

        let train = Samples::load(&inputs, &preprocess, monitor)?;
        let load = |data: &Dataset| Samples::load(data, &preprocess, monitor);
        let validation = validation.as_ref().map(load).transpose()?;
        let loaded = train.len() + validation.as_ref().map_or(0, Samples::len);
        Ok(Self {
            pace: Pace::loading(started.elapsed().as_secs_f64() / loaded as f64),
            splits,
            facts,
            recipe,
            frozen,
            preprocess,
            train,
            validation,
            new_classes: None,
            method: method.clone(),
        })
    }

    pub(crate) fn training_rows(&self) -> Rows<'_> {
        Rows::all(&self.train, &self.splits.labels)
    }

    /// The validation images of known classes.
    pub(crate) fn validation_rows(&self) -> Option<Rows<'_>> {
        let samples = self.validation.as_ref()?;
        let (rows, labels) = self.splits.known_validation();
        (!rows.is_empty()).then_some(Rows {
            samples,
            rows,
            labels,
        })
    }

    /// Makes a model of what the loop learned.
    pub(crate) fn finish(
        self: &Arc<Self>,
        learned: Learned,
        runtime: &Runtime,
    ) -> Result<TrainedBranch> {
        let fitted = self.fitted_model(
            learned.network,
            &self.recipe,
            &self.training_rows(),
            runtime,
        );
        match fitted {
            Ok(model) => Ok(TrainedBranch {
                job: self.clone(),
                model,
                history: learned.history,
                diverged: learned.diverged,
            }),
            // If not even the last good weights give a model, the divergence is still the cause.
            Err(error) => Err(learned.diverged.unwrap_or(error)),
        }
    }

    /// For a method that is quick to repeat, its model of the training images and those that the
    /// run held out. These have then done their work, and a few more images still help.
    pub(super) fn model_of_all_images(&self, runtime: &Runtime) -> Result<Option<Model>> {
        let Method::Patches(store) = &self.method else {
            return Ok(None);
        };
        let splits = self.splits.without_holding_out()?;
        let Some(splits) = splits.filter(|all| all.train.len() <= store.capacity) else {
            return Ok(None);
        };
        let job = Self::load(
            &self.method,
            Arc::new(splits),
            &self.recipe.settings,
            Some(&self.preprocess),
            runtime,
        )?;
        let rows = job.training_rows();
        let weights = initial_state(&job.recipe, &rows)?.weights;
        let network = job.recipe.trained_network(weights.into_owned())?;
        job.fitted_model(network, &job.recipe, &rows, runtime)
            .map(Some)
    }

    /// An uncalibrated model, with its statistics and LDA fitted to `train`.
    pub(super) fn fitted_model(
        &self,
        network: Network,
        recipe: &Recipe,
        train: &Rows<'_>,
        runtime: &Runtime,
    ) -> Result<Model> {
        let stacks = self.facts.patch_scores > 0;
        let folds = stacks.then(|| patches::folds_of(&self.splits.train, recipe.seed));
        let Fitted {
            encoder,
            means,
            scatter,
            eigenvalues,
        } = fit(network, recipe, train, folds.as_deref(), runtime)?;
        let mut training_images = self.splits.fingerprints.clone();
        if let Some(earlier) = &self.splits.earlier {
            training_images.extend(&earlier.training_images);
        }
        training_images.sort_unstable();
        let branch = Branch {
            frozen: self.frozen.clone(),
            good_patches: None,
            preprocess: self.preprocess.clone(),
            encoder: Arc::new(encoder),
        };
        let mut model = Model {
            branches: vec![branch],
            classes: self.splits.train.classes().to_vec(),
            counts: self.splits.train.class_counts(),
            means,
            scatter,
            eigenvalues,
            calibration: Calibration::default(),
            training_images,
        };
        self.fit_features_space(&mut model, train)?;
        Ok(model)
    }
}

/// Tells the user what was chosen.
fn announce(recipe: &Recipe, monitor: &dyn Monitor) {
    if let Some(name) = recipe.settings.overruled_arch() {
        monitor.warn(format!(
            "the settings' [network] section is trained, and not {name:?}; delete the section to \
             train that"
        ));
    }
    for line in recipe.describe() {
        monitor.note(line);
    }
}
