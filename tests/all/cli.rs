//! What needs no server: usage, refusals, and the certificates as OpenSSL sees them.

use std::process::Command;

use crate::support::{BOOTSTRAP, Machine, Sandbox, assert_converged, changes, predicted, run};

const CERTS: &str = "init phase certs all";

fn with_certs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.bootstrap(CERTS).ok();
    sandbox
}

#[test]
fn wrong_usage_exits_2_in_text_and_in_json() {
    let sandbox = Sandbox::new();
    sandbox.bootstrap("init --no-such-flag").fails(2, &["--no-such-flag"]);
    sandbox.bootstrap("init --skip-phases addon/dns").fails(2, &["addon/dns", "addon/coredns"]);
    let report: serde_json::Value =
        serde_json::from_str(&sandbox.bootstrap("init -o json --no-such-flag").fails(2, &[]).stdout).unwrap();
    assert_eq!((&report["changed"], &report["error"]["code"]), (&false.into(), &"Usage".into()));
}

#[test]
fn help_lists_the_phases() {
    let help = run(Command::new(BOOTSTRAP).args(["init", "--help"])).ok();
    assert!(help.contains("\n  kubeconfig ") && help.contains("\n    /super-admin "), "{help}");
}

#[test]
fn every_mistake_is_reported_before_anything_is_written() {
    let sandbox = Sandbox::new();
    sandbox
        .bootstrap("init --service-cidr 10.0.0.0 --token abc --token-ttl 1d")
        .fails(1, &["3 problems", "--service-cidr: ", "--token: ", "--token-ttl: "]);
    sandbox.sh("test ! -e $K").ok();
}

#[test]
fn missing_programs_are_all_named_with_how_to_get_them() {
    let saying = ["etcd is not on PATH", "kube-scheduler is not on PATH", "conda-forge"];
    Sandbox::new().sh("PATH=/nowhere; bootstrap init").fails(1, &saying);
}

#[test]
fn a_folder_with_other_peoples_files_is_neither_used_nor_reset() {
    let sandbox = Sandbox::new();
    sandbox.write("$K/manifests/mine.yaml", "mine");
    sandbox.bootstrap("init").fails(1, &["is not a sandbox", "manifests"]);
    sandbox.bootstrap("reset --force").fails(1, &["is not a sandbox"]);
    assert_eq!(sandbox.sh("find $K -type f | xargs cat").ok(), "mine");
}

#[test]
fn reset_asks_first_and_keeps_what_is_not_the_sandboxs() {
    let sandbox = with_certs();
    sandbox.write("$K/notes", "mine");
    sandbox.sh("echo n | bootstrap reset").fails(1, &["[y/N]", "nothing was reset"]);
    sandbox.sh("test -e $K/pki/ca.key; echo y | bootstrap reset").ok();
    assert_eq!(sandbox.sh("ls -A $K").ok(), "notes\n");
}

#[test]
fn openssl_accepts_every_certificate_and_modes_ignore_the_umask() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("umask 0; bootstrap {CERTS}")).ok();
    let verify = "cd $K/pki; v() { openssl verify -x509_strict -purpose $1 -CAfile $2.crt $3.crt; }
        v sslserver ca apiserver; v sslclient ca apiserver-kubelet-client; v sslclient front-proxy-ca front-proxy-client
        for name in server peer; do v sslserver etcd/ca etcd/$name; v sslclient etcd/ca etcd/$name; done
        v sslclient etcd/ca etcd/healthcheck-client; v sslclient etcd/ca apiserver-etcd-client
        openssl pkey -in sa.key -pubout | cmp - sa.pub";
    sandbox.sh(verify).ok();
    assert_eq!(sandbox.sh("find $K -perm /022 -o -name '*.key' ! -perm 600").ok(), "");
}

#[test]
fn a_new_name_reissues_one_certificate_and_keeps_its_key_and_a_backup() {
    let sandbox = with_certs();
    let words = format!("{CERTS} --apiserver-cert-extra-sans api.example.com");
    let report = predicted(&sandbox, &words);
    assert_eq!(changes(&report), [format!("updated {}", sandbox.path("pki/apiserver.crt"))]);
    assert_eq!(report["changes"][0]["reason"], "SAN api.example.com added");
    sandbox.sh(&format!("openssl x509 -noout -in {}", report["changes"][0]["backup"])).ok();
    assert_converged(&sandbox, &words);
}

#[test]
fn what_can_be_made_again_is_repaired() {
    let sandbox = with_certs();
    sandbox.sh("cd $K/pki; rm sa.pub etcd/peer.key; : >apiserver.crt; cp etcd/server.key front-proxy-client.key").ok();
    let repaired = changes(&predicted(&sandbox, CERTS)).join("\n").replace(&sandbox.path("pki/"), "");
    let expected = "created etcd/peer.key\ncreated sa.pub\nupdated apiserver.crt\nupdated etcd/peer.crt\n\
                    updated front-proxy-client.crt\nupdated front-proxy-client.key";
    assert_eq!(repaired, expected);
    assert_converged(&sandbox, CERTS);
}

#[test]
fn what_cannot_be_made_again_is_never_replaced() {
    let cases = [
        ("rm ca.crt ca.key", "ca.crt is missing, and a new one would not fit"),
        ("rm etcd/ca.crt", "etcd/ca.crt is missing"),
        (": >ca.key", "ca.key is unusable: it is empty"),
        ("cp sa.key front-proxy-ca.key", "front-proxy-ca.crt is unusable: its key does not match"),
        ("rm sa.key", "sa.key is missing"),
        ("truncate -s 900 sa.key", "sa.key is unusable"),
    ];
    let sandbox = with_certs();
    sandbox.sh("cp -a $K/pki whole").ok();
    for (damage, saying) in cases {
        sandbox.sh(&format!("rm -r $K/pki; cp -a whole $K/pki; cd $K/pki; {damage}; rm apiserver.key")).ok();
        let before = sandbox.sh(&sandbox.survey()).ok();
        sandbox.bootstrap(CERTS).fails(1, &[saying]);
        assert_eq!(sandbox.sh(&sandbox.survey()).ok(), before, "{damage}");
    }
}

#[test]
fn a_cas_key_from_a_killed_run_gets_its_certificate() {
    let sandbox = Sandbox::new();
    sandbox.sh("bootstrap init phase certs ca; rm $K/pki/ca.crt").ok();
    assert_eq!(
        changes(&predicted(&sandbox, "init phase certs ca")),
        [format!("created {}", sandbox.path("pki/ca.crt"))]
    );
}

#[test]
fn a_closed_stdout_does_not_stop_the_work() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("bootstrap {CERTS} | true")).ok();
    assert_converged(&sandbox, CERTS);
}
