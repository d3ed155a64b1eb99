//! The spec for `upgrade`: the cluster's stored configuration, at another version or as it has become.

use std::time::Duration;

use serde_json::json;

use super::stored::{self, Stored};
use super::{Place, Request, VERSION, complete, join};
use crate::cluster::discovery;
use crate::config::skew::{self, Allowances};
use crate::config::{
    Component, Documents, Installed, JoinSpec, Kind, Layout, PullPolicy, Spec, Timeouts, UpgradeSpec, Version,
};
use crate::error::{Code, Error, Result};
use crate::host::machine;
use crate::render::pod;

/// What the flags and an UpgradeConfiguration ask for.
#[derive(Default)]
pub struct Choices {
    pub version: Option<Version>,
    pub follows_cluster: bool,
    pub allowed: Allowances,
    pub renews_certificates: bool,
    pub upgrades_etcd: bool,
    pub dry_run: bool,
    pub patches: Option<String>,
    pub ignored_checks: Vec<String>,
    pub pulling: Option<(PullPolicy, bool)>,
    pub timeouts: Timeouts,
}

impl Choices {
    /// Those of a bare `upgrade node`.
    pub fn following() -> Self {
        Self { follows_cluster: true, ..Self::default() }
    }
}

/// The versions of this node's API server, controller manager and scheduler, oldest first.
fn present_versions(layout: &Layout) -> Vec<Version> {
    let manifests = Component::ALL[1..].iter().filter_map(|component| stored::manifest(layout, *component));
    let mut versions: Vec<_> = manifests.filter_map(|manifest| pod::version(&manifest)).collect();
    versions.sort();
    versions.dedup();
    versions
}

/// Adds what the cluster stores, if this node's own API server has not given it. Returns a worker's way in.
async fn ask_cluster(request: &Request, stored: &mut Stored) -> Result<Option<JoinSpec>> {
    let layout = Layout::standard(None);
    if let Some(path) = request.options.kubeconfig.as_ref().filter(|_| !stored.is_worker) {
        stored.documents.update(super::stored_in_cluster(path).await?);
        stored.answered = true;
    }
    if !stored.is_worker {
        return Ok(None);
    }
    let expired = || {
        Error::new(Code::BadKubeconfig, "kubelet.conf holds no valid credential")
            .hint("enrol the node again, with `bootstrap join` and a new token")
    };
    let kubeconfig = match &request.options.kubeconfig {
        Some(path) => super::read_kubeconfig(path)?,
        None => join::own_credential(&layout).ok_or_else(expired)?,
    };
    let api = discovery::connect(&kubeconfig).map_err(|why| Error::new(Code::BadKubeconfig, why))?;
    let unreachable =
        |error: Error| error.hint("if the cluster's endpoint has moved, run `bootstrap join` with the new one");
    stored.documents.update(join::cluster_documents(&api, Duration::from_secs(10)).await.map_err(unreachable)?);
    stored.answered = true;
    Ok(Some(JoinSpec { control_plane: false, ca_path: layout.certificate("ca"), kubeconfig }))
}

/// The same, less what this upgrade moves on. Nothing is moved back.
fn after_upgrade(mut installed: Installed, spec: &Spec, moves_etcd: bool) -> Installed {
    let is_newer = |tag: &String, usual: &str| tag.parse::<Version>().ok() > usual.parse().ok();
    installed.etcd_tag = installed.etcd_tag.filter(|tag| !moves_etcd || is_newer(tag, spec.release.etcd));
    installed.coredns_tag = installed.coredns_tag.filter(|tag| is_newer(tag, spec.release.coredns));
    installed.has_socket_flag &= spec.release.annotates_cri_socket;
    installed
}

