//! What a node and a cluster should hold, as functions of the spec. No I/O.

mod arguments;
pub mod coredns;
pub mod hardening;
pub mod keep;
pub mod kube_proxy;
pub mod kubelet;
pub mod meaning;
mod mounts;
pub mod pod;
pub mod rbac;
pub mod stored;
pub mod token;

use serde_json::{Value, json};

use crate::config::{PatchTarget, Spec};
use crate::error::Result;

pub const SYSTEM: &str = "kube-system";
pub const PUBLIC: &str = "kube-public";

pub fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": data})
}

/// A Secret in kube-system.
pub fn secret<K: Into<String>, V: AsRef<[u8]>>(
    name: &str,
    kind: &str,
    data: impl IntoIterator<Item = (K, V)>,
) -> Value {
    let encode = |(key, value): (K, V)| (key.into(), json!(k8s_openapi::ByteString(value.as_ref().to_vec())));
    let data: serde_json::Map<_, _> = data.into_iter().map(encode).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": SYSTEM}, "type": kind, "data": data})
}

/// One decoded entry of a Secret.
pub fn secret_entry(secret: &Value, key: &str) -> Option<Vec<u8>> {
    serde_json::from_value::<k8s_openapi::ByteString>(secret["data"].get(key)?.clone()).ok().map(|bytes| bytes.0)
}

fn service_account(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": SYSTEM}})
}

/// An add-on's workload with the user's patches. Where those are silent, its pods run where the `live` ones do.
fn placed(spec: &Spec, target: PatchTarget, workload: &Value, live: Option<&Value>) -> Result<Value> {
    let mut patched = spec.patches.apply(target, workload.clone())?;
    for field in ["affinity", "nodeSelector", "tolerations"] {
        let of = |workload: &Value| workload["spec"]["template"]["spec"][field].clone();
        if let Some(chosen) = live.map(of).filter(|chosen| !chosen.is_null() && of(&patched) == of(workload)) {
            patched["spec"]["template"]["spec"][field] = chosen;
        }
    }
    Ok(patched)
}

/// The items of a list, or none if the value is anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
