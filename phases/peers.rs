//! The cluster's other control planes.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::Value;

use crate::cluster::{ObjectRef, Route};
use crate::config::{CONTROL_PLANE_ROLE, Endpoint, Version};
use crate::engine::Context;
use crate::error::Result;
use crate::render::{SYSTEM, items, pod};

const LISTED: usize = 20;
const PATIENCE: Duration = Duration::from_secs(3);

/// The first few of any number of names.
pub fn listed<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let first = names.by_ref().take(LISTED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

async fn other_nodes(cx: &Context) -> Result<Vec<Value>> {
    let mut nodes = cx.cluster().await?.labelled(&ObjectRef::new::<Node>(None, ""), CONTROL_PLANE_ROLE).await?;
    nodes.retain(|node| node["metadata"]["name"] != cx.spec().registered_name());
    Ok(nodes)
}

pub async fn other_control_planes(cx: &Context) -> Result<Vec<String>> {
    Ok(other_nodes(cx).await?.iter().map(|node| ObjectRef::of(node).name).collect())
}

/// A mirror pod lags behind the real one, so the server itself is asked first.
async fn version_on(cx: &Context, node: &Value, mirror: Option<&Value>) -> Option<Version> {
    let asked = async {
        let announced = mirror
            .and_then(|mirror| mirror["metadata"]["annotations"][pod::API_ENDPOINT_ANNOTATION].as_str()?.parse().ok());
        let address = items(&node["status"]["addresses"]).iter().find(|address| address["type"] == "InternalIP");
        let endpoint =
            announced.or_else(|| Some(Endpoint::new(address?["address"].as_str()?, cx.spec().ports.api_server)))?;
        let api = cx.client(&cx.layout().kubeconfig("admin"), Route::Local(&endpoint.url())).ok()?;
        let answer: Value =
            serde_json::from_slice(&tokio::time::timeout(PATIENCE, api.fetch("/version")).await.ok()?.ok()?).ok()?;
        answer["gitVersion"].as_str()?.parse::<Version>().ok()
    };
    // A vendor's build may call itself by more than its tag.
    let wanted = &cx.spec().version;
    asked
        .await
        .or_else(|| pod::version(mirror?))
        .map(|own| if own.has_numbers_of(wanted) { wanted.clone() } else { own })
}

/// The name of each other control plane, and its API server's version if that can be found.
pub async fn api_servers(cx: &Context) -> Result<Vec<(String, Option<Version>)>> {
    let (cluster, pods) = (cx.cluster().await?, ObjectRef::new::<Pod>(Some(SYSTEM), ""));
    let (nodes, mirrors) =
        tokio::try_join!(other_nodes(cx), cluster.labelled(&pods, "component=kube-apiserver,tier=control-plane"))?;
    let ask = async |node: &Value| {
        let mirror = mirrors.iter().find(|mirror| mirror["spec"]["nodeName"] == node["metadata"]["name"]);
        (ObjectRef::of(node).name, version_on(cx, node, mirror).await)
    };
    Ok(join_all(nodes.iter().map(ask)).await)
}
