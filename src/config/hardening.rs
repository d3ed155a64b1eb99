//! What `--hardened` adds to a configuration: ordinary arguments and volumes, and the files that they name.

use std::path::{Path, PathBuf};

use super::cluster::{Arg, ClusterConfig, Mount, PathType};
use super::component::Component;
use super::layout::Layout;
use super::names::known;
use super::security::{DISABLE_PLUGINS, ENABLE_PLUGINS, USUAL_PLUGINS};

/// A cluster with this volume is a hardened one.
const VOLUME: &str = "hardening";
const OWNER_PLUGIN: &str = "OwnerReferencesPermissionEnforcement";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HardeningFile {
    Encryption,
    AuditPolicy,
    Admission,
}

impl HardeningFile {
    pub const ALL: [Self; 3] = [Self::Encryption, Self::AuditPolicy, Self::Admission];

    pub fn flag(self) -> &'static str {
        match self {
            Self::Encryption => "encryption-provider-config",
            Self::AuditPolicy => "audit-policy-file",
            Self::Admission => "admission-control-config-file",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Encryption => "encryption.yaml",
            Self::AuditPolicy => "audit-policy.yaml",
            Self::Admission => "admission.yaml",
        }
    }

    /// The key is kept with the cluster's other keys, so that a backup of those holds it.
    pub fn path(self, layout: &Layout) -> PathBuf {
        if self == Self::Encryption { layout.certificates.clone() } else { layout.policies() }.join(self.name())
    }

    /// Whether the API server reads this file, and not one of the user's own.
    pub fn is_used(self, cluster: &ClusterConfig, layout: &Layout) -> bool {
        is_hardened(cluster)
            && cluster.arg(Component::ApiServer, self.flag()).map(Path::new) == Some(&self.path(layout))
    }
}

pub fn is_hardened(cluster: &ClusterConfig) -> bool {
    let is_ours = |mount: &Mount| &*mount.name == VOLUME && Path::new(&*mount.host_path).ends_with(Layout::POLICIES);
    cluster.api_server.extra_volumes.iter().any(is_ours)
}

fn add_unless_given(args: &mut Vec<Arg>, name: &str, value: impl ToString) {
    if args.iter().all(|arg| &*arg.name != name) {
        args.push(Arg { name: known(name), value: value.to_string() });
    }
}

/// Adds whatever the configuration does not decide for itself.
pub fn harden(cluster: &mut ClusterConfig, layout: &Layout) {
    let args = &mut cluster.api_server.extra_args;
    for file in HardeningFile::ALL {
        add_unless_given(args, file.flag(), file.path(layout).display());
    }
    add_unless_given(args, "audit-log-path", layout.audit_logs.join("audit.log").display());
    for (name, value) in [("audit-log-maxage", 30), ("audit-log-maxbackup", 10), ("audit-log-maxsize", 100)] {
        add_unless_given(args, name, value);
    }
    add_unless_given(args, ENABLE_PLUGINS, USUAL_PLUGINS);
    let decides =
        |arg: &Arg| [ENABLE_PLUGINS, DISABLE_PLUGINS].contains(&&*arg.name) && arg.value.contains(OWNER_PLUGIN);
    if !args.iter().any(decides)
        && let Some(enabled) = args.iter_mut().find(|arg| &*arg.name == ENABLE_PLUGINS)
    {
        enabled.value = format!("{},{OWNER_PLUGIN}", enabled.value).trim_start_matches(',').to_owned();
    }
    for args in [args, &mut cluster.controller_manager.extra_args, &mut cluster.scheduler.extra_args] {
        add_unless_given(args, "profiling", false);
    }
    let volumes = &mut cluster.api_server.extra_volumes;
    for (name, folder, read_only) in
        [(VOLUME, &layout.policies(), true), ("hardening-audit", &layout.audit_logs, false)]
    {
        let path = || known(&folder.to_string_lossy());
        // A pod cannot have two mounts at one place.
        if volumes.iter().all(|mount| &*mount.name != name && Path::new(&*mount.mount_path) != folder) {
            let path_type = Some(PathType::DirectoryOrCreate);
            volumes.push(Mount { name: known(name), host_path: path(), mount_path: path(), read_only, path_type });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_arguments_stay_and_hardening_twice_adds_nothing() {
        let (mut cluster, layout) = (ClusterConfig::default(), Layout::standard(None));
        add_unless_given(&mut cluster.api_server.extra_args, ENABLE_PLUGINS, "AlwaysPullImages");
        add_unless_given(&mut cluster.api_server.extra_args, "audit-policy-file", "/mine");
        harden(&mut cluster, &layout);
        let plugins = cluster.arg(Component::ApiServer, ENABLE_PLUGINS);
        assert_eq!(plugins, Some("AlwaysPullImages,OwnerReferencesPermissionEnforcement"));
        assert_eq!(HardeningFile::ALL.map(|file| file.is_used(&cluster, &layout)), [true, false, true]);
        let once = cluster.clone();
        harden(&mut cluster, &layout);
        assert_eq!(cluster, once);
    }
}
