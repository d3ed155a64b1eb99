//! `status` names each problem, and its fix mends it. A dead etcd member is among the tests of restoring.

use serde_json::Value;

use super::renew::SHORTEN;
use super::{Cluster, INIT};
use crate::support::{Host, Lab, Machine, eventually};

fn problems(host: Host) -> Vec<Value> {
    let run = host.bootstrap("status -o json");
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    let problems = report["problems"].as_array().unwrap_or_else(|| panic!("{report}")).clone();
    assert_eq!(run.code, Some(if problems.is_empty() { 0 } else { 3 }));
    problems
}

#[test]
#[ignore = "needs the lab"]
fn each_problem_is_named_with_its_fix() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    w1.bootstrap(&Cluster::of(&cp1.bootstrap(INIT).ok()).worker).ok();
    cp1.wait_for_nodes(&[cp1, w1]);
    let before = cp1.sh(&cp1.survey()).ok();
    assert_eq!((problems(cp1), problems(w1)), (vec![], vec![]));
    assert_eq!(cp1.sh(&cp1.survey()).ok(), before);

    let shorten = format!("{SHORTEN} CA=$K/pki DAYS=9; pair front-proxy-client front-proxy-ca");
    let rebind = r#"kubectl patch clusterrolebinding kubeadm:cluster-admins -p '{"subjects": [{"kind": "Group", "name": "others"}]}'"#;
    let crash =
        "sed -i 's/--leader-elect=/--leader-elekt=/' $K/manifests/kube-scheduler.yaml; systemctl restart kubelet";
    // The damage, what is said of it, and the fix where that is more than the printed command.
    let rows = [
        (w1, "systemctl stop kubelet", "KubeletStopped", "stopped", None),
        (cp1, &shorten, "CertificateExpiring", "front-proxy-client", None),
        (cp1, rebind, "AdminBindingChanged", "binds Group others", None),
        (cp1, "kubectl delete clusterrole kubeadm:get-nodes", "Drift", "ClusterRole kubeadm:get-nodes", None),
        (
            w1,
            "echo 'maxPods: 9' >>/var/lib/kubelet/config.yaml",
            "FileEdited",
            "config.yaml",
            Some("bootstrap upgrade node --force"),
        ),
        (cp1, crash, "FileEdited", "kube-scheduler.yaml was edited", Some("true")),
        (cp1, "true", "ComponentCrashing", "unknown flag: --leader-elekt", Some("bootstrap init --force")),
    ];
    for (host, damage, kind, saying, fix) in rows {
        host.sh(damage).ok();
        let problem = eventually(kind, || problems(host).into_iter().find(|problem| problem["kind"] == kind));
        assert!(problem["message"].to_string().contains(saying), "{problem}");
        host.sh(fix.unwrap_or(problem["fix"].as_str().unwrap())).ok();
    }
    eventually("all being well again", || (problems(cp1).is_empty() && problems(w1).is_empty()).then_some(()));

    cp1.sh("systemctl stop kubelet; pkill -KILL kube-apiserver").ok();
    let screen = cp1.bootstrap("status").fails(3, &["2 problems"]).stdout;
    assert!(
        screen.contains("the kubelet is stopped") && screen.contains("cp1    ") && screen.contains("364d left"),
        "{screen}"
    );
}
