//! What a file means, apart from how this or that version of kubeadm spells it.

use serde_json::{Value, json};

use super::arguments::SPEED_FLAGS;
use super::{items, pod};
use crate::config::yaml;

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// Before 1.34, probes gave their port by number.
fn name_the_probe_port(container: &mut Value) {
    let port = container["livenessProbe"]["httpGet"]["port"].clone();
    if port.is_number() && container.get("ports").is_none() {
        container["ports"] = json!([{"name": pod::PROBE_PORT, "containerPort": port, "protocol": "TCP"}]);
        for probe in PROBES {
            let same = container.pointer_mut(&format!("/{probe}/httpGet/port")).filter(|given| **given == port);
            same.into_iter().for_each(|given| *given = pod::PROBE_PORT.into());
        }
    }
}

/// A static pod in this program's spelling. One that lacks a speed flag of `wanted` is taken to have it.
pub fn of_pod(given: &Value, wanted: &Value) -> Value {
    let lacks = |name, value| pod::flag(given, name).is_none() && pod::flag(wanted, name) == Some(value);
    let excused = SPEED_FLAGS.iter().filter(|(_, name, value)| lacks(name, value));
    let excused: Vec<_> = excused.map(|(_, name, value)| json!(format!("--{name}={value}"))).collect();
    let mut plain = given.clone();
    if let Some(fields) = plain.as_object_mut() {
        fields.remove("status");
    }
    for container in plain.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten() {
        let is_main = container["name"] == given["metadata"]["name"];
        if is_main {
            name_the_probe_port(container);
        }
        let Some(words) = container.get_mut("command").and_then(Value::as_array_mut) else { continue };
        words.extend(excused.iter().filter(|_| is_main).cloned());
        let name = |word: &Value| word.as_str()?.strip_prefix("--")?.split_once('=').map(|(name, _)| name.to_owned());
        if words.iter().skip(1).all(|word| name(word).is_some()) {
            words.sort_by_key(name);
        }
    }
    pod::drop_unset(&mut plain);
    plain
}

/// Settings without those that are unset. Go writes them as zeros, and which there are depends on the version.
pub fn of_settings(given: &Value) -> Value {
    let is_set = |value: &Value| ![json!(null), json!(""), json!("0s"), json!({})].contains(value);
    match given {
        Value::Object(fields) => {
            let plain = fields.iter().map(|(key, value)| (key.clone(), of_settings(value)));
            Value::Object(plain.filter(|(_, value)| is_set(value)).collect())
        }
        Value::Array(list) => list.iter().map(of_settings).collect(),
        _ => given.clone(),
    }
}

/// Whether a ConfigMap's YAML documents say what the wanted ones do.
pub fn has_same_documents(live: &Value, wanted: &Value) -> bool {
    let read = |text: &Value| yaml::read(text.as_str()?.as_bytes()).ok().as_ref().map(of_settings);
    wanted["data"].as_object().into_iter().flatten().all(|(key, text)| read(&live["data"][key]) == read(text))
}

/// Whether `whole` has everything that `part` has.
fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| is_within(value, &whole[key])),
        Value::Array(list) => list.iter().all(|item| items(whole).iter().any(|other| is_within(item, other))),
        _ => part == whole,
    }
}

/// Whether `given` has all that `one` and `other` have in common.
fn has_common(given: &Value, one: &Value, other: &Value) -> bool {
    match one {
        _ if one == other => is_within(one, given),
        Value::Object(fields) => fields.iter().all(|(key, value)| has_common(&given[key], value, &other[key])),
        Value::Array(list) => list.iter().all(|item| match item.get("name") {
            Some(name) => {
                let namesake = |list| items(list).iter().find(|other| other["name"] == *name).unwrap_or(&Value::Null);
                has_common(namesake(given), item, namesake(other))
            }
            None => !items(other).contains(item) || items(given).contains(item),
        }),
        _ => true,
    }
}

/// Whether `given` is `full` less some of what that adds to `bare`.
pub fn is_between(bare: &Value, given: &Value, full: &Value) -> bool {
    is_within(given, full) && has_common(given, bare, full)
}
