//! A hardened cluster with two control planes.

use super::{CLUSTER_HEADER, Cluster, ENDPOINT, INIT};
use crate::support::{Lab, Machine, assert_converged};

#[test]
#[ignore = "needs the lab"]
fn a_secret_written_through_one_control_plane_is_read_through_the_other_and_is_encrypted_in_etcd() {
    let lab = Lab::new();
    let [cp1, cp2] = lab.up(["cp1", "cp2"]);
    for (path, saying) in
        [("/etc/hosts", "/etc/hosts is not mounted"), ("/etc/ssl/certs/no", "does not exist on this node")]
    {
        cp1.write(
            "config.yaml",
            format!("{CLUSTER_HEADER}apiServer: {{extraArgs: [{{name: token-auth-file, value: {path}}}]}}"),
        );
        cp1.bootstrap("init --config config.yaml").fails(1, &["--token-auth-file", saying]);
    }
    cp1.sh("test ! -e $K").ok();

    let cluster = Cluster::of(&cp1.bootstrap(&format!("{INIT} {ENDPOINT} --upload-certs --hardened")).ok());
    cp2.bootstrap(&cluster.control_plane).ok();
    cp1.kubectl("create secret generic word --from-literal key=swordfish");
    assert_eq!(
        cp2.sh("kubectl -s https://192.0.2.11:6443 get secret word -o jsonpath={.data.key} | base64 -d").ok(),
        "swordfish"
    );
    let stored = cp2
        .sh("cd $K/pki/etcd; etcdctl --cacert ca.crt --cert peer.crt --key peer.key get /registry/secrets/default/word")
        .ok();
    assert!(stored.contains("k8s:enc:secretbox:v1:key1") && !stored.contains("swordfish"), "{stored}");
    cp2.sh("grep -q '\"name\":\"word\"' /var/log/kubernetes/audit/audit.log").ok();

    cp1.wait_for_nodes(&[cp1, cp2]);
    assert_converged(&cp1, "init");
    assert_converged(&cp2, &cluster.control_plane);
    assert_converged(&cp2, "init");
    cp2.sh("bootstrap reset --force; test -z \"$(find $K -type f)\"").ok();
}
