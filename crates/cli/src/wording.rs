//! The library's messages in the command line's words.

use clap::CommandFactory;

use crate::Cli;
use crate::terminal::printable;

/// Writes each option that the library names as a keyword argument as its flag: `` `img_size=` ``
/// becomes `--img-size`, `` `augment=none` `` becomes `--augment none`, and `` `force=True` ``
/// becomes `--force`. Control characters are spelled out, so the result is safe to print.
pub fn with_flags(message: &str) -> String {
    let mut written = String::new();
    let mut rest = message;
    while let Some((before, after)) = rest.split_once('`') {
        written += before;
        let quoted = after.split_once('`');
        match quoted.and_then(|(option, tail)| Some((as_flag(option)?, tail))) {
            Some((flag, tail)) => {
                written += &flag;
                rest = tail;
            }
            None => {
                written.push('`');
                rest = after;
            }
        }
    }
    printable(&(written + rest))
}

/// `None` unless some command has such a flag.
fn as_flag(option: &str) -> Option<String> {
    let (name, value) = option.split_once('=')?;
    let flag = name.replace('_', "-");
    let cli = Cli::command();
    let commands = cli.get_subcommands().chain([&cli]);
    let mut arguments = commands.flat_map(clap::Command::get_arguments);
    arguments.find(|argument| argument.get_long() == Some(&flag))?;
    Some(match value {
        "" | "True" => format!("--{flag}"),
        _ => format!("--{flag} {value}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_become_flags_and_other_text_stays() {
        let message = "a`b.png: raise `img_size=`, use `augment=none` or `force=True`";
        assert_eq!(
            with_flags(message),
            "a`b.png: raise --img-size, use --augment none or --force"
        );
        let unchanged = "unknown field `lr`; it began with `lr = 0.5` and `colour=red`";
        assert_eq!(with_flags(unchanged), unchanged);
    }
}
