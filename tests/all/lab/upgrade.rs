//! From 1.33.4 to 1.34.3.

use std::collections::BTreeSet;

use super::{Cluster, INIT, VERSION};
use crate::support::{Host, Lab, Machine, assert_converged, changes, eventually, predicted};

const APPLY: &str = "upgrade apply v1.34.3 --yes";
const IMAGES: &str = "grep -h image: $K/manifests/* | sed 's/.*://' | xargs";

fn addon_images(host: Host) -> String {
    host.kubectl("-n kube-system get daemonset/kube-proxy deployment/coredns -o jsonpath={..image}")
}

#[test]
#[ignore = "needs the lab"]
fn kubeadms_node_is_adopted_rolled_back_from_a_broken_image_and_upgraded_through_kills() {
    let lab = Lab::with_kubernetes("1.33.4");
    let [cp1] = lab.up(["cp1"]);
    cp1.sh(&format!("kubeadm {INIT} {VERSION}")).ok();
    cp1.wait_for_nodes(&[cp1]);
    cp1.kubectl("create configmap precious --from-literal key=value");
    assert_eq!(
        changes(&predicted(&cp1, "init")),
        ["created /var/lib/kubelet/bootstrap/config.yaml", "updated Node cp1"]
    );

    let plan = cp1.bootstrap("upgrade plan v1.34.3 -o json").json();
    let etcd =
        serde_json::json!({"name": "etcd", "currentVersion": "3.5.21-0", "newVersion": "3.6.5-0", "nodeName": "cp1"});
    assert!(plan["availableUpgrades"][0]["components"].as_array().unwrap().contains(&etcd), "{plan}");
    assert!(cp1.bootstrap("upgrade diff v1.34.3").ok().contains("image: registry.k8s.io/kube-scheduler:v1.34.3"));
    cp1.bootstrap("upgrade apply v1.35.0 --force").fails(1, &["go to 1.34 first"]);
    cp1.bootstrap("upgrade apply v1.34.2 --yes").fails(1, &["cannot pull registry.k8s.io/kube-apiserver:v1.34.2"]);
    cp1.sh("echo n | bootstrap upgrade apply v1.34.3").fails(1, &["nothing was upgraded"]);

    let (ctr, image) = ("ctr -n k8s.io images tag --force", "registry.k8s.io/kube-scheduler:v1.34.3");
    let stored = "cat $K/manifests/* /var/lib/kubelet/bootstrap/config.yaml; kubectl -n kube-system get configmap kubeadm-config -o yaml";
    let before = cp1.sh(stored).ok();
    cp1.sh(&format!("{ctr} {image} lab.example/real:1; {ctr} lab.example/busybox:1 {image}")).ok();
    cp1.bootstrap(APPLY)
        .fails(1, &["kube-scheduler keeps exiting", "executable file not found", "was rolled back, and is healthy"]);
    assert_eq!(cp1.sh(stored).ok(), before);
    assert!(cp1.kubectl("get --raw /version").contains("v1.33.4"));
    cp1.sh(&format!("{ctr} lab.example/real:1 {image}; etcdutl snapshot status $K/tmp/etcd-before-v1.34.3.db")).ok();

    // Once while the old pod is ending, and once while the new one is starting.
    for (file, text) in [
        ("etcd", "being-replaced"),
        ("etcd", "3.6.5"),
        ("kube-apiserver", "being-replaced"),
        ("kube-apiserver", "v1.34.3"),
        ("kube-controller-manager", "being-replaced"),
        ("kube-scheduler", "v1.34.3"),
    ] {
        cp1.sh(&format!("bootstrap {APPLY} >&2 & until grep -q {text} $K/manifests/{file}.yaml; do kill -0 $!; sleep 0.02; done; kill -KILL $!")).ok();
    }
    cp1.bootstrap("init").fails(1, &["an upgrade is under way"]);
    cp1.bootstrap(APPLY).ok();
    assert_eq!(cp1.sh(IMAGES).ok(), "3.6.5-0 v1.34.3 v1.34.3 v1.34.3\n");
    assert_eq!(addon_images(cp1), "registry.k8s.io/kube-proxy:v1.34.3 registry.k8s.io/coredns/coredns:v1.12.1");
    assert_eq!(cp1.get("configmap precious")["data"]["key"], "value");
    assert_converged(&cp1, APPLY);
    assert_converged(&cp1, "init");
    lab.install(cp1, "1.34.3");
    cp1.sh("kubeadm upgrade plan v1.34.3 --ignore-preflight-errors CreateJob").ok();
}

