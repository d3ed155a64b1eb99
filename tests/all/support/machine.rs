//! Running programs, on this machine or on a lab host.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const BOOTSTRAP: &str = env!("CARGO_BIN_EXE_bootstrap");

pub fn project(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A program that has ended.
#[derive(Debug)]
pub struct Run {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &Command, output: &Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let command = format!("{:?}", command.get_args().collect::<Vec<_>>());
        Self { command, code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    fn exited(self, code: i32) -> Self {
        let end_of_stdout = &self.stdout[self.stdout.floor_char_boundary(self.stdout.len().saturating_sub(1500))..];
        assert_eq!(self.code, Some(code), "{}\n{end_of_stdout}\n{}", self.command, self.stderr);
        self
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exited(0).stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts the exit code, and that stderr says each of these things.
    #[track_caller]
    pub fn fails(self, code: i32, saying: &[&str]) -> Self {
        for words in saying {
            assert!(self.stderr.contains(words), "{} did not say {words:?}:\n{}", self.command, self.stderr);
        }
        self.exited(code)
    }
}

pub fn run(command: &mut Command) -> Run {
    let output = command
        .stdin(Stdio::null())
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}; run the tests with scripts/test"));
    Run::of(command, &output)
}

/// Polls until `state` gives a value. The limit only ends a test that has failed.
#[track_caller]
pub fn eventually<T>(what: &str, mut state: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = state() {
            return value;
        }
        assert!(began.elapsed() < Duration::from_secs(180), "{what} did not happen");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Somewhere that `bootstrap` sets up. Command lines are shell text.
pub trait Machine {
    /// A shell, in which `bootstrap` and `kubectl` act on this machine and `$K` is its Kubernetes folder.
    /// `$COMMAND` is `bootstrap` as a program, for another to run.
    fn shell(&self, script: &str) -> Command;

    /// A script that prints every file with its identity and time, and every process that should keep running.
    fn survey(&self) -> String;

    fn sh(&self, script: &str) -> Run {
        run(&mut self.shell(script))
    }

    fn bootstrap(&self, words: &str) -> Run {
        self.sh(&format!("bootstrap {words}"))
    }

    #[track_caller]
    fn kubectl(&self, words: &str) -> String {
        self.sh(&format!("kubectl {words}")).ok()
    }

    #[track_caller]
    fn get(&self, words: &str) -> Value {
        self.sh(&format!("kubectl get {words} -o json")).json()
    }

    /// `path` is shell text too.
    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let mut child =
            self.shell(&format!("mkdir -p \"$(dirname {path})\"; cat >{path}")).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(content.as_ref()).unwrap();
        assert!(child.wait().unwrap().success());
    }
}
