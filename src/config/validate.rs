//! Checks that involve more than one field, or more than one run.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::cluster::{Arg, ClusterConfig, EnvVar, Mount};
use super::component::Component;
use super::documents::Configuration;
use super::join::JoinConfig;
use super::kind::Kind;
use super::node::{InitConfig, Registration, Usage};
use super::release::Gate;

/// A field's document and path, and what is wrong with it.
pub(super) type Mistake = (Kind, String, String);

struct Checker {
    kind: Kind,
    mistakes: Vec<Mistake>,
}

impl Checker {
    fn require(&mut self, holds: bool, path: impl ToString, why: impl ToString) {
        if !holds {
            self.mistakes.push((self.kind, path.to_string(), why.to_string()));
        }
    }

    fn arguments(&mut self, path: &str, args: &[Arg]) {
        for (index, arg) in args.iter().enumerate() {
            self.require(!arg.name.is_empty(), format!("{path}.{index}.name"), "missing");
            self.require(!arg.value.contains('\0'), format!("{path}.{index}.value"), "holds a NUL character");
        }
    }

    fn extras(&mut self, path: &str, (args, mounts, envs): (&[Arg], &[Mount], &[EnvVar])) {
        self.arguments(&format!("{path}.extraArgs"), args);
        for (index, mount) in mounts.iter().enumerate() {
            for (key, value) in
                [("name", &*mount.name), ("hostPath", &mount.host_path), ("mountPath", &mount.mount_path)]
            {
                self.require(!value.is_empty(), format!("{path}.extraVolumes.{index}.{key}"), "missing");
            }
        }
        for (index, env) in envs.iter().enumerate() {
            let is_name = !env.name.is_empty() && env.name.chars().all(|c| c.is_ascii_graphic() && c != '=');
            self.require(is_name, format!("{path}.extraEnvs.{index}.name"), "not the name of an environment variable");
            self.require(
                !env.value.starts_with("<hidden "),
                format!("{path}.extraEnvs.{index}.value"),
                "this stands for a value that was not shown; put the real one in its place",
            );
        }
    }

    fn registration(&mut self, node: &Registration) {
        self.arguments("nodeRegistration.kubeletExtraArgs", &node.kubelet_args);
        for (index, arg) in node.kubelet_args.iter().enumerate() {
            let why = "the kubelet's environment file cannot hold a line break, quote or backslash; leave quotes out, as spaces need none";
            let fits = !arg.value.trim_end().contains(|c: char| c.is_control() || "'\"\\".contains(c));
            self.require(fits, format!("nodeRegistration.kubeletExtraArgs.{index}.value"), why);
        }
        for (index, taint) in node.taints.iter().flatten().enumerate() {
            self.require(!taint.key.is_empty(), format!("nodeRegistration.taints.{index}.key"), "missing");
            self.require(taint.effect.is_some(), format!("nodeRegistration.taints.{index}.effect"), "missing");
        }
    }

    fn init(&mut self, init: &InitConfig) {
        self.registration(&init.node);
        let mut ids = BTreeSet::new();
        for (index, entry) in init.tokens.iter().enumerate() {
            let at = |key| format!("bootstrapTokens.{index}.{key}");
            self.require(
                entry.token.as_ref().is_none_or(|token| ids.insert(token.id())),
                at("token"),
                "its id is used twice",
            );
            if !entry.expires.is_empty() {
                self.require(entry.ttl.is_none(), at("expires"), "give either ttl or expires");
                self.require(
                    entry.expires.parse::<Timestamp>().is_ok(),
                    at("expires"),
                    "not a time such as 2030-01-31T12:00:00Z",
                );
            }
            let usable = entry.groups.is_empty() || entry.usages().contains(&Usage::Authentication);
            self.require(usable, at("groups"), "groups need the usage `authentication`");
        }
    }

