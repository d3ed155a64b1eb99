//! The control plane's manifests, and the programs that run from them.

use serde_json::Value;

use super::authorities;
use super::edits::Editable;
use crate::config::{Component, Spec, yaml};
use crate::engine::{Action, Context, File, resolve};
use crate::error::{Code, Error, Result};
use crate::pki::table::CLUSTER_CA;
use crate::render::pod::{self, Signer, Surroundings};

/// The manifest as it is. One that is damaged, and so holds nothing worth keeping, counts as missing.
pub fn on_disk(cx: &Context, component: Component) -> Result<Option<Value>> {
    let manifest = cx.read(&cx.layout().manifest(component))?.and_then(|bytes| yaml::read::<Value>(&bytes).ok());
    Ok(manifest.filter(|pod| pod["metadata"]["name"] == component.word() && pod["spec"]["volumes"].is_array()))
}

pub fn surroundings(cx: &Context) -> Result<Surroundings> {
    let etcd = on_disk(cx, Component::Etcd)?
        .filter(|pod| pod::flag(pod, "initial-cluster-state") == Some("existing"))
        .unwrap_or_default();

    Ok(Surroundings {
        signer: match authorities::find(cx, &CLUSTER_CA).ok().flatten() {
            Some(ca) if !ca.can_sign() => Signer::External,
            Some(ca) if ca.is_bundle() => Signer::FirstOfBundle,
            _ => Signer::Ca,
        },
        etcd_peers: pod::etcd_peers(&etcd),
    })
}

fn runs_here(spec: &Spec, component: Component) -> bool {
    spec.cluster().components().any(|other| other == component)
}

fn editable<'a>(
    cx: &Context,
    component: Component,
    render: &'a dyn Fn(&Spec) -> Result<Value>,
) -> Result<Editable<'a>> {
    Ok(Editable {
        path: cx.layout().manifest(component),
        present: on_disk(cx, component)?,
        render,
        same: pod::means_the_same,
    })
}

pub fn check(cx: &Context, component: Component) -> Result<()> {
    if !runs_here(cx.spec(), component) {
        return Ok(());
    }
    let surroundings = surroundings(cx)?;
    editable(cx, component, &|spec| pod::manifest(spec, component, &surroundings))?.check(cx)
}

/// Refuses to start an empty etcd under a cluster that has had one.
pub fn check_etcd_data(cx: &Context) -> Result<()> {
    let Some(data) = &cx.layout().etcd_data else { return Ok(()) };
    if cx.spec().options.force || !resolve::has_served(cx.layout()) || cx.exists(&data.join("member")) {
        return Ok(());
    }
    Err(Error::new(
        Code::KeyMaterial,
        format!("this node has been part of a cluster, but {} holds no etcd data", data.display()),
    )
    .hint("mount or restore the data, reset the node, or pass --force to start with an empty cluster"))
}

/// Writes the manifest unless the one on disk means the same, and returns it.
pub fn write(cx: &Context, component: Component, surroundings: &Surroundings) -> Result<Value> {
    if let Some(data) = cx.layout().etcd_data.as_ref().filter(|_| component == Component::Etcd) {
        // Left to the kubelet, the folder would be readable by all.
        cx.make_private_folder(data)?;
    }
    if component == Component::ControllerManager && matches!(surroundings.signer, Signer::FirstOfBundle) {
        let lone = authorities::load(cx, &CLUSTER_CA)?.certificate().pem();
        cx.ensure(File::public(cx.layout().lone_ca_certificate(), lone), "ca.crt changed")?;
    }
    editable(cx, component, &|spec| pod::manifest(spec, component, surroundings))?.ensure(cx, File::private)
}

pub async fn ensure(cx: &Context, component: Component) -> Result<()> {
    if !runs_here(cx.spec(), component) {
        cx.skip("etcd is external");
        return Ok(());
    }
    let manifest = write(cx, component, &surroundings(cx)?)?;
    let (supervisor, layout) = (cx.supervisor(), cx.layout());
    let restart = supervisor.restart(component, &manifest);
    // On a node it is the kubelet that starts a pod, and replaces it when its manifest changes.
    let on_node = supervisor.runtime().is_some();
    let Some(since) = supervisor.running_since(component).await else {
        return if on_node { Ok(()) } else { cx.act(Action::Started, component, "", restart).await };
    };
    // Certificates are reloaded as they change; these files are read once.
    let read_once = match component {
        Component::Etcd => None,
        Component::ApiServer => Some(layout.service_account_public_key()),
        Component::ControllerManager | Component::Scheduler => Some(layout.kubeconfig(component.short_name())),
    };
    let inputs: Vec<_> = (!on_node).then(|| layout.manifest(component)).into_iter().chain(read_once).collect();
    match cx.changed_since(since, &inputs) {
        Some(input) => cx.act(Action::Restarted, component, &format!("{} changed", input.display()), restart).await,
        None => Ok(()),
    }
}
