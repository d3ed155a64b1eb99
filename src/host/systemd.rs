//! systemd units, through `systemctl`.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

use super::{logs, program};
use crate::error::{Code, Error, Result};

#[derive(Clone, Copy)]
pub struct Unit(pub &'static str);

pub const KUBELET: Unit = Unit("kubelet");

#[derive(Debug, Default)]
pub struct UnitState {
    pub exists: bool,
    pub enabled: bool,
    /// It runs, or systemd is going to start it again.
    pub is_wanted: bool,
    pub running_since: Option<SystemTime>,
    /// The exit status, if the unit's process has ended by itself and is not running now.
    pub crashed: Option<String>,
    invocation: String,
}

impl Unit {
    /// Nothing where this machine is not run by systemd.
    pub async fn state(self) -> Option<UnitState> {
        let wanted =
            "--property=LoadState,UnitFileState,SubState,ExecMainStartTimestampMonotonic,ExecMainStatus,InvocationID";
        let text = program::output("systemctl", &["show", wanted, self.0]).await.ok()?;
        let property =
            |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default();
        let started = property("ExecMainStartTimestampMonotonic").parse().ok().and_then(|micros| {
            let (now, uptime) = (SystemTime::now(), Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?);
            now.checked_sub(uptime.saturating_sub(Duration::from_micros(micros)))
        });
        Some(UnitState {
            exists: property("LoadState") != "not-found",
            enabled: property("UnitFileState") != "disabled",
            is_wanted: !matches!(property("SubState"), "dead" | "failed" | ""),
            running_since: started.filter(|_| property("SubState") == "running"),
            crashed: matches!(property("SubState"), "auto-restart" | "failed")
                .then(|| property("ExecMainStatus").to_owned()),
            invocation: property("InvocationID").to_owned(),
        })
    }

    pub async fn is_running(self) -> bool {
        self.state().await.is_some_and(|state| state.running_since.is_some())
    }

    async fn control(self, args: &[&str]) -> Result<()> {
        let failed = |error| Error::new(Code::ServiceFailed, format!("`systemctl {}` failed: {error}", args.join(" ")));
        program::output("systemctl", args).await.map(drop).map_err(|error| failed(error).hint(self.where_to_look()))
    }

    /// Starts the unit afresh, with any change to its files.
    pub async fn restart(self) -> Result<()> {
        let stale = program::output("systemctl", &["show", "--property=NeedDaemonReload", "--value", self.0]).await;
        if stale.is_ok_and(|answer| answer.trim() == "yes") {
            self.control(&["daemon-reload"]).await?;
        }
        self.control(&["restart", self.0]).await
    }

    pub async fn stop(self) -> Result<()> {
        self.control(&["stop", self.0]).await
    }

    fn where_to_look(self) -> String {
        format!("see `journalctl -u {}`, correct the cause, and run the same command again", self.0)
    }

    pub async fn log_since(self, time: SystemTime) -> String {
        let since =
            format!("--since=@{:.3}", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64());
        program::output("journalctl", &["--no-pager", "--output=cat", "--lines=2000", "--unit", self.0, &since])
            .await
            .unwrap_or_default()
    }

    /// Fails with the cause if the unit's process has ended by itself.
    pub async fn check(self) -> Result<()> {
        let Some(UnitState { crashed: Some(status), invocation, .. }) = self.state().await else { return Ok(()) };
        let _ = program::output("journalctl", &["--sync"]).await;
        let run = format!("_SYSTEMD_INVOCATION_ID={invocation}");
        let log = program::output("journalctl", &["--no-pager", "--output=cat", "--lines=500", &run])
            .await
            .unwrap_or_default();
        let message = format!("the {} exited with code {status}:{}", self.0, logs::cause(&log));
        Err(Error::new(Code::ComponentCrashed, message).hint(self.where_to_look()))
    }
}
