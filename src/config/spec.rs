//! What is wanted of a node, with nothing left to detect.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::cluster::{ClusterConfig, DEFAULT_REPOSITORY, last_value};
use super::component::Component;
use super::documents::Configuration;
use super::kubeconfig::Kubeconfig;
use super::layout::Layout;
use super::manifest::Manifest;
use super::names::CriSocket;
use super::net::Endpoint;
use super::node::{DEFAULT_API_PORT, InitConfig};
use super::patch::Patches;
use super::release::{Release, Version};

#[derive(Clone, Debug)]
pub struct Spec {
    pub config: Configuration,
    /// What the node's cluster was set up with, if it has one.
    pub running: Option<Configuration>,
    /// The cluster could not be asked for its configuration, so the node's own copy, which may be out of date,
    /// stands in for it. It must not be written back to the cluster.
    pub unconfirmed: bool,
    pub version: Version,
    pub release: &'static Release,
    pub node_name: String,
    pub address: IpAddr,
    pub cri_socket: CriSocket,
    pub ports: Ports,
    pub layout: Layout,
    pub patches: Patches,
    /// What `--manifests` names.
    pub manifests: Rc<[Manifest]>,
    pub machine: Machine,
    pub sandbox: Option<SandboxSpec>,
    /// Set when the node joins a cluster rather than founding one.
    pub join: Option<JoinSpec>,
    pub upgrade: Option<UpgradeSpec>,
    pub installed: Installed,
    pub options: RunOptions,
}

/// What a running node has in place of this program's defaults. Each patch release of kubeadm has its own, and
/// only an upgrade moves them.
#[derive(Clone, Debug, Default)]
pub struct Installed {
    pub etcd_tag: Option<String>,
    pub coredns_tag: Option<String>,
    pub pause_tag: Option<String>,
    /// The kubelet is given the runtime's socket by a flag.
    pub has_socket_flag: bool,
}

#[derive(Clone, Debug)]
pub struct UpgradeSpec {
    /// The version that the cluster stores.
    pub from: Version,
    /// The versions that this node's manifests have.
    pub present: Vec<Version>,
    pub installed_before: Installed,
    /// `upgrade node`: the cluster has changed already, and this node catches up.
    pub follows_cluster: bool,
    pub renews_certificates: bool,
    /// The node's settings without what holds for this run only.
    pub lasting: InitConfig,
}

#[derive(Clone, Debug)]
pub struct JoinSpec {
    pub control_plane: bool,
    /// Where the kubelet finds the cluster's CA.
    pub ca_path: PathBuf,
    /// The cluster as discovery found it, with the credential that the node was given.
    pub kubeconfig: Kubeconfig,
}

/// Facts about the machine that shape what is written.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub hostname: String,
    /// The distribution's folders of trusted certificates that exist here.
    pub trust_folders: Vec<&'static str>,
    pub uses_systemd_resolved: bool,
    /// Looked up only for the phases that need it.
    pub kubelet_version: Option<Version>,
    pub proxy_variables: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct SandboxSpec {
    pub root: PathBuf,
    /// The version of the `etcd` on PATH, which decides its flags.
    pub etcd_version: Option<Version>,
}

/// Choices that hold for one run and are never stored.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub upload_certs: bool,
    pub hide_token: bool,
    pub hide_certificate_key: bool,
    pub print_manifest: bool,
    pub force: bool,
    /// A phase or a group was named, and only that runs.
    pub is_one_phase: bool,
    /// Use this kubeconfig as it is, in place of admin.conf and the node's own API server.
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub api_server: u16,
    pub controller_manager: u16,
    pub scheduler: u16,
    pub etcd_client: u16,
    pub etcd_peer: u16,
    pub etcd_metrics: u16,
}

impl Ports {
    pub const STANDARD: Self = Self {
        api_server: DEFAULT_API_PORT,
        controller_manager: 10257,
        scheduler: 10259,
        etcd_client: 2379,
        etcd_peer: 2380,
        etcd_metrics: 2381,
    };
}

impl Spec {
    pub fn cluster(&self) -> &ClusterConfig {
        &self.config.cluster
    }

    /// The spec that the running cluster's stored configuration gives.
    pub fn as_running(&self) -> Option<Self> {
        self.running.clone().map(|config| Self { config, ..self.clone() })
    }

    /// The same without the user's arguments, volumes, variables and kubelet settings.
    pub fn without_additions(&self) -> Self {
        let mut bare = self.clone();
        bare.config.kubelet = serde_json::Value::Null;
        for component in Component::ALL {
            if let Some((args, mounts, envs)) = bare.config.cluster.extras_mut(component) {
                (*args, *envs) = Default::default();
                mounts.into_iter().for_each(Vec::clear);
            }
        }
        bare
    }

    /// The specs from which the node's present files may have been made, the likeliest first.
    pub fn precedents(&self) -> Vec<Self> {
        let patched = self.earlier_versions();
        let is_new = self.running.as_ref().is_some_and(|running| running.init.patches.is_none())
            && self.init().patches.is_some();
        let unpatched: Vec<_> = patched
            .iter()
            .filter(|_| is_new)
            .map(|spec| Self { patches: Patches::default(), ..spec.clone() })
            .collect();
        [patched, unpatched].concat()
    }