    fn networking(&mut self, cluster: &ClusterConfig) {
        for subnet in cluster.networking.service_subnet.iter() {
            let (path, bits) = ("networking.serviceSubnet", subnet.max_prefix_len() - subnet.prefix_len());
            let mask = |bits| subnet.max_prefix_len() - bits;
            self.require(
                bits >= 4,
                path,
                format!("the subnet {subnet} has no room for the DNS address; use /{} or larger", mask(4)),
            );
            self.require(bits <= 20, path, format!("the subnet {subnet} is too large; use /{} or smaller", mask(20)));
        }
        let manager = |flag| cluster.arg(Component::ControllerManager, flag);
        for subnet in cluster.networking.pod_subnet.iter().flat_map(|subnets| subnets.iter()) {
            let (flag, default) = if subnet.addr().is_ipv4() {
                ("node-cidr-mask-size-ipv4", 24)
            } else {
                ("node-cidr-mask-size-ipv6", 64)
            };
            let per_node =
                manager(flag).or(manager("node-cidr-mask-size")).and_then(|size| size.parse().ok()).unwrap_or(default);
            let fits = per_node >= subnet.prefix_len() && per_node - subnet.prefix_len() <= 16;
            let why = format!(
                "the subnet {subnet} cannot be split into 1 to 65536 ranges of /{per_node}, one for each node; \
                 change it, or the controller manager's `{flag}`"
            );
            self.require(fits || manager("allocate-node-cidrs") == Some("false"), "networking.podSubnet", why);
        }
    }

    fn cluster(&mut self, cluster: &ClusterConfig) {
        match cluster.release() {
            Err(why) => self.require(false, "kubernetesVersion", why),
            Ok(release) => {
                for (gate, is_on) in &cluster.feature_gates {
                    let (path, minor) = (format!("featureGates.{gate}"), release.minor);
                    self.require(
                        !release.removed_gates.contains(gate),
                        &path,
                        format!("Kubernetes 1.{minor} no longer has the gate {gate}; remove it"),
                    );
                    let is_free = !release.locked_gates.contains(gate) || *is_on == gate.is_on_by_default();
                    self.require(is_free, &path, format!("the gate {gate} cannot be changed in Kubernetes 1.{minor}"));
                }
            }
        }
        self.require(!cluster.name.contains(char::is_control), "clusterName", "holds a control character");
        self.networking(cluster);
        for (component, path) in
            Component::ALL.into_iter().zip(["etcd.local", "apiServer", "controllerManager", "scheduler"])
        {
            self.extras(path, cluster.extras(component));
        }
        if let Some(external) = &cluster.etcd.external {
            self.require(cluster.etcd.local.is_none(), "etcd.external", "give either etcd.local or etcd.external");
            self.require(!external.endpoints.0.is_empty(), "etcd.external.endpoints", "missing");
            self.require(
                external.cert_file.is_some() == external.key_file.is_some(),
                "etcd.external",
                "give both certFile and keyFile",
            );
            self.require(external.cert_file.is_none() || external.ca_file.is_some(), "etcd.external.caFile", "missing");
        }
        self.require(
            !cluster.gate(Gate::Rootless),
            "featureGates.RootlessControlPlane",
            "this deprecated gate is not supported",
        );

        for (path, period) in
            [("certificateValidityPeriod", cluster.leaf_validity), ("caCertificateValidityPeriod", cluster.ca_validity)]
        {
            self.require(!period.0.is_zero(), path, "must be longer than zero");
        }
    }
}

pub(super) fn mistakes(configuration: &Configuration) -> Vec<Mistake> {
    let mut checker = Checker { kind: Kind::Init, mistakes: Vec::new() };
    checker.init(&configuration.init);
    checker.kind = Kind::Cluster;
    checker.cluster(&configuration.cluster);
    let keywords = [
        (Kind::Kubelet, &configuration.kubelet, "cgroupDriver", &["systemd", "cgroupfs"][..]),
        (Kind::KubeProxy, &configuration.kube_proxy, "mode", &["iptables", "nftables", "ipvs", "kernelspace"]),
    ];
    for (kind, settings, path, allowed) in keywords {
        checker.kind = kind;
        let holds = settings[path].as_str().is_none_or(|word| allowed.contains(&word));
        checker.require(holds, path, format!("{} is not one of {}", settings[path], allowed.join(", ")));
    }
    checker.mistakes
}

