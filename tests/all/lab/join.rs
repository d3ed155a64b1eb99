//! Growing a cluster.

use serde_json::Value;

use super::{Cluster, ENDPOINT, INIT, VERSION, members};
use crate::support::{Lab, Machine, assert_converged, changes, eventually, predicted};

#[test]
#[ignore = "needs the lab"]
fn three_control_planes_outlive_the_first_and_a_new_host_replaces_it() {
    let lab = Lab::new();
    let [cp1, cp2, cp3, w1] = lab.up(["cp1", "cp2", "cp3", "w1"]);
    cp1.sh("ip addr add 192.0.2.100/32 dev eth0").ok();
    let cluster =
        Cluster::of(&cp1.bootstrap(&format!("{INIT} --control-plane-endpoint 192.0.2.100 --upload-certs")).ok());
    predicted(&cp2, &cluster.control_plane);
    cp3.bootstrap(&cluster.control_plane).ok();
    predicted(&w1, &cluster.worker);
    cp1.wait_for_nodes(&[cp1, cp2, cp3, w1]);
    assert_eq!(members(cp1), ["cp1 voter", "cp2 voter", "cp3 voter"]);
    assert_converged(&cp2, &cluster.control_plane);
    assert_converged(&w1, &cluster.worker);
    cp1.bootstrap("etcd remove-member cp3").fails(1, &["cp3 is healthy"]);

    lab.power_off(cp1);
    cp2.sh("ip addr add 192.0.2.100/32 dev eth0").ok();
    for host in [cp3, w1] {
        host.sh("ip neigh flush all").ok();
    }
    for (host, address) in [(cp2, "192.0.2.11"), (cp3, "192.0.2.12")] {
        let write = format!(
            "kubectl --server https://{address}:6443 --request-timeout 3s create configmap from-{} --dry-run=client -o yaml | kubectl --server https://{address}:6443 --request-timeout 3s apply -f -",
            host.name
        );
        eventually("a write going through", || (host.sh(&write).code == Some(0)).then_some(()));
    }
    cp2.bootstrap("etcd remove-member cp3 --force").fails(1, &["would lose its quorum"]);
    assert_eq!(changes(&cp2.bootstrap("etcd remove-member cp1 --dry-run -o json").json()), ["deleted etcd member cp1"]);
    assert_eq!(members(cp2), ["cp1 voter down", "cp2 voter", "cp3 voter"]);
    cp2.bootstrap("etcd remove-member cp1").ok();
    assert_eq!(cp2.bootstrap("etcd remove-member cp1 -o json").json()["changed"], false);
    cp2.kubectl("delete node cp1");

    let [cp4] = lab.up(["cp4"]);
    let key = cp2.bootstrap("init phase upload-certs --upload-certs").ok().lines().last().unwrap().to_owned();
    cp4.sh(&cp2.bootstrap(&format!("token create --print-join-command --certificate-key {key}")).ok()).ok();
    assert_eq!(members(cp4), ["cp2 voter", "cp3 voter", "cp4 voter"]);
    cp4.kubectl("--server https://192.0.2.13:6443 get configmap from-cp2 from-cp3");
}

fn mixed(founder: &str, joiner: &str) {
    let lab = Lab::new();
    let [cp1, cp2, w1] = lab.up(["cp1", "cp2", "w1"]);
    let cluster = Cluster::of(&cp1.sh(&format!("{founder} {INIT} {VERSION} {ENDPOINT} --upload-certs")).ok());
    w1.sh(&format!("{joiner} {}", cluster.worker)).ok();
    cp2.sh(&format!("{joiner} {}", cluster.control_plane)).ok();
    cp1.wait_for_nodes(&[cp1, cp2, w1]);
    assert_eq!(members(cp1), ["cp1 voter", "cp2 voter"]);

    // Each node is reset by the tool that did not set it up.
    eventually("cp2's mirror pod", || {
        (cp1.sh("kubectl -n kube-system get pod etcd-cp2 kube-apiserver-cp2").code == Some(0)).then_some(())
    });
    for host in [w1, cp2] {
        host.sh(&format!("{founder} reset --force")).ok();
    }
    eventually("cp1 being the only member", || (members(cp1) == ["cp1 voter"]).then_some(()));
    cp1.sh(&format!("{joiner} reset --force")).ok();
    for host in [cp1, cp2, w1] {
        let left =
            "find $K /var/lib/kubelet /var/lib/etcd -type f 2>/dev/null || true; pgrep -l '^(kube|etcd)' || true";
        assert_eq!(host.sh(left).ok(), "", "{}", host.name);
    }
}

#[test]
#[ignore = "needs the lab"]
fn bootstrap_joins_kubeadms_cluster_and_each_resets_the_others_nodes() {
    mixed("kubeadm", "bootstrap");
}

