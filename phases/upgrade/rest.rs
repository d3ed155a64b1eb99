//! What follows the control plane: the kubelet's files, the add-ons and the Node.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use serde_json::{Value, json};

use crate::cluster::ObjectRef;
use crate::engine::Context;
use crate::error::Result;
use crate::phases::{addons, endpoint, kubeconfigs, kubelet, node, wait};
use crate::pki::table::KUBELET_ACCOUNT;
use crate::render::{self, SYSTEM};

pub async fn kubelet(cx: &Context) -> Result<()> {
    if cx.spec().is_worker() {
        endpoint::follow(cx, &node::cluster(cx).await?).await?;
    } else if kubeconfigs::check(cx, &KUBELET_ACCOUNT).is_ok() {
        kubeconfigs::ensure(cx, &KUBELET_ACCOUNT).await?;
    }
    kubelet::start(cx).await?;
    wait::kubelet(cx).await
}

/// One that the operator has removed stays away.
async fn is_due(cx: &Context, workload: ObjectRef) -> Result<bool> {
    if cx.cluster().await?.get(&workload).await?.is_none() {
        cx.skip("it is not installed");
        return Ok(false);
    }
    addons::is_turn_to_upgrade(cx).await
}

pub async fn coredns(cx: &Context) -> Result<()> {
    let workload = ObjectRef::new::<Deployment>(Some(SYSTEM), render::coredns::NAME);
    if is_due(cx, workload).await? { addons::coredns(cx).await } else { Ok(()) }
}

pub async fn kube_proxy(cx: &Context) -> Result<()> {
    let workload = ObjectRef::new::<DaemonSet>(Some(SYSTEM), render::kube_proxy::NAME);
    if is_due(cx, workload).await? { addons::kube_proxy(cx).await } else { Ok(()) }
}

pub async fn annotations(cx: &Context) -> Result<()> {
    let (spec, cluster) = (cx.spec(), node::cluster(cx).await?);
    let id = node::this_node(cx);
    if cluster.get(&id).await?.is_none() {
        cx.warn(format!("the cluster has no {id}"));
        return Ok(());
    }
    endpoint::unmark(cx, &cluster).await?;
    let edit = |node: &Value| match node["metadata"]["annotations"].get(node::SOCKET_ANNOTATION) {
        Some(_) if !node::needs_socket_annotation(spec) => {
            json!({"metadata": {"annotations": {node::SOCKET_ANNOTATION: null}}})
        }
        _ => json!({}),
    };
    cluster.amend(&id, spec.init().timeouts.api_call, "the kubelet's own files name the runtime's socket", edit).await
}
