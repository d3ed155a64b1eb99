//! Tests on real hosts, with systemd, containerd, the kubelet and kubeadm.

mod describe;
mod init;
mod parity;

use serde_json::Value;

const INIT: &str = "init --pod-network-cidr 10.244.0.0/16";

/// kubeadm would look its default version up on the internet.
const VERSION: &str = "--kubernetes-version $(kubelet --version | cut -d' ' -f2)";

/// The arguments of the worker's join command in a report of `init`.
fn join_words(report: &Value) -> String {
    let text = |key| report["join"][key].as_str().unwrap();
    format!("join {} --token {} --discovery-token-ca-cert-hash {}", text("endpoint"), text("token"), text("caCertHash"))
}
