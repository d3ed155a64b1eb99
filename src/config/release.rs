//! Kubernetes versions, and the table of everything that differs between them.

use std::fmt;
use std::str::FromStr;

use super::field::{choice, text_field};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(semver::Version);

text_field!(Version);

impl Version {
    /// The version used where none is given and no kubelet is installed.
    pub const FALLBACK: Self = Self(semver::Version::new(1, 34, 3));

    /// The first version among the words of a program's `--version` output.
    pub fn find_in(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| word.parse().ok())
    }

    pub fn major_minor(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }

    /// Such as `rc.1`. It is empty for a release.
    pub fn stage(&self) -> &str {
        self.0.pre.as_str()
    }

    pub fn has_numbers_of(&self, other: &Self) -> bool {
        (self.major_minor(), self.0.patch) == (other.major_minor(), other.0.patch)
    }

    /// An image tag cannot hold the `+` of a build suffix.
    pub fn image_tag(&self) -> String {
        self.to_string().replace('+', "_")
    }

    pub fn release(&self) -> Result<&'static Release, String> {
        let unsupported = || format!("Kubernetes {self} is not supported; this program sets up {}", Self::supported());
        RELEASES.iter().find(|release| (1, release.minor) == self.major_minor()).ok_or_else(unsupported)
    }

    pub fn supported() -> String {
        format!("1.{} to 1.{}", RELEASES[0].minor, RELEASES[RELEASES.len() - 1].minor)
    }

    /// Whether the API server's certificate for kubelets has a binding of its own, and no admin's rights.
    pub fn binds_kubelet_client(&self) -> bool {
        self.release().is_ok_and(|release| self.0.patch >= release.binds_kubelet_client_from)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix('v').unwrap_or(text);
        number.parse().map(Self).map_err(|_| format!("{text:?} is not a full version such as {}", Self::FALLBACK))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

choice!(
    /// kubeadm's own feature gates.
    Gate {
        "ControlPlaneKubeletLocalMode" => KubeletLocalMode,
        "NodeLocalCRISocket" => NodeLocalCriSocket,
        "PublicKeysECDSA" => PublicKeysEcdsa,
        "RootlessControlPlane" => Rootless,
        "WaitForAllControlPlaneComponents" => WaitForAll,
    }
);

impl Gate {
    pub fn is_on_by_default(self) -> bool {
        matches!(self, Self::KubeletLocalMode | Self::NodeLocalCriSocket | Self::WaitForAll)
    }
}

/// What one minor version of Kubernetes needs.
#[derive(Debug)]
pub struct Release {
    pub minor: u64,
    pub etcd: &'static str,
    pub coredns: &'static str,
    pub pause: &'static str,
    /// This version's kubeadm looks for the runtime's socket in an annotation of the Node.
    pub annotates_cri_socket: bool,
    /// The first patch release with the binding `kubeadm:apiserver-kubelet-client`.
    binds_kubelet_client_from: u64,
    /// This version's kubelet knows `--pod-infra-container-image`.
    pub kubelet_takes_pause_flag: bool,
    /// This version's kubelet refuses cgroup v1 unless told otherwise.
    pub kubelet_wants_cgroup_v2: bool,
    pub mounts_flex_volumes: bool,
    /// The mode that is written out where the user chose none.
    pub kube_proxy_mode: &'static str,
    /// The admission plugins that older supported versions lack.
    pub later_plugins: &'static [&'static str],
    /// The list was checked against the version's own API server.
    pub lists_every_plugin: bool,
    /// Gates that must keep their default.
    pub locked_gates: &'static [Gate],
    /// Gates that this version's kubeadm would refuse to find in the stored configuration.
    pub removed_gates: &'static [Gate],
}

const V33: Release = Release {
    minor: 33,
    etcd: "3.5.24-0",
    coredns: "v1.12.1",
    pause: "3.10.1",
    annotates_cri_socket: true,
    binds_kubelet_client_from: 12,
    kubelet_takes_pause_flag: true,
    kubelet_wants_cgroup_v2: false,
    mounts_flex_volumes: true,
    kube_proxy_mode: "",
    later_plugins: &[],
    lists_every_plugin: true,
    locked_gates: &[Gate::WaitForAll],
    removed_gates: &[],
};
const V34: Release =
    Release { minor: 34, etcd: "3.6.5-0", annotates_cri_socket: false, binds_kubelet_client_from: 8, ..V33 };
const V35: Release = Release {
    minor: 35,
    etcd: "3.6.6-0",
    coredns: "v1.13.1",
    binds_kubelet_client_from: 5,
    kubelet_takes_pause_flag: false,
    kubelet_wants_cgroup_v2: true,
    later_plugins: &["NodeDeclaredFeatureValidator"],
    lists_every_plugin: false,
    locked_gates: &[Gate::KubeletLocalMode],
    removed_gates: &[Gate::WaitForAll],
    ..V34
};
const V36: Release = Release {
    minor: 36,
    etcd: "3.6.8-0",
    coredns: "v1.14.2",
    pause: "3.10.2",
    binds_kubelet_client_from: 1,
    mounts_flex_volumes: false,
    later_plugins: &["NodeDeclaredFeatureValidator", "PodGroupProtection", "PodResizeValidator"],
    locked_gates: &[Gate::NodeLocalCriSocket],
    removed_gates: &[Gate::WaitForAll, Gate::KubeletLocalMode],
    ..V35
};
const V37: Release = Release {
    minor: 37,
    etcd: "3.7.0-0",
    coredns: "v1.14.6",
    binds_kubelet_client_from: 0,
    kube_proxy_mode: "iptables",
    locked_gates: &[],
    removed_gates: &[Gate::WaitForAll, Gate::KubeletLocalMode, Gate::NodeLocalCriSocket, Gate::PublicKeysEcdsa],
    ..V36
};

static RELEASES: [Release; 5] = [V33, V34, V35, V36, V37];
