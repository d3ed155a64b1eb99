//! Taking over an object from a client-side `kubectl apply`, so that a field which the manifest drops goes.

use http::Method;
use serde_json::{Value, json};

use super::catalog::Item;
use super::fields;
use super::session::Session;
use crate::cluster::api::{FIELD_MANAGER, MERGE_PATCH};
use crate::config::overlay;
use crate::error::Result;
use crate::render::items;

/// kubectl keeps a whole copy of the manifest there.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const KUBECTL: &str = "kubectl-client-side-apply";

/// Whether `old` sets anything that `new` does not.
fn sets_more(old: &Value, new: &Value) -> bool {
    match old {
        Value::Object(fields) => fields.iter().any(|(key, value)| sets_more(value, &new[key])),
        Value::Array(list) => list.iter().enumerate().any(|(index, item)| {
            let namesake = items(new).iter().find(|other| item.get("name").is_some() && other["name"] == item["name"]);
            if item.get("name").is_some() {
                namesake.is_none_or(|other| sets_more(item, other))
            } else {
                sets_more(item, &new[index])
            }
        }),
        Value::Null => false,
        _ => new.is_null(),
    }
}

pub(super) fn is_due(wanted: &Value, live: &Value) -> bool {
    let last = live["metadata"]["annotations"][LAST_APPLIED]
        .as_str()
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    let Some(Value::Object(mut last)) = last else { return false };
    let plain = last.remove("stringData").unwrap_or_default();
    last.remove("status");
    let mut last = Value::Object(last);
    overlay(&mut last, &json!({"data": plain}));
    let metadata = json!({"labels": last["metadata"]["labels"], "annotations": last["metadata"]["annotations"]});
    last["metadata"] = metadata;
    items(&live["metadata"]["managedFields"]).iter().any(|entry| entry["manager"] == KUBECTL)
        && sets_more(&last, wanted)
}

impl Session<'_> {
    /// Makes kubectl's fields this program's, so that the next apply removes those that it lacks.
    pub async fn take_over(&self, item: &Item) -> Result<()> {
        let Some(live) = self.get(&item.path()).await? else { return Ok(()) };
        let is_meant = |entry: &&Value| entry["manager"] == KUBECTL || fields::is_ours(entry);
        let (meant, mut entries): (Vec<_>, Vec<_>) =
            items(&live["metadata"]["managedFields"]).iter().partition(is_meant);
        let mut joint = json!({});
        meant.into_iter().for_each(|entry| overlay(&mut joint, entry));
        overlay(&mut joint, &json!({"manager": FIELD_MANAGER, "operation": "Apply"}));
        entries.push(&joint);
        let patch = json!({"metadata": {"managedFields": entries}});
        Ok(self.send_despite((Method::PATCH, &item.path(), Some((MERGE_PATCH, &patch))), |_| false).await.map(drop)?)
    }
}
