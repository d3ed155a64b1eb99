//! Objects that others change, and fields that cannot change.

use serde_json::{Value, json};

use super::{attempt, list, map, results};
use crate::support::{Machine, Sandbox, assert_converged, predicted};

#[test]
fn force_replaces_what_is_immutable_and_nothing_else() {
    let sandbox = Sandbox::running();
    let deployment = |app: &str, container: &str| {
        let (labels, containers) = (json!({"app": app}), json!([{"name": container, "image": "none"}]));
        let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}}});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}).to_string()
    };
    let uid = || sandbox.get("deployment web")["metadata"]["uid"].take();
    attempt(&sandbox, &deployment("a", "main"), "");
    let first = uid();
    assert_eq!(results(&attempt(&sandbox, &deployment("b", "main"), "")), ["web failed ImmutableField"]);
    for app in ["a", "b"] {
        assert_eq!(
            results(&attempt(&sandbox, &deployment(app, "is immutable"), "--force")),
            ["web failed InvalidManifest"]
        );
    }
    assert_eq!(uid(), first);
    sandbox.write("input.yaml", deployment("b", "main"));
    assert_eq!(results(&predicted(&sandbox, "apply -f input.yaml --force --wait")), ["web configured"]);
    assert_ne!(uid(), first);

    let others = |word: &str, number: u8| {
        let pod = format!("{{restartPolicy: Never, containers: [{{name: {word}, image: none}}]}}");
        let head = |version, kind| {
            format!("---\napiVersion: {version}\nkind: {kind}\nmetadata: {{name: {}}}\n", str::to_lowercase(kind))
        };
        let labels = format!("{{a: {word}}}");
        [
            head("v1", "ConfigMap") + &format!("immutable: true\ndata: {labels}"),
            head("v1", "Secret") + &format!("type: {word}"),
            head("v1", "Service") + &format!("spec: {{clusterIP: 10.96.1.{number}, ports: [{{port: 1}}]}}"),
            head("v1", "Pod") + &format!("spec: {pod}"),
            head("batch/v1", "Job") + &format!("spec: {{template: {{spec: {pod}}}}}"),
            head("apps/v1", "StatefulSet") + &format!("spec: {{replicas: 0, selector: {{matchLabels: {labels}}}, template: {{metadata: {{labels: {labels}}}, spec: {{containers: [{{name: a, image: none}}]}}}}}}"),
            head("scheduling.k8s.io/v1", "PriorityClass") + &format!("value: {number}"),
            head("storage.k8s.io/v1", "StorageClass") + &format!("provisioner: {word}"),
        ]
        .join("\n")
    };
    assert_eq!(attempt(&sandbox, &others("one", 1), "")["error"], Value::Null);
    let report = attempt(&sandbox, &others("two", 2), "--force");
    assert!(results(&report).iter().all(|line| line.ends_with("configured")), "{}", report["error"]);

    // The missing account hides this mistake from the first check.
    let hazards = others("three", 3).split("---").find(|part| part.contains("kind: Pod")).unwrap().replace(
        "spec: {restartPolicy: Never, containers: [{name: three",
        "spec: {serviceAccountName: new, dnsPolicy: Wrong, containers: [{name: three",
    ) + "\n---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: new}}";
    assert!(results(&attempt(&sandbox, &hazards, "--force")).contains(&"pod failed InvalidManifest".to_owned()));
    assert_eq!(sandbox.get("pod pod")["spec"]["containers"][0]["name"], "two");

    let claim = |class| {
        format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data}}, spec: {{storageClassName: {class}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}"
        )
    };
    attempt(&sandbox, &claim("a"), "");
    assert_eq!(results(&attempt(&sandbox, &claim("b"), "--force")), ["data failed ImmutableField"]);
}

#[test]
fn a_field_that_the_manifest_drops_goes_and_another_managers_stays() {
    let sandbox = Sandbox::running();
    let mut wanted = map("default", "a", "1");
    wanted["data"]["dropped"] = "2".into();
    attempt(&sandbox, &wanted.to_string(), "");
    sandbox.kubectl(r#"patch configmap a -p '{"data": {"theirs": "3"}}'"#);
    assert_eq!(results(&attempt(&sandbox, &wanted.to_string(), "")), ["a unchanged"]);
    assert_eq!(results(&attempt(&sandbox, &map("default", "a", "1").to_string(), "")), ["a configured"]);
    assert_eq!(sandbox.get("configmap a")["data"], json!({"key": "1", "theirs": "3"}));

    wanted["metadata"]["name"] = "kubectls".into();
    sandbox.sh(&format!("echo '{wanted}' | kubectl apply -f -")).ok();
    assert_eq!(results(&attempt(&sandbox, &wanted.to_string(), "")), ["kubectls unchanged"]);
    sandbox.write("input.yaml", map("default", "kubectls", "1").to_string());
    assert_eq!(results(&predicted(&sandbox, "apply -f input.yaml")), ["kubectls configured"]);
    assert_eq!(sandbox.get("configmap kubectls")["data"], json!({"key": "1"}));
    assert_converged(&sandbox, "apply -f input.yaml");
}

#[test]
fn after_random_changes_during_a_run_one_more_converges() {
    let (sandbox, mut random) = (Sandbox::running(), fastrand::Rng::with_seed(5));
    let binding = |n: usize, role: &str| {
        let (metadata, role) = (
            json!({"namespace": "default", "name": format!("o{n}")}),
            json!({"kind": "ClusterRole", "name": role, "apiGroup": super::RBAC}),
        );
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": metadata, "roleRef": role})
    };
    for round in 0..3 {
        let value = format!("round {round}");
        let wanted: Vec<_> =
            (0..40).flat_map(|n| [map("default", &format!("o{n}"), &value), binding(n, "view")]).collect();
        sandbox.write("input.yaml", list(&wanted));
        let mut meddle = || match (random.usize(..40), random.u8(..5)) {
            (n, 0) => format!("kubectl delete configmap o{n} o{}", n / 2),
            (n, 1) => format!(r#"kubectl patch configmap o{n} -p '{{"data": {{"key": "theirs"}}}}'"#),
            (n, 2) => format!("kubectl set subject rolebinding o{n} --user intruder"),
            (n, 3) => format!("kubectl delete rolebinding o{n}"),
            (n, _) => format!("echo '{}' | kubectl replace --force -f -", binding(n, "edit")),
        };
        let meddling: Vec<_> = (0..12).map(|_| meddle()).collect();
        let script = format!(
            "rm -f done; (set +e; {}; touch done) & until [ -e done ]; do bootstrap apply -f input.yaml || true; done",
            meddling.join("; ")
        );
        sandbox.sh(&script).ok();
        sandbox.sh(&format!("{} || true", meddle())).ok();

        sandbox.bootstrap("apply -f input.yaml").ok();
        assert_converged(&sandbox, "apply -f input.yaml");
        let live = sandbox.get("configmaps,rolebindings --field-selector metadata.name!=kube-root-ca.crt");
        let is_right = |object: &&Value| {
            object["data"]["key"] == *value || (object["roleRef"]["name"] == "view" && object["subjects"].is_null())
        };
        assert_eq!(live["items"].as_array().unwrap().iter().filter(is_right).count(), 80);
    }
}
