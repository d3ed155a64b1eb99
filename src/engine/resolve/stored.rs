//! What a node was last set up with, so that a run does not lose what it does not mention.
//!
//! The cluster's own ConfigMaps come first, because another node or kubeadm may have changed them. The
//! node's file stands in while the API server is down. A node that kubeadm made has no such file, and its
//! own settings are read from the files that kubeadm wrote.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use serde_json::{Value, json};

use crate::cluster::{Api, ObjectRef, Route};
use crate::config::kubeconfig::{Kubeconfig, Material};
use crate::config::{
    CONTROL_PLANE_ROLE, ClusterConfig, Component, Documents, Endpoint, Installed, Kind, Layout, Version, yaml,
};
use crate::error::Result;
use crate::host::{files, machine};
use crate::pki::{Authority, Key, Profile};
use crate::render::rbac::CLUSTER_ADMINS;
use crate::render::{SYSTEM, coredns, kubelet, pod, stored};

/// A server that does not answer by then is taken to be down.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Stored {
    pub documents: Documents,
    /// The node has been part of a working cluster, and is not just half set up.
    pub has_cluster: bool,
    pub has_etcd_data: bool,
    /// It has joined a cluster, and holds nothing of a control plane.
    pub is_worker: bool,
    /// The cluster was asked, so `documents` holds whatever it stores.
    pub answered: bool,
    /// The node's own file, which says what it was last given.
    pub own: Documents,
    pub coredns_image: Option<String>,
}

/// Another user cannot read root's files, and has no stored settings.
fn read(path: &Path) -> Option<Vec<u8>> {
    files::read(path).ok().flatten()
}

pub fn manifest(layout: &Layout, component: Component) -> Option<Value> {
    yaml::read(&read(&layout.manifest(component))?).ok()
}

fn kubelet_flags(layout: &Layout) -> String {
    String::from_utf8_lossy(&read(&layout.kubelet_flags()).unwrap_or_default()).into_owned()
}

pub fn kubelet_kubeconfig(layout: &Layout) -> Option<Kubeconfig> {
    Kubeconfig::parse(&read(&layout.kubeconfig("kubelet"))?, &layout.kubeconfigs).ok()
}

/// Whether the node has been part of a working cluster. On one that kubeadm made the sign of that is the
/// kubelet's own credential, which it is handed only once an API server has answered.
pub fn has_served(layout: &Layout) -> bool {
    layout.served_marker().exists()
        || kubelet_kubeconfig(layout)
            .is_some_and(|kubeconfig| matches!(kubeconfig.certificate, Some(Material::File(_))))
}

pub fn local_endpoint(api_server: &Value) -> Option<Endpoint> {
    api_server["metadata"]["annotations"][pod::API_ENDPOINT_ANNOTATION].as_str()?.parse().ok()
}

/// An admin's credential that lives in memory only, for a node whose admin.conf is lost or has expired.
fn stand_in_admin(api_server: &Value) -> Option<Kubeconfig> {
    let certificate = Path::new(pod::flag(api_server, "client-ca-file")?);
    let ca = Authority::new(read(certificate)?, Key::from_pem(&read(&certificate.with_extension("key"))?).ok()).ok()?;
    let (certificate, key) = ca.issue_briefly(&Profile::client("kubernetes-admin", &[CLUSTER_ADMINS])).ok()?;
    let (certificate, key) = (Some(Material::Embedded(certificate)), Some(Material::Embedded(key)));
    Some(Kubeconfig { certificate, key, ..Kubeconfig::public(String::new(), ca.pem()) })
}

async fn get(api: &Api, id: ObjectRef) -> Option<Option<Value>> {
    tokio::time::timeout(PATIENCE, api.try_get(&id)).await.ok()?.ok()
}

