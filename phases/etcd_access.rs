//! Reaching etcd with the node's own certificates, whether or not an API server is up.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use serde_json::Value;

use crate::cluster::etcd::Etcd;
use crate::cluster::{ObjectRef, Route};
use crate::config::kubeconfig::Kubeconfig;
use crate::config::{Component, Endpoint, Ports, yaml};
use crate::engine::Effects;
use crate::error::{Code, Error, Result};
use crate::host::etcd_data;
use crate::pki::table::ETCD_CA;
use crate::pki::{Authority, Certificate, Key, Profile};
use crate::render::{SYSTEM, pod};

/// The API is only one of the ways to find the members, so it is not waited for.
const API_PATIENCE: Duration = Duration::from_secs(2);

pub fn manifest(cx: &Effects) -> Option<Value> {
    yaml::read(&cx.read(&cx.layout().manifest(Component::Etcd)).ok()??).ok()
}

pub fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
}

/// The peer URLs that this node's data or manifest knows of.
fn known_peers(cx: &Effects) -> Vec<String> {
    let stored = cx
        .layout()
        .etcd_data
        .as_deref()
        .and_then(etcd_data::members)
        .into_iter()
        .flatten()
        .flat_map(|member| member.peer_urls);
    stored.chain(manifest(cx).iter().flat_map(pod::etcd_peers).map(|(_, url)| url)).collect()
}

/// The client URLs that the members' mirror pods announce.
async fn announced(cx: &Effects, kubeconfig: &Path) -> Option<Vec<String>> {
    let (api, selector) = (
        cx.client(kubeconfig, Route::AsWritten).ok()?,
        ListParams::default().labels("component=etcd,tier=control-plane"),
    );
    let pods = tokio::time::timeout(API_PATIENCE, api.list(&ObjectRef::new::<Pod>(Some(SYSTEM), ""), &selector))
        .await
        .ok()?
        .ok()?;
    let urls = pods.iter().filter_map(|pod| {
        pod::flag(pod, "advertise-client-urls").or(pod["metadata"]["annotations"][pod::ETCD_URLS_ANNOTATION].as_str())
    });
    Some(urls.flat_map(|urls| urls.split(',')).map(str::to_owned).collect())
}

/// A client certificate and key: the node's own, or one made for this run if those have expired or gone.
fn credential(cx: &Effects, ca: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
    let layout = cx.layout();
    for stem in ["etcd/healthcheck-client", "etcd/peer"] {
        let pair = cx.read(&layout.certificate(stem))?.zip(cx.read(&layout.key(stem))?);
        let works = |(certificate, key): &(Vec<u8>, Vec<u8>)| {
            let parsed = Certificate::from_pem(certificate).ok().zip(Key::from_pem(key).ok());
            parsed.is_some_and(|(certificate, key)| {
                certificate.belongs_to(&key) && certificate.out_of_date(Timestamp::now()).is_none()
            })
        };
        if pair.as_ref().is_some_and(works) {
            return Ok(pair);
        }
    }
    let key = cx.read(&layout.key(ETCD_CA.stem))?.and_then(|pem| Key::from_pem(&pem).ok());
    Ok(Authority::new(ca.to_vec(), key)
        .ok()
        .and_then(|ca| ca.issue_briefly(&Profile::client("kube-etcd-healthcheck-client", &[])).ok()))
}

/// A client for every member that the node's files or the cluster know of.
pub async fn connect(cx: &Effects, kubeconfig: &Path) -> Result<Etcd> {
    let path = cx.layout().certificate(ETCD_CA.stem);
    let no_access = || {
        Error::new(Code::EtcdFailed, format!("this node has no usable etcd certificates beside {}", path.display()))
            .hint("run this on a control plane with local etcd")
    };
    let ca = cx.read(&path)?.ok_or_else(no_access)?;
    let (certificate, key) = credential(cx, &ca)?.ok_or_else(no_access)?;

    let pod = manifest(cx).unwrap_or_default();
    let mut urls: Vec<_> = pod::flag(&pod, "advertise-client-urls")
        .into_iter()
        .flat_map(|urls| urls.split(','))
        .map(str::to_owned)
        .collect();
    let own_peer = pod::flag(&pod, "initial-advertise-peer-urls");
    let mut neighbours: Vec<_> = known_peers(cx).into_iter().filter(|url| Some(url.as_str()) != own_peer).collect();
    match announced(cx, kubeconfig).await.filter(|urls| !urls.is_empty()) {
        Some(announced) => urls.extend(announced),
        // The cluster's endpoint is often a control plane's own address.
        None if urls.is_empty() => neighbours.extend(
            cx.read(kubeconfig)?
                .and_then(|bytes| Kubeconfig::parse(&bytes, kubeconfig).ok())
                .map(|kubeconfig| kubeconfig.server),
        ),
        None => {}
    }
    let port =
        urls.iter().find_map(|url| url.parse::<http::Uri>().ok()?.port_u16()).unwrap_or(Ports::STANDARD.etcd_client);
    urls.extend(neighbours.iter().filter_map(|url| host_of(url)).map(|host| Endpoint::new(host, port).url()));
    Ok(Etcd::new(Some(&ca), Some((&certificate, &key)), urls))
}
