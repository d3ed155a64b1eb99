//! What an upgrade would move, and how this node's manifests would change.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;
use serde_json::Value;

use super::health;
use crate::cluster::ObjectRef;
use crate::config::{Component, yaml};
use crate::engine::{self, Context};
use crate::error::Result;
use crate::phases::{preflight, static_pods};
use crate::render::{self, SYSTEM, meaning, pod};

/// With the fields of kubeadm's own plan.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub name: &'static str,
    pub current_version: String,
    pub new_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_name: String,
}

fn entry(name: &'static str, node: &Value, current: Option<&str>, new: impl ToString) -> Move {
    let node_name = node.as_str().unwrap_or_default().to_owned();
    Move { name, current_version: current.unwrap_or("unknown").to_owned(), new_version: new.to_string(), node_name }
}

/// Fails for a cluster that `upgrade apply` would refuse.
pub async fn moves(cx: &Context) -> Result<Vec<Move>> {
    let (spec, cluster, nodes) = (cx.spec(), cx.cluster().await?, health::all_nodes(cx).await?);
    preflight::report(cx, &spec.init().node.ignored_checks, health::findings(cx, &nodes).await?)?;
    let kubelet = |node: &Value| {
        entry(
            "kubelet",
            &node["metadata"]["name"],
            node["status"]["nodeInfo"]["kubeletVersion"].as_str(),
            &spec.version,
        )
    };
    let mut moves: Vec<_> = nodes.iter().map(kubelet).collect();

    let pods = cluster.labelled(&ObjectRef::new::<Pod>(Some(SYSTEM), ""), "tier=control-plane").await?;
    for component in spec.cluster().components() {
        let new = if component == Component::Etcd { spec.etcd_tag().to_owned() } else { spec.version.to_string() };
        let others = pods.iter().filter(|pod| {
            pod["metadata"]["labels"]["component"] == component.word()
                && pod["spec"]["nodeName"] != spec.registered_name()
        });
        // This node's mirror pods may be late, or out of date.
        let own = static_pods::on_disk(cx, component)?.unwrap_or_default();
        let (name, others) = (Value::from(spec.registered_name()), others.map(|pod| (&pod["spec"]["nodeName"], pod)));
        for (node, pod) in [(&name, &own)].into_iter().chain(others) {
            moves.push(entry(component.word(), node, pod::container(pod)["image"].as_str().and_then(pod::tag), &new));
        }
    }
    let addons = [
        (
            "kube-proxy",
            ObjectRef::new::<DaemonSet>(Some(SYSTEM), render::kube_proxy::NAME),
            spec.version.to_string(),
            spec.cluster().proxy.disabled,
        ),
        (
            "CoreDNS",
            ObjectRef::new::<Deployment>(Some(SYSTEM), render::coredns::NAME),
            spec.coredns_tag().to_owned(),
            spec.cluster().dns.disabled,
        ),
    ];
    for (name, id, new, is_disabled) in addons {
        if let Some(live) = cluster.get(&id).await?.filter(|_| !is_disabled) {
            let image = pod::container_of_workload(&live)["image"].as_str();
            moves.push(entry(name, &Value::Null, image.and_then(pod::tag), new));
        }
    }
    Ok(moves)
}

/// Each manifest that would be replaced, with a unified diff.
pub fn diffs(cx: &Context, context_lines: usize) -> Result<Vec<(String, String)>> {
    let (surroundings, mut diffs) = (static_pods::surroundings(cx)?, Vec::new());
    for component in cx.spec().cluster().components() {
        let wanted = pod::manifest(cx.spec(), component, &surroundings)?;
        let present = static_pods::on_disk(cx, component)?.unwrap_or_default();
        if meaning::of_pod(&present, &wanted) != meaning::of_pod(&wanted, &wanted) {
            let diff = engine::diff_with_context(&yaml::write(&present), &yaml::write(&wanted), context_lines);
            diffs.push((cx.layout().manifest(component).display().to_string(), diff));
        }
    }
    Ok(diffs)
}
