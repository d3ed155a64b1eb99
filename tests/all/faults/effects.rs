//! A kill after each effect, a failure of each write, and signals.

use super::QUICK;
use crate::support::{Machine, Sandbox, assert_converged, fail_each_call, is_long, kill_after_each_effect};

/// What a node has, apart from what is random.
fn end_state(sandbox: &Sandbox) -> String {
    let script = "cd $K; find . -name logs -prune -o -path ./etcd -prune -o -type f ! -name '.*.bak' -printf '%p %m\\n' | sort
        sed -E \"s|$K||g; s/[23][0-9]{4}/PORT/g\" manifests/*
        kubectl get clusterrolebindings,roles,configmaps -A -o name | grep -e kubeadm -e cluster-info; kubectl get secrets -A -o name | wc -l";
    sandbox.sh(script).ok()
}

#[test]
fn a_kill_after_each_effect_of_init_reconfiguring_and_renewal_leads_to_the_same_end() {
    let (plain, killed) = (Sandbox::new(), Sandbox::new());
    let changed = format!(
        "{QUICK}apiServer: {{certSANs: [a.example], extraArgs: [{{name: v, value: '1'}}]}}\nscheduler: {{extraArgs: [{{name: v, value: '1'}}]}}"
    );
    for (config, words, least) in [
        (QUICK, "init --upload-certs --config c.yaml", 30),
        (&changed, "init --config c.yaml", 5),
        (&changed, "certs renew all", 12),
    ] {
        [&plain, &killed].iter().for_each(|sandbox| sandbox.write("c.yaml", config));
        plain.bootstrap(words).ok();
        let effects = kill_after_each_effect(&killed, words);
        assert!(effects.len() >= if is_long() { least } else { least / 8 }, "{effects:#?}");
        assert_eq!(similar::TextDiff::from_lines(end_state(&plain), end_state(&killed)).unified_diff().to_string(), "");
        assert_converged(&killed, "init");
    }
}

#[test]
fn a_full_or_read_only_disk_at_each_write_leaves_no_partial_file_and_loses_no_key() {
    let sandbox = Sandbox::new();
    sandbox.write("c.yaml", QUICK);
    let words = if is_long() { "init --config c.yaml" } else { "init phase certs all --config c.yaml" };
    let recover = || {
        let keys = "cat $K/pki/ca.key $K/pki/sa.key $K/pki/*-ca.key $K/pki/etcd/ca.key 2>/dev/null || true";
        let (before, partial) = (
            sandbox.sh(keys).ok(),
            "find $K -path $K/etcd -prune -o -name '*.tmp' -print -o -size 0 -name '*.[ck][re][ty]' -print",
        );
        assert_eq!(sandbox.sh(&format!("[ ! -e $K ] || {partial}")).ok(), "");
        sandbox.bootstrap(words).ok();
        let after = sandbox.sh(keys).ok();
        assert!(before.lines().all(|line| after.contains(line)));
        sandbox.bootstrap("reset --force").ok();
    };
    assert!(fail_each_call(&sandbox, words, ("fsync", "ENOSPC"), recover) > 40);
    sandbox.bootstrap("reset --force").ok();
    assert!(fail_each_call(&sandbox, words, ("/^rename", "EROFS"), recover) > 20);
}

#[test]
fn a_signal_stops_a_run_that_says_how_to_resume() {
    let sandbox = Sandbox::new();
    for (signal, file) in [("TERM", "etcd"), ("INT", "kube-apiserver")] {
        let script = format!(
            "$COMMAND init & until [ -e $K/manifests/{file}.yaml ] && grep -q bootstrap /proc/$!/comm; do sleep 0.01; done; sleep 0.2; kill -{signal} $!; wait $!"
        );
        sandbox.sh(&script).fails(1, &["interrupted", "run the same command again"]);
    }
    sandbox.bootstrap("init").ok();
    assert_converged(&sandbox, "init");
}
