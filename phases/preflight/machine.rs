//! What a node needs of its machine.

use std::path::Path;

use super::{Finding, network, ports, runtime};
use crate::config::Component;
use crate::engine::Context;
use crate::host::machine;
use crate::host::systemd::{KUBELET, Unit};
use crate::render::kubelet;

const LEAST_CORES: usize = 2;
const LEAST_MEMORY_MB: u64 = 1700;
/// How many minor versions a kubelet may be behind the API server.
const KUBELET_SKEW: u64 = 3;

pub fn privileges() -> Option<Finding> {
    (!machine::is_root())
        .then(|| Finding::error("IsPrivilegedUser", "setting up a node needs root; `--sandbox DIR` does not"))
}

/// What a control plane needs.
pub fn resources() -> Vec<Finding> {
    let cores = rustix::thread::sched_getaffinity(None).map_or(LEAST_CORES, |cores| cores.count() as usize);
    let system = rustix::system::sysinfo();
    let memory = (u128::from(system.totalram) * u128::from(system.mem_unit)) >> 20;
    let findings = [
        (cores < LEAST_CORES).then(|| {
            Finding::error("NumCPU", format!("a control plane needs {LEAST_CORES} CPUs, and this machine has {cores}"))
        }),
        (memory < LEAST_MEMORY_MB.into()).then(|| {
            Finding::error(
                "Mem",
                format!("a control plane needs {LEAST_MEMORY_MB} MB of memory, and this machine has {memory}"),
            )
        }),
    ];
    findings.into_iter().flatten().collect()
}

/// Data that neither this program nor a manifest accounts for.
pub fn foreign_etcd_data(cx: &Context) -> Option<Finding> {
    let layout = cx.layout();
    let is_ours = cx.spec().running.is_some()
        || cx.exists(&layout.manifest(Component::Etcd))
        || cx.exists(&layout.stored_config());
    let data = layout.etcd_data.as_ref().filter(|data| !is_ours && cx.exists(&data.join("member")))?;
    Some(Finding::error(
        format!("DirAvailable-{}", data.to_string_lossy().replace('/', "-")),
        format!("{} holds the data of another etcd", data.display()),
    ))
}

fn forwarding(cx: &Context) -> impl Iterator<Item = Finding> {
    let mut families: Vec<_> =
        cx.spec().cluster().networking.service_subnet.iter().map(|subnet| subnet.addr().is_ipv4()).collect();
    families.extend(cx.spec().init().api.address.map(|address| address.is_ipv4()));
    let settings = [(true, "net/ipv4/ip_forward"), (false, "net/ipv6/conf/default/forwarding")];
    settings.into_iter().filter(move |(ipv4, _)| families.contains(ipv4)).filter_map(|(_, setting)| {
        let is_on = std::fs::read_to_string(format!("/proc/sys/{setting}")).is_ok_and(|value| value.trim() == "1");
        let text = format!(
            "packets are not forwarded; run `sysctl -w {}=1` and keep that in /etc/sysctl.d",
            setting.replace('/', ".")
        );
        (!is_on).then(|| Finding::error(format!("FileContent--proc-sys-{}", setting.replace('/', "-")), text))
    })
}

fn programs() -> impl Iterator<Item = Finding> {
    let missing = ["losetup", "mount", "cp"].into_iter().filter(|name| which::which(name).is_err());
    missing.map(|name| {
        Finding::error(format!("FileExisting-{name}"), format!("the kubelet needs `{name}`, which is not on PATH"))
    })
}

fn swap(cx: &Context) -> Option<Finding> {
    let is_on = std::fs::read_to_string("/proc/swaps").is_ok_and(|table| table.lines().count() > 1);
    let is_tolerated = kubelet::config(cx.spec()).is_ok_and(|config| config["failSwapOn"] == false);
    let text = "swap is on, and the kubelet will not start with it; run `swapoff -a`, or set `failSwapOn: false`";
    (is_on && !is_tolerated).then(|| Finding::warning("Swap", text))
}

fn cgroups(cx: &Context) -> Option<Finding> {
    let is_tolerated = kubelet::config(cx.spec()).is_ok_and(|config| config["failCgroupV1"] == false);
    let finding = match cx.spec().kubelet_release().kubelet_wants_cgroup_v2 && !is_tolerated {
        true => Finding::error(
            "SystemVerification",
            "this kubelet does not start on cgroup v1; move to cgroup v2, or set `failCgroupV1: false`",
        ),
        false => Finding::warning(
            "SystemVerification",
            "this machine uses cgroup v1, which Kubernetes is dropping; move to cgroup v2",
        ),
    };
    (!Path::new("/sys/fs/cgroup/cgroup.controllers").exists()).then_some(finding)
}

fn kubelet_version(cx: &Context) -> Option<Finding> {
    let (spec, check) = (cx.spec(), "KubeletVersion");
    let Some(found) = &spec.machine.kubelet_version else {
        return Some(Finding::error(check, "`kubelet --version` does not run; install the kubelet"));
    };
    let (kubelet, cluster) = (found.major_minor().1, spec.version.major_minor().1);
    if kubelet > cluster {
        // Replacing a cluster's machines with newer ones is a way to upgrade it.
        let text = format!("the kubelet is {found}, newer than the control plane's {}", spec.version);
        return Some(Finding { is_fatal: spec.join.is_none(), ..Finding::error(check, text) });
    }
    (kubelet + KUBELET_SKEW < cluster)
        .then(|| Finding::error(check, format!("the kubelet is {found}, too old for {}", spec.version)))
}

async fn kubelet_service(cx: &Context) -> Vec<Finding> {
    let state = KUBELET.state().await;
    let service = match &state {
        None => Some("this machine is not run by systemd, so the kubelet cannot be started for you"),
        Some(state) if !state.exists => Some("there is no kubelet.service; install the kubelet's package"),
        Some(state) if !state.enabled => Some("the kubelet will not start at boot; run `systemctl enable kubelet`"),
        Some(_) => None,
    };
    let port = state.is_none_or(|state| state.running_since.is_none()).then(|| ports::of_kubelet(cx)).flatten();
    service.map(|text| Finding::warning("Service-Kubelet", text)).into_iter().chain(port).collect()
}

async fn firewall(cx: &Context) -> Option<Finding> {
    let text = format!("firewalld is running; open ports {} and 10250", cx.spec().ports.api_server);
    Unit("firewalld").is_running().await.then(|| Finding::warning("Firewalld", text))
}

pub async fn any_node(cx: &Context) -> Vec<Finding> {
    let (service, ready, driver, firewall, name) = tokio::join!(
        kubelet_service(cx),
        runtime::ready(cx),
        runtime::cgroup_driver(cx),
        firewall(cx),
        network::hostname(cx)
    );
    let single = [ready, driver, kubelet_version(cx), firewall, name, swap(cx), cgroups(cx)];
    single.into_iter().flatten().chain(service).chain(forwarding(cx)).chain(programs()).collect()
}
