//! Refuses a batch that cannot fit in memory, since the system would end the process without a word
//! of advice.

use siamlda_kernels::Backend;
use sysinfo::{MemoryRefreshKind, System};

use super::settings::Recipe;
use crate::Result;
use crate::base::error::ensure;
use crate::net::Network;

const GIGABYTE: f64 = (1_u64 << 30) as f64;

pub(super) fn check(recipe: &Recipe, backend: Backend) -> Result<()> {
    let Some(installed) = installed_bytes() else {
        return Ok(());
    };
    let images = recipe.batch_size();
    let [height, width, _] = recipe.network.input;
    let bytes_in_a_value = if backend.is_bf16() { 2 } else { 4 };
    let needed = images as f64 * bytes_for_an_image(&recipe.network, bytes_in_a_value);
    ensure!(
        needed <= installed,
        "a batch of {images} images of {height}×{width} needs at least {:.1} GB of memory, and \
         this machine has {:.1}; lower `img_size=` or `batch_size=`",
        needed / GIGABYTE,
        installed / GIGABYTE
    );
    Ok(())
}

/// The machine's memory, or its container's share of that.
fn installed_bytes() -> Option<f64> {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let total = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    Some(
        system
            .cgroup_limits()
            .map_or(total, |limits| limits.total_memory) as f64,
    )
}

/// A lower bound for a training step: the pixels before and after augmentation, every stored
/// feature map, and the gradients of the two neighbouring maps that are largest together.
fn bytes_for_an_image(network: &Network, bytes_in_a_value: usize) -> f64 {
    let mut maps = 0.0;
    let mut gradients = 0.0_f64;
    let mut previous = 0.0;
    for node in network.nodes.iter().filter(|node| node.stores_a_map()) {
        let values = node.len() as f64;
        maps += values;
        gradients = gradients.max(previous + values);
        previous = values;
    }
    let pixels = (2 * size_of::<f32>()) as f64 * network.input_len() as f64;
    pixels + (maps + gradients) * bytes_in_a_value as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Architecture;

    #[test]
    fn an_image_costs_its_pixels_its_maps_and_two_gradients() {
        let (architecture, input) = Architecture::paper("mnist").unwrap();
        let network = Network::plan(architecture, input, 9).unwrap();
        let maps = 2 * (28 * 28 * 32 + 14 * 14 * 64 + 7 * 7 * 128);
        let expected =
            |value_bytes: usize| (8 * 28 * 28 + (maps + 2 * 28 * 28 * 32) * value_bytes) as f64;
        assert_eq!(
            [2, 4].map(|value_bytes| bytes_for_an_image(&network, value_bytes)),
            [2, 4].map(expected)
        );
    }
}
