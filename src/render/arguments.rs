//! The command lines of the control plane's programs.

use std::path::Path;

use crate::config::{Arg, Component, Endpoint, Spec, loopback_for, security};

/// Flags that make the control plane start and stop sooner. kubeadm does not set them, so a manifest that
/// lacks them is not out of date.
pub const SPEED_FLAGS: [(Component, &str, &str); 2] = [
    // Otherwise open watches hold a stopping server for its whole 30 s of grace.
    (Component::ApiServer, "shutdown-watch-termination-grace-period", "2s"),
    // Otherwise starting the controllers spends 5 s in the client's own rate limiter.
    (Component::ControllerManager, "kube-api-burst", "200"),
];

#[derive(Default)]
pub struct Flags(Vec<(String, String)>);

impl Flags {
    /// Sets a flag in place of any earlier value.
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.0.retain(|(other, _)| other != name);
        self.0.push((name.to_owned(), value.to_string()));
        self
    }

    fn path(&mut self, name: &str, path: impl AsRef<Path>) -> &mut Self {
        self.set(name, path.as_ref().display())
    }

    /// The words of the command line, by name. The user's flags replace ours of the same name, and repeated
    /// ones keep their order, which has a meaning for `--service-account-issuer`.
    pub fn with(mut self, extra: &[Arg]) -> Vec<String> {
        self.0.retain(|(name, _)| extra.iter().all(|arg| *arg.name != **name));
        self.0.extend(extra.iter().map(|arg| (arg.name.to_string(), arg.value.clone())));
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        self.0.into_iter().map(|(name, value)| format!("--{name}={value}")).collect()
    }
}

/// A member of the etcd cluster that a new member is told about: its name and peer URL.
pub type Peer = (String, String);

pub fn etcd_client_url(spec: &Spec) -> String {
    Endpoint::new(spec.address, spec.ports.etcd_client).url()
}

pub fn etcd_peer_url(spec: &Spec) -> String {
    Endpoint::new(spec.address, spec.ports.etcd_peer).url()
}

fn etcd(spec: &Spec, flags: &mut Flags) {
    let (layout, loopback) = (&spec.layout, loopback_for(spec.address));
    let mut listeners = vec![Endpoint::new(loopback, spec.ports.etcd_client).url(), etcd_client_url(spec)];
    listeners.dedup();
    flags
        .set("name", &spec.node_name)
        .set("listen-client-urls", listeners.join(","))
        .set("advertise-client-urls", etcd_client_url(spec))
        .set("listen-peer-urls", etcd_peer_url(spec))
        .set("initial-advertise-peer-urls", etcd_peer_url(spec))
        .set("initial-cluster", format!("{}={}", spec.node_name, etcd_peer_url(spec)))
        .set("listen-metrics-urls", format!("http://{}", Endpoint::new(loopback, spec.ports.etcd_metrics)))
        .path("data-dir", layout.etcd_data.clone().unwrap_or_default())
        .path("cert-file", layout.certificate("etcd/server"))
        .path("key-file", layout.key("etcd/server"))
        .path("trusted-ca-file", layout.certificate("etcd/ca"))
        .set("client-cert-auth", true)
        .path("peer-cert-file", layout.certificate("etcd/peer"))
        .path("peer-key-file", layout.key("etcd/peer"))
        .path("peer-trusted-ca-file", layout.certificate("etcd/ca"))
        .set("peer-client-cert-auth", true)
        .set("snapshot-count", 10000);
    if spec.etcd_version() >= (3, 6) {
        flags.set("feature-gates", "InitialCorruptCheck=true").set("watch-progress-notify-interval", "5s");
    } else {
        flags.set("experimental-initial-corrupt-check", true).set("experimental-watch-progress-notify-interval", "5s");
    }
}

