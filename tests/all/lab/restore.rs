//! Going back to a snapshot.

use super::{Cluster, members};
use crate::support::{Lab, Machine, Sandbox, changes};

#[test]
#[ignore = "needs the lab"]
fn a_snapshot_undoes_later_changes_and_brings_back_a_cluster_that_has_lost_its_quorum() {
    let stranger = Sandbox::running();
    stranger.bootstrap("etcd snapshot $K/../foreign.db").ok();
    let lab = Lab::new();
    let [cp1, cp2, cp3] = lab.up(["cp1", "cp2", "cp3"]);
    let cluster = Cluster::init(cp1);
    [cp2, cp3].iter().for_each(|host| drop(host.bootstrap(&cluster.control_plane).ok()));
    // A node that joined is the harder one to make a cluster of.
    cp2.sh("kubectl create configmap before; bootstrap etcd snapshot good.db; kubectl delete configmap before; kubectl create configmap after").ok();
    assert_eq!(cp2.sh("etcdutl snapshot status good.db >&2; stat -c %a good.db").ok(), "600\n");

    let before = cp2.sh(&cp2.survey()).ok();
    cp2.sh("head -c 409632 good.db >short.db; head -c 9999 good.db >shorter.db; cp /etc/passwd text.db").ok();
    let foreign = stranger.path("../foreign.db");
    let rows = [
        ("short.db", "checksum"),
        ("shorter.db", "cut short"),
        ("text.db", "not an etcd database"),
        (&foreign, "another cluster"),
        ("good.db", "would form a second cluster"),
    ];
    for (file, saying) in rows {
        cp2.bootstrap(&format!("etcd restore --force {file}")).fails(1, &[saying]);
    }
    let revision =
        |list: serde_json::Value| list["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let latest = revision(cp2.sh("kubectl get --raw /api/v1/configmaps").json());
    [cp1, cp3].into_iter().for_each(|host| lab.power_off(host));
    cp2.sh("echo n | bootstrap etcd restore good.db").fails(1, &["nothing was restored"]);
    let plan = cp2.bootstrap("etcd restore good.db --dry-run -o json").json();
    assert_eq!(cp2.sh(&cp2.survey()).ok(), before);
    assert!(cp2.bootstrap("status").fails(3, &[]).stdout.contains("etcd has no quorum"));

    // The endpoint was the first machine's address.
    cp2.sh("ip address add 192.0.2.10/24 dev eth0").ok();
    assert_eq!(changes(&cp2.bootstrap("etcd restore good.db --force -o json").json()), changes(&plan));
    assert_eq!(
        cp2.kubectl("get configmaps -o name --field-selector metadata.name!=kube-root-ca.crt"),
        "configmap/before\n"
    );
    cp2.sh("kubectl get configmap before; kubectl get configmap after").fails(1, &["\"after\" not found"]);
    assert!(revision(cp2.sh("kubectl get --raw /api/v1/configmaps").json()) > latest);
    cp2.sh("grep -qr default/after /var/lib/etcd/before-restore-*/member").ok();

    cp2.kubectl("delete node cp1 cp3");
    let (again, [cp3, cp4]) = (Cluster::of(&cp2.bootstrap("init --upload-certs").ok()), lab.up(["cp3", "cp4"]));
    [cp3, cp4].iter().for_each(|host| drop(host.bootstrap(&again.control_plane).ok()));
    assert_eq!(members(cp2), ["cp2 voter", "cp3 voter", "cp4 voter"]);
    cp2.wait_for_nodes(&[cp2, cp3, cp4]);

    lab.power_off(cp4);
    let status = cp2.bootstrap("status").fails(3, &[]).stdout;
    assert!(
        status.contains("the etcd member cp4 does not answer") && status.contains("bootstrap etcd remove-member cp4"),
        "{status}"
    );
    cp2.sh("touch $K/pki/etcd/ca.crt; bootstrap init").fails(1, &["only 1 of its 3 voting members would be left"]);
}
