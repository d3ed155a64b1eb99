//! The spec for `join`: the node's settings, and the cluster's as discovery finds them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::stored::{self, Stored};
use super::{Place, Request, complete, parse_kubeconfig, read_kubeconfig};
use crate::cluster::discovery::{self, Discoverer, NEW_TOKEN};
use crate::cluster::{Api, ObjectRef, clock};
use crate::config::kubeconfig::{Kubeconfig, Material, embedded};
use crate::config::{Component, Configuration, Documents, JoinConfig, JoinSpec, Kind, Layout, Spec};
use crate::error::{Code, Error, Result};
use crate::host::{files, machine};
use crate::pki::Certificate;
use crate::render::{SYSTEM, items, stored::PLACES};
use crate::retry::Patience;

/// What a node detected when it first joined, and a file therefore need not repeat.
const DETECTED: [&str; 2] = ["nodeRegistration.name", "nodeRegistration.criSocket"];
/// What else stays when only flags are given.
const CHOSEN: [&str; 5] = [
    "nodeRegistration.taints",
    "nodeRegistration.kubeletExtraArgs",
    "nodeRegistration.ignorePreflightErrors",
    "patches",
    "timeouts",
];

fn wish(request: &Request, control_plane: bool, stored: &Stored, warn: &dyn Fn(String)) -> Result<Documents> {
    let file = request.file_documents()?;
    if file.as_ref().is_some_and(|file| !file.has(Kind::Join)) {
        return Err(Error::new(Code::InvalidConfig, "--config: the file has no JoinConfiguration"));
    }
    let kept = DETECTED.iter().chain(CHOSEN.iter().filter(|_| file.is_none())).filter(|_| stored.has_cluster);
    let mut documents = file.clone().unwrap_or_default();
    kept.for_each(|path| documents.inherit_as(&stored.documents, (Kind::Init, path), (Kind::Join, path)));
    let was_control_plane = stored.has_cluster && Layout::standard(None).manifest(Component::ApiServer).exists();
    if control_plane || was_control_plane {
        documents.set_default(Kind::Join, "controlPlane", &json!({}), "--control-plane");
    }
    for key in ["advertiseAddress", "bindPort"]
        .into_iter()
        .filter(|_| was_control_plane || (control_plane && stored.has_etcd_data))
    {
        let path = format!("localAPIEndpoint.{key}");
        documents.inherit_as(&stored.documents, (Kind::Init, &path), (Kind::Join, &format!("controlPlane.{path}")));
    }
    for setting in &request.settings {
        if setting.path.starts_with("controlPlane.") && !documents.is_set(Kind::Join, "controlPlane") {
            warn(format!("{} has no effect without --control-plane", setting.flag));
        } else {
            documents.set(setting.kind, setting.path, &setting.value, &setting.flag);
        }
    }
    Ok(documents)
}

/// The node's own credential, if it has one that has not expired.
pub(super) fn own_credential(layout: &Layout) -> Option<Kubeconfig> {
    let kubeconfig = read_kubeconfig(&layout.kubeconfig("kubelet")).ok()?;
    Certificate::from_pem(embedded(&kubeconfig.certificate))
        .ok()?
        .out_of_date(Timestamp::now())
        .is_none()
        .then_some(kubeconfig)
}

fn share_a_ca(one: &[u8], other: &[u8]) -> bool {
    let pins =
        |pem| Certificate::all_from_pem(pem).unwrap_or_default().iter().map(Certificate::pin).collect::<Vec<_>>();
    pins(one).iter().any(|pin| pins(other).contains(pin))
}

fn other_cluster(evidence: &Path) -> Error {
    Error::new(
        Code::OtherCluster,
        format!(
            "this node belongs to a different cluster: the CA in {} is not that of the one to join",
            evidence.display()
        ),
    )
    .hint("to move the node, drain it and run `bootstrap reset` first")
}

