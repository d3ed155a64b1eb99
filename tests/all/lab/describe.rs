//! Reduces files and objects to what has to be the same as kubeadm's. Certificates and keys are read by
//! OpenSSL and YAML by serde_yaml, so that none of the program's own code judges its output.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};
use x509_parser::pem::parse_x509_pem;

/// The flags that the program may add to kubeadm's.
const MAY_BE_ADDED: [&str; 2] = ["--kube-api-burst=200", "--shutdown-watch-termination-grace-period=2s"];

fn openssl(words: &str, input: &[u8]) -> String {
    let mut child =
        Command::new("openssl").args(words.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "openssl {words}");
    String::from_utf8(output.stdout).unwrap()
}

/// Everything but the key, serial, dates, key ids and signature; and whether `key` belongs to it.
fn certificate(pem: &[u8], key: Option<&[u8]>) -> Value {
    let text =
        openssl("x509 -noout -text -pubkey -nameopt RFC2253,show_type -certopt no_serial,no_validity,no_sigdump", pem);
    let (text, public) = text.split_at(text.find("-----BEGIN").unwrap());
    let is_hex = |line: &&str| line.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b':');
    let lines = text.lines().map(str::trim).filter(|line| !is_hex(line));
    let facts: BTreeSet<_> = lines.flat_map(|line| line.split(", ")).collect();
    let (_, block) = parse_x509_pem(pem).unwrap();
    let validity = block.parse_x509().unwrap().validity().clone();
    let minutes = (validity.not_after.timestamp() - validity.not_before.timestamp() + 30) / 60;
    json!({"facts": facts, "minutes": minutes, "key matches": key.map(|key| openssl("pkey -pubout", key) == public)})
}

pub fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

pub fn decoded(value: &Value) -> Vec<u8> {
    STANDARD.decode(value.as_str().unwrap()).unwrap()
}

fn kubeconfig(text: &str) -> Value {
    let mut config = yaml(text);
    let authority = &mut config["clusters"][0]["cluster"]["certificate-authority-data"];
    *authority = certificate(&decoded(authority), None);
    let user = &mut config["users"][0]["user"];
    *user = certificate(&decoded(&user["client-certificate-data"]), Some(&decoded(&user["client-key-data"])));
    config
}

/// Drops what Go prints for a field that is not set.
pub fn pruned(value: Value) -> Value {
    let is_unset = |value: &Value| {
        [json!(null), json!(""), json!("0"), json!("0s"), json!({}), json!([]), json!(0)].contains(value)
    };
    match value {
        Value::Object(map) => map
            .into_iter()
            .map(|(key, item)| (key, pruned(item)))
            .filter(|(_, item)| !is_unset(item))
            .collect::<Map<_, _>>()
            .into(),
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        other => other,
    }
}

fn manifest(text: &str) -> Value {
    let mut document = yaml(text);
    for container in document.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(words) = container["command"].as_array_mut() else { continue };
        words.retain(|word| !MAY_BE_ADDED.iter().any(|flag| word == flag));
        words[1..].sort_by_key(Value::to_string);
    }
    document
}

pub fn file(path: &Path) -> Value {
    let text = std::fs::read_to_string(path).unwrap();
    pruned(match path.extension().and_then(|extension| extension.to_str()) {
        Some("crt") => certificate(text.as_bytes(), std::fs::read(path.with_extension("key")).ok().as_deref()),
        Some("conf") => kubeconfig(&text),
        Some("env") => json!(text.split(['"', ' ', '\n']).collect::<BTreeSet<_>>()),
        Some("yaml") => manifest(&text),
        _ => Value::Null,
    })
}

/// The places where two values differ.
pub fn differences(at: &str, theirs: &Value, ours: &Value) -> Vec<String> {
    let children = |value: &Value| -> BTreeMap<String, Value> {
        let items =
            value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item.clone()));
        items.chain(value.as_object().cloned().unwrap_or_default()).collect()
    };
    let (left, right) = (children(theirs), children(ours));
    if theirs == ours {
        return Vec::new();
    }
    if left.is_empty() || right.is_empty() || (theirs.is_array() && left.len() != right.len()) {
        return vec![format!("{at}: kubeadm has {theirs}, bootstrap has {ours}")];
    }
    let keys: BTreeSet<_> = left.keys().chain(right.keys()).collect();
    let child = |of: &BTreeMap<String, Value>, key: &String| of.get(key).cloned().unwrap_or_default();
    keys.into_iter()
        .flat_map(|key| differences(&format!("{at}.{key}"), &child(&left, key), &child(&right, key)))
        .collect()
}
