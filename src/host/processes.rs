//! A sandbox's control plane, as plain processes.
//!
//! Each has a marker file of the sandbox as its standard input. That is how they are found: there is no
//! process id to record, to lose in a crash, or to mistake for a stranger's after a reboot.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{files, sandbox};
use crate::config::{Component, Layout};
use crate::error::{Code, Error, Result};
use crate::render::pod;
use crate::retry::Patience;

pub struct Processes {
    root: PathBuf,
    children: RefCell<BTreeMap<Component, Child>>,
}

impl Processes {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), children: RefCell::default() }
    }

    fn marker(&self, component: Component) -> PathBuf {
        Layout::standard(Some(&self.root)).state.join(format!("{component}.started"))
    }

    pub fn log(&self, component: Component) -> PathBuf {
        self.root.join(sandbox::LOGS).join(format!("{component}.log"))
    }

    /// Finds them even if the sandbox's folder was deleted under them.
    fn pids(&self, component: Component) -> Vec<Pid> {
        let marker = self.marker(component);
        let deleted = PathBuf::from(format!("{} (deleted)", marker.display()));
        let holder = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            fs::read_link(entry.path().join("fd/0"))
                .is_ok_and(|input| input == marker || input == deleted)
                .then_some(pid)
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(holder).collect()
    }

    pub fn running_since(&self, component: Component) -> Option<SystemTime> {
        (!self.pids(component).is_empty())
            .then(|| files::modified(&self.marker(component)).unwrap_or(SystemTime::UNIX_EPOCH))
    }

    /// How a process that this run started has ended.
    pub fn exit(&self, component: Component) -> Option<ExitStatus> {
        self.children.borrow_mut().get_mut(&component)?.try_wait().ok()?
    }

    /// Runs a manifest's command, detached from this terminal. The previous log is kept as `.old`.
    pub fn start(&self, component: Component, manifest: &Value) -> Result<()> {
        let (marker, log, words) = (self.marker(component), self.log(component), pod::command_line(manifest));
        let program = sandbox::find_program(words.first().copied().unwrap_or(component.word()))?;
        files::write(&marker, b"", 0o600)?;
        let spawn = || {
            files::make_folder(&self.root.join(sandbox::LOGS), 0o700)?;
            let _ = fs::rename(&log, log.with_extension("log.old"));
            let output = File::create(&log)?;
            // The caller's ETCD_* or KUBERNETES_* variables would configure the program behind our back.
            let path = std::env::var_os("PATH").map(|path| ("PATH", path));
            Command::new(&program)
                .args(words.iter().skip(1))
                .env_clear()
                .envs(path)
                .envs(pod::variables(manifest))
                .current_dir(&self.root)
                .stdin(File::open(&marker)?)
                .stdout(output.try_clone()?)
                .stderr(output)
                .process_group(0)
                .spawn()
        };
        let child = spawn().map_err(|error| Error::file("start", &program, &error))?;
        self.children.borrow_mut().insert(component, child);
        Ok(())
    }

    /// Ends a component, giving it `grace` to end by itself.
    pub async fn stop(&self, component: Component, grace: Duration) -> Result<()> {
        self.children.borrow_mut().remove(&component);
        let gone = || async {
            self.pids(component)
                .first()
                .map_or(Ok(()), |pid| Err(Error::pending(format!("process {pid} is still there"))))
        };
        let signal_and_wait = async |signal, timeout| {
            for pid in self.pids(component) {
                // One that has just ended cannot be signalled, and the wait notices any other failure.
                let _ = kill_process(pid, signal);
            }
            Patience { interval: Duration::from_millis(10), timeout }.retry(gone).await
        };
        if signal_and_wait(Signal::TERM, grace).await.is_ok() {
            return Ok(());
        }
        let killed = signal_and_wait(Signal::KILL, Duration::from_secs(10)).await;
        killed.map_err(|error| Error::new(Code::ServiceFailed, format!("cannot stop {component}: {error}")))
    }
}
