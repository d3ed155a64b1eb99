//! The phases of `join`.

use futures::future::try_join_all;

use super::{
    authorities, certificates, download_certs, enrolment, etcd_join, hardening, kubeconfigs, kubelet, node, preflight,
    rollback, settings, static_pods, wait,
};
use crate::config::Component;
use crate::engine::{Context, Phase};
use crate::error::{Code, Error, Result};
use crate::pki::table::{ACCOUNTS, AUTHORITIES, Account, LEAVES};

const SERVERS: [Component; 3] = [Component::ApiServer, Component::ControllerManager, Component::Scheduler];

/// super-admin.conf stays on the first control plane, and the kubelet's credential comes with the kubelet.
fn accounts() -> impl Iterator<Item = &'static Account> {
    ACCOUNTS.iter().filter(|account| !["super-admin", "kubelet"].contains(&account.name))
}

fn check_endpoint(cx: &Context) -> Result<()> {
    if cx.spec().cluster().endpoint.is_some() {
        return Ok(());
    }
    Err(Error::new(
        Code::InvalidConfig,
        "the cluster has no controlPlaneEndpoint, so it cannot have a second control plane",
    )
    .hint("run `bootstrap init --control-plane-endpoint HOST:PORT` on the first control plane"))
}

fn check_certificates(cx: &Context) -> Result<()> {
    let cas = AUTHORITIES.iter().filter(|ca| ca.is_needed(cx.spec())).map(|ca| authorities::find(cx, ca).map(drop));
    Error::all(
        cas.chain([hardening::check(cx)])
            .chain(LEAVES.iter().map(|leaf| certificates::check(cx, leaf)))
            .filter_map(Result::err),
    )
}

async fn issue_certificates(cx: &Context) -> Result<()> {
    download_certs::require_shared_files(cx)?;
    hardening::ensure_files(cx).await?;
    try_join_all(
        LEAVES.iter().filter(|leaf| leaf.signer.is_needed(cx.spec())).map(|leaf| certificates::ensure(cx, leaf)),
    )
    .await?;
    authorities::ensure_service_account_key(cx).await
}

pub fn phases() -> Vec<Phase> {
    let write_kubeconfigs =
        async |cx: &Context| try_join_all(accounts().map(|account| kubeconfigs::ensure(cx, account))).await.map(drop);
    let check_kubeconfigs =
        |cx: &Context| Error::all(accounts().filter_map(|account| kubeconfigs::check(cx, account).err()));
    let write_manifests = async |cx: &Context| {
        static_pods::ensure(cx, Component::ApiServer).await?;
        try_join_all(SERVERS[1..].iter().map(|component| static_pods::ensure(cx, *component))).await.map(drop)
    };
    let check_manifests =
        |cx: &Context| Error::all(SERVERS.into_iter().filter_map(|component| static_pods::check(cx, component).err()));
    let wait_for_servers =
        async |cx: &Context| try_join_all(SERVERS.map(|component| wait::component(cx, component))).await.map(drop);
    let check_etcd = |cx: &Context| static_pods::check(cx, Component::Etcd);
    vec![
        Phase::new("preflight", "Check the machine and, for a control plane, pull the images", preflight::run),
        Phase::group("control-plane-prepare", "Prepare a control plane's files"),
        Phase::new(
            "control-plane-prepare/download-certs",
            "Fetch the keys that control planes share",
            download_certs::download,
        )
        .on_control_planes()
        .unless(check_endpoint)
        .after(["preflight"]),
        Phase::new("settings", "", settings::store)
            .after(["control-plane-prepare/download-certs"])
            .unless(settings::check),
        Phase::new("control-plane-prepare/certs", "Issue this node's certificates", issue_certificates)
            .on_control_planes()
            .unless(check_certificates)
            .after(["settings"]),
        Phase::new("control-plane-prepare/kubeconfig", "Write the kubeconfig files", write_kubeconfigs)
            .on_control_planes()
            .unless(check_kubeconfigs)
            .after(["settings"]),
        // An API server exits if its etcd does not serve it, which a learner does not.
        Phase::new("control-plane-prepare/control-plane", "Write the static pods", write_manifests)
            .on_control_planes()
            .unless(check_manifests)
            .unless(preflight::security::check)
            .after(["etcd-join", "control-plane-join/etcd"]),
        Phase::new(
            "check-etcd",
            "Check that etcd has a quorum and no stale member of this name or address",
            etcd_join::check,
        )
        .on_control_planes()
        .after(["control-plane-prepare/certs", "control-plane-prepare/kubeconfig"]),
        Phase::new("kubelet-start", "Write the kubelet's settings and start it", enrolment::begin)
            .after(["check-etcd"])
            .unless(kubelet::check),
        Phase::new("etcd-join", "Join etcd as a learner, and become a voter", etcd_join::join)
            .on_control_planes()
            .unless(check_etcd)
            .after(["kubelet-start"]),
        Phase::new("kubelet-wait-bootstrap", "Wait until the kubelet has its credential and a Node", enrolment::finish)
            .after(["wait-control-plane/apiserver"]),
        Phase::group("control-plane-join", "Make this node a control plane"),
        Phase::new("control-plane-join/etcd", "The same as etcd-join", etcd_join::join)
            .on_control_planes()
            .after(["etcd-join"]),
        Phase::new(
            "control-plane-join/mark-control-plane",
            "Label and taint this node as a control plane",
            node::mark_control_plane,
        )
        .on_control_planes()
        .after(["kubelet-wait-bootstrap"]),
        Phase::group("wait-control-plane", "Wait until this node's control plane is healthy"),
        Phase::new("wait-control-plane/apiserver", "", async |cx| wait::component(cx, Component::ApiServer).await)
            .on_control_planes()
            .after(["control-plane-prepare"]),
        Phase::new("wait-control-plane/all", "", wait_for_servers)
            .on_control_planes()
            .after(["wait-control-plane/apiserver"]),
        Phase::new("wait-control-plane/served", "", wait::note_service)
            .on_control_planes()
            .after(["wait-control-plane/apiserver"]),
        Phase::new("confirm", "", rollback::confirm).after(["wait-control-plane", "kubelet-wait-bootstrap"]),
    ]
}
