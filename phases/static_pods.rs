//! The control plane's manifests, and the programs that run from them.

use serde_json::Value;

use super::edits::Editable;
use super::preflight::guard;
use super::{authorities, replacement};
use crate::config::hardening::HardeningFile;
use crate::config::{Component, PatchTarget, Spec, yaml};
use crate::engine::{Action, Context, File, resolve};
use crate::error::{Code, Error, Result};
use crate::host::logs;
use crate::pki::table::{CLUSTER_CA, ETCD_CA};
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

/// Also where the cluster's configuration could not be read.
pub fn has_cluster(cx: &Context) -> bool {
    cx.spec().running.is_some() || resolve::has_served(cx.layout())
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
        target: PatchTarget::Pod(component),
    })
}

pub fn check(cx: &Context, component: Component) -> Result<()> {
    if !runs_here(cx.spec(), component) {
        return Ok(());
    }
    let surroundings = surroundings(cx)?;
    if let Some(present) = on_disk(cx, component)?.filter(|_| has_cluster(cx)) {
        check_succession(cx, component, &present, &pod::manifest(cx.spec(), component, &surroundings)?)?;
    }
    editable(cx, component, &|spec| pod::manifest(spec, component, &surroundings))?.check(cx)
}

/// Refuses a new manifest under which the cluster's data could not be read, or that is an upgrade in disguise.
fn check_succession(cx: &Context, component: Component, present: &Value, wanted: &Value) -> Result<()> {
    let (spec, encryption, range) = (cx.spec(), HardeningFile::Encryption.flag(), "service-cluster-ip-range");
    let data = |pod| {
        pod::flag(pod, "data-dir")
            .map(|inside| pod::on_host(pod, inside).filter(|_| spec.sandbox.is_none()).unwrap_or(inside.into()))
    };
    let versions = pod::version(present).zip(pod::version(wanted));
    if pod::flag(present, encryption).is_some() && pod::flag(wanted, encryption).is_none() {
        guard(
            cx,
            "EncryptionDropped",
            format!("without --{encryption}, the API server could not read the Secrets that it has encrypted"),
        )?;
    }
    if let Some((old, new)) = data(present).zip(data(wanted)).filter(|(old, new)| old != new) {
        guard(
            cx,
            "EtcdDataMoved",
            format!("etcd's data is in {}, and it would be started on {}", old.display(), new.display()),
        )?;
    }
    if spec.running.is_none()
        && component == Component::ApiServer
        && pod::flag(present, range) != pod::flag(wanted, range)
    {
        guard(
            cx,
            "ServiceSubnet",
            format!("the Services have their addresses in {}", pod::flag(present, range).unwrap_or_default()),
        )?;
    }
    match versions {
        Some((old, new)) if component == Component::Etcd && new.major_minor() < old.major_minor() => {
            guard(cx, "EtcdDowngrade", format!("etcd cannot go back from {old} to {new}: its data is in the newer format"))
        }
        Some((old, new)) if component != Component::Etcd && old != new && new == spec.version && spec.upgrade.is_none() && !spec.options.force => {
            Err(Error::new(Code::UnsafeChange, format!("this node's control plane is at {old} and the cluster at {new}, so an upgrade is under way"))
                .hint("finish it with `bootstrap upgrade apply` on the first control plane, and `bootstrap upgrade node` on the others"))
        }
        _ => Ok(()),
    }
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

/// Writes the manifest unless the one on disk means the same. A pod that it replaces is seen to work again.
pub async fn write(cx: &Context, component: Component, surroundings: &Surroundings) -> Result<()> {
    if let Some(data) = cx.layout().etcd_data.as_ref().filter(|_| component == Component::Etcd) {
        // Left to the kubelet, the folder would be readable by all.
        cx.make_private_folder(data)?;
    }
    if component == Component::ControllerManager && matches!(surroundings.signer, Signer::FirstOfBundle) {
        let lone = authorities::load(cx, &CLUSTER_CA)?.certificate().pem();
        cx.ensure(File::public(cx.layout().lone_ca_certificate(), lone), "ca.crt changed")?;
    }
    let render = |spec: &Spec| pod::manifest(spec, component, surroundings);
    let manifest = editable(cx, component, &render)?;
    let Some(wanted) = manifest.due(cx)? else { return Ok(()) };
    replacement::prepare(cx, component, &wanted).await?;
    let (supervisor, layout) = (cx.supervisor(), cx.layout());
    // A component that fails only because those before it were away for a moment has a manifest that works.
    let is_own_fault = |failure: Error| {
        !logs::lost_its_lease(&failure.message) && !cx.has_acted(Action::Restarted, Component::ApiServer)
    };
    let is_failing = async || {
        !supervisor.runs_any(component).await
            && supervisor.last_failure(component, layout).await.is_some_and(is_own_fault)
    };
    let recorded: fn(File) -> File = match &manifest.present {
        None => |file| file,
        Some(_) if !has_cluster(cx) => File::tracked,
        Some(_) if is_failing().await => File::tracked,
        Some(_) => |file| file.revertible(true),
    };
    replacement::replace(
        cx,
        component,
        (&yaml::write(&wanted), ""),
        manifest.present.as_ref().unwrap_or(&wanted),
        recorded,
    )
    .await
}

/// Restarts a running component that has not read its files as they are now.
pub async fn restart_if_stale(cx: &Context, component: Component) -> Result<()> {
    let (supervisor, layout) = (cx.supervisor(), cx.layout());
    let Some(since) = cx.started(component, supervisor.running_since(component).await) else { return Ok(()) };
    // Other certificates are reloaded as they change; these files are read once.
    let mut inputs = match component {
        Component::Etcd => vec![layout.certificate(ETCD_CA.stem)],
        Component::ApiServer => vec![layout.service_account_public_key(), layout.certificate(ETCD_CA.stem)],
        Component::ControllerManager | Component::Scheduler => vec![layout.kubeconfig(component.short_name())],
    };
    inputs.extend(supervisor.runtime().is_none().then(|| layout.manifest(component)));
    let manifest = on_disk(cx, component)?.unwrap_or_default();
    inputs.extend(pod::flag(&manifest, "kubelet-certificate-authority").and_then(|file| pod::on_host(&manifest, file)));
    let Some(input) = cx.changed_since(since, &inputs) else { return Ok(()) };
    if component == Component::Etcd {
        replacement::relieve_etcd(cx).await?;
    }
    cx.act(
        Action::Restarted,
        component,
        &format!("{} changed", input.display()),
        supervisor.restart(component, &manifest),
    )
    .await?;
    if component == Component::Etcd { replacement::release_api_clients(cx).await } else { Ok(()) }
}

/// Also starts a sandbox's component. On a node it is the kubelet that starts a pod.
pub async fn start_if_due(cx: &Context, component: Component) -> Result<()> {
    let supervisor = cx.supervisor();
    if supervisor.runtime().is_some() || cx.started(component, supervisor.running_since(component).await).is_some() {
        return restart_if_stale(cx, component).await;
    }
    cx.act(Action::Started, component, "", supervisor.restart(component, &on_disk(cx, component)?.unwrap_or_default()))
        .await
}

pub async fn ensure(cx: &Context, component: Component) -> Result<()> {
    if !runs_here(cx.spec(), component) {
        cx.skip("etcd is external");
        return Ok(());
    }
    write(cx, component, &surroundings(cx)?).await?;
    start_if_due(cx, component).await
}
