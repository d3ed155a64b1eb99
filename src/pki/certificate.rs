//! What an existing certificate says.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use rcgen::PublicKeyData;
use x509_parser::oid_registry::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER;
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, ParsedExtension, X509Certificate};

use super::{Key, Profile, Purpose, pem_blocks};
use crate::config::{KeyAlgorithm, San};
use crate::digest::sha256;

/// A certificate whose encoding is known to parse.
#[derive(Clone, Debug, PartialEq)]
pub struct Certificate(Vec<u8>);

fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}

impl Certificate {
    /// Every certificate of a file, of which there is at least one.
    pub fn all_from_pem(pem: &[u8]) -> Result<Vec<Self>, String> {
        let check = |der| Self::from_der(der).ok_or_else(|| "its certificate is damaged".to_owned());
        pem_blocks(pem, "CERTIFICATE")?.into_iter().map(check).collect()
    }

    pub fn from_der(der: Vec<u8>) -> Option<Self> {
        X509Certificate::from_der(&der).is_ok().then_some(Self(der))
    }

    /// Whether the same CA's key has given both the same names and purposes.
    pub fn has_same_use(&self, other: &Self) -> bool {
        let signer = |certificate: &Self| {
            certificate
                .parsed()
                .get_extension_unique(&OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER)
                .ok()
                .flatten()
                .map(|id| id.value.to_vec())
        };
        self.profile() == other.profile() && signer(self) == signer(other)
    }

    /// The first certificate of a file.
    pub fn from_pem(pem: &[u8]) -> Result<Self, String> {
        Ok(Self::all_from_pem(pem)?.swap_remove(0))
    }

    pub fn pem(&self) -> String {
        super::to_pem("CERTIFICATE", &self.0)
    }

    pub fn der(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn parsed(&self) -> X509Certificate<'_> {
        X509Certificate::from_der(&self.0).expect("it was parsed when it was made").1
    }

    /// X.509 v1 has no extensions. OpenSSL before 3.2 signs these unless it is given some.
    pub fn is_v1(&self) -> bool {
        self.parsed().version() == x509_parser::x509::X509Version::V1
    }

    pub fn is_ca(&self) -> bool {
        self.parsed().is_ca()
    }

    pub fn key_algorithm(&self) -> Option<KeyAlgorithm> {
        super::key::algorithm_of(self.parsed().public_key().raw)
    }

    /// When it was signed, if it was backdated as Kubernetes' own are.
    pub fn issued(&self) -> Timestamp {
        timestamp(self.parsed().validity().not_before) + super::issue::BACKDATE
    }

    pub fn not_after(&self) -> Timestamp {
        timestamp(self.parsed().validity().not_after)
    }

    /// Why the certificate is not valid at `now`, if it is not.
    pub fn out_of_date(&self, now: Timestamp) -> Option<String> {
        let not_before = timestamp(self.parsed().validity().not_before);
        if now < not_before {
            return Some(format!("it is not valid until {not_before}"));
        }
        (now > self.not_after()).then(|| format!("it expired at {}", self.not_after()))
    }

    pub fn belongs_to(&self, key: &Key) -> bool {
        self.parsed().public_key().subject_public_key.data == key.pair.der_bytes()
    }

    pub fn is_signed_by(&self, authority: &Self) -> bool {
        let (this, authority) = (self.parsed(), authority.parsed());
        this.issuer().as_raw() == authority.subject().as_raw()
            && this.verify_signature(Some(authority.public_key())).is_ok()
    }

    /// The hash of the public key, as `--discovery-token-ca-cert-hash` takes it.
    pub fn pin(&self) -> String {
        format!("sha256:{}", sha256(self.parsed().public_key().raw))
    }

    pub(super) fn key_id(&self) -> Option<Vec<u8>> {
        self.parsed().iter_extensions().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
            _ => None,
        })
    }

    /// Who the certificate is for, and for what.
    pub fn profile(&self) -> Profile {
        let parsed = self.parsed();
        let subject = parsed.subject();
        let text = |attribute: &x509_parser::x509::AttributeTypeAndValue| attribute.as_str().ok().map(str::to_owned);
        let names =
            parsed.subject_alternative_name().ok().flatten().into_iter().flat_map(|names| &names.value.general_names);
        let san = |name: &GeneralName| match *name {
            GeneralName::DNSName(name) => Some(San::Dns(name.to_lowercase())),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                    .ok()
                    .map(|address| San::Ip(address.to_canonical()))
            }
            _ => None,
        };
        // A certificate without the extension may be used for anything.
        let usage = parsed.extended_key_usage().ok().flatten().map(|usage| usage.value);
        let (server, client) =
            usage.map_or((true, true), |usage| (usage.any || usage.server_auth, usage.any || usage.client_auth));
        let purposes = [(server, Purpose::Server), (client, Purpose::Client)];
        Profile {
            common_name: subject.iter_common_name().find_map(text).unwrap_or_default(),
            organizations: subject.iter_organization().filter_map(text).collect(),
            sans: names.filter_map(san).collect(),
            purposes: purposes.into_iter().filter_map(|(has, purpose)| has.then_some(purpose)).collect::<BTreeSet<_>>(),
        }
    }
}
