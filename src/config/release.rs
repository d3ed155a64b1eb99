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

    /// An image tag cannot hold the `+` of a build suffix.
    pub fn image_tag(&self) -> String {
        self.to_string().replace('+', "_")
    }

    pub fn release(&self) -> Result<&'static Release, String> {
        RELEASES.iter().find(|release| (1, release.minor) == self.major_minor()).ok_or_else(|| {
            let (oldest, newest) = (RELEASES[0].minor, RELEASES[RELEASES.len() - 1].minor);
            format!("Kubernetes {self} is not supported; this program sets up 1.{oldest} to 1.{newest}")
        })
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
}

static RELEASES: [Release; 2] = [
    Release { minor: 33, etcd: "3.5.24-0", coredns: "v1.12.1", pause: "3.10.1", annotates_cri_socket: true },
    Release { minor: 34, etcd: "3.6.5-0", coredns: "v1.12.1", pause: "3.10.1", annotates_cri_socket: false },
];
