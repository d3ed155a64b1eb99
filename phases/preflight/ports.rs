//! Ports that a stranger holds. Those held by this node's own cluster pass.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};

use super::Finding;
use crate::config::{Component, last_value};
use crate::engine::Context;
use crate::render::kubelet;

fn taken(cx: &Context, port: u16, owner: impl std::fmt::Display) -> Option<Finding> {
    let anywhere = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()];
    let addresses = if cx.spec().sandbox.is_some() { &[cx.spec().address][..] } else { &anywhere };
    let in_use =
        |address: &IpAddr| TcpListener::bind((*address, port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    addresses.iter().any(in_use).then(|| {
        Finding::error(format!("Port-{port}"), format!("{owner} needs port {port}, which another program has"))
    })
}

pub fn of_kubelet(cx: &Context) -> Option<Finding> {
    let spec = cx.spec();
    let flag = last_value(&spec.init().node.kubelet_args, "port").and_then(|port| port.parse().ok());
    let configured = kubelet::config(spec).ok().and_then(|config| config["port"].as_u64()?.try_into().ok());
    taken(cx, flag.or(configured).unwrap_or(10250), "the kubelet")
}

/// The ports of a list of URLs.
fn ports_in(urls: &str) -> Vec<u16> {
    let mut ports: Vec<_> = urls.split(',').filter_map(|url| url.parse::<http::Uri>().ok()?.port_u16()).collect();
    ports.dedup();
    ports
}

pub async fn control_plane(cx: &Context) -> Vec<Finding> {
    let (spec, mut findings) = (cx.spec(), Vec::new());
    let etcd = |flag, usual| spec.cluster().arg(Component::Etcd, flag).map_or(vec![usual], ports_in);
    for component in spec.cluster().components() {
        let ports = match component {
            Component::Etcd => {
                [etcd("listen-client-urls", spec.ports.etcd_client), etcd("listen-peer-urls", spec.ports.etcd_peer)]
                    .concat()
            }
            _ => vec![spec.port(component)],
        };
        // Asked before, so that a program that is starting does not find its port held by this check, and
        // after, in case it started in between.
        let is_running = async || cx.supervisor().runs_any(component).await;
        if !is_running().await {
            let found: Vec<_> = ports.into_iter().filter_map(|port| taken(cx, port, component)).collect();
            if !found.is_empty() && !is_running().await {
                findings.extend(found);
            }
        }
    }
    findings
}
