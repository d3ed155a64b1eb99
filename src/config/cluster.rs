//! `ClusterConfiguration`: what all nodes of a cluster share.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVarSource;
use serde_json::Value;

use super::component::Component;
use super::duration::GoDuration;
use super::field::{Field, Reader, choice, record};
use super::names::{AbsolutePath, DnsName, FlagName, ImageTag, Repository, Url, known};
use super::net::{Endpoint, San, Subnets};
use super::quantity::Quantity;
use super::release::{Gate, Release, Version};
use super::tree::Node;

pub const DEFAULT_REPOSITORY: &str = "registry.k8s.io";

record!(ClusterConfig {
    "kubernetesVersion" => version: Option<Version>,
    "clusterName" => name: String = "kubernetes".to_owned(),
    "controlPlaneEndpoint" => endpoint: Option<Endpoint>,
    "networking" => networking: Networking,
    "etcd" => etcd: Etcd,
    "apiServer" => api_server: ApiServer,
    "controllerManager" => controller_manager: Extras,
    "scheduler" => scheduler: Extras,
    "dns" => dns: Dns,
    "proxy" => proxy: Proxy,
    "certificatesDir" => certificates_dir: AbsolutePath = known("/etc/kubernetes/pki"),
    "imageRepository" => image_repository: Repository = known(DEFAULT_REPOSITORY),
    "featureGates" => feature_gates: BTreeMap<Gate, bool>,
    "encryptionAlgorithm" => encryption_algorithm: KeyAlgorithm = KeyAlgorithm::Rsa2048,
    "certificateValidityPeriod" => leaf_validity: GoDuration = GoDuration::hours(365 * 24),
    "caCertificateValidityPeriod" => ca_validity: GoDuration = GoDuration::hours(3650 * 24),
});

record!(Networking {
    "serviceSubnet" => service_subnet: Subnets = known("10.96.0.0/12"),
    "podSubnet" => pod_subnet: Option<Subnets>,
    "dnsDomain" => dns_domain: DnsName = known("cluster.local"),
});

record!(Etcd {
    "local" => local: Option<LocalEtcd>,
    "external" => external: Option<ExternalEtcd>,
});

record!(LocalEtcd {
    "dataDir" => data_dir: AbsolutePath = known("/var/lib/etcd"),
    "imageRepository" => image_repository: Option<Repository>,
    "imageTag" => image_tag: Option<ImageTag>,
    "extraArgs" => extra_args: Vec<Arg>,
    "extraEnvs" => extra_envs: Vec<EnvVar>,
    "serverCertSANs" => server_sans: Vec<San>,
    "peerCertSANs" => peer_sans: Vec<San>,
});

record!(ExternalEtcd {
    "endpoints" => endpoints: Urls,
    /// Where etcd serves plain HTTP requests, if not beside gRPC.
    "httpEndpoints" => http_endpoints: Vec<Url>,
    "caFile" => ca_file: Option<AbsolutePath>,
    "certFile" => cert_file: Option<AbsolutePath>,
    "keyFile" => key_file: Option<AbsolutePath>,
});

record!(ApiServer {
    "certSANs" => sans: Vec<San>,
    "extraArgs" => extra_args: Vec<Arg>,
    "extraVolumes" => extra_volumes: Vec<Mount>,
    "extraEnvs" => extra_envs: Vec<EnvVar>,
});

record!(Extras {
    "extraArgs" => extra_args: Vec<Arg>,
    "extraVolumes" => extra_volumes: Vec<Mount>,
    "extraEnvs" => extra_envs: Vec<EnvVar>,
});

record!(Dns {
    "disabled" => disabled: bool,
    "imageRepository" => image_repository: Option<Repository>,
    "imageTag" => image_tag: Option<ImageTag>,
});

record!(Proxy {
    "disabled" => disabled: bool,
});

record!(Arg {
    "name" => name: FlagName,
    "value" => value: String,
});

record!(EnvVar {
    "name" => name: String,
    "value" => value: String,
    "valueFrom" => value_from: Option<ValueSource>,
});

record!(Mount {
    "name" => name: DnsName,
    "hostPath" => host_path: AbsolutePath,
    "mountPath" => mount_path: AbsolutePath,
    "readOnly" => read_only: bool,
    "pathType" => path_type: Option<PathType>,
});

choice!(PathType {
    "DirectoryOrCreate" => DirectoryOrCreate,
    "Directory" => Directory,
    "FileOrCreate" => FileOrCreate,
    "File" => File,
    "Socket" => Socket,
    "CharDevice" => CharDevice,
    "BlockDevice" => BlockDevice,
});

