//! Changing a running cluster by running `init` again.

use super::{CLUSTER_HEADER, Cluster, ENDPOINT, INIT, INIT_HEADER};
use crate::support::{Host, Lab, Machine, assert_converged, changes, eventually, predicted};

const AGAIN: &str = "init --config c.yaml";
const STORED: &str = "kubectl -n kube-system get configmap kubeadm-config kubelet-config kube-proxy -o yaml
    cat /var/lib/kubelet/bootstrap/config.yaml /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env $K/manifests/*";

fn configure(host: Host, more: &str) {
    host.write("c.yaml", format!("{CLUSTER_HEADER}networking: {{podSubnet: 10.244.0.0/16}}\n{more}"));
}

fn restarts(report: &serde_json::Value) -> Vec<String> {
    changes(report).iter().filter_map(|change| change.strip_prefix("restarted ").map(str::to_owned)).collect()
}

/// A leader that could not reach the API for 10 s exits by itself, which may be just after the API is back. One that
/// has renewed its lease since then stays.
fn wait_for_leaders(host: Host) {
    let script = r#"now=$(date -u +%FT%T.%6NZ)
        for name in kube-controller-manager kube-scheduler; do
            for _ in $(seq 300); do
                lease=$(kubectl -n kube-system get lease $name -o jsonpath='{.spec.holderIdentity} {.spec.renewTime}')
                if [ -n "${lease% *}" ] && [ "${lease#* }" \> "$now" ]; then continue 2; fi
                sleep 0.2
            done
            echo "$name has no leader" >&2; exit 1
        done"#;
    host.sh(script).ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_name_is_served_with_no_request_dropped_and_a_flag_restarts_only_its_server() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.bootstrap(INIT).ok();
    cp1.wait_for_nodes(&[cp1]);
    let curl = "curl -sSf --cacert $K/pki/ca.crt";
    cp1.sh(&format!("(until [ -e stop ]; do {curl} -o /dev/null -w '%{{http_code}}\\n' https://192.0.2.10:6443/readyz || true; done >answers) >/dev/null 2>&1 &")).ok();
    assert_eq!(restarts(&predicted(&cp1, "init --apiserver-cert-extra-sans api.example.com")), [""; 0]);
    cp1.sh(&format!("{curl} --resolve api.example.com:6443:192.0.2.10 https://api.example.com:6443/readyz")).ok();
    assert_eq!(cp1.sh("touch stop; sleep 0.2; sort -u answers").ok(), "200\n");
    cp1.sh("HTTP_PROXY=http://192.0.2.1:1 bootstrap init -o 'jsonpath={.changed}' | grep -x false").ok();

    // The upload begins before the change and ends after the old server has been told to stop.
    let others = "pgrep '^(kubelet|etcd)$'";
    let before = cp1.sh(others).ok();
    configure(cp1, "apiServer: {extraArgs: [{name: audit-log-maxage, value: '2'}]}");
    let upload = format!(
        r#"(printf '{{"metadata": {{"name": "slow"'; until grep -qs being-replaced $K/manifests/kube-apiserver.yaml; do sleep 0.05; done; sleep 1; echo '}}}}') |
        {curl} --http1.1 --cert $K/pki/apiserver-kubelet-client.crt --key $K/pki/apiserver-kubelet-client.key -X POST -T - -H 'Content-Type: application/json' https://192.0.2.10:6443/api/v1/namespaces/default/configmaps"#
    );
    cp1.sh(&format!("({upload}) >uploaded 2>&1 &")).ok();
    assert_eq!(restarts(&predicted(&cp1, AGAIN)), ["kube-apiserver"]);
    cp1.sh("cat uploaded >&2; grep -q resourceVersion uploaded; kubectl get configmap slow").ok();
    assert_eq!(cp1.sh(others).ok(), before);
    assert_converged(&cp1, "init");

    cp1.sh("touch $K/manifests/*; bootstrap init -o 'jsonpath={.changed}' | grep -x false").ok();
    cp1.bootstrap("init --kubernetes-version v1.34.4 --service-cidr 10.0.0.0/16")
        .fails(1, &["`bootstrap upgrade apply`", "Services keep"]);
}

#[test]
#[ignore = "needs the lab"]
fn what_does_not_start_is_rolled_back_with_its_cause() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.bootstrap(INIT).ok();
    let before = cp1.sh(STORED).ok();
    let kubelet = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 50\n";
    let mount = "hostPath: /etc, mountPath: /a";
    let rows = [
        (
            "apiServer: {extraArgs: [{name: no-such-flag, value: '2'}]}\n".to_owned() + kubelet,
            "unknown flag: --no-such-flag",
        ),
        (
            "scheduler: {extraVolumes: [{name: a, hostPath: /nowhere, mountPath: /a, pathType: File}]}\n".to_owned()
                + kubelet,
            "its volume \"/nowhere\" does not exist",
        ),
        (format!("scheduler: {{extraVolumes: [{{name: a, {mount}}}, {{name: b, {mount}}}]}}"), "must be unique"),
        (
            format!("---\n{INIT_HEADER}nodeRegistration: {{kubeletExtraArgs: [{{name: nor-this, value: '2'}}]}}"),
            "unknown flag: --nor-this",
        ),
    ];
    for (change, cause) in rows {
        configure(cp1, &change);
        cp1.bootstrap(AGAIN).fails(1, &[cause, "The node was rolled back, and is healthy."]);
        assert_eq!(cp1.sh(STORED).ok(), before);
        wait_for_leaders(cp1);
        assert_converged(&cp1, "init");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_new_endpoint_and_new_settings_reach_every_node() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    let cluster = Cluster::of(&cp1.bootstrap(&format!("{INIT} {ENDPOINT}")).ok());
    w1.sh(&format!("kubeadm {}", cluster.worker)).ok();
    cp1.wait_for_nodes(&[cp1, w1]);
    cp1.kubectl("-n kube-system scale deployment coredns --replicas 1");
    cp1.sh("ip address add 192.0.2.100/24 dev eth0").ok();
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 50";
    let proxy = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmetricsBindAddress: 127.0.0.1:10300";
    configure(cp1, &format!("controlPlaneEndpoint: 192.0.2.100:6443\n---\n{kubelet}\n---\n{proxy}"));
    let report = predicted(&cp1, AGAIN);
    assert_eq!(restarts(&report), ["kubelet"]);
    assert!(report["warnings"].to_string().contains("run `bootstrap upgrade node` on each: w1"), "{report}");
    for place in [
        "cat $K/admin.conf",
        "kubectl -n kube-public get configmap cluster-info -o yaml",
        "kubectl -n kube-system get configmap kubeadm-config -o yaml",
        "kubectl -n kube-system get configmap kube-proxy -o yaml",
    ] {
        let text = cp1.sh(place).ok();
        assert!(text.contains("192.0.2.100:6443") && !text.contains("192.0.2.10:"), "{place}");
    }
    eventually("kube-proxy using its new settings", || {
        (w1.sh("curl -sf 127.0.0.1:10300/proxyMode").code == Some(0)).then_some(())
    });

    assert_eq!(restarts(&predicted(&w1, "upgrade node")), ["kubelet"]);
    w1.sh("grep -q 192.0.2.100:6443 $K/kubelet.conf").ok();
    assert_converged(&w1, "upgrade node");
    let capacity = "get nodes -o jsonpath={.items[*].status.capacity.pods}";
    eventually("both kubelets using their new settings", || (cp1.kubectl(capacity) == "50 50").then_some(()));
    assert!(!assert_converged(&cp1, "init")["warnings"].to_string().contains("old endpoint"));
    assert_eq!(cp1.get("-n kube-system deployment coredns")["spec"]["replicas"], 1);
}
