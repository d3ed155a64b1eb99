//! The CoreDNS add-on.

use serde_json::{Value, json};

use super::{SYSTEM, config_map, items, pod, rbac, service_account};
use crate::config::{CONTROL_PLANE_ROLE, PatchTarget, Spec};
use crate::error::Result;

pub const NAME: &str = "coredns";

pub fn corefile(spec: &Spec) -> Value {
    let domain = &spec.cluster().networking.dns_domain;
    let text = format!(
        ".:53 {{
    errors
    health {{
       lameduck 5s
    }}
    ready
    kubernetes {domain} in-addr.arpa ip6.arpa {{
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
       ttl 30
    }}
    prometheus :9153
    forward . /etc/resolv.conf {{
       max_concurrent 1000
    }}
    cache 30 {{
       disable success {domain}
       disable denial {domain}
    }}
    loop
    reload
    loadbalance
}}
"
    );
    config_map(SYSTEM, NAME, json!({"Corefile": text}))
}

const SERVED: [(&str, u16, &str); 3] = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];

/// Everything but the Corefile and the Deployment.
pub fn support(spec: &Spec) -> Vec<Value> {
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    let ports = SERVED
        .map(|(name, port, protocol)| json!({"name": name, "port": port, "targetPort": port, "protocol": protocol}));
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": "kube-dns",
            "namespace": SYSTEM,
            "labels": {"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"},
            "annotations": {"prometheus.io/port": "9153", "prometheus.io/scrape": "true"},
        },
        "spec": {"clusterIP": spec.cluster().networking.service_subnet.address(10), "ports": ports, "selector": {"k8s-app": "kube-dns"}},
    });
    vec![
        rbac::cluster_role("system:coredns", rules),
        rbac::cluster_binding("system:coredns", "system:coredns", rbac::service_account(NAME)),
        service_account(NAME),
        service,
    ]
}

/// The Deployment, with the size that the operator or an autoscaler gave the `live` one.
pub fn deployment(spec: &Spec, live: Option<&Value>) -> Result<Value> {
    let labels = json!({"k8s-app": "kube-dns"});
    let probed = [("liveness-probe", 8080, "TCP"), ("readiness-probe", 8181, "TCP")];
    let port = |(name, port, protocol)| json!({"name": name, "containerPort": port, "protocol": protocol});
    let ports: Vec<_> = SERVED.into_iter().chain(probed).map(port).collect();
    let replicas = live.map_or(json!(2), |live| live["spec"]["replicas"].clone());
    let resources = live.map_or_else(
        || json!({"limits": {"memory": "170Mi"}, "requests": {"cpu": "100m", "memory": "70Mi"}}),
        |live| pod::container_of_workload(live)["resources"].clone(),
    );
    let spread = json!({
        "weight": 100,
        "podAffinityTerm": {
            "labelSelector": {"matchExpressions": [{"key": "k8s-app", "operator": "In", "values": ["kube-dns"]}]},
            "topologyKey": "kubernetes.io/hostname",
        },
    });
    let mut container = json!({
        "name": NAME,
        "image": spec.coredns_image(),
        "imagePullPolicy": "IfNotPresent",
        "args": ["-conf", "/etc/coredns/Corefile"],
        "ports": ports,
        "resources": resources,
        "livenessProbe": {
            "httpGet": {"path": "/health", "port": "liveness-probe", "scheme": "HTTP"},
            "initialDelaySeconds": 60, "timeoutSeconds": 5, "successThreshold": 1, "failureThreshold": 5,
        },
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "readiness-probe", "scheme": "HTTP"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [{"name": "config-volume", "mountPath": "/etc/coredns", "readOnly": true}],
    });
    // kubeadm named these ports in 1.34. The spelling alone is no reason to replace the pods.
    let present = live.map_or(&Value::Null, pod::container_of_workload);
    if present["image"] == container["image"] && present["livenessProbe"]["httpGet"]["port"].is_number() {
        container["ports"] = json!(SERVED.map(port));
        for (probe, (_, number, _)) in ["livenessProbe", "readinessProbe"].into_iter().zip(probed) {
            container[probe]["httpGet"]["port"] = number.into();
        }
    }
    // Further files that the Corefile names are listed there.
    let volumes = live.map_or(&[][..], |live| items(&live["spec"]["template"]["spec"]["volumes"]));
    let files = volumes
        .iter()
        .find(|volume| volume["configMap"]["name"] == NAME)
        .map(|volume| volume["configMap"]["items"].clone());
    let files = files.filter(Value::is_array).unwrap_or(json!([{"key": "Corefile", "path": "Corefile"}]));
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": NAME, "namespace": SYSTEM, "labels": labels},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}},
            "template": {
                "metadata": {"labels": labels},
                "spec": {
                    "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [spread]}},
                    "containers": [container],
                    "dnsPolicy": "Default",
                    "nodeSelector": {"kubernetes.io/os": "linux"},
                    "priorityClassName": "system-cluster-critical",
                    "serviceAccountName": NAME,
                    "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}, {"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"}],
                    "volumes": [{"name": "config-volume", "configMap": {"name": NAME, "items": files}}],
                },
            },
        },
    });
    super::placed(spec, PatchTarget::CoreDns, &deployment, live)
}
