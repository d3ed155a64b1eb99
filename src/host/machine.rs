//! Facts about this machine.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::program;
use crate::config::{CriSocket, TRUST_FOLDERS, Version};
use crate::error::{Code, Error, Result};

const RUNTIME_SOCKETS: [&str; 3] =
    ["/var/run/containerd/containerd.sock", "/var/run/crio/crio.sock", "/var/run/cri-dockerd.sock"];

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// In lower case, as the kubelet uses it.
pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

/// The machine's id and this boot's. Clones of an image share the first, and containers on a host the second.
pub fn identity() -> (String, String) {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    (read("/etc/machine-id"), read("/proc/sys/kernel/random/boot_id"))
}

pub fn trust_folders() -> Vec<&'static str> {
    TRUST_FOLDERS.into_iter().filter(|folder| Path::new(folder).exists()).collect()
}

/// systemd keeps this link for as long as the unit is active, and looking costs less than asking it.
pub fn uses_systemd_resolved() -> bool {
    Path::new("/run/systemd/units/invocation:systemd-resolved.service").is_symlink()
}

pub fn is_proxy_variable(name: &str) -> bool {
    name.to_lowercase().ends_with("_proxy")
}

pub fn proxy_variables() -> BTreeMap<String, String> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    variables.filter(|(name, value)| is_proxy_variable(name) && !value.is_empty()).collect()
}

pub async fn kubelet_version() -> Option<Version> {
    Version::find_in(&program::output("kubelet", &["--version"]).await.ok()?)
}

/// The socket of the one runtime that is listening, or containerd's if none is.
pub fn cri_socket() -> Result<CriSocket> {
    let listening: Vec<_> = RUNTIME_SOCKETS.into_iter().filter(|path| UnixStream::connect(path).is_ok()).collect();
    let chosen = match listening[..] {
        [] | [_] => listening.first().unwrap_or(&RUNTIME_SOCKETS[0]).parse(),
        _ => Err(format!("several container runtimes are running: {}", listening.join(", "))),
    };
    chosen.map_err(|why| {
        Error::new(Code::InvalidConfig, why).hint("choose one with --cri-socket or nodeRegistration.criSocket")
    })
}

/// The interfaces that have a default route, the cheapest first.
fn default_interfaces(ipv4: bool) -> Vec<String> {
    let table =
        std::fs::read_to_string(if ipv4 { "/proc/net/route" } else { "/proc/net/ipv6_route" }).unwrap_or_default();
    let default = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] if ipv4 => Some((metric.parse().ok()?, name.to_owned())),
        [_, "00", _, _, _, metric, _, _, _, name] if !ipv4 => {
            Some((u32::from_str_radix(metric, 16).ok()?, name.to_owned()))
        }
        _ => None,
    };
    let mut routes: Vec<_> = table.lines().filter_map(default).collect();
    routes.sort_by_key(|(metric, _)| *metric);
    routes.into_iter().map(|(_, name)| name).collect()
}

/// Every address that other machines could reach, with its interface.
pub fn addresses() -> Vec<(String, IpAddr)> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces
        .filter(|interface| !interface.is_loopback() && !interface.is_link_local())
        .map(|one| (one.name.clone(), one.ip()))
        .collect()
}

/// The first address of the interface with the default route, as kubeadm chooses it.
pub fn default_address(prefer_ipv4: bool) -> Result<IpAddr> {
    let addresses = addresses();
    let routed = [prefer_ipv4, !prefer_ipv4].into_iter().find_map(|ipv4| {
        let on = |wanted: &String| addresses.iter().find(|(name, address)| name == wanted && address.is_ipv4() == ipv4);
        default_interfaces(ipv4).iter().find_map(on)
    });
    let only = addresses.first().filter(|_| addresses.len() == 1);
    routed.or(only).map(|(_, address)| *address).ok_or_else(|| {
        Error::new(Code::InvalidConfig, "this machine has no default route from which to choose its address")
            .hint("give it with --apiserver-advertise-address or localAPIEndpoint.advertiseAddress")
    })
}
