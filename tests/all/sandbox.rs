//! `init` against a real etcd and API server.

use serde_json::json;

use crate::support::{BOOTSTRAP, Machine, Sandbox, assert_converged, changes, eventually, predicted};

const BINDING: &str = "clusterrolebinding kubeadm:cluster-admins";

fn wait_until_admin_is_refused(sandbox: &Sandbox) {
    eventually("admin.conf losing its rights", || {
        (sandbox.sh("kubectl auth can-i '*' '*'").stdout == "no\n").then_some(())
    });
}

#[test]
fn a_sandbox_comes_up_as_planned_stays_as_it_is_and_goes_away() {
    let sandbox = Sandbox::new();
    let first = predicted(&sandbox, "init --upload-certs");
    assert!(
        first["skipped"]
            .as_array()
            .unwrap()
            .contains(&json!({"phase": "kubelet-start", "reason": "a sandbox has no node"}))
    );
    assert_eq!(sandbox.kubectl("auth can-i '*' '*'"), "yes\n");
    sandbox.kubectl("create deployment web --image none");
    eventually("the controller manager making a pod", || sandbox.get("pods")["items"].get(0).cloned());

    let second = assert_converged(&sandbox, "init --upload-certs");
    assert_eq!((&second["tokens"], &second["certificateKey"]), (&first["tokens"], &first["certificateKey"]));

    predicted(&sandbox, "reset --force");
    assert_eq!(sandbox.sh(&sandbox.survey()).ok(), "");
    assert_converged(&sandbox, "reset --force");
}

