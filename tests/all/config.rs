//! The `config` commands, and what is written for versions that the lab cannot run.

use serde_json::json;

use crate::support::{Machine, Sandbox, project};

const CLUSTER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";

#[test]
fn migrating_keeps_every_setting_and_is_then_finished() {
    let scratch = Sandbox::new();
    let old = project("testdata/configs/valid/kind-v1beta3-ipv6-metadata-fields.yaml");
    scratch.sh(&format!("bootstrap config migrate --old-config {} --new-config new; bootstrap config migrate --old-config new | cmp - new", old.display())).ok();
    let documents = scratch.bootstrap("config migrate --old-config new -o json").json()["items"].take();
    assert_eq!(documents[0]["bootstrapTokens"][0]["token"], "abcdef.0123456789abcdef");
    assert_eq!(documents[1]["scheduler"]["extraArgs"], json!([{"name": "bind-address", "value": "::1"}]));
    assert_eq!(
        (&documents[2]["apiVersion"], &documents[4]["conntrack"]),
        (&json!("kubeadm.k8s.io/v1beta4"), &json!({"maxPerCore": 0}))
    );
}

#[test]
fn validation_covers_every_document() {
    let scratch = Sandbox::new();
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPod: 1\nport: http\npodSubnet: x\nfromTheFuture: 1";
    scratch.write("c", format!("{kubelet}\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\nnode: {{etcdUpgrade: perhaps}}"));
    let saying = [
        "c:3: maxPod: unknown field; did you mean `maxPods`?",
        "c:4: port: \"http\" is not a number",
        "c:5: podSubnet: this field belongs in ClusterConfiguration",
        "c:10: node.etcdUpgrade: ",
    ];
    assert!(!scratch.bootstrap("config validate --config c").fails(1, &saying).stderr.contains("fromTheFuture"));
}

#[test]
fn a_file_is_checked_against_a_running_cluster() {
    let sandbox = Sandbox::new();
    sandbox.bootstrap("init --image-repository r.example.com").ok();
    assert!(
        sandbox
            .bootstrap("config --kubeconfig $K/admin.conf images list")
            .ok()
            .starts_with("r.example.com/kube-apiserver:")
    );
    sandbox.write("c", format!("{CLUSTER}networking: {{dnsDomain: other}}"));
    sandbox.bootstrap("config validate --config c --kubeconfig $K/admin.conf").fails(1, &["dnsDomain cannot change"]);
}

#[test]
fn input_past_the_limits_is_refused_under_a_memory_cap() {
    let scratch = Sandbox::new();
    let laughs: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1)).collect();
    let unknown: String = (0..5000).map(|n| format!("k{n}: 1\n")).collect();
    let cases = [
        (format!("a0: &a0 x\n{laughs}"), "c:"),
        (format!("a: {}", "[".repeat(10_000)), "c:"),
        ("#".repeat(5 << 20), "limit of 4 MiB"),
        (unknown, "more than 200 fields"),
    ];
    for (text, saying) in cases {
        scratch.write("c", format!("{CLUSTER}{text}"));
        scratch.sh("ulimit -d 500000; bootstrap config validate --config c").fails(1, &[saying]);
    }
    scratch.sh("ulimit -d 500000; bootstrap config validate --config /dev/zero").fails(1, &["limit of 4 MiB"]);
}

#[test]
fn each_release_has_its_own_images_and_gates() {
    let scratch = Sandbox::new();
    let last = |version| {
        scratch.bootstrap(&format!("config images list --kubernetes-version {version} -o 'jsonpath={{.images[-3:]}}'"))
    };
    assert_eq!(
        last("1.35.0").ok().replace("registry.k8s.io/", ""),
        "coredns/coredns:v1.13.1 pause:3.10.1 etcd:3.6.6-0"
    );
    assert_eq!(
        last("1.37.1").ok().replace("registry.k8s.io/", ""),
        "coredns/coredns:v1.14.6 pause:3.10.2 etcd:3.7.0-0"
    );
    last("1.38.0").fails(1, &["sets up 1.33 to 1.37"]);
    last("1.36.0 --feature-gates NodeLocalCRISocket=false,ControlPlaneKubeletLocalMode=true")
        .fails(1, &["cannot be changed in Kubernetes 1.36", "no longer has the gate"]);
}

#[test]
fn completion_and_version_answer() {
    let scratch = Sandbox::new();
    assert!(scratch.sh("bootstrap completion bash >script; bash -n script; cat script").ok().contains("upload-certs"));
    assert_eq!(scratch.bootstrap("version -o short").ok(), concat!("v", env!("CARGO_PKG_VERSION"), "\n"));
    scratch.bootstrap("version -o xml").fails(2, &["jsonpath=TEMPLATE"]);
}
