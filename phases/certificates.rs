//! Leaf certificates: each is kept while it says what the spec says, and reissued otherwise.

use std::path::Path;

use k8s_openapi::jiff::Timestamp;

use super::authorities;
use crate::config::{KeyAlgorithm, San};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::pki::table::Leaf;
use crate::pki::{Authority, Certificate, Key, Profile};

/// A certificate and key as they were found, in two files or in a kubeconfig.
pub struct Found {
    certificate: Result<Certificate, String>,
    key: Result<Key, String>,
}

impl Found {
    pub fn new(certificate: Option<&[u8]>, key: Option<&[u8]>) -> Self {
        Self {
            certificate: certificate.map_or(Err("it is missing".to_owned()), Certificate::from_pem),
            key: key
                .map_or(Err("it is missing".to_owned()), Key::from_pem)
                .map_err(|why| format!("its key is unusable: {why}")),
        }
    }

    pub fn nothing(why: String) -> Self {
        Self { certificate: Err(why.clone()), key: Err(why) }
    }

    pub fn key_algorithm(&self) -> Option<KeyAlgorithm> {
        self.key.as_ref().ok()?.algorithm()
    }

    /// Says why they cannot stay, if they cannot.
    pub fn judge(&self, profile: &Profile, ca: &Authority, algorithm: KeyAlgorithm) -> Result<(), String> {
        profile.judge(self.certificate.as_ref()?, self.key.as_ref()?, ca, algorithm, Timestamp::now())
    }

    /// A new certificate. The key stays if it is sound, so that only one file changes and no server sees a
    /// mismatched pair; one that belongs to another certificate may be in use elsewhere, and goes.
    pub async fn reissue(self, cx: &Context, profile: &Profile, ca: &Authority) -> Result<(String, Key)> {
        let cluster = cx.spec().cluster();
        let is_sound = |key: &Key| {
            let is_ours = |certificate: &Certificate| {
                certificate.belongs_to(key) && certificate.profile().common_name == profile.common_name
            };
            key.algorithm() == Some(cluster.key_algorithm()) && self.certificate.as_ref().map_or(true, is_ours)
        };
        let key = match self.key.ok().filter(is_sound) {
            Some(key) => key,
            None => cx.new_key(cluster.key_algorithm()).await,
        };
        Ok((ca.issue(profile, &key, cluster.leaf_validity.0, Timestamp::now())?, key))
    }
}

/// Refuses what only an external CA could put right.
pub fn require_unless_signable(ca: &Authority, path: &Path, verdict: Result<(), String>) -> Result<()> {
    match verdict {
        Err(why) if !ca.can_sign() => Err(Error::new(Code::KeyMaterial, format!("{}: {why}", path.display()))
            .hint("the CA's key is not on this node, so that CA has to issue these files")),
        _ => Ok(()),
    }
}

fn find(cx: &Context, leaf: &Leaf) -> Result<Found> {
    let (certificate, key) = (cx.read(&cx.layout().certificate(leaf.stem))?, cx.read(&cx.layout().key(leaf.stem))?);
    Ok(Found::new(certificate.as_deref(), key.as_deref()))
}

pub fn check(cx: &Context, leaf: &Leaf) -> Result<()> {
    let spec = cx.spec();
    if !leaf.signer.is_needed(spec) || cx.exists(&cx.layout().key(leaf.signer.stem)) {
        return Ok(());
    }
    let Some(ca) = authorities::find(cx, leaf.signer)? else { return Ok(()) };
    let verdict = find(cx, leaf)?.judge(&(leaf.profile)(spec), &ca, spec.cluster().key_algorithm());
    require_unless_signable(&ca, &cx.layout().certificate(leaf.stem), verdict)
}

/// The names in a running cluster's certificate that no configuration accounts for. Someone added them
/// with a single phase, and clients may rely on them.
fn added_by_hand(cx: &Context, leaf: &Leaf, ca: &Authority, found: &Found) -> Vec<San> {
    let Some((running, certificate)) = cx.spec().as_running().zip(found.certificate.as_ref().ok()) else {
        return Vec::new();
    };
    let (present, before, now) = (certificate.profile(), (leaf.profile)(&running), (leaf.profile)(cx.spec()));
    if cx.spec().options.force || !ca.can_sign() || !ca.trusts(certificate) || present.common_name != now.common_name {
        return Vec::new();
    }
    let kept: Vec<_> =
        present.sans.into_iter().filter(|san| !before.sans.contains(san) && !now.sans.contains(san)).collect();
    if !kept.is_empty() {
        let names = kept.iter().map(San::to_string).collect::<Vec<_>>().join(", ");
        cx.warn(format!(
            "{}.crt keeps {names}, which the configuration lacks; add that there, or drop it with --force",
            leaf.stem
        ));
    }
    kept
}

pub async fn ensure(cx: &Context, leaf: &Leaf) -> Result<()> {
    let spec = cx.spec();
    if !leaf.signer.is_needed(spec) {
        cx.skip("etcd is external");
        return Ok(());
    }
    let (ca, mut profile, found) = (authorities::load(cx, leaf.signer)?, (leaf.profile)(spec), find(cx, leaf)?);
    profile.sans.extend(added_by_hand(cx, leaf, &ca, &found));
    let Err(why) = found.judge(&profile, &ca, spec.cluster().key_algorithm()) else { return Ok(()) };
    require_unless_signable(&ca, &cx.layout().certificate(leaf.stem), Err(why.clone()))?;
    let (certificate, key) = found.reissue(cx, &profile, &ca).await?;
    // A server reloads when its certificate is replaced, so the key has to be there by then.
    cx.ensure(File::private(cx.layout().key(leaf.stem), key.pem()), &why)?;
    cx.ensure(File::public(cx.layout().certificate(leaf.stem), certificate), &why)
}
