//! Kills at any moment, and faults of a machine or of the network between machines.

use super::{CLUSTER_HEADER, Cluster, INIT, INIT_HEADER, members};
use crate::support::{Lab, Machine, assert_converged, is_long, kill_after_each_effect};

#[test]
#[ignore = "needs the lab"]
fn init_killed_at_a_random_moment_is_finished_by_the_next() {
    let mut random = fastrand::Rng::with_seed(50);
    for _ in 0..if is_long() { 50 } else { 1 } {
        let lab = Lab::new();
        let [cp1] = lab.up(["cp1"]);
        cp1.kill_within(INIT, 4.5, &mut random);
        cp1.bootstrap(INIT).ok();
        cp1.wait_for_nodes(&[cp1]);
        assert_converged(&cp1, INIT);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_control_plane_join_killed_at_a_random_moment_or_after_each_effect_is_finished_by_the_next() {
    let (lab, mut random) = (Lab::new(), fastrand::Rng::with_seed(20));
    let [cp1] = lab.up(["cp1"]);
    let cluster = Cluster::init(cp1);
    for round in 0..=if is_long() { 20 } else { 0 } {
        let [cp2] = lab.up(["cp2"]);
        if round == 0 {
            assert!(kill_after_each_effect(&cp2, &cluster.control_plane).len() > if is_long() { 30 } else { 4 });
        } else {
            cp2.kill_within(&cluster.control_plane, 6.0, &mut random);
            cp2.bootstrap(&cluster.control_plane).ok();
        }
        assert_eq!(members(cp1), ["cp1 voter", "cp2 voter"]);
        assert_converged(&cp2, &cluster.control_plane);
        cp2.bootstrap("reset --force").ok();
        lab.power_off(cp2);
        cp1.kubectl("delete node cp2");
    }
}

#[test]
#[ignore = "needs the lab"]
fn what_will_not_heal_is_named_and_the_corrected_command_succeeds() {
    let lab = Lab::new();
    let [cp1, cp2] = lab.up(["cp1", "cp2"]);
    let init = |more: &str| {
        cp1.write(
            "c.yaml",
            format!(
                "{CLUSTER_HEADER}controlPlaneEndpoint: 192.0.2.10\nnetworking: {{podSubnet: 10.244.0.0/16}}\n{more}"
            ),
        );
        cp1.bootstrap("init --config c.yaml --upload-certs --skip-phases preflight")
    };
    init("apiServer: {extraVolumes: [{name: a, hostPath: /nowhere, mountPath: /a, pathType: File}]}")
        .fails(1, &["the kubelet cannot start kube-apiserver", "/nowhere is not a file"]);
    cp1.write(
        "patches/kube-apiserver.yaml",
        "spec: {containers: [{name: kube-apiserver, image: '127.0.0.1:1/none:1'}]}",
    );
    init(&format!("---\n{INIT_HEADER}patches: {{directory: patches}}"))
        .fails(1, &["the kubelet cannot start kube-apiserver", "127.0.0.1:1/none:1"]);
    cp1.sh("rm patches/*").ok();
    cp1.sh("systemd-run -u stranger -p DefaultDependencies=no busybox httpd -f -p 10259").ok();
    init("").fails(1, &["kube-scheduler keeps exiting", "address already in use"]);
    cp1.sh("systemctl stop stranger containerd").ok();
    init("").fails(1, &["the container runtime"]);
    cp1.sh("systemctl start containerd").ok();
    let join = Cluster::of(&init("").ok()).control_plane;

    cp2.sh(&format!("faketime -f -7230 bootstrap {join}")).fails(1, &["clock is 2h0m", "behind the cluster's"]);
    cp2.sh(&format!("faketime -f +1h bootstrap {join}")).fails(1, &["ahead of the cluster's"]);
    cp2.sh("test ! -e $K; iptables -A OUTPUT -p tcp --dport 2380 -j DROP").ok();
    cp2.bootstrap(&join).fails(1, &["https://192.0.2.10:2380 cannot be reached"]);
    cp2.sh("iptables -F OUTPUT").ok();
    cp2.bootstrap(&join).ok();
    assert_eq!(members(cp1), ["cp1 voter", "cp2 voter"]);
}