#[test]
#[ignore = "needs the lab"]
fn kubeadm_joins_bootstraps_cluster_and_each_resets_the_others_nodes() {
    mixed("bootstrap", "kubeadm");
}

#[test]
#[ignore = "needs the lab"]
fn a_join_killed_after_any_step_finishes_when_run_again() {
    let lab = Lab::new();
    let [cp1, cp2, w1] = lab.up(["cp1", "cp2", "w1"]);
    let cluster = Cluster::init(cp1);
    for step in [
        "ca.key",
        "apiserver.crt",
        "Started kubelet",
        "as a learner",
        "manifests/etcd.yaml",
        "promoted",
        "kube-scheduler.yaml",
        "renews its own",
    ] {
        cp2.kill_after(&cluster.control_plane, step);
    }
    cp2.bootstrap(&cluster.control_plane).ok();
    for step in ["bootstrap-kubelet.conf", "Started kubelet"] {
        w1.kill_after(&cluster.worker, step);
    }
    w1.bootstrap(&cluster.worker).ok();
    cp1.wait_for_nodes(&[cp1, cp2, w1]);
    assert_eq!(members(cp1), ["cp1 voter", "cp2 voter"]);

    // A member needs neither its token nor the uploaded certificates any more.
    cp1.kubectl("-n kube-system delete secrets --all");
    eventually("the signature being withdrawn", || {
        (!cp1.kubectl("-n kube-public get cm cluster-info -o yaml").contains("jws-")).then_some(())
    });
    assert_converged(&cp2, &cluster.control_plane);
    assert_converged(&w1, &cluster.worker);
    w1.sh("test ! -e $K/bootstrap-kubelet.conf").ok();

    cp1.kubectl("delete node w1");
    assert_eq!(changes(&w1.bootstrap(&format!("{} -o json", cluster.worker)).json()), ["restarted kubelet"]);
    cp1.kubectl("get node w1");
}

#[test]
#[ignore = "needs the lab"]
fn another_cluster_or_a_live_nodes_name_is_refused() {
    let lab = Lab::new();
    let [cp1, cp2, w1, w2] = lab.up(["cp1", "cp2", "w1", "w2"]);
    let (ours, other) = (Cluster::init(cp1), Cluster::of(&cp2.bootstrap(INIT).ok()));
    w1.bootstrap(&ours.worker).ok();
    cp1.wait_for_nodes(&[cp1, w1]);
    w1.bootstrap(&other.worker).fails(1, &["belongs to a different cluster"]);
    cp2.bootstrap(&ours.control_plane).fails(1, &["belongs to a different cluster"]);
    w1.bootstrap(&format!("{} --node-name renamed", ours.worker)).fails(1, &["name cannot change from w1 to renamed"]);
    w2.bootstrap(&format!("{} --node-name w1", ours.worker)).fails(1, &["already has a Ready node named w1"]);
    w2.bootstrap(&format!("{} --control-plane", other.worker)).fails(1, &["no controlPlaneEndpoint"]);
    assert_eq!(w2.sh(&w2.survey()).ok(), "");
    assert_converged(&w1, &ours.worker);

    // The same machine may take its name again at once.
    w1.sh(&format!("bootstrap reset --force; bootstrap {}", ours.worker)).ok();
}

#[test]
#[ignore = "needs the lab"]
fn two_control_planes_join_together() {
    let lab = Lab::new();
    let [cp1, cp2, cp3] = lab.up(["cp1", "cp2", "cp3"]);
    let cluster = Cluster::init(cp1);
    // One has the shared keys copied by hand.
    cp3.write("keys", cp1.sh("cd $K/pki; tar c ca.* sa.* front-proxy-ca.* etcd/ca.* | base64").ok());
    cp3.sh("mkdir -p $K/pki; base64 -d keys | tar x -C $K/pki").ok();
    std::thread::scope(|scope| {
        scope.spawn(|| cp2.bootstrap(&cluster.control_plane).ok());
        scope.spawn(|| cp3.bootstrap(&format!("{} --control-plane", cluster.worker)).ok());
    });
    cp1.wait_for_nodes(&[cp1, cp2, cp3]);
    assert_eq!(members(cp1), ["cp1 voter", "cp2 voter", "cp3 voter"]);
}

