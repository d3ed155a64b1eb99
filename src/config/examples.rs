//! The defaults as files to edit. The token, address and name are kubeadm's placeholders, which scripts replace.

use serde_json::{Value, json};

use super::documents::Configuration;
use super::join::{JoinConfig, ResetConfig};
use super::kind::Kind;
use super::node::{DEFAULT_API_PORT, InitConfig, TokenConfig};
use super::passthrough::{kube_proxy_config, kubelet_config, overlay};
use super::upgrade::UpgradeConfig;

const TOKEN: &str = "abcdef.0123456789abcdef";
const SOCKET: &str = "unix:///var/run/containerd/containerd.sock";

fn with(mut document: Value, additions: Value) -> Value {
    overlay(&mut document, &additions);
    document
}

pub fn init(config: &Configuration, components: &[Kind]) -> Vec<Value> {
    let (usual, cluster) = (TokenConfig::default(), &config.cluster);
    let node = json!({
        "bootstrapTokens": [{"token": TOKEN, "ttl": usual.ttl(), "usages": usual.usages(), "groups": usual.groups()}],
        "localAPIEndpoint": {"advertiseAddress": "1.2.3.4", "bindPort": DEFAULT_API_PORT},
        "nodeRegistration": {"name": "node", "criSocket": SOCKET},
    });
    let component = |kind: &Kind| match kind {
        Kind::Kubelet => kubelet_config(cluster, &config.kubelet),
        _ => kube_proxy_config(cluster, &config.kube_proxy),
    };
    [with(Kind::Init.document(&InitConfig::default()), node), Kind::Cluster.document(cluster)]
        .into_iter()
        .chain(components.iter().map(component))
        .collect()
}

pub fn join() -> Value {
    let token = json!({"apiServerEndpoint": "kube-apiserver:6443", "token": TOKEN, "unsafeSkipCAVerification": true});
    let additions = json!({"discovery": {"bootstrapToken": token, "tlsBootstrapToken": TOKEN}, "nodeRegistration": {"criSocket": SOCKET}});
    with(Kind::Join.document(&JoinConfig::default()), additions)
}

pub fn reset() -> Value {
    with(
        Kind::Reset.document(&ResetConfig::default()),
        json!({"certificatesDir": "/etc/kubernetes/pki", "criSocket": SOCKET}),
    )
}

pub fn upgrade() -> Value {
    Kind::Upgrade.document(&UpgradeConfig::default())
}
