//! The command line of siamlda, as a function, so that the binary and the Python package share it.
//! Internal: no stable interface.

mod commands;
mod device;
mod help;
mod options;
mod terminal;
mod wording;

use std::ffi::OsString;
use std::io;
use std::panic::{self, AssertUnwindSafe};

use clap::{Args, CommandFactory, FromArgMatches, Parser};
use siamlda::ErrorKind;

use crate::commands::Command;
pub use crate::commands::train::Train;
use crate::device::OpenDevice;
use crate::options::Compute;
pub use crate::terminal::printable;
pub use crate::wording::with_flags;

/// Learns a tiny image descriptor from labelled images, then classifies, searches, compares and
/// spots unknowns.
#[derive(Parser)]
#[command(
    name = "siamlda",
    bin_name = "siamlda",
    version,
    mut_subcommands = |command| help::arrange(device::add_flag(command)),
    after_help = "Start with: siamlda train demo"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    compute: Compute,
}

/// Runs the command in `arguments`, which start with the program's name, and returns the exit
/// status. Without `open_device` there is only the CPU.
pub fn run(
    arguments: impl IntoIterator<Item = OsString>,
    open_device: Option<OpenDevice<'_>>,
) -> u8 {
    let matches = Cli::command().try_get_matches_from(arguments);
    let parsed = matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (cli, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    // The library catches the panics of decoders and turns them into errors, so only an uncaught
    // one is shown.
    panic::set_hook(Box::new(|_| {}));
    let work = || {
        let runtime = match device::requested(&matches) {
            Some(name) => device::runtime(&cli.compute, name, open_device)?,
            None => cli.compute.runtime()?,
        };
        runtime.install(|| cli.command.run(&runtime))
    };
    let error = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|cause| {
        let cause = cause
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(cause.downcast_ref::<&str>().copied());
        Err(anyhow::anyhow!(
            "a bug in siamlda stopped the command ({}); please report it",
            cause.unwrap_or("unknown")
        ))
    });
    let Err(error) = error else { return 0 };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return 0;
    }
    terminal::say(&format!("error: {}", explain(&error)));
    if error
        .downcast_ref::<siamlda::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::Interrupted)
    {
        130
    } else {
        1
    }
}

/// The chain of causes, up to the first error of the library, whose message already includes its
/// own cause.
pub fn explain(error: &anyhow::Error) -> String {
    let mut messages = Vec::new();
    for cause in error.chain() {
        messages.push(cause.to_string());
        if cause.is::<siamlda::Error>() {
            break;
        }
    }
    with_flags(&messages.join(": "))
}

/// Parses the flags of `siamlda train` for a program of another `name`, which also shows
/// `more_help`. The error is the text to show and the exit status, which is 0 for help.
pub fn parse_train(
    name: &'static str,
    more_help: String,
    arguments: Vec<OsString>,
) -> Result<Train, (String, i32)> {
    let command = clap::Command::new(name)
        .no_binary_name(true)
        .after_help(more_help);
    let matches = Train::augment_args(command).try_get_matches_from(arguments);
    let train = matches.and_then(|matches| Train::from_arg_matches(&matches));
    train.map_err(|usage| (usage.to_string(), usage.exit_code()))
}
