//! The command line, and the two renderings of what a command did.

mod about;
mod apply;
mod ask;
mod certs;
mod config;
mod etcd;
mod flags;
mod format;
mod init;
mod join;
mod jsonpath;
mod phases;
mod renew;
mod reset;
mod status;
mod structured;
mod table;
mod text;
mod token;
mod upgrade;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use clap::{Arg, ArgMatches, Command, value_parser};
use tokio::signal::unix::{SignalKind, signal};

use self::format::Format;
use self::structured::Structured;
use crate::config::Layout;
use crate::engine::{Context, Event, Sink};
use crate::error::{Code, Error, Result};
use crate::host::{Supervisor, sandbox};

/// How a command's events and its end are shown.
trait Renderer {
    fn event(&self, event: Event);

    /// Scripts capture this command's answer, so nothing else may go to stdout.
    fn keep_stdout_for_answer(&self) {}

    /// Closing words for a person, which a program has no use for.
    fn advise(&self, _text: &str) {}

    /// Shows how the command ended, which can itself fail.
    fn finish(&self, result: Result<()>) -> Result<()>;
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

    /// For a command that acts on no node.
    fn context<S>(&self, spec: S, dry_run: bool, phase: &str) -> Context<S> {
        Context::new(spec, Layout::standard(None), Supervisor::Absent, dry_run, self.sink()).in_phase(phase)
    }

    /// The kubeconfig that `--kubeconfig` names, or else the one that kubectl would use, or else admin.conf.
    fn kubeconfig_path(&self, given: flags::Given) -> PathBuf {
        let listed = std::env::var_os("KUBECONFIG")
            .into_iter()
            .flat_map(|paths| std::env::split_paths(&paths).collect::<Vec<_>>());
        let mut usual =
            listed.chain(std::env::home_dir().map(|home| home.join(".kube/config"))).filter(|_| self.sandbox.is_none());
        let found = given.path("kubeconfig").or_else(|| usual.find(|path| path.is_file()));
        found.unwrap_or_else(|| Layout::standard(self.sandbox.as_deref()).kubeconfig("admin"))
    }

    fn warn(&self, text: String) {
        self.renderer.event(Event::Warning(text));
    }
}

/// A command that only holds others.
fn group(name: &str, about: &str) -> Command {
    Command::new(name.to_owned()).about(about.to_owned()).subcommand_required(true).arg_required_else_help(true)
}

fn command(name: &str) -> Command {
    let global = |name: &'static str, value, help| {
        Arg::new(name).long(name).value_name(value).help(help).global(true).help_heading("Global options")
    };
    group(name, "Sets up Kubernetes clusters from kubeadm's flags and files. Any command can be run again.")
        .version(env!("CARGO_PKG_VERSION"))
        .args_override_self(true)
        .args([
            global("sandbox", "DIR", "Run the control plane as plain processes, with every file under DIR")
                .value_parser(value_parser!(PathBuf)),
            global("output", "FORMAT", format::NAMES).short('o'),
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
            status::command(),
            upgrade::command(),
            apply::command(),
            token::command(),
            config::command(),
            certs::certs_command(),
            certs::kubeconfig_command(),
            etcd::command(),
        ])
        .subcommands(about::commands())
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
        Some(("apply", matches)) => apply::run(&session, matches).await,
        Some(("upgrade", matches)) => upgrade::run(&session, matches).await,
        Some(("status", _)) => status::run(&session).await,
        Some(("join", matches)) => join::run(&session, matches).await,
        Some(("token", matches)) => token::run(&session, matches).await,
        Some(("certs", matches)) => certs::certs(&session, matches).await,
        Some(("kubeconfig", matches)) => certs::kubeconfig(&session, matches).await,
        Some(("config", matches)) => config::run(&session, matches).await,
        Some(("version", _)) => about::version(&session, is_short_version(matches)).await,
        Some(("completion", matches)) => about::completion(&session, matches),
        Some(("etcd", matches)) => etcd::run(&session, matches).await,
        Some(("reset", matches)) => reset::run(&session, matches).await,
        _ => unreachable!("clap requires one of the commands above"),
    }
}

fn is_short_version(matches: &ArgMatches) -> bool {
    matches.subcommand_name() == Some("version") && flags::Given(matches).text("output") == Some("short")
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
            return exit_code(
                Structured::new(Format::Json, false).finish(Err(Error::new(Code::Usage, error.to_string().trim()))),
            );
        }
        Err(error) => error.exit(),
    };
    let text = text::Text::new(name, matches.get_one::<u8>("v").is_some_and(|level| *level > 0));
    let output = flags::Given(&matches).text("output").filter(|_| !is_short_version(&matches)).unwrap_or_default();
    let strict = flags::Given(phases::chosen(&matches).1).is_turned_off("allow-missing-template-keys");
    let renderer: Rc<dyn Renderer> = match Format::parse(output, strict) {
        Ok(Some(format)) => Rc::new(Structured::new(format, name == "kubeadm")),
        Ok(None) => Rc::new(text),
        Err(error) => return exit_code(text.finish(Err(error))),
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("the system can run an event loop");
    let result = runtime.block_on(async {
        tokio::select! { result = dispatch(name, &matches, renderer.clone()) => result, error = interruption() => Err(error) }
    });
    // A key that is still being made is no longer wanted.
    runtime.shutdown_background();
    exit_code(renderer.finish(result))
}

fn exit_code(result: Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => ExitCode::from(match error.code {
            Code::Usage => 2,
            Code::NeedsAttention => 3,
            _ => 1,
        }),
    }
}
