//! The spec for `init` and its phases.

use std::net::Ipv4Addr;

use super::stored::{self, Stored};
use super::{Place, Request, VERSION, complete, settle_version};
use crate::config::hardening::HardeningFile;
use crate::config::{
    ClusterConfig, Component, Configuration, Documents, Kind, Layout, SandboxSpec, Spec, Version, hardening, ignores,
};
use crate::error::{Code, Error, Result};
use crate::host::{Lock, machine, sandbox};
use crate::render::pod;

/// What etcd writes into its data when it first starts.
const IDENTITY: [&str; 2] = ["localAPIEndpoint.advertiseAddress", "nodeRegistration.name"];

/// The documents that the user means, and whether the cluster's part of them was taken from what is stored.
///
/// A file replaces what is stored, but for what was detected and for a half (the node's or the cluster's)
/// about which it says nothing. Without a file, whatever the flags do not mention stays.
fn wish(request: &Request, file: Option<Documents>, stored: &Stored) -> Result<(Documents, bool)> {
    if file.as_ref().is_some_and(|file| !file.has(Kind::Init) && !file.has(Kind::Cluster)) {
        return Err(Error::new(
            Code::InvalidConfig,
            "--config: the file has no InitConfiguration or ClusterConfiguration",
        ));
    }
    if stored.is_worker && request.only.is_none() {
        return Err(Error::new(Code::UnsafeChange, "this node is part of a cluster, as a worker")
            .hint("run `bootstrap join` to converge it, or `bootstrap reset` to start a new cluster here"));
    }
    let inherits = !file.as_ref().is_some_and(|file| file.has(Kind::Cluster));
    if inherits && stored.has_cluster && !stored.answered && !stored.documents.has(Kind::Cluster) {
        let why = "this node is part of a cluster whose configuration cannot be read, and the defaults could break it";
        return Err(Error::new(Code::UnsafeChange, why)
            .hint("on a control plane, pass the cluster's configuration with --config"));
    }
    let mut documents = stored.documents.clone();
    if let Some(file) = file {
        documents.retain(|kind| stored.has_cluster && (inherits || kind == Kind::Init));
        documents.update(file);
    }
    if stored.has_cluster {
        documents.inherit(&stored.documents, Kind::Cluster, VERSION);
        documents.inherit(&stored.documents, Kind::Init, "nodeRegistration.criSocket");
    }
    if stored.has_cluster || stored.has_etcd_data {
        IDENTITY.iter().for_each(|path| documents.inherit(&stored.documents, Kind::Init, path));
    }
    request.apply(&mut documents);
    // Naming an add-on's own phase asks for it, whatever an earlier run skipped.
    for (phase, path) in [("addon/coredns", "dns.disabled"), ("addon/kube-proxy", "proxy.disabled")] {
        if inherits && request.only.as_deref() == Some(phase) {
            documents.set(Kind::Cluster, path, &false.into(), phase);
        }
    }
    Ok((documents, inherits))
}

/// A first run that failed can be corrected in every way but these, once etcd has started.
fn check_identity(spec: &Spec, stored: &Stored) -> Result<()> {
    for (path, wanted) in IDENTITY.into_iter().zip([spec.address.to_string(), spec.node_name.clone()]) {
        if let Some(old) = stored.documents.text(Kind::Init, path).filter(|old| *old != wanted) {
            let why = format!(
                "{path} cannot change from {old} to {wanted}: etcd has started, and its data holds the old one"
            );
            return Err(Error::new(Code::UnsafeChange, why).hint("run `bootstrap reset` first"));
        }
    }
    Ok(())
}

/// Skipping an add-on is remembered as turning it off, as kubeadm does, so that no later run installs it.
fn disable_skipped_addons(cluster: &mut ClusterConfig, skipped: &[String]) {
    let is_skipped = |name| skipped.iter().any(|phase| ["addon", "addon/all", name].contains(&phase.as_str()));
    cluster.dns.disabled |= is_skipped("addon/coredns");
    cluster.proxy.disabled |= is_skipped("addon/kube-proxy");
}

/// Says which settings a sandbox replaces with its own.
fn warn_of_sandbox_overrides(config: &Configuration, warn: &dyn Fn(String)) {
    let (cluster, usual) = (&config.cluster, Layout::standard(None));
    let layout = Layout::new(cluster, None);
    let moved = |component| cluster.extras(component).1.iter().any(|mount| mount.host_path != mount.mount_path);
    let overridden = [
        (
            layout.certificates != usual.certificates,
            "certificatesDir is not used: a sandbox keeps its certificates in its own folder",
        ),
        (
            layout.etcd_data.is_some() && layout.etcd_data != usual.etcd_data,
            "dataDir is not used: a sandbox keeps etcd's data in its own folder",
        ),
        (
            config.init.api.address.is_some_and(|address| address != Ipv4Addr::LOCALHOST),
            "advertiseAddress is not used: a sandbox listens on 127.0.0.1",
        ),
        (
            cluster.endpoint.is_some(),
            "controlPlaneEndpoint only goes into the certificate: a sandbox is reached at 127.0.0.1",
        ),
        (
            Component::ALL.into_iter().any(moved),
            "extraVolumes are not mounted: a sandbox's programs see files at their hostPath",
        ),
    ];
    overridden.into_iter().filter(|(applies, _)| *applies).for_each(|(_, text)| warn(text.to_owned()));
}

