//! The two forms of help. `-h` has the flags that most users need. `--help` starts with those, and
//! goes on to the others and to the details in the text files beside this one.

use clap::{Arg, Command};

/// Of the flags that several commands share, these go with a command's own.
const USUAL: [&str; 5] = ["backbone", "img_size", "time", "seed", "group"];
/// Of a command's own flags, few users need these.
const RARE: [&str; 5] = ["val", "unknown_space", "prior", "passes", "max_queries"];

pub(crate) fn arrange(command: Command) -> Command {
    let details = match command.get_name() {
        "audit" => Some(include_str!("audit.txt")),
        "bench" => Some(include_str!("bench.txt")),
        "calibrate" => Some(include_str!("calibrate.txt")),
        "check" => Some(include_str!("check.txt")),
        "cv" => Some(include_str!("cv.txt")),
        "enroll" => Some(include_str!("enroll.txt")),
        "explain" => Some(include_str!("explain.txt")),
        "predict" => Some(include_str!("predict.txt")),
        "report" => Some(include_str!("report.txt")),
        "sweep" => Some(include_str!("sweep.txt")),
        "train" => Some(include_str!("train.txt")),
        _ => None,
    };
    let needed = match command.get_name() {
        "bench" => Some("arch"),
        "sweep" => Some("preset"),
        _ => None,
    };
    let command = command.mut_args(|flag| place(flag, needed));
    match details {
        Some(details) => command.after_long_help(details.trim_end()),
        None => command,
    }
}

/// `needed` is a shared flag that this command can hardly do without.
fn place(flag: Arg, needed: Option<&str>) -> Arg {
    let name = flag.get_id().as_str();
    if USUAL.contains(&name) || needed == Some(name) {
        flag.help_heading(None)
    } else if RARE.contains(&name) {
        flag.help_heading("Less often needed").hide_short_help(true)
    } else {
        let is_shared = flag.get_help_heading().is_some();
        flag.hide_short_help(is_shared)
    }
}
