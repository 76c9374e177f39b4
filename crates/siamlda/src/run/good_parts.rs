//! A run with a good class: which images are good, and the model that compares parts with them.

use std::time::Instant;

use super::Trained;
use super::folder::SPLIT;
use super::outputs::{Account, record_of_good_parts};
use super::request::Started;
use super::split_file;
use super::training::{Finished, deliver};
use crate::base::error::ensure;
use crate::base::lists::counts;
use crate::base::names::{counted, examples};
use crate::data::{Dataset, FEWEST_GOOD_IMAGES, Split};
use crate::model::{Enrollment, Model, TOO_FEW_FOR_UNKNOWNS};
use crate::net::Runtime;
use crate::report::{Oddest, training_sample};
use crate::score::{self, Described};
use crate::train::{GoodParts, NONE, Plan, Screened, Settings, Splits};
use crate::{Event, Monitor, Result};

/// More near-duplicates than this, and than a tenth of the good images, are not of one part.
const MOST_SHOTS: usize = 10;
/// A classifier of fewer defects would reject good parts for no reason that held-out images could
/// check. So few are enrolled into the model of good parts.
const FEWEST_DEFECTS_TO_TRAIN_ON: usize = 20;

/// With a `good` class, images without a label are of that class if no training image has one, and
/// are otherwise left out.
pub(super) fn labelled(
    data: &Dataset,
    good: Option<&str>,
    monitor: &dyn Monitor,
) -> Result<Dataset> {
    let known = Vec::from_iter((0..data.len()).filter(|&row| data.label(row).is_some()));
    let Some(good) = good.filter(|_| known.len() < data.len()) else {
        return Ok(data.clone());
    };
    let trains = |row: usize| matches!(data.split_of(row), None | Some(Split::Train));
    if known.iter().any(|&row| trains(row)) {
        let others = counted(data.len() - known.len(), "image");
        monitor.warn(format!("left out {others} without a label"));
        return Ok(data.subset(&known));
    }
    // A test image without a label may be anything.
    let is_kept = |&row: &usize| trains(row) || data.label(row).is_some();
    let data = data.subset(&Vec::from_iter((0..data.len()).filter(is_kept)));
    let name = |row| data.class_name(row).unwrap_or(good);
    data.clone()
        .with_labels(&Vec::from_iter((0..data.len()).map(name)))
}

/// The training images of a run whose model will have good patches.
pub(super) struct Parts {
    good: Dataset,
    defective: Dataset,
    /// With the good class.
    settings: Settings,
}

impl Parts {
    /// `None` without a good class, or if no pretrained network is to read these images.
    pub(super) fn of(
        screened: &Screened,
        given: &Settings,
        monitor: &dyn Monitor,
    ) -> Result<Option<Self>> {
        let rows = screened.training_rows();
        let train = screened.data.subset(&rows);
        let name = match (&given.good, train.classes()) {
            (Some(name), _) | (None, [name]) => name,
            _ => return Ok(None),
        };
        if (0..train.len()).any(|row| train.label(row).is_none()) {
            return Ok(None);
        }
        let labels = train.labels_in(std::slice::from_ref(name));
        let (good, defective): (Vec<usize>, Vec<usize>) =
            (0..train.len()).partition(|&row| labels[row].is_some());
        ensure!(
            !good.is_empty(),
            Setting: "`good=`: no training image is {name:?}; the classes are {}",
            examples(train.classes())
        );
        let profile = screened.profile;
        let is_worth_it = profile.are_photographs || defective.is_empty();
        if !is_worth_it || !profile.are_grey_or_colour || given.backbone.as_deref() == Some(NONE) {
            return Ok(None);
        }
        ensure!(
            good.len() >= FEWEST_GOOD_IMAGES,
            Data: "{}: learning what {name:?} looks like takes {FEWEST_GOOD_IMAGES} images, and \
             there are {}",
            train.origin(),
            good.len()
        );
        // Under a fixed camera, many different parts may pass for shots of one.
        let most_shots = (good.len() / 10).max(MOST_SHOTS).min(good.len() / 2);
        let sizes = counts(train.subset(&good).group_numbers());
        let are_alike = sizes.values().any(|&size| size > most_shots);
        let as_given = screened.as_given.subset(&rows);
        if are_alike && as_given.group_numbers() != train.group_numbers() {
            monitor.note(
                "so many good images look alike that they are taken for different parts after all; \
                 if they are not, name the parts with `group=`",
            );
        }
        let grouped = if are_alike { &as_given } else { &train };
        let mut settings = given.clone();
        settings.good = Some(name.clone());
        Ok(Some(Self {
            good: grouped.subset(&good),
            defective: train.subset(&defective),
            settings,
        }))
    }

