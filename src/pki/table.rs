//! Every CA, certificate and kubeconfig of a control-plane node, as rows.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use super::{Profile, Purpose};
use crate::config::{Component, Layout, LocalEtcd, San, Spec};
use crate::render::rbac::CLUSTER_ADMINS;

#[derive(Debug, PartialEq)]
pub struct Ca {
    /// The files' path under the certificates folder, without the extension.
    pub stem: &'static str,
    pub common_name: &'static str,
    pub help: &'static str,
}

pub static CLUSTER_CA: Ca = Ca { stem: "ca", common_name: "kubernetes", help: "Make the cluster's CA" };
pub static FRONT_PROXY_CA: Ca =
    Ca { stem: "front-proxy-ca", common_name: "front-proxy-ca", help: "Make the CA for the front proxy" };
pub static ETCD_CA: Ca = Ca { stem: "etcd/ca", common_name: "etcd-ca", help: "Make etcd's CA" };
pub static AUTHORITIES: [&Ca; 3] = [&CLUSTER_CA, &FRONT_PROXY_CA, &ETCD_CA];

impl Ca {
    /// etcd's CA, and what it signs, is needed only where etcd is local.
    pub fn is_needed(&self, spec: &Spec) -> bool {
        *self != ETCD_CA || spec.cluster().etcd.local.is_some()
    }

    /// The files that are worthless without this CA.
    pub fn dependants(&self, layout: &Layout) -> Vec<PathBuf> {
        LEAVES.iter().filter(|leaf| leaf.signer == self).map(|leaf| layout.certificate(leaf.stem)).collect()
    }
}

pub const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";

pub struct Leaf {
    pub stem: &'static str,
    pub signer: &'static Ca,
    pub help: &'static str,
    pub profile: fn(&Spec) -> Profile,
}

impl Leaf {
    pub fn user(&self) -> Component {
        if self.stem.starts_with("etcd/") { Component::Etcd } else { Component::ApiServer }
    }
}

pub static LEAVES: [Leaf; 7] = [
    Leaf {
        stem: "apiserver",
        signer: &CLUSTER_CA,
        help: "Issue the API server's serving certificate",
        profile: api_server,
    },
    Leaf {
        stem: "apiserver-kubelet-client",
        signer: &CLUSTER_CA,
        help: "Issue the certificate that the API server shows to kubelets",
        profile: |spec| {
            Profile::client(KUBELET_CLIENT, if spec.version.binds_kubelet_client() { &[] } else { &[CLUSTER_ADMINS] })
        },
    },
    Leaf {
        stem: "front-proxy-client",
        signer: &FRONT_PROXY_CA,
        help: "Issue the certificate that the API server shows to aggregated servers",
        profile: |_| Profile::client("front-proxy-client", &[]),
    },
    Leaf {
        stem: "etcd/server",
        signer: &ETCD_CA,
        help: "Issue etcd's serving certificate",
        profile: |spec| etcd_member(spec, |etcd| &etcd.server_sans),
    },
    Leaf {
        stem: "etcd/peer",
        signer: &ETCD_CA,
        help: "Issue the certificate that etcd members show to each other",
        profile: |spec| etcd_member(spec, |etcd| &etcd.peer_sans),
    },
    Leaf {
        stem: "etcd/healthcheck-client",
        signer: &ETCD_CA,
        help: "Issue the certificate for checking and managing etcd",
        profile: |_| Profile::client("kube-etcd-healthcheck-client", &[]),
    },
    Leaf {
        stem: "apiserver-etcd-client",
        signer: &ETCD_CA,
        help: "Issue the certificate that the API server shows to etcd",
        profile: |_| Profile::client("kube-apiserver-etcd-client", &[]),
    },
];

/// The name of the phase that makes a row's files.
pub fn phase_name(stem: &str) -> String {
    stem.replace('/', "-")
}

fn api_server(spec: &Spec) -> Profile {
    let (cluster, service) = (spec.cluster(), "kubernetes.default.svc");
    let qualified = format!("{service}.{}", cluster.networking.dns_domain);
    let names = [&spec.node_name, "kubernetes", "kubernetes.default", service, &qualified]
        .map(|name| San::Dns(name.to_owned()));
    let addresses = [cluster.networking.service_subnet.address(1), spec.address].map(San::Ip);
    let chosen = cluster.endpoint.iter().map(|endpoint| endpoint.san()).chain(cluster.api_server.sans.iter().cloned());
    Profile {
        common_name: "kube-apiserver".to_owned(),
        sans: names.into_iter().chain(addresses).chain(chosen).collect(),
        purposes: [Purpose::Server].into(),
        ..Profile::default()
    }
}

fn etcd_member(spec: &Spec, chosen: fn(&LocalEtcd) -> &Vec<San>) -> Profile {
    let names = [&spec.node_name, "localhost"].map(|name| San::Dns(name.to_owned()));
    let addresses = [spec.address, Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].map(San::Ip);
    let chosen = spec.cluster().etcd.local.iter().flat_map(chosen).cloned();
    Profile {
        common_name: spec.node_name.clone(),
        sans: names.into_iter().chain(addresses).chain(chosen).collect(),
        purposes: [Purpose::Server, Purpose::Client].into(),
        ..Profile::default()
    }
}

/// A kubeconfig with a client certificate from the cluster's CA.
pub struct Account {
    pub name: &'static str,
    pub help: &'static str,
    /// People go through the cluster's endpoint; the node's own programs use its own API server.
    pub is_for_people: bool,
    pub profile: fn(&Spec) -> Profile,
}

pub const KUBELET_ACCOUNT: Account = Account {
    name: "kubelet",
    help: "Write the kubelet's first credential",
    is_for_people: false,
    profile: |spec| Profile::client(&format!("system:node:{}", spec.node_name), &["system:nodes"]),
};

pub static ACCOUNTS: [Account; 5] = [
    Account {
        name: "admin",
        help: "Write admin.conf, whose rights can be revoked",
        is_for_people: true,
        profile: |_| Profile::client("kubernetes-admin", &[CLUSTER_ADMINS]),
    },
    Account {
        name: "super-admin",
        help: "Write super-admin.conf, which bypasses authorization",
        is_for_people: true,
        profile: |_| Profile::client("kubernetes-super-admin", &["system:masters"]),
    },
    KUBELET_ACCOUNT,
    Account {
        name: "controller-manager",
        help: "Write the controller manager's kubeconfig",
        is_for_people: false,
        profile: |_| Profile::client("system:kube-controller-manager", &[]),
    },
    Account {
        name: "scheduler",
        help: "Write the scheduler's kubeconfig",
        is_for_people: false,
        profile: |_| Profile::client("system:kube-scheduler", &[]),
    },
];

impl Account {
    pub fn server(&self, spec: &Spec) -> String {
        let remote_kubelet = self.name == "kubelet" && !spec.cluster().gate(crate::config::Gate::KubeletLocalMode);
        if self.is_for_people || remote_kubelet { spec.cluster_endpoint().url() } else { spec.local_endpoint().url() }
    }
}
