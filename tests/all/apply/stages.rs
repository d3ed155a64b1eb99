//! Order, input, dry runs and waiting.

use serde_json::json;

use super::{attempt, list, map, results, sample};
use crate::support::{Machine, Sandbox, assert_converged, changes, eventually, predicted};

#[test]
fn objects_come_after_what_they_need_in_a_dry_run_too() {
    let sandbox = Sandbox::running();
    sandbox.write("all.yaml", sample("widgets.yaml"));
    assert_eq!(changes(&predicted(&sandbox, "apply -f all.yaml")).len(), 6);
    assert_converged(&sandbox, "apply -f all.yaml");

    let wider =
        sample("widgets.yaml").replace("size: 1", "colour: red").replace("{size:", "{colour: {type: string}, size:");
    sandbox.write("all.yaml", wider);
    let report = predicted(&sandbox, "apply -f all.yaml");
    assert_eq!(changes(&report), ["updated CustomResourceDefinition widgets.example.com", "updated Widget shop/first"]);
    assert_eq!(sandbox.get("-n shop widget first")["spec"], json!({"colour": "red"}));
}

#[test]
fn every_error_of_a_stage_is_reported_and_none_of_it_is_written() {
    let sandbox = Sandbox::running();
    let mut typo = map("default", "typo", "");
    typo["dataa"] = json!({});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "first"}});
    let objects =
        [map("default", "good", ""), typo, map("default", "Bad Name?", ""), map("nowhere", "lost", ""), namespace];
    let report = attempt(&sandbox, &list(&objects), "");
    let expected = [
        "Bad Name? failed InvalidManifest",
        "first created",
        "good skipped",
        "lost failed ApiFailed",
        "typo failed InvalidManifest",
    ];
    assert_eq!(results(&report), expected);
    let saying =
        ["3 problems", "input.yaml:1: ConfigMap default/typo: ", ".dataa", "the namespace nowhere does not exist"];
    sandbox.bootstrap("apply -f input.yaml").fails(1, &saying);
    sandbox.sh("kubectl get configmap good").fails(1, &["NotFound"]);

    let unknown = json!({"apiVersion": "v1", "kind": "Configmap", "metadata": {"name": "a"}});
    sandbox
        .write("input.yaml", list(&[unknown, map("default", "a", "1"), map("default", "a", "2"), map("b", "a", "")]));
    let saying = ["3 problems", "did you mean ConfigMap?", "differs there", "which --namespace names"];
    sandbox.bootstrap("apply -f input.yaml -n default").fails(1, &saying);
}

#[test]
fn a_limit_is_lifted_before_what_it_would_refuse_is_checked() {
    let sandbox = Sandbox::running();
    let with = |pods: u8, level: &str| {
        format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: a, labels: {{pod-security.kubernetes.io/enforce: {level}}}}}}}\n---\n\
 {{apiVersion: v1, kind: ResourceQuota, metadata: {{name: q, namespace: a}}, spec: {{hard: {{pods: '{pods}'}}}}}}\n---\n\
 {{apiVersion: v1, kind: Pod, metadata: {{name: p{pods}, namespace: a}}, spec: {{hostPID: {}, containers: [{{name: a, image: none}}]}}}}",
            level != "baseline"
        )
    };
    for (pods, level) in [(1, "baseline"), (2, "baseline"), (3, "privileged")] {
        sandbox.write("all.yaml", with(pods, level));
        assert!(changes(&predicted(&sandbox, "apply -f all.yaml")).contains(&format!("created Pod a/p{pods}")));
    }
}

#[test]
fn folders_and_pipes_are_read_and_text_stays_text() {
    let sandbox = Sandbox::running();
    let text = "yes\u{85}\u{2028}\u{7f}\u{feff} \"é\" \\u0041 😀\n";
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: 'a b?c#d'}}";
    sandbox.write(
        "in/deep/a.JSON",
        map("default", "text", text)
            .to_string()
            .replace('\u{7f}', "\\u007f")
            .replace('\u{85}', "\\u0085")
            .replace('\u{feff}', "\\ufeff"),
    );
    sandbox.sh("echo nonsense | tee in/notes.txt in/.hidden.yaml; ln -s .. in/deep/loop; kubectl config set-context --current --namespace kube-public").ok();
    let printed = sandbox.sh(&format!("echo \"{role}\" | bootstrap apply -f in -")).ok();
    assert_eq!(printed, "[apply] Role kube-public/a b?c#d created\n[apply] ConfigMap default/text created\n");
    assert_eq!(sandbox.get("-n default configmap text")["data"]["key"], text);
    let export = sandbox.sh("kubectl get configmap,role,service -A -o json | bootstrap apply -f - -o json").json();
    assert_eq!(changes(&export), [""; 0]);
}

