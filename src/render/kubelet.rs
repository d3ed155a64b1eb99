//! The kubelet's files.

use serde_json::{Value, json};

use super::arguments::Flags;
use crate::config::{Endpoint, Gate, PatchTarget, Spec, kubelet_config, overlay, yaml};
use crate::error::Result;

const FLAGS_VARIABLE: &str = "KUBELET_KUBEADM_ARGS";

/// Whether the runtime's socket goes into the configuration rather than a flag.
pub fn has_instance_config(spec: &Spec) -> bool {
    let chosen = spec.cluster().feature_gates.get(&Gate::NodeLocalCriSocket);
    chosen.copied().unwrap_or(!spec.installed.has_socket_flag)
}

pub fn instance_config(spec: &Spec) -> Value {
    json!({"containerRuntimeEndpoint": spec.cri_socket})
}

/// The cluster's kubelet configuration, adapted to this node and patched.
pub fn config(spec: &Spec) -> Result<Value> {
    let mut config = kubelet_config(spec.cluster(), &spec.config.kubelet);
    // /etc/resolv.conf then names a loopback resolver, which would send CoreDNS round in circles.
    if spec.machine.uses_systemd_resolved && config["resolvConf"].is_null() {
        config["resolvConf"] = "/run/systemd/resolve/resolv.conf".into();
    }
    let mut config = spec.patches.apply(PatchTarget::Kubelet, config)?;
    if has_instance_config(spec) {
        overlay(&mut config, &instance_config(spec));
    }
    Ok(config)
}

/// The environment file that the kubelet's unit reads.
pub fn flags_file(spec: &Spec) -> String {
    let mut flags = Flags::default();
    // After an upgrade, the next kubelet to read this is the cluster's version.
    if spec.kubelet_release().kubelet_takes_pause_flag && spec.release.kubelet_takes_pause_flag {
        flags.set("pod-infra-container-image", spec.pause_image());
    }
    if !has_instance_config(spec) {
        flags.set("container-runtime-endpoint", &spec.cri_socket);
    }
    if spec.registered_name() != spec.machine.hostname {
        flags.set("hostname-override", spec.registered_name());
    }
    // A worker may not taint its own Node afterwards.
    if let Some(taints) = spec.init().node.taints.as_ref().filter(|taints| spec.is_worker() && !taints.is_empty()) {
        flags.set("register-with-taints", taints.iter().map(ToString::to_string).collect::<Vec<_>>().join(","));
    }
    // systemd splits the variable at spaces, but not inside quotes.
    let quote = |word: &str| if word.contains(' ') { format!("'{word}'") } else { word.to_owned() };
    let words: Vec<_> = flags.with(&spec.init().node.kubelet_args).iter().map(|word| quote(word.trim_end())).collect();
    format!("{FLAGS_VARIABLE}=\"{}\"\n", words.join(" "))
}

/// The flags in an environment file, by name and value.
pub fn flags_in(file: &str) -> Vec<(&str, &str)> {
    let value = file.lines().find_map(|line| line.strip_prefix(FLAGS_VARIABLE)?.strip_prefix('=')).unwrap_or_default();
    // Every other part between single quotes is one word, spaces and all.
    let parts = value.trim().trim_matches('"').split('\'').enumerate();
    let words =
        parts.flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
    let (mut words, mut flags) = (words.peekable(), Vec::new());
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else { continue };
        let mut apart = |name, otherwise| (name, words.next_if(|next| !next.starts_with("--")).unwrap_or(otherwise));
        flags.push(match flag.split_once('=') {
            Some((name, "")) => apart(name, ""),
            Some(pair) => pair,
            None => apart(flag, "true"),
        });
    }
    flags.sort_by_key(|(name, _)| *name);
    flags
}

/// Where the kubelet with this configuration reports its health, unless that is turned off.
pub fn health_url(spec: &Spec, config: &[u8]) -> Option<String> {
    let config: Value = yaml::read(config).ok()?;
    let flag = |name| crate::config::last_value(&spec.init().node.kubelet_args, name);
    let port =
        flag("healthz-port").and_then(|port| port.parse().ok()).or(config["healthzPort"].as_u64()).unwrap_or(10248);
    let host = match flag("healthz-bind-address").or(config["healthzBindAddress"].as_str()) {
        None | Some("0.0.0.0" | "::") => "127.0.0.1",
        Some(host) => host,
    };
    u16::try_from(port)
        .ok()
        .filter(|port| *port != 0)
        .map(|port| format!("http://{}/healthz", Endpoint::new(host, port)))
}
