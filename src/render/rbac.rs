//! The roles and bindings that kubeadm's clusters have.

use serde_json::{Value, json};

use super::{PUBLIC, SYSTEM};
use crate::config::{NODE_TOKEN_GROUP, Spec};

const GROUP: &str = "rbac.authorization.k8s.io";
const VERSION: &str = "rbac.authorization.k8s.io/v1";
const NODES: &str = "system:nodes";

/// The group in admin.conf, and the name of the binding that gives it its rights.
pub const CLUSTER_ADMINS: &str = "kubeadm:cluster-admins";

pub(super) fn group(name: &str) -> Value {
    json!({"apiGroup": GROUP, "kind": "Group", "name": name})
}

pub(super) fn service_account(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": SYSTEM})
}

pub(super) fn cluster_role(name: &str, rules: Value) -> Value {
    json!({"apiVersion": VERSION, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

pub(super) fn cluster_binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": VERSION, "kind": "ClusterRoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": GROUP, "kind": "ClusterRole", "name": role}, "subjects": [subject],
    })
}

/// A Role that may get one object, and its binding.
pub(super) fn readers(name: &str, object: (&str, &str, &str), subjects: &[Value]) -> [Value; 2] {
    let (namespace, resource, object) = object;
    let metadata = json!({"name": name, "namespace": namespace});
    let rules = json!([{"apiGroups": [""], "resources": [resource], "resourceNames": [object], "verbs": ["get"]}]);
    let role = json!({"apiGroup": GROUP, "kind": "Role", "name": name});
    [
        json!({"apiVersion": VERSION, "kind": "Role", "metadata": metadata, "rules": rules}),
        json!({"apiVersion": VERSION, "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects}),
    ]
}

pub fn admin_binding() -> Value {
    cluster_binding(CLUSTER_ADMINS, "cluster-admin", group(CLUSTER_ADMINS))
}

/// What lets the API server reach kubelets, in the versions whose certificate for that is in no group.
pub fn kubelet_client_binding(spec: &Spec) -> Option<Value> {
    let user = json!({"apiGroup": GROUP, "kind": "User", "name": "kube-apiserver-kubelet-client"});
    spec.version
        .binds_kubelet_client()
        .then(|| cluster_binding("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", user))
}

pub fn kubeadm_config_readers() -> [Value; 2] {
    readers(
        "kubeadm:nodes-kubeadm-config",
        (SYSTEM, "configmaps", "kubeadm-config"),
        &[group(NODE_TOKEN_GROUP), group(NODES)],
    )
}

pub fn kubelet_config_readers() -> [Value; 2] {
    readers(
        "kubeadm:kubelet-config",
        (SYSTEM, "configmaps", "kubelet-config"),
        &[group(NODES), group(NODE_TOKEN_GROUP)],
    )
}

pub fn node_readers(name: &str) -> [Value; 2] {
    readers(name, (SYSTEM, "configmaps", name), &[group(NODES)])
}

pub fn uploaded_certs_readers() -> [Value; 2] {
    readers("kubeadm:kubeadm-certs", (SYSTEM, "secrets", "kubeadm-certs"), &[group(NODE_TOKEN_GROUP)])
}

/// What lets a node with a token find the cluster, get a certificate and renew it.
pub fn joining() -> Vec<Value> {
    let approval = "system:certificates.k8s.io:certificatesigningrequests";
    let anonymous = json!({"apiGroup": GROUP, "kind": "User", "name": "system:anonymous"});
    let mut objects = vec![
        cluster_role("kubeadm:get-nodes", json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])),
        cluster_binding("kubeadm:get-nodes", "kubeadm:get-nodes", group(NODE_TOKEN_GROUP)),
        cluster_binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", group(NODE_TOKEN_GROUP)),
        cluster_binding(
            "kubeadm:node-autoapprove-bootstrap",
            &format!("{approval}:nodeclient"),
            group(NODE_TOKEN_GROUP),
        ),
        cluster_binding(
            "kubeadm:node-autoapprove-certificate-rotation",
            &format!("{approval}:selfnodeclient"),
            group(NODES),
        ),
    ];
    objects.extend(readers(
        "kubeadm:bootstrap-signer-clusterinfo",
        (PUBLIC, "configmaps", "cluster-info"),
        &[anonymous],
    ));
    objects
}
