//! Static pods: making them, reading them, and telling whether two mean the same.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

pub use super::arguments::{Signer, Surroundings, etcd_client_url};
use super::{SYSTEM, arguments, items, mounts};
use crate::config::{Component, Endpoint, EnvVar, GoDuration, PatchTarget, Spec, Version, loopback_for, overlay};
use crate::error::Result;

pub const API_ENDPOINT_ANNOTATION: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
/// Marks the manifest that stands between an old pod and its successor.
pub const INTERIM_ANNOTATION: &str = "bootstrap/being-replaced";
pub(super) const PROBE_PORT: &str = "probe-port";
pub const ETCD_URLS_ANNOTATION: &str = "kubeadm.kubernetes.io/etcd.advertise-client-urls";

/// The user's variables by name, over the proxy variables of the machine, if one is given.
pub(super) fn environment(proxied: Option<&Spec>, extra: &[EnvVar]) -> Vec<Value> {
    let proxies = proxied
        .into_iter()
        .flat_map(|spec| &spec.machine.proxy_variables)
        .map(|(name, value)| (name, json!({"name": name, "value": value})));
    proxies.chain(extra.iter().map(|env| (&env.name, json!(env)))).collect::<BTreeMap<_, _>>().into_values().collect()
}

struct ProbeTarget {
    scheme: &'static str,
    host: String,
    port: u16,
}

impl ProbeTarget {
    /// The first of etcd's metrics listeners.
    fn of_etcd(urls: &str) -> Option<Self> {
        let url: http::Uri = urls.split(',').next()?.parse().ok()?;
        let scheme = if url.scheme_str() == Some("https") { "HTTPS" } else { "HTTP" };
        Some(Self { scheme, host: url.host()?.trim_matches(['[', ']']).to_owned(), port: url.port_u16()? })
    }

    fn new(spec: &Spec, component: Component) -> Self {
        let arg = |name| spec.cluster().arg(component, name);
        let https = |host: String, port| Self { scheme: "HTTPS", host, port };
        let mut target = match component {
            Component::Etcd => arg("listen-metrics-urls").and_then(Self::of_etcd).unwrap_or_else(|| Self {
                scheme: "HTTP",
                host: loopback_for(spec.address).to_string(),
                port: spec.ports.etcd_metrics,
            }),
            Component::ApiServer => https(spec.address.to_string(), spec.ports.api_server),
            Component::ControllerManager => {
                https(arg("bind-address").unwrap_or("127.0.0.1").to_owned(), spec.ports.controller_manager)
            }
            Component::Scheduler => https(arg("bind-address").unwrap_or("127.0.0.1").to_owned(), spec.ports.scheduler),
        };
        // Without a host, the kubelet probes the node's own address.
        if component != Component::Etcd && target.host.parse().is_ok_and(|host: IpAddr| host.is_unspecified()) {
            target.host.clear();
        }
        target
    }

    fn probe(&self, path: &str, delay: u32, period: u32, failures: u64) -> Value {
        json!({
            "httpGet": {"scheme": self.scheme, "host": self.host, "port": PROBE_PORT, "path": path},
            "initialDelaySeconds": delay, "periodSeconds": period, "timeoutSeconds": 15, "failureThreshold": failures,
        })
    }
}

/// The paths for the liveness, readiness and start-up probes.
fn probe_paths(spec: &Spec, component: Component) -> (&'static str, Option<&'static str>, &'static str) {
    match component {
        Component::Etcd if spec.etcd_version() < (3, 5) => ("/health", Some("/health"), "/health"),
        Component::Etcd => ("/livez", Some("/readyz"), "/readyz"),
        Component::ApiServer | Component::Scheduler => ("/livez", Some("/readyz"), "/livez"),
        Component::ControllerManager => ("/healthz", None, "/healthz"),
    }
}

