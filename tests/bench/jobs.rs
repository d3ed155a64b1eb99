//! What is timed. Each job starts from fresh hosts, and checks that its work was done.

use crate::support::{Lab, Machine};
use crate::{Figure, Side, timed};

type Job = fn(Side) -> Vec<Figure>;

pub const ALL: [(&str, Job); 2] = [("apply", |side| apply(side, 1_000)), ("apply-large", |side| apply(side, 10_000))];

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
