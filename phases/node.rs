//! This machine's Node object.

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::cluster::{ObjectRef, Route};
use crate::config::{CONTROL_PLANE_ROLE, Spec, Taint};
use crate::engine::{Action, Context, Objects};
use crate::error::{Error, Result};
use crate::host::systemd::KUBELET;
use crate::render::{items, kubelet, rbac};

/// The taints that this program has put on the Node. One that the operator then removes, as is usual on a
/// single-node cluster, is not put back.
const APPLIED_TAINTS: &str = "bootstrap/applied-taints";

pub const SOCKET_ANNOTATION: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

pub fn this_node(cx: &Context) -> ObjectRef {
    ObjectRef::new::<Node>(None, &cx.spec().registered_name())
}

/// The cluster, with the best credential that this node has.
pub async fn cluster(cx: &Context) -> Result<Objects<'_>> {
    if !cx.spec().is_worker() {
        return cx.cluster().await;
    }
    let given = cx.spec().options.kubeconfig.as_ref().map(|path| cx.client(path, Route::AsWritten));
    Ok(cx.objects(Some(given.unwrap_or_else(|| cx.connect(&super::enrolment::valid_credential(cx)?))?)))
}

/// The Node's taints once those wanted now have taken the place of those applied before.
fn retaint(live: &[Value], applied: &[Value], wanted: &[Value]) -> Vec<Value> {
    let same_slot = |a: &Value, b: &Value| a["key"] == b["key"] && a["effect"] == b["effect"];
    let new: Vec<_> = wanted.iter().filter(|taint| !applied.contains(taint)).collect();
    let dropped = applied.iter().filter(|taint| !wanted.contains(taint));
    let replaced: Vec<_> = dropped.chain(new.iter().copied().filter(|taint| !live.contains(taint))).collect();
    let kept = live.iter().filter(|taint| !replaced.iter().any(|other| same_slot(taint, other)));
    new.iter().copied().filter(|taint| !live.contains(taint)).chain(kept).cloned().collect()
}

/// A kubelet registers only as it starts, so one whose Node has been deleted is restarted.
pub async fn wait_until_registered(cx: &Context, cluster: &Objects<'_>) -> Result<()> {
    let id = this_node(cx);
    let registered =
        async || cluster.get(&id).await?.map(drop).ok_or_else(|| Error::pending("the kubelet has not registered it"));
    if registered().await.is_ok() {
        return Ok(());
    }
    let since = cx.started("kubelet", KUBELET.state().await.and_then(|state| state.running_since));
    if cx.spec().running.is_some() && since.is_some_and(|since| since < cx.began()) {
        cx.act(Action::Restarted, "kubelet", "its Node does not exist", KUBELET.restart()).await?;
    }
    cx.wait(&id, cx.spec().init().timeouts.kubelet_health, registered).await.map(drop)
}

pub async fn mark_control_plane(cx: &Context) -> Result<()> {
    let init = cx.spec().init();
    let wanted = json!(init.node.taints.clone().unwrap_or_else(|| vec![Taint::control_plane()]));
    let edit = |node: &Value| {
        let noted =
            node["metadata"]["annotations"][APPLIED_TAINTS].as_str().and_then(|text| serde_json::from_str(text).ok());
        let applied: Vec<Value> = noted.unwrap_or_default();
        let taints = retaint(items(&node["spec"]["taints"]), &applied, items(&wanted));
        let mut patch = json!({"metadata": {"annotations": {APPLIED_TAINTS: wanted.to_string()}}});
        if taints != items(&node["spec"]["taints"]) {
            patch["spec"] = json!({"taints": taints});
        }
        // The second label too is the operator's to remove.
        if node["metadata"]["labels"].get(CONTROL_PLANE_ROLE).is_none() {
            patch["metadata"]["labels"] =
                json!({CONTROL_PLANE_ROLE: "", "node.kubernetes.io/exclude-from-external-load-balancers": ""});
        }
        patch
    };
    let cluster = cx.cluster().await?;
    // A cluster that is being upgraded by joining new machines does not have this binding yet.
    cluster.ensure_all(rbac::kubelet_client_binding(cx.spec()).filter(|_| cx.spec().join.is_some())).await?;
    wait_until_registered(cx, &cluster).await?;
    cluster.amend(&this_node(cx), init.timeouts.kubelet_health, "marked as a control plane", edit).await
}

/// A kubeadm that has no instance configuration looks there for the runtime's socket.
pub fn needs_socket_annotation(spec: &Spec) -> bool {
    spec.sandbox.is_none() && (!kubelet::has_instance_config(spec) || spec.release.annotates_cri_socket)
}

pub async fn annotate_cri_socket(cx: &Context, cluster: &Objects<'_>) -> Result<()> {
    let spec = cx.spec();
    if !needs_socket_annotation(spec) {
        return Ok(());
    }
    let edit = |_: &Value| json!({"metadata": {"annotations": {SOCKET_ANNOTATION: spec.cri_socket}}});
    cluster.amend(&this_node(cx), spec.init().timeouts.kubelet_health, "runtime socket recorded", edit).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(live: &str, applied: &str, wanted: &str) -> String {
        let taints = |keys: &str| {
            keys.chars().map(|key| json!({"key": key.to_ascii_lowercase(), "value": key})).collect::<Vec<_>>()
        };
        retaint(&taints(live), &taints(applied), &taints(wanted))
            .iter()
            .filter_map(|taint| taint["value"].as_str())
            .collect()
    }

    #[test]
    fn taints_follow_the_configuration_and_leave_those_of_others() {
        assert_eq!(after("x", "", "a"), "ax");
        assert_eq!(after("xa", "", "a"), "xa");
        assert_eq!(after("ax", "a", "b"), "bx");
        assert_eq!(after("ax", "a", "A"), "Ax");
    }

    #[test]
    fn a_taint_that_the_operator_removed_stays_removed() {
        assert_eq!(after("x", "a", "a"), "x");
    }
}
