//! Private keys.

use rcgen::{KeyPair, PublicKeyData, RsaKeySize};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::{pem_blocks, to_pem};
use crate::config::KeyAlgorithm;

pub struct Key {
    pub(super) pair: KeyPair,
    pem: Vec<u8>,
}

impl Key {
    /// Takes from 50 ms to seconds for RSA, so it belongs on a thread of its own.
    pub fn generate(algorithm: KeyAlgorithm) -> Self {
        let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        let pair = match algorithm {
            KeyAlgorithm::Rsa2048 => rsa(RsaKeySize::_2048),
            KeyAlgorithm::Rsa3072 => rsa(RsaKeySize::_3072),
            KeyAlgorithm::Rsa4096 => rsa(RsaKeySize::_4096),
            KeyAlgorithm::EcdsaP256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            KeyAlgorithm::EcdsaP384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
        };
        let pair = pair.expect("aws-lc makes keys of every algorithm that can be configured");
        Self { pem: to_pem("PRIVATE KEY", pair.serialized_der()).into_bytes(), pair }
    }

    /// Reads PKCS#8, PKCS#1 or SEC1.
    pub fn from_pem(pem: &[u8]) -> Result<Self, String> {
        let der = pem_blocks(pem, "PRIVATE KEY")?.swap_remove(0);
        let pair = KeyPair::try_from(der).map_err(|_| "its key is damaged, encrypted or of an unsupported kind")?;
        // A kubelet keeps its certificate in the same file.
        let (keys, others): (Vec<_>, Vec<_>) =
            pem::parse_many(pem).unwrap_or_default().into_iter().partition(|block| block.tag() != "CERTIFICATE");
        let alone = || keys.iter().flat_map(|block| to_pem(block.tag(), block.contents()).into_bytes()).collect();
        Ok(Self { pair, pem: if others.is_empty() { pem.to_vec() } else { alone() } })
    }

    /// The file's content: for a key that was read, exactly what was read, less any certificate.
    pub fn pem(&self) -> &[u8] {
        &self.pem
    }

    pub fn der(&self) -> &[u8] {
        self.pair.serialized_der()
    }

    pub fn public_pem(&self) -> String {
        to_pem("PUBLIC KEY", &self.pair.subject_public_key_info())
    }

    /// Whether a file of public keys, which holds several while they are being rotated, has this one's.
    pub fn is_among(&self, public_pem: &[u8]) -> bool {
        pem_blocks(public_pem, "PUBLIC KEY").is_ok_and(|keys| keys.contains(&self.pair.subject_public_key_info()))
    }

    pub fn algorithm(&self) -> Option<KeyAlgorithm> {
        algorithm_of(&self.pair.subject_public_key_info())
    }
}

pub(super) fn algorithm_of(public_key_info: &[u8]) -> Option<KeyAlgorithm> {
    use x509_parser::public_key::PublicKey::{EC, RSA};
    let (_, info) = SubjectPublicKeyInfo::from_der(public_key_info).ok()?;
    let key = info.parsed().ok()?;
    match (&key, key.key_size()) {
        (RSA(_), 2048) => Some(KeyAlgorithm::Rsa2048),
        (RSA(_), 3072) => Some(KeyAlgorithm::Rsa3072),
        (RSA(_), 4096) => Some(KeyAlgorithm::Rsa4096),
        (EC(_), 256) => Some(KeyAlgorithm::EcdsaP256),
        (EC(_), 384) => Some(KeyAlgorithm::EcdsaP384),
        _ => None,
    }
}
