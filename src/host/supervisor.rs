//! Whatever keeps the control plane running: the kubelet on a node, this program in a sandbox.

use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::cri::ContainerStatus;
use super::pods::{self, OldPod};
use super::{Processes, Runtime, files, logs, systemd};
use crate::config::{Component, Layout, Spec};
use crate::error::{Code, Error, Result};
use crate::render::pod::INTERIM_ANNOTATION;

/// What a program is given to finish its requests.
const GRACE: Duration = Duration::from_secs(30);
/// A kubelet that can start a pod has done so by then.
const START_TIME: Duration = Duration::from_secs(3);
/// A program that fails after this long was not just started before something that it needs.
const FAIR_TRIAL: Duration = Duration::from_secs(10);

pub enum Supervisor {
    Kubelet(Runtime),
    Sandbox(Processes),
    /// For a command that only talks to a cluster, and may run on any machine.
    Absent,
}

/// A component's instance, from before its manifest changes.
pub enum Instance {
    Pod(OldPod),
    Process,
}

/// Which failures end a wait.
#[derive(Clone, Copy)]
pub enum Watch {
    /// Those of the kubelet, and of any component that was started after this time.
    Everything(SystemTime),
    /// Those of the kubelet, and of this component since its manifest changed.
    Successor(Component),
    /// Those of the kubelet, and of this component if it was started after this time.
    Only(Component, SystemTime),
    Kubelet,
}

fn time(nanoseconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds.unsigned_abs())
}

fn is_retry(container: &ContainerStatus) -> bool {
    container.metadata.as_ref().is_some_and(|metadata| metadata.attempt > 0)
}

fn has_failed(container: &ContainerStatus) -> bool {
    container.has_exited() && container.exit_code != 0
}

fn crashed(component: Component, how: impl std::fmt::Display, log: &Path) -> Error {
    let hint = format!("correct the cause and run the same command again; the whole log is {}", log.display());
    Error::new(Code::ComponentCrashed, format!("{component} {how}:{}", logs::cause(&logs::tail(log)))).hint(hint)
}

