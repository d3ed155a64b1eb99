//! Rollback and hand edits, in a sandbox.

use crate::support::{Machine, Sandbox, assert_converged, changes, predicted};

const HEADER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";

#[test]
fn a_late_failure_undoes_the_components_before_it_and_a_killed_run_is_undone_by_the_next() {
    let sandbox = Sandbox::running();
    let stored = "cat $K/manifests/* $K/state/config.yaml $K/pki/apiserver.crt; kubectl -n kube-system get configmap kubeadm-config -o yaml";
    let before = sandbox.sh(stored).ok();
    let good = "apiServer: {certSANs: [a.example], extraArgs: [{name: v, value: '1'}]}";
    sandbox.write("c.yaml", format!("{HEADER}{good}\nscheduler: {{extraArgs: [{{name: nope, value: '1'}}]}}"));
    sandbox.bootstrap("init --config c.yaml").fails(1, &["unknown flag: --nope", "rolled back, and is healthy"]);
    assert_eq!(sandbox.sh(stored).ok(), before);
    assert_converged(&sandbox, "init");

    sandbox.write("c.yaml", format!("{HEADER}apiServer: {{extraArgs: [{{name: nope, value: '1'}}]}}"));
    sandbox.sh("$PROGRAM --sandbox $K init --config c.yaml & until grep -q nope $K/manifests/kube-apiserver.yaml; do sleep 0.01; done; kill -KILL $!").ok();
    sandbox.bootstrap("init").fails(1, &["unknown flag: --nope", "rolled back, and is healthy"]);
    assert_eq!(sandbox.sh(stored).ok(), before);
}

#[test]
fn the_printed_configuration_and_patch_keep_a_hand_edit() {
    let sandbox = Sandbox::running();
    let manifest = "$K/manifests/kube-scheduler.yaml";
    sandbox
        .sh(&format!("sed -i 's/^\\( *\\)- kube-scheduler$/&\\n\\1- --v=3/; s/cpu: 100m/cpu: 300m/' {manifest}"))
        .ok();
    let refusal = sandbox.bootstrap("init").fails(1, &["kube-scheduler.yaml was edited", "- --v=3", "--force"]).stderr;
    let between = |from: &str, to: &str| refusal.split_once(from).unwrap().1.split_once(to).unwrap().0;
    sandbox.write("c.yaml", between("--config` with:\n", "Also"));
    sandbox.write("patches/kube-scheduler-edit+json.yaml", between("+json.yaml:\n", "hint:"));
    let report = predicted(&sandbox, "init --config c.yaml --patches patches");
    assert!(!changes(&report).iter().any(|change| change.contains("manifests")), "{report}");
    assert_converged(&sandbox, "init");

    sandbox.sh(&format!("sed -i s/--v=3/--v=4/ {manifest}; bootstrap init --force; grep -e --v=3 {manifest}")).ok();
}