    fn earlier_versions(&self) -> Vec<Self> {
        let Some(upgrade) = &self.upgrade else { return Vec::from_iter(self.as_running()) };
        let at = |config: &Configuration, version: &Version| {
            let (mut config, installed) = (config.clone(), upgrade.installed_before.clone());
            config.cluster.version = Some(version.clone());
            Some(Self { config, installed, release: version.release().ok()?, version: version.clone(), ..self.clone() })
        };
        let versions = upgrade.present.iter().chain([&self.version]);
        versions
            .flat_map(|version| self.running.iter().chain([&self.config]).filter_map(move |config| at(config, version)))
            .collect()
    }

    pub fn init(&self) -> &InitConfig {
        &self.config.init
    }

    /// The installed kubelet's release, which is not the cluster's on a newer node that joins an older cluster.
    pub fn kubelet_release(&self) -> &'static Release {
        self.machine.kubelet_version.as_ref().and_then(|version| version.release().ok()).unwrap_or(self.release)
    }

    pub fn is_worker(&self) -> bool {
        self.join.as_ref().is_some_and(|join| !join.control_plane)
    }

    /// The name that the kubelet registers, which its own flag can override.
    pub fn registered_name(&self) -> String {
        last_value(&self.init().node.kubelet_args, "hostname-override").unwrap_or(&self.node_name).to_lowercase()
    }

    /// This node's API server, as kubeadm writes it into files.
    pub fn local_endpoint(&self) -> Endpoint {
        Endpoint::new(self.address, self.ports.api_server)
    }

    /// The address by which people and other nodes reach the cluster.
    pub fn cluster_endpoint(&self) -> Endpoint {
        match &self.cluster().endpoint {
            Some(endpoint) if self.sandbox.is_none() => endpoint.or_port(self.ports.api_server),
            _ => self.local_endpoint(),
        }
    }

    /// The port that a component serves on, which its own flag can override.
    pub fn port(&self, component: Component) -> u16 {
        self.cluster().arg(component, "secure-port").and_then(|port| port.parse().ok()).unwrap_or(match component {
            Component::Etcd => self.ports.etcd_client,
            Component::ApiServer => self.ports.api_server,
            Component::ControllerManager => self.ports.controller_manager,
            Component::Scheduler => self.ports.scheduler,
        })
    }

    /// Where this node's API server listens.
    pub fn api_url(&self) -> String {
        Endpoint::new(self.address, self.port(Component::ApiServer)).url()
    }

    pub fn etcd_tag(&self) -> &str {
        let chosen = self.cluster().etcd.local.as_ref().and_then(|etcd| etcd.image_tag.as_deref());
        chosen.or(self.installed.etcd_tag.as_deref()).unwrap_or(self.release.etcd)
    }

    pub fn coredns_tag(&self) -> &str {
        self.cluster()
            .dns
            .image_tag
            .as_deref()
            .or(self.installed.coredns_tag.as_deref())
            .unwrap_or(self.release.coredns)
    }

    /// etcd's major and minor version. A tag that is not a version is taken for the release's own etcd.
    pub fn etcd_version(&self) -> (u64, u64) {
        let installed =
            self.sandbox.as_ref().and_then(|sandbox| sandbox.etcd_version.as_ref()).map(Version::major_minor);
        // Vendors append anything to the version.
        let tagged = |tag: &str| {
            let (major, rest) = tag.trim_start_matches('v').split_once('.')?;
            Some((major.parse().ok()?, rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?))
        };
        installed
            .or_else(|| tagged(self.etcd_tag()))
            .or_else(|| tagged(self.release.etcd))
            .expect("the table of releases holds versions")
    }

    fn kubernetes_image(&self, name: &str) -> String {
        format!("{}/{name}:{}", self.cluster().image_repository, self.version.image_tag())
    }

    pub fn image(&self, component: Component) -> String {
        match (component, &self.cluster().etcd.local) {
            (Component::Etcd, Some(etcd)) => {
                let repository = etcd.image_repository.as_ref().unwrap_or(&self.cluster().image_repository);
                format!("{repository}/etcd:{}", self.etcd_tag())
            }
            _ => self.kubernetes_image(component.word()),
        }
    }

    pub fn kube_proxy_image(&self) -> String {
        self.kubernetes_image("kube-proxy")
    }

    pub fn pause_image(&self) -> String {
        format!(
            "{}/pause:{}",
            self.cluster().image_repository,
            self.installed.pause_tag.as_deref().unwrap_or(self.release.pause)
        )
    }

    pub fn coredns_image(&self) -> String {
        let dns = &self.cluster().dns;
        let repository = dns.image_repository.as_ref().unwrap_or(&self.cluster().image_repository);
        // Only the default registry keeps CoreDNS in a folder of its own; mirrors are flat.
        let folder = if &**repository == DEFAULT_REPOSITORY { "/coredns" } else { "" };
        format!("{repository}{folder}/coredns:{}", self.coredns_tag())
    }

    /// Every image that a control-plane node runs, in kubeadm's order.
    pub fn images(&self) -> Vec<String> {
        let cluster = self.cluster();
        let mut images = Vec::from(
            [Component::ApiServer, Component::ControllerManager, Component::Scheduler].map(|c| self.image(c)),
        );
        images.extend((!cluster.proxy.disabled).then(|| self.kube_proxy_image()));
        images.extend((!cluster.dns.disabled).then(|| self.coredns_image()));
        images.push(self.pause_image());
        images.extend(cluster.etcd.local.as_ref().map(|_| self.image(Component::Etcd)));
        images
    }
}

/// Where distributions keep trusted certificates, besides /etc/ssl/certs.
pub const TRUST_FOLDERS: [&str; 5] = [
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];
