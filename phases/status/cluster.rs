//! What the node can see of its cluster.

use std::time::Duration;

use serde_json::Value;

use super::{Etcd, PATIENCE, Status};
use crate::cluster::{Api, ObjectRef, Route, admin_binding, readiness};
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::phases::rotation::{Progress, next_step};
use crate::phases::{enrolment, etcd_members, node};
use crate::render::rbac;

pub async fn etcd(cx: &Context, status: &mut Status) {
    if cx.layout().etcd_data.is_none() {
        return;
    }
    let members = match etcd_members::list(cx, &cx.layout().kubeconfig("admin")).await {
        Ok(members) => members,
        Err(error) => {
            return status.add(
                "EtcdUnreachable",
                format!("no etcd member can be asked: {error}"),
                "mend the other problems, and then: bootstrap etcd members",
            );
        }
    };
    let is_up = |member: &Value| member["health"] == "leader" || member["health"] == "healthy";
    let voters = || members.iter().filter(|member| member["role"] == "voter");
    let has_quorum = voters().filter(|member| is_up(member)).count() * 2 > voters().count();
    for member in members.iter().filter(|member| has_quorum || member["health"] != "no-leader") {
        let name =
            member["name"].as_str().filter(|name| !name.is_empty()).or(member["id"].as_str()).unwrap_or_default();
        let fix = format!("bring its node back or, if that is gone for good: bootstrap etcd remove-member {name}");
        if !is_up(member) {
            status.add(
                "EtcdMemberDown",
                format!("the etcd member {name} does not answer, or is cut off"),
                if has_quorum { &fix } else { "bring its node back" },
            );
        } else if member["role"] == "learner" {
            status.add(
                "EtcdLearner",
                format!("the etcd member {name} has not finished joining"),
                "bootstrap join, again on its node",
            );
        }
    }
    if !has_quorum {
        status.add(
            "EtcdNoQuorum",
            "etcd has no quorum",
            "bring its members back or, if they are gone: bootstrap etcd restore SNAPSHOT",
        );
    }
    status.etcd = Some(Etcd { has_quorum, members });
}

/// The first of the node's credentials that may read the admin binding. admin.conf may not, once that is changed.
async fn admin(cx: &Context) -> Result<(Api, Option<Value>)> {
    let (url, id) = (cx.spec().api_url(), ObjectRef::of(&rbac::admin_binding()));
    let ask = async |name| {
        let api = cx.client(&cx.layout().kubeconfig(name), Route::Local(&url))?;
        let live = api.get(&id).await?;
        Ok::<_, Error>((api, live))
    };
    match ask("admin").await {
        Err(first) => ask("super-admin").await.map_err(|_| first),
        found => found,
    }
}

async fn binding(cx: &Context, status: &mut Status) -> Option<Api> {
    let super_admin = cx.layout().kubeconfig("super-admin");
    let fix = format!(
        "kubectl --kubeconfig {} delete clusterrolebinding {} --ignore-not-found && bootstrap init",
        super_admin.display(),
        rbac::CLUSTER_ADMINS
    );
    let fix =
        if cx.exists(&super_admin) { fix } else { format!("bootstrap init phase kubeconfig super-admin && {fix}") };
    let (api, why) = match tokio::time::timeout(PATIENCE, admin(cx)).await.ok()? {
        Ok((api, Some(live))) if admin_binding::holds(&live) == admin_binding::holds(&rbac::admin_binding()) => {
            (Some(api), None)
        }
        Ok((api, Some(live))) => (Some(api), Some(format!("binds {}", admin_binding::holds(&live)))),
        Ok((api, None)) => (Some(api), Some("does not exist".to_owned())),
        Err(error) if error.is_forbidden() => (None, Some("gives admin.conf no rights".to_owned())),
        Err(_) => return None,
    };
    status.admin_binding = Some(if why.is_some() { "changed" } else { "intact" });
    why.into_iter().for_each(|why| {
        status.add("AdminBindingChanged", format!("the ClusterRoleBinding {} {why}", rbac::CLUSTER_ADMINS), &fix)
    });
    api
}

pub async fn objects(cx: &Context, status: &mut Status) {
    let own = || {
        enrolment::valid_credential(cx).and_then(|own| cx.connect(&own)).ok().map(|api| api.patient_for(Duration::ZERO))
    };
    let Some(api) = (if cx.spec().is_worker() { own() } else { binding(cx, status).await }) else { return };
    let cluster = cx.objects(Some(api));
    match cluster.get(&node::this_node(cx)).await {
        _ if cx.spec().sandbox.is_some() => {}
        Ok(Some(live)) if readiness::is_true(&live, "Ready") => {}
        Ok(Some(live)) => status.add(
            "NodeNotReady",
            format!("this node is not Ready: {}", readiness::why_not(&live, "Ready")),
            "journalctl -u kubelet",
        ),
        Ok(None) => status.add("NodeMissing", "the cluster has no Node for this machine", "systemctl restart kubelet"),
        Err(error) => return status.add("ApiUnreachable", error, "bootstrap status, on a control plane"),
    }
    if let Some(progress) = Progress::read(cx, &cluster).await.ok().flatten().filter(|progress| !progress.is_over()) {
        status.add(
            "RotationUnfinished",
            format!("`certs rotate-ca` is at the stage `{}`", progress.record.stage),
            next_step(Some(&progress)),
        );
    }
}
