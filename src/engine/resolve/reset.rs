//! What a node has, for the commands that must work on a broken one: `reset` and `etcd`.

use std::path::{Path, PathBuf};

use super::{Request, stored};
use crate::config::{ClusterConfig, Component, CriSocket, Kind, Layout, ResetConfig};
use crate::error::Result;
use crate::host::machine;
use crate::render::pod::{self, on_host};

/// Where a node keeps things, as far as its files say. Nothing here needs the cluster or a valid configuration.
pub struct Whereabouts {
    /// `etcd_data` is set only if this node is known to run etcd.
    pub layout: Layout,
    /// Where etcd keeps its write-ahead log, if that is not with its data.
    pub etcd_log: Option<PathBuf>,
    pub cri_socket: Option<CriSocket>,
    pub node_name: String,
    /// A kubeconfig with which to ask where the other etcd members are.
    pub kubeconfig: PathBuf,
}

pub async fn whereabouts(sandbox: Option<&Path>, kubeconfig: Option<PathBuf>) -> Whereabouts {
    let mut layout = Layout::standard(sandbox);
    let documents = stored::on_node(&layout, sandbox.is_none()).await;
    let (api_server, etcd) =
        (stored::manifest(&layout, Component::ApiServer), stored::manifest(&layout, Component::Etcd));
    if sandbox.is_none() {
        let in_use = api_server
            .as_ref()
            .and_then(|pod| on_host(pod, pod::flag(pod, "client-ca-file")?)?.parent().map(Path::to_owned));
        let configured = documents.text(Kind::Cluster, "certificatesDir").map(PathBuf::from);
        layout.certificates =
            configured.or(in_use).unwrap_or(Layout::new(&ClusterConfig::default(), None).certificates);
        let is_control_plane = documents.is_set(Kind::Init, "localAPIEndpoint.advertiseAddress");
        let configured =
            documents.text(Kind::Cluster, "etcd.local.dataDir").filter(|_| is_control_plane).map(PathBuf::from);
        layout.etcd_data = etcd.as_ref().and_then(|pod| on_host(pod, pod::flag(pod, "data-dir")?)).or(configured);
    }
    Whereabouts {
        etcd_log: etcd.as_ref().and_then(|pod| on_host(pod, pod::flag(pod, "wal-dir")?)),
        cri_socket: documents.text(Kind::Init, "nodeRegistration.criSocket").and_then(|socket| socket.parse().ok()),
        node_name: documents.text(Kind::Init, "nodeRegistration.name").map_or_else(machine::hostname, str::to_owned),
        kubeconfig: kubeconfig.unwrap_or_else(|| layout.kubeconfig("admin")),
        layout,
    }
}

pub struct ResetSpec {
    pub config: ResetConfig,
    pub node: Whereabouts,
    /// Go on even if other etcd members are left counting on this one.
    pub abandons_member: bool,
}

pub async fn spec(request: &Request, abandons_member: bool, warn: &dyn Fn(String)) -> Result<ResetSpec> {
    let mut documents = request.file_documents()?.unwrap_or_default();
    if request.file.is_some() && !documents.has(Kind::Reset) {
        warn("--config: the file has no ResetConfiguration, so it changes nothing".to_owned());
    }
    request.apply(&mut documents);
    let (config, warnings) = documents.reset()?;
    warnings.into_iter().for_each(warn);
    let mut node = whereabouts(request.sandbox.as_deref(), request.options.kubeconfig.clone()).await;
    if request.sandbox.is_none() {
        node.cri_socket = Some(config.cri_socket.clone().or(node.cri_socket).map_or_else(machine::cri_socket, Ok)?);
    }
    Ok(ResetSpec { config, node, abandons_member })
}
