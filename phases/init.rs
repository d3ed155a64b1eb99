//! The phases of `init`.

use super::{
    addons, authorities, bootstrap_token, certificates, hardening, kubeconfigs, kubelet, manifests, node, preflight,
    rollback, settings, static_pods, upload_certs, wait,
};
use crate::config::Component;
use crate::engine::{Context, Phase, Selection};
use crate::error::Result;
use crate::pki::table::{ACCOUNTS, AUTHORITIES, Account, LEAVES, phase_name};

/// Nothing is written before these are over.
const READY: [&str; 2] = ["sandbox", "settings"];
const API_SERVER: [&str; 1] = ["wait-control-plane/apiserver"];

const ADMIN_BINDING: &str = "wait-control-plane/admin-binding";

/// The phases that write to the cluster what its stored configuration says.
const WRITERS: [&str; 8] = [
    "upload-config",
    "encrypt-secrets",
    "manifests",
    "upload-certs",
    "mark-control-plane",
    "bootstrap-token",
    "addon",
    "show-join-command",
];

/// For a run that could not ask the cluster for its configuration: the phases that bring the API server
/// back so that it can, or nothing if the run writes nothing to the cluster anyway.
pub fn recovery(selection: &Selection) -> Option<Selection> {
    let writes =
        phases(true).iter().any(|phase| selection.includes(phase) && WRITERS.iter().any(|name| phase.is_in(name)));
    writes.then(|| match selection {
        Selection::AllBut(skipped) => {
            Selection::AllBut(skipped.iter().cloned().chain(WRITERS.map(str::to_owned)).collect())
        }
        Selection::Only(_) => Selection::Only(ADMIN_BINDING.to_owned()),
    })
}

fn certs() -> Vec<Phase> {
    let mut phases = vec![Phase::group("certs", "Make the CAs, certificates and keys")];
    for ca in AUTHORITIES {
        let name = format!("certs/{}", phase_name(ca.stem));
        let authority = Phase::new(&name, ca.help, async move |cx| authorities::ensure(cx, ca).await);
        phases.push(authority.after(READY).unless(|cx| authorities::check(cx, ca)));
        phases.extend(LEAVES.iter().filter(|leaf| leaf.signer == ca).map(|leaf| {
            Phase::new(format!("certs/{}", phase_name(leaf.stem)), leaf.help, async move |cx| {
                certificates::ensure(cx, leaf).await
            })
            .after([&name])
            .unless(settings::check_if_own_folders)
            .unless(|cx| certificates::check(cx, leaf))
        }));
    }
    let help = "Make the key that signs service account tokens";
    phases.push(
        Phase::new("certs/sa", help, authorities::ensure_service_account_key)
            .after(READY)
            .unless(authorities::check_service_account_key),
    );
    phases
}

/// super-admin.conf is not spread to the control planes that came later.
fn is_left_out(cx: &Context, account: &Account) -> Result<bool> {
    let is_unasked = account.name == "super-admin"
        && !cx.spec().options.is_one_phase
        && !cx.exists(&cx.layout().kubeconfig(account.name));
    Ok(is_unasked && !static_pods::surroundings(cx)?.etcd_peers.is_empty())
}

fn kubeconfig() -> Vec<Phase> {
    let accounts = ACCOUNTS.iter().map(|account| {
        let phase = Phase::new(format!("kubeconfig/{}", account.name), account.help, async move |cx| {
            if is_left_out(cx, account)? { Ok(()) } else { kubeconfigs::ensure(cx, account).await }
        });
        let phase = phase
            .unless(settings::check_if_own_folders)
            .unless(|cx| if is_left_out(cx, account)? { Ok(()) } else { kubeconfigs::check(cx, account) });
        // Only the kubelet's key is needed at first. The others are made while the kubelet starts.
        if account.name == "kubelet" {
            phase.after(["certs/ca"]).on_nodes_only()
        } else {
            phase.after(["certs", "kubeconfig/kubelet"])
        }
    });
    [Phase::group("kubeconfig", "Write the kubeconfig files")].into_iter().chain(accounts).collect()
}

fn manifest(name: &str, component: Component) -> Phase {
    Phase::new(name, format!("Write the static pod for {component}"), async move |cx| {
        static_pods::ensure(cx, component).await
    })
    .unless(settings::check)
    .unless(move |cx| static_pods::check(cx, component))
}

fn waiting_for(component: Component) -> Phase {
    Phase::new(format!("wait-control-plane/{}", component.short_name()), "", async move |cx| {
        wait::component(cx, component).await
    })
}

