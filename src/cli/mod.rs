//! The command line, and the two renderings of what a command did.

mod certs;
mod etcd;
mod flags;
mod init;
mod join;
mod json;
mod phases;
mod reset;
mod table;
mod text;
mod token;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use clap::{Arg, ArgMatches, Command, value_parser};
use tokio::signal::unix::{SignalKind, signal};

use crate::engine::{Event, Sink};
use crate::error::{Code, Error, Result};
use crate::host::sandbox;

/// How a command's events and its end are shown.
trait Renderer {
    fn event(&self, event: Event);

    /// Changes from here on are only planned.
    fn begin_dry_run(&self);

    /// Scripts capture this command's answer, so nothing else may go to stdout.
    fn keep_stdout_for_answer(&self) {}

    /// Closing words for a person, which a program has no use for.
    fn advise(&self, _text: &str) {}

    fn finish(&self, result: &Result<()>);
}

/// What every command gets.
struct Session {
    /// What this program is called in the commands that it prints.
    program: &'static str,
    renderer: Rc<dyn Renderer>,
    sandbox: Option<PathBuf>,
}

impl Session {
    fn sink(&self) -> Sink {
        let renderer = self.renderer.clone();
        Rc::new(move |event| renderer.event(event))
    }

    fn warn(&self, text: String) {
        self.renderer.event(Event::Warning(text));
    }
}

fn command(name: &str) -> Command {
    let global = |name: &'static str, value, help| {
        Arg::new(name).long(name).value_name(value).help(help).global(true).help_heading("Global options")
    };
    Command::new(name.to_owned())
        .about("Sets up Kubernetes clusters from kubeadm's flags and files. Any command can be run again.")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .args_override_self(true)
        .args([
            global("sandbox", "DIR", "Run the control plane as plain processes, with every file under DIR")
                .value_parser(value_parser!(PathBuf)),
            global("output", "FORMAT", "Print text, or one JSON document").short('o').value_parser(["text", "json"]),
            global("v", "LEVEL", "From 1, also show diffs, what is up to date, and how long phases take")
                .short('v')
                .value_parser(value_parser!(u8)),
            global("rootfs", "DIR", "Change root to DIR first")
                .value_parser(value_parser!(PathBuf))
                .conflicts_with("sandbox"),
        ])
        .subcommands([
            init::command(),
            join::command(),
            reset::command(),
            token::command(),
            certs::command(),
            etcd::command(),
        ])
}

async fn dispatch(program: &'static str, matches: &ArgMatches, renderer: Rc<dyn Renderer>) -> Result<()> {
    if let Some(root) = matches.get_one::<PathBuf>("rootfs") {
        let entered = std::os::unix::fs::chroot(root).and_then(|()| std::env::set_current_dir("/"));
        entered.map_err(|error| Error::file("change root to", root, &error))?;
    }
    let sandbox = matches.get_one::<PathBuf>("sandbox").map(|given| sandbox::root(given)).transpose()?;
    let session = Session { program, renderer, sandbox };
    match matches.subcommand() {
        Some(("init", matches)) => init::run(&session, matches).await,
        Some(("join", matches)) => join::run(&session, matches).await,
        Some(("token", matches)) => token::run(&session, matches).await,
        Some(("certs", matches)) => certs::run(&session, matches).await,
        Some(("etcd", matches)) => etcd::run(&session, matches).await,
        Some(("reset", matches)) => reset::run(&session, matches).await,
        _ => unreachable!("clap requires one of the commands above"),
    }
}

/// Ends with the first SIGINT or SIGTERM. Files are written in one step, so none is left half done.
async fn interruption() -> Error {
    let next = async |kind| match signal(kind) {
        Ok(mut signals) => drop(signals.recv().await),
        Err(_) => std::future::pending().await,
    };
    tokio::select! { () = next(SignalKind::interrupt()) => {}, () = next(SignalKind::terminate()) => {} }
    Error::new(Code::Aborted, "interrupted").hint("run the same command again to finish")
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    // Called through a link named kubeadm, it prints commands that work where only that link is on PATH.
    let name = if words.first().is_some_and(|path| std::path::Path::new(path).ends_with("kubeadm")) {
        "kubeadm"
    } else {
        "bootstrap"
    };
    let command = command(name);
    let words = words::commands_first(&command, words);
    let matches = match command.try_get_matches_from(&words) {
        Ok(matches) => matches,
        Err(error) if error.use_stderr() && words::asks_for_json(&words) => {
            json::Json::new(false).finish(&Err(Error::new(Code::Usage, error.to_string().trim())));
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    let renderer: Rc<dyn Renderer> = match matches.get_one::<String>("output").map(String::as_str) {
        Some("json") => Rc::new(json::Json::new(name == "kubeadm")),
        _ => Rc::new(text::Text::new(name, matches.get_one::<u8>("v").is_some_and(|level| *level > 0))),
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("the system can run an event loop");
    let result = runtime.block_on(async {
        tokio::select! { result = dispatch(name, &matches, renderer.clone()) => result, error = interruption() => Err(error) }
    });
    // A key that is still being made is no longer wanted.
    runtime.shutdown_background();
    renderer.finish(&result);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => ExitCode::from(if error.code == Code::Usage { 2 } else { 1 }),
    }
}
