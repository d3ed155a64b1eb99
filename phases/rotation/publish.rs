//! The CAs as pods and joining nodes see them.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::Progress;
use crate::cluster::ObjectRef;
use crate::config::kubeconfig::{Kubeconfig, embedded};
use crate::engine::{Context, Objects};
use crate::error::{Error, Result};
use crate::phases::{authorities, bootstrap_token, peers};
use crate::pki::Certificate;
use crate::pki::rotation::{DROPPED, Record};
use crate::pki::sealed::SECRET_NAME;
use crate::pki::table::CLUSTER_CA;
use crate::render::{SYSTEM, coredns, items, kube_proxy};

const ROOT_CA: &str = "kube-root-ca.crt";

fn holds(text: &Value, wanted: &Certificate) -> bool {
    Certificate::all_from_pem(text.as_str().unwrap_or_default().as_bytes()).is_ok_and(|all| all.contains(wanted))
}

/// Programs read the CA once, so a pod from before the new one has to be replaced before that signs.
pub async fn prepare_pods(cx: &Context, cluster: &Objects<'_>, record: &Record) -> Result<()> {
    let (Some(new), timeout) = (record.successor("ca"), cx.spec().init().timeouts.api_call) else { return Ok(()) };
    let published = async || {
        let maps = cluster.named(&ObjectRef::new::<ConfigMap>(None, ROOT_CA)).await?;
        let is_live = |map: &&Value| map["metadata"].get("deletionTimestamp").is_none();
        let stale = maps.iter().filter(is_live).find(|map| !holds(&map["data"]["ca.crt"], new));
        stale.map_or(Ok(()), |map| Err(Error::pending(format!("{} lacks it", map["metadata"]["namespace"]))))
    };
    cx.wait("the controller manager to give pods the new CA", timeout, published).await?;
    let edit =
        |_: &Value| json!({"spec": {"template": {"metadata": {"annotations": {"bootstrap/trusted-ca": new.pin()}}}}});
    for addon in [
        ObjectRef::new::<DaemonSet>(Some(SYSTEM), kube_proxy::NAME),
        ObjectRef::new::<Deployment>(Some(SYSTEM), coredns::NAME),
    ] {
        if cluster.get(&addon).await?.is_some() {
            cluster.amend(&addon, timeout, "restarted, to read the new CA", edit).await?;
        }
    }
    let is_older = |pod: &&Value| {
        let started = pod["status"]["startTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        let has_token = items(&pod["spec"]["volumes"])
            .iter()
            .any(|volume| volume["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access")));
        has_token && pod["status"]["phase"] == "Running" && started.is_some_and(|time| time < new.issued())
    };
    let pods = cluster.labelled(&ObjectRef::new::<Pod>(None, ""), "k8s-app notin (kube-proxy,kube-dns)").await?;
    let older: Vec<_> = pods
        .iter()
        .filter(is_older)
        .map(ObjectRef::of)
        .map(|id| format!("{}/{}", id.namespace.unwrap_or_default(), id.name))
        .collect();
    if !older.is_empty() {
        cx.warn(format!(
            "these pods are older than the new CA; restart those that use the API: {}",
            peers::listed(older.iter().map(String::as_str))
        ));
    }
    Ok(())
}

pub async fn converge(cx: &Context, cluster: &Objects<'_>) -> Result<()> {
    let (present, ca) = (bootstrap_token::published(cluster).await?, authorities::load(cx, &CLUSTER_CA)?);
    if present.as_ref().is_some_and(|present| embedded(&present.ca) == ca.pem()) {
        return Ok(());
    }
    // What was uploaded for joining control planes holds the CAs as they were.
    cluster.delete(&ObjectRef::new::<Secret>(Some(SYSTEM), SECRET_NAME)).await?;
    let tokens: Vec<_> = bootstrap_token::list(cluster).await?.into_iter().map(|(token, _)| token).collect();
    let server = present.map_or_else(|| cx.spec().cluster_endpoint().url(), |present| present.server);
    bootstrap_token::publish(cluster, &Kubeconfig::public(server, ca.pem()), &tokens).await
}

/// API servers add their CAs to the ConfigMap by which other servers know their clients, and never take one out.
pub async fn forget_old_clients(cx: &Context, cluster: &Objects<'_>, progress: &Progress) -> Result<()> {
    if progress.has_control_planes_behind() {
        return Ok(());
    }
    let edit = |map: &Value| {
        let mut data = json!({});
        for key in ["client-ca-file", "requestheader-client-ca-file"] {
            let (Some(dropped), Some(text)) = (progress.record.bundles.get(DROPPED), map["data"][key].as_str()) else {
                continue;
            };
            let is_old = |ca: &Certificate| dropped.iter().any(|old| old.pin() == ca.pin());
            let (old, kept): (Vec<_>, Vec<_>) =
                Certificate::all_from_pem(text.as_bytes()).unwrap_or_default().into_iter().partition(is_old);
            if !old.is_empty() {
                data[key] = crate::pki::rotation::pem(&kept).into();
            }
        }
        json!({"data": data})
    };
    let id = ObjectRef::new::<ConfigMap>(Some(SYSTEM), "extension-apiserver-authentication");
    cluster.amend(&id, cx.spec().init().timeouts.api_call, "the old CAs are dropped", edit).await
}