choice!(KeyAlgorithm {
    "RSA-2048" => Rsa2048,
    "RSA-3072" => Rsa3072,
    "RSA-4096" => Rsa4096,
    "ECDSA-P256" => EcdsaP256,
    "ECDSA-P384" => EcdsaP384,
});

/// A list of URLs, whose items may be lists with commas themselves.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Urls(pub Vec<Url>);

impl Field for Urls {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let items = Vec::<String>::read(node, reader)?;
        let urls =
            items.iter().flat_map(|item| item.split(',')).map(|url| url.trim().parse()).collect::<Result<_, String>>();
        urls.map_or_else(|why| reader.refuse(node, why), |urls| Some(Self(urls)))
    }
}

/// Where a variable's value comes from, with the defaults that kubeadm fills in.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct ValueSource(Value);

impl Field for ValueSource {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let mut source = node.to_value();
        if let Some(divisor) = node.get("resourceFieldRef.divisor") {
            *source.pointer_mut("/resourceFieldRef/divisor")? =
                reader.below::<Quantity>("resourceFieldRef.divisor", divisor)?.to_string().into();
        }
        if let Some(field) = source.get_mut("fieldRef").and_then(Value::as_object_mut) {
            field.entry("apiVersion").or_insert("v1".into());
        }
        match serde_json::from_value::<EnvVarSource>(source.clone()) {
            Ok(_) => Some(Self(source)),
            Err(error) => reader.refuse(node, error),
        }
    }
}

/// The value that a program ends up with for a flag: the last one given.
pub fn last_value<'a>(args: &'a [Arg], name: &str) -> Option<&'a str> {
    args.iter().rev().find(|arg| &*arg.name == name).map(|arg| arg.value.as_str())
}

impl ClusterConfig {
    pub fn gate(&self, gate: Gate) -> bool {
        self.feature_gates.get(&gate).copied().unwrap_or(gate.is_on_by_default())
    }

    pub fn key_algorithm(&self) -> KeyAlgorithm {
        match self.feature_gates.get(&Gate::PublicKeysEcdsa) {
            Some(true) => KeyAlgorithm::EcdsaP256,
            Some(false) => KeyAlgorithm::Rsa2048,
            None => self.encryption_algorithm,
        }
    }

    pub fn release(&self) -> Result<&'static Release, String> {
        self.version.as_ref().unwrap_or(&Version::FALLBACK).release()
    }

    /// The user's additions to a component.
    pub fn extras(&self, component: Component) -> (&[Arg], &[Mount], &[EnvVar]) {
        let (api, manager, scheduler) = (&self.api_server, &self.controller_manager, &self.scheduler);
        match (component, &self.etcd.local) {
            (Component::Etcd, None) => (&[], &[], &[]),
            (Component::Etcd, Some(etcd)) => (&etcd.extra_args, &[], &etcd.extra_envs),
            (Component::ApiServer, _) => (&api.extra_args, &api.extra_volumes, &api.extra_envs),
            (Component::ControllerManager, _) => (&manager.extra_args, &manager.extra_volumes, &manager.extra_envs),
            (Component::Scheduler, _) => (&scheduler.extra_args, &scheduler.extra_volumes, &scheduler.extra_envs),
        }
    }

    /// As [`Self::extras`]. etcd takes no volumes, and an external one takes nothing.
    #[expect(clippy::type_complexity, reason = "the same three lists as above")]
    pub fn extras_mut(
        &mut self,
        component: Component,
    ) -> Option<(&mut Vec<Arg>, Option<&mut Vec<Mount>>, &mut Vec<EnvVar>)> {
        let (api, extras) = (
            &mut self.api_server,
            if component == Component::Scheduler { &mut self.scheduler } else { &mut self.controller_manager },
        );
        match component {
            Component::Etcd => self.etcd.local.as_mut().map(|etcd| (&mut etcd.extra_args, None, &mut etcd.extra_envs)),
            Component::ApiServer => Some((&mut api.extra_args, Some(&mut api.extra_volumes), &mut api.extra_envs)),
            _ => Some((&mut extras.extra_args, Some(&mut extras.extra_volumes), &mut extras.extra_envs)),
        }
    }

    /// The value that the user gave one of a component's flags.
    pub fn arg(&self, component: Component, name: &str) -> Option<&str> {
        last_value(self.extras(component).0, name)
    }

    /// The components that run on a control-plane node.
    pub fn components(&self) -> impl Iterator<Item = Component> {
        Component::ALL.into_iter().filter(|component| *component != Component::Etcd || self.etcd.local.is_some())
    }
}
