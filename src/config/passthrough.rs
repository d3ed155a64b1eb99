//! The kubelet's and kube-proxy's own configurations: kubeadm's defaults under whatever the user set.
//!
//! The zero values are those that Go prints for unset fields. With them, the result equals kubeadm's, and
//! a configuration that kubeadm stored reads back as no settings at all.

use serde_json::{Map, Value, json};

use super::cluster::ClusterConfig;
use super::kind::Kind;
use super::layout::tidy;

fn unset_logging() -> Value {
    json!({"flushFrequency": 0, "verbosity": 0, "options": {"json": {"infoBufferSize": "0"}, "text": {"infoBufferSize": "0"}}})
}

fn kubelet_defaults(cluster: &ClusterConfig) -> Value {
    let mut defaults = json!({
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true, "cacheTTL": "0s"},
            "x509": {"clientCAFile": tidy(&cluster.certificates_dir).join("ca.crt")},
        },
        "authorization": {"mode": "Webhook", "webhook": {"cacheAuthorizedTTL": "0s", "cacheUnauthorizedTTL": "0s"}},
        "cgroupDriver": "systemd",
        "clusterDNS": [cluster.networking.service_subnet.address(10)],
        "clusterDomain": cluster.networking.dns_domain,
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "rotateCertificates": true,
        "staticPodPath": "/etc/kubernetes/manifests",
        "containerRuntimeEndpoint": "",
        "crashLoopBackOff": {},
        "memorySwap": {},
        "logging": unset_logging(),
    });
    for duration in [
        "cpuManagerReconcilePeriod",
        "evictionPressureTransitionPeriod",
        "fileCheckFrequency",
        "httpCheckFrequency",
        "imageMaximumGCAge",
        "imageMinimumGCAge",
        "nodeStatusReportFrequency",
        "nodeStatusUpdateFrequency",
        "runtimeRequestTimeout",
        "shutdownGracePeriod",
        "shutdownGracePeriodCriticalPods",
        "streamingConnectionIdleTimeout",
        "syncFrequency",
        "volumeStatsAggPeriod",
    ] {
        defaults[duration] = "0s".into();
    }
    defaults
}

fn kube_proxy_defaults(cluster: &ClusterConfig) -> Value {
    let (networking, mode) = (&cluster.networking, cluster.release().map_or("", |release| release.kube_proxy_mode));
    json!({
        "bindAddress": if networking.service_subnet.address(0).is_ipv4() { "0.0.0.0" } else { "::" },
        "clusterCIDR": networking.pod_subnet.as_ref().map(ToString::to_string).unwrap_or_default(),
        "clientConnection": {
            "kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf",
            "acceptContentTypes": "", "contentType": "", "burst": 0, "qps": 0,
        },
        "bindAddressHardFail": false, "enableProfiling": false, "configSyncPeriod": "0s",
        "detectLocalMode": "", "healthzBindAddress": "", "hostnameOverride": "", "metricsBindAddress": "", "mode": mode,
        "portRange": "", "showHiddenMetricsForVersion": "", "nodePortAddresses": null, "oomScoreAdj": null,
        "conntrack": {
            "maxPerCore": null, "min": null, "tcpBeLiberal": false, "tcpCloseWaitTimeout": null,
            "tcpEstablishedTimeout": null, "udpStreamTimeout": "0s", "udpTimeout": "0s",
        },
        "detectLocal": {"bridgeInterface": "", "interfaceNamePrefix": ""},
        "iptables": {"localhostNodePorts": null, "masqueradeAll": false, "masqueradeBit": null, "minSyncPeriod": "0s", "syncPeriod": "0s"},
        "ipvs": {
            "excludeCIDRs": null, "minSyncPeriod": "0s", "scheduler": "", "strictARP": false, "syncPeriod": "0s",
            "tcpFinTimeout": "0s", "tcpTimeout": "0s", "udpTimeout": "0s",
        },
        "nftables": {"masqueradeAll": false, "masqueradeBit": null, "minSyncPeriod": "0s", "syncPeriod": "0s"},
        "winkernel": {"enableDSR": false, "forwardHealthCheckVip": false, "networkName": "", "rootHnsEndpointName": "", "sourceVip": ""},
        "logging": unset_logging(),
    })
}

/// Lays `top` over `base`, map by map. A null in `top` leaves `base` as it is.
pub fn overlay(base: &mut Value, top: &Value) {
    match (base, top) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top.iter().filter(|(_, value)| !value.is_null()) {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top.clone(),
    }
}

/// The part of `settings` that changes something when laid over `defaults`.
fn beyond(defaults: &Value, settings: &Value) -> Value {
    match (defaults, settings) {
        (Value::Object(_), Value::Object(map)) => {
            let changed = map.iter().map(|(key, value)| (key.clone(), beyond(&defaults[key], value)));
            let changed: Map<_, _> = changed.filter(|(_, value)| !value.is_null()).collect();
            if changed.is_empty() { Value::Null } else { changed.into() }
        }
        _ if defaults == settings || (settings == "" && !defaults.is_null()) => Value::Null,
        _ => settings.clone(),
    }
}

pub(super) fn kubelet_overrides(cluster: &ClusterConfig, settings: &Value) -> Value {
    beyond(&kubelet_defaults(cluster), settings)
}

pub(super) fn kube_proxy_overrides(cluster: &ClusterConfig, settings: &Value) -> Value {
    beyond(&kube_proxy_defaults(cluster), settings)
}

/// The kubelet configuration that every node starts from.
pub fn kubelet_config(cluster: &ClusterConfig, overrides: &Value) -> Value {
    let mut config = kubelet_defaults(cluster);
    overlay(&mut config, overrides);
    with_header(Kind::Kubelet, config)
}

pub fn kube_proxy_config(cluster: &ClusterConfig, overrides: &Value) -> Value {
    let mut config = kube_proxy_defaults(cluster);
    overlay(&mut config, overrides);
    with_header(Kind::KubeProxy, config)
}

fn with_header(kind: Kind, mut config: Value) -> Value {
    overlay(&mut config, &kind.document(&()));
    config
}
