//! `--hardened`, and the checks of the API server's security flags.

use crate::support::{Machine, Sandbox, assert_converged, changes, predicted};

const HEADER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";

fn with_flag(name: &str, value: &str) -> String {
    format!("{HEADER}apiServer:\n  extraArgs:\n  - name: {name}\n    value: {value}\n")
}

#[test]
fn a_flag_with_which_the_server_would_not_start_is_refused_before_any_write() {
    let sandbox = Sandbox::new();
    let rows = [
        (
            "enable-admission-plugins",
            "NodeRestriction,PodSecurty",
            "config.yaml:6: apiServer.extraArgs.0.value: \"PodSecurty\"",
        ),
        ("disable-admission-plugins", "NodeRestriction", "both enabled and disabled"),
        ("authorization-mode", "Node,RABC", "did you mean RBAC?"),
        ("audit-policy-file", "/nowhere.yaml", "--audit-policy-file: /nowhere.yaml does not exist"),
    ];
    for (name, value, saying) in rows {
        sandbox.write("config.yaml", with_flag(name, value));
        sandbox.bootstrap("init --config config.yaml").fails(1, &[saying]);
    }
    sandbox.write("config.yaml", HEADER);
    sandbox.write(
        "patches/kube-apiserver+json.yaml",
        "[{op: add, path: /spec/containers/0/command/-, value: --authorization-mode=RBAC}]",
    );
    sandbox
        .bootstrap("init --config config.yaml --patches patches")
        .fails(1, &["SecurityFlags", "RBAC is given twice"]);
    sandbox.sh("test ! -e $K").ok();

    let all = sandbox
        .sh("kube-apiserver --help | sed -n 's/.*list of admission plugins: \\([^.]*\\).*/\\1/p' | head -1 | tr -d ' '")
        .ok();
    assert!(all.split(',').count() > 30, "{all}");
    sandbox.write("config.yaml", with_flag("enable-admission-plugins", all.trim()));
    sandbox.bootstrap("config validate --config config.yaml").ok();
}

#[test]
fn a_running_cluster_is_hardened_stays_so_and_keeps_its_key() {
    let sandbox = Sandbox::running();
    sandbox.kubectl("create secret generic old --from-literal key=older-than-the-key");
    let stored = || {
        sandbox
            .sh("cat $K/etcd/member/wal/*.wal | grep -ao 'k8s:enc:secretbox:v1:key1' | wc -l")
            .ok()
            .trim()
            .parse::<u32>()
            .unwrap()
    };
    assert!(changes(&predicted(&sandbox, "init --hardened")).contains(&"updated every Secret".to_owned()));
    assert_eq!(stored(), 2, "the old Secret and the token");
    assert!(sandbox.kubectl("get secret old -o jsonpath={.data.key}").starts_with("b2xkZXI"));

    let pod = "run root --image none --privileged --dry-run=server";
    sandbox.sh(&format!("kubectl {pod}")).fails(1, &["violates PodSecurity \"baseline"]);
    sandbox.kubectl(&format!("-n kube-system {pod}"));
    sandbox.sh("kubectl get --raw /debug/pprof/").fails(1, &["NotFound"]);
    sandbox.kubectl("create secret generic new --from-literal key=never-logged");
    sandbox.sh("grep -q '\"name\":\"new\"' $K/logs/audit.log; ! grep -r -e never-logged -e bmV2ZXItbG9nZ2Vk $K").ok();

    sandbox.write("config.yaml", HEADER);
    assert_converged(&sandbox, "init --config config.yaml");
    sandbox.bootstrap("init --hardened=false").fails(1, &["stays hardened"]);
    sandbox
        .sh("mv $K/pki/encryption.yaml key; bootstrap init")
        .fails(1, &["encryption.yaml is unusable: it is missing"]);
    sandbox.sh(": >$K/pki/encryption.yaml; bootstrap init --force").fails(1, &["it is no EncryptionConfiguration"]);
    sandbox.sh("mv key $K/pki/encryption.yaml; bootstrap reset --force; test ! -e $K").ok();
}
