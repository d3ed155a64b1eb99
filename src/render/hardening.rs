//! The first content of a hardened control plane's files.

use serde_json::{Value, json};

use super::SYSTEM;

const VERSION: &str = "apiserver.config.k8s.io/v1";

/// Secrets from before there was a key stay readable.
pub fn encryption(key: &[u8; 32]) -> Value {
    let keys = json!([{"name": "key1", "secret": k8s_openapi::ByteString(key.to_vec())}]);
    json!({
        "apiVersion": VERSION,
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": keys}}, {"identity": {}}]}],
    })
}

/// Who did what to which object. Only changes to RBAC are logged with their content, so no secret is.
pub fn audit_policy() -> Value {
    let (reads, writes) = (["get", "list", "watch"], ["create", "update", "patch", "delete", "deletecollection"]);
    let own = ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"];
    let leases = json!([{"group": "coordination.k8s.io", "resources": ["leases"]}]);
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
            {"level": "None", "users": own, "verbs": reads},
            {"level": "None", "users": own, "resources": leases},
            {"level": "None", "userGroups": ["system:nodes"], "resources": leases},
            {"level": "Request", "verbs": writes, "resources": [{"group": "rbac.authorization.k8s.io"}]},
            {"level": "Metadata"},
        ],
    })
}

pub fn admission() -> Value {
    let pod_security = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": "baseline", "audit": "baseline", "warn": "baseline"},
        "exemptions": {"namespaces": [SYSTEM]},
    });
    json!({
        "apiVersion": VERSION,
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": pod_security}],
    })
}
