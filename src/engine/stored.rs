//! What a node was last set up with, so that a run does not lose what it does not mention.
//!
//! The cluster's own ConfigMaps come first, because another node or kubeadm may have changed them. The
//! node's file stands in while the API server is down. A node that kubeadm made has no such file, and its
//! own settings are read from the files that kubeadm wrote.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use serde_json::{Value, json};

use crate::cluster::{Api, ObjectRef, Route};
use crate::config::{CONTROL_PLANE_ROLE, ClusterConfig, Component, Documents, Endpoint, Kind, Layout, yaml};
use crate::error::Result;
use crate::host::{files, machine};
use crate::pki::kubeconfig::{Kubeconfig, Material};
use crate::render::{SYSTEM, kubelet, pod, stored};

/// A server that does not answer by then is taken to be down.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Stored {
    pub documents: Documents,
    /// The node has been part of a working cluster, and is not just half set up.
    pub has_cluster: bool,
}

/// Another user cannot read root's files, and has no stored settings.
fn read(path: &Path) -> Option<Vec<u8>> {
    files::read(path).ok().flatten()
}

fn manifest(layout: &Layout, component: Component) -> Option<Value> {
    yaml::read(&read(&layout.manifest(component))?).ok()
}

fn kubelet_kubeconfig(layout: &Layout) -> Option<Kubeconfig> {
    Kubeconfig::parse(&read(&layout.kubeconfig("kubelet"))?, &layout.kubeconfigs).ok()
}

/// The kubelet is handed a credential of its own only once an API server has answered.
pub fn kubelet_has_enrolled(layout: &Layout) -> bool {
    kubelet_kubeconfig(layout).is_some_and(|kubeconfig| matches!(kubeconfig.certificate, Some(Material::File(_))))
}

fn local_endpoint(api_server: &Value) -> Option<Endpoint> {
    api_server["metadata"]["annotations"][pod::API_ENDPOINT_ANNOTATION].as_str()?.parse().ok()
}

fn local_api(layout: &Layout) -> Option<Api> {
    let pod = manifest(layout, Component::ApiServer);
    let url = pod.as_ref().and_then(|pod| {
        Some(Endpoint::new(local_endpoint(pod)?.host, pod::flag(pod, "secure-port")?.parse().ok()?).url())
    })?;
    Api::from_file(&layout.kubeconfig("admin"), Route::Local(&url), files::read).ok()?
}

async fn get(api: &Api, id: ObjectRef) -> Option<Value> {
    tokio::time::timeout(PATIENCE, api.try_get(&id)).await.ok()?.ok()?
}

/// The configuration in a cluster's ConfigMaps, as far as they were found.
pub fn documents_of(config_maps: &[Option<Value>]) -> Result<Documents> {
    let mut documents = Documents::default();
    for ((_, name, key), map) in stored::PLACES.iter().zip(config_maps) {
        if let Some(text) = map.as_ref().and_then(|map| map["data"][key].as_str()) {
            let hint = format!("correct it with `kubectl -n {SYSTEM} edit configmap {name}`");
            documents.update(
                Documents::parse(&format!("ConfigMap {name}"), text.as_bytes()).map_err(|error| error.hint(hint))?,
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

    let file = String::from_utf8_lossy(&read(&layout.kubelet_flags()).unwrap_or_default()).into_owned();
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
    if let Some(node) = get(api, ObjectRef::new::<Node>(None, name.as_str().unwrap_or_default())).await
        && node["metadata"]["labels"].get(CONTROL_PLANE_ROLE).is_some()
        && !crate::render::items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == CONTROL_PLANE_ROLE)
    {
        set("nodeRegistration.taints", Some(json!([])));
    }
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

    let api = local_api(&layout);
    let mut config_maps = Vec::new();
    if let Some(api) = &api {
        config_maps =
            join_all(stored::PLACES.map(|(_, name, _)| get(api, ObjectRef::new::<ConfigMap>(Some(SYSTEM), name))))
                .await;
    }
    let in_cluster = documents_of(&config_maps)?;
    let has_data = sandbox.and(layout.etcd_data.as_ref()).is_some_and(|folder| folder.join("member").exists());
    let has_cluster = in_cluster.has(Kind::Cluster) || kubelet_has_enrolled(&layout) || has_data;
    if has_cluster && sandbox.is_none() && !documents.has(Kind::Init) {
        observe_node(&mut documents, &layout, api.as_ref()).await;
    }
    documents.update(in_cluster);
    Ok(Stored { documents, has_cluster })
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
