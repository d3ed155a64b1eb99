//! Files of Kubernetes objects: YAML or JSON, with any number of documents and Lists.

use serde_json::Value;

use super::tree::{Content, Node, Origin};
use super::yaml::{self, SyntaxError};
use crate::error::{Code, Error, Result};

/// The most that one run reads. The server takes no object over 3 MiB.
pub const MAX_BYTES: usize = 128 << 20;

/// What an export holds that only the server may set.
const SERVER_FIELDS: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// An object that has a kind, an API version and a name.
#[derive(Clone)]
pub struct Manifest {
    /// The file and line, for messages. Empty for this program's own objects.
    pub origin: String,
    pub object: Value,
}

/// It may be a Secret.
impl std::fmt::Debug for Manifest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.origin)
    }
}

impl From<Value> for Manifest {
    fn from(object: Value) -> Self {
        Self { origin: String::new(), object }
    }
}

fn invalid(origin: &Origin, why: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidManifest, format!("{origin}: {why}"))
}

/// The documents of a stream, each with the number of lines before it.
fn documents(text: &str) -> Vec<(u64, &str)> {
    let (mut starts, mut offset, mut follows_directive) = (vec![(0, 0)], 0, false);
    for (before, line) in (0..).zip(text.split_inclusive('\n')) {
        let is_marker =
            line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        // A directive belongs to the marker after it.
        let is_directive = line.starts_with("%YAML") || line.starts_with("%TAG");
        if (is_marker || is_directive) && !std::mem::replace(&mut follows_directive, is_directive) {
            starts.push((before, offset));
        }
        offset += line.len();
    }
    let ends = starts.iter().skip(1).map(|(_, start)| *start).chain([text.len()]);
    starts.iter().zip(ends).map(|((before, start), end)| (*before, &text[*start..end])).collect()
}

/// Some JSON is no YAML: objects one after another, as `jq` prints them, or a string with a control character.
fn json_series(text: &str, source: &str) -> Option<Vec<Node>> {
    let values: Vec<Value> = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().ok()?;
    Some(values.iter().map(|value| Node::from_value(value, &Origin::named(source))).collect())
}

/// The entries of a map that can only hold text, as they were spelt: `8080` and `no` need no quotes there.
fn as_text(map: &Node) -> Option<Value> {
    let Content::Map(entries) = &map.content else { return None };
    let entry = |(key, node): &(String, Node)| match node.content {
        Content::Null => Some((key.clone(), Value::from(""))),
        _ => Some((key.clone(), node.text()?.into())),
    };
    entries.iter().map(entry).collect::<Option<serde_json::Map<_, _>>>().map(Value::Object)
}

/// Moves `stringData` into `data`, as the server would; left there, a key that is dropped later would stay.
/// The server's own complaints about either quote the value.
fn settle_secret(node: &Node, secret: &mut Value) -> Result<()> {
    for (key, text) in secret["data"].as_object_mut().into_iter().flatten() {
        *text = text.as_str().unwrap_or_default().split_whitespace().collect::<String>().into();
        if serde_json::from_value::<k8s_openapi::ByteString>(text.clone()).is_err() {
            let why = format!("data.{key} is not base64; plain text goes under stringData");
            return Err(invalid(&node.nearest("data").origin, why));
        }
    }
    let plain = secret.as_object_mut().and_then(|fields| fields.remove("stringData")).unwrap_or_default();
    for (key, text) in plain.as_object().into_iter().flatten() {
        let bytes = k8s_openapi::ByteString(text.as_str().unwrap_or_default().into());
        secret["data"][key] = serde_json::json!(bytes);
    }
    Ok(())
}

fn object(node: &Node, of_list: Option<(&str, &str)>) -> Result<Manifest> {
    let mut object = node.to_value();
    if !object.is_object() {
        return Err(invalid(&node.origin, "expected an object with apiVersion, kind and metadata"));
    }
    let inherited = [of_list.map(|list| list.0), of_list.map(|list| list.1), None];
    for (path, inherited) in ["apiVersion", "kind", "metadata.name"].into_iter().zip(inherited) {
        let text = node.get(path).and_then(Node::text).or(inherited.filter(|text| !text.is_empty()));
        let Some(text) = text else {
            let hint = match node.get("kind").and_then(Node::text) {
                Some("Kustomization") => "this is for kustomize: run `kubectl kustomize DIR | bootstrap apply -f -`",
                _ if node.get("metadata.generateName").is_some() => {
                    "an object with a generated name cannot be found again"
                }
                _ => "every document needs apiVersion, kind and metadata.name",
            };
            return Err(invalid(&node.origin, format!("{path} is missing")).hint(hint));
        };
        *path.split('.').fold(&mut object, |value, key| &mut value[key]) = text.into();
    }
    let is_core = object["apiVersion"] == "v1";
    let (is_secret, is_map) = (is_core && object["kind"] == "Secret", is_core && object["kind"] == "ConfigMap");
    let maps = [
        ("metadata.labels", true),
        ("metadata.annotations", true),
        ("data", is_secret || is_map),
        ("stringData", is_secret),
    ];
    for (path, _) in maps.into_iter().filter(|(_, is_text)| *is_text) {
        let Some(map) = node.get(path) else { continue };
        let why =
            || invalid(&map.origin, format!("{path}: expected a map of single values; use `|` for a block of text"));
        *path.split('.').fold(&mut object, |value, key| &mut value[key]) = as_text(map).ok_or_else(why)?;
    }
    if is_secret {
        object["data"] = object["data"].as_object().cloned().map_or(Value::Null, Value::Object);
        settle_secret(node, &mut object)?;
    }
    let namespace = node.get("metadata.namespace").map(|namespace| namespace.text().map(Value::from));
    object["metadata"]["namespace"] = namespace
        .map(|text| text.ok_or_else(|| invalid(&node.origin, "metadata.namespace: expected a name")))
        .transpose()?
        .into();
    for fields in ["/metadata", ""] {
        if let Some(map) = object.pointer_mut(fields).and_then(Value::as_object_mut) {
            map.retain(|key, value| !value.is_null() && (fields.is_empty() || !SERVER_FIELDS.contains(&key.as_str())));
        }
    }
    Ok(Manifest { origin: node.origin.to_string(), object })
}

