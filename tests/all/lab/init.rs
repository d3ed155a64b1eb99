//! `init` on a node.

use super::{Cluster, INIT, VERSION};
use crate::support::{Lab, Machine, assert_converged, changes, eventually, predicted};

#[test]
#[ignore = "needs the lab"]
fn init_makes_a_working_cluster_that_kubeadm_can_join_and_a_second_run_leaves_alone() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    let first = predicted(&cp1, INIT);
    cp1.wait_for_nodes(&[cp1]);
    cp1.kubectl("-n kube-system rollout status deployment/coredns --timeout 180s");
    assert!(cp1.kubectl("-n kube-system logs daemonset/kube-proxy").contains("Version info"));

    assert_eq!(assert_converged(&cp1, INIT)["join"], first["join"]);
    assert_eq!(assert_converged(&cp1, "init")["join"], first["join"]);

    w1.sh(&format!("kubeadm {}", Cluster::of(&cp1.bootstrap(INIT).ok()).worker)).ok();
    cp1.wait_for_nodes(&[cp1, w1]);
    w1.bootstrap("init").fails(1, &["part of a cluster"]);
}

#[test]
#[ignore = "needs the lab"]
fn what_was_deleted_is_put_back_and_what_the_operator_chose_stays() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.bootstrap(INIT).ok();
    cp1.sh("rm $K/pki/apiserver-kubelet-client.* $K/scheduler.conf; kubectl delete clusterrolebinding kubeadm:node-proxier").ok();
    cp1.kubectl("taint node cp1 node-role.kubernetes.io/control-plane-");
    cp1.kubectl("-n kube-system scale deployment coredns --replicas 1");
    let expected = [
        "created /etc/kubernetes/pki/apiserver-kubelet-client.crt",
        "created /etc/kubernetes/pki/apiserver-kubelet-client.key",
        "created /etc/kubernetes/scheduler.conf",
        "created ClusterRoleBinding kubeadm:node-proxier",
        "restarted kube-scheduler",
    ];
    assert_eq!(changes(&predicted(&cp1, "init")), expected);
    assert_converged(&cp1, "init");
    eventually("logs being served", || (cp1.sh("kubectl -n kube-system logs etcd-cp1").code == Some(0)).then_some(()));

    cp1.sh("echo 'maxPods: 50' >>/var/lib/kubelet/config.yaml; rm $K/pki/ca.key").ok();
    cp1.bootstrap("init").fails(1, &["ca.key is missing, and the controller manager needs it", "-maxPods: 50"]);
}

#[test]
#[ignore = "needs the lab"]
fn crashes_are_named_and_the_corrected_command_needs_no_reset() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    let configure = |kubelet: &str, api_server: &str| {
        let header = "apiVersion: kubeadm.k8s.io/v1beta4\nkind:";
        let init = format!(
            "{header} InitConfiguration\nnodeRegistration: {{kubeletExtraArgs: [{{name: {kubelet}, value: '2'}}]}}"
        );
        cp1.write("c.yaml", format!("{init}\n---\n{header} ClusterConfiguration\napiServer: {{extraArgs: [{{name: {api_server}, value: '2'}}]}}"));
        cp1.bootstrap("init --config c.yaml")
    };
    configure("no-such-flag", "v").fails(1, &["the kubelet exited with code 1", "unknown flag: --no-such-flag"]);
    configure("v", "nor-this").fails(1, &["kube-apiserver keeps exiting with code 1", "unknown flag: --nor-this"]);
    configure("v", "v").ok();
    cp1.wait_for_nodes(&[cp1]);

    // A changed flag is in effect by the time the command returns.
    configure("v", "audit-log-maxage").ok();
    assert_eq!(cp1.sh("pgrep -a kube-apiserver | grep -c audit-log-maxage=2; pgrep -c kube-apiserver").ok(), "1\n1\n");
}

