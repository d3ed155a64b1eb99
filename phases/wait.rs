//! Waiting for the kubelet and the control plane.

use std::time::{Duration, Instant};

use super::static_pods;
use crate::cluster::Api;
use crate::config::{Component, GoDuration};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::host::files;
use crate::render::{kubelet, pod};

/// The kubelet has replaced a pod by this long after its manifest changed. If it has not, the file was only
/// touched or reformatted, and the pod that is running is the right one.
const REPLACEMENT_TIME: Duration = Duration::from_secs(90);

async fn healthy(cx: &Context, what: &str, url: &str, timeout: GoDuration) -> Result<()> {
    let unusable = |why| Error::new(Code::InvalidConfig, format!("cannot check the health of {what}: {why}"));
    let (server, path) = url.split_at(url.rfind('/').unwrap_or_default());
    let api = Api::probe(server).map_err(unusable)?;
    cx.wait(format!("{what} at {url}"), timeout, async || api.fetch(path).await.map_err(Error::pending)).await.map(drop)
}

pub async fn kubelet(cx: &Context) -> Result<()> {
    let config = cx.read(&cx.layout().kubelet_config())?.unwrap_or_default();
    match kubelet::health_url(cx.spec(), &config) {
        Some(url) => healthy(cx, "the kubelet", &url, cx.spec().init().timeouts.kubelet_health).await,
        None => Ok(()),
    }
}

/// Keeps an old instance that is about to be replaced from answering for the new one.
async fn is_current(cx: &Context, component: Component) -> Result<()> {
    let since =
        cx.supervisor().running_since(component).await.ok_or_else(|| Error::pending("it has not been started"))?;
    let written = files::modified(&cx.layout().manifest(component)).filter(|written| *written > since);
    match written.and_then(|written| written.elapsed().ok()) {
        Some(age) if age < REPLACEMENT_TIME => {
            Err(Error::pending("the pod from before its manifest changed is still running"))
        }
        _ => Ok(()),
    }
}

pub async fn component(cx: &Context, component: Component) -> Result<()> {
    let (spec, began) = (cx.spec(), Instant::now());
    let Some(manifest) = static_pods::on_disk(cx, component)? else { return Ok(()) };
    let timeout = spec.init().timeouts.component_health;
    let hint = |error: Error| match (error.code, &spec.sandbox) {
        (Code::Timeout, None) => error
            .hint("see `journalctl -u kubelet` and the pod's log under /var/log/pods, and run the same command again"),
        (Code::Timeout, Some(sandbox)) => error.hint(format!("see the logs in {}/logs", sandbox.root.display())),
        _ => error,
    };
    cx.wait(component, timeout, async || is_current(cx, component).await).await.map_err(hint)?;
    let left = GoDuration(Duration::from_secs(timeout.0.saturating_sub(began.elapsed()).as_secs()));
    let url = pod::health_url(spec, component, &manifest);
    match component {
        Component::ApiServer => cx.api_server_ready(left).await.map(drop),
        // Over TLS etcd wants a client certificate; the API server's readiness then speaks for it.
        Component::Etcd if url.starts_with("https") => Ok(()),
        _ => healthy(cx, component.word(), &url, left).await,
    }
    .map_err(hint)
}

pub async fn admin_rights(cx: &Context) -> Result<()> {
    cx.cluster().await?;
    let marker = cx.layout().served_marker();
    if cx.exists(&marker) { Ok(()) } else { cx.record(&File::private(marker, "")) }
}
