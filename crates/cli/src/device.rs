//! The flag `--device`, which the commands that train share.

use std::sync::Arc;

use anyhow::{Result, bail};
use clap::builder::PossibleValue;
use clap::{Arg, ArgMatches, Command};
use siamlda::external::Device;
use siamlda::{Precision, Runtime};

const FLAG: &str = "device";
const COMMANDS_THAT_TRAIN: [&str; 3] = ["train", "sweep", "cv"];
const OWN_KERNELS: &str = "cpu";
const ANY_GPU: &str = "auto";

/// Opens a device by its name, with a number of threads. `None` means that `auto` found no GPU.
pub type OpenDevice<'a> = &'a dyn Fn(&str, Precision, usize) -> Result<Option<Arc<dyn Device>>>;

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

/// `runtime` with the device of this name.
pub(crate) fn attach(
    runtime: Runtime,
    name: &str,
    open: Option<OpenDevice<'_>>,
) -> Result<Runtime> {
    let device = match open {
        Some(open) => open(name, runtime.precision(), runtime.threads())?,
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
        crate::terminal::say(&format!("device: cpu, since {reason}"));
        return Ok(runtime);
    };
    let info = device.info();
    let precision = if info.is_bf16 { "bf16" } else { "f32" };
    crate::terminal::say(&format!(
        "device: {} through PyTorch, {precision}",
        info.name
    ));
    Ok(runtime.with_device(device))
}