/// This node's API server and the ConfigMaps that it holds, if it answers for all of them.
async fn ask_cluster(layout: &Layout) -> Option<(Api, Vec<Option<Value>>)> {
    let pod = manifest(layout, Component::ApiServer)?;
    let url = Endpoint::new(local_endpoint(&pod)?.host, pod::flag(&pod, "secure-port")?.parse().ok()?).url();
    let ask = async |api: Option<Api>| {
        let api = api?;
        let maps =
            join_all(stored::PLACES.map(|(_, name, _)| get(&api, ObjectRef::new::<ConfigMap>(Some(SYSTEM), name))))
                .await;
        Some((api, maps.into_iter().collect::<Option<_>>()?))
    };
    match ask(Api::from_file(&layout.kubeconfig("admin"), Route::Local(&url), files::read).ok().flatten()).await {
        None => ask(Api::connect(&stand_in_admin(&pod)?, Route::Local(&url)).ok()).await,
        answer => answer,
    }
}

/// The configuration in a cluster's ConfigMaps, as far as they were found.
pub fn documents_of(config_maps: &[Option<Value>]) -> Result<Documents> {
    let mut documents = Documents::default();
    for ((_, name, key), map) in stored::PLACES.iter().zip(config_maps) {
        if let Some(text) = map.as_ref().and_then(|map| map["data"][key].as_str()) {
            let hint = format!("correct it with `kubectl -n {SYSTEM} edit configmap {name}`");
            documents.update(
                Documents::parse(&format!("ConfigMap {name}"), text.as_bytes())
                    .map_err(|error| error.hint(hint))?
                    .stored_by_cluster(),
            );
        }
    }
    Ok(documents)
}

/// Adds the node's own settings as kubeadm's files and the Node show them.
async fn observe_node(documents: &mut Documents, layout: &Layout, api: Option<&Api>) {
    let mut set =
        |path, value: Option<Value>| documents.set_default(Kind::Init, path, &value.into(), "this node's files");
    let endpoint = manifest(layout, Component::ApiServer).as_ref().and_then(local_endpoint);
    set("localAPIEndpoint.advertiseAddress", endpoint.as_ref().map(|endpoint| json!(endpoint.host)));
    set("localAPIEndpoint.bindPort", endpoint.map(|endpoint| json!(endpoint.port)));

    let periods = manifest(layout, Component::Scheduler)
        .and_then(|pod| pod::container(&pod)["startupProbe"]["failureThreshold"].as_u64());
    set("timeouts.controlPlaneComponentHealthCheck", periods.map(|periods| json!(format!("{periods}0s"))));
    let file = kubelet_flags(layout);
    let flags = kubelet::flags_in(&file);
    let flag = |wanted| flags.iter().find(|(name, _)| *name == wanted).map(|(_, value)| json!(value));
    let instance = read(&layout.kubelet_instance_config()).and_then(|bytes| yaml::read::<Value>(&bytes).ok());
    set(
        "nodeRegistration.criSocket",
        flag("container-runtime-endpoint").or(instance.map(|config| config["containerRuntimeEndpoint"].clone())),
    );
    let name = flag("hostname-override").unwrap_or_else(|| machine::hostname().into());
    set("nodeRegistration.name", Some(name.clone()));
    let ours = ["container-runtime-endpoint", "pod-infra-container-image", "hostname-override"];
    let extra = flags
        .iter()
        .filter(|(name, _)| !ours.contains(name))
        .map(|(name, value)| json!({"name": name, "value": value}));
    set("nodeRegistration.kubeletExtraArgs", Some(extra.collect()));

    let Some(api) = api else { return };
    if let Some(node) = get(api, ObjectRef::new::<Node>(None, name.as_str().unwrap_or_default())).await.flatten()
        && node["metadata"]["labels"].get(CONTROL_PLANE_ROLE).is_some()
        && !crate::render::items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == CONTROL_PLANE_ROLE)
    {
        set("nodeRegistration.taints", Some(json!([])));
    }
}

/// What the node's own files say, without asking the cluster and passing over what is damaged.
pub async fn on_node(layout: &Layout, is_real_node: bool) -> Documents {
    let mut documents =
        read(&layout.stored_config()).and_then(|bytes| Documents::parse("", &bytes).ok()).unwrap_or_default();
    if is_real_node {
        observe_node(&mut documents, layout, None).await;
    }
    documents
}

