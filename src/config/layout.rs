//! Where every file lives, on a node or in a sandbox.

use std::path::{Path, PathBuf};

use super::cluster::ClusterConfig;
use super::component::Component;

#[derive(Clone, Debug)]
pub struct Layout {
    pub kubeconfigs: PathBuf,
    pub manifests: PathBuf,
    pub certificates: PathBuf,
    pub kubelet: PathBuf,
    /// Where etcd keeps its data, if it runs here.
    pub etcd_data: Option<PathBuf>,
    pub audit_logs: PathBuf,
    /// This program's own notes. On a node they are in the kubelet's folder, which `kubeadm reset` empties too.
    pub state: PathBuf,
}

/// A path without doubled slashes, `.` or `..`, as Go's `filepath.Join` leaves it.
pub(super) fn tidy(path: &str) -> PathBuf {
    Path::new(path).components().fold(PathBuf::new(), |mut tidy, part| {
        if part == std::path::Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(part);
        }
        tidy
    })
}

impl Layout {
    pub const POLICIES: &str = "hardening";

    pub fn new(cluster: &ClusterConfig, sandbox: Option<&Path>) -> Self {
        let local = cluster.etcd.local.as_ref();
        match sandbox {
            None => Self {
                kubeconfigs: "/etc/kubernetes".into(),
                manifests: "/etc/kubernetes/manifests".into(),
                certificates: tidy(&cluster.certificates_dir),
                kubelet: "/var/lib/kubelet".into(),
                etcd_data: local.map(|etcd| PathBuf::from(&*etcd.data_dir)),
                audit_logs: "/var/log/kubernetes/audit".into(),
                state: "/var/lib/kubelet/bootstrap".into(),
            },
            Some(root) => Self {
                kubeconfigs: root.to_owned(),
                manifests: root.join("manifests"),
                certificates: root.join("pki"),
                kubelet: root.join("kubelet"),
                etcd_data: local.map(|_| root.join("etcd")),
                audit_logs: root.join("logs"),
                state: root.join("state"),
            },
        }
    }

    /// The paths that hold before a configuration has been read.
    pub fn standard(sandbox: Option<&Path>) -> Self {
        let mut cluster = ClusterConfig::default();
        cluster.etcd.local.get_or_insert_default();
        Self::new(&cluster, sandbox)
    }

    pub fn kubeconfig(&self, name: &str) -> PathBuf {
        self.kubeconfigs.join(format!("{name}.conf"))
    }

    pub fn manifest(&self, component: Component) -> PathBuf {
        self.manifests.join(format!("{component}.yaml"))
    }

    pub fn certificate(&self, stem: &str) -> PathBuf {
        self.certificates.join(format!("{stem}.crt"))
    }

    pub fn key(&self, stem: &str) -> PathBuf {
        self.certificates.join(format!("{stem}.key"))
    }

    /// The cluster CA's own certificate, where ca.crt holds a chain or other CAs too.
    pub fn lone_ca_certificate(&self) -> PathBuf {
        self.certificate("ca-signer")
    }

    pub fn service_account_public_key(&self) -> PathBuf {
        self.certificates.join("sa.pub")
    }

    /// The key of the uploaded certificates, kept beside the keys that it protects.
    pub fn certificate_key(&self) -> PathBuf {
        self.certificates.join("certificate-key")
    }

    /// Holds a hardened control plane's audit and admission policies.
    pub fn policies(&self) -> PathBuf {
        self.kubeconfigs.join(Self::POLICIES)
    }

    /// Exists while the cluster holds Secrets from before it was hardened.
    pub fn plain_secrets_marker(&self) -> PathBuf {
        self.state.join("has-plain-secrets")
    }

    /// Holds the new CAs' keys during a rotation.
    pub fn next_keys(&self) -> PathBuf {
        self.certificates.join("next")
    }

    /// Is written before the kubelet is given a credential that it has not made itself, and so has to restart for.
    pub fn kubelet_credential_marker(&self) -> PathBuf {
        self.state.join("kubelet-credential-changed")
    }

    pub fn kubelet_config(&self) -> PathBuf {
        self.kubelet.join("config.yaml")
    }

    pub fn kubelet_instance_config(&self) -> PathBuf {
        self.kubelet.join("instance-config.yaml")
    }

    pub fn kubelet_flags(&self) -> PathBuf {
        self.kubelet.join("kubeadm-flags.env")
    }

    pub fn stored_config(&self) -> PathBuf {
        self.state.join("config.yaml")
    }

    /// The digests of what this program wrote to a file that operators also edit.
    pub fn digests_of(&self, file: &Path) -> PathBuf {
        self.state.join(file.file_name().unwrap_or_default()).with_added_extension("sha256")
    }

    /// Exists once the node's API server has been up, and so has had data to lose.
    pub fn served_marker(&self) -> PathBuf {
        self.state.join("has-served")
    }

    /// Exists while a change to the node has not been seen to work.
    pub fn undo_record(&self) -> PathBuf {
        self.state.join("unconfirmed.json")
    }

    /// Where kubeadm leaves what it saves before an upgrade. `reset` keeps it.
    pub fn backups(&self) -> PathBuf {
        self.kubeconfigs.join("tmp")
    }

    /// A sandbox's ports. This file is what makes a folder a sandbox.
    pub fn sandbox_ports(&self) -> PathBuf {
        self.state.join("sandbox-ports.json")
    }
}