/// The component's manifest, with the user's patches applied.
pub fn manifest(spec: &Spec, component: Component, surroundings: &Surroundings) -> Result<Value> {
    let (volumes, volume_mounts) = mounts::for_pod(spec, component);
    let (target, (live, ready, started)) = (ProbeTarget::new(spec, component), probe_paths(spec, component));
    let extra_envs = spec.cluster().extras(component).2;
    let (requests, annotations) = match component {
        Component::Etcd => {
            (json!({"cpu": "100m", "memory": "100Mi"}), json!({ETCD_URLS_ANNOTATION: etcd_client_url(spec)}))
        }
        Component::ApiServer => (json!({"cpu": "250m"}), json!({API_ENDPOINT_ANNOTATION: spec.local_endpoint()})),
        Component::ControllerManager => (json!({"cpu": "200m"}), Value::Null),
        Component::Scheduler => (json!({"cpu": "100m"}), Value::Null),
    };
    let start_up_periods = spec.init().timeouts.component_health.0.as_secs().div_ceil(10);
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": component, "namespace": SYSTEM, "annotations": annotations,
            "labels": {"component": component, "tier": "control-plane"},
        },
        "spec": {
            "containers": [{
                "name": component,
                "image": spec.image(component),
                "imagePullPolicy": "IfNotPresent",
                "command": arguments::command(spec, component, surroundings),
                "env": environment((component != Component::Etcd).then_some(spec), extra_envs),
                "ports": [{"name": PROBE_PORT, "containerPort": target.port, "protocol": "TCP"}],
                "livenessProbe": target.probe(live, 10, 10, 8),
                "readinessProbe": ready.map(|path| target.probe(path, 0, 1, 3)),
                "startupProbe": target.probe(started, 10, 10, start_up_periods),
                "resources": {"requests": requests},
                "volumeMounts": volume_mounts,
            }],
            "hostNetwork": true,
            "priority": 2_000_001_000,
            "priorityClassName": "system-node-critical",
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": volumes,
        },
    });
    drop_unset(&mut pod);
    spec.patches.apply(PatchTarget::Pod(component), pod)
}

/// Removes the fields that Go would not write.
pub(super) fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Object(fields) => fields.retain(|key, field| {
            drop_unset(field);
            match field {
                Value::Null => false,
                Value::Array(items) => !items.is_empty(),
                _ => !(*field == "" && key == "host" || *field == 0 && key == "initialDelaySeconds"),
            }
        }),
        _ => {}
    }
}

/// The container that runs the component. A patch may have put others in front of it.
pub fn container(pod: &Value) -> &Value {
    named(&pod["spec"]["containers"], &pod["metadata"]["name"])
}

/// The same for an add-on's Deployment or DaemonSet, whose main container has its name.
pub fn container_of_workload(workload: &Value) -> &Value {
    named(&workload["spec"]["template"]["spec"]["containers"], &workload["metadata"]["name"])
}

fn named<'a>(containers: &'a Value, name: &Value) -> &'a Value {
    items(containers).iter().find(|container| container["name"] == *name).unwrap_or(&containers[0])
}

/// The program and its arguments.
pub fn command_line(pod: &Value) -> Vec<&str> {
    let container = container(pod);
    items(&container["command"]).iter().chain(items(&container["args"])).filter_map(Value::as_str).collect()
}

/// Each `--name=value`.
pub fn flags(pod: &Value) -> Vec<(&str, &str)> {
    command_line(pod).into_iter().filter_map(|word| word.strip_prefix("--")?.split_once('=')).collect()
}

/// The value that the program ends up with for a flag.
pub fn flag<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    flags(pod).into_iter().rfind(|(other, _)| *other == name).map(|(_, value)| value)
}

