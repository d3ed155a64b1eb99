//! How far the kubelet has got with a static pod: ending an old one, or failing to start a new one.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::systemd::KUBELET;
use super::{Runtime, cri, files};
use crate::config::{Component, yaml};
use crate::error::{Code, Error, Result};
use crate::render::{items, pod};
use crate::retry::Patience;

/// The kubelet's own 30 s of grace, and time to kill the container after that.
const ENDING: Duration = Duration::from_secs(45);
/// How long the kubelet takes, at most, to be done with a pod whose containers have exited.
const TIDYING: Duration = Duration::from_secs(8);

/// A pod that is about to be replaced.
pub struct OldPod {
    container: Option<String>,
    cgroups: Vec<PathBuf>,
}

/// Adds the pod's cgroup in every hierarchy, under either driver's spelling of its id.
fn find_cgroups(folder: &Path, uid: &str, depth: u8, into: &mut Vec<PathBuf>) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.contains(&format!("pod{uid}")) {
            into.push(entry.path());
        } else if depth == 0 || (depth < 4 && name.contains("kube")) || name == "burstable" || name == "besteffort" {
            find_cgroups(&entry.path(), uid, depth + 1, into);
        }
    }
}

impl OldPod {
    /// Nothing unless the component has a pod, and a kubelet to replace it.
    pub(super) async fn find(runtime: &Runtime, component: Component) -> Option<Self> {
        let pod = runtime.latest_pod(component).await.ok()?.filter(cri::PodSandbox::is_ready)?;
        KUBELET.is_running().await.then_some(())?;
        let mut cgroups = Vec::new();
        find_cgroups("/sys/fs/cgroup".as_ref(), &pod.metadata?.uid, 0, &mut cgroups);
        let container = runtime.latest(component).await.ok()?.filter(cri::ContainerStatus::is_running);
        Some(Self { container: container.map(|container| container.id), cgroups })
    }

    /// Returns whether the kubelet has finished with the pod, whose cgroup is the last thing that it removes. One
    /// that has not heard from an API server since it started never does. The container is killed after `grace`, if
    /// that is shorter than the kubelet's own.
    pub(super) async fn wait_until_gone(&self, runtime: &Runtime, grace: Option<Duration>) -> Result<bool> {
        if let Some(id) = &self.container {
            let exited = || async {
                let is_running = runtime.status(id).await.is_some_and(|status| status.is_running());
                if is_running { Err(Error::pending("the kubelet has not stopped the old container")) } else { Ok(()) }
            };
            if Patience::up_to(grace.unwrap_or(ENDING)).retry(exited).await.is_err() {
                runtime.stop_container(id, Duration::ZERO).await?;
            }
        }
        let tidied = || async {
            let is_gone = self.cgroups.iter().any(|path| !path.exists());
            if is_gone { Ok(()) } else { Err(Error::pending("its cgroup is still there")) }
        };
        let is_finished = !self.cgroups.is_empty() && Patience::up_to(TIDYING).retry(tidied).await.is_ok();
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(is_finished)
    }
}

/// Fails if the kubelet has said since then that it cannot even make the component's container.
pub(super) async fn check_startable(component: Component, manifest: &Path, since: SystemTime) -> Result<()> {
    let reasons = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
    // The kubelet may still be complaining of the pod before this one.
    let pod = files::read(manifest)?.and_then(|bytes| yaml::read::<Value>(&bytes).ok()).unwrap_or_default();
    let paths = items(&pod["spec"]["volumes"]).iter().filter_map(|volume| volume["hostPath"]["path"].as_str());
    let paths: Vec<_> = paths.map(|path| format!("hostPath type check failed: {path} is")).collect();
    let is_about_it = |line: &&str| {
        let is_refused = ["not process manifest", "can't process config file"].iter().any(|words| line.contains(words));
        let is_unstartable = paths.iter().any(|complaint| line.contains(complaint))
            || line.contains("with CreateContainerConfigError")
            || (reasons.iter().any(|reason| line.contains(&format!("with {reason}")))
                && pod::images(&pod).any(|image| line.contains(image)));
        (is_refused && line.contains(&*manifest.to_string_lossy()))
            || (is_unstartable && line.contains(&format!("{component}-")))
    };
    let log = KUBELET.log_since(since).await;
    let Some(line) = log.lines().rfind(is_about_it) else { return Ok(()) };
    let cause: String =
        line.split_once("] ").map_or(line, |(_, text)| text).replace('\\', "").chars().take(700).collect();
    Err(Error::new(Code::ComponentCrashed, format!("the kubelet cannot start {component}:\n    {cause}"))
        .hint("correct the cause and run the same command again; `journalctl -u kubelet` has more"))
}
