//! The kube-proxy add-on.

use serde_json::{Value, json};

use super::{SYSTEM, config_map, meaning, pod, rbac, service_account, stored};
use crate::config::kubeconfig::Kubeconfig;
use crate::config::{NODE_TOKEN_GROUP, PatchTarget, Spec, kube_proxy_config, yaml};
use crate::digest::sha256;
use crate::error::Result;

const DIGEST: &str = "bootstrap/config-digest";
pub const NAME: &str = "kube-proxy";
const CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

fn configuration(spec: &Spec) -> Value {
    let server =
        json!({"server": spec.cluster_endpoint().url(), "certificate-authority": format!("{CREDENTIALS}/ca.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": server}],
        "users": [{"name": "default", "user": {"tokenFile": format!("{CREDENTIALS}/token")}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "namespace": "default", "user": "default"}}],
        "current-context": "default",
    });
    let settings = kube_proxy_config(spec.cluster(), &spec.config.kube_proxy);
    let mut map = config_map(
        SYSTEM,
        NAME,
        json!({"config.conf": yaml::write(&settings), "kubeconfig.conf": yaml::write(&kubeconfig)}),
    );
    map["metadata"]["labels"] = json!({"app": NAME});
    stored::signed_unless_customised(map, &spec.config.kube_proxy)
}

fn daemon_set(spec: &Spec) -> Value {
    let labels = json!({"k8s-app": NAME});
    let node_name = json!({"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}});
    let env = [vec![node_name], pod::environment(Some(spec), &[])].concat();
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": NAME, "namespace": SYSTEM, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "RollingUpdate"},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "containers": [{
                        "name": NAME,
                        "image": spec.kube_proxy_image(),
                        "imagePullPolicy": "IfNotPresent",
                        "command": ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--hostname-override=$(NODE_NAME)"],
                        "env": env,
                        "securityContext": {"privileged": true},
                        "volumeMounts": [
                            {"name": NAME, "mountPath": "/var/lib/kube-proxy"},
                            {"name": "xtables-lock", "mountPath": "/run/xtables.lock"},
                            {"name": "lib-modules", "mountPath": "/lib/modules", "readOnly": true},
                        ],
                    }],
                    "hostNetwork": true,
                    "nodeSelector": {"kubernetes.io/os": "linux"},
                    "priorityClassName": "system-node-critical",
                    "serviceAccountName": NAME,
                    "tolerations": [{"operator": "Exists"}],
                    "volumes": [
                        {"name": NAME, "configMap": {"name": NAME}},
                        {"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
                        {"name": "lib-modules", "hostPath": {"path": "/lib/modules"}},
                    ],
                },
            },
        },
    })
}

/// What the pods need, the ConfigMap first unless the `live` one says the same, and then the DaemonSet.
///
/// kube-proxy reads its ConfigMap once. A changed one therefore gets a digest, which the pods' template repeats.
pub fn objects(spec: &Spec, live: Option<&Value>, live_pods: Option<&Value>) -> Result<(Vec<Value>, Value)> {
    let (mut map, mut pods) = (configuration(spec), daemon_set(spec));
    let route = live.map(|live| &live["data"]["kubeconfig.conf"]);
    let is_local = |text: &&Value| {
        Kubeconfig::parse(text.as_str().unwrap_or_default().as_bytes(), "/".as_ref())
            .is_ok_and(|kubeconfig| kubeconfig.is_on_loopback())
    };
    if let Some(route) = route.filter(is_local) {
        map["data"]["kubeconfig.conf"] = route.clone();
    }
    let is_current = live.is_some_and(|live| meaning::has_same_documents(live, &map));
    let digest = match live {
        Some(live) if is_current => live["metadata"]["annotations"][DIGEST].clone(),
        Some(_) => sha256(map["data"].to_string()).into(),
        None => Value::Null,
    };
    if !digest.is_null() {
        map["metadata"]["annotations"][DIGEST] = digest.clone();
        pods["spec"]["template"]["metadata"]["annotations"][DIGEST] = digest;
    }
    let proxier = rbac::cluster_binding("kubeadm:node-proxier", "system:node-proxier", rbac::service_account(NAME));
    let mut support = Vec::from_iter((!is_current).then_some(map));
    support.extend([service_account(NAME), proxier]);
    support.extend(rbac::readers(NAME, (SYSTEM, "configmaps", NAME), &[rbac::group(NODE_TOKEN_GROUP)]));
    Ok((support, super::placed(spec, PatchTarget::KubeProxy, &pods, live_pods)?))
}
