//! The check of rights for owner references, beside the admission plugin's own verdicts.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{attempt, grant, list, map, results};
use crate::support::{Machine, Sandbox};

/// Each user, with what they may delete and whose finalizers they may update.
const USERS: [(&str, &[&str], &[&str]); 5] = [
    ("all", &["pods", "configmaps"], &["secrets/finalizers", "namespaces/finalizers"]),
    ("no-delete", &["none"], &["secrets/finalizers", "namespaces/finalizers"]),
    ("no-pod-delete", &["configmaps"], &["secrets/finalizers", "namespaces/finalizers"]),
    ("one-owner", &["pods", "configmaps"], &["secrets/finalizers"]),
    ("no-owner", &["pods", "configmaps"], &["none"]),
];

fn object(kind: &str, name: &str, references: &[Value], label: &str) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"state": label}}});
    if !references.is_empty() {
        object["metadata"]["ownerReferences"] = references.into();
    }
    if kind == "Pod" {
        object["spec"] = json!({"containers": [{"name": "a", "image": "none"}]});
    }
    object
}

/// Every change, as the objects that exist before it and those that are then applied.
fn table(sandbox: &Sandbox) -> (Vec<Value>, Vec<Value>) {
    sandbox.kubectl("create secret generic default");
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for owner in ["Secret", "Namespace"] {
        let uid = sandbox.get(&format!("{owner} default"))["metadata"]["uid"].take();
        let plain = json!({"apiVersion": "v1", "kind": owner, "name": "default", "uid": uid});
        let blocking = |blocks: bool| {
            let mut reference = plain.clone();
            reference["blockOwnerDeletion"] = blocks.into();
            vec![reference]
        };
        let states =
            [("none", vec![]), ("unset", vec![plain.clone()]), ("false", blocking(false)), ("true", blocking(true))];
        for kind in ["ConfigMap", "Pod"] {
            for (new, wanted) in &states {
                let name = |old| format!("{kind}-{old}-to-{new}-{owner}").to_lowercase();
                after.push(object(kind, &name("absent"), wanted, "new"));
                for (old, present) in &states {
                    before.push(object(kind, &name(old), present, "old"));
                    after.push(object(kind, &name(old), wanted, "new"));
                }
            }
        }
    }
    (before, after)
}

#[test]
fn our_check_and_the_admission_plugin_agree_on_every_row() {
    // Without the plugin, the check's findings are warnings, and owe nothing to the server's verdict.
    let (enforcing, lenient) = (Sandbox::new(), Sandbox::running());
    enforcing.bootstrap("init --hardened").ok();
    let reports = [&enforcing, &lenient].map(|sandbox| {
        let (before, after) = table(sandbox);
        super::eventually("the default account", || {
            (sandbox.sh("kubectl get sa default").code == Some(0)).then_some(())
        });
        assert_eq!(attempt(sandbox, &list(&before), "")["error"], Value::Null);
        USERS.map(|(user, deletes, finalizers)| {
            let rule =
                |verbs: &[&str], resources: &[&str]| json!({"apiGroups": [""], "resources": resources, "verbs": verbs});
            let writes = rule(&["get", "create", "patch"], &["pods", "configmaps"]);
            grant(sandbox, user, json!([writes, rule(&["delete"], deletes), rule(&["update"], finalizers)]));
            attempt(sandbox, &list(&after), &format!("--as {user} --dry-run"))
        })
    });
    let mut counts = Vec::new();
    for (enforced, warned) in reports[0].iter().zip(&reports[1]) {
        let rows = results(enforced);
        assert!(
            rows.len() == 80 && rows.iter().all(|row| !row.contains("failed") || row.ends_with("MissingRight")),
            "{rows:?}"
        );
        assert_eq!(enforced["warnings"], Value::Null);
        let refused: BTreeSet<_> = rows.iter().filter_map(|row| row.strip_suffix(" failed MissingRight")).collect();
        let warnings = warned["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let predicted: BTreeSet<_> = warnings.map(|text| text.split(['/', ':']).nth(1).unwrap()).collect();
        assert_eq!(predicted, refused);
        counts.push(refused.len());
    }
    assert_eq!(counts, [0, 48, 24, 8, 16]);
    let message = |user: usize| reports[0][user]["error"]["message"].to_string();
    assert!(message(2).contains("changing its owner references needs `delete` on pods"));
    assert!(message(3).contains("blockOwnerDeletion for Namespace default needs `update` on namespaces/finalizers"));

    let mut owned = map("default", "owned", "");
    attempt(&lenient, &owned.to_string(), "");
    let uid = lenient.get("secret default")["metadata"]["uid"].take();
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Secret", "name": "default", "uid": uid}]);
    assert_eq!(results(&attempt(&lenient, &owned.to_string(), "")), ["owned configured"]);
    lenient
        .kubectl(r#"patch configmap owned --type json -p '[{"op": "remove", "path": "/metadata/ownerReferences"}]'"#);
    assert_eq!(results(&attempt(&lenient, &owned.to_string(), "")), ["owned configured"]);
}