/// The cluster's server and CA, with the credential that the node was given for joining, if any.
async fn discover(
    config: &JoinConfig,
    own: Option<&Kubeconfig>,
    discoverer: &Discoverer<'_>,
    layout: &Layout,
) -> Result<Kubeconfig> {
    let by_token = config.discovery.token.as_ref();
    let found =
        match (by_token.and_then(|by| Some((by, by.endpoint.as_ref()?, by.token.as_ref()?))), &config.discovery.file) {
            (Some((by, endpoint, token)), _) => {
                // A member needs no token, which may have expired since, to recognise its own cluster.
                let known = own.filter(|own| {
                    Certificate::all_from_pem(embedded(&own.ca))
                        .is_ok_and(|cas| discovery::pinned(&cas, &by.pins).is_some())
                });
                let recognised = match known.map(|own| Kubeconfig::public(endpoint.url(), embedded(&own.ca))) {
                    Some(anonymous) => discoverer.by_trust(&anonymous).await,
                    None => Ok(None),
                };
                match recognised {
                    Ok(Some(cluster)) => cluster,
                    Err(error) if error.code == Code::EndpointUnreachable || error.is_transient() => return Err(error),
                    _ => discoverer.by_token(&endpoint.url(), token, &by.pins).await?,
                }
                .with_token(token)
            }
            (None, Some(file)) => {
                let given = match file.source.starts_with("https://") {
                    true => parse_kubeconfig(
                        "the discovery file",
                        &discoverer.download(&file.source).await?,
                        Path::new("/"),
                    )?,
                    false => read_kubeconfig(Path::new(&file.source))?,
                };
                if given.ca.is_none() || given.cluster_extras.contains_key("insecure-skip-tls-verify") {
                    return Err(Error::new(
                        Code::DiscoveryFailed,
                        "the discovery file has no CA to verify the cluster by, or turns verification off",
                    ));
                }
                let current = discoverer.by_trust(&given).await?.and_then(|cluster| cluster.ca);
                Kubeconfig { ca: current.or(given.ca.clone()), ..given }
            }
            // A single phase goes on from what the earlier ones wrote.
            (None, None) => {
                let written = ["admin", "kubelet", "bootstrap-kubelet"]
                    .map(|name| layout.kubeconfig(name))
                    .into_iter()
                    .find(|path| path.exists());
                read_kubeconfig(
                    &written.ok_or_else(|| Error::new(Code::Usage, "there is no cluster to join").hint(NEW_TOKEN))?,
                )?
            }
        };
    Ok(config.discovery.tls_token.as_ref().map_or(found.clone(), |token| found.with_token(token)))
}

/// Refuses to mix two clusters. Only a CA that a worker's unfinished join left may be replaced.
fn check_same_cluster(spec: &Spec, join: &JoinSpec) -> Result<()> {
    let (layout, ca) = (&spec.layout, embedded(&join.kubeconfig.ca));
    let kubelet = layout.kubeconfig("kubelet");
    let trusted = files::read(&kubelet)?.and_then(|bytes| Kubeconfig::parse(&bytes, &layout.kubeconfigs).ok()?.ca);
    if matches!(&trusted, Some(Material::Embedded(trusted)) if !share_a_ca(trusted, ca)) {
        return Err(other_cluster(&kubelet));
    }
    let is_settled = join.control_plane || trusted.is_some() || layout.key("ca").exists();
    for path in [layout.certificate("ca"), join.ca_path.clone()].iter().filter(|_| is_settled) {
        if files::read(path)?.is_some_and(|present| !present.is_empty() && !share_a_ca(&present, ca)) {
            return Err(other_cluster(path));
        }
    }
    Ok(())
}

pub(super) async fn cluster_documents(api: &Api, timeout: Duration) -> Result<Documents> {
    let began = tokio::time::Instant::now();
    let fetch = async |name: &str| {
        let attempt = || async {
            match api.try_get(&ObjectRef::new::<ConfigMap>(Some(SYSTEM), name)).await {
                Ok(map) => map.ok_or_else(|| Error::pending("it does not exist")),
                Err(error) if error.is(|status| matches!(status.code, 401 | 403)) => {
                    let refusal =
                        Error::new(Code::TokenRefused, format!("the cluster refuses the token or credential: {error}"))
                            .hint(NEW_TOKEN);
                    // A token or rule that is a moment old has not reached every server yet.
                    Err(if began.elapsed() < Duration::from_secs(5) { refusal.transient() } else { refusal })
                }
                Err(error) => Err(error.into()),
            }
        };
        Patience::up_to(timeout)
            .retry(attempt)
            .await
            .map(Some)
            .map_err(|error| error.during(format!("cannot read the ConfigMap {name}")))
    };
    let (cluster, kubelet) = tokio::try_join!(fetch(PLACES[0].1), fetch(PLACES[1].1))?;
    stored::documents_of(&[cluster, kubelet])
}

