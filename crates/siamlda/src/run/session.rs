//! A run of one network, taken step by step, for a learner that several processes share.

use serde::Serialize;

use super::execution::Loaded;
use super::folder::Kind;
use super::request::Started;
use super::training::{Finished, deliver};
use super::{Trained, Training};
use crate::base::error::ensure;
use crate::net::{Batch, Blueprint, Learner, Runtime, Share, State};
use crate::stats::loss::LossValue;
use crate::train::{Batches, Learned, Plan, Settings, loss_of_step};
use crate::{Error, Result};

/// One process's part in a run: [`Self::restore`], then [`Self::train`], then [`Self::finish`].
///
/// Of several processes, one leads. The others only take steps, and touch no file.
pub struct Session {
    started: Started,
    plan: Plan,
    loaded: Loaded,
    leads: bool,
    learned: Option<Learned>,
}

/// What a learner is built from, and what a process needs in order to follow the leader.
#[derive(Serialize)]
pub struct Briefing<'a> {
    #[serde(flatten)]
    blueprint: Blueprint<'a>,
    /// Every setting, resolved, as TOML.
    settings: String,
    /// A hash of the training images and their labels.
    data: u64,
    first_step: usize,
}

impl Session {
    /// Claims the folder, loads the data, and records the settings and the split.
    pub fn lead(training: &Training, runtime: &Runtime) -> Result<Self> {
        Self::begin(training, training.request.start(Kind::RUN)?, runtime)
    }

    /// Loads the data as the leader did. The arguments are those fields of its [`Briefing`].
    pub fn follow(
        training: &Training,
        settings: &str,
        data: u64,
        first_step: usize,
        runtime: &Runtime,
    ) -> Result<Self> {
        let started = Started {
            folder: None,
            settings: Settings::from_toml(settings)?,
            deadline: None,
        };
        let mut session = Self::begin(training, started, runtime)?;
        ensure!(
            session.plan.splits.fingerprint() == data,
            Data: "this process has other images or labels than the first; give all the same"
        );
        session.leads = false;
        session.loaded.progress.step = first_step;
        Ok(session)
    }

    fn begin(training: &Training, started: Started, runtime: &Runtime) -> Result<Self> {
        ensure!(
            started.settings.good.is_none(),
            Setting: "this trains one network; leave `good=` out, and give it to `calibrate`"
        );
        let screened = training.screened(&started, runtime.monitor())?;
        let splits = training.splits(&screened, &started, runtime.monitor())?;
        let plan = Plan::of_one_network(started.settings.clone(), splits, runtime)?;
        Ok(Self {
            loaded: started.execution(&plan).prepare(&[], runtime)?,
            started,
            plan,
            leads: true,
            learned: None,
        })
    }

    /// The state to start from: the checkpoint's, or that of a new run.
    pub fn restore(&mut self, runtime: &Runtime) -> Result<State<'static>> {
        self.loaded.restore(runtime)
    }

    /// It must follow [`Self::restore`], which finds the first step.
    pub fn plan(&self) -> Briefing<'_> {
        let recipe = &self.loaded.job.recipe;
        Briefing {
            blueprint: recipe.blueprint(),
            settings: recipe.settings.to_record(),
            data: self.plan.splits.fingerprint(),
            first_step: self.loaded.progress.step,
        }
    }

    /// Takes the remaining steps. A divergence is reported by [`Self::finish`], which first keeps
    /// the last good weights.
    pub fn train(&mut self, learner: &mut dyn Learner, runtime: &Runtime) -> Result<()> {
        let execution = self.started.execution(&self.plan);
        let learned = execution.train(&self.loaded, learner, self.leads, runtime);
        self.learned = Some(self.started.explain(learned)?);
        Ok(())
    }

    /// Fits, calibrates and scores the model, and completes the run folder.
    pub fn finish(&mut self, runtime: &Runtime) -> Result<Trained> {
        let learned = self.learned.take();
        let learned = learned.ok_or_else(|| Error::invalid("nothing was trained"))?;
        let execution = self.started.execution(&self.plan);
        let trained = self.loaded.job.finish(learned, runtime).and_then(|branch| {
            let executed = execution.conclude(vec![branch], runtime)?;
            let finished = Finished::of(executed, execution.folder.is_some(), runtime)?;
            deliver(finished, execution.folder, runtime)
        });
        let trained = self.started.explain(trained);
        // The folder is free again, though Python may keep the session.
        self.started.folder = None;
        trained
    }

    /// The height, width and channels of a batch's images.
    pub fn input(&self) -> [usize; 3] {
        self.loaded.job.recipe.network.input
    }

    /// One step's batch, for checking a learner outside the loop.
    pub fn batch(&self, step: usize, share: Share) -> Result<Batch> {
        let Share { rank, world } = share;
        ensure!(rank < world, "there is no process {rank} among {world}");
        let rows = self.loaded.job.training_rows();
        Batches::new(&self.loaded.job.recipe, &rows.labels, step, share)
            .advance(&rows)
            .cloned()
    }

    /// The loss of one step's outputs, for checking a learner outside the loop.
    pub fn loss(&self, step: usize, outputs: Vec<f64>, labels: &[usize]) -> Result<LossValue> {
        loss_of_step(&self.loaded.job.recipe, step, outputs, labels)
    }
}
