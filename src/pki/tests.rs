use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::*;
use crate::config::KeyAlgorithm::{EcdsaP256, EcdsaP384};
use crate::config::kubeconfig::{Kubeconfig, Material};
use crate::config::{CertificateKey, San};

const DAY: Duration = Duration::from_secs(86400);

fn authority() -> Authority {
    let key = Key::generate(EcdsaP256);
    Authority::new(self_sign("ca", &key, DAY, Timestamp::now()).unwrap().into(), Some(key)).unwrap()
}

fn server(names: &[&str]) -> Profile {
    let sans = names.iter().map(|name| name.parse::<San>().unwrap()).collect();
    Profile { common_name: "server".into(), sans, purposes: [Purpose::Server].into(), ..Profile::default() }
}

fn issue(ca: &Authority, profile: &Profile) -> (Certificate, Key) {
    let key = Key::generate(EcdsaP256);
    (Certificate::from_pem(ca.issue(profile, &key, DAY, Timestamp::now()).unwrap().as_bytes()).unwrap(), key)
}

#[test]
fn a_certificate_says_what_its_profile_says() {
    for profile in [server(&["*.example.com", "192.0.2.1", "::1"]), Profile::client("é_user", &["b", "a:1", "c*"])] {
        assert_eq!(issue(&authority(), &profile).0.profile(), profile);
    }
}

#[test]
fn a_certificate_is_judged_stale_with_the_reason() {
    let (ca, profile, now) = (authority(), server(&["a", "b"]), Timestamp::now());
    let (certificate, key) = issue(&ca, &profile);
    let why = |profile: &Profile, key, ca, algorithm, now| {
        profile.judge(std::slice::from_ref(&certificate), key, ca, algorithm, now).unwrap_err()
    };
    let (other_key, other_ca) = (Key::generate(EcdsaP256), authority());

    assert_eq!(profile.judge(std::slice::from_ref(&certificate), &key, &ca, EcdsaP256, now), Ok(()));
    assert_eq!(why(&server(&["a", "c"]), &key, &ca, EcdsaP256, now), "SAN c added; SAN b removed");
    assert_eq!(why(&profile, &other_key, &ca, EcdsaP256, now), "its key does not match");
    assert_eq!(why(&profile, &key, &other_ca, EcdsaP256, now), "it is not signed by this cluster's CA");
    assert_eq!(why(&profile, &key, &ca, EcdsaP384, now), "its key is not ECDSA-P384");
    assert!(why(&profile, &key, &ca, EcdsaP256, now + 2 * DAY).starts_with("it expired at "));
    assert!(
        why(&Profile::client("x", &["y"]), &key, &ca, EcdsaP256, now)
            .starts_with("it is for CN=server, not O=y,CN=x; it lacks a key usage")
    );
}

#[test]
fn what_an_external_ca_signed_only_has_to_work() {
    let ca = authority();
    let (certificate, key) = issue(&ca, &Profile { common_name: "anything".into(), ..server(&["a", "b"]) });
    let external = Authority::new(ca.pem().to_vec(), None).unwrap();
    let judge = |profile: Profile| {
        profile.judge(std::slice::from_ref(&certificate), &key, &external, EcdsaP384, Timestamp::now())
    };
    assert_eq!(judge(server(&["a"])), Ok(()));
    assert_eq!(judge(server(&["a", "c"])), Err("SAN c missing".into()));
}

#[test]
fn a_ca_needs_its_own_key_and_a_cas_certificate() {
    let (ca, key) = (authority(), Key::generate(EcdsaP256));
    let leaf = ca.issue(&server(&["a"]), &key, DAY, Timestamp::now()).unwrap();
    assert_eq!(Authority::new(ca.pem().to_vec(), Some(key)).err().unwrap(), "its key does not match");
    assert_eq!(Authority::new(leaf.into(), None).err().unwrap(), "it is not a CA's certificate");
    assert_eq!(Authority::new(Vec::new(), None).err().unwrap(), "it is empty");
}

#[test]
fn a_kubeconfig_reads_back_as_it_was_written() {
    let written = Kubeconfig {
        cluster_name: "yes".into(),
        user_name: "a: b\n".into(),
        certificate: Some(Material::Embedded(vec![0, 255])),
        key: Some(Material::File("/k/key".into())),
        ..Kubeconfig::public("https://[::1]:1".into(), b"ca")
    };
    assert!(Kubeconfig::parse(written.to_yaml().as_bytes(), "/".as_ref()).unwrap() == written);
}

#[test]
fn sealed_content_opens_only_whole_and_with_its_key() {
    let key = CertificateKey::generate();
    let mut content = sealed::seal(&key, b"secret");
    assert_eq!(sealed::open(&key, &content), Some(b"secret".into()));
    assert_eq!(sealed::open(&CertificateKey::generate(), &content), None);
    assert_eq!(sealed::open(&key, &content[..5]), None);
    content[14] ^= 1;
    assert_eq!(sealed::open(&key, &content), None);
}