fn target(choices: &Choices, documents: &Documents, present: &[Version]) -> Result<(Version, Version)> {
    let unknown = || Error::new(Code::InvalidConfig, "the cluster's configuration has no kubernetesVersion");
    let from = documents.text(Kind::Cluster, VERSION).and_then(Version::find_in).ok_or_else(unknown)?;
    // Single phases come one after another, and the cluster is told of the new version by a late one.
    let reached = present.first().filter(|_| !choices.follows_cluster).max(Some(&from)).cloned();
    let to = choices.version.clone().or(reached).unwrap_or(from.clone());
    let allowed =
        Allowances { experimental: choices.allowed.experimental || choices.follows_cluster, ..choices.allowed };
    // Going back to the cluster's version undoes an upgrade that was never finished.
    let origins = present.iter().filter(|own| **own < to || to != from).chain([&from]);
    let objections = origins.filter_map(|origin| skew::of_control_plane(origin, &to, allowed));
    Error::all(objections.map(|why| Error::new(Code::UnsafeChange, why))).map(|()| (from, to))
}

pub async fn spec(request: &Request, choices: &Choices, warn: &dyn Fn(String)) -> Result<Spec> {
    let (stored, kubelet) = tokio::join!(stored::load(None, warn), machine::kubelet_version());
    let mut stored = stored?;
    if !stored.has_cluster {
        let hint =
            if machine::is_root() { "set it up with `bootstrap init` or `bootstrap join`" } else { "run this as root" };
        return Err(Error::new(Code::Usage, "this machine is not part of a cluster").hint(hint));
    }
    if stored.is_worker && !choices.follows_cluster {
        return Err(Error::new(Code::Usage, "this node is a worker")
            .hint("run this on a control plane, and then `bootstrap upgrade node` here"));
    }
    let join = ask_cluster(request, &mut stored).await?;
    if !stored.documents.has(Kind::Cluster) {
        return Err(unreadable());
    }
    let present = present_versions(&Layout::standard(None));
    let (from, to) = target(choices, &stored.documents, &present)?;
    let mut documents = stored.documents.clone();
    documents.set(Kind::Cluster, VERSION, &json!(to), "the version");
    choices
        .patches
        .iter()
        .for_each(|folder| documents.set(Kind::Init, "patches.directory", &json!(folder), "--patches"));
    let (config, warnings) = documents.configuration()?;
    warnings.into_iter().for_each(warn);
    let mut spec =
        complete(config, request, if join.is_some() { Place::Unadvertised } else { Place::ControlPlane }, warn)?;

    // On a node that catches up, the cluster's configuration is no longer the one that its files come from.
    let mut before = stored.documents.clone();
    if choices.follows_cluster && join.is_none() && stored.own.has(Kind::Cluster) {
        before.update(stored.own.clone());
    }
    let (running, _) = before.configuration()?;
    let installed_before = stored.installed(&spec.layout, &running.cluster);
    let is_moving = !choices.follows_cluster || present.iter().any(|own| *own != to);
    spec.installed = after_upgrade(installed_before.clone(), &spec, choices.upgrades_etcd && is_moving);
    spec.machine.proxy_variables = stored::proxy_variables(&spec.layout, [&running.cluster, spec.cluster()]);
    (spec.running, spec.join, spec.unconfirmed, spec.machine.kubelet_version) =
        (Some(running), join, !stored.answered, kubelet);

    let (lasting, init) = (spec.config.init.clone(), &mut spec.config.init);
    init.node.ignored_checks.extend(choices.ignored_checks.iter().cloned());
    (init.node.pull_policy, init.node.pull_serially) =
        choices.pulling.unwrap_or((init.node.pull_policy, init.node.pull_serially));
    // This one goes into the manifests, and so is the node's.
    init.timeouts = Timeouts { component_health: init.timeouts.component_health, ..choices.timeouts.clone() };
    init.dry_run = choices.dry_run;
    let (follows_cluster, renews_certificates) = (choices.follows_cluster, choices.renews_certificates);
    spec.upgrade = Some(UpgradeSpec { from, present, installed_before, follows_cluster, renews_certificates, lasting });
    Ok(spec)
}

pub fn unreadable() -> Error {
    Error::new(Code::ApiFailed, "the cluster's configuration cannot be read through this node's API server")
        .hint("`bootstrap status` shows what is wrong with it")
}
