//! Replacing the CAs of a running cluster.

use super::Cluster;
use crate::support::{Lab, Machine, assert_converged, eventually, predicted};

#[test]
#[ignore = "needs the lab"]
fn the_cas_are_rotated_with_a_kill_in_each_stage() {
    let lab = Lab::new();
    let hosts @ [cp1, cp2, w1] = lab.up(["cp1", "cp2", "w1"]);
    let cluster = Cluster::init(cp1);
    cp2.bootstrap(&cluster.control_plane).ok();
    w1.bootstrap(&cluster.worker).ok();
    cp1.wait_for_nodes(&hosts);
    cp1.sh("cp -r $K old").ok();
    let [trust, sign, drop] = ["trust", "sign", "drop"].map(|stage| format!("certs rotate-ca {stage}"));

    w1.bootstrap(&trust).fails(1, &["control planes first"]);
    cp1.kill_after(&trust, "pki/front-proxy-ca.crt");
    cp1.kill_after(&trust, "Restarted etcd");
    let report = cp1.bootstrap(&format!("{trust} -o json")).json();
    assert!(report["next"].to_string().contains("on cp2, w1"), "{report}");
    cp1.bootstrap(&sign).fails(1, &["not every node has finished `trust`", "cp2, w1"]);
    cp2.bootstrap(&trust).fails(1, &["--certificate-key"]);
    predicted(&cp2, &format!("{trust} --certificate-key {}", report["certificateKey"]));
    predicted(&w1, &trust);
    assert_converged(&cp1, &trust);

    cp1.bootstrap(&drop).fails(1, &["at the stage `trust`"]);
    cp2.kill_after(&sign, "pki/ca.key");
    cp2.kill_after(&sign, "pki/apiserver.key");
    cp2.bootstrap(&sign).ok();
    w1.bootstrap(&sign).fails(1, &["not every control plane has finished"]);
    predicted(&cp1, &sign);
    w1.kill_after(&sign, "kubelet-client-");
    w1.bootstrap(&sign).ok();

    cp1.kill_after(&drop, "pki/ca.crt");
    hosts.iter().for_each(|host| _ = host.bootstrap(&drop).ok());
    assert!(assert_converged(&cp1, &drop)["next"].to_string().contains("complete"));
    assert_converged(&cp1, "init --skip-phases bootstrap-token");

    let [w2] = lab.up(["w2"]);
    w2.sh(&cp2.bootstrap("token create --print-join-command").ok()).ok();
    cp1.wait_for_nodes(&[cp1, cp2, w1, w2]);
    // The pod borrows this machine's curl.
    let secrets = "/var/run/secrets/kubernetes.io/serviceaccount";
    let script = format!(
        "cp -L {secrets}/* /host/tmp/; chroot /host curl -sSf --cacert /tmp/ca.crt -H \"Authorization: Bearer $(cat {secrets}/token)\" https://10.96.0.1/api"
    );
    let script = script.replace("/tmp/", "/var/lib/home/");
    let pod = serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": {
        "nodeName": "w1", "hostNetwork": true, "restartPolicy": "OnFailure", "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        "containers": [{"name": "a", "image": "lab.example/busybox:1", "args": ["sh", "-ec", script], "volumeMounts": [{"name": "host", "mountPath": "/host"}]}],
    }});
    cp1.write("pod.json", pod.to_string());
    cp1.bootstrap("apply -f pod.json --wait --timeout 2m").ok();
    assert!(cp1.kubectl("logs client").contains("APIVersions"));

    for server in ["10", "11"] {
        let old = "--cert old/pki/apiserver-kubelet-client.crt --key old/pki/apiserver-kubelet-client.key";
        let status = format!(
            "curl -s -o /dev/null -w '%{{http_code}}' --cacert $K/pki/ca.crt {old} https://192.0.2.{server}:6443/api"
        );
        assert_eq!(cp1.sh(&status).ok(), "401");
        let etcd = format!(
            "curl -sS --cacert $K/pki/etcd/ca.crt https://192.0.2.{server}:2379/version --cert $pki/etcd/peer.crt --key $pki/etcd/peer.key"
        );
        cp1.sh(&format!("pki=$K/pki; {etcd}; pki=old/pki; ! {etcd}")).ok();
    }
    let stale = "kubectl get configmaps -A --field-selector metadata.name!=bootstrap-ca-rotation -o yaml | grep -cF -e $(tail -3 old/pki/ca.crt | head -1) -e $(tail -3 old/pki/front-proxy-ca.crt | head -1)";
    eventually("the old CAs leaving every ConfigMap", || (cp1.sh(stale).stdout == "0\n").then_some(()));
}