fn unpack(node: &Node, of_list: Option<(&str, &str)>, into: &mut Vec<Result<Manifest>>) {
    let text = |path| node.get(path).and_then(Node::text).unwrap_or_default();
    // A custom resource's kind may end in List too, but it then has a name.
    let item_kind = text("kind").strip_suffix("List").filter(|_| node.get("metadata.name").is_none());
    match (item_kind, node.get("items").map(|items| &items.content)) {
        (Some(kind), Some(Content::List(items))) => {
            let version = if kind.is_empty() { "" } else { text("apiVersion") };
            items.iter().for_each(|item| unpack(item, Some((version, kind)), into));
        }
        (Some(_), None) => {}
        _ if node.is_blank() => {}
        _ => into.push(object(node, of_list)),
    }
}

/// Every object of a file, or what is wrong with it. `source` names the file in messages.
pub fn parse(source: &str, bytes: &[u8]) -> Vec<Result<Manifest>> {
    let mut found = Vec::new();
    let unreadable = |error: SyntaxError| invalid(&Origin { line: error.line, ..Origin::named(source) }, error);
    let text = match yaml::decode(bytes) {
        Ok(text) => text,
        Err(error) => return vec![Err(unreadable(error))],
    };
    for (before, document) in documents(&text) {
        match Node::parse_part(source, document, before).or_else(|error| json_series(document, source).ok_or(error)) {
            Ok(nodes) => nodes.iter().for_each(|node| unpack(node, None, &mut found)),
            Err(error) => found.push(Err(unreadable(error))),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

    fn read(text: &str) -> Vec<String> {
        let line = |found: Result<Manifest>| {
            found.map_or_else(|error| error.message, |found| format!("{} {}", found.origin, found.object["kind"]))
        };
        parse("f", text.as_bytes()).into_iter().map(line).collect()
    }

    fn only(text: &str) -> Value {
        parse("f", text.as_bytes()).remove(0).unwrap().object
    }

    #[test]
    fn each_document_has_its_line_and_a_bad_one_hides_no_other() {
        let found = read(&format!("%YAML 1.1\n---\n{MAP}--- # empty\n---\r\nkind: Pod\n---\na: ]\n---\n{MAP}"));
        assert_eq!(
            [&found[0], &found[1], &found[3]],
            [r#"f:3 "ConfigMap""#, "f:8: apiVersion is missing", r#"f:12 "ConfigMap""#]
        );
        assert!(found[2].starts_with("f:10: ") && !found[2].contains("line 2"), "{found:?}");
    }

    #[test]
    fn lists_are_unpacked_and_give_their_items_a_kind() {
        let typed = json!({"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "a"}}]});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [typed]});
        assert_eq!(read(&format!("{list}\n{typed}")), [r#"f "Pod""#; 2]);
        assert_eq!(read("{apiVersion: v1, kind: List, items: []}"), [""; 0]);
        assert_eq!(
            read("{apiVersion: a/v1, kind: AllowList, metadata: {name: a}, items: [1]}"),
            [r#"f:1 "AllowList""#]
        );
    }

    #[test]
    fn what_can_only_be_text_is_read_as_it_was_spelt() {
        let map = only(
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: 007, uid: x, labels: {v: 1.10}}, data: {80: no, e: }}",
        );
        assert_eq!(map["metadata"], json!({"name": "007", "labels": {"v": "1.10"}}));
        assert_eq!(map["data"], json!({"80": "no", "e": ""}));
    }

    #[test]
    fn a_secrets_values_are_checked_here_and_never_quoted() {
        let secret = |fields| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\n{fields}");
        assert_eq!(only(&secret("stringData: {pin: 1234}"))["data"], json!({"pin": "MTIzNA=="}));
        assert_eq!(
            only(&secret("data: {a: MTIz NA==, b: 12e45678}"))["data"],
            json!({"a": "MTIzNA==", "b": "12e45678"})
        );
        assert_eq!(read(&secret("stringData:\n  a: !hunter2")), ["f:5: a value that starts with ! needs quotes"]);
        assert_eq!(
            read(&secret("data: {a: hunter2!}")),
            ["f:4: data.a is not base64; plain text goes under stringData"]
        );
    }

    #[test]
    fn aliases_cannot_grow_a_small_document_into_a_large_one() {
        let levels: String = (1..9).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
        assert!(parse("f", format!("{MAP}a0: &a0 x\n{levels}").as_bytes())[0].is_err());
    }
}
