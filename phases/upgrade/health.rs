//! Whether the cluster is fit to be upgraded.

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use crate::cluster::{ObjectRef, readiness};
use crate::config::{CONTROL_PLANE_ROLE, Version, skew};
use crate::engine::Context;
use crate::error::Result;
use crate::phases::preflight::{self, Finding};
use crate::phases::{peers, static_pods};

pub fn kubelet_version(node: &Value) -> Option<Version> {
    node["status"]["nodeInfo"]["kubeletVersion"].as_str()?.parse().ok()
}

fn finding<'a>(check: &str, what: &str, names: impl Iterator<Item = &'a str>) -> Option<Finding> {
    Some(peers::listed(names))
        .filter(|names| !names.is_empty())
        .map(|names| Finding::error(check, format!("{what}: {names}")))
}

/// `nodes` are all of the cluster's.
pub async fn findings(cx: &Context, nodes: &[Value]) -> Result<Vec<Finding>> {
    let spec = cx.spec();
    let named = |test: &dyn Fn(&Value) -> bool| {
        nodes.iter().filter(|node| test(node)).filter_map(|node| node["metadata"]["name"].as_str()).collect::<Vec<_>>()
    };
    // This node may be unwell because of the very run that is being resumed.
    let resumes = !cx.unconfirmed()?.is_empty();
    let unready = named(&|node| {
        node["metadata"]["labels"].get(CONTROL_PLANE_ROLE).is_some() && !readiness::is_true(node, "Ready")
    });
    let unready = unready.into_iter().filter(|name| !resumes || *name != spec.registered_name());
    let old_kubelets = named(&|node| {
        !spec.options.force && kubelet_version(node).is_some_and(|own| skew::is_kubelet_too_old(&own, &spec.version))
    });
    let servers = peers::api_servers(cx).await?;
    let old_servers = servers
        .iter()
        .filter(|(_, own)| own.as_ref().is_some_and(|own| skew::is_api_server_too_old(own, &spec.version)));
    let missing =
        spec.cluster().components().filter(|component| !matches!(static_pods::on_disk(cx, *component), Ok(Some(_))));
    let found = [
        finding("ControlPlaneNodesReady", "these control planes are not Ready", unready),
        finding(
            "KubeletVersion",
            &format!("these nodes' kubelets are too old for {}", spec.version),
            old_kubelets.into_iter(),
        ),
        finding(
            "ControlPlaneVersion",
            "these control planes have not finished the last upgrade",
            old_servers.map(|(name, _)| &**name),
        ),
        finding(
            "StaticPodManifest",
            "`bootstrap init` has to repair these manifests first",
            missing.map(|component| component.word()),
        ),
    ];
    Ok(found.into_iter().flatten().collect())
}

pub async fn all_nodes(cx: &Context) -> Result<Vec<Value>> {
    cx.cluster().await?.labelled(&ObjectRef::new::<Node>(None, ""), "").await
}

pub async fn preflight(cx: &Context) -> Result<()> {
    let (spec, ignored) = (cx.spec(), &cx.spec().init().node.ignored_checks);
    preflight::report(cx, ignored, preflight::privileges())?;
    if spec.is_worker() {
        return Ok(());
    }
    // A node that catches up is making the cluster more even, whatever state the others are in.
    if spec.upgrade.as_ref().is_some_and(|upgrade| !upgrade.follows_cluster) {
        preflight::report(cx, ignored, findings(cx, &all_nodes(cx).await?).await?)?;
    }
    preflight::report(cx, ignored, preflight::images::ensure(cx).await)
}