#[test]
#[ignore = "needs the lab"]
fn preflight_names_every_problem_and_writes_nothing() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.sh("systemd-run -p DefaultDependencies=no busybox httpd -f -p 6443; systemctl stop containerd; sysctl -w net.ipv4.ip_forward=0").ok();
    eventually("the stranger listening", || (!cp1.sh("ss -Hltn sport 6443").ok().is_empty()).then_some(()));
    let forwarding = "FileContent--proc-sys-net-ipv4-ip_forward";
    cp1.bootstrap(INIT).fails(1, &["[ERROR Port-6443]", "[ERROR CRI]", &format!("[ERROR {forwarding}]")]);

    cp1.sh("systemctl start containerd").ok();
    let words = format!("{INIT} --ignore-preflight-errors port-6443,{forwarding} --image-repository 127.0.0.1:1");
    cp1.bootstrap(&words)
        .fails(1, &["warning: Port-6443", "7 problems", "[ERROR ImagePull]: cannot pull 127.0.0.1:1/etcd:"]);
    cp1.sh("test ! -e $K -a ! -e /var/lib/kubelet").ok();
}

#[test]
#[ignore = "needs the lab"]
fn images_are_pulled_from_a_registry() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    // A read-only registry is a folder of manifests and blobs; here every name stands for the pause image.
    cp1.sh(r#"ctr -n k8s.io images export --skip-manifest-json pause.tar registry.k8s.io/pause:3.10; mkdir oci; tar xf pause.tar -C oci
        manifest=$(grep -o 'sha256:[0-9a-f]*' oci/index.json | head -1)
        for image in kube-apiserver:v1.34.3 kube-controller-manager:v1.34.3 kube-scheduler:v1.34.3 kube-proxy:v1.34.3 coredns:v1.12.1 pause:3.10.1 etcd:3.6.5-0; do
            folder=www/v2/${image%:*}; mkdir -p $folder/manifests $folder/blobs
            for blob in oci/blobs/sha256/*; do ln $blob $folder/blobs/sha256:${blob##*/}; done
            for name in ${image#*:} $manifest; do ln $folder/blobs/$manifest $folder/manifests/$name; done
        done
        type=$(grep -o '"mediaType":"[^"]*manifest[^"]*"' oci/index.json | head -1 | cut -d'"' -f4)
        printf '.3:%s\n.1:%s\n.5-0:%s\n' $type $type $type >httpd.conf
        systemd-run -p DefaultDependencies=no busybox httpd -f -p 127.0.0.1:5000 -h $PWD/www -c $PWD/httpd.conf"#).ok();
    let words = "init phase preflight --image-repository 127.0.0.1:5000";
    let pulled = changes(&predicted(&cp1, words));
    assert_eq!((pulled.len(), pulled[0].as_str()), (7, "pulled 127.0.0.1:5000/coredns:v1.12.1"));
    assert_converged(&cp1, words);

    cp1.sh("ctr -n k8s.io images remove 127.0.0.1:5000/etcd:3.6.5-0").ok();
    let report = predicted(&cp1, "config images pull --image-repository 127.0.0.1:5000");
    assert_eq!(changes(&report), ["pulled 127.0.0.1:5000/etcd:3.6.5-0"]);
}

#[test]
#[ignore = "needs the lab"]
fn with_rootfs_everything_happens_under_that_root() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    let script =
        "mkdir root; bootstrap --rootfs root init phase certs ca >&2; test ! -e $K; find root/etc -type f | sort";
    assert_eq!(cp1.sh(script).ok(), "root/etc/kubernetes/pki/ca.crt\nroot/etc/kubernetes/pki/ca.key\n");
}

#[test]
#[ignore = "needs the lab"]
fn a_bare_init_on_a_node_that_kubeadm_made_keeps_its_settings_and_processes() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    let original = cp1.sh(&format!("kubeadm {INIT} {VERSION} --node-name first --service-cidr 10.112.0.0/16 --apiserver-cert-extra-sans api.example.com")).ok();
    eventually("the token being signed for", || {
        cp1.kubectl("-n kube-public get cm cluster-info -o yaml").contains("jws-").then_some(())
    });
    let report = predicted(&cp1, "init");
    assert_eq!(changes(&report), ["created /var/lib/kubelet/bootstrap/config.yaml", "updated Node first"]);
    assert!(original.contains(report["join"]["token"].as_str().unwrap()));
    assert_converged(&cp1, "init");
}

#[test]
#[ignore = "needs the lab"]
fn kubernetes_1_33_comes_up_and_its_own_kubeadm_joins() {
    let lab = Lab::with_kubernetes("1.33.4");
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    let cluster = Cluster::of(&cp1.bootstrap(INIT).ok());
    assert_eq!(cp1.sh("kubectl version -o json").json()["serverVersion"]["minor"], "33");
    w1.sh(&format!("kubeadm {}", cluster.worker)).ok();
    cp1.wait_for_nodes(&[cp1, w1]);
}
