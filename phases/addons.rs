//! CoreDNS and kube-proxy.

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;

use super::{peers, settings};
use crate::cluster::ObjectRef;
use crate::config::yaml;
use crate::engine::{Context, Event};
use crate::error::Result;
use crate::render::{self, SYSTEM};

/// Whether the add-on is to be installed, and not just printed or left out.
fn is_wanted(cx: &Context, disabled: bool, objects: impl IntoIterator<Item = Value>) -> bool {
    if cx.spec().options.print_manifest {
        cx.emit(Event::Output(format!("---\n{}", yaml::write_all(objects).trim_end())));
    } else if disabled {
        cx.skip("it is disabled in the cluster's configuration");
    }
    !disabled && !cx.spec().options.print_manifest
}

/// An add-on may not be newer than any API server.
pub async fn is_turn_to_upgrade(cx: &Context) -> Result<bool> {
    let (servers, version) = (peers::api_servers(cx).await?, &cx.spec().version);
    let behind =
        peers::listed(servers.iter().filter(|(_, own)| own.as_ref() != Some(version)).map(|(name, _)| name.as_str()));
    if !behind.is_empty() {
        cx.skip(format!("it follows the last control plane, and these are not at {version} yet: {behind}"));
    }
    Ok(behind.is_empty())
}

pub fn check_coredns(cx: &Context) -> Result<()> {
    settings::check(cx)?;
    render::coredns::deployment(cx.spec(), None).map(drop)
}

pub async fn coredns(cx: &Context) -> Result<()> {
    let spec = cx.spec();
    let (mut support, corefile) = (render::coredns::support(spec), render::coredns::corefile(spec));
    if !is_wanted(
        cx,
        spec.cluster().dns.disabled,
        support.iter().cloned().chain([corefile.clone(), render::coredns::deployment(spec, None)?]),
    ) {
        return Ok(());
    }
    let cluster = cx.cluster().await?;
    let (map, deployment) =
        (ObjectRef::of(&corefile), ObjectRef::new::<Deployment>(Some(SYSTEM), render::coredns::NAME));
    let (live_corefile, live) = tokio::try_join!(cluster.get(&map), cluster.get(&deployment))?;
    // Once it exists, the Corefile is the operator's.
    support.extend(live_corefile.is_none().then_some(corefile));
    cluster.ensure_all(support).await?;
    cluster.ensure(&render::coredns::deployment(spec, live.as_ref())?).await.map(drop)
}

pub fn check_kube_proxy(cx: &Context) -> Result<()> {
    settings::check(cx)?;
    render::kube_proxy::objects(cx.spec(), None, None).map(drop)
}

pub async fn kube_proxy(cx: &Context) -> Result<()> {
    let (support, daemon_set) = render::kube_proxy::objects(cx.spec(), None, None)?;
    if !is_wanted(cx, cx.spec().cluster().proxy.disabled, support.iter().chain([&daemon_set]).cloned()) {
        return Ok(());
    }
    let cluster = cx.cluster().await?;
    let (map, pods) = (ObjectRef::of(&support[0]), ObjectRef::of(&daemon_set));
    let (map, pods) = tokio::try_join!(cluster.get(&map), cluster.get(&pods))?;
    let image = |pods: &Value| render::pod::container_of_workload(pods)["image"].clone();
    if pods.as_ref().is_some_and(|pods| image(pods) != image(&daemon_set)) && !is_turn_to_upgrade(cx).await? {
        return Ok(());
    }
    let (support, daemon_set) = render::kube_proxy::objects(cx.spec(), map.as_ref(), pods.as_ref())?;
    cluster.ensure_all(support).await?;
    cluster.ensure(&daemon_set).await.map(drop)
}
