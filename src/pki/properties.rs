//! Every parser that is written here, on mutations of valid input: none panics, and what one prints it reads back.

use std::fmt::Display;
use std::str::FromStr;

use serde_json::json;

use super::{Certificate, Key, jws, sealed, self_sign};
use crate::config::kubeconfig::Kubeconfig;
use crate::config::{
    CertificateKey, Component, Documents, Endpoint, GoDuration, KeyAlgorithm, PatchTarget, Patches, San, Subnets,
    Token, manifest,
};

const TOKEN: &str = "abcdef.0123456789abcdef";

/// Each differs from one of the samples, or from the one before, by a few edits. `LONG=1` makes a hundred times as many.
fn mutations(samples: &[&[u8]], count: usize, mut take: impl FnMut(&[u8])) {
    let pieces = [
        "",
        "-",
        ":",
        ".",
        ",",
        "[",
        "]",
        "{",
        "}",
        "/",
        "\n",
        " ",
        "é",
        "\0",
        "0",
        "9999999999999999999999",
        "null",
        "*a",
        "&a ",
        "$patch",
        "~",
    ];
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..count * if std::env::var_os("LONG").is_some() { 100 } else { 1 } {
        if round % 3 == 0 {
            bytes = samples[random.usize(..samples.len())].to_vec();
        }
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..4)).min(bytes.len());
        let piece = match random.u8(..4) {
            0 => vec![random.u8(..)],
            1 => bytes[random.usize(..=start)..start].iter().take(40).copied().collect(),
            _ => pieces[random.usize(..pieces.len())].into(),
        };
        bytes.splice(start..end, piece);
        take(&bytes);
    }
}

fn round_trips<T: FromStr<Err = String> + Display>(samples: &[&str]) {
    let mut accepted = 0;
    mutations(&samples.iter().map(|text| text.as_bytes()).collect::<Vec<_>>(), 20_000, |bytes| {
        let Ok(printed) = String::from_utf8_lossy(bytes).parse::<T>().map(|value| value.to_string()) else { return };
        assert_eq!(
            printed.parse::<T>().map(|again| again.to_string()).as_ref(),
            Ok(&printed),
            "{:?}",
            String::from_utf8_lossy(bytes)
        );
        accepted += 1;
    });
    assert!(accepted > 100, "{samples:?}");
}

#[test]
fn what_is_printed_is_read_back() {
    round_trips::<Token>(&[TOKEN]);
    round_trips::<CertificateKey>(&[&"0123456789abcdef".repeat(4)]);
    round_trips::<GoDuration>(&["1h30m", "1.5s", "250ms", "0", "2562047h47m16.854775807s"]);
    round_trips::<Endpoint>(&["api.example.com:6443", "[2001:db8::1]:443", "192.0.2.1", "::1"]);
    round_trips::<San>(&["*.example.com", "2001:db8::1"]);
    round_trips::<Subnets>(&["10.0.0.0/8,fd00::/108"]);
}

#[test]
fn only_the_very_signature_and_the_very_ciphertext_are_accepted() {
    let (token, key) = (TOKEN.parse().unwrap(), CertificateKey::generate());
    let (signature, closed) = (jws::sign("content", &token), sealed::seal(&key, b"content"));
    mutations(&[signature.as_bytes()], 5_000, |bytes| {
        assert_eq!(jws::verify("content", &String::from_utf8_lossy(bytes), &token), bytes == signature.as_bytes());
    });
    mutations(&[&closed], 5_000, |bytes| assert_eq!(sealed::open(&key, bytes).is_some(), bytes == closed));
}

#[test]
fn a_damaged_certificate_is_refused_or_can_be_asked_anything() {
    let (key, now) = (Key::generate(KeyAlgorithm::EcdsaP256), k8s_openapi::jiff::Timestamp::now());
    let pem = self_sign("ca", &key, GoDuration::hours(1).0, now).unwrap();
    let whole = Certificate::from_pem(pem.as_bytes()).unwrap();
    let inspect = |found: &Certificate| {
        let _ = (
            found.pin(),
            found.profile(),
            found.out_of_date(now),
            found.issued(),
            found.key_algorithm(),
            found.belongs_to(&key),
        );
        assert!(!found.is_signed_by(&whole) || (found.profile(), found.pin()) == (whole.profile(), whole.pin()));
    };
    mutations(&[whole.der()], 5_000, |bytes| Certificate::from_der(bytes.to_vec()).iter().for_each(inspect));
    mutations(&[pem.repeat(2).as_bytes(), key.pem()], 2_000, |bytes| {
        Certificate::all_from_pem(bytes).iter().flatten().for_each(inspect);
        assert!(Key::from_pem(bytes).is_ok_and(|found| !found.pem().is_empty()) || bytes != key.pem());
    });
}

#[test]
fn a_damaged_file_is_read_or_refused_with_its_name() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}, "spec": {"containers": [{"name": "etcd", "command": ["a"]}]}});
    let strategic = "spec:\n  containers:\n  - {name: etcd, env: [{name: a, value: b}], $patch: merge}\n  $setElementOrder/containers: [{name: etcd}]\n";
    let operations = "[{op: add, path: /spec/containers/0/command/-, value: b}]";
    let config = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\napiServer: {extraArgs: {v: 1}, certSANs: [a]}\nnetworking: {podSubnet: 10.0.0.0/16}\n";
    let secret = "kind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: a, labels: {a: 1}}, data: {a: YQ==}, stringData: {b: c}}\n";
    let kubeconfig = Kubeconfig::public("https://a".to_owned(), b"ca").with_token(&TOKEN.parse().unwrap()).to_yaml();
    mutations(&[strategic, operations, config, secret, &kubeconfig].map(str::as_bytes), 4_000, |bytes| {
        let patched = |name: &str| {
            let mut patches = Patches::default();
            patches
                .add(name, || Ok(bytes.to_vec()))
                .and_then(|_| patches.apply(PatchTarget::Pod(Component::Etcd), pod.clone()))
                .err()
        };
        let configured = Documents::parse("etcd.yaml", bytes).and_then(|documents| documents.everything()).err();
        let listed = manifest::parse("etcd.yaml", bytes).into_iter().filter_map(Result::err);
        for error in [patched("etcd.yaml"), patched("etcd+json.yaml"), configured].into_iter().flatten().chain(listed) {
            assert!(error.message.contains("etcd"), "{error}");
        }
        if let Ok(read) = Kubeconfig::parse(bytes, "/".as_ref()) {
            assert_eq!(
                Kubeconfig::parse(read.to_yaml().as_bytes(), "/".as_ref()).map(|again| again.server),
                Ok(read.server)
            );
        }
    });
}
