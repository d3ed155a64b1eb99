//! The ConfigMaps in which a cluster keeps its configuration for nodes that join or upgrade.

use serde_json::{Value, json};

use super::{SYSTEM, config_map};
use crate::config::{Kind, Spec, kubelet_config, yaml};
use crate::digest::sha256;

/// Each stored document with the name and key of its ConfigMap.
pub const PLACES: [(Kind, &str, &str); 3] = [
    (Kind::Cluster, "kubeadm-config", "ClusterConfiguration"),
    (Kind::Kubelet, "kubelet-config", "kubelet"),
    (Kind::KubeProxy, "kube-proxy", "config.conf"),
];

/// Marks a ConfigMap as holding only defaults, in the way that kubeadm checks for.
pub(super) fn signed_unless_customised(mut map: Value, overrides: &Value) -> Value {
    if overrides.is_null() {
        let values: String =
            map["data"].as_object().into_iter().flatten().filter_map(|(_, text)| text.as_str()).collect();
        let hash = format!("sha256:{}", sha256(values));
        map["metadata"]["annotations"] = json!({"kubeadm.kubernetes.io/component-config.hash": hash});
    }
    map
}

pub fn cluster_config(spec: &Spec) -> Value {
    let (kind, name, key) = PLACES[0];
    config_map(SYSTEM, name, json!({key: yaml::write(&kind.document(spec.cluster()))}))
}

pub fn kubelet(spec: &Spec) -> Value {
    let ((_, name, key), overrides) = (PLACES[1], &spec.config.kubelet);
    let map = config_map(SYSTEM, name, json!({key: yaml::write(&kubelet_config(spec.cluster(), overrides))}));
    signed_unless_customised(map, overrides)
}
