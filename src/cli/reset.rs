//! `reset`.

use clap::{ArgMatches, Command};

use super::Session;
use super::flags::Form::Switch;
use super::flags::{Flag, Given};
use crate::config::Layout;
use crate::engine::{self, Context, Selection};
use crate::error::{Code, Error, Result};
use crate::host::{Lock, Processes, Supervisor};

const FLAGS: &[Flag] = &[
    Flag::new("force", Switch, "Do not ask first").short('f'),
    Flag::new("dry-run", Switch, "List what would be removed, and remove nothing"),
];

pub fn command() -> Command {
    Command::new("reset").about("Stop a sandbox and remove its files").args(FLAGS.iter().map(Flag::arg))
}

/// Asks on the terminal, or takes the answer from a pipe.
async fn confirm(question: String) -> Result<()> {
    let answer = tokio::task::spawn_blocking(move || {
        eprint!("{question} [y/N] ");
        std::io::stdin().lines().next().and_then(Result::ok)
    });
    match answer.await.ok().flatten().map(|line| line.trim().to_lowercase()).as_deref() {
        Some("y" | "yes") => Ok(()),
        _ => Err(Error::new(Code::Aborted, "nothing was reset").hint("answer y, or pass --force")),
    }
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let (force, dry_run) = (Given(matches).switch("force"), Given(matches).switch("dry-run"));
    let root = session.sandbox.as_ref().ok_or_else(|| Error::new(Code::Usage, "reset needs --sandbox DIR"))?;
    let _lock = Lock::take(Some(root), dry_run)?;
    if dry_run {
        session.renderer.begin_dry_run();
    } else if !force {
        confirm(format!("Stop the sandbox in {} and delete its cluster?", root.display())).await?;
    }
    let supervisor = Supervisor::Sandbox(Processes::new(root));
    let cx = Context::new(root.clone(), Layout::standard(Some(root)), supervisor, dry_run, session.sink());
    engine::run(&cx, &crate::phases::reset::sandbox_phases(), &Selection::AllBut(Vec::new())).await
}