fn exited(component: Component, container: &ContainerStatus) -> Error {
    let how = format!(
        "{} with code {} {}",
        if is_retry(container) { "keeps exiting" } else { "exited" },
        container.exit_code,
        container.message
    );
    crashed(component, how.trim_end(), container.log_path.as_ref())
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

    /// The newest container. A runtime that does not answer has none.
    async fn latest(&self, component: Component) -> Option<ContainerStatus> {
        self.runtime()?.latest(component).await.ok()?
    }

    /// When the running instance of a component was made.
    pub async fn running_since(&self, component: Component) -> Option<SystemTime> {
        match self {
            Self::Sandbox(processes) => processes.running_since(component),
            _ => self.latest(component).await.filter(ContainerStatus::is_running).map(|latest| time(latest.created_at)),
        }
    }

    pub async fn runs_any(&self, component: Component) -> bool {
        match self {
            Self::Kubelet(runtime) => runtime.runs_any(component).await,
            _ => self.running_since(component).await.is_some(),
        }
    }

    /// Whether the instance that is running comes from the manifest as it is now.
    pub async fn runs_manifest(&self, component: Component, layout: &Layout) -> bool {
        let mut earliest = files::modified(&layout.manifest(component));
        if let Some(runtime) = self.runtime() {
            match runtime.latest_pod(component).await.ok().flatten() {
                Some(pod) if !pod.annotations.contains_key(INTERIM_ANNOTATION) => {
                    earliest = earliest.max(Some(time(pod.created_at)))
                }
                _ => return false,
            }
        }
        self.running_since(component).await.is_some_and(|since| Some(since) >= earliest)
    }

    /// Whether the kubelet is sitting out a back-off before it starts this component again.
    pub async fn is_backing_off(&self, component: Component) -> bool {
        self.latest(component).await.is_some_and(|latest| has_failed(&latest) && is_retry(&latest))
    }

    /// What a new manifest would replace at once.
    pub async fn instance(&self, component: Component) -> Option<Instance> {
        match self {
            Self::Kubelet(runtime) => OldPod::find(runtime, component).await.map(Instance::Pod),
            _ => self.running_since(component).await.map(|_| Instance::Process),
        }
    }

    /// Waits for an instance whose manifest has changed to end, and returns whether its successor can start.
    /// `grace` cuts short its time to finish.
    pub async fn retire(&self, component: Component, instance: &Instance, grace: Option<Duration>) -> Result<bool> {
        match (self, instance) {
            (Self::Kubelet(runtime), Instance::Pod(pod)) => pod.wait_until_gone(runtime, grace).await,
            (Self::Sandbox(processes), _) => processes.stop(component, grace.unwrap_or(GRACE)).await.map(|()| true),
            _ => Ok(true),
        }
    }

    /// Replaces the running instance, if there is one, with a new one from the same manifest.
    pub async fn restart(&self, component: Component, manifest: &Value) -> Result<()> {
        let grace = crate::render::pod::time_to_drain(component, manifest).unwrap_or(GRACE);
        match self {
            Self::Sandbox(processes) => {
                processes.stop(component, grace).await?;
                processes.start(component, manifest)
            }
            Self::Kubelet(runtime) => runtime.discard(component, grace).await,
            Self::Absent => Ok(()),
        }
    }

    /// Why a component that is not running has ended, or has not started.
    pub async fn last_failure(&self, component: Component, layout: &Layout) -> Option<Error> {
        match self {
            Self::Sandbox(processes) => Some(processes.log(component))
                .filter(|log| logs::has_fatal(&logs::tail(log)))
                .map(|log| crashed(component, "has ended", &log)),
            _ => match self.latest(component).await.filter(has_failed) {
                Some(failed) => Some(exited(component, &failed)),
                None => {
                    let manifest = layout.manifest(component);
                    pods::check_startable(component, &manifest, files::modified(&manifest)?).await.err()
                }
            },
        }
    }

    async fn check_pod(&self, runtime: &Runtime, component: Component, layout: &Layout, watch: Watch) -> Result<()> {
        let manifest = layout.manifest(component);
        let Some(written) = files::modified(&manifest) else { return Ok(()) };
        let (since, is_successor) = match watch {
            Watch::Everything(began) => (began.max(written), false),
            Watch::Only(only, began) if only == component => (began.max(written), false),
            Watch::Successor(only) if only == component => (written, true),
            _ => return Ok(()),
        };
        let latest = self.latest(component).await;
        if let Some(failed) = latest.as_ref().filter(|latest| has_failed(latest) && time(latest.created_at) > since) {
            let had_its_chance = is_successor && time(failed.finished_at) > time(failed.created_at) + FAIR_TRIAL;
            let error = exited(component, failed);
            // Its clients exit whenever the API server is away for a while.
            let server = self.running_since(Component::ApiServer).await;
            let was_cut_off = matches!(component, Component::ControllerManager | Component::Scheduler)
                && error.message.contains("connection refused")
                && server.is_none_or(|since| since > time(failed.created_at));
            let was_crowded_out = runtime.was_crowded_out(component, failed).await;
            let is_fatal = (is_retry(failed) || had_its_chance)
                && !was_crowded_out
                && !was_cut_off
                && !logs::lost_its_lease(&error.message);
            return if is_fatal { Err(error) } else { Ok(()) };
        }
        let is_running = if is_successor {
            self.runs_manifest(component, layout).await
        } else {
            latest.is_some_and(|latest| latest.is_running())
        };
        if is_running || since.elapsed().unwrap_or_default() < START_TIME {
            return Ok(());
        }
        pods::check_startable(component, &manifest, since).await
    }

    /// Fails with the cause if something has ended, or cannot start, and is not going to recover.
    pub async fn check(&self, layout: &Layout, watch: Watch) -> Result<()> {
        for component in Component::ALL {
            match self {
                Self::Kubelet(runtime) => self.check_pod(runtime, component, layout, watch).await?,
                Self::Sandbox(_) if matches!(watch, Watch::Successor(only) | Watch::Only(only, _) if only != component) =>
                    {}
                Self::Sandbox(processes) => {
                    let ended =
                        |status| Err(crashed(component, format!("ended with {status}"), &processes.log(component)));
                    processes.exit(component).map_or(Ok(()), ended)?;
                }
                Self::Absent => {}
            }
        }
        let Some(runtime) = self.runtime() else { return Ok(()) };
        runtime.check_alive().await?;
        // A kubelet exits for want of its runtime, which is then the cause to name.
        match systemd::KUBELET.check().await {
            Err(crash) if runtime.check_ready().await.is_ok() => Err(crash),
            _ => Ok(()),
        }
    }
}
