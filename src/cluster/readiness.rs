//! Whether an object is ready, on its way, or has failed for good.

use serde_json::Value;

use crate::error::{Code, Error, Result};
use crate::render::items;

pub fn failed(why: impl std::fmt::Display) -> Error {
    Error::new(Code::ObjectFailed, why)
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn is_true(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

/// The reason and message of a condition, an event or a container's state.
pub fn words(state: &Value, otherwise: &str) -> String {
    let parts: Vec<_> =
        ["reason", "message"].iter().filter_map(|key| state[key].as_str()).filter(|text| !text.is_empty()).collect();
    if parts.is_empty() { otherwise.to_owned() } else { parts.join(": ") }
}

pub fn why_not(object: &Value, kind: &str) -> String {
    words(condition(object, kind), &format!("it is not {kind}"))
}

fn require(object: &Value, kind: &str) -> Result<()> {
    let state = condition(object, kind);
    let is_current = state.get("observedGeneration").is_none_or(|seen| *seen == object["metadata"]["generation"]);
    if is_true(object, kind) && is_current { Ok(()) } else { Err(Error::pending(why_not(object, kind))) }
}

fn refuse_if(object: &Value, kind: &str, status: &str) -> Result<()> {
    let state = condition(object, kind);
    if state["status"] == status { Err(failed(words(state, kind))) } else { Ok(()) }
}

/// Each of the status's counts has to be exactly the wanted one.
fn counts(object: &Value, wanted: u64, fields: &[(&str, &str)]) -> Result<()> {
    let count = |field: &str| object["status"][field].as_u64().unwrap_or_default();
    let Some((field, state)) = fields.iter().find(|(field, _)| count(field) != wanted) else { return Ok(()) };
    let progress = format!("{} of {wanted} pods {state}", count(field));
    Err(Error::pending(match is_true(object, "ReplicaFailure") {
        true => format!("{progress}; {}", words(condition(object, "ReplicaFailure"), "")),
        false => progress,
    }))
}

fn pod(object: &Value) -> Result<()> {
    let status = &object["status"];
    let states = ["initContainerStatuses", "containerStatuses"].iter().flat_map(|list| items(&status[list]));
    let waiting = states.filter_map(|container| container["state"].get("waiting")).next();
    match (status["phase"].as_str(), waiting) {
        (Some("Succeeded"), _) => Ok(()),
        (Some("Failed"), _) => Err(failed(words(status, "a container has failed"))),
        (_, Some(state)) if state["reason"] == "InvalidImageName" => Err(failed(words(state, ""))),
        (_, Some(state)) => Err(Error::pending(words(state, "a container is waiting"))),
        _ if condition(object, "PodScheduled")["status"] == "False" => require(object, "PodScheduled"),
        // A pod that runs once is on its way to succeeding, or to failing.
        _ if object["spec"]["restartPolicy"] != "Always" => Err(Error::pending("it has not finished")),
        _ => require(object, "Ready"),
    }
}

fn workload(object: &Value, kind: &str) -> Result<()> {
    let (spec, exist, updated) = (&object["spec"], ("replicas", "exist"), ("updatedReplicas", "are up to date"));
    let (replicas, available) = (spec["replicas"].as_u64().unwrap_or(1), ("availableReplicas", "are available"));
    let is_manual = spec["updateStrategy"]["type"] == "OnDelete";
    match kind {
        "Deployment" => {
            refuse_if(object, "Progressing", "False")?;
            counts(object, replicas, &[updated, exist, available])
        }
        "DaemonSet" => {
            let fields = [("updatedNumberScheduled", updated.1), ("numberAvailable", available.1)];
            counts(
                object,
                object["status"]["desiredNumberScheduled"].as_u64().unwrap_or_default(),
                &fields[usize::from(is_manual)..],
            )
        }
        "StatefulSet" if !is_manual => {
            let due = replicas
                .saturating_sub(spec["updateStrategy"]["rollingUpdate"]["partition"].as_u64().unwrap_or_default());
            if object["status"][updated.0].as_u64().unwrap_or_default() < due {
                counts(object, due, &[updated])?;
            }
            counts(object, replicas, &[exist, available])
        }
        _ => counts(object, replicas, &[exist, available]),
    }
}

/// A transient error says what the object is waiting for; any other, why it is not going to be ready.
pub fn judge(object: &Value) -> Result<()> {
    let (metadata, status) = (&object["metadata"], &object["status"]);
    if metadata.get("deletionTimestamp").is_some() {
        return Err(failed("it is being deleted"));
    }
    let group =
        object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group);
    let kind = object["kind"].as_str().unwrap_or_default();
    let is_workload = matches!(
        (group, kind),
        ("apps", "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController")
    );
    let seen = status["observedGeneration"].as_u64().or(is_workload.then_some(0));
    if seen.is_some() && seen < metadata["generation"].as_u64() {
        return Err(Error::pending("its controller has not seen it yet"));
    }
    match (group, kind) {
        _ if is_workload => workload(object, kind),
        ("", "Pod") => pod(object),
        ("batch", "Job") if object["spec"]["suspend"] == true => Ok(()),
        ("batch", "Job") => refuse_if(object, "Failed", "True").and_then(|()| require(object, "Complete")),
        ("", "PersistentVolumeClaim") if status["phase"] == "Lost" => Err(failed("its volume is lost")),
        ("", "PersistentVolumeClaim") if status["phase"] != "Bound" => Err(Error::pending("it is not bound")),
        ("apiextensions.k8s.io", _) => {
            refuse_if(object, "NamesAccepted", "False").and_then(|()| require(object, "Established"))
        }
        ("apiregistration.k8s.io", _) => require(object, "Available"),
        _ if condition(object, "Ready").is_null() => refuse_if(object, "Stalled", "True"),
        _ => refuse_if(object, "Stalled", "True").and_then(|()| require(object, "Ready")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::yaml;

    #[test]
    fn each_kind_is_judged_by_what_its_controller_reports() {
        let rows = [
            ("apps/v1 Deployment", "spec: {replicas: 0}", "pending: its controller has not seen it yet"),
            (
                "apps/v1 Deployment",
                "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1}",
                "ready",
            ),
            (
                "apps/v1 Deployment",
                "status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1}",
                "pending: 2 of 1 pods exist",
            ),
            (
                "apps/v1 Deployment",
                "status: {observedGeneration: 2, conditions: [{type: Progressing, status: 'False', reason: Late}]}",
                "failed: Late",
            ),
            (
                "apps/v1 DaemonSet",
                "status: {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2}",
                "pending: 0 of 2 pods are available",
            ),
            (
                "apps/v1 StatefulSet",
                "spec: {updateStrategy: {rollingUpdate: {partition: 1}}}, status: {observedGeneration: 2, replicas: 1, availableReplicas: 1}",
                "ready",
            ),
            ("batch/v1 Job", "status: {active: 1}", "pending: it is not Complete"),
            ("batch/v1 Job", "status: {conditions: [{type: Failed, status: 'True', reason: Limit}]}", "failed: Limit"),
            ("v1 Pod", "status: {phase: Failed}", "failed: a container has failed"),
            ("v1 Pod", "spec: {restartPolicy: Always}, status: {conditions: [{type: Ready, status: 'True'}]}", "ready"),
            ("v1 ConfigMap", "", "ready"),
            ("a/v1 Job", "status: {conditions: [{type: Ready, status: 'False', message: later}]}", "pending: later"),
            (
                "a/v1 Job",
                "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}",
                "pending: it is not Ready",
            ),
            ("a/v1 Job", "status: {conditions: [{type: Stalled, status: 'True'}]}", "failed: Stalled"),
        ];
        for (kind, fields, expected) in rows {
            let (version, kind) = kind.split_once(' ').unwrap();
            let text = format!("{{apiVersion: {version}, kind: {kind}, metadata: {{generation: 2}}, {fields}}}");
            let state = |error: Error| format!("{}: {error}", if error.is_transient() { "pending" } else { "failed" });
            assert_eq!(
                judge(&yaml::read(text.as_bytes()).unwrap()).map_or_else(state, |()| "ready".to_owned()),
                expected,
                "{text}"
            );
        }
    }
}