#[test]
fn a_secrets_values_are_in_no_output() {
    let sandbox = Sandbox::running();
    let secret =
        |entries| format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{{entries}}}}}");
    sandbox.write("old.yaml", secret("same: hunter1, changed: hunter2"));
    sandbox.write("new.yaml", secret("same: hunter1, changed: hunter3, added: hunter4"));
    sandbox.kubectl("apply -f old.yaml");
    let shown = sandbox
        .sh("for more in --dry-run '--dry-run -o json' '-v 9'; do bootstrap apply -f new.yaml $more 2>&1; done")
        .ok();
    assert!(
        shown.contains("+  changed: ") && shown.contains("<hidden, changed>") && shown.contains("+  added: "),
        "{shown}"
    );
    assert!(!shown.contains("hunter") && !shown.contains("aHVudGVy"), "{shown}");
}

#[test]
fn a_terminating_namespace_takes_updates_and_refuses_creates() {
    let sandbox = Sandbox::running();
    let held = |value| {
        let mut held = map("going", "held", value);
        held["metadata"]["finalizers"] = json!(["example.com/hold"]);
        held
    };
    sandbox.kubectl("create namespace going");
    attempt(&sandbox, &list(&[held("1")]), "");
    sandbox.kubectl("delete namespace going --wait=false");
    let refused = "kubectl -n going create configmap probe --dry-run=server";
    eventually("the server seeing that", || (sandbox.sh(refused).code == Some(1)).then_some(()));
    let report = attempt(&sandbox, &list(&[held("2"), map("going", "new", ""), map("default", "other", "")]), "");
    assert_eq!(results(&report), ["held configured", "new failed NamespaceTerminating", "other created"]);
}

#[test]
fn a_wait_ends_with_readiness_failure_or_what_is_still_missing() {
    let sandbox = Sandbox::running();
    let widget =
        sample("widgets.yaml").split("---").filter(|part| !part.contains("kind: Pod")).collect::<Vec<_>>().join("---");
    attempt(&sandbox, &widget, "");
    let report = |ready: &str| {
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready, "message": "cooling"}]}});
        format!("kubectl -n shop patch widget first --subresource status --type merge -p '{status}' >&2")
    };
    sandbox.sh(&report("False")).ok();
    sandbox
        .bootstrap("apply -f input.yaml --wait --timeout 1s")
        .fails(1, &["not ready after 1s", "Widget shop/first: cooling"]);
    sandbox.sh(&format!("(sleep 1; {}) & bootstrap apply -f input.yaml --wait", report("True"))).ok();

    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: late}, spec: {activeDeadlineSeconds: 1, ttlSecondsAfterFinished: 0, \
               template: {spec: {restartPolicy: Never, containers: [{name: a, image: none}]}}}}";
    for job in [job, &job.replace("Finished: 0", "Finished: 99").replace("name: late", "name: kept")] {
        let error = &attempt(&sandbox, job, "--wait")["error"];
        assert!(
            error["code"] == "ObjectFailed" && error["message"].to_string().contains("DeadlineExceeded"),
            "{error}"
        );
    }
}

#[test]
fn init_applies_manifests_last_and_refuses_bad_ones_first() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.yaml", "kind: Pod");
    sandbox.bootstrap("init --manifests in").fails(1, &["in/a.yaml:1: apiVersion is missing"]);
    sandbox.sh("test ! -e $K").ok();
    sandbox.write("in/a.yaml", sample("widgets.yaml"));
    sandbox.write("in/b.yaml", sample("controller.yaml"));
    assert!(changes(&predicted(&sandbox, "init --manifests in")).contains(&"created Widget shop/first".to_owned()));
    assert_converged(&sandbox, "init --manifests in");
}
