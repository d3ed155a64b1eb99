//! What the kubelet needs of the container runtime.

use super::{Finding, images};
use crate::config::{PullPolicy, last_value};
use crate::engine::Context;
use crate::render::kubelet;

pub async fn ready(cx: &Context) -> Option<Finding> {
    let error = cx.supervisor().runtime()?.check_ready().await.err()?;
    Some(Finding::error("CRI", format!("{error}; start it, or name its socket with --cri-socket")))
}

/// With two drivers, the kubelet and the runtime keep killing each other's containers.
pub async fn cgroup_driver(cx: &Context) -> Option<Finding> {
    let (spec, runtime) = (cx.spec(), cx.supervisor().runtime()?);
    if runtime.tells_its_cgroup_driver().await {
        return None;
    }
    let theirs = if runtime.settings().await?.uses_systemd_cgroups? { "systemd" } else { "cgroupfs" };
    let config = kubelet::config(spec).ok()?;
    let ours = last_value(&spec.init().node.kubelet_args, "cgroup-driver").or(config["cgroupDriver"].as_str())?;
    let text = format!(
        "the kubelet would use the {ours} cgroup driver and the runtime uses {theirs}; change containerd's SystemdCgroup, or the kubelet's cgroupDriver"
    );
    (ours != theirs).then(|| Finding::error("CgroupDriver", text))
}

/// The runtime starts every pod from an image that its own configuration names.
pub async fn sandbox_image(cx: &Context) -> Option<Finding> {
    let runtime = cx.supervisor().runtime()?;
    let image = runtime.settings().await?.sandbox_image?;
    if runtime.has_image(&image).await.ok()? || cx.has_acted(crate::engine::Action::Pulled, &image) {
        return None;
    }
    // The runtime would pull it whatever the node's policy is.
    let error = images::ensure_one(cx, runtime, &image, PullPolicy::IfNotPresent).await.err()?;
    let text = format!(
        "no pod can start, because the runtime cannot get {image}; set its sandbox_image to {}: {error}",
        cx.spec().pause_image()
    );
    Some(Finding::error("SandboxImage", text))
}