pub async fn load(sandbox: Option<&Path>, warn: &dyn Fn(String)) -> Result<Stored> {
    let layout = Layout::standard(sandbox);
    let path = layout.stored_config();
    let file = read(&path).map(|bytes| Documents::parse(&path.to_string_lossy(), &bytes)).transpose();
    let mut documents = file
        .unwrap_or_else(|error| {
            warn(format!("{error}; going by the cluster and the node's other files"));
            None
        })
        .unwrap_or_default();

    let (own, (api, config_maps)) = (documents.clone(), ask_cluster(&layout).await.unzip());
    let coredns = async {
        get(api.as_ref().filter(|_| sandbox.is_none())?, ObjectRef::new::<Deployment>(Some(SYSTEM), coredns::NAME))
            .await?
    }
    .await;
    let coredns_image = coredns.and_then(|live| pod::container_of_workload(&live)["image"].as_str().map(str::to_owned));
    let in_cluster = documents_of(&config_maps.unwrap_or_default())?;
    let has_cluster = in_cluster.has(Kind::Cluster) || has_served(&layout);
    if has_cluster && sandbox.is_none() && !documents.has(Kind::Init) {
        observe_node(&mut documents, &layout, api.as_ref()).await;
    }
    documents.update(in_cluster);
    let chosen = documents.text(Kind::Cluster, "etcd.local.dataDir").filter(|_| sandbox.is_none()).map(PathBuf::from);
    let has_etcd_data = chosen.or(layout.etcd_data.clone()).is_some_and(|folder| folder.join("member").exists());
    let signs = [
        layout.manifest(Component::ApiServer),
        layout.kubeconfig("scheduler"),
        layout.certificate("apiserver"),
        layout.served_marker(),
    ];
    let is_worker = has_cluster && !has_etcd_data && !signs.iter().any(|path| path.exists());
    Ok(Stored { is_worker, documents, has_cluster, has_etcd_data, answered: api.is_some(), own, coredns_image })
}

impl Stored {
    /// What the node has where `running`, which it was set up with, leaves the choice to the program.
    pub fn installed(&self, layout: &Layout, running: &ClusterConfig) -> Installed {
        let tag = |image: Option<&str>| {
            image.and_then(pod::tag).filter(|tag| tag.parse::<Version>().is_ok()).map(str::to_owned)
        };
        let (etcd, file) = (manifest(layout, Component::Etcd).unwrap_or_default(), kubelet_flags(layout));
        let flag =
            |wanted| kubelet::flags_in(&file).into_iter().find(|(name, _)| *name == wanted).map(|(_, value)| value);
        let is_default = running.etcd.local.as_ref().is_some_and(|etcd| etcd.image_tag.is_none());
        Installed {
            etcd_tag: tag(pod::container(&etcd)["image"].as_str()).filter(|_| is_default),
            coredns_tag: tag(self.coredns_image.as_deref()).filter(|_| running.dns.image_tag.is_none()),
            pause_tag: flag("pod-infra-container-image").and_then(pod::tag).map(str::to_owned),
            has_socket_flag: flag("container-runtime-endpoint").is_some() && !layout.kubelet_instance_config().exists(),
        }
    }
}

/// The proxy variables that the control plane was given by the shell that first set it up.
pub fn proxy_variables(layout: &Layout, configured: [&ClusterConfig; 2]) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for component in [Component::ApiServer, Component::ControllerManager, Component::Scheduler] {
        let is_explicit =
            |name| configured.iter().any(|cluster| cluster.extras(component).2.iter().any(|env| env.name == name));
        let pod = manifest(layout, component).unwrap_or_default();
        let inherited =
            pod::variables(&pod).filter(|(name, _)| machine::is_proxy_variable(name) && !is_explicit(*name));
        variables.extend(inherited.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    variables
}
