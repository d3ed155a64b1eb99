//! The spec for looking after a node as it is, however broken: `status`, `certs` and `etcd restore`.
//!
//! It says where things are and how long to wait. It may lack the cluster's settings, so nothing is rendered from it.

use serde_json::json;

use super::{Place, Request, VERSION, complete, reset, stored};
use crate::config::{Component, Documents, JoinSpec, Kind, Layout, SandboxSpec, Spec};
use crate::error::{Code, Error, Result};
use crate::host::sandbox;
use crate::render::pod;

/// Without `asks_cluster`, only the node's own files are read.
pub async fn spec(request: &Request, asks_cluster: bool, warn: &dyn Fn(String)) -> Result<Spec> {
    let (root, layout) = (request.sandbox.as_deref(), Layout::standard(request.sandbox.as_deref()));
    let stored = if asks_cluster { stored::load(root, warn).await.ok() } else { None };
    let mut documents = match stored {
        Some(stored) if stored.has_cluster => stored.documents,
        _ => stored::on_node(&layout, root.is_none()).await,
    };
    if let Some(path) = &request.options.kubeconfig {
        let passed_over = |error| warn(format!("{error}; going by this node's files"));
        super::stored_in_cluster(path).await.map_or_else(passed_over, |found| documents.update(found));
    }
    if documents.configuration().is_err() {
        documents = Documents::default();
    }
    documents.update(request.file_documents()?.unwrap_or_default());
    let (node, server) = (reset::whereabouts(root, None).await, stored::manifest(&layout, Component::ApiServer));
    let version = server.as_ref().and_then(pod::version).filter(|version| version.release().is_ok());
    documents.set_default(Kind::Cluster, VERSION, &json!(version), "the API server's manifest");
    documents.set_default(
        Kind::Cluster,
        "certificatesDir",
        &json!(node.layout.certificates),
        "the API server's manifest",
    );
    let endpoint = server.as_ref().and_then(stored::local_endpoint).filter(|_| root.is_none());
    endpoint.iter().for_each(|endpoint| {
        documents.set(
            Kind::Init,
            "localAPIEndpoint",
            &json!({"advertiseAddress": endpoint.host, "bindPort": endpoint.port}),
            "the API server's manifest",
        );
    });
    request.apply(&mut documents);
    super::settle_version(&mut documents, async || version.clone(), &drop).await;
    let (mut config, _) = documents.configuration()?;
    config.init.patches = None;
    let place = match root {
        Some(root) => {
            let empty = || Error::new(Code::NotASandbox, format!("{} is not a sandbox", root.display()));
            Place::Sandbox(
                SandboxSpec { root: root.to_owned(), etcd_version: None },
                sandbox::stored_ports(root)?.ok_or_else(empty)?,
            )
        }
        None if endpoint.is_some() => Place::ControlPlane,
        None => Place::Unadvertised,
    };
    let mut spec = complete(config, request, place, warn)?;
    spec.layout.etcd_data = node.layout.etcd_data;
    let is_worker =
        server.is_none() && !layout.kubeconfig("scheduler").exists() && !spec.layout.certificate("apiserver").exists();
    let kubeconfig = stored::kubelet_kubeconfig(&layout).filter(|_| is_worker && root.is_none());
    spec.join = kubeconfig.map(|kubeconfig| JoinSpec {
        control_plane: false,
        ca_path: spec.layout.certificate("ca"),
        kubeconfig,
    });
    Ok(spec)
}