/// Refuses the name of a node that is alive, unless that is this machine before a reset.
async fn check_name_is_free(api: &Api, name: &str) -> Result<()> {
    let node = api.get(&ObjectRef::new::<Node>(None, name)).await?.unwrap_or(Value::Null);
    let is_ready = items(&node["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    let (info, (machine_id, boot_id)) = (&node["status"]["nodeInfo"], machine::identity());
    if !is_ready || (info["machineID"] == machine_id && info["bootID"] == boot_id) {
        return Ok(());
    }
    Err(Error::new(Code::NameTaken, format!("the cluster already has a Ready node named {name}")).hint(format!(
        "choose another name with --node-name, or, if that machine is gone, run `kubectl delete node {name}`"
    )))
}

/// Returns the spec with the phases that the configuration skips.
pub async fn spec(request: &Request, control_plane: bool, warn: &dyn Fn(String)) -> Result<(Spec, Vec<String>)> {
    let (stored, layout) = (stored::load(None, warn).await?, Layout::standard(None));
    let documents = wish(request, control_plane, &stored, warn)?;
    let (config, warnings) = documents.join(request.only.is_none())?;
    warnings.into_iter().for_each(warn);

    let own = own_credential(&layout);
    let waits_for_route = request.file.is_some() && documents.is_set(Kind::Join, "timeouts.discovery");
    let discoverer =
        Discoverer { timeout: config.timeouts.discovery, waits_for_route, say: warn, connect: &discovery::connect };
    let (given, kubelet) =
        tokio::join!(discover(&config, own.as_ref(), &discoverer, &layout), request.kubelet_version());
    let given = given?;
    if own.as_ref().is_some_and(|own| !share_a_ca(embedded(&own.ca), embedded(&given.ca))) {
        return Err(other_cluster(&layout.kubeconfig("kubelet")));
    }
    let credential = own.clone().map_or(given.clone(), |own| Kubeconfig {
        certificate: own.certificate,
        key: own.key,
        user_extras: own.user_extras,
        ..given.clone()
    });
    if !credential.has_credential() {
        return Err(Error::new(Code::InvalidConfig, "the discovery file has no credential to join with")
            .hint("add --tls-bootstrap-token"));
    }
    let api = discovery::connect(&credential)
        .map_err(|why| Error::new(Code::BadKubeconfig, format!("cannot use the discovered cluster: {why}")))?;
    let api = api.patient_for(config.timeouts.api_call.0);
    // A newer cluster may store fields that this program does not know, and that are none of a node's business.
    let (shared, _) = cluster_documents(&api, config.timeouts.api_call.0).await?.configuration()?;

    let control_plane = config.control_plane.is_some();
    clock::check(api.clock_offset(), control_plane)?;
    let place = if control_plane { Place::ControlPlane } else { Place::Unadvertised };
    let mut spec = complete(Configuration { init: config.node_settings(), ..shared }, request, place, warn)?;
    let kubeconfig = Kubeconfig { cluster_name: spec.cluster().name.clone(), ..given };
    let join = JoinSpec { control_plane, ca_path: PathBuf::from(&*config.ca_path), kubeconfig };
    check_same_cluster(&spec, &join)?;
    let holder = own
        .and_then(|own| Certificate::from_pem(embedded(&own.certificate)).ok())
        .map(|certificate| certificate.profile().common_name);
    match holder.as_deref().map(|holder| holder.trim_start_matches("system:node:")) {
        None => check_name_is_free(&api, &spec.registered_name()).await?,
        Some(old) if old == spec.node_name || old == spec.registered_name() => {}
        Some(old) => {
            let why = format!(
                "the node's name cannot change from {old} to {}: its credential is for that name",
                spec.node_name
            );
            return Err(Error::new(Code::UnsafeChange, why).hint("to rename the node, run `bootstrap reset` first"));
        }
    }
    if stored.has_cluster {
        let (mut running, _) = stored.documents.configuration()?;
        // The node's own settings are held to what they were. The cluster's are whatever the cluster says now.
        running.init.api.address = running.init.api.address.filter(|_| control_plane);
        (running.cluster, running.kubelet) = (spec.cluster().clone(), spec.config.kubelet.clone());
        if layout.manifest(Component::ApiServer).exists() {
            spec.machine.proxy_variables = stored::proxy_variables(&spec.layout, [spec.cluster(); 2]);
        }
        spec.installed = stored.installed(&spec.layout, &running.cluster);
        spec.running = Some(running);
    }
    // Nodes may not read kube-proxy's settings, but a later `init` here must not take them for unset.
    spec.config.kube_proxy = spec.running.as_ref().map_or(Value::Null, |running| running.kube_proxy.clone());
    (spec.join, spec.machine.kubelet_version) = (Some(join), kubelet);
    Ok((spec, config.skip_phases))
}
