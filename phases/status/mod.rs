//! `status`: how a node is, and for each problem the command that mends it. It only reads.

mod cluster;
pub mod drift;
mod machine;

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::renewal::Expiry;
use crate::engine::Context;

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub struct Problem {
    /// A name that programs can rely on.
    pub kind: &'static str,
    pub message: String,
    pub fix: String,
}

#[derive(Serialize)]
pub struct Program {
    pub name: String,
    pub state: &'static str,
    pub version: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub node: String,
    pub role: &'static str,
    /// The version that the cluster's configuration names.
    pub cluster_version: Option<String>,
    pub components: Vec<Program>,
    pub etcd: Option<Etcd>,
    pub certificates: Vec<Expiry>,
    pub admin_binding: Option<&'static str>,
    /// What converging the node would change. Nothing if that cannot be told.
    pub drift: Option<Vec<String>>,
    pub problems: Vec<Problem>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    pub has_quorum: bool,
    pub members: Vec<Value>,
}

impl Status {
    fn add(&mut self, kind: &'static str, message: impl ToString, fix: impl ToString) {
        self.problems.push(Problem { kind, message: message.to_string(), fix: fix.to_string() });
    }

    fn has(&self, kind: &str) -> bool {
        self.problems.iter().any(|problem| problem.kind == kind)
    }
}

/// All but the drift, which needs the cluster's whole configuration.
pub async fn observe(cx: &Context) -> Status {
    let spec = cx.spec();
    let role = if spec.is_worker() { "worker" } else { "control-plane" };
    let mut status = Status { node: spec.registered_name(), role, ..Status::default() };
    machine::kubelet(cx, &mut status).await;
    machine::certificates(cx, &mut status);
    // Each may have to wait for a server that hangs.
    let (mut members, mut objects) = <(Status, Status)>::default();
    let local = async {
        if !spec.is_worker() {
            tokio::join!(machine::components(cx, &mut status), cluster::etcd(cx, &mut members));
        }
    };
    tokio::join!(local, cluster::objects(cx, &mut objects));
    status.problems.extend(members.problems.into_iter().chain(objects.problems));
    Status { etcd: members.etcd, admin_binding: objects.admin_binding, ..status }
}
