//! The flags that say how to train, shared by the commands that do. The library lists them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Args, Command, FromArgMatches, value_parser};
use siamlda::{SettingFlag, Settings};

use crate::terminal::say;

const HEADING: &str = "Recipe (what is not given is chosen from the data)";

pub(super) struct RecipeFlags {
    /// From the flags and `--set`.
    given: Settings,
    config: Option<PathBuf>,
}

impl RecipeFlags {
    pub(super) fn config(&self) -> Option<&PathBuf> {
        self.config.as_ref()
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let Some(path) = &self.config else {
            return Ok(self.given.clone());
        };
        let from_file = Settings::read(path)?;
        if from_file == Settings::default() {
            say(&format!("warning: {}: has no settings", path.display()));
        }
        Ok(self.given.clone().or(&from_file))
    }
}

impl Args for RecipeFlags {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("Settings in TOML, such as a run's config.toml; flags beat it");
        let set = Arg::new("set")
            .long("set")
            .value_name("KEY=VALUE")
            .value_parser(one_setting)
            .action(ArgAction::Append)
            .help(help_of_set());
        let flags = Settings::flags()
            .into_iter()
            .map(argument)
            .chain([config, set]);
        command
            .args(flags.map(|flag| flag.help_heading(HEADING)))
            .group(ArgGroup::new("length").args(["epochs", "time"]))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RecipeFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = Settings::flags();
        let flags = flags
            .iter()
            .filter_map(|flag| matches.get_one::<Settings>(flag.key));
        // A flag beats `--set`, and a later `--set` an earlier one.
        let sets = matches
            .get_many::<Settings>("set")
            .unwrap_or_default()
            .rev();
        Ok(Self {
            given: flags.chain(sets).fold(Settings::default(), Settings::or),
            config: matches.get_one("config").cloned(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn help_of_set() -> String {
    let flags = Settings::flags();
    let mut help = String::from(
        "Any key of config.toml; may be repeated. A flag's key has _ for -. The other keys are:\n",
    );
    for (key, meaning) in Settings::MEANINGS {
        if flags.iter().all(|flag| flag.key != *key) {
            help += &format!("\n{key}:{meaning}");
        }
    }
    help
}

fn argument(flag: SettingFlag) -> Arg {
    let help = match flag.choices {
        [] => flag.help.trim_end_matches('.').to_string(),
        choices => format!("{} One of {}", flag.help, choices.join(", ")),
    };
    // clap wants names that live as long as the program.
    let long: &'static str = flag.key.replace('_', "-").leak();
    let argument = Arg::new(flag.key)
        .long(long)
        .value_parser(flag.parse)
        .help(help);
    match flag.value_name {
        "" => argument
            .action(ArgAction::Set)
            .num_args(0)
            .default_missing_value("true"),
        name => argument.value_name(name).allow_negative_numbers(true),
    }
}

fn one_setting(text: &str) -> Result<Settings> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    let mut settings = Settings::default();
    settings.set(key.trim(), value.trim())?;
    Ok(settings)
}
