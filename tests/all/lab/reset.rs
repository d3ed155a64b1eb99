//! Shrinking a cluster.

use super::{Cluster, INIT, members};
use crate::support::{Host, Lab, Machine, assert_converged, eventually, predicted};

fn takes_writes(host: Host, name: &str) {
    eventually("a write going through", || {
        (host.sh(&format!("kubectl --request-timeout 3s create configmap {name}")).code == Some(0)).then_some(())
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_reset_after_a_killed_join_takes_its_member_out_and_leaves_the_cluster_healthy() {
    let lab = Lab::new();
    let [cp1, cp2] = lab.up(["cp1", "cp2"]);
    let cluster = Cluster::init(cp1);
    for (step, name) in [("promoted", "voter"), ("as a learner", "learner")] {
        cp2.kill_after(&cluster.control_plane, step);
        assert_eq!(members(cp1).len(), 2);
        cp2.bootstrap("reset --force").ok();
        takes_writes(cp1, name);
        assert_eq!(members(cp1), ["cp1 voter"]);
    }
    cp2.bootstrap(&cluster.control_plane).ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_member_leaves_without_any_api_server_and_keeps_its_data_when_it_cannot() {
    let lab = Lab::new();
    let [cp1, cp2, cp3] = lab.up(["cp1", "cp2", "cp3"]);
    let cluster = Cluster::init(cp1);
    for host in [cp2, cp3] {
        host.bootstrap(&cluster.control_plane).ok();
    }
    for host in [cp1, cp2, cp3] {
        host.sh("systemctl stop kubelet; pkill -KILL ^kube-; while pgrep ^kube-; do sleep 0.1; done").ok();
    }
    // Only the id in its data still says which member this is.
    cp3.sh(
        "pkill -KILL etcd; sed -i s/192.0.2.12:2380/192.0.2.99:2380/ $K/manifests/etcd.yaml; bootstrap reset --force",
    )
    .ok();
    assert_eq!(members(cp1), ["cp1 voter", "cp2 voter"]);

    // The founder's manifest names no other member, and with etcd down only its data can.
    for host in [cp1, cp2] {
        host.sh("pkill etcd; while pgrep etcd; do sleep 0.1; done").ok();
    }
    let before = cp1.sh(&cp1.survey()).ok();
    cp1.bootstrap("reset --force").fails(1, &["https://192.0.2.11:2380 count on this one", "--abandon-etcd-member"]);
    assert_eq!(cp1.sh(&format!("test -e /var/lib/etcd/member/wal; {}", cp1.survey())).ok(), before);
    cp1.sh("truncate -s 100 /var/lib/etcd/member/snap/db").ok();
    cp1.bootstrap("reset --force").fails(1, &["database cannot be read"]);
    cp1.sh("bootstrap reset --force --abandon-etcd-member; test ! -e /var/lib/etcd/member").ok();
}

#[test]
#[ignore = "needs the lab"]
fn a_busy_mount_stops_a_reset_before_it_begins_and_nothing_mounted_is_ever_deleted() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.bootstrap(INIT).ok();
    cp1.wait_for_nodes(&[cp1]);
    cp1.sh("mkdir -p volume '/var/lib/kubelet/a b' $K/pki/disk; echo precious >volume/data; echo mine >/var/lib/etcd/notes
        mount --bind volume '/var/lib/kubelet/a b'; mount --bind volume $K/pki/disk
        systemd-run -u user -p DefaultDependencies=no -p Type=exec --working-directory '/var/lib/kubelet/a b' sleep 1000").ok();
    let before = cp1.sh(&cp1.survey()).ok();
    cp1.bootstrap("reset --force").fails(1, &["/var/lib/kubelet/a b is in use by sleep"]);
    assert_eq!(cp1.sh(&cp1.survey()).ok(), before);
    takes_writes(cp1, "still-here");

    cp1.sh("systemctl stop user").ok();
    let notes = predicted(&cp1, "reset --force")["notes"].to_string();
    assert!(notes.contains("the mount at /etc/kubernetes/pki/disk") && notes.contains("/etc/cni/net.d"), "{notes}");
    assert_eq!(
        cp1.sh("cat volume/data; find $K /var/lib/kubelet /var/lib/etcd -type f").ok(),
        "precious\n/etc/kubernetes/pki/disk/data\n/var/lib/etcd/notes\n"
    );
    assert_converged(&cp1, "reset --force");
    cp1.bootstrap("init --service-cidr 10.112.0.0/16").ok();
}
