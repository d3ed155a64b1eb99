//! The configuration, and if need be the patch, that would keep an edit to a file.

use serde_json::{Value, json};

use super::{items, pod};
use crate::config::{Arg, Component, Configuration, EnvVar, Mount, overlay};

/// Moves into the configuration what `edited` has, and `base` has not, of flags, variables and the host's volumes.
pub fn in_extras(config: &mut Configuration, component: Component, base: &Value, edited: &Value) {
    let Some((args, mut mounts, envs)) = config.cluster.extras_mut(component) else { return };
    let (old, new) = (pod::flags(base), pod::flags(edited));
    let values = |flags: &[(&str, &str)], name: &str| {
        flags.iter().filter(|(other, _)| *other == name).map(|(_, value)| (*value).to_owned()).collect::<Vec<_>>()
    };
    let changed: Vec<_> = new.iter().filter(|(name, _)| values(&old, name) != values(&new, name)).collect();
    args.retain(|arg| changed.iter().all(|(name, _)| **name != *arg.name));
    args.extend(
        changed.iter().filter_map(|(name, value)| Some(Arg { name: name.parse().ok()?, value: (*value).to_owned() })),
    );

    for (name, value) in pod::variables(edited).filter(|variable| pod::variables(base).all(|old| old != *variable)) {
        envs.retain(|env| env.name != name);
        envs.push(EnvVar { name: name.to_owned(), value: value.to_owned(), value_from: None });
    }

    let is_new = |mount: &&Value| !items(&pod::container(base)["volumeMounts"]).contains(mount);
    let as_extra = |mount: &Value| {
        let host =
            &items(&edited["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"])?["hostPath"];
        Some(Mount {
            name: mount["name"].as_str()?.parse().ok()?,
            host_path: host["path"].as_str()?.parse().ok()?,
            mount_path: mount["mountPath"].as_str()?.parse().ok()?,
            read_only: mount["readOnly"] == true,
            path_type: host["type"].as_str().and_then(|kind| kind.parse().ok()),
        })
    };
    for extra in items(&pod::container(edited)["volumeMounts"]).iter().filter(is_new).filter_map(as_extra) {
        let Some(mounts) = &mut mounts else { break };
        mounts.retain(|mount| mount.name != extra.name);
        mounts.push(extra);
    }
}

/// Moves into the configuration the kubelet's settings that `edited` has, and `base` has not.
pub fn in_kubelet_settings(config: &mut Configuration, base: &Value, edited: &Value) {
    for (key, value) in edited.as_object().into_iter().flatten().filter(|(key, value)| base[key] != **value) {
        overlay(&mut config.kubelet, &json!({key: value}));
    }
}

fn add_operations(path: &str, from: &Value, to: &Value, into: &mut Vec<Value>) {
    match (from, to) {
        _ if from == to => {}
        (Value::Object(old), Value::Object(new)) => {
            let below = |key: &str| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
            into.extend(
                old.keys().filter(|key| !new.contains_key(*key)).map(|key| json!({"op": "remove", "path": below(key)})),
            );
            new.iter().for_each(|(key, value)| add_operations(&below(key), &from[key], value, into));
        }
        // The places of a pod's containers stay as they are; those of flags and mounts shift between versions.
        (Value::Array(old), Value::Array(new)) if path.ends_with("/containers") && old.len() == new.len() => {
            (0..old.len()).for_each(|index| add_operations(&format!("{path}/{index}"), &old[index], &new[index], into));
        }
        _ => into.push(json!({"op": "add", "path": path, "value": to})),
    }
}

/// The operations of a JSON patch from one value to another.
pub fn patch(from: &Value, to: &Value) -> Vec<Value> {
    let mut operations = Vec::new();
    add_operations("", from, to, &mut operations);
    operations
}
