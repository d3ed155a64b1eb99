//! Tests on real hosts, with systemd, containerd, the kubelet and kubeadm.

mod callers;
mod describe;
mod faults;
mod generated;
mod hardening;
mod init;
mod join;
mod parity;
mod reconfigure;
mod renew;
mod reset;
mod restore;
mod rotate;
mod status;
mod upgrade;
mod variety;

use serde_json::Value;

use crate::support::{Host, Machine};

const INIT: &str = "init --pod-network-cidr 10.244.0.0/16";

const INIT_HEADER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n";
const CLUSTER_HEADER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
const JOIN_HEADER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n";
const ENDPOINT: &str = "--control-plane-endpoint 192.0.2.10:6443";

/// kubeadm would look its default version up on the internet.
const VERSION: &str = "--kubernetes-version $(kubelet --version | cut -d' ' -f2)";

/// How to join a cluster, as either program's `init` prints it.
struct Cluster {
    token: String,
    hash: String,
    key: String,
    worker: String,
    control_plane: String,
}

impl Cluster {
    fn of(printed: &str) -> Self {
        let words: Vec<_> = printed.split_whitespace().collect();
        let after = |word| words.iter().rposition(|other| *other == word).map_or("", |at| words[at + 1]).to_owned();
        let (token, hash, key) =
            (after("--token"), after("--discovery-token-ca-cert-hash"), after("--certificate-key"));
        let worker = format!("join {} --token {token} --discovery-token-ca-cert-hash {hash}", after("join"));
        Self { control_plane: format!("{worker} --control-plane --certificate-key {key}"), worker, token, hash, key }
    }

    /// A cluster on cp1 that can take more control planes.
    fn init(cp1: Host) -> Self {
        Self::of(&cp1.bootstrap(&format!("{INIT} {ENDPOINT} --upload-certs")).ok())
    }
}

/// etcd's members as `name role`, followed by `down` for one that is not healthy.
fn members(host: Host) -> Vec<String> {
    let line = |member: &Value| {
        let state = if member["health"] == "leader" || member["health"] == "healthy" { "" } else { " down" };
        format!("{} {}{state}", member["name"].as_str().unwrap(), member["role"].as_str().unwrap())
    };
    host.bootstrap("etcd members -o json").json()["members"].as_array().unwrap().iter().map(line).collect()
}
