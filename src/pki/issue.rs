//! Signing certificates that look like kubeadm's.

use std::time::Duration;

use aws_lc_rs::digest;
use k8s_openapi::jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyUsagePurpose,
    PublicKeyData, SanType, SigningKey,
};
use time::OffsetDateTime;
use yasna::models::ObjectIdentifier;

use super::{Certificate, Key, Profile, Purpose, to_pem};
use crate::config::San;
use crate::error::{Code, Error, Result};

/// Lets a machine whose clock is a little behind accept a new certificate.
pub(super) const BACKDATE: Duration = Duration::from_secs(5 * 60);

/// A CA's file, and its key unless the CA is external.
pub struct Authority {
    pem: Vec<u8>,
    /// The signing certificate comes first; its chain, or other trusted CAs, follow.
    bundle: Vec<Certificate>,
    key: Option<Key>,
}

impl Authority {
    pub fn new(pem: Vec<u8>, key: Option<Key>) -> Result<Self, String> {
        let mut bundle = Certificate::all_from_pem(&pem)?;
        if let Some(key) = &key {
            let signer =
                bundle.iter().position(|certificate| certificate.belongs_to(key)).ok_or("its key does not match")?;
            bundle.swap(0, signer);
        }
        if bundle[0].is_ca() { Ok(Self { pem, bundle, key }) } else { Err("it is not a CA's certificate".to_owned()) }
    }

    pub fn pem(&self) -> &[u8] {
        &self.pem
    }

    pub fn certificate(&self) -> &Certificate {
        &self.bundle[0]
    }

    pub fn bundle(&self) -> &[Certificate] {
        &self.bundle
    }

    /// The CA's own certificate with another end, and all else as it is, so that what it has signed stays valid.
    pub fn extended(&self, validity: Duration, now: Timestamp) -> Result<Certificate> {
        let key = self.signer()?;
        let dated = params(&Profile::default(), validity, now)?.self_signed(&Unsigned(key)).map_err(cannot_sign)?;
        let (whole, own) = (split(dated.der())?, split(self.certificate().der())?);
        let (body, period) = (split(&whole[0])?, |body: &[Vec<u8>]| split(&body[4]));
        let period = sequence(&[period(&split(&own[0])?)?[0].clone(), period(&body)?[1].clone()]);
        // The serial number, and the algorithm by which this program signs, come from the draft.
        let draft = sequence(&[own[0].clone(), whole[1].clone(), own[2].clone()]);
        let der = sign_with_names(&draft, &[(1, &body[1]), (2, &body[2]), (4, &period)], key)?;
        Certificate::from_der(der).ok_or_else(|| cannot_sign("the CA's certificate is of an unknown form"))
    }

    fn signer(&self) -> Result<&Key> {
        self.key.as_ref().ok_or_else(|| Error::new(Code::KeyMaterial, "the CA's key is not on this node"))
    }

    pub fn is_bundle(&self) -> bool {
        self.bundle.len() > 1
    }

    pub fn can_sign(&self) -> bool {
        self.key.is_some()
    }

    /// Whether a certificate, with the intermediates that follow it in its file, leads to this CA.
    pub fn trusts(&self, chain: &[Certificate]) -> bool {
        let anchored = chain.iter().position(|link| self.bundle.iter().any(|authority| link.is_signed_by(authority)));
        anchored
            .is_some_and(|last| chain[..=last].windows(2).all(|pair| pair[1].is_ca() && pair[0].is_signed_by(&pair[1])))
    }

    /// A certificate and key, as PEM, for this run's own use.
    pub fn issue_briefly(&self, profile: &Profile) -> Result<(Vec<u8>, Vec<u8>)> {
        let key = Key::generate(crate::config::KeyAlgorithm::EcdsaP256);
        Ok((self.issue(profile, &key, Duration::from_secs(3600), Timestamp::now())?.into(), key.pem().to_vec()))
    }

    /// A certificate for `key`, as PEM.
    pub fn issue(&self, profile: &Profile, key: &Key, validity: Duration, now: Timestamp) -> Result<String> {
        let signer = self.signer()?;
        let mut params = params(profile, validity, now)?;
        let mut issuer = CertificateParams::default();
        params.is_ca = IsCa::NoCa;
        // rcgen's own way to say CA:FALSE adds a subject key id, which kubeadm's leaves do not have.
        let mut not_a_ca = rcgen::CustomExtension::from_oid_content(&[2, 5, 29, 19], vec![0x30, 0]);
        not_a_ca.set_criticality(true);
        params.custom_extensions.push(not_a_ca);
        if let Some(id) = self.certificate().key_id() {
            params.use_authority_key_identifier_extension = true;
            issuer.key_identifier_method = KeyIdMethod::PreSpecified(id);
        }
        let draft = params.signed_by(&key.pair, &Issuer::new(issuer, Unsigned(signer))).map_err(cannot_sign)?;
        finish(draft.der(), self.certificate().parsed().subject().as_raw(), &name(profile), signer)
    }
}

