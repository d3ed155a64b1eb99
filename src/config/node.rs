//! `InitConfiguration`: what is particular to one node and one run.

use std::net::IpAddr;

use super::cluster::Arg;
use super::duration::GoDuration;
use super::field::{choice, record};
use super::names::{CriSocket, DnsName, LabelKey, LabelValue, TokenGroup, known};
use super::secrets::{CertificateKey, Token};

pub const NODE_TOKEN_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";
pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
pub const DEFAULT_API_PORT: u16 = 6443;

record!(InitConfig {
    "localAPIEndpoint" => api: LocalApi,
    "nodeRegistration" => node: Registration,
    "bootstrapTokens" => tokens: Vec<TokenConfig>,
    "certificateKey" => certificate_key: Option<CertificateKey>,
    "skipPhases" => skip_phases: Vec<String>,
    "patches" => patches: Option<PatchFolder>,
    "timeouts" => timeouts: Timeouts,
    "dryRun" => dry_run: bool,
});

record!(LocalApi {
    "advertiseAddress" => address: Option<IpAddr>,
    "bindPort" => port: Option<u16>,
});

record!(Registration {
    "name" => name: Option<DnsName>,
    "criSocket" => cri_socket: Option<CriSocket>,
    /// An empty list means no taints; leaving it out means the role's default.
    "taints" => taints: Option<Vec<Taint>>,
    "kubeletExtraArgs" => kubelet_args: Vec<Arg>,
    "ignorePreflightErrors" => ignored_checks: Vec<String>,
    "imagePullPolicy" => pull_policy: PullPolicy = PullPolicy::IfNotPresent,
    "imagePullSerial" => pull_serially: bool,
});

record!(Taint {
    "key" => key: LabelKey,
    "value" => value: Option<LabelValue>,
    "effect" => effect: Option<TaintEffect>,
    "timeAdded" => time_added: String,
});

choice!(TaintEffect {
    "NoSchedule" => NoSchedule,
    "PreferNoSchedule" => PreferNoSchedule,
    "NoExecute" => NoExecute,
});

choice!(PullPolicy {
    "IfNotPresent" => IfNotPresent,
    "Always" => Always,
    "Never" => Never,
});

record!(TokenConfig {
    "token" => token: Option<Token>,
    "description" => description: String,
    /// Zero means for ever. Without this and `expires`, a token lasts a day.
    "ttl" => ttl: Option<GoDuration>,
    "expires" => expires: String,
    "usages" => usages: Vec<Usage>,
    "groups" => groups: Vec<TokenGroup>,
});

choice!(Usage {
    "signing" => Signing,
    "authentication" => Authentication,
});

record!(PatchFolder {
    "directory" => directory: String,
});

record!(Timeouts {
    "controlPlaneComponentHealthCheck" => component_health: GoDuration = GoDuration::minutes(4),
    "kubeletHealthCheck" => kubelet_health: GoDuration = GoDuration::minutes(4),
    "kubernetesAPICall" => api_call: GoDuration = GoDuration::minutes(1),
    "etcdAPICall" => etcd_call: GoDuration = GoDuration::minutes(2),
    "tlsBootstrap" => tls_bootstrap: GoDuration = GoDuration::minutes(5),
    "discovery" => discovery: GoDuration = GoDuration::minutes(5),
    "upgradeManifests" => upgrade_manifests: GoDuration = GoDuration::minutes(5),
});

pub fn ignores(ignored: &[String], check: &str) -> bool {
    names_check(ignored, "all") || names_check(ignored, check)
}

pub fn names_check(ignored: &[String], check: &str) -> bool {
    ignored.iter().any(|name| name.eq_ignore_ascii_case(check))
}

impl Taint {
    pub fn control_plane() -> Self {
        Self { key: known(CONTROL_PLANE_ROLE), effect: Some(TaintEffect::NoSchedule), ..Self::default() }
    }
}

impl std::fmt::Display for Taint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = self.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
        write!(f, "{}{value}:{}", self.key, self.effect.map_or("", TaintEffect::word))
    }
}

impl TokenConfig {
    pub fn usages(&self) -> &[Usage] {
        if self.usages.is_empty() { &[Usage::Signing, Usage::Authentication] } else { &self.usages }
    }

    pub fn groups(&self) -> Vec<&str> {
        match self.groups.as_slice() {
            [] if self.usages().contains(&Usage::Authentication) => vec![NODE_TOKEN_GROUP],
            groups => groups.iter().map(|group| &**group).collect(),
        }
    }

    pub fn ttl(&self) -> GoDuration {
        self.ttl.unwrap_or(GoDuration::hours(24))
    }
}
