//! A sandbox's folder, ports and programs.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use super::{Lock, files, program};
use crate::config::{Layout, Ports, Version};
use crate::error::{Code, Error, Result};
use crate::pki::table::ACCOUNTS;

pub const LOGS: &str = "logs";

/// The folder's one true name, whether or not it exists yet.
pub fn root(given: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(given).map_err(|error| Error::file("find", given, &error))?;
    let existing = absolute
        .ancestors()
        .find_map(|ancestor| Some((ancestor.canonicalize().ok()?, absolute.strip_prefix(ancestor).ok()?)));
    let root: PathBuf =
        existing.map_or(absolute.clone(), |(real, rest)| real.components().chain(rest.components()).collect());
    // Its name goes into flags, some of which are lists.
    match root.to_str() {
        Some(text) if !text.contains(',') && !text.contains("/..") && (root.is_dir() || !root.exists()) => Ok(root),
        _ => Err(Error::new(
            Code::Usage,
            format!("--sandbox: {} is not a folder with a UTF-8 name that has no comma", root.display()),
        )),
    }
}

/// Everything in the folder that belongs to the sandbox, with the entry that marks it as one last.
pub fn entries(root: &Path) -> Result<Vec<PathBuf>> {
    let layout = Layout::standard(Some(root));
    let kubeconfigs = ACCOUNTS
        .iter()
        .map(|account| layout.kubeconfig(account.name))
        .flat_map(|path| [path.with_added_extension("csr"), path]);
    let folders = [
        layout.manifests.clone(),
        layout.certificates.clone(),
        layout.policies(),
        root.join(LOGS),
        layout.state.clone(),
    ];
    let ours: Vec<_> = kubeconfigs.chain(layout.etcd_data.clone()).chain(folders).collect();
    let mut found = files::list(root)?;
    found.retain(|entry| ours.iter().any(|path| entry == path || files::is_leftover_of(entry, path)));
    found.sort_by_key(|entry| *entry == layout.state);
    Ok(found)
}

/// The ports of an existing sandbox. A folder is refused if `reset` would later take its files for ours.
pub fn stored_ports(root: &Path) -> Result<Option<Ports>> {
    let layout = Layout::standard(Some(root));
    let marker = layout.sandbox_ports();
    let refuse = |why: String| Error::new(Code::NotASandbox, format!("{} is not a sandbox: {why}", root.display()));
    if let Some(bytes) = files::read(&marker)? {
        return serde_json::from_slice(&bytes)
            .map(Some)
            .map_err(|error| refuse(format!("{} is damaged ({error})", marker.display())));
    }
    // A run that was killed while it wrote the marker left nothing else, and a controller manager whose
    // sandbox was deleted under it makes its plugin folder again.
    let is_debris = |path: &PathBuf| files::is_leftover_of(path, &marker) || path.ends_with("flexvolume");
    let only_begun =
        |entry: &PathBuf| *entry == layout.state && files::list(entry).is_ok_and(|all| all.iter().all(is_debris));
    match entries(root)?.iter().find(|entry| !only_begun(entry)) {
        Some(entry) => Err(refuse(format!("it already holds {}", entry.display())).hint("name a new or empty folder")),
        None => Ok(None),
    }
}

/// Free loopback ports, reserved against other sandboxes for as long as the locks are kept.
///
/// They are below the range that the kernel gives to outgoing connections, any of which could otherwise
/// take one before its program has started.
pub fn free_ports() -> Result<(Ports, Vec<Lock>)> {
    let (first, count) = (20_000, 12_000);
    let start = u16::try_from(std::process::id().wrapping_mul(61) % u32::from(count)).unwrap_or_default();
    let reserve = |port: u16| {
        Lock::claim(&format!("port/{port}")).filter(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
    };
    let free = (0..count).map(|step| first + (start + step) % count).filter_map(|port| Some((port, reserve(port)?)));
    let (numbers, locks): (Vec<_>, Vec<_>) = free.take(6).unzip();
    let [api_server, controller_manager, scheduler, etcd_client, etcd_peer, etcd_metrics] = numbers[..] else {
        return Err(Error::new(
            Code::PreflightFailed,
            format!("no free loopback ports from {first} to {}", first + count),
        ));
    };
    Ok((Ports { api_server, controller_manager, scheduler, etcd_client, etcd_peer, etcd_metrics }, locks))
}

pub fn find_program(name: &str) -> Result<PathBuf> {
    which::which(name).map_err(|_| {
        let hint = "a sandbox runs etcd, kube-apiserver, kube-controller-manager and kube-scheduler from PATH. Get them with \
                    `micromamba install -c conda-forge kubernetes-server etcd`, from https://kubernetes.io/releases/download/ and \
                    https://etcd.io, or with `scripts/programs` in this project's source";
        Error::new(Code::ProgramMissing, format!("{name} is not on PATH")).hint(hint)
    })
}

pub async fn program_version(name: &str) -> Result<Version> {
    let path = find_program(name)?;
    let unusable = |why: String| Error::new(Code::ProgramMissing, format!("`{} --version` {why}", path.display()));
    let text = program::output(&path, &["--version"]).await.map_err(|error| unusable(format!("failed: {error}")))?;
    Version::find_in(&text).ok_or_else(|| unusable("printed no version".to_owned()))
}
