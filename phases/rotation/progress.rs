//! Which nodes have finished the stage, and what to run next.

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use serde_json::{Value, json};

use crate::cluster::ObjectRef;
use crate::config::CONTROL_PLANE_ROLE;
use crate::engine::{Context, Objects};
use crate::error::{Code, Error, Result};
use crate::phases::{authorities, node, peers};
use crate::pki::rotation::{NAME, Record, Stage};
use crate::pki::table::CLUSTER_CA;
use crate::render::SYSTEM;

const MARK: &str = "bootstrap/ca-rotation";
/// A worker may see no Node but its own, so the record says when all control planes have finished.
const CONTROL_PLANES_DONE: &str = "bootstrap/control-planes-done";

pub struct Progress {
    pub record: Record,
    /// The nodes that have not finished the stage, control planes first, each with whether it is one. A worker
    /// knows only of itself.
    pub behind: Vec<(String, bool)>,
    is_partial: bool,
    control_planes_done: bool,
}

fn id() -> ObjectRef {
    ObjectRef::new::<ConfigMap>(Some(SYSTEM), NAME)
}

async fn behind(cx: &Context, cluster: &Objects<'_>, record: &Record) -> Result<Vec<(String, bool)>> {
    let nodes = match cx.spec().is_worker() {
        true => Vec::from_iter(cluster.get(&node::this_node(cx)).await?),
        false => cluster.labelled(&ObjectRef::new::<Node>(None, ""), "").await?,
    };
    let (mark, entry) = (record.mark(), |node: &Value| {
        (ObjectRef::of(node).name, node["metadata"]["labels"].get(CONTROL_PLANE_ROLE).is_some())
    });
    // A node that joins once the CAs are as they are going to stay has nothing to do.
    let is_later = |node: &Value| {
        node["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok()) > Some(record.since)
    };
    let is_behind = |node: &&Value| {
        node["metadata"]["annotations"][MARK] != mark && (record.stage.next().is_some() || !is_later(node))
    };
    let mut behind: Vec<_> = nodes.iter().filter(is_behind).map(entry).collect();
    behind.sort_by_key(|(_, is_control_plane)| !is_control_plane);
    Ok(behind)
}

impl Progress {
    pub async fn read(cx: &Context, cluster: &Objects<'_>) -> Result<Option<Self>> {
        let map = match cluster.get(&id()).await {
            // The rule that lets nodes read the record comes with the first one.
            Err(error) if cx.spec().is_worker() && error.is_forbidden() => None,
            map => map?,
        };
        let Some(map) = map else { return Ok(None) };
        let record = Record::from_object(&map)
            .ok_or_else(|| Error::new(Code::InvalidConfig, format!("the {} is damaged", id())))?;
        // One that a restore has brought back may be about CAs that have since been replaced.
        let own = authorities::read(cx, &CLUSTER_CA)?.map(|ca| ca.certificate().pin());
        if record.bundles["ca"].iter().all(|ca| Some(ca.pin()) != own) {
            return Ok(None);
        }
        let control_planes_done = map["metadata"]["annotations"][CONTROL_PLANES_DONE] == record.mark();
        Ok(Some(Self {
            behind: behind(cx, cluster, &record).await?,
            record,
            is_partial: cx.spec().is_worker(),
            control_planes_done,
        }))
    }

    /// The progress once this node has finished.
    pub(super) async fn after(cx: &Context, cluster: &Objects<'_>, record: Record) -> Result<Self> {
        let mut behind = behind(cx, cluster, &record).await?;
        behind.retain(|(name, _)| *name != cx.spec().registered_name());
        let progress = Self { record, behind, is_partial: cx.spec().is_worker(), control_planes_done: true };
        if !progress.is_partial && !progress.has_control_planes_behind() {
            let edit = |_: &Value| json!({"metadata": {"annotations": {CONTROL_PLANES_DONE: progress.record.mark()}}});
            cluster.amend(&id(), cx.spec().init().timeouts.api_call, "every control plane has finished", edit).await?;
        }
        Ok(progress)
    }

    pub fn is_over(&self) -> bool {
        self.record.stage.next().is_none() && self.behind.is_empty()
    }

    pub fn has_control_planes_behind(&self) -> bool {
        self.behind.iter().any(|(_, is_control_plane)| *is_control_plane)
    }

    /// A worker's new certificate has to come from the new CA, whichever controller manager signs it.
    pub(super) fn check_turn(&self, cx: &Context) -> Result<()> {
        if cx.spec().is_worker() && self.record.stage == Stage::Sign && !self.control_planes_done {
            return super::refuse("not every control plane has finished `sign`", "run it on the control planes first");
        }
        Ok(())
    }
}

pub(super) async fn mark(cx: &Context, cluster: &Objects<'_>, record: &Record) -> Result<()> {
    if cx.spec().sandbox.is_some() {
        return Ok(());
    }
    let (edit, reason) = (
        |_: &Value| json!({"metadata": {"annotations": {MARK: record.mark()}}}),
        format!("it has finished `{}`", record.stage),
    );
    cluster.amend(&node::this_node(cx), cx.spec().init().timeouts.api_call, &reason, edit).await
}

pub fn next_step(progress: Option<&Progress>) -> String {
    let command = |stage| format!("`bootstrap certs rotate-ca {stage}`");
    let Some(progress) = progress else {
        return format!("To begin a rotation, run {} on a control plane.", command(Stage::Trust));
    };
    let (stage, names) = (progress.record.stage, peers::listed(progress.behind.iter().map(|(name, _)| name.as_str())));
    match stage.next() {
        _ if !progress.behind.is_empty() && stage == Stage::Trust && progress.has_control_planes_behind() => {
            format!(
                "Run {} on {names}. A control plane needs --certificate-key, with the key that the first one prints.",
                command(stage)
            )
        }
        _ if !progress.behind.is_empty() => format!("Run {} on {names}, in that order.", command(stage)),
        _ if progress.is_partial => format!(
            "This node has finished `{stage}`. On a control plane, `bootstrap certs rotate-ca` says what is next."
        ),
        Some(Stage::Sign) => format!(
            "Every node trusts the new CAs. Restart the pods that use the API, give the new ca.crt to other clients, and then run {} on a control plane.",
            command(Stage::Sign)
        ),
        Some(next) => format!(
            "Every node uses the new CAs. Replace the copies of admin.conf and the users' certificates, and then run {} on a control plane.",
            command(next)
        ),
        None if stage == Stage::Extend => {
            "Every node has the extended CAs. Give the new ca.crt to other clients before the old one expires."
                .to_owned()
        }
        None => "The rotation is complete, and the old CAs are no longer trusted.".to_owned(),
    }
}