#[test]
#[ignore = "needs the lab"]
fn five_workers_join_together_each_in_another_way() {
    let lab = Lab::new();
    let hosts = lab.up(["cp1", "w1", "w2", "w3", "w4", "w5"]);
    let [cp1, w1, w2, w3, w4, w5] = hosts;
    let cluster = Cluster::init(cp1);
    let (token, public) =
        (&cluster.token, cp1.kubectl("-n kube-public get cm cluster-info -o jsonpath={.data.kubeconfig}"));
    w3.write("cluster.conf", &public);
    w4.write("cluster.conf", &public);
    w4.sh("openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=ca
        openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=web -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false
        systemd-run -p DefaultDependencies=no -d openssl s_server -WWW -accept 127.0.0.1:8443 -cert crt -key key")
        .ok();
    let by_url = format!("bootstrap join --discovery-file https://127.0.0.1:8443/cluster.conf --token {token}");
    w4.sh(&by_url).fails(1, &["invalid peer certificate"]);
    let discovery = format!(
        "{{bootstrapToken: {{apiServerEndpoint: '192.0.2.10:6443', token: {token}, unsafeSkipCAVerification: true}}}}"
    );
    let registration = "{taints: [{key: a, value: b, effect: NoSchedule}], kubeletExtraArgs: {node-labels: zone=z}}";
    w5.write("join.yaml", format!("apiVersion: kubeadm.k8s.io/v1beta3\nkind: JoinConfiguration\ndiscovery: {discovery}\nnodeRegistration: {registration}\n"));
    let joins = [
        (w1, format!("bootstrap {}", cluster.worker)),
        (
            w2,
            format!(
                "for phase in preflight kubelet-start kubelet-wait-bootstrap; do bootstrap join phase $phase {}; done",
                &cluster.worker[5..]
            ),
        ),
        (w3, format!("bootstrap join --discovery-file cluster.conf --tls-bootstrap-token {token}")),
        (w4, format!("SSL_CERT_FILE=ca.crt {by_url}")),
        (w5, "bootstrap join --config join.yaml".to_owned()),
    ];
    std::thread::scope(|scope| joins.iter().for_each(|(host, script)| drop(scope.spawn(|| host.sh(script).ok()))));
    cp1.wait_for_nodes(&hosts);
    let node: Value = cp1.get("node w5");
    assert_eq!(node["metadata"]["labels"]["zone"], "z");
    assert!(
        node["spec"]["taints"]
            .as_array()
            .unwrap()
            .contains(&serde_json::json!({"key": "a", "value": "b", "effect": "NoSchedule"}))
    );
}

#[test]
#[ignore = "needs the lab"]
fn each_mistake_gets_its_own_message_and_leaves_nothing_behind() {
    let lab = Lab::new();
    let [cp1, cp2] = lab.up(["cp1", "cp2"]);
    let cluster = Cluster::init(cp1);
    let expired = cp1.bootstrap("token create --ttl 2s").ok();
    eventually("the token expiring", || {
        (!cp1.kubectl("-n kube-public get cm cluster-info -o yaml").contains(&expired[..6])).then_some(())
    });
    let zeros = "0".repeat(64);
    let mistakes = [
        (cluster.hash.as_str(), format!("sha256:{zeros}"), "PinMismatch", "which was not given"),
        (&cluster.token[7..], zeros[..16].to_owned(), "TokenRefused", "secret is wrong"),
        (&cluster.token, expired.trim().to_owned(), "TokenRefused", "mistyped, expired or deleted"),
        (&cluster.key, zeros.clone(), "CertificateKeyRefused", "does not open"),
        ("192.0.2.10", "192.0.2.99".to_owned(), "EndpointUnreachable", "cannot be reached"),
        ("192.0.2.10", "nowhere.example".to_owned(), "EndpointUnreachable", "cannot be reached"),
        (
            "--discovery-token-ca-cert-hash",
            "--ignore-preflight-errors".to_owned(),
            "InvalidConfig",
            "--discovery-token-unsafe-skip-ca-verification",
        ),
    ];
    for (right, wrong, code, saying) in mistakes {
        // A join that sat out its timeouts would be killed, and print nothing.
        let run = cp2
            .sh(&format!("timeout -s KILL 30 bootstrap {} -o json", cluster.control_plane.replace(right, &wrong)))
            .fails(1, &[]);
        let error = &serde_json::from_str::<Value>(&run.stdout).unwrap()["error"];
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(saying), "{wrong}: {error}");
        assert_eq!(cp2.sh(&cp2.survey()).ok(), "", "{wrong}");
    }
    cp2.bootstrap(&cluster.control_plane).ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_join_that_starts_before_init_waits_for_it_and_says_why() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    let token = "--token abcdef.0123456789abcdef";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            w1.sh(&format!(
                "bootstrap join 192.0.2.10:6443 {token} --discovery-token-unsafe-skip-ca-verification 2>said"
            ))
            .ok()
        });
        eventually("the reason for waiting", || {
            w1.sh("cat said").stdout.contains("no API server yet; it may be starting").then_some(())
        });
        cp1.bootstrap(&format!("{INIT} {token}")).ok();
    });
    cp1.wait_for_nodes(&[cp1, w1]);
}