#[test]
fn the_admin_binding_is_made_as_super_admin_and_never_forced_back() {
    let sandbox = Sandbox::running();
    sandbox.sh("mv $K/super-admin.conf .").ok();
    assert_converged(&sandbox, "init phase bootstrap-token");

    sandbox.kubectl(&format!("delete {BINDING} --wait=false"));
    wait_until_admin_is_refused(&sandbox);
    sandbox
        .bootstrap("init phase bootstrap-token")
        .fails(1, &["super-admin.conf is missing", "init phase kubeconfig super-admin"]);
    sandbox.sh("mv super-admin.conf $K").ok();
    assert_eq!(changes(&predicted(&sandbox, "init")), ["created ClusterRoleBinding kubeadm:cluster-admins"]);

    sandbox.kubectl(&format!(r#"patch {BINDING} -p '{{"subjects": [{{"kind": "Group", "name": "others"}}]}}'"#));
    wait_until_admin_is_refused(&sandbox);
    let refusal = sandbox.bootstrap("init").fails(1, &["it binds Group others to ClusterRole cluster-admin"]).stderr;
    sandbox.sh(refusal.split('`').nth(1).unwrap()).ok();
    sandbox.bootstrap("init").ok();
    assert_eq!(sandbox.kubectl("auth can-i '*' '*'"), "yes\n");
}

#[test]
fn deleted_and_tampered_objects_are_put_back() {
    let sandbox = Sandbox::running();
    sandbox.kubectl("delete clusterrolebinding kubeadm:kubelet-bootstrap kubeadm:get-nodes");
    sandbox.kubectl("create clusterrolebinding kubeadm:get-nodes --clusterrole cluster-admin --group anyone");
    sandbox.kubectl(r#"patch clusterrole kubeadm:get-nodes --type json -p '[{"op": "add", "path": "/rules/0/verbs/-", "value": "delete"}]'"#);
    let expected = [
        "created ClusterRoleBinding kubeadm:kubelet-bootstrap",
        "updated ClusterRole kubeadm:get-nodes",
        "updated ClusterRoleBinding kubeadm:get-nodes",
    ];
    assert_eq!(changes(&predicted(&sandbox, "init")), expected);
    assert_eq!(sandbox.get("clusterrole kubeadm:get-nodes")["rules"][0]["verbs"], json!(["get"]));
    assert_eq!(sandbox.get("clusterrolebinding kubeadm:get-nodes")["roleRef"]["name"], "kubeadm:get-nodes");
    assert_converged(&sandbox, "init");
}

#[test]
fn a_given_token_is_kept_but_a_deleted_one_is_never_revived() {
    let (sandbox, token) = (Sandbox::new(), "abcdef.0123456789abcdef");
    sandbox.bootstrap(&format!("init --token {token} --token-ttl 0")).ok();
    assert_eq!(assert_converged(&sandbox, "init")["tokens"], json!([token]));
    assert_eq!(sandbox.sh("grep -rl 0123456789abcdef $K --exclude-dir etcd || true").ok(), "");

    sandbox.kubectl("-n kube-system delete secret bootstrap-token-abcdef");
    let signatures = || sandbox.get("-n kube-public configmap cluster-info")["data"].take();
    eventually("its signature being withdrawn", || signatures().get("jws-kubeconfig-abcdef").is_none().then_some(()));
    let hidden = sandbox.bootstrap("init --skip-token-print -v 9");
    let report = assert_converged(&sandbox, "init");
    let (id, secret) = report["tokens"][0].as_str().unwrap().split_once('.').unwrap();
    assert!(id != "abcdef" && !hidden.stderr.contains(secret) && !hidden.ok().contains(secret));
    assert_eq!(sandbox.get(&format!("-n kube-system secret bootstrap-token-{id}"))["data"].get("expiration"), None);
}

#[test]
fn a_bare_run_keeps_the_settings_and_a_breaking_change_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.bootstrap("init --service-cidr 10.112.0.0/16 --apiserver-cert-extra-sans api.example.com").ok();
    assert_converged(&sandbox, "init");
    sandbox
        .bootstrap("init --service-cidr 10.96.0.0/12")
        .fails(1, &["serviceSubnet cannot change from 10.112.0.0/16 to 10.96.0.0/12"]);
    assert_converged(&sandbox, "init");
}

#[test]
fn single_phases_and_partial_files_cannot_break_a_running_cluster() {
    let sandbox = Sandbox::new();
    sandbox.bootstrap("init --control-plane-endpoint api.example.com").ok();
    sandbox
        .bootstrap("init phase certs apiserver --service-cidr 10.50.0.0/16")
        .fails(1, &["serviceSubnet cannot change"]);
    sandbox.write("init.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n");
    assert_converged(&sandbox, "init --config init.yaml");
    sandbox.write("cluster.yaml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n");
    sandbox
        .bootstrap("init --config cluster.yaml")
        .fails(1, &["controlPlaneEndpoint api.example.com:6443 cannot be removed"]);

    sandbox.bootstrap("init phase certs apiserver --apiserver-cert-extra-sans by-hand").ok();
    assert!(assert_converged(&sandbox, "init")["warnings"].to_string().contains("apiserver.crt keeps by-hand"));
    assert_eq!(predicted(&sandbox, "init --force")["changes"][0]["reason"], "SAN by-hand removed");
}

fn kill_all(sandbox: &Sandbox) {
    let pids = "find /proc/[0-9]*/fd/0 -lname \"$K/*\" 2>/dev/null | cut -d/ -f3";
    sandbox.sh(&format!("kill -KILL $({pids})")).ok();
    eventually("the processes ending", || sandbox.sh(pids).stdout.is_empty().then_some(()));
}

#[test]
fn an_edit_to_the_clusters_configuration_outlives_a_lost_admin_conf_and_a_stopped_server() {
    let sandbox = Sandbox::running();
    let edit = |name| {
        sandbox.kubectl(&format!("-n kube-system get cm kubeadm-config -o yaml | sed 's/clusterName: .*/clusterName: {name}/' | kubectl replace -f -"))
    };
    let stored = || sandbox.get("-n kube-system cm kubeadm-config")["data"]["ClusterConfiguration"].to_string();
    edit("first");
    sandbox.sh("rm $K/admin.conf $K/state/config.yaml; bootstrap init").ok();
    assert!(stored().contains("clusterName: first"));

    edit("second");
    kill_all(&sandbox);
    sandbox.bootstrap("init").ok();
    assert!(stored().contains("clusterName: second"));
    assert_eq!(sandbox.kubectl("config current-context"), "kubernetes-admin@second\n");
}

#[test]
fn a_sandbox_that_was_deleted_while_it_ran_can_still_be_reset() {
    let sandbox = Sandbox::running();
    // The controller manager makes its plugin folder again, which can be quick enough to make `rm` fail.
    sandbox
        .sh("rm -r $K || test ! -e $K/state/sandbox-ports.json; mkdir -p $K/state/flexvolume; bootstrap reset --force")
        .ok();
    assert_eq!(sandbox.sh(&sandbox.survey()).ok(), "");
}

#[test]
fn a_crash_is_named_and_the_corrected_command_succeeds() {
    let sandbox = Sandbox::new();
    let config = |flag| {
        format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\napiServer: {{extraArgs: [{{name: {flag}, value: '30'}}]}}"
        )
    };
    sandbox.write("config.yaml", config("audit-log-maxagee"));
    sandbox
        .bootstrap("init --config config.yaml")
        .fails(1, &["kube-apiserver ended", "unknown flag: --audit-log-maxagee"]);
    sandbox.write("config.yaml", config("audit-log-maxage"));
    sandbox.bootstrap("init --config config.yaml").ok();
    assert_converged(&sandbox, "init --config config.yaml");
}

#[test]
fn an_edited_manifest_is_not_lost_without_force() {
    let sandbox = Sandbox::running();
    sandbox.sh("sed -i 's/^\\( *- \\)kube-scheduler$/&\\n\\1--profiling=false/' $K/manifests/kube-scheduler.yaml").ok();
    sandbox.bootstrap("init").fails(1, &["kube-scheduler.yaml was edited", "-    - --profiling=false", "--force"]);
    let expected =
        ["restarted kube-scheduler".to_owned(), format!("updated {}", sandbox.path("manifests/kube-scheduler.yaml"))];
    assert_eq!(changes(&predicted(&sandbox, "init --force")), expected);
    sandbox.sh("grep -q profiling $K/manifests/.kube-scheduler.yaml.*.bak").ok();
}

#[test]
fn a_stopped_sandbox_starts_again_with_its_data() {
    let sandbox = Sandbox::running();
    sandbox.kubectl("create configmap kept");
    kill_all(&sandbox);
    sandbox.sh("mv $K/etcd away").ok();
    sandbox.bootstrap("init").fails(1, &["holds no etcd data"]);
    sandbox.sh("mv away $K/etcd").ok();
    let plan = sandbox.bootstrap("init --dry-run -o json").json();
    let started =
        ["started etcd", "started kube-apiserver", "started kube-controller-manager", "started kube-scheduler"];
    assert_eq!(changes(&plan), started);
    assert_eq!(changes(&sandbox.bootstrap("init -o json").json()), started);
    sandbox.kubectl("get configmap kept");
}

#[test]
fn a_run_killed_at_any_moment_is_finished_by_the_next() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(3));
    for _ in 0..8 {
        sandbox.sh(&format!("timeout --foreground -s KILL {:.2} $PROGRAM --sandbox $K init", 0.1 + random.f32() * 0.8));
    }
    sandbox.bootstrap("init").ok();
    assert_converged(&sandbox, "init");
    assert_eq!(sandbox.sh("find /proc/[0-9]*/fd/0 -lname \"$K/*\" 2>/dev/null | wc -l").ok(), "4\n");
}