/// The mount that a path inside the container is in, and its volume.
pub fn volume_at<'a>(pod: &'a Value, inside: &str) -> Option<(&'a Value, &'a Value)> {
    let point = |mount: &Value| {
        Some(PathBuf::from(mount["mountPath"].as_str()?)).filter(|point| Path::new(inside).starts_with(point))
    };
    let mount = items(&container(pod)["volumeMounts"])
        .iter()
        .filter(|mount| point(mount).is_some())
        .max_by_key(|mount| point(mount))?;
    Some((mount, items(&pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"])?))
}

/// Where a path inside the container is on the host.
pub fn on_host(pod: &Value, inside: &str) -> Option<PathBuf> {
    let (mount, volume) = volume_at(pod, inside)?;
    let rest = Path::new(inside).strip_prefix(mount["mountPath"].as_str()?).ok()?;
    let root = Path::new(volume["hostPath"]["path"].as_str()?).join(mount["subPath"].as_str().unwrap_or_default());
    Some(root.components().chain(rest.components()).collect())
}

/// The members that an etcd pod is told about when it first starts, by name and peer URL.
pub fn etcd_peers(pod: &Value) -> Vec<(String, String)> {
    let peers = flag(pod, "initial-cluster").unwrap_or_default().split(',').filter_map(|peer| peer.split_once('='));
    peers.map(|(name, url)| (name.to_owned(), url.to_owned())).collect()
}

/// The container's environment variables that have a plain value.
pub fn variables(pod: &Value) -> impl Iterator<Item = (&str, &str)> {
    items(&container(pod)["env"]).iter().filter_map(|env| env["name"].as_str().zip(env["value"].as_str()))
}

/// Where a program says whether it has started, going by its real flags.
pub fn health_url(spec: &Spec, component: Component, pod: &Value) -> String {
    let probed = container(pod)["startupProbe"]["httpGet"]["path"].as_str().filter(|path| path.rfind('/') == Some(0));
    let is_api_server = component == Component::ApiServer;
    let mut target = flag(pod, "listen-metrics-urls").and_then(ProbeTarget::of_etcd).unwrap_or_else(|| ProbeTarget {
        scheme: "HTTPS",
        host: if is_api_server {
            spec.address.to_string()
        } else {
            flag(pod, "bind-address").unwrap_or("0.0.0.0").to_owned()
        },
        port: flag(pod, "secure-port").and_then(|port| port.parse().ok()).unwrap_or(spec.port(component)),
    });
    if let Some(any) = target.host.parse().ok().filter(IpAddr::is_unspecified) {
        target.host = loopback_for(any).to_string();
    }
    format!(
        "{}://{}{}",
        target.scheme.to_lowercase(),
        Endpoint::new(target.host, target.port),
        if is_api_server { "/readyz" } else { probed.unwrap_or(probe_paths(spec, component).2) }
    )
}

/// A component's image, and those of any containers that a patch has added.
pub fn images(pod: &Value) -> impl Iterator<Item = &str> {
    ["initContainers", "containers"]
        .iter()
        .flat_map(|list| items(&pod["spec"][list]))
        .filter_map(|container| container["image"].as_str())
}

pub fn tag(image: &str) -> Option<&str> {
    image.split('@').next()?.rsplit('/').next()?.split_once(':').map(|(_, tag)| tag)
}

/// The version of a component, if its image's tag is one.
pub fn version(pod: &Value) -> Option<Version> {
    tag(container(pod)["image"].as_str()?)?.replace('_', "+").parse().ok()
}

pub fn is_interim(pod: &Value) -> bool {
    pod["metadata"]["annotations"].get(INTERIM_ANNOTATION).is_some()
}

/// The same pod, but another to the kubelet.
pub fn interim(pod: &Value, time: SystemTime) -> Value {
    let mark = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().to_string();
    let mut interim = pod.clone();
    overlay(&mut interim, &json!({"metadata": {"annotations": {INTERIM_ANNOTATION: mark}}}));
    interim
}

/// How long a stopping server is given, if open watches would otherwise hold it for all of its grace.
pub fn time_to_drain(component: Component, pod: &Value) -> Option<Duration> {
    let delay = flag(pod, "shutdown-delay-duration")
        .and_then(|text| text.parse().ok())
        .map_or(Duration::ZERO, |GoDuration(delay)| delay);
    let ends_watches = flag(pod, arguments::SPEED_FLAGS[0].1).is_some();
    match component {
        // Its requests take milliseconds, and what it has acknowledged is on disk.
        Component::Etcd => Some(Duration::from_secs(1)),
        Component::ApiServer if !ends_watches => Some(delay + Duration::from_secs(5)),
        _ => None,
    }
}
