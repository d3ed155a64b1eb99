//! The phases of `upgrade apply` and `upgrade node`.

mod control_plane;
mod health;
pub mod plan;
mod rest;

pub use self::control_plane::snapshot_path;
use super::{bootstrap_token, hardening, kubelet, preflight, rollback, settings, static_pods, wait};
use crate::config::Component;
use crate::engine::{Context, Phase};
use crate::render::pod;

/// For a run that cannot ask the cluster: sees through, or else undoes, what a killed one has left.
pub fn recovery() -> Vec<Phase> {
    let resume = async |cx: &Context| {
        if cx.unconfirmed()?.is_empty() {
            return Err(crate::engine::resolve::upgrade::unreadable());
        }
        kubelet::restart_if_stale(cx).await?;
        for component in [Component::Etcd, Component::ApiServer] {
            if static_pods::on_disk(cx, component)?.is_some_and(|manifest| pod::is_interim(&manifest)) {
                static_pods::ensure(cx, component).await?;
            }
            wait::component(cx, component).await?;
        }
        Ok(())
    };
    vec![Phase::new("preflight", "", resume)]
}

fn component(component: Component) -> Phase {
    let work = async move |cx: &Context| control_plane::replace(cx, component).await;
    Phase::new(format!("control-plane/{}", component.short_name()), "", work)
        .unless(move |cx| static_pods::check(cx, component))
        .unless(move |cx| control_plane::check(cx, component))
        .on_control_planes()
}

/// `upgrade node` leaves out the phases that change what the cluster stores.
pub fn phases(follows_cluster: bool) -> Vec<Phase> {
    let mut phases = vec![
        Phase::new("preflight", "Check versions and the cluster's health, and pull the images", health::preflight),
        Phase::group("control-plane", "Save etcd's data, and replace this node's components one by one"),
        Phase::new("control-plane/snapshot", "", control_plane::snapshot).after(["preflight"]).on_control_planes(),
        Phase::new("control-plane/hardening", "", hardening::ensure_files)
            .after(["control-plane/snapshot"])
            .unless(hardening::check),
        Phase::new("control-plane/settings", "", settings::store)
            .after(["control-plane/hardening"])
            .unless(settings::check),
        component(Component::Etcd).after(["control-plane/settings"]),
        component(Component::ApiServer).after(["control-plane/etcd"]).unless(preflight::security::check),
        component(Component::ControllerManager).after(["control-plane/apiserver"]),
        component(Component::Scheduler).after(["control-plane/apiserver"]),
        Phase::group("upload-config", "Store the configuration in the cluster"),
        Phase::new("upload-config/kubeadm", "Store the ClusterConfiguration", settings::upload_cluster_config)
            .after(["confirm"]),
        Phase::new("upload-config/kubelet", "Store the kubelet's configuration", settings::upload_kubelet_config)
            .after(["confirm"]),
        Phase::new("kubelet-config", "Bring the kubelet's settings up to date", rest::kubelet)
            .after(["control-plane"])
            .unless(kubelet::check),
        Phase::new("confirm", "", rollback::confirm).after(["kubelet-config"]),
        Phase::new("bootstrap-token", "Bring the rules by which nodes join up to date", bootstrap_token::ensure_rules)
            .after(["confirm"]),
        Phase::group("addon", "Upgrade the add-ons, on the last control plane"),
        Phase::new("addon/coredns", "Upgrade CoreDNS", rest::coredns)
            .after(["confirm", "upload-config"])
            .on_control_planes(),
        Phase::new("addon/kube-proxy", "Upgrade kube-proxy", rest::kube_proxy)
            .after(["confirm", "upload-config"])
            .on_control_planes(),
        Phase::new("post-upgrade", "Bring this node's annotations up to date", rest::annotations)
            .after(["addon", "bootstrap-token"]),
    ];
    phases.retain(|phase| !follows_cluster || !(phase.is_in("upload-config") || phase.is_in("bootstrap-token")));
    phases
}
