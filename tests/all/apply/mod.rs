//! `apply` against a real etcd and API server.

mod drift;
mod owners;
mod rights;
mod stages;

use serde_json::{Value, json};

use crate::support::{Machine, Sandbox, eventually, project};

const RBAC: &str = "rbac.authorization.k8s.io";

fn sample(name: &str) -> String {
    std::fs::read_to_string(project("testdata/manifests").join(name)).unwrap()
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

fn map(namespace: &str, name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": {"key": value}})
}

/// Each object of a report as `name result`, followed by the code of any error.
fn results(report: &Value) -> Vec<String> {
    let line = |object: &Value| {
        let words = [&object["name"], &object["result"], &object["error"]["code"]];
        words.iter().filter_map(|word| word.as_str()).collect::<Vec<_>>().join(" ")
    };
    let mut lines: Vec<_> = report["objects"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

/// The report of a run that may fail.
fn attempt(sandbox: &Sandbox, manifests: &str, words: &str) -> Value {
    sandbox.write("input.yaml", manifests);
    let run = sandbox.bootstrap(&format!("apply -f input.yaml -o json {words}"));
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(run.code, Some(i32::from(report.get("error").is_some())));
    report
}

/// Gives a user some rules everywhere, and returns once the server acts on the first.
fn grant(sandbox: &Sandbox, user: &str, rules: Value) {
    let (version, metadata) = (format!("{RBAC}/v1"), json!({"name": user}));
    let role = json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": user}, "subjects": [{"kind": "User", "name": user}],
    });
    assert_eq!(attempt(sandbox, &list(&[role, binding]), "")["error"], Value::Null);
    let question = format!("kubectl auth can-i --as {user} {} {}", rules[0]["verbs"][0], rules[0]["resources"][0]);
    eventually("the rights taking effect", || (sandbox.sh(&question).code == Some(0)).then_some(()));
}
