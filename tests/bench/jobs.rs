//! What is timed. Each job starts from fresh hosts, and checks that its work was done.

use crate::support::{Lab, Machine};
use crate::{Figure, Side, timed};

type Job = fn(Side) -> Vec<Figure>;

pub const ALL: [(&str, Job); 5] = [
    ("upgrade", upgrade),
    ("reconfigure", reconfigure),
    ("upkeep", upkeep),
    ("apply", |side| apply(side, 1_000)),
    ("apply-large", |side| apply(side, 10_000)),
];

const INIT: &str = "init --pod-network-cidr 10.244.0.0/16 --kubernetes-version $(kubelet --version | cut -d' ' -f2)";

/// ConfigMaps in 20 namespaces.
fn apply(side: Side, count: usize) -> Vec<Figure> {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.bootstrap(INIT).ok();
    cp1.wait_for_nodes(&[cp1]);
    let namespaces = (0..20).map(|n| format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: n{n}\n"));
    let maps = (0..count).map(|n| {
        let metadata = format!("  name: m{n}\n  namespace: n{}\n  labels:\n    app: bench\n", n % 20);
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n{metadata}data:\n  key: value {n}\n")
    });
    cp1.write("all.yaml", namespaces.chain(maps).collect::<Vec<_>>().join("---\n"));
    let command =
        if side == Side::Ours { "bootstrap apply -f all.yaml" } else { "kubectl apply --server-side -f all.yaml" };
    let figures =
        ["first run", "unchanged"].map(|run| timed(cp1, format!("`apply` of {count} objects, {run}"), command).0);
    assert_eq!(cp1.kubectl("get configmaps -A -l app=bench -o name").lines().count(), count);
    figures.into()
}

/// One node that kubeadm made.
fn upgrade(side: Side) -> Vec<Figure> {
    let lab = Lab::with_kubernetes("1.33.4");
    let [cp1] = lab.up(["cp1"]);
    cp1.sh(&format!("kubeadm {INIT}")).ok();
    cp1.wait_for_nodes(&[cp1]);
    lab.install(cp1, "1.34.3");
    let (figure, _) =
        timed(cp1, "`upgrade apply`, 1.33.4 to 1.34.3", &format!("{} upgrade apply v1.34.3 --yes", side.program()));
    assert!(cp1.kubectl("get --raw /version").contains("v1.34.3"));
    vec![figure]
}

/// The longest time without an answer from the API server, on a node that each program made.
fn reconfigure(side: Side) -> Vec<Figure> {
    let lab = Lab::new();
    let ([cp1], program) = (lab.up(["cp1"]), side.program());
    cp1.sh(&format!("{program} {INIT}")).ok();
    cp1.wait_for_nodes(&[cp1]);
    let flag = "apiServer: {extraArgs: [{name: audit-log-maxage, value: '2'}]}\nnetworking: {podSubnet: 10.244.0.0/16}";
    cp1.write(
        "c.yaml",
        format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n{flag}"),
    );
    let change = if side == Side::Ours { "bootstrap init" } else { "kubeadm init phase control-plane apiserver" };
    let answers = cp1.sh(&format!(
        "ready() {{ curl -skfm 1 -o /dev/null https://192.0.2.10:6443/readyz && date +%s.%N; }}
        ready; (sleep 1; {change} --config c.yaml >&2) &
        until pgrep -f '^kube-apiserver .*audit-log-maxage' >&2 && ready; do ready || true; sleep 0.1; done; wait $!"
    ));
    let times: Vec<f64> = answers.ok().lines().map(|line| line.parse().unwrap()).collect();
    let seconds = times.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
    vec![Figure { name: "Downtime for an API server flag".to_owned(), seconds, peak_mib: None }]
}

/// kubeadm's renewal restarts nothing, so it does less.
fn upkeep(side: Side) -> Vec<Figure> {
    let lab = Lab::new();
    let ([cp1], program) = (lab.up(["cp1"]), side.program());
    cp1.sh(&format!("{program} {INIT}")).ok();
    cp1.wait_for_nodes(&[cp1]);
    let etcdctl =
        "etcdctl --cacert $K/pki/etcd/ca.crt --cert $K/pki/etcd/peer.crt --key $K/pki/etcd/peer.key snapshot save a.db";
    let commands = [
        ("`init` again, with nothing to do", format!("{program} {INIT} --ignore-preflight-errors all")),
        ("`certs check-expiration`", format!("{program} certs check-expiration")),
        (
            "`etcd snapshot`, beside etcdctl",
            if side == Side::Ours { "bootstrap etcd snapshot a.db" } else { etcdctl }.to_owned(),
        ),
        ("`certs renew all`", format!("{program} certs renew all")),
    ];
    commands.iter().map(|(name, command)| timed(cp1, name, command).0).collect()
}
