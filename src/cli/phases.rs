//! A command's `phase` subcommands and its list of phases in `--help`, both made from the phases themselves.

use clap::{ArgMatches, Command};

use super::flags::Flag;
use crate::engine::Phase;

fn named<S>(phases: &[Phase<S>]) -> impl Iterator<Item = &Phase<S>> {
    phases.iter().filter(|phase| !phase.help.is_empty())
}

fn with_flags(command: Command, flags: &[Flag], group: Option<&str>) -> Command {
    command.args(flags.iter().filter(|flag| flag.is_taken_by(group)).map(Flag::arg))
}

/// Gives a command its flags, its `phase` subcommand and the list of its phases. `finish` adds whatever else
/// each runnable command takes.
pub fn attach<S>(
    command: Command,
    phases: &[Phase<S>],
    flags: &[Flag],
    example: &str,
    finish: fn(Command) -> Command,
) -> Command {
    let runnable = |name: &str, help: &str, group| {
        finish(with_flags(Command::new(name.to_owned()).about(help.to_owned()), flags, Some(group)))
    };
    let groups = named(phases).filter(|phase| !phase.name.contains('/')).map(|group| {
        let members =
            named(phases).filter_map(|phase| Some((phase.name.strip_prefix(&group.name)?.strip_prefix('/')?, phase)));
        let members: Vec<_> = members.map(|(name, phase)| runnable(name, &phase.help, &group.name)).collect();
        if members.is_empty() {
            return runnable(&group.name, &group.help, &group.name);
        }
        let all = runnable("all", "Run all of these phases", &group.name);
        super::group(&group.name, &group.help).subcommand(all).subcommands(members)
    });
    let phase = super::group("phase", "Run one phase").subcommands(groups);
    let line = |phase: &Phase<S>| {
        let name = phase.name.split_once('/').map_or(phase.name.clone(), |(_, member)| format!("  /{member}"));
        format!("  {name:31}{}\n", phase.help)
    };
    let listing = format!("Phases:\n{}\nExample:\n  {example}", named(phases).map(line).collect::<String>());
    finish(with_flags(command, flags, None)).subcommand(phase).args_conflicts_with_subcommands(true).after_help(listing)
}

/// The phase or group that was named, if any, and the flags that were given.
pub fn chosen(mut matches: &ArgMatches) -> (Option<String>, &ArgMatches) {
    let mut path = Vec::new();
    while let Some((name, below)) = matches.subcommand() {
        path.extend((name != "phase" && name != "all").then_some(name));
        matches = below;
    }
    ((!path.is_empty()).then(|| path.join("/")), matches)
}
