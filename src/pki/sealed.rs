//! The files that control planes share, and their encryption in the `kubeadm-certs` Secret.

use std::path::PathBuf;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

use super::table::{AUTHORITIES, phase_name};
use crate::config::hardening::HardeningFile;
use crate::config::{CertificateKey, Spec};

pub const SECRET_NAME: &str = "kubeadm-certs";

/// Each shared file, by its name in the Secret.
pub fn shared_files(spec: &Spec) -> Vec<(String, PathBuf)> {
    let layout = &spec.layout;
    let mut files =
        vec![("sa.key".to_owned(), layout.key("sa")), ("sa.pub".to_owned(), layout.service_account_public_key())];
    for ca in AUTHORITIES.iter().filter(|ca| ca.is_needed(spec)) {
        files.push((format!("{}.key", phase_name(ca.stem)), layout.key(ca.stem)));
        files.push((format!("{}.crt", phase_name(ca.stem)), layout.certificate(ca.stem)));
    }
    if let Some(etcd) = &spec.cluster().etcd.external {
        let named = [
            ("external-etcd-ca.crt", &etcd.ca_file),
            ("external-etcd.key", &etcd.key_file),
            ("external-etcd.crt", &etcd.cert_file),
        ];
        files.extend(
            named.into_iter().filter_map(|(name, file)| Some((name.to_owned(), PathBuf::from(file.as_deref()?)))),
        );
    }
    let hardening = HardeningFile::ALL.into_iter().filter(|file| file.is_used(spec.cluster(), layout));
    files.extend(hardening.map(|file| (file.name().to_owned(), file.path(layout))));
    files
}

/// Whether a control plane can do without a shared file: an external CA keeps its key, and the others can be made.
pub fn is_optional(name: &str) -> bool {
    name.ends_with("ca.key")
        || ["sa.pub", HardeningFile::AuditPolicy.name(), HardeningFile::Admission.name()].contains(&name)
}

fn cipher(key: &CertificateKey) -> RandomizedNonceKey {
    RandomizedNonceKey::new(&AES_256_GCM, &key.0).expect("a certificate key has AES-256's length")
}

/// A nonce and then the ciphertext. Empty stays empty: it stands for a key that an external CA keeps.
pub fn seal(key: &CertificateKey, content: &[u8]) -> Vec<u8> {
    if content.is_empty() {
        return Vec::new();
    }
    let mut sealed = content.to_vec();
    let nonce =
        cipher(key).seal_in_place_append_tag(Aad::empty(), &mut sealed).expect("a file is within AES-GCM's limit");
    [nonce.as_ref().as_slice(), &sealed].concat()
}

/// Returns nothing if the key is wrong or the content was changed.
pub fn open(key: &CertificateKey, sealed: &[u8]) -> Option<Vec<u8>> {
    if sealed.is_empty() {
        return Some(Vec::new());
    }
    let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_LEN>()?;
    cipher(key)
        .open_in_place(Nonce::from(nonce), Aad::empty(), &mut ciphertext.to_vec())
        .ok()
        .map(|content| content.to_vec())
}
