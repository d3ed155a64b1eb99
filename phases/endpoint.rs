//! A change of the cluster's endpoint. No node can see another's files, so each is marked until it has followed.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use super::{kubeconfigs, node, peers};
use crate::cluster::{ObjectRef, tls};
use crate::config::DEFAULT_API_PORT;
use crate::config::kubeconfig::Kubeconfig;
use crate::engine::{Context, File, Objects};
use crate::error::{Code, Error, Result};

/// A Node's label, for finding it, and its annotation, which holds the URL.
const MARK: &str = "bootstrap/old-endpoint";

fn old_endpoint(node: &Value) -> Option<&str> {
    node["metadata"]["annotations"][MARK].as_str()
}

/// Comes before `cluster-info` is rewritten, since only that still says what the endpoint was.
pub async fn mark_other_nodes(cx: &Context, cluster: &Objects<'_>, old: &str) -> Result<()> {
    let (spec, new, nodes) = (cx.spec(), cx.spec().cluster_endpoint().url(), ObjectRef::new::<Node>(None, ""));
    let is_behind = |node: &&Value| old_endpoint(node).is_some_and(|url| url != new);
    let mut behind: Vec<_> =
        cluster.labelled(&nodes, MARK).await?.iter().filter(is_behind).map(|node| ObjectRef::of(node).name).collect();
    if old != new {
        if let Err(why) = tls::served_certificate(&new).await {
            cx.warn(format!("the new endpoint does not answer yet, and kube-proxy is about to use it: {why}"));
        }
        let unmarked = cluster.labelled(&nodes, &format!("!{MARK}")).await?;
        let names: Vec<_> = unmarked
            .iter()
            .map(|node| ObjectRef::of(node).name)
            .filter(|name| *name != spec.registered_name())
            .collect();
        let edit = |_: &Value| json!({"metadata": {"labels": {MARK: ""}, "annotations": {MARK: old}}});
        let mark = async |name: &String| {
            cluster
                .amend(
                    &ObjectRef::new::<Node>(None, name),
                    spec.init().timeouts.api_call,
                    "it uses the old endpoint",
                    edit,
                )
                .await
        };
        futures::stream::iter(&names).map(mark).buffer_unordered(16).try_collect::<()>().await?;
        behind.extend(names);
    }
    if !behind.is_empty() {
        let names = peers::listed(behind.iter().map(String::as_str));
        cx.warn(format!("these nodes still use an old endpoint; run `bootstrap upgrade node` on each: {names}"));
    }
    Ok(())
}

/// Points a worker's kubelet at the new endpoint. One that was given some other address keeps it.
pub async fn follow(cx: &Context, cluster: &Objects<'_>) -> Result<()> {
    let (node, Ok(present)) = (cluster.get(&node::this_node(cx)).await?, kubeconfigs::read(cx, "kubelet")?) else {
        return Ok(());
    };
    if node.as_ref().and_then(old_endpoint) != Some(&present.server) {
        return Ok(());
    }
    let Some(server) = cx.spec().cluster().endpoint.as_ref().map(|endpoint| endpoint.or_port(DEFAULT_API_PORT).url())
    else {
        return Ok(());
    };
    let moved = Kubeconfig { server, user_name: format!("system:node:{}", cx.spec().node_name), ..present };
    let whole = kubeconfigs::with_files(cx, &moved).map_err(|why| Error::new(Code::BadKubeconfig, why))?;
    cx.connect(&whole)?.check_reachable(std::time::Duration::from_secs(5)).await.map_err(|error| {
        Error { code: Code::EndpointUnreachable, ..error.finally() }
            .hint("the kubelet keeps the old endpoint; run `bootstrap upgrade node` on every control plane first")
    })?;
    let reason = format!("the server is now {}", moved.server);
    cx.ensure(File::private(cx.layout().kubeconfig("kubelet"), moved.to_yaml()).revertible(true), &reason)
}

pub async fn unmark(cx: &Context, cluster: &Objects<'_>) -> Result<()> {
    let edit = |node: &Value| match old_endpoint(node) {
        Some(_) => json!({"metadata": {"labels": {MARK: null}, "annotations": {MARK: null}}}),
        None => json!({}),
    };
    cluster.amend(&node::this_node(cx), cx.spec().init().timeouts.api_call, "it uses the new endpoint", edit).await
}
