//! `JoinConfiguration` and `ResetConfiguration`.

use super::field::{choice, record};
use super::names::{AbsolutePath, CaPin, CriSocket, known};
use super::net::Endpoint;
use super::node::{InitConfig, LocalApi, PatchFolder, Registration, Timeouts};
use super::secrets::{CertificateKey, Token};

record!(JoinConfig {
    "discovery" => discovery: Discovery,
    "controlPlane" => control_plane: Option<JoinControlPlane>,
    "nodeRegistration" => node: Registration,
    "caCertPath" => ca_path: AbsolutePath = known("/etc/kubernetes/pki/ca.crt"),
    "skipPhases" => skip_phases: Vec<String>,
    "patches" => patches: Option<PatchFolder>,
    "timeouts" => timeouts: Timeouts,
    "dryRun" => dry_run: bool,
});

record!(Discovery {
    "bootstrapToken" => token: Option<TokenDiscovery>,
    "file" => file: Option<FileDiscovery>,
    "tlsBootstrapToken" => tls_token: Option<Token>,
});

record!(TokenDiscovery {
    "apiServerEndpoint" => endpoint: Option<Endpoint>,
    "token" => token: Option<Token>,
    "caCertHashes" => pins: Vec<CaPin>,
    "unsafeSkipCAVerification" => skips_pin: bool,
});

record!(FileDiscovery {
    /// A path, or an https URL.
    "kubeConfigPath" => source: String,
});

record!(JoinControlPlane {
    "localAPIEndpoint" => api: LocalApi,
    "certificateKey" => certificate_key: Option<CertificateKey>,
});

record!(ResetConfig {
    "certificatesDir" => certificates_dir: Option<AbsolutePath>,
    "cleanupTmpDir" => cleans_tmp: bool,
    "criSocket" => cri_socket: Option<CriSocket>,
    "force" => force: bool,
    "ignorePreflightErrors" => ignored_checks: Vec<String>,
    "skipPhases" => skip_phases: Vec<String>,
    "unmountFlags" => unmount_flags: Vec<UnmountFlag>,
    "timeouts" => timeouts: Timeouts,
    "dryRun" => dry_run: bool,
});

choice!(UnmountFlag {
    "MNT_FORCE" => Force,
    "MNT_DETACH" => Detach,
    "MNT_EXPIRE" => Expire,
    "UMOUNT_NOFOLLOW" => NoFollow,
});

impl JoinConfig {
    /// The same settings in the form that the phases shared with `init` read, and that the node stores.
    pub fn node_settings(&self) -> InitConfig {
        let control_plane = self.control_plane.clone().unwrap_or_default();
        InitConfig {
            api: control_plane.api,
            certificate_key: control_plane.certificate_key,
            node: self.node.clone(),
            patches: self.patches.clone(),
            timeouts: self.timeouts.clone(),
            dry_run: self.dry_run,
            ..InitConfig::default()
        }
    }
}
