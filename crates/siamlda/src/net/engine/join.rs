//! The nodes that store a map and have no weights: residual joins and 3×3 pooling.

use siamlda_kernels::Written;

use super::Engine;
use crate::net::{Network, NodeId};

impl Engine {
    pub(super) fn add_forward(&mut self, network: &Network, id: NodeId) {
        let inputs = &network.nodes[id].inputs;
        self.store.write(id, |store, maps| {
            let terms = [0, 1].map(|nth| store.output(network, &self.states, inputs[nth]));
            let sums = &mut self.sums;
            self.kernels.add(&terms, None, Written { maps, sums });
        });
        self.clock.lap(None, "joins");
    }

    pub(super) fn add_backward(&mut self, network: &Network, id: NodeId) {
        let gradient = self.gradients.maps.take(id);
        for &input in &network.nodes[id].inputs {
            let mut share = self.gradients.maps.buffer();
            let below = self.store.output(network, &self.states, input);
            let terms = [self.store.plain(&gradient.maps)];
            self.kernels.add(&terms, Some(below), share.written());
            self.deliver(network, input, share);
        }
        self.gradients.maps.release(gradient);
        self.clock.lap(None, "joins");
    }

    pub(super) fn max_pool_forward(&mut self, network: &Network, id: NodeId) {
        self.store.write(id, |store, maps| {
            let input = store.output(network, &self.states, network.nodes[id].inputs[0]);
            let sums = &mut self.sums;
            self.kernels.max_pool(input, Written { maps, sums });
        });
        self.clock.lap(None, "3×3 pooling");
    }

    pub(super) fn max_pool_backward(&mut self, network: &Network, id: NodeId) {
        let input = network.nodes[id].inputs[0];
        let gradient = self.gradients.maps.take(id);
        let mut share = self.gradients.maps.buffer();
        self.kernels.max_pool_backward(
            self.store.output(network, &self.states, input),
            self.store.plain(&gradient.maps),
            share.written(),
        );
        self.gradients.maps.release(gradient);
        self.deliver(network, input, share);
        self.clock.lap(None, "3×3 pooling");
    }
}
