//! The flag `--device`, which the commands that train share.

use std::sync::Arc;

use anyhow::{Result, bail};
use clap::builder::PossibleValue;
use clap::{Arg, ArgMatches, Command};
use siamlda::external::Device;
use siamlda::{Precision, Runtime};

use crate::options::Compute;
use crate::terminal::say;

const FLAG: &str = "device";
const COMMANDS_THAT_TRAIN: [&str; 3] = ["train", "sweep", "cv"];
const OWN_KERNELS: &str = "cpu";
const ANY_GPU: &str = "auto";

/// Opens a device by its name, with a number of threads. It finds none if `auto` sees no GPU.
pub type OpenDevice<'a> =
    &'a dyn Fn(&str, Precision, Option<usize>) -> Result<Option<Arc<dyn Device>>>;

/// Gives a subcommand the flag, if it trains.
pub(crate) fn add_flag(command: Command) -> Command {
    if !COMMANDS_THAT_TRAIN.contains(&command.get_name()) {
        return command;
    }
    let names = [ANY_GPU, OWN_KERNELS, "cuda", "mps"].map(PossibleValue::new);
    // PyTorch on the CPU, which tests the way to a GPU where there is none.
    let for_tests = PossibleValue::new("torch-cpu").hide(true);
    command.arg(
        Arg::new(FLAG)
            .long(FLAG)
            .value_name("NAME")
            .value_parser([&names[..], &[for_tests]].concat())
            .default_value(OWN_KERNELS)
            .help_heading("Computing")
            .help("Where networks run; a GPU needs the Python package and PyTorch"),
    )
}

/// The device that the command line names, unless that is our own kernels.
pub(crate) fn requested(matches: &ArgMatches) -> Option<&str> {
    let (_, flags) = matches.subcommand()?;
    let name: &String = flags.try_get_one(FLAG).ok()??;
    (name != OWN_KERNELS).then_some(name)
}

/// A runtime with the device of this name.
pub(crate) fn runtime(
    compute: &Compute,
    name: &str,
    open: Option<OpenDevice<'_>>,
) -> Result<Runtime> {
    let device = match open {
        Some(open) => open(name, compute.precision, compute.threads())?,
        None if name == ANY_GPU => None,
        None => bail!(
            "this binary runs on CPUs only; for --device {name}, install the Python package with \
             PyTorch (`pip install \".[torch]\"` in the repository) and use its `siamlda` command"
        ),
    };
    let Some(device) = device else {
        let reason = match open {
            Some(_) => "PyTorch is missing or sees no GPU",
            None => "a GPU needs the Python package's `siamlda` command",
        };
        say(&format!("device: cpu, since {reason}"));
        return compute.runtime();
    };
    let info = device.info();
    let precision = if info.is_bf16 { "bf16" } else { "f32" };
    say(&format!(
        "device: {} through PyTorch, {precision}",
        info.name
    ));
    let mut host = *compute;
    // A device can have bf16 though its host has none.
    if host.precision == Precision::Bf16 {
        host.precision = Precision::Auto;
    }
    Ok(host.runtime()?.with_device(device))
}