#[test]
#[ignore = "needs the lab"]
fn three_control_planes_and_a_worker_are_upgraded_and_no_acknowledged_write_is_lost() {
    let lab = Lab::with_kubernetes("1.33.4");
    let hosts @ [cp1, cp2, cp3, w1] = lab.up(["cp1", "cp2", "cp3", "w1"]);
    let cluster = Cluster::init(cp1);
    cp2.bootstrap(&cluster.control_plane).ok();
    cp3.sh(&format!("kubeadm {}", cluster.control_plane)).ok();
    w1.bootstrap(&cluster.worker).ok();
    cp1.wait_for_nodes(&hosts);
    cp1.sh(r#"kubectl create namespace log; cp $K/pki/apiserver-kubelet-client.* .
        put() { curl -sfm 2 -o /dev/null --cacert $K/pki/ca.crt --cert apiserver-kubelet-client.crt --key apiserver-kubelet-client.key \
            -H 'Content-Type: application/json' -d "{\"metadata\": {\"name\": \"w$n-$1\"}}" https://192.0.2.$1:6443/api/v1/namespaces/log/configmaps && echo "configmap/w$n-$1"; }
        (n=0; until [ -e stop ]; do n=$((n + 1)); put 10 || put 11 || put 12 || true; sleep 0.2; done >acknowledged; touch stopped) >/dev/null 2>&1 &"#).ok();

    let expiry = "openssl x509 -noout -enddate -in $K/pki/etcd/peer.crt";
    let (old_addons, old_expiry) = (addon_images(cp1), cp1.sh(expiry).ok());
    let first = predicted(&cp1, APPLY);
    assert!(first["skipped"].to_string().contains("not at v1.34.3 yet: cp2, cp3"), "{first}");
    assert_ne!(cp1.sh(expiry).ok(), old_expiry);
    cp2.bootstrap(&cluster.control_plane).fails(1, &["an upgrade is under way"]);
    predicted(&cp2, "upgrade node");
    assert_eq!(addon_images(cp1), old_addons);
    predicted(&cp3, "upgrade node");
    assert!(addon_images(cp1).contains("kube-proxy:v1.34.3"));
    predicted(&w1, "upgrade node");

    let acknowledged = cp1.sh("touch stop; until [ -e stopped ]; do sleep 0.1; done; cat acknowledged").ok();
    let stored = cp1.kubectl("-n log get configmaps -o name");
    let stored: BTreeSet<_> = stored.lines().collect();
    assert!(acknowledged.lines().any(|name| name.ends_with("-11")), "the client never failed over");
    assert_eq!(acknowledged.lines().filter(|name| !stored.contains(name)).collect::<Vec<_>>(), [""; 0]);

    hosts.iter().for_each(|host| drop(assert_converged(host, "upgrade node")));
    for host in hosts {
        lab.install(host, "1.34.3");
        host.sh("systemctl restart kubelet").ok();
    }
    // Each new kubelet replaces its static pods, so the API server is away for a moment.
    let versions = "kubectl get nodes -o jsonpath={..kubeletVersion}";
    eventually("the new kubelets running", || (cp1.sh(versions).stdout == ["v1.34.3"; 4].join(" ")).then_some(()));
    cp1.wait_for_nodes(&hosts);
    eventually("every node being well", || {
        hosts.iter().all(|host| host.bootstrap("status").code == Some(0)).then_some(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn kubeadm_upgrades_a_node_of_ours_which_stays_converged() {
    let lab = Lab::with_kubernetes("1.33.4");
    let [cp1] = lab.up(["cp1"]);
    cp1.bootstrap(&format!("{INIT} --hardened")).ok();
    cp1.wait_for_nodes(&[cp1]);
    lab.install(cp1, "1.34.3");
    cp1.sh(&format!("kubeadm {APPLY}")).ok();
    assert_eq!(cp1.sh(IMAGES).ok(), "3.6.5-0 v1.34.3 v1.34.3 v1.34.3\n");
    cp1.sh("grep -q encryption-provider-config $K/manifests/kube-apiserver.yaml").ok();
    // The kubelet that this restarts is the new one, which replaces every static pod.
    assert_eq!(
        changes(&predicted(&cp1, "init")),
        ["restarted kubelet", "updated /var/lib/kubelet/bootstrap/config.yaml"]
    );
}
