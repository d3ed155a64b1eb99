//! Keeps the configuration, on the node and in the cluster, for later runs and for other nodes.

use serde_json::json;

use super::node;
use crate::config::{Layout, breaking_changes};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::render::{rbac, stored};

/// Refuses a configuration that would break the cluster that this node is part of.
pub fn check(cx: &Context) -> Result<()> {
    let Some(running) = &cx.spec().running else { return Ok(()) };
    let mut running = running.clone();
    if cx.spec().upgrade.is_some() {
        running.cluster.version.clone_from(&cx.spec().cluster().version);
    }
    let changes = breaking_changes(&running, &cx.spec().config);
    if changes.is_empty() {
        return Ok(());
    }
    Err(Error::new(Code::UnsafeChange, changes.join("\n"))
        .hint("put the old value back, or reset the node to start a new cluster"))
}

/// As [`check`], unless the files go to other folders, as they do when they are made for another node.
pub fn check_if_own_folders(cx: &Context) -> Result<()> {
    let spec = cx.spec();
    let root = spec.sandbox.as_ref().map(|sandbox| sandbox.root.as_path());
    let is_own =
        |own: Layout| own.certificates == spec.layout.certificates && own.kubeconfigs == spec.layout.kubeconfigs;
    if spec.running.as_ref().is_some_and(|running| is_own(Layout::new(&running.cluster, root))) {
        check(cx)
    } else {
        Ok(())
    }
}

pub async fn mark_sandbox(cx: &Context) -> Result<()> {
    let marker = cx.layout().sandbox_ports();
    if cx.spec().sandbox.is_none() || cx.exists(&marker) {
        return Ok(());
    }
    cx.ensure(File::private(marker, format!("{}\n", json!(cx.spec().ports))), "")
}

pub async fn store(cx: &Context) -> Result<()> {
    let (spec, mut config) = (cx.spec(), cx.spec().config.clone());
    config.init = spec.upgrade.as_ref().map_or(config.init, |upgrade| upgrade.lasting.clone());
    config
        .init
        .node
        .ignored_checks
        .retain(|name| !super::preflight::GUARDS.iter().any(|guard| guard.eq_ignore_ascii_case(name)));
    let file = File::private(cx.layout().stored_config(), config.to_stored_yaml());
    cx.ensure(file.with_diff().revertible(super::static_pods::has_cluster(cx)), "")
}

pub async fn upload_cluster_config(cx: &Context) -> Result<()> {
    // Run as a single phase, this is what settles the phases before it.
    cx.confirm()?;
    let cluster = cx.cluster().await?;
    let map = cluster.unless_stored(stored::cluster_config(cx.spec())).await?;
    cluster.ensure_all(rbac::kubeadm_config_readers().into_iter().chain(map)).await
}

pub async fn upload_kubelet_config(cx: &Context) -> Result<()> {
    let cluster = cx.cluster().await?;
    let map = cluster.unless_stored(stored::kubelet(cx.spec())).await?;
    cluster.ensure_all(rbac::kubelet_config_readers().into_iter().chain(map)).await?;
    node::annotate_cri_socket(cx, &cluster).await
}
