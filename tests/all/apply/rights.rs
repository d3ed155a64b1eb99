//! Roles and bindings, and users who are not cluster admins.

use serde_json::json;

use super::{RBAC, attempt, grant, results, sample};
use crate::support::{Machine, Sandbox, assert_converged, changes, eventually, predicted};

#[test]
fn a_controller_gets_its_one_lease_in_any_file_order_and_tampering_is_repaired() {
    let (sandbox, mut random) = (Sandbox::running(), fastrand::Rng::with_seed(1));
    for round in 0..6 {
        let text = sample("controller.yaml")
            .replace("widgets", &format!("w{round}"))
            .replace("widget-c", &format!("w{round}-c"));
        let mut documents: Vec<_> = text.split("---\n").collect();
        random.shuffle(&mut documents);
        documents.iter().enumerate().for_each(|(index, text)| sandbox.write(&format!("in/{index}.yaml"), text));
        assert_eq!(changes(&sandbox.bootstrap("apply -f in -o json").json()).len(), 6);
    }
    let kubectl = "kubectl -n w5 --as system:serviceaccount:w5:controller";
    let lease = |verb, name| {
        let object = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": {"holderIdentity": verb}});
        sandbox.sh(&format!("echo '{object}' | {kubectl} {verb} -f -"))
    };
    eventually("the rights taking effect", || (lease("create", "widget-leader").code == Some(0)).then_some(()));
    lease("replace", "widget-leader").ok();
    lease("create", "other").ok();
    lease("replace", "other").fails(1, &["Forbidden"]);

    sandbox.sh(r#"kubectl -n w5 patch role leader-election --type json -p '[{"op": "remove", "path": "/rules/0/resourceNames"}]'
        kubectl -n w5 set subject rolebinding leader-election --user intruder
        kubectl patch clusterrole w5-controller -p '{"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"a": "b"}}]}, "rules": []}'
        kubectl delete clusterrolebinding w5-controller
        kubectl create clusterrolebinding w5-controller --clusterrole cluster-admin --user intruder"#).ok();
    eventually("the role being aggregated", || {
        sandbox.get("clusterrole w5-controller")["rules"].is_null().then_some(())
    });
    assert_eq!(changes(&predicted(&sandbox, "apply -f in")).len(), 4);
    assert!(!sandbox.kubectl("get rolebindings,clusterrolebindings -A -o yaml").contains("intruder"));
    assert_eq!(sandbox.get("-n w5 role leader-election")["rules"][0]["resourceNames"], json!(["widget-leader"]));
    assert_converged(&sandbox, "apply -f in");
}

#[test]
fn a_user_who_is_no_admin_needs_roles_in_the_custom_stage() {
    let sandbox = Sandbox::running();
    let own = json!({"apiGroups": [RBAC], "resources": ["roles", "rolebindings"], "verbs": ["get", "create", "patch", "delete"]});
    grant(&sandbox, "ada", json!([own, {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]));
    let pair = |role: &str, subject: &str| {
        format!(
            "{{apiVersion: {RBAC}/v1, kind: RoleBinding, metadata: {{name: readers}}, subjects: [{{kind: User, name: {subject}}}], \
               roleRef: {{apiGroup: {RBAC}, kind: Role, name: {role}}}}}\n---\n\
             {{apiVersion: {RBAC}/v1, kind: Role, metadata: {{name: {role}}}, rules: [{{apiGroups: [''], resources: [pods], verbs: [get]}}]}}"
        )
    };
    let report = attempt(&sandbox, &pair("reader", "bob"), "--as ada --custom-stage-kinds=");
    assert_eq!(results(&report), ["reader skipped", "readers failed MissingRole"]);
    let error = &report["error"];
    assert_eq!(error["code"], "MissingRole");
    assert!(
        error["message"].to_string().contains("RoleBinding default/readers: its Role default/reader does not exist")
    );
    assert_eq!(changes(&predicted(&sandbox, "apply -f input.yaml --as ada")).len(), 2);

    let report =
        attempt(&sandbox, &pair("viewer", "bob"), &format!("--as ada --custom-stage-kinds ' Secret , {RBAC}/Role '"));
    assert_eq!(results(&report), ["readers configured", "viewer created"]);
    sandbox.bootstrap("apply -f input.yaml --as eve").fails(1, &["\"eve\" cannot get"]);
    sandbox.bootstrap("apply -f input.yaml --as eve --as-group a,b --as-group system:masters").ok();
}

#[test]
fn a_binding_is_not_deleted_if_it_could_not_be_made_again() {
    let sandbox = Sandbox::running();
    grant(
        &sandbox,
        "ada",
        json!([{"apiGroups": [RBAC], "resources": ["clusterrolebindings"], "verbs": ["get", "create", "patch", "delete"]}]),
    );
    let rebound = |name: &str| {
        format!(
            "{{apiVersion: {RBAC}/v1, kind: ClusterRoleBinding, metadata: {{name: '{name}'}}, roleRef: {{apiGroup: {RBAC}, kind: ClusterRole, name: admin}}}}"
        )
    };
    let before = sandbox.kubectl("get clusterrolebindings -o yaml");
    assert_eq!(
        results(&attempt(&sandbox, &rebound("kubeadm:cluster-admins"), "")),
        ["kubeadm:cluster-admins failed ImmutableField"]
    );
    assert_eq!(
        results(&attempt(&sandbox, &rebound("kubeadm:get-nodes"), "--as ada --force")),
        ["kubeadm:get-nodes failed ApiFailed"]
    );
    assert_eq!(sandbox.kubectl("get clusterrolebindings -o yaml"), before);
}
