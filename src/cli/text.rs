//! Text for people: `[phase] message` lines on stdout, and on a terminal a live line of what is under way.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::Renderer;
use crate::engine::{Action, Applied, Change, Event, JoinCommand};
use crate::error::{Error, Result};

pub struct Text {
    program: &'static str,
    verbose: bool,
    began: Instant,
    dry_run: Cell<bool>,
    answer_only: Cell<bool>,
    changes: Cell<usize>,
    under_way: RefCell<Vec<String>>,
    /// Draws on stderr, and only if that is a terminal.
    progress: ProgressBar,
    /// Held back until the end, where people and scripts look for it.
    join: RefCell<Option<JoinCommand>>,
}

/// A path as one word of a shell command.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn describe(error: &Error) -> String {
    let hints: String = error.hint.iter().flat_map(|hint| hint.lines()).map(|hint| format!("\nhint: {hint}")).collect();
    format!("error: {error}{hints}")
}

fn verbs(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Created => ("Created", "Would create"),
        Action::Updated => ("Updated", "Would update"),
        Action::Deleted => ("Deleted", "Would delete"),
        Action::Started => ("Started", "Would start"),
        Action::Restarted => ("Restarted", "Would restart"),
        Action::Stopped => ("Stopped", "Would stop"),
        Action::Unmounted => ("Unmounted", "Would unmount"),
        Action::Pulled => ("Pulled", "Would pull"),
    }
}

impl Text {
    pub fn new(program: &'static str, verbose: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
        let progress = ProgressBar::new_spinner().with_style(style);
        let (dry_run, answer_only, changes, under_way, join) = Default::default();
        Self { program, verbose, began: Instant::now(), dry_run, answer_only, changes, under_way, progress, join }
    }

    /// A reader that has gone away does not stop the work.
    fn out(&self, text: &str) {
        let _ = self.progress.suspend(|| writeln!(std::io::stdout(), "{text}"));
    }

    fn err(&self, text: &str) {
        let _ = self.progress.suspend(|| writeln!(std::io::stderr(), "{text}"));
    }

    /// A line under the name of the phase's group, as kubeadm prints it.
    fn line(&self, phase: &str, text: &str) {
        self.out(&format!("[{}] {text}", phase.split('/').next().unwrap_or(phase)));
    }

    fn change(&self, change: Change) {
        self.changes.set(self.changes.get() + 1);
        if self.answer_only.get() && !self.dry_run.get() {
            return;
        }
        let (done, planned) = verbs(change.action);
        let backup = change.backup.map(|path| format!("the old file is {}", path.display()));
        let remarks: Vec<_> =
            [Some(change.reason).filter(|reason| !reason.is_empty()), backup].into_iter().flatten().collect();
        let remarks = if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join("; ")) };
        self.line(
            &change.phase,
            &format!("{} {}{remarks}", if self.dry_run.get() { planned } else { done }, change.subject),
        );
        self.diff(change.diff, change.action);
    }

    /// In kubectl's words.
    fn applied(&self, Applied { phase, id, result, change, .. }: Applied) {
        let remarks =
            change.iter().flat_map(|change| [&*change.reason, if self.dry_run.get() { "dry run" } else { "" }]);
        let remarks: String = remarks.filter(|text| !text.is_empty()).map(|text| format!(" ({text})")).collect();
        self.line(&phase, &format!("{id} {}{remarks}", format!("{result:?}").to_lowercase()));
        if let Some(change) = change {
            self.changes.set(self.changes.get() + 1);
            self.diff(change.diff, change.action);
        }
    }

    fn diff(&self, diff: Option<String>, action: Action) {
        if let Some(diff) = diff.filter(|_| self.dry_run.get() || (self.verbose && action == Action::Updated)) {
            self.out(&diff.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n"));
        }
    }

    fn show_progress(&self) {
        if !self.progress.is_hidden() {
            self.progress.set_message(self.under_way.borrow().join(", "));
            self.progress.enable_steady_tick(Duration::from_millis(100));
        }
    }

    /// In kubeadm's shape, with the worker's command last, because scripts pick it out of the output.
    fn join_command(&self, join: &JoinCommand) {
        let withheld = |secret: &Option<String>| secret.clone().unwrap_or_else(|| "<value withheld>".to_owned());
        let (endpoint, token, hash) = (&join.endpoint, withheld(&join.token), &join.ca_cert_hash);
        let command =
            format!("{} join {endpoint} --token {token} \\\n\t--discovery-token-ca-cert-hash {hash}", self.program);
        if join.takes_control_planes && join.certificates_uploaded {
            let key = withheld(&join.certificate_key);
            self.out("\nTo add a control plane within the next hour, run this on it as root. Keep the key secret: it opens the CAs.");
            self.out(&format!("\n  {command} \\\n\t--control-plane --certificate-key {key}"));
        } else if join.takes_control_planes {
            self.out(
                "\nTo add a control plane, copy the CAs and the service account key to it, and run this there as root:",
            );
            self.out(&format!("\n  {command} \\\n\t--control-plane"));
        }
        self.out(&format!("\nTo add a worker, run this on it as root:\n\n{command}"));
    }
}

impl Renderer for Text {
    fn event(&self, event: Event) {
        match event {
            Event::Began { phase } => {
                self.under_way.borrow_mut().push(phase);
                self.show_progress();
            }
            Event::Ended { phase, took } => {
                self.under_way.borrow_mut().retain(|other| *other != phase);
                self.show_progress();
                if self.verbose {
                    let (took, at) = (took.as_secs_f32(), self.began.elapsed().as_secs_f32());
                    self.err(&format!("[{phase}] took {took:.2} s, ending at {at:.2} s"));
                }
            }
            Event::Skipped { phase, why } => self.line(&phase, &format!("Skipped {phase}: {why}")),
            Event::DryRun => self.dry_run.set(true),
            Event::Changed(change) => self.change(change),
            Event::Applied(applied) => self.applied(*applied),
            Event::Note { phase, text } => self.line(&phase, &text),
            Event::Detail { phase, text } if self.verbose => self.err(&format!("[{phase}] {text}")),
            Event::Detail { .. } => {}
            Event::Warning(text) => self.err(&format!("warning: {text}")),
            Event::Output(text)
            | Event::Answer { text, .. }
            | Event::Object { text, .. }
            | Event::Objects { text, .. } => self.out(&text),
            Event::Token(token) => self.line("bootstrap-token", &format!("Using token: {token}")),
            Event::CertificateKey(key) => self.line("upload-certs", &format!("Using certificate key:\n{key}")),
            Event::Joinable(command) => *self.join.borrow_mut() = Some(command),
        }
    }

    fn keep_stdout_for_answer(&self) {
        self.answer_only.set(true);
    }

    fn advise(&self, text: &str) {
        let summary = match self.changes.get() {
            0 => "Nothing had to change".to_owned(),
            1 => "Made 1 change".to_owned(),
            changes => format!("Made {changes} changes"),
        };
        self.out(&format!("\n{summary} ({:.1} s).\n{text}", self.began.elapsed().as_secs_f32()));
    }

    fn finish(&self, result: Result<()>) -> Result<()> {
        self.progress.finish_and_clear();
        match &result {
            Ok(()) if self.dry_run.get() => {
                self.err(&format!("Dry run: {} changes planned, none made.", self.changes.get()))
            }
            Ok(()) => self.join.take().iter().for_each(|join| self.join_command(join)),
            Err(error) => self.err(&describe(error)),
        }
        result
    }
}
