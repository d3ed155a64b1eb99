//! Deciding what an object needs, by the server's dry run.

use http::Method;
use serde_json::Value;

use super::catalog::Item;
use super::session::{Answer, Session};
use super::{fields, handover, refusal};
use crate::cluster::api::{APPLY, FIELD_MANAGER};
use crate::error::Result;

/// How often an object is read again because others wrote it between the read and the dry run.
const REREADS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Keep,
    Apply,
    TakeOver,
    Recreate,
}

pub(super) struct Plan {
    pub step: Step,
    pub live: Option<Value>,
    /// What the server would store. It is kept only for a dry run, and only if the server could say.
    pub preview: Option<Value>,
    pub remark: String,
}

/// An object without what the server keeps for itself.
pub fn essence(object: &Value, has_status: bool) -> Value {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut().filter(|_| has_status) {
        fields.remove("status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        let kept = ["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"];
        metadata.retain(|key, _| !kept.contains(&key.as_str()));
    }
    object
}

pub(super) fn version(object: &Value) -> &Value {
    &object["metadata"]["resourceVersion"]
}

impl Session<'_> {
    /// Server-side apply, taking over any field that another manager has set.
    pub async fn send_apply(&self, item: &Item, dry_run: bool) -> Answer {
        let mode = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={FIELD_MANAGER}&force=true&fieldValidation=Strict{mode}", item.path());
        self.send_despite((Method::PATCH, &path, Some((APPLY, &item.wanted))), |error| self.is_passing(item, error))
            .await
    }

    async fn plan(&self, item: &Item, mut live: Option<Value>) -> Result<Plan> {
        let plan = |step, live, preview: Option<Value>, remark| Plan {
            step,
            live,
            preview: preview.filter(|_| self.dry_run),
            remark,
        };
        let takes_over = live.as_ref().is_some_and(|live| handover::is_due(&item.wanted, live));
        if !takes_over && live.as_ref().is_some_and(|live| fields::is_as_last_applied(&item.wanted, live)) {
            return Ok(plan(Step::Keep, live, None, String::new()));
        }
        let lacking = self.lacking_rights(item, live.as_ref()).await?;
        let mut rereads = 0..REREADS;
        let result = loop {
            let result = match self.send_apply(item, true).await {
                Ok(result) => result,
                Err(error) if live.is_some() && refusal::is_immutable(&error) => {
                    let remark = self.check_recreation(item, live.as_ref().unwrap_or(&Value::Null), &error).await?;
                    return Ok(plan(Step::Recreate, live, None, remark));
                }
                Err(error) => match self.excuse(item, &error) {
                    Some(remark) => return Ok(plan(Step::Apply, live, None, remark)),
                    None => return Err(self.explain(item, error, &lacking)),
                },
            };
            let Some(seen) = live.as_ref().filter(|_| !takes_over) else { break result };
            if essence(seen, item.resource.has_status) == essence(&result, item.resource.has_status) {
                return Ok(plan(Step::Keep, live, None, String::new()));
            }
            if version(seen) == version(&result) || rereads.next().is_none() {
                break result;
            }
            live = self.get(&item.path()).await?;
        };
        for right in lacking {
            self.observer
                .warning(format!("{}: OwnerReferencesPermissionEnforcement would refuse this: {right}", item.id));
        }
        Ok(match takes_over {
            true => plan(Step::TakeOver, live, Some(result), "what only `kubectl apply` had set is removed".to_owned()),
            false => plan(Step::Apply, live, Some(result), String::new()),
        })
    }

    pub async fn check(&self, item: &Item, live: Option<Value>) -> Result<Plan> {
        if live.as_ref().is_some_and(|live| live["metadata"].get("deletionTimestamp").is_some()) {
            self.observer.warning(format!("{} is being deleted; apply it again once it has gone", item.id));
        }
        live.iter().for_each(|live| item.note(live));
        let mut plan = self.plan(item, live).await?;
        // They are most of an object's size, and a stage may hold many thousands.
        if let Some(metadata) = plan.live.as_mut().and_then(|live| live["metadata"].as_object_mut()) {
            metadata.remove("managedFields");
        }
        Ok(plan)
    }
}
