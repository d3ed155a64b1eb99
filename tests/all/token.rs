//! The `token` and `etcd` commands, against a real API server and etcd.

use serde_json::json;

use crate::support::{Machine, Sandbox, assert_converged, changes, predicted};

const TOKEN: &str = "abcdef.0123456789abcdef";

#[test]
fn a_token_works_as_soon_as_it_is_printed() {
    let sandbox = Sandbox::running();
    let server = sandbox.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    for _ in 0..3 {
        let ask = format!(
            "kubectl --kubeconfig /dev/null --server {server} --certificate-authority $K/pki/ca.crt --token $token"
        );
        let script = format!(
            "token=$(bootstrap token create --groups system:bootstrappers:edge); {ask} auth whoami
            kubectl -n kube-public get cm cluster-info -o yaml | grep jws-kubeconfig-${{token%.*}}"
        );
        assert!(sandbox.sh(&script).ok().contains("system:bootstrappers:edge"));
    }
}

#[test]
fn tokens_are_created_listed_and_deleted() {
    let sandbox = Sandbox::running();
    let create = format!("token create {TOKEN} --ttl 0 --usages signing --description \"$(printf 'a\\nb')\"");
    predicted(&sandbox, &create);
    assert_converged(&sandbox, &create);
    sandbox.bootstrap("token create abcdef.aaaaaaaaaaaaaaaa").fails(1, &["has another secret"]);

    let table = sandbox.bootstrap("token list").ok();
    let row = table.lines().find(|line| line.starts_with(TOKEN)).unwrap();
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>(),
        [TOKEN, "<forever>", "<never>", "signing", "a", "b", "<none>"]
    );
    let item = json!({"apiVersion": "output.kubeadm.k8s.io/v1alpha3", "kind": "BootstrapToken", "token": TOKEN, "usages": ["signing"], "description": "a\nb"});
    assert!(sandbox.bootstrap("token list -o json").json()["items"].as_array().unwrap().contains(&item));

    assert_eq!(changes(&predicted(&sandbox, "token delete abcdef")), ["deleted Secret kube-system/bootstrap-token"]);
    assert!(!sandbox.bootstrap("token list").ok().contains(TOKEN));
    assert_eq!(sandbox.bootstrap(&format!("token delete {TOKEN} -o json")).json()["changed"], false);
}

#[test]
fn the_join_command_has_the_hash_that_openssl_computes() {
    let sandbox = Sandbox::running();
    let hash = sandbox
        .sh("openssl x509 -pubkey -noout -in $K/pki/ca.crt | openssl pkey -pubin -outform der | sha256sum | cut -c-64")
        .ok();
    let key = sandbox.bootstrap("certs certificate-key").ok();
    let printed = sandbox
        .bootstrap(&format!(
            "--kubeconfig $K/admin.conf token create {TOKEN} --print-join-command --certificate-key {key}"
        ))
        .ok();
    let rest = format!(
        " --token {TOKEN} --discovery-token-ca-cert-hash sha256:{} --control-plane --certificate-key {key}",
        hash.trim()
    );
    assert!(printed.starts_with("bootstrap join 127.0.0.1:") && printed.ends_with(&rest), "{printed}");
}

#[test]
fn a_mistyped_token_is_refused_without_being_shown() {
    let sandbox = Sandbox::new();
    for (words, code) in [("token create", 1), ("token delete", 2)] {
        assert!(
            !sandbox
                .bootstrap(&format!("{words} {TOKEN}X"))
                .fails(code, &["a token is 6 lower-case"])
                .stderr
                .contains(TOKEN)
        );
    }
    assert_eq!(sandbox.sh("bootstrap token generate | grep -cE '^[a-z0-9]{6}[.][a-z0-9]{16}$'").ok(), "1\n");
}

#[test]
fn the_only_etcd_member_is_listed_and_cannot_be_removed() {
    let sandbox = Sandbox::running();
    let member = &sandbox.bootstrap("etcd members -o json").json()["members"][0];
    assert_eq!([&member["name"], &member["role"], &member["health"]], ["sandbox", "voter", "leader"]);
    sandbox.bootstrap("etcd remove-member sandbox --force").fails(1, &["only voting member"]);
}