/// A new root CA's certificate, as PEM.
pub fn self_sign(common_name: &str, key: &Key, validity: Duration, now: Timestamp) -> Result<String> {
    let profile = Profile {
        common_name: common_name.to_owned(),
        sans: [San::Dns(common_name.to_owned())].into(),
        ..Profile::default()
    };
    let mut params = params(&profile, validity, now)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let id = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, key.pair.der_bytes());
    params.key_identifier_method = KeyIdMethod::PreSpecified(id.as_ref().to_vec());
    finish(params.self_signed(&Unsigned(key)).map_err(cannot_sign)?.der(), &name(&profile), &name(&profile), key)
}

fn cannot_sign(error: impl std::fmt::Display) -> Error {
    Error::new(Code::KeyMaterial, format!("cannot sign a certificate: {error}"))
}

fn params(profile: &Profile, validity: Duration, now: Timestamp) -> Result<CertificateParams> {
    let now = OffsetDateTime::from_unix_timestamp(now.as_second()).map_err(cannot_sign)?;
    let mut serial = [0; 8];
    aws_lc_rs::rand::fill(&mut serial).map_err(cannot_sign)?;
    let san = |san: &San| match san {
        San::Dns(name) => name.as_str().try_into().map(SanType::DnsName).map_err(cannot_sign),
        San::Ip(address) => Ok(SanType::IpAddress(*address)),
    };
    let purpose = |purpose: &Purpose| match purpose {
        Purpose::Server => ExtendedKeyUsagePurpose::ServerAuth,
        Purpose::Client => ExtendedKeyUsagePurpose::ClientAuth,
    };
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (now - BACKDATE, now + validity);
    params.serial_number = Some((u64::from_be_bytes(serial) >> 1).max(1).into());
    params.subject_alt_names = profile.sans.iter().map(san).collect::<Result<_>>()?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
    params.extended_key_usages = profile.purposes.iter().map(purpose).collect();
    Ok(params)
}

/// A subject as Go encodes it: all organisations in one RDN, and printable strings where they suffice.
fn name(profile: &Profile) -> Vec<u8> {
    let rdn = |writer: yasna::DERWriter, attribute: u64, values: &[&String]| {
        writer.write_set_of(|writer| {
            for value in values {
                writer.next().write_sequence(|writer| {
                    writer.next().write_oid(&ObjectIdentifier::from_slice(&[2, 5, 4, attribute]));
                    if rcgen::string::PrintableString::try_from(value.as_str()).is_ok() {
                        writer.next().write_tagged_implicit(yasna::tags::TAG_PRINTABLESTRING, |writer| {
                            writer.write_bytes(value.as_bytes())
                        });
                    } else {
                        writer.next().write_utf8_string(value);
                    }
                });
            }
        });
    };
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            if !profile.organizations.is_empty() {
                rdn(writer.next(), 10, &profile.organizations.iter().collect::<Vec<_>>());
            }
            rdn(writer.next(), 3, &[&profile.common_name]);
        });
    })
}

/// Stands in for a key while rcgen lays out a certificate that `finish` signs.
struct Unsigned<'a>(&'a Key);

impl PublicKeyData for Unsigned<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0.pair.der_bytes()
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.0.pair.algorithm()
    }
}

impl SigningKey for Unsigned<'_> {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}

/// Puts the real names into a draft and signs it. rcgen keeps a name as a map, which would turn an issuer
/// with a repeated OU or DC, or a subject with two organisations, into another name without an error.
fn finish(draft: &[u8], issuer: &[u8], subject: &[u8], signer: &Key) -> Result<String> {
    // The body is: version, serial, algorithm, issuer, validity, subject, key, extensions.
    Ok(to_pem("CERTIFICATE", &sign_with_names(draft, &[(3, issuer), (5, subject)], signer)?))
}

fn sequence(parts: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| parts.iter().for_each(|part| writer.next().write_der(part)))
    })
}

fn split(der: &[u8]) -> Result<Vec<Vec<u8>>> {
    yasna::parse_der(der, |reader| reader.collect_sequence_of(|item| item.read_der())).map_err(cannot_sign)
}

/// A certificate and a request are both a body, an algorithm and a signature. `names` go at these places of the body.
fn sign_with_names(draft: &[u8], names: &[(usize, &[u8])], signer: &Key) -> Result<Vec<u8>> {
    let mut whole = split(draft)?;
    let mut body = split(&whole[0])?;
    names.iter().for_each(|(place, name)| body[*place] = name.to_vec());
    whole[0] = sequence(&body);
    let signature = signer.pair.sign(&whole[0]).map_err(cannot_sign)?;
    whole[2] = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    Ok(sequence(&whole))
}

/// A signing request, as PEM. It asks for the usages as well as the names.
pub fn request(profile: &Profile, key: &Key) -> Result<String> {
    let mut params = params(profile, Duration::ZERO, Timestamp::now())?;
    params.serial_number = None;
    let draft = params.serialize_request(&Unsigned(key)).map_err(cannot_sign)?;
    Ok(to_pem("CERTIFICATE REQUEST", &sign_with_names(draft.der(), &[(1, &name(profile))], key)?))
}

/// Whether two requests differ at most in their signatures.
pub fn ask_the_same(one: &[u8], other: &[u8]) -> bool {
    let body = |pem| split(&super::pem_blocks(pem, "REQUEST").ok()?[0]).ok()?.into_iter().next();
    body(one).is_some_and(|body_of_one| Some(body_of_one) == body(other))
}
