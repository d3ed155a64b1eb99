//! Renewal, extending CAs and snapshots, in a sandbox.

use crate::support::{Machine, Sandbox, assert_converged, changes, predicted};

#[test]
fn renewed_certificates_are_in_use_and_each_file_is_reported_on_its_own() {
    let sandbox = Sandbox::running();
    let served = "openssl s_client -connect $(kubectl config view -o jsonpath={..server} | cut -d/ -f3) </dev/null 2>/dev/null | openssl x509 | cmp - $K/pki/apiserver.crt";
    for _ in 0..2 {
        let report = changes(&predicted(&sandbox, "certs renew all"));
        assert_eq!(report[..2], ["restarted kube-controller-manager", "restarted kube-scheduler"]);
        assert_eq!(report.len(), 13, "{report:?}");
        sandbox.sh(served).ok();
    }
    assert_converged(&sandbox, "init");

    sandbox.sh("rm $K/pki/etcd/healthcheck-client.crt; : >$K/pki/front-proxy-client.crt").ok();
    let listing = sandbox.bootstrap("certs check-expiration").ok();
    assert!(
        listing.contains("!MISSING! etcd-healthcheck-client") && listing.contains("!UNUSABLE! front-proxy-client"),
        "{listing}"
    );
    let run = sandbox
        .bootstrap("certs renew all")
        .fails(1, &["2 problems", "healthcheck-client.crt is missing", "front-proxy-client.crt is unusable"]);
    assert!(run.stdout.contains("Restarted kube-scheduler"));
    sandbox.sh("rm $K/pki/ca.key; bootstrap certs renew apiserver").fails(1, &["its CA is external"]);
}

#[test]
fn an_extended_ca_vouches_for_the_same_certificates_even_after_it_has_expired() {
    let sandbox = Sandbox::running();
    sandbox.sh("cp -r $K/pki old; cp $K/admin.conf old").ok();
    predicted(&sandbox, "certs rotate-ca extend --validity-period 200000h");
    assert_converged(&sandbox, "certs rotate-ca extend --validity-period 200000h");
    let unchanged = "for ca in ca front-proxy-ca etcd/ca; do cmp old/$ca.key $K/pki/$ca.key; openssl x509 -noout -checkend $SECONDS -in $K/pki/$ca.crt; done
        openssl verify -x509_strict -CAfile $K/pki/ca.crt old/apiserver.crt; kubectl --kubeconfig old/admin.conf get namespaces";
    sandbox.sh(&unchanged.replace("$SECONDS", "700000000")).ok();
    assert_converged(&sandbox, "init");

    sandbox.sh("cd $K/pki; for ca in ca etcd/ca; do openssl x509 -in $ca.crt -CA $ca.crt -CAkey $ca.key -set_serial 1 -days 0 -out $ca.new
        mv $ca.new $ca.crt; done; sleep 1").ok();
    sandbox.bootstrap("certs renew all").fails(1, &["it expired", "rotate-ca extend"]);
    sandbox.bootstrap("certs rotate-ca extend").ok();
    sandbox.sh(&unchanged.replace("$SECONDS", "300000000")).ok();
    sandbox.bootstrap("status").ok();
}

#[test]
fn a_snapshot_replaces_nothing_but_a_snapshot_and_only_with_a_whole_one() {
    let sandbox = Sandbox::running();
    sandbox.sh("echo mine >notes; bootstrap etcd snapshot notes").fails(1, &["is not a snapshot"]);
    sandbox.sh("bootstrap etcd snapshot $K/etcd/member/snap/db").fails(1, &["etcd's own data"]);
    sandbox.sh("umask 0; bootstrap etcd snapshot out/a.db; bootstrap etcd snapshot out/a.db; cp out/a.db copy").ok();
    sandbox.sh("trap '' XFSZ; ulimit -f 64; bootstrap etcd snapshot out/a.db").fails(1, &["cannot write"]);
    assert_eq!(
        sandbox.sh("cmp copy out/a.db; cat notes; find out -type f -printf '%p %m\\n'").ok(),
        "mine\nout/a.db 600\n"
    );
}
