//! Clusters that are not the default one.

use super::{CLUSTER_HEADER, Cluster, ENDPOINT, INIT, INIT_HEADER, JOIN_HEADER, members};
use crate::support::{Host, Lab, Machine, assert_converged, eventually};

fn serves_logs(host: Host, pod: &str) {
    eventually("logs being served", || {
        (host.sh(&format!("kubectl -n kube-system logs {pod}")).code == Some(0)).then_some(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn an_ipv6_only_cluster_has_two_control_planes() {
    let lab = Lab::new();
    let [cp1, cp2] = lab.up(["cp1", "cp2"]);
    for host in [cp1, cp2] {
        host.sh("ip -4 addr flush dev eth0; sed -i /^192/d /etc/hosts").ok();
    }
    let words = "init --service-cidr 2001:db8:96::/112 --pod-network-cidr 2001:db8:244::/56 --control-plane-endpoint 2001:db8::10 --upload-certs";
    let cluster = Cluster::of(&cp1.bootstrap(words).ok());
    cp2.sh(&format!("set -f; bootstrap {}", cluster.control_plane)).ok();
    cp1.wait_for_nodes(&[cp1, cp2]);
    assert_eq!(members(cp2), ["cp1 voter", "cp2 voter"]);
    assert_eq!(cp1.get("-n kube-system service kube-dns")["spec"]["clusterIP"], "2001:db8:96::a");
    serves_logs(cp1, "etcd-cp2");
    cp2.bootstrap("reset --force").ok();
    assert_eq!(members(cp1), ["cp1 voter"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_dual_stack_cluster_gives_out_both_families() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.bootstrap(
        "init --service-cidr 10.96.0.0/16,2001:db8:96::/112 --pod-network-cidr 10.244.0.0/16,2001:db8:244::/56",
    )
    .ok();
    cp1.wait_for_nodes(&[cp1]);
    let service = r#"{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "both"}, "spec": {"ipFamilyPolicy": "RequireDualStack", "ports": [{"port": 1}]}}"#;
    cp1.sh(&format!("echo '{service}' | kubectl create -f -")).ok();
    assert_eq!(cp1.get("node cp1")["spec"]["podCIDRs"], serde_json::json!(["10.244.0.0/24", "2001:db8:244::/64"]));
    assert_converged(&cp1, "init");
}

#[test]
#[ignore = "needs the lab"]
fn a_cluster_on_external_etcd_checks_every_endpoint_and_shares_its_certificates() {
    let lab = Lab::new();
    let [cp1, cp2, w1] = lab.up(["cp1", "cp2", "w1"]);
    w1.sh("for name in etcd-ca etcd-server apiserver-etcd-client; do bootstrap init phase certs $name; done; cd $K/pki/etcd
        for port in 2379 3379; do
            systemd-run -p DefaultDependencies=no -d $(dirname $(readlink $(command -v etcdctl)))/etcd --data-dir /var/lib/e$port \
                --listen-client-urls https://0.0.0.0:$port --advertise-client-urls https://192.0.2.21:$port --initial-cluster-token $port \
                --listen-peer-urls http://127.0.0.1:1$port --cert-file server.crt --key-file server.key --trusted-ca-file ca.crt --client-cert-auth
        done").ok();
    let init = |endpoints: &str| {
        let files = "caFile: /etc/etcd/etcd/ca.crt, certFile: /etc/etcd/apiserver-etcd-client.crt, keyFile: /etc/etcd/apiserver-etcd-client.key";
        cp1.write("c.yaml", format!("{CLUSTER_HEADER}etcd: {{external: {{endpoints: [{endpoints}], {files}}}}}"));
        cp1.bootstrap(&format!("init --config c.yaml {ENDPOINT} --upload-certs"))
    };
    init("'https://192.0.2.21:2379'").fails(1, &["[ERROR ExternalEtcdClientCertificates]: /etc/etcd/etcd/ca.crt"]);
    cp1.write("keys", w1.sh("cd $K/pki; tar c etcd/ca.crt apiserver-etcd-client.* | base64").ok());
    cp1.sh("mkdir /etc/etcd; base64 -d keys | tar x -C /etc/etcd").ok();
    init("'https://192.0.2.21:2379', 'https://192.0.2.21:3379', 'https://192.0.2.21:9'")
        .fails(1, &["members of different etcd clusters", "etcd at https://192.0.2.21:9: "]);

    let cluster = Cluster::of(&init("'https://192.0.2.21:2379'").ok());
    cp2.bootstrap(&cluster.control_plane).ok();
    cp1.wait_for_nodes(&[cp1, cp2]);
    assert_converged(&cp2, &cluster.control_plane);
    cp2.sh("test ! -e $K/manifests/etcd.yaml; bootstrap reset --force").ok();
    cp1.kubectl("create configmap still-here");
}

#[test]
#[ignore = "needs the lab"]
fn a_cluster_runs_on_an_external_ca_that_signed_our_requests_with_openssl() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.sh("bootstrap certs generate-csr; cd $K/pki
        for ca in ca front-proxy-ca etcd/ca; do openssl req -x509 -newkey rsa:2048 -nodes -keyout ~/${ca%/*}.key -out $ca.crt -subj /DC=a/DC=b/CN=${ca%/*}; done").ok();
    assert_converged(&cp1, "certs generate-csr");
    cp1.bootstrap(INIT).fails(1, &["12 problems", "pki/etcd/peer.crt: it is missing", "scheduler.conf: "]);
    // The kubeconfigs' are signed without extensions, which OpenSSL 3.0 makes X.509 v1.
    cp1.sh(r#"cd $K/pki; sign() { openssl x509 -req -in $2.csr -CA $1.crt -CAkey ~/${1%/*}.key -days 9 $3; }
        leaf() { ca=$1; shift; for name; do sign $ca $name '-copy_extensions copy' >$name.crt; done; }
        leaf ca apiserver apiserver-kubelet-client; leaf front-proxy-ca front-proxy-client
        leaf etcd/ca etcd/server etcd/peer etcd/healthcheck-client apiserver-etcd-client
        for file in $K/*.conf; do
            sign ca $file >~/signed; user=$(kubectl --kubeconfig $file config view -o jsonpath={.users[0].name})
            kubectl --kubeconfig $file config set-credentials $user --client-certificate ~/signed --embed-certs
        done"#)
        .ok();
    cp1.bootstrap(INIT).ok();
    cp1.wait_for_nodes(&[cp1]);
    serves_logs(cp1, "etcd-cp1");
    assert_converged(&cp1, INIT);
    assert_eq!(cp1.sh("find $K -name '*ca.key'").ok(), "");
}

#[test]
#[ignore = "needs the lab"]
fn an_endpoint_may_appear_only_once_admin_conf_has_its_rights() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    // kube-vip takes its lease through the node's own server with admin.conf, and only then the address.
    let vip = "until kubectl --server https://192.0.2.10:6443 -n kube-system create configmap lease; do sleep 0.5; done; ip addr add 192.0.2.100/32 dev eth0";
    std::thread::scope(|scope| {
        scope.spawn(|| cp1.sh(vip).ok());
        let cluster = Cluster::of(&cp1.bootstrap(&format!("{INIT} --control-plane-endpoint 192.0.2.100")).ok());
        w1.bootstrap(&cluster.worker).ok();
    });
    cp1.wait_for_nodes(&[cp1, w1]);
}

#[test]
#[ignore = "needs the lab"]
fn a_proxy_is_passed_on_unless_it_would_swallow_the_clusters_own_traffic() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    let proxied = |exempt: &str, words: &str| {
        format!("HTTPS_PROXY=http://me:hunter2@127.0.0.1:1 NO_PROXY={exempt} bootstrap {words}")
    };
    cp1.sh(&proxied("localhost", INIT)).fails(
        1,
        &["[ERROR HTTPProxy]", "add 192.0.2.10 to NO_PROXY", "HTTPProxyCIDR: the API server would reach 10.96.0.0/12"],
    );
    let exempt = "192.0.2.0/24,10.0.0.0/8,";
    assert!(!cp1.sh(&proxied(exempt, &format!("{INIT} --dry-run"))).ok().contains("hunter2"));
    let cluster = Cluster::of(&cp1.sh(&proxied(exempt, INIT)).ok());
    w1.sh(&proxied(exempt, &cluster.worker)).ok();
    cp1.wait_for_nodes(&[cp1, w1]);
    cp1.sh("grep -q hunter2 $K/manifests/kube-apiserver.yaml").ok();
    assert_converged(&cp1, "init");
}

#[test]
#[ignore = "needs the lab"]
fn a_runtime_or_subnets_that_cannot_work_are_refused() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.write("c.yaml", format!("{INIT_HEADER}---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: cgroupfs"));
    cp1.bootstrap("init --config c.yaml --pod-network-cidr 10.96.0.0/16")
        .fails(1, &["[ERROR CgroupDriver]", "[ERROR SubnetOverlap]"]);
    cp1.sh("sed -i 's|registry.k8s.io/pause|127.0.0.1:1/pause|' /etc/containerd/config.toml; systemctl restart containerd; mkdir -p /var/lib/etcd/member").ok();
    cp1.bootstrap("init phase preflight").fails(1, &["[ERROR DirAvailable--var-lib-etcd]"]);
    cp1.bootstrap("init phase preflight --ignore-preflight-errors DirAvailable--var-lib-etcd")
        .fails(1, &["[ERROR SandboxImage]", "127.0.0.1:1/pause:3.10.1"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_newer_node_joins_an_older_cluster() {
    let lab = Lab::with_kubernetes("1.33.4");
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    lab.install(w1, "1.34.3");
    let Cluster { token, hash, .. } = Cluster::of(&cp1.bootstrap(INIT).ok());
    w1.write("c.yaml", format!("{JOIN_HEADER}discovery: {{bootstrapToken: {{apiServerEndpoint: '192.0.2.10:6443', token: {token}, caCertHashes: ['{hash}']}}}}"));
    w1.bootstrap("join --config c.yaml").fails(0, &["the kubelet is v1.34.3, newer than"]);
    cp1.wait_for_nodes(&[cp1, w1]);
}