#[test]
fn sandboxes_run_side_by_side_but_each_takes_one_run_at_a_time() {
    let (first, second) = (Sandbox::new(), Sandbox::new());
    std::thread::scope(|scope| {
        scope.spawn(|| first.bootstrap("init").ok());
        scope.spawn(|| second.bootstrap("init").ok());
        eventually("the run getting under way", || (first.sh("test -e $K/state").code == Some(0)).then_some(()));
        first.bootstrap("reset --force").fails(1, &["another run of bootstrap is changing"]);
    });
    first.kubectl("create namespace only-here");
    second.sh("kubectl get namespace only-here").fails(1, &["NotFound"]);
}

#[test]
fn a_user_who_is_not_root_can_run_one_whatever_the_proxy_variables_say() {
    let scratch = Sandbox::new();
    let script = format!(
        r#"mkdir bin home; cp {BOOTSTRAP} $(for name in etcd kube-apiserver kube-controller-manager kube-scheduler kubectl; do command -v $name; done) bin
        as=; [ $(id -u) != 0 ] || {{ chmod -R a+rX .; chown 65534 home; as='setpriv --reuid 65534 --regid 65534 --clear-groups'; }}
        $as env PATH=$PWD/bin:/usr/bin:/bin HOME=$PWD/home sh -ec '
            cd; id -u; trap "bootstrap --sandbox box reset --force >&2" EXIT
            HTTPS_PROXY=http://127.0.0.1:1 NO_PROXY=a, bootstrap --sandbox box init >&2
            kubectl --kubeconfig box/admin.conf auth can-i create secrets'
        test ! -e home/box"#
    );
    let output = scratch.sh(&script).ok();
    assert!(!output.starts_with("0\n") && output.ends_with("\nyes\n"), "{output}");
}
