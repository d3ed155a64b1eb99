//! Whatever keeps the control plane running: the kubelet on a node, this program in a sandbox.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::cri::{self, ContainerStatus};
use super::{Processes, Runtime, files, logs, systemd};
use crate::config::{Component, Layout, Spec};
use crate::error::{Code, Error, Result};

pub enum Supervisor {
    Kubelet(Runtime),
    Sandbox(Processes),
    /// For a command that only talks to a cluster, and may run on any machine.
    Absent,
}

fn created(container: &ContainerStatus) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(container.created_at.unsigned_abs())
}

fn crashed(component: Component, how: impl std::fmt::Display, log: &Path) -> Error {
    let hint = format!("correct the cause and run the same command again; the whole log is {}", log.display());
    Error::new(Code::ComponentCrashed, format!("{component} {how}:{}", logs::cause(&logs::tail(log)))).hint(hint)
}

impl Supervisor {
    pub fn of(spec: &Spec) -> Self {
        match &spec.sandbox {
            Some(sandbox) => Self::Sandbox(Processes::new(&sandbox.root)),
            None => Self::Kubelet(Runtime::new(&spec.cri_socket)),
        }
    }

    pub fn runtime(&self) -> Option<&Runtime> {
        if let Self::Kubelet(runtime) = self { Some(runtime) } else { None }
    }

    /// When the running instance of a component was made. A runtime that does not answer runs nothing.
    pub async fn running_since(&self, component: Component) -> Option<SystemTime> {
        match self {
            Self::Absent => None,
            Self::Sandbox(processes) => processes.running_since(component),
            Self::Kubelet(runtime) => {
                runtime.latest(component).await.ok()?.filter(ContainerStatus::is_running).as_ref().map(created)
            }
        }
    }

    /// Whether the kubelet is sitting out a back-off before it starts this component again.
    pub async fn is_backing_off(&self, component: Component) -> bool {
        self.crash_loop(component).await.is_some()
    }

    /// The newest container, if it has failed and was already a second attempt.
    async fn crash_loop(&self, component: Component) -> Option<ContainerStatus> {
        let retried = |latest: &ContainerStatus| latest.metadata.as_ref().is_some_and(|metadata| metadata.attempt > 0);
        self.runtime()?
            .latest(component)
            .await
            .ok()?
            .filter(|latest| latest.state == cri::EXITED && latest.exit_code != 0 && retried(latest))
    }

    /// Replaces the running instance, if there is one, with a new one from the same manifest.
    pub async fn restart(&self, component: Component, manifest: &Value) -> Result<()> {
        match self {
            Self::Sandbox(processes) => {
                processes.stop(component, Duration::from_secs(10)).await?;
                processes.start(component, manifest)
            }
            Self::Absent => Ok(()),
            Self::Kubelet(runtime) => match runtime.latest(component).await? {
                Some(container) => runtime.stop_container(&container.id).await,
                None => Ok(()),
            },
        }
    }

    /// Fails with the cause if something started after `since` has ended and is not going to recover.
    pub async fn check(&self, layout: &Layout, since: SystemTime) -> Result<()> {
        for component in Component::ALL {
            if let Self::Sandbox(processes) = self
                && let Some(status) = processes.exit(component)
            {
                return Err(crashed(component, format!("ended with {status}"), &processes.log(component)));
            }
            let since = since.max(files::modified(&layout.manifest(component)).unwrap_or(since));
            if let Some(container) = self.crash_loop(component).await.filter(|container| created(container) > since) {
                let how = format!("keeps exiting with code {} {}", container.exit_code, container.message);
                return Err(crashed(component, how.trim_end(), &PathBuf::from(container.log_path)));
            }
        }
        if self.runtime().is_some() { systemd::KUBELET.check().await } else { Ok(()) }
    }
}