/// A hardened cluster stays so, whatever a file leaves out: without its key it could not read its Secrets.
fn settle_hardening(spec: &mut Spec, asked: Option<bool>) -> Result<()> {
    // A run that was killed may have got as far as the manifest.
    let (manifest, key) =
        (stored::manifest(&spec.layout, Component::ApiServer).unwrap_or_default(), HardeningFile::Encryption);
    let encrypts =
        pod::flag(&manifest, key.flag()) == key.path(&spec.layout).to_str() && spec.layout.policies().exists();
    let was_hardened =
        spec.running.as_ref().is_some_and(|running| encrypts || hardening::is_hardened(&running.cluster));
    if was_hardened && asked == Some(false) {
        return Err(Error::new(
            Code::UnsafeChange,
            "--hardened=false: the cluster's Secrets are encrypted, so it stays hardened",
        )
        .hint("to change one of its settings, give that flag in apiServer.extraArgs"));
    }
    if was_hardened || asked == Some(true) {
        let root = spec.sandbox.as_ref().map(|sandbox| sandbox.root.as_path());
        let layout = Layout::new(&spec.config.cluster, root);
        hardening::harden(&mut spec.config.cluster, &layout);
    }
    Ok(())
}

/// The versions of a sandbox's API server and etcd. Every missing program is reported at once.
async fn sandbox_versions(needs_etcd: bool) -> Result<(Version, Option<Version>)> {
    let needed = Component::ALL.into_iter().filter(|component| needs_etcd || *component != Component::Etcd);
    Error::all(needed.filter_map(|component| sandbox::find_program(component.word()).err()))?;
    let etcd = async { if needs_etcd { sandbox::program_version("etcd").await.map(Some) } else { Ok(None) } };
    tokio::try_join!(sandbox::program_version(Component::ApiServer.word()), etcd)
}

/// Returns the spec with the locks that reserve a new sandbox's ports.
pub async fn spec(request: &Request, warn: &dyn Fn(String)) -> Result<(Spec, Vec<Lock>)> {
    let (root, file) = (request.sandbox.as_deref(), request.file_documents()?);
    let ports =
        root.map(|root| sandbox::stored_ports(root)?.map_or_else(sandbox::free_ports, |ports| Ok((ports, Vec::new()))));
    let (ports, locks) = ports.transpose()?.unzip();
    let (stored, kubelet) = tokio::join!(stored::load(root, warn), request.kubelet_version());
    let stored = stored?;
    let (mut documents, inherits) = wish(request, file, &stored)?;

    let needs_no_address = match request.only.as_deref() {
        Some("user") => documents.is_set(Kind::Cluster, "controlPlaneEndpoint"),
        Some(phase) => phase.starts_with("certs/") && ["ca", "sa", "-client"].iter().any(|end| phase.ends_with(end)),
        None => false,
    };
    let mut place = if needs_no_address { Place::Unadvertised } else { Place::ControlPlane };
    if let Some((root, ports)) = root.zip(ports) {
        let (installed, etcd_version) =
            sandbox_versions(documents.text(Kind::Cluster, "etcd.external.endpoints.0").is_none()).await?;
        settle_version(&mut documents, async || Some(installed.clone()), warn).await;
        if let Some(wanted) =
            documents.text(Kind::Cluster, VERSION).and_then(Version::find_in).filter(|wanted| *wanted != installed)
        {
            let why = format!("the sandbox is for Kubernetes {wanted}, but the kube-apiserver on PATH is {installed}");
            return Err(Error::new(Code::ProgramMissing, why)
                .hint(format!("put {wanted} on PATH, or ask for {installed} in a new sandbox")));
        }
        place = Place::Sandbox(SandboxSpec { root: root.to_owned(), etcd_version }, ports);
    } else {
        let server = stored::manifest(&Layout::standard(None), Component::ApiServer).filter(|_| stored.has_cluster);
        let known = server.as_ref().and_then(pod::version).or(kubelet.clone());
        let installed = async || if known.is_some() { known.clone() } else { machine::kubelet_version().await };
        settle_version(&mut documents, installed, warn).await;
    }
    let (mut config, warnings) = documents.configuration()?;
    warnings.into_iter().for_each(warn);
    if request.only.is_none() && !ignores(&config.init.node.ignored_checks, "SecurityFlags") {
        documents.check_security(&config.cluster)?;
    }
    disable_skipped_addons(&mut config.cluster, request.skipped_phases.as_ref().unwrap_or(&config.init.skip_phases));
    if root.is_some() {
        warn_of_sandbox_overrides(&config, warn);
    }

    let mut spec = complete(config, request, place, warn)?;
    spec.machine.kubelet_version = kubelet;
    if stored.has_cluster && stored.documents.has(Kind::Cluster) {
        let (running, _) = stored.documents.configuration()?;
        spec.machine.proxy_variables = stored::proxy_variables(&spec.layout, [&running.cluster, spec.cluster()]);
        spec.installed = stored.installed(&spec.layout, &running.cluster);
        (spec.running, spec.unconfirmed) = (Some(running), inherits && !stored.answered);
    } else {
        if stored.has_cluster {
            spec.installed = stored.installed(&spec.layout, spec.cluster());
        }
        if stored.has_etcd_data && request.only.is_none() {
            check_identity(&spec, &stored)?;
        }
    }
    settle_hardening(&mut spec, request.hardened)?;
    Ok((spec, locks.unwrap_or_default()))
}