fn api_server(spec: &Spec, flags: &mut Flags) {
    let (layout, cluster) = (&spec.layout, spec.cluster());
    flags
        .set("advertise-address", spec.address)
        .set("secure-port", spec.ports.api_server)
        .set("allow-privileged", true)
        .set(security::ENABLE_PLUGINS, security::USUAL_PLUGINS)
        .set("enable-bootstrap-token-auth", true)
        .set("service-cluster-ip-range", &cluster.networking.service_subnet)
        .path("client-ca-file", layout.certificate("ca"))
        .path("tls-cert-file", layout.certificate("apiserver"))
        .path("tls-private-key-file", layout.key("apiserver"))
        .path("kubelet-client-certificate", layout.certificate("apiserver-kubelet-client"))
        .path("kubelet-client-key", layout.key("apiserver-kubelet-client"))
        .set("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname")
        .set("service-account-issuer", format!("https://kubernetes.default.svc.{}", cluster.networking.dns_domain))
        .path("service-account-key-file", layout.service_account_public_key())
        .path("service-account-signing-key-file", layout.key("sa"))
        .path("proxy-client-cert-file", layout.certificate("front-proxy-client"))
        .path("proxy-client-key-file", layout.key("front-proxy-client"))
        .path("requestheader-client-ca-file", layout.certificate("front-proxy-ca"))
        .set("requestheader-allowed-names", "front-proxy-client")
        .set("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .set("requestheader-group-headers", "X-Remote-Group")
        .set("requestheader-username-headers", "X-Remote-User");
    if cluster.arg(Component::ApiServer, "authorization-config").is_none() {
        flags.set("authorization-mode", "Node,RBAC");
    }
    if let Some(etcd) = &cluster.etcd.external {
        flags.set("etcd-servers", etcd.endpoints.0.iter().map(|url| &**url).collect::<Vec<_>>().join(","));
        for (name, file) in
            [("etcd-cafile", &etcd.ca_file), ("etcd-certfile", &etcd.cert_file), ("etcd-keyfile", &etcd.key_file)]
        {
            if let Some(file) = file {
                flags.set(name, file);
            }
        }
    } else {
        let local = Endpoint::new(loopback_for(spec.address), spec.ports.etcd_client).url();
        flags
            .set("etcd-servers", cluster.arg(Component::Etcd, "advertise-client-urls").unwrap_or(&local))
            .path("etcd-cafile", layout.certificate("etcd/ca"))
            .path("etcd-certfile", layout.certificate("apiserver-etcd-client"))
            .path("etcd-keyfile", layout.key("apiserver-etcd-client"));
    }
    if spec.sandbox.is_some() {
        // The `kubernetes` Service cannot have a loopback endpoint.
        flags.set("bind-address", spec.address).set("endpoint-reconciler-type", "none");
    }
}

/// What the controller manager and the scheduler have in common.
fn api_client(spec: &Spec, component: Component, flags: &mut Flags) {
    let kubeconfig = spec.layout.kubeconfig(component.short_name());
    flags
        .set("bind-address", "127.0.0.1")
        // A sandbox has one of each, and a restarted one would only sit out its own old lease.
        .set("leader-elect", spec.sandbox.is_none())
        .path("kubeconfig", &kubeconfig)
        .path("authentication-kubeconfig", &kubeconfig)
        .path("authorization-kubeconfig", &kubeconfig);
    if spec.sandbox.is_some() {
        flags.set("secure-port", spec.port(component));
    }
}

fn controller_manager(spec: &Spec, signer: Signer, flags: &mut Flags) {
    let (layout, networking) = (&spec.layout, &spec.cluster().networking);
    flags
        .set("cluster-name", &spec.cluster().name)
        .set("controllers", "*,bootstrapsigner,tokencleaner")
        .set("use-service-account-credentials", true)
        .path("root-ca-file", layout.certificate("ca"))
        .path("client-ca-file", layout.certificate("ca"))
        .path("requestheader-client-ca-file", layout.certificate("front-proxy-ca"))
        .path("service-account-private-key-file", layout.key("sa"));
    let (certificate, key) = match signer {
        Signer::Ca => (layout.certificate("ca"), layout.key("ca")),
        Signer::FirstOfBundle => (layout.lone_ca_certificate(), layout.key("ca")),
        Signer::External => Default::default(),
    };
    flags.path("cluster-signing-cert-file", certificate).path("cluster-signing-key-file", key);
    if let Some(pods) = &networking.pod_subnet {
        flags
            .set("allocate-node-cidrs", true)
            .set("cluster-cidr", pods)
            .set("service-cluster-ip-range", &networking.service_subnet);
    }
    if spec.sandbox.is_some() {
        // The default is under /usr/libexec, and is created if it is missing.
        flags.path("flex-volume-plugin-dir", layout.state.join("flexvolume"));
    }
}

/// What the controller manager signs the nodes' certificates with.
#[derive(Clone, Copy, Debug, Default)]
pub enum Signer {
    #[default]
    Ca,
    /// It exits if its file holds more than one certificate, as ca.crt does with a chain.
    FirstOfBundle,
    /// The CA's key is not on this node.
    External,
}

/// What a manifest depends on besides the spec.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub signer: Signer,
    /// The members of the etcd cluster that this node joins, itself included. Empty for a founding member.
    pub etcd_peers: Vec<Peer>,
}

pub fn command(spec: &Spec, component: Component, surroundings: &Surroundings) -> Vec<String> {
    let mut flags = Flags::default();
    match component {
        Component::Etcd => etcd(spec, &mut flags),
        Component::ApiServer => api_server(spec, &mut flags),
        Component::ControllerManager | Component::Scheduler => api_client(spec, component, &mut flags),
    }
    if component == Component::ControllerManager {
        controller_manager(spec, surroundings.signer, &mut flags);
    }
    if component == Component::Etcd && !surroundings.etcd_peers.is_empty() {
        let peers: Vec<_> = surroundings.etcd_peers.iter().map(|(name, url)| format!("{name}={url}")).collect();
        flags.set("initial-cluster", peers.join(",")).set("initial-cluster-state", "existing");
    }
    for (_, name, value) in SPEED_FLAGS.iter().filter(|(owner, ..)| *owner == component) {
        flags.set(name, value);
    }
    [vec![component.to_string()], flags.with(spec.cluster().extras(component).0)].concat()
}
