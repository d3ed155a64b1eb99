//! Waiting for the kubelet and the control plane.

use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;

use super::static_pods;
use crate::cluster::{Api, Route, tls};
use crate::config::{Component, GoDuration};
use crate::engine::{Action, Context, File};
use crate::error::{Code, Error, Result};
use crate::host::Watch;
use crate::pki::Certificate;
use crate::render::{kubelet, pod};

/// A server that is watching its certificate has loaded a new one by then.
const RELOAD_TIME: Duration = Duration::from_secs(3);
const LONG_ENOUGH: Duration = Duration::from_secs(60 * 24 * 3600);

/// `credential` is a kubeconfig's name. It is read each time, since it may be being repaired.
async fn probe(cx: &Context, url: &str, credential: Option<&str>) -> Result<()> {
    let (server, path) = url.split_at(url.rfind('/').unwrap_or_default());
    let unusable = |why| Error::new(Code::InvalidConfig, format!("cannot ask {url}: {why}"));
    let known = credential.and_then(|name| cx.client(&cx.layout().kubeconfig(name), Route::Local(server)).ok());
    let api = known.map_or_else(|| Api::probe(server).map_err(unusable), Ok)?;
    api.fetch(path).await.map(drop).map_err(|error| Error::pending(format!("{url}: {error}")))
}

pub async fn health(cx: &Context, component: Component) -> Result<()> {
    let manifest = static_pods::on_disk(cx, component)?.unwrap_or_default();
    let url = pod::health_url(cx.spec(), component, &manifest);
    match component {
        // Over TLS etcd wants a client certificate; the API server's readiness then speaks for it.
        Component::Etcd if url.starts_with("https") => Ok(()),
        Component::ApiServer => probe(cx, &url, Some("admin")).await,
        _ => probe(cx, &url, None).await,
    }
}

pub async fn kubelet_health(cx: &Context) -> Result<()> {
    let config = cx.read(&cx.layout().kubelet_config())?.unwrap_or_default();
    let Some(url) = kubelet::health_url(cx.spec(), &config) else { return Ok(()) };
    probe(cx, &url, None).await
}

async fn kubelet_under(cx: &Context, watch: Watch) -> Result<()> {
    cx.watch(watch, "the kubelet", cx.spec().init().timeouts.kubelet_health, async || kubelet_health(cx).await)
        .await
        .map(drop)
}

pub async fn kubelet(cx: &Context) -> Result<()> {
    kubelet_under(cx, Watch::Everything(cx.began())).await
}

/// For a node on which components are known to be failing.
pub async fn kubelet_alone(cx: &Context) -> Result<()> {
    kubelet_under(cx, Watch::Kubelet).await
}

/// An old instance that is about to be replaced never answers for the new one.
async fn until_healthy(cx: &Context, component: Component, watch: Watch, is_successor: bool) -> Result<()> {
    let (spec, supervisor) = (cx.spec(), cx.supervisor());
    let probe = async || {
        if is_successor && !supervisor.runs_manifest(component, cx.layout()).await {
            return Err(Error::pending("it has not been started from its new manifest"));
        }
        supervisor.running_since(component).await.ok_or_else(|| Error::pending("it has not been started"))?;
        health(cx, component).await
    };
    let timeouts = &spec.init().timeouts;
    let timeout =
        if spec.upgrade.is_some() && is_successor { timeouts.upgrade_manifests } else { timeouts.component_health };
    let hint = |error: Error| match (error.code, &spec.sandbox) {
        (Code::Timeout, None) => error
            .hint("see `journalctl -u kubelet` and the pod's log under /var/log/pods, and run the same command again"),
        (Code::Timeout, Some(sandbox)) => error.hint(format!("see the logs in {}/logs", sandbox.root.display())),
        _ => error,
    };
    cx.watch(watch, component, timeout, probe).await.map_err(hint)?;
    if is_successor { cx.note_working(&cx.layout().manifest(component)) } else { Ok(()) }
}

/// Waits for the instance that comes from a manifest that has changed.
pub async fn successor(cx: &Context, component: Component) -> Result<()> {
    until_healthy(cx, component, Watch::Successor(component), true).await
}

/// Waits for a component whose earlier failures no longer count.
pub async fn recovered(cx: &Context, component: Component) -> Result<()> {
    until_healthy(cx, component, Watch::Only(component, SystemTime::now()), false).await
}

/// Returns once the API server shows its certificate or, unless `is_strict`, one as good. It is restarted only if it has
/// stopped watching the file, as it does for a while after that was deleted.
pub async fn certificate_in_use(cx: &Context, is_strict: bool) -> Result<()> {
    let manifest = &static_pods::on_disk(cx, Component::ApiServer)?.unwrap_or_default();
    let (path, since) =
        (cx.layout().certificate("apiserver"), cx.supervisor().running_since(Component::ApiServer).await);
    let is_shown =
        pod::flag(manifest, "tls-cert-file") == path.to_str() && pod::flag(manifest, "tls-sni-cert-key").is_none();
    let has_changed = since.is_some_and(|since| cx.changed_since(since, std::slice::from_ref(&path)).is_some());
    let Some(wanted) =
        cx.read(&path)?.filter(|_| is_shown && has_changed).and_then(|pem| Certificate::from_pem(&pem).ok())
    else {
        return Ok(());
    };
    let served = async || tls::served_certificate(&cx.spec().api_url()).await.ok().and_then(Certificate::from_der);
    let probe = async || {
        if served().await.as_ref() == Some(&wanted) { Ok(()) } else { Err(Error::pending("it shows the old one")) }
    };
    let is_as_good = |old: Certificate| {
        !is_strict && old.has_same_use(&wanted) && old.out_of_date(Timestamp::now() + LONG_ENOUGH).is_none()
    };
    if cx.watch(Watch::Kubelet, "the new certificate", GoDuration(RELOAD_TIME), probe).await.is_err()
        && !served().await.is_some_and(is_as_good)
    {
        let restart = cx.supervisor().restart(Component::ApiServer, manifest);
        cx.act(Action::Restarted, Component::ApiServer, "it did not load its new certificate", restart).await?;
        recovered(cx, Component::ApiServer).await?;
    }
    Ok(())
}

pub async fn component(cx: &Context, component: Component) -> Result<()> {
    let Some(manifest) = static_pods::on_disk(cx, component)? else { return Ok(()) };

    let is_successor = !pod::is_interim(&manifest) && cx.unconfirmed()?.contains_key(&cx.layout().manifest(component));
    let watch = if is_successor { Watch::Successor(component) } else { Watch::Everything(cx.began()) };
    until_healthy(cx, component, watch, is_successor).await?;
    if component == Component::ApiServer { certificate_in_use(cx, false).await } else { Ok(()) }
}

pub async fn admin_rights(cx: &Context) -> Result<()> {
    cx.cluster().await?;
    note_service(cx).await
}

/// From now on the node has data to lose.
pub async fn note_service(cx: &Context) -> Result<()> {
    let marker = cx.layout().served_marker();
    if cx.exists(&marker) { Ok(()) } else { cx.record(&File::private(marker, "")) }
}
