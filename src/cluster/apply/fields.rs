//! Telling from an object's `managedFields` that applying a manifest again would change nothing.
//!
//! That is so if this program's last apply set exactly the manifest's fields, and they still have its values.
//! Wherever there is doubt the answer is no, and the server is asked.

use serde_json::Value;

use crate::cluster::api::FIELD_MANAGER;
use crate::render::items;

pub(super) fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// The members of a set of fields. `.` stands for the value itself.
fn members(owned: &Value) -> impl Iterator<Item = (&String, &Value)> {
    owned.as_object().into_iter().flatten().filter(|(key, _)| *key != ".")
}

/// Go leaves out what is empty.
fn is_equal(wanted: &Value, live: &Value) -> bool {
    wanted == live || (live.is_null() && wanted.as_array().is_some_and(Vec::is_empty))
}

fn map_holds(wanted: &Value, live: &Value, owned: &Value, untracked: &[&str]) -> bool {
    let fields = || wanted.as_object().into_iter().flatten().filter(|(key, _)| !untracked.contains(&key.as_str()));
    let field_holds = |(key, value): (&String, &Value)| {
        owned.get(format!("f:{key}")).is_some_and(|owned| holds(value, &live[key], owned))
    };
    fields().count() == members(owned).filter(|(key, _)| !untracked.contains(&&key[2.min(key.len())..])).count()
        && fields().all(field_holds)
}

/// A list whose items are told apart by some of their fields, or by their whole value.
fn list_holds(wanted: &[Value], live: &[Value], owned: &Value) -> bool {
    let slots: Option<Vec<(Value, &Value)>> =
        members(owned).map(|(key, fields)| Some((serde_json::from_str(key.get(2..)?).ok()?, fields))).collect();
    let has_key = |item: &Value, key: &Value| match key.as_object() {
        Some(fields) => fields.iter().all(|(name, value)| item[name] == *value),
        None => item == key,
    };
    let Some(slots) = slots.filter(|slots| slots.len() == wanted.len()) else { return false };
    let ours = live.iter().filter_map(|item| Some((item, slots.iter().find(|(key, _)| has_key(item, key))?.1)));
    let ours: Vec<_> = ours.collect();
    ours.len() == wanted.len() && wanted.iter().zip(ours).all(|(wanted, (live, owned))| holds(wanted, live, owned))
}

fn holds(wanted: &Value, live: &Value, owned: &Value) -> bool {
    match wanted {
        _ if members(owned).next().is_none() => is_equal(wanted, live),
        Value::Object(_) => map_holds(wanted, live, owned, &[]),
        Value::Array(list) => list_holds(list, items(live), owned),
        _ => false,
    }
}

pub(super) fn is_as_last_applied(wanted: &Value, live: &Value) -> bool {
    let last = items(&live["metadata"]["managedFields"]).iter().find(|entry| is_ours(entry));
    // An apply that sets nothing but a name leaves no entry.
    let owned = last.map_or(&Value::Null, |entry| &entry["fieldsV1"]);
    last.is_none_or(|entry| entry["apiVersion"] == wanted["apiVersion"])
        && map_holds(wanted, live, owned, &["apiVersion", "kind", "metadata"])
        && map_holds(&wanted["metadata"], &live["metadata"], &owned["f:metadata"], &["name", "namespace"])
}

/// Whether an owner reference goes if this program stops applying it.
pub(super) fn is_only_our_reference(live: &Value, reference: &Value) -> bool {
    let key = format!("k:{}", serde_json::json!({"uid": reference["uid"]}));
    let sets_it = |entry: &&Value| entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].get(&key).is_some();
    let mut managers = items(&live["metadata"]["managedFields"]).iter().filter(sets_it).peekable();
    managers.peek().is_some() && managers.all(is_ours)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_same(spec: Value) -> bool {
        let port = json!({".": {}, "f:port": {}});
        let owned = json!({"f:spec": {
            "f:selector": {},
            "f:ports": {r#"k:{"port":1,"protocol":"TCP"}"#: port, r#"k:{"port":2,"protocol":"TCP"}"#: port},
        }});
        let entry = json!({"manager": "bootstrap", "operation": "Apply", "apiVersion": "v1", "fieldsV1": owned});
        let ports = [1, 9, 2].map(|port| json!({"port": port, "protocol": "TCP"}));
        let live = json!({
            "metadata": {"name": "a", "managedFields": [entry]},
            "spec": {"selector": {"a": "1", "b": "2"}, "ports": ports, "type": "ClusterIP"},
        });
        is_as_last_applied(&json!({"apiVersion": "v1", "metadata": {"name": "a"}, "spec": spec}), &live)
    }

    #[test]
    fn defaults_and_what_others_added_are_no_difference() {
        assert!(is_same(json!({"selector": {"a": "1", "b": "2"}, "ports": [{"port": 1}, {"port": 2}]})));
    }

    #[test]
    fn anything_dropped_added_reordered_or_changed_is_left_to_the_server() {
        let (selector, ports) = (json!({"a": "1", "b": "2"}), json!([{"port": 1}, {"port": 2}]));
        for spec in [
            json!({"ports": ports}),
            json!({"selector": {"a": "1"}, "ports": ports}),
            json!({"selector": selector, "ports": ports, "type": "ClusterIP"}),
            json!({"selector": selector, "ports": [{"port": 2}, {"port": 1}]}),
            json!({"selector": selector, "ports": [{"port": 1}]}),
            json!({"selector": selector, "ports": [{"port": 1}, {"port": 9}]}),
        ] {
            assert!(!is_same(spec.clone()), "{spec}");
        }
    }
}