    pub(super) fn run(
        &self,
        screened: &Screened,
        splits: impl FnOnce() -> Result<Splits>,
        started: &Started,
        runtime: &Runtime,
    ) -> Result<Trained> {
        let mut given = self.settings.clone();
        given.backbone.take_if(|_| self.settings.asks_for_auto());
        let own = given.for_good_parts(&screened.profile);
        let finished = match given.first_not_in(&own) {
            None if self.defective.len() < FEWEST_DEFECTS_TO_TRAIN_ON => {
                self.alone(screened, own, started, runtime)?
            }
            other => {
                ensure!(
                    !self.defective.is_empty(),
                    Setting: "good parts alone train no network, so leave out {}",
                    other.unwrap_or_default()
                );
                self.beside_a_classifier(splits()?, started, runtime)?
            }
        };
        deliver(finished, started.folder.as_ref(), runtime)
    }

    fn alone(
        &self,
        screened: &Screened,
        settings: Settings,
        started: &Started,
        runtime: &Runtime,
    ) -> Result<Finished> {
        let start = Instant::now();
        let splits = Splits::whole(screened).framed(settings.img_size.as_slice())?;
        let splits = splits.framed_like(&splits.train.stretched()?)?;
        let [_, validation, test] = splits.counts();
        runtime.monitor().note(format!(
            "data: {}; {} good and {} defective images to train, {validation} to validate, {test} \
             to test",
            splits.train.origin(),
            self.good.len(),
            self.defective.len()
        ));
        let learnt = self.learn(&splits, &settings, runtime)?;
        let mut model = learnt.model.clone();
        if !self.defective.is_empty() {
            model = model.enroll(&self.defective, Enrollment::New, runtime)?;
        }
        if let Some(folder) = &started.folder {
            folder.begin(&settings, None)?;
            split_file::write(&folder.work.join(SPLIT), &splits, None)?;
        }

        let (images, descriptors) = (&learnt.images, &learnt.descriptors);
        let mut scores = score::evaluate_described(&learnt.model, images, descriptors)?;
        let folds = learnt.folds;
        scores.metrics.method = Some(format!("the good training images, in {folds} folds"));
        let sample = training_sample(&scores.labels);
        let verdicts = sample.iter().map(|&row| scores.outputs.verdicts[row]);
        let described = Described {
            descriptors: descriptors.pick(&sample),
            verdicts: verdicts.collect(),
        };
        let validation = match &splits.validation {
            Some(data) => (data.clone(), score::evaluate_all(&model, data, runtime)?),
            None => (images.clone(), scores),
        };
        Ok(Finished {
            model,
            training_seconds: start.elapsed().as_secs_f64(),
            validation: Some(validation),
            history: Vec::new(),
            account: Account {
                records: vec![record_of_good_parts(&settings)],
                references: Some((images.subset(&sample), described)),
                oddest: Some(oddest(&learnt)),
                could_try_more: false,
                splits,
            },
            settings,
        })
    }

    /// The usual run, whose model gets one more branch.
    fn beside_a_classifier(
        &self,
        splits: Splits,
        started: &Started,
        runtime: &Runtime,
    ) -> Result<Finished> {
        let mut given = self.settings.clone();
        // That is the classifier's.
        given.backbone = None;
        let own = given.for_good_parts(&splits.profile);
        let splits = splits.framed(own.img_size.as_slice())?;
        let plan = Plan::new(started.settings.clone(), splits, runtime)?;
        let learnt = self.learn(&plan.splits, &own, runtime)?;
        // The good patches find the unknowns, so the classifier needs no threshold for them.
        let for_classifier = runtime.with_relay(|event, outer| match event {
            Event::Warning(text) if text.starts_with(TOO_FEW_FOR_UNKNOWNS) => {}
            other => outer.event(other),
        });
        let executed = started.execution(&plan).run(&for_classifier)?;
        let mut finished = Finished::of(executed, false, runtime)?;
        finished.model = Model::with_good_patches_of(&finished.model, &learnt.model)?;
        finished.account.records.push(record_of_good_parts(&own));
        finished.account.oddest = Some(oddest(&learnt));
        Ok(finished)
    }

    fn learn(&self, splits: &Splits, settings: &Settings, runtime: &Runtime) -> Result<GoodParts> {
        let method = record_of_good_parts(settings).method;
        runtime.monitor().note(format!("plan: {method}"));
        GoodParts::learn(self.good.framed_like(&splits.train)?, settings, runtime)
    }
}

fn oddest(learnt: &GoodParts) -> Oddest {
    let rows = &learnt.oddest_first[..learnt.oddest_maps.len()];
    Oddest {
        images: learnt.images.subset(rows),
        maps: learnt.oddest_maps.clone(),
    }
}
