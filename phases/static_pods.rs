//! The control plane's manifests, and the programs that run from them.

use aws_lc_rs::digest;
use serde_json::Value;

use crate::config::{Component, Spec, yaml};
use crate::engine::{self, Action, Context, File, resolve};
use crate::error::{Code, Error, Result};
use crate::render::pod::{self, Surroundings};

/// The manifest as it is. One that is damaged, and so holds nothing worth keeping, counts as missing.
pub fn on_disk(cx: &Context, component: Component) -> Result<Option<Value>> {
    let manifest = cx.read(&cx.layout().manifest(component))?.and_then(|bytes| yaml::read::<Value>(&bytes).ok());
    Ok(manifest.filter(|pod| pod["metadata"]["name"] == component.word() && pod["spec"]["volumes"].is_array()))
}

fn surroundings(cx: &Context) -> Result<Surroundings> {
    let etcd = on_disk(cx, Component::Etcd)?
        .filter(|pod| pod::flag(pod, "initial-cluster-state") == Some("existing"))
        .unwrap_or_default();
    let peers =
        pod::flag(&etcd, "initial-cluster").unwrap_or_default().split(',').filter_map(|peer| peer.split_once('='));
    Ok(Surroundings {
        external_ca: cx.exists(&cx.layout().certificate("ca")) && !cx.exists(&cx.layout().key("ca")),
        etcd_peers: peers.map(|(name, url)| (name.to_owned(), url.to_owned())).collect(),
    })
}

fn fingerprint(content: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, content))
}

fn runs_here(spec: &Spec, component: Component) -> bool {
    spec.cluster().components().any(|other| other == component)
}

/// Refuses to lose an edit: content that neither this program nor the stored configuration accounts for.
pub fn check(cx: &Context, component: Component) -> Result<()> {
    let (spec, path, surroundings) = (cx.spec(), cx.layout().manifest(component), surroundings(cx)?);
    if !runs_here(spec, component) {
        return Ok(());
    }
    let wanted = pod::manifest(spec, component, &surroundings)?;
    let Some(present) =
        on_disk(cx, component)?.filter(|present| !spec.options.force && !pod::means_the_same(present, &wanted))
    else {
        return Ok(());
    };
    let written = cx.read(&cx.layout().manifest_digests(component))?.unwrap_or_default();
    let is_ours = String::from_utf8_lossy(&written).contains(&fingerprint(&cx.read(&path)?.unwrap_or_default()));
    let before =
        spec.running.clone().map(|config| pod::manifest(&Spec { config, ..spec.clone() }, component, &surroundings));
    if is_ours || before.is_some_and(|before| before.is_ok_and(|before| pod::means_the_same(&present, &before))) {
        return Ok(());
    }
    let diff = engine::diff(&yaml::write(&present), &yaml::write(&wanted));
    Err(Error::new(Code::ManifestEdited, format!("{} was edited, and this run would undo that:\n{}", path.display(), diff.trim_end()))
        .hint("to keep the edit, put it in the configuration (extraArgs, extraVolumes, extraEnvs) or in --patches; to drop it, pass --force"))
}

/// Refuses to start an empty etcd under a cluster that has had one.
pub fn check_etcd_data(cx: &Context) -> Result<()> {
    let Some(data) = &cx.layout().etcd_data else { return Ok(()) };
    if cx.spec().options.force || !resolve::kubelet_has_enrolled(cx.layout()) || cx.exists(&data.join("member")) {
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
    let (path, wanted) = (cx.layout().manifest(component), pod::manifest(cx.spec(), component, surroundings)?);
    if let Some(present) = on_disk(cx, component)?.filter(|present| pod::means_the_same(present, &wanted)) {
        return Ok(present);
    }
    if let Some(data) = cx.layout().etcd_data.as_ref().filter(|_| component == Component::Etcd) {
        // Left to the kubelet, the folder would be readable by all.
        cx.make_private_folder(data)?;
    }
    // The old content is noted too, so that a run killed before the write does not take it for an edit.
    let text = yaml::write(&wanted);
    let digests: String =
        cx.read(&path)?.iter().map(Vec::as_slice).chain([text.as_bytes()]).map(|one| fingerprint(one) + "\n").collect();
    cx.record(&File::private(cx.layout().manifest_digests(component), digests))?;
    cx.ensure(File::private(path, text).with_diff(), "")?;
    Ok(wanted)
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
    // Certificates are reloaded as they change; a kubeconfig is read once.
    let inputs = [layout.manifest(component), layout.kubeconfig(component.short_name())];
    match cx.changed_since(since, &inputs) {
        Some(input) if !(on_node && *input == inputs[0]) => {
            cx.act(Action::Restarted, component, &format!("{} changed", input.display()), restart).await
        }
        _ => Ok(()),
    }
}
