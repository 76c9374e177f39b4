//! Timing the parts of a training step, for `bench`.

use std::time::{Duration, Instant};

use crate::net::NodeId;

/// The total time of one part.
pub(crate) struct Lap {
    /// The convolution that it belongs to, if any.
    pub node: Option<NodeId>,
    pub part: &'static str,
    pub time: Duration,
}

/// It does nothing until it is started.
#[derive(Default)]
pub(crate) struct Clock {
    last: Option<Instant>,
    /// In the order in which they first ran.
    pub laps: Vec<Lap>,
}

impl Clock {
    pub(crate) fn start(&mut self) {
        self.last = Some(Instant::now());
        self.laps.clear();
    }

    /// Adds the time since the last call to this part.
    pub(crate) fn lap(&mut self, node: Option<NodeId>, part: &'static str) {
        let Some(last) = self.last else { return };
        let now = Instant::now();
        self.last = Some(now);
        let time = now - last;
        match self
            .laps
            .iter_mut()
            .find(|lap| lap.node == node && lap.part == part)
        {
            Some(lap) => lap.time += time,
            None => self.laps.push(Lap { node, part, time }),
        }
    }
}