/// On a new cluster, objects are written as soon as there is an API server. A running one is told of nothing
/// until all of this node works, so that a change that is rolled back leaves no trace in it.
pub fn phases(is_running: bool) -> Vec<Phase> {
    let writable = if is_running { ["confirm"] } else { API_SERVER };
    let first = [
        Phase::new("preflight", "Check the machine and pull the images", preflight::run),
        Phase::new("sandbox", "", settings::mark_sandbox).after(["preflight"]).implied(),
        Phase::new("control-plane/hardening", "", hardening::ensure_files).after(["sandbox"]).unless(hardening::check),
        Phase::new("settings", "", settings::store).after(["control-plane/hardening"]).unless(settings::check),
    ];
    let rest = [
        Phase::group("etcd", "Set up etcd"),
        manifest("etcd/local", Component::Etcd)
            .after(["certs/etcd-server", "certs/etcd-peer"])
            .unless(static_pods::check_etcd_data),
        Phase::group("control-plane", "Write the control plane's static pods"),
        manifest("control-plane/apiserver", Component::ApiServer)
            .after(["certs", "etcd"])
            .unless(preflight::security::check),
        // Started any earlier, these two are refused their leases and sit out a back-off.
        manifest("control-plane/controller-manager", Component::ControllerManager)
            .after(["kubeconfig/controller-manager"])
            .after(API_SERVER),
        manifest("control-plane/scheduler", Component::Scheduler).after(["kubeconfig/scheduler"]).after(API_SERVER),
        Phase::new("kubelet-start", "Write the kubelet's settings and start it", kubelet::start)
            .after(["kubeconfig/kubelet", "control-plane/apiserver"])
            .unless(settings::check)
            .unless(kubelet::check)
            .on_nodes_only(),
        Phase::group("wait-control-plane", "Wait until the control plane is healthy"),
        Phase::new("wait-control-plane/kubelet", "", wait::kubelet).after(["kubelet-start"]).on_nodes_only(),
        waiting_for(Component::Etcd).after(["kubelet-start"]),
        waiting_for(Component::ApiServer).after([
            "wait-control-plane/etcd",
            "kubeconfig/admin",
            "kubeconfig/super-admin",
        ]),
        Phase::new(ADMIN_BINDING, "", wait::admin_rights).after(API_SERVER),
        waiting_for(Component::ControllerManager).after(["control-plane/controller-manager"]),
        waiting_for(Component::Scheduler).after(["control-plane/scheduler"]),
        Phase::new("confirm", "", rollback::confirm).after(["wait-control-plane"]),
        Phase::group("upload-config", "Store the configuration in the cluster"),
        // Last, so that the cluster never stores a configuration that does not start.
        Phase::new("upload-config/kubeadm", "Store the ClusterConfiguration", settings::upload_cluster_config)
            .after(["confirm"])
            .unless(settings::check),
        Phase::new("upload-config/kubelet", "Store the kubelet's configuration", settings::upload_kubelet_config)
            .after(writable)
            .unless(settings::check),
        Phase::new(
            "upload-certs",
            "With --upload-certs, store the shared keys for other control planes",
            upload_certs::upload,
        )
        .after(writable),
        Phase::new("mark-control-plane", "Label and taint this node as a control plane", node::mark_control_plane)
            .after(writable)
            .on_nodes_only(),
        Phase::new("bootstrap-token", "Make the tokens and rules by which nodes join", bootstrap_token::ensure)
            .after(writable),
        Phase::group("kubelet-finalize", "Finish the kubelet's set-up"),
        Phase::new(
            "kubelet-finalize/enable-client-cert-rotation",
            "Let the kubelet renew its own credential",
            kubelet::enable_rotation,
        )
        .after(["wait-control-plane/kubelet", "control-plane"])
        .on_nodes_only(),
        Phase::group("addon", "Install the add-ons"),
        Phase::new("addon/coredns", "Install CoreDNS", addons::coredns)
            .after(writable)
            .unless(addons::check_coredns)
            .on_nodes_only(),
        Phase::new("addon/kube-proxy", "Install kube-proxy", addons::kube_proxy)
            .after(writable)
            .unless(addons::check_kube_proxy)
            .on_nodes_only(),
        Phase::new("encrypt-secrets", "", hardening::encrypt_old_secrets).after(["upload-config"]),
        Phase::new("manifests", "With --manifests, apply them", manifests::apply)
            .after([
                "upload-config",
                "upload-certs",
                "mark-control-plane",
                "bootstrap-token",
                "kubelet-finalize",
                "addon",
            ])
            .unless(manifests::check),
        Phase::new(
            "show-join-command",
            "Print the command by which other nodes join",
            bootstrap_token::show_join_command,
        )
        .after(["manifests"])
        .on_nodes_only(),
    ];
    first.into_iter().chain(certs()).chain(kubeconfig()).chain(rest).collect()
}
