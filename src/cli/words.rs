//! Lets flags come before the command that they belong to, as kubeadm does and its callers rely on.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Whether a flag such as `--config` or `-o`, wherever it is defined, takes the next word as its value.
fn takes_next_word(command: &Command, flag: &str) -> bool {
    let is_it = |arg: &&Arg| match flag.strip_prefix("--") {
        Some(long) => arg.get_long() == Some(long),
        None => arg.get_short().is_some_and(|short| flag == format!("-{short}")),
    };
    command.get_arguments().filter(is_it).any(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set())
        || command.get_subcommands().any(|below| takes_next_word(below, flag))
}

/// The same words, with the names of commands moved to the front.
pub fn commands_first(root: &Command, words: Vec<OsString>) -> Vec<OsString> {
    let (mut words, mut command) = (words.into_iter(), root);
    let (mut front, mut rest) = (Vec::from_iter(words.next()), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        if let Some(below) = command.find_subcommand(&word) {
            command = below;
            front.push(word);
            continue;
        }
        rest.push(word);
        if text == "--" || !text.starts_with('-') {
            break;
        }
        rest.extend(takes_next_word(root, &text).then(|| words.next()).flatten());
    }
    front.into_iter().chain(rest).chain(words).collect()
}

/// For a command line that does not parse.
pub fn asks_for_json(words: &[OsString]) -> bool {
    words.iter().any(|word| ["-ojson", "-o=json", "--output=json"].iter().any(|form| word == form))
        || words.windows(2).any(|pair| (pair[0] == "-o" || pair[0] == "--output") && pair[1] == "json")
}

#[cfg(test)]
mod tests {
    fn reordered(line: &str) -> String {
        let words = super::commands_first(&crate::cli::command("bootstrap"), line.split(' ').map(Into::into).collect());
        words.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn flags_may_stand_before_their_phase() {
        assert_eq!(
            reordered("b init phase --config F upload-certs --upload-certs"),
            "b init phase upload-certs --config F --upload-certs"
        );
        assert_eq!(reordered("b --v=6 --dry-run init -o json"), "b init --v=6 --dry-run -o json");
    }

    #[test]
    fn a_value_that_is_also_a_command_stays_a_value() {
        assert_eq!(reordered("b --sandbox reset init --node-name phase"), "b init --sandbox reset --node-name phase");
    }
}
