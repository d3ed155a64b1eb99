//! Strategic merge patch, for Pods, Deployments and the kubelet's configuration.

use serde_json::{Map, Value};

/// Merging compares each item with every other.
const LONGEST_LIST: usize = 1000;

/// The key that identifies the items of a list that is merged. Any other list is replaced.
fn merge_key(list: &str) -> Option<&'static str> {
    Some(match list {
        "containers" | "initContainers" | "ephemeralContainers" | "volumes" | "env" | "imagePullSecrets" => "name",
        "schedulingGates" | "resourceClaims" => "name",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "ports" => "containerPort",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        "ownerReferences" => "uid",
        _ => return None,
    })
}

fn directive(value: &Value) -> Option<&str> {
    value.get("$patch").and_then(Value::as_str)
}

pub fn merge(object: &mut Value, patch: &Value) -> Result<(), String> {
    let Value::Object(edits) = patch else {
        *object = patch.clone();
        return Ok(());
    };
    let mut fields = match (object.take(), directive(patch)) {
        (_, Some("delete")) => {
            *object = Map::new().into();
            return Ok(());
        }
        (Value::Object(fields), None) => fields,
        (_, None | Some("replace")) => Map::new(),
        (_, Some(other)) => return Err(format!("unknown directive `$patch: {other}`")),
    };
    if let Some(Value::Array(kept)) = edits.get("$retainKeys") {
        fields.retain(|key, _| kept.iter().any(|name| name == key));
    }
    for (name, edit) in edits.iter().filter(|(name, _)| !name.starts_with('$')) {
        match (edit, merge_key(name)) {
            (Value::Null, _) => drop(fields.remove(name)),
            (Value::Array(edits), Some(key)) => {
                let items = fields.remove(name).and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default();
                fields.insert(
                    name.clone(),
                    merge_list(items, edits, key).map_err(|why| format!("{name}: {why}"))?.into(),
                );
            }
            _ => merge(fields.entry(name).or_insert(Value::Null), edit)?,
        }
    }
    for (name, operand) in edits {
        let Some(((verb, list), operand)) = name.split_once('/').zip(operand.as_array()) else { continue };
        let Some(Value::Array(items)) = fields.get_mut(list) else { continue };
        if operand.len() > LONGEST_LIST {
            return Err(format!("{name}: longer than the limit of {LONGEST_LIST} items"));
        }
        match verb {
            "$deleteFromPrimitiveList" => items.retain(|item| !operand.contains(item)),
            "$setElementOrder" => *items = arrange(items.clone(), operand, items, merge_key(list)),
            _ => {}
        }
    }
    *object = fields.into();
    Ok(())
}

fn merge_list(mut items: Vec<Value>, edits: &[Value], key: &str) -> Result<Vec<Value>, String> {
    if items.len() + edits.len() > LONGEST_LIST {
        return Err(format!("longer than the limit of {LONGEST_LIST} items"));
    }
    let plain: Vec<_> = edits.iter().filter(|edit| directive(edit).is_none()).cloned().collect();
    if edits.iter().any(|edit| directive(edit) == Some("replace")) {
        return Ok(plain);
    }
    let mut before = items.clone();
    for edit in edits {
        let id = edit.get(key).ok_or_else(|| format!("an item has no `{key}`"))?;
        match (directive(edit), items.iter().position(|item| &item[key] == id)) {
            (Some("delete"), _) => {
                [&mut items, &mut before].into_iter().for_each(|list| list.retain(|item| &item[key] != id))
            }
            (_, Some(index)) => merge(&mut items[index], edit)?,
            (_, None) => {
                let mut item = Value::Null;
                merge(&mut item, edit)?;
                items.push(item);
            }
        }
    }
    Ok(arrange(items, &plain, &before, Some(key)))
}

/// Orders a merged list as Kubernetes does: the items that `order` names come in its order, and each other
/// item goes in front of the first of them that it preceded in `before`. A new item therefore comes first.
fn arrange(items: Vec<Value>, order: &[Value], before: &[Value], key: Option<&str>) -> Vec<Value> {
    let place = |list: &[Value], item: &Value| {
        list.iter().position(|other| key.map_or(other == item, |key| other[key] == item[key]))
    };
    let (mut named, others): (Vec<_>, Vec<_>) = items.into_iter().partition(|item| place(order, item).is_some());
    named.sort_by_key(|item| place(order, item));
    let (mut others, mut arranged) = (others.into_iter().peekable(), Vec::new());
    for item in named {
        let precedes =
            |other: &Value| place(before, other).zip(place(before, &item)).is_some_and(|(other, item)| other < item);
        arranged.extend(std::iter::from_fn(|| others.next_if(precedes)));
        arranged.push(item);
    }
    arranged.extend(others);
    arranged
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(patch: Value) -> Result<Value, String> {
        let mut object =
            json!({"env": [{"name": "a", "value": "1"}, {"name": "b"}], "args": ["x", "y"], "m": {"k": 1}});
        merge(&mut object, &patch).map(|()| object)
    }

    #[test]
    fn keyed_lists_merge_and_other_lists_are_replaced() {
        let patch =
            json!({"env": [{"name": "c"}, {"name": "b", "value": "2"}], "args": ["z"], "m": {"k": null, "j": 2}});
        let env = json!([{"name": "c"}, {"name": "a", "value": "1"}, {"name": "b", "value": "2"}]);
        assert_eq!(patched(patch), Ok(json!({"env": env, "args": ["z"], "m": {"j": 2}})));
    }

    #[test]
    fn directives_delete_replace_and_reorder() {
        let env = |patch| patched(patch).unwrap()["env"].take();
        assert_eq!(env(json!({"env": [{"name": "a", "$patch": "delete"}]})), json!([{"name": "b"}]));
        assert_eq!(env(json!({"env": [{"$patch": "replace"}, {"name": "z"}]})), json!([{"name": "z"}]));
        assert_eq!(env(json!({"$setElementOrder/env": [{"name": "b"}, {"name": "a"}]}))[0], json!({"name": "b"}));
        assert_eq!(patched(json!({"m": {"$patch": "replace", "j": 2}})).unwrap()["m"], json!({"j": 2}));
        assert_eq!(patched(json!({"$deleteFromPrimitiveList/args": ["x"]})).unwrap()["args"], json!(["y"]));
    }

    #[test]
    fn an_item_without_its_key_is_refused() {
        assert_eq!(patched(json!({"env": [{"value": "1"}]})), Err("env: an item has no `name`".to_owned()));
    }
}
