//! Refuses a batch that cannot fit in memory, since the system would end the process without a word
//! of advice.

use std::fs;
use std::path::Path;

use sysinfo::{MemoryRefreshKind, System};

use super::Recipe;
use crate::Result;
use crate::base::error::ensure;
use crate::net::{Network, Runtime};

const GIGABYTE: f64 = (1_u64 << 30) as f64;

pub(super) fn check(recipe: &Recipe, runtime: &Runtime) -> Result<()> {
    let device = runtime.device().map(|device| device.info());
    let own_memory = device.and_then(|device| Some((device.memory?, &device.name)));
    let (installed, owner) = match (own_memory, installed_bytes()) {
        (Some((bytes, name)), _) => (bytes, format!("the {name}")),
        (None, Some(bytes)) => (bytes, "this machine or job".into()),
        (None, None) => return Ok(()),
    };
    let processes = device.map_or(1, |device| device.processes);
    let images = recipe.batch_size().div_ceil(processes);
    let [height, width, _] = recipe.network.input;
    let is_bf16 = device.map_or(runtime.backend().is_bf16(), |device| device.is_bf16);
    let bytes_in_a_value = if is_bf16 { 2 } else { 4 };
    let needed = images as f64 * bytes_for_an_image(&recipe.network, bytes_in_a_value);
    ensure!(
        needed <= installed as f64,
        OutOfMemory: "a batch of {images} images of {height}×{width} needs at least {:.1} GB of memory, and \
         {owner} has {:.1}; lower `img_size=` or `batch_size=`",
        needed / GIGABYTE,
        installed as f64 / GIGABYTE
    );
    Ok(())
}

/// The machine's memory, or the share of it that a container or a cluster's job may use.
fn installed_bytes() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let total = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_limit(&memberships, Path::new("/sys/fs/cgroup"));
    Some(total.min(limit.unwrap_or(total)))
}

/// The lowest limit of a process's control group and of those above it. Slurm and systemd set it on
/// the job, some levels above the process. `sysinfo` reads only the root's.
///
/// `memberships` has lines of `id:controllers:group`, and version 2 names no controllers.
fn cgroup_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            continue;
        };
        let (root, file) = if controllers.is_empty() {
            (mount.to_path_buf(), "memory.max")
        } else if controllers.split(',').any(|name| name == "memory") {
            (mount.join("memory"), "memory.limit_in_bytes")
        } else {
            continue;
        };
        for level in Path::new(group.trim_start_matches('/')).ancestors() {
            // A level without a limit has no such file, or the word `max` in it.
            let text = fs::read_to_string(root.join(level).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>().ok());
        }
    }
    limits.into_iter().min()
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
    fn the_lowest_limit_above_the_process_counts_in_both_versions_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slurm/memory.max", "9000\n"),
            ("slurm/job_7/memory.max", "4000\n"),
            ("slurm/job_7/step_0/memory.max", "max\n"),
            ("slurm/job_8/memory.max", "10\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/slurm/job_7/memory.limit_in_bytes", "3000\n"),
        ] {
            crate::base::files::write(&mount.path().join(file), limit).unwrap();
        }
        let limit = |memberships| cgroup_limit(memberships, mount.path());
        assert_eq!(limit("0::/slurm/job_7/step_0/task_0\n"), Some(4000));
        assert_eq!(
            limit("5:cpu:/x\n4:memory:/slurm/job_7/step_0\n"),
            Some(3000)
        );
        assert_eq!(limit("0::/\n"), None);
    }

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
