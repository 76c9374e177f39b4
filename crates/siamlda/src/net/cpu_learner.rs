//! The learner that runs on our own kernels.

use std::borrow::Cow;

use super::optimizer::{Optimizer, UpdateRule};
use super::{Batch, Engine, Learner, Mode, Network, State};
use crate::Result;
use crate::base::rng::Rng;

pub(crate) struct CpuLearner {
    pub network: Network,
    pub engine: Engine,
    /// Laid out like the weights.
    pub gradient: Vec<f32>,
    optimizer: Optimizer,
    dropout_streams: Rng,
}

impl CpuLearner {
    pub(crate) fn new(
        network: &Network,
        rule: &UpdateRule,
        seed: u64,
        state: State<'_>,
        engine: Engine,
    ) -> Result<Self> {
        let State {
            weights,
            momentum,
            squares,
            average,
        } = state;
        Ok(Self {
            network: network.with_weights(weights.into_owned())?,
            optimizer: Optimizer::new(
                rule,
                engine.backend,
                momentum.into(),
                squares.into(),
                average.into(),
            ),
            engine,
            gradient: vec![0.0; network.weight_count()],
            dropout_streams: Rng::new(seed, "dropout"),
        })
    }
}

impl Learner for CpuLearner {
    fn forward(&mut self, step: usize, batch: &Batch) -> Result<(Vec<f64>, Vec<usize>)> {
        self.engine.load(&self.network);
        let mode = Mode::Train(self.dropout_streams.at(step));
        let outputs = self.engine.forward(&self.network, &batch.pixels, &mode);
        let outputs = outputs.iter().map(|&value| f64::from(value)).collect();
        Ok((outputs, batch.labels.clone()))
    }

    fn backward(&mut self, batch: &Batch, output_gradient: &[f64]) -> Result<()> {
        self.engine.clock.lap(None, "loss");
        self.engine.backward(
            &self.network,
            &batch.pixels,
            output_gradient,
            &mut self.gradient,
        );
        Ok(())
    }

    fn update(&mut self, step: usize, schedule: f64) -> Result<()> {
        self.optimizer
            .step(step, schedule, &mut self.network, &mut self.gradient)?;
        self.engine.clock.lap(None, "optimiser");
        Ok(())
    }

    fn weights(&mut self) -> Result<Cow<'_, [f32]>> {
        Ok(Cow::Borrowed(&self.network.weights))
    }

    fn state(&mut self) -> Result<State<'_>> {
        Ok(State {
            weights: Cow::Borrowed(&self.network.weights),
            momentum: Cow::Borrowed(&self.optimizer.momentum),
            squares: Cow::Borrowed(&self.optimizer.squares),
            average: Cow::Borrowed(&self.optimizer.average),
        })
    }

    fn engine(&mut self) -> Option<&mut Engine> {
        Some(&mut self.engine)
    }
}
