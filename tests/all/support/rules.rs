//! The rules that every command keeps, checked from outside.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Machine;

const KINDS: &str =
    "clusterroles,clusterrolebindings,roles,rolebindings,configmaps,secrets,services,deployments,daemonsets,nodes";

/// The files, the processes, and the objects that this program has written.
fn state(machine: &impl Machine) -> BTreeSet<String> {
    let mut lines: BTreeSet<_> = machine.sh(&machine.survey()).ok().lines().map(str::to_owned).collect();
    let listing = machine.sh(&format!("KUBECONFIG=$K/super-admin.conf; [ -e $KUBECONFIG ] || KUBECONFIG=$K/admin.conf; [ -e $KUBECONFIG ] && kubectl get {KINDS} -A --show-managed-fields -o json"));
    let list: Value = serde_json::from_str(&listing.stdout).unwrap_or_default();
    for object in list["items"].as_array().into_iter().flatten() {
        let metadata = &object["metadata"];
        let managers = metadata["managedFields"].as_array().into_iter().flatten();
        let ours: Vec<_> =
            managers.filter(|entry| entry["manager"] == "bootstrap").map(|entry| entry["time"].to_string()).collect();
        // Controllers keep writing the status of these, which changes their version.
        let version =
            if object.get("status").is_some() { &metadata["generation"] } else { &metadata["resourceVersion"] };
        lines.extend(
            (!ours.is_empty())
                .then(|| format!("{} {} {} {version} {ours:?}", object["kind"], metadata["name"], metadata["uid"])),
        );
    }
    lines
}

#[track_caller]
fn without_effect(machine: &impl Machine, words: &str) -> Value {
    let before = state(machine);
    let report = machine.bootstrap(words).json();
    let after = state(machine);
    assert_eq!(before.symmetric_difference(&after).collect::<Vec<_>>(), [] as [&String; 0], "`{words}` had an effect");
    report
}

/// A report's changes as sorted `action subject` lines, with the ids of generated tokens left out.
pub fn changes(report: &Value) -> Vec<String> {
    let line = |change: &Value| {
        let subject = change["subject"].as_str().unwrap();
        let subject = subject.find("/bootstrap-token-").map_or(subject, |at| &subject[..at + "/bootstrap-token".len()]);
        format!("{} {subject}", change["action"].as_str().unwrap())
    };
    let mut lines: Vec<_> = report["changes"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

/// Asserts that a command touches no file, writes no object, restarts nothing, and says so.
#[track_caller]
pub fn assert_converged(machine: &impl Machine, words: &str) -> Value {
    let report = without_effect(machine, &format!("{words} -o json"));
    assert_eq!((&report["changed"], changes(&report)), (&Value::Bool(false), Vec::new()));
    report
}

/// Runs a command, after asserting that its dry run has no effect and lists exactly the same changes.
#[track_caller]
pub fn predicted(machine: &impl Machine, words: &str) -> Value {
    let plan = without_effect(machine, &format!("{words} --dry-run -o json"));
    let report = machine.bootstrap(&format!("{words} -o json")).json();
    assert_eq!(changes(&plan), changes(&report), "the dry run of `{words}` planned something else");
    report
}
