//! Running another program for its output.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::time::Duration;

/// Longer than systemd's own 90 s for stopping a unit.
const DEADLINE: Duration = Duration::from_secs(120);

/// What the program printed. If it fails, the error holds what it printed on stderr.
pub async fn output(program: impl AsRef<OsStr>, args: &[&str]) -> io::Result<String> {
    let mut command = tokio::process::Command::new(program);
    let running = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    let done = tokio::time::timeout(DEADLINE, running).await.map_err(|_| io::Error::from(ErrorKind::TimedOut))??;
    if done.status.success() {
        return Ok(String::from_utf8_lossy(&done.stdout).into_owned());
    }
    Err(io::Error::other(format!("{} ({})", String::from_utf8_lossy(&done.stderr).trim(), done.status)))
}
