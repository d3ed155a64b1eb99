//! Leaf certificates: each is kept while it says what the spec says, and reissued otherwise.

use std::path::Path;

use k8s_openapi::jiff::Timestamp;

use super::authorities;
use crate::config::{Endpoint, KeyAlgorithm, San};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::pki::table::{KUBELET_CLIENT, Leaf};
use crate::pki::{Authority, Certificate, Key, Profile};

/// A certificate and key as they were found, in two files or in a kubeconfig.
pub struct Found {
    /// Never empty: the certificate, and any intermediates.
    chain: Result<Vec<Certificate>, String>,
    key: Result<Key, String>,
}

impl Found {
    pub fn new(certificate: Option<&[u8]>, key: Option<&[u8]>) -> Self {
        Self {
            chain: certificate.map_or(Err("it is missing".to_owned()), Certificate::all_from_pem),
            key: key
                .map_or(Err("it is missing".to_owned()), Key::from_pem)
                .map_err(|why| format!("its key is unusable: {why}")),
        }
    }

    pub fn nothing(why: String) -> Self {
        Self { chain: Err(why.clone()), key: Err(why) }
    }

    pub fn key_algorithm(&self) -> Option<KeyAlgorithm> {
        self.key.as_ref().ok()?.algorithm()
    }

    /// Says why they cannot stay, if they cannot.
    pub fn judge(&self, profile: &Profile, ca: &Authority, algorithm: KeyAlgorithm) -> Result<(), String> {
        profile.judge(self.chain.as_ref()?, self.key.as_ref()?, ca, algorithm, Timestamp::now())
    }

    fn works(&self, ca: &Authority, algorithm: KeyAlgorithm, name: &str) -> bool {
        let own = self.chain.as_ref().map(|chain| chain[0].profile());
        own.is_ok_and(|own| own.common_name == name && self.judge(&own, ca, algorithm).is_ok())
    }

    /// A new certificate. The key stays if it is sound, so that only one file changes and no server sees a
    /// mismatched pair; one that belongs to another certificate may be in use elsewhere, and goes.
    pub async fn reissue(self, cx: &Context, profile: &Profile, ca: &Authority) -> Result<(String, Key)> {
        let cluster = cx.spec().cluster();
        let is_sound = |key: &Key| {
            let is_ours = |certificate: &Certificate| {
                certificate.belongs_to(key) && certificate.profile().common_name == profile.common_name
            };
            key.algorithm() == Some(cluster.key_algorithm())
                && self.chain.as_ref().map_or(true, |chain| is_ours(&chain[0]))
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
    let found = find(cx, leaf)?;
    let verdict = found.judge(&wanted(cx, leaf, &ca, &found), &ca, spec.cluster().key_algorithm());
    require_unless_signable(&ca, &cx.layout().certificate(leaf.stem), verdict)
}

/// What a leaf should say: its row's profile, and what the present certificate has that others may rely on.
fn wanted(cx: &Context, leaf: &Leaf, ca: &Authority, found: &Found) -> Profile {
    let (mut profile, drops_names) =
        ((leaf.profile)(cx.spec()), cx.spec().options.force && cx.spec().upgrade.is_none());
    // Other nodes go on using the old endpoint for a while.
    let old_endpoint = cx.spec().running.as_ref().and_then(|running| running.cluster.endpoint.as_ref());
    profile.sans.extend(
        old_endpoint.filter(|_| leaf.stem == "apiserver" && cx.spec().cluster().endpoint.is_some()).map(Endpoint::san),
    );
    let Some(present) =
        found.chain.as_ref().ok().filter(|chain| ca.trusts(chain) && !drops_names).map(|chain| chain[0].profile())
    else {
        return profile;
    };
    // Versions differ in the group that they give this one, and the cluster may not have the other's binding.
    if present.common_name == KUBELET_CLIENT && profile.common_name == KUBELET_CLIENT {
        profile.organizations = present.organizations;
    }
    let unexplained: Vec<_> = match cx.spec().as_running().map(|running| (leaf.profile)(&running)) {
        _ if !ca.can_sign() || !present.purposes.is_superset(&profile.purposes) || profile.sans.is_empty() => {
            Vec::new()
        }
        // Another tool, such as minikube, issued it.
        _ if present.common_name != profile.common_name && profile.purposes.len() == 1 => {
            profile.sans.extend(present.sans);
            Vec::new()
        }
        // Someone added these with a single phase.
        Some(before) if present.common_name == profile.common_name => {
            present.sans.into_iter().filter(|san| !before.sans.contains(san) && !profile.sans.contains(san)).collect()
        }
        _ => Vec::new(),
    };
    if !unexplained.is_empty() {
        let names = unexplained.iter().map(San::to_string).collect::<Vec<_>>().join(", ");
        cx.warn(format!(
            "{}.crt keeps {names}, which the configuration lacks; add that there, or drop it with --force",
            leaf.stem
        ));
    }
    profile.sans.extend(unexplained);
    profile
}

pub async fn ensure(cx: &Context, leaf: &Leaf) -> Result<()> {
    converge(cx, leaf, None).await
}

/// `renewal` is a reason to reissue even a certificate that could stay, unless its CA is external.
pub async fn converge(cx: &Context, leaf: &Leaf, renewal: Option<&str>) -> Result<()> {
    let spec = cx.spec();
    if !leaf.signer.is_needed(spec) {
        cx.skip("etcd is external");
        return Ok(());
    }
    let (ca, found) = (authorities::load(cx, leaf.signer)?, find(cx, leaf)?);
    let profile = wanted(cx, leaf, &ca, &found);

    let fault = found.judge(&profile, &ca, spec.cluster().key_algorithm()).err();
    // If only its names change, the old certificate goes with the same key, and can be put back.
    let is_renamed = fault.is_some()
        && super::static_pods::has_cluster(cx)
        && found.works(&ca, spec.cluster().key_algorithm(), &profile.common_name);
    let Some(why) = fault.or(renewal.filter(|_| ca.can_sign()).map(str::to_owned)) else { return Ok(()) };
    require_unless_signable(&ca, &cx.layout().certificate(leaf.stem), Err(why.clone()))?;
    let (certificate, key) = found.reissue(cx, &profile, &ca).await?;
    // A server reloads when its certificate is replaced, so the key has to be there by then.
    cx.ensure(File::private(cx.layout().key(leaf.stem), key.pem()), &why)?;
    cx.ensure(File::public(cx.layout().certificate(leaf.stem), certificate).revertible(is_renamed), &why)
}