pub(super) fn join_mistakes(config: &JoinConfig, needs_discovery: bool) -> Vec<Mistake> {
    let (mut checker, discovery) = (Checker { kind: Kind::Join, mistakes: Vec::new() }, &config.discovery);
    checker.registration(&config.node);
    let ways = usize::from(discovery.token.is_some()) + usize::from(discovery.file.is_some());
    checker.require(
        ways == 1 || (ways == 0 && !needs_discovery),
        "discovery",
        "give either an endpoint with --token, or --discovery-file",
    );
    if let Some(by) = &discovery.token {
        let at = |key| format!("discovery.bootstrapToken.{key}");
        checker.require(by.token.is_some(), at("token"), "a token is needed (--token)");
        checker.require(
            by.endpoint.as_ref().is_some_and(|endpoint| endpoint.port.is_some()),
            at("apiServerEndpoint"),
            "the cluster's endpoint is needed, as HOST:PORT",
        );
        let why = "the hash of the cluster's CA is needed (--discovery-token-ca-cert-hash); to trust anyone who knows the token \
                   instead, pass --discovery-token-unsafe-skip-ca-verification";
        checker.require(!by.pins.is_empty() || by.skips_pin, at("caCertHashes"), why);
    }
    if let Some(file) = &discovery.file {
        let is_usable =
            !file.source.is_empty() && (file.source.starts_with("https://") || !file.source.contains("://"));
        checker.require(is_usable, "discovery.file.kubeConfigPath", "give a path or an https URL");
    }
    checker.mistakes
}

/// The differences between two configurations that a running cluster would not survive.
pub fn breaking_changes(running: &Configuration, wanted: &Configuration) -> Vec<String> {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    type Getter = fn(&Configuration) -> Option<String>;
    let fixed: [(&str, Getter, &str); 8] = [
        ("kubernetesVersion", |c| text(c.cluster.version.as_ref()), "`bootstrap upgrade apply` does that"),
        (
            "networking.serviceSubnet",
            |c| Some(subnets(&c.cluster.networking.service_subnet)),
            "Services keep their addresses",
        ),
        ("networking.podSubnet", |c| c.cluster.networking.pod_subnet.as_ref().map(subnets), "Nodes keep their ranges"),
        (
            "networking.dnsDomain",
            |c| text(Some(&c.cluster.networking.dns_domain)),
            "pods and their tokens keep the old one",
        ),
        (
            "certificatesDir",
            |c| text(Some(c.cluster.certificates_dir.trim_end_matches('/'))),
            "the cluster's keys are there",
        ),
        (
            "etcd",
            |c| {
                text(Some(c.cluster.etcd.local.as_ref().map_or("external", |etcd| etcd.data_dir.trim_end_matches('/'))))
            },
            "the cluster's data is there",
        ),
        ("nodeRegistration.name", |c| text(c.init.node.name.as_ref()), "the Node and its etcd member are known by it"),
        ("localAPIEndpoint.advertiseAddress", |c| text(c.init.api.address), "other nodes and etcd know this one by it"),
    ];
    let change = |(field, get, why): (&str, Getter, &str)| {
        let (old, new) = (get(running)?, get(wanted).unwrap_or_else(|| "nothing".to_owned()));
        (old != new).then(|| format!("{field} cannot change from {old} to {new} on a running cluster: {why}"))
    };
    let endpoint_removed = running.cluster.endpoint.as_ref().filter(|_| wanted.cluster.endpoint.is_none());
    let endpoint_removed = endpoint_removed
        .map(|old| format!("controlPlaneEndpoint {old} cannot be removed from a running cluster: its nodes use it"));
    let own = |c: &Configuration| Some(super::Endpoint::new(c.init.api.address?, c.init.api.port?));
    let stranded =
        wanted.cluster.endpoint.as_ref().filter(|endpoint| {
            own(running).as_ref() == Some(endpoint) && own(wanted).is_some_and(|own| own != **endpoint)
        });
    let stranded = stranded.map(|endpoint| format!("localAPIEndpoint.bindPort cannot change while controlPlaneEndpoint is {endpoint}: nothing would answer there"));
    fixed.into_iter().filter_map(change).chain(endpoint_removed).chain(stranded).collect()
}

fn subnets(subnets: &super::Subnets) -> String {
    subnets.iter().map(|subnet| subnet.to_string()).collect::<Vec<_>>().join(",")
}
