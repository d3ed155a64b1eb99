//! The host's files and folders that each static pod sees.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::{Component, PathType, Spec};

const SYSTEM_TRUST: &str = "/etc/ssl/certs";
const FLEX_VOLUMES: &str = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec";

struct Volume {
    host: PathBuf,
    inside: PathBuf,
    read_only: bool,
    kind: Option<PathType>,
}

impl Volume {
    fn folder(path: impl Into<PathBuf>) -> Self {
        let host = path.into();
        Self { inside: host.clone(), host, read_only: true, kind: Some(PathType::DirectoryOrCreate) }
    }

    fn writable(self) -> Self {
        Self { read_only: false, ..self }
    }
}

/// The folders that hold external etcd's certificates and are not inside another mounted folder.
fn external_etcd_folders(spec: &Spec) -> Vec<&Path> {
    let Some(etcd) = &spec.cluster().etcd.external else { return Vec::new() };
    let files = [&etcd.ca_file, &etcd.cert_file, &etcd.key_file].into_iter().flatten();
    let folders: BTreeSet<_> = files.filter_map(|file| Path::new(&**file).parent()).collect();
    let mounted =
        crate::config::TRUST_FOLDERS.iter().chain(&[SYSTEM_TRUST]).map(Path::new).chain([&*spec.layout.certificates]);
    let covering: Vec<_> = mounted.collect();
    let is_covered = |folder: &Path| {
        covering.iter().any(|other| folder.starts_with(other))
            || folders.iter().any(|other| *other != folder && folder.starts_with(other))
    };
    folders.iter().copied().filter(|folder| !is_covered(folder)).collect()
}

fn volumes(spec: &Spec, component: Component) -> BTreeMap<String, Volume> {
    let layout = &spec.layout;
    // kubeadm mounts the folder as it was spelt, and another spelling would be another pod.
    let as_given = spec.cluster().certificates_dir.to_string();
    let certificates = &if spec.sandbox.is_some() { layout.certificates.display().to_string() } else { as_given };
    let mut volumes = BTreeMap::new();
    let mut add = |name: &str, volume| drop(volumes.insert(name.to_owned(), volume));
    if matches!(component, Component::ApiServer | Component::ControllerManager) {
        add("k8s-certs", Volume::folder(certificates));
        add("ca-certs", Volume::folder(SYSTEM_TRUST));
        for folder in &spec.machine.trust_folders {
            add(&folder[1..].replace('/', "-"), Volume::folder(folder));
        }
    }
    if matches!(component, Component::ControllerManager | Component::Scheduler) {
        add(
            "kubeconfig",
            Volume { kind: Some(PathType::FileOrCreate), ..Volume::folder(layout.kubeconfig(component.short_name())) },
        );
    }
    match component {
        Component::Etcd => {
            add("etcd-certs", Volume::folder(format!("{certificates}/etcd")).writable());
            add("etcd-data", Volume::folder(layout.etcd_data.clone().unwrap_or_default()).writable());
        }
        Component::ApiServer => {
            for (index, folder) in external_etcd_folders(spec).into_iter().enumerate() {
                add(&format!("etcd-certs-{index}"), Volume::folder(folder));
            }
        }
        Component::ControllerManager if spec.release.mounts_flex_volumes => {
            let folder = spec.cluster().arg(component, "flex-volume-plugin-dir").unwrap_or(FLEX_VOLUMES);
            add("flexvolume-dir", Volume::folder(folder).writable());
        }
        Component::ControllerManager | Component::Scheduler => {}
    }
    for mount in spec.cluster().extras(component).1 {
        let (host, inside) = (PathBuf::from(&*mount.host_path), PathBuf::from(&*mount.mount_path));
        add(&mount.name, Volume { host, inside, read_only: mount.read_only, kind: mount.path_type });
    }
    volumes
}

/// A pod's `volumes` and its container's `volumeMounts`.
pub fn for_pod(spec: &Spec, component: Component) -> (Vec<Value>, Vec<Value>) {
    let pair = |(name, volume): (String, Volume)| {
        let mut mount = json!({"name": name, "mountPath": volume.inside.to_string_lossy()});
        if volume.read_only {
            mount["readOnly"] = true.into();
        }
        let kind = volume.kind.map_or("", PathType::word);
        (json!({"name": name, "hostPath": {"path": volume.host.to_string_lossy(), "type": kind}}), mount)
    };
    let (volumes, mut mounts): (Vec<_>, Vec<_>) = volumes(spec, component).into_iter().map(pair).unzip();
    // kubeadm lists etcd's data before its certificates, and a different order would be a different pod.
    if component == Component::Etcd {
        mounts.reverse();
    }
    (volumes, mounts)
}
