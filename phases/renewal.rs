//! `certs check-expiration` and `certs renew`.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::credentials::{self, Credential};
use super::{authorities, kubelet, static_pods, wait};
use crate::config::Component;
use crate::engine::Context;
use crate::error::{Code, Error, Result};
use crate::host::systemd::KUBELET;
use crate::pki::Certificate;
use crate::pki::table::{AUTHORITIES, Ca, phase_name};

/// With kubeadm's fields, and the reason why a file that is there cannot be read.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub name: String,
    pub expiration_date: Option<Timestamp>,
    /// In seconds.
    pub residual_time: i64,
    pub externally_managed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_name: Option<String>,
    pub missing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

fn expiry(cx: &Context, name: String, ca: &Ca, found: Result<Option<Certificate>>) -> Expiry {
    let end = found.as_ref().ok().and_then(Option::as_ref).map(Certificate::not_after);
    Expiry {
        ca_name: Some(phase_name(ca.stem)).filter(|signer| *signer != name),
        name,
        expiration_date: end,
        residual_time: end.map_or(0, |end| end.duration_since(Timestamp::now()).as_secs()),
        externally_managed: !cx.exists(&cx.layout().key(ca.stem)) && cx.exists(&cx.layout().certificate(ca.stem)),
        missing: end.is_none(),
        error: found.err().map(|error| error.message),
    }
}

/// The node's certificates, and its CAs.
pub fn expiries(cx: &Context) -> (Vec<Expiry>, Vec<Expiry>) {
    let all = credentials::of_node(cx);
    let leaf = |credential: &Credential| {
        expiry(cx, credential.name(), credential.ca, credential.read(cx).map(|held| held.map(|held| held.certificate)))
    };
    let authority = |ca: &Ca| {
        let found = authorities::read(cx, ca).map(|found| found.map(|found| found.certificate().clone()));
        expiry(cx, phase_name(ca.stem), ca, found)
    };
    let mut cas: Vec<_> =
        AUTHORITIES.into_iter().filter(|ca| all.iter().any(|credential| credential.ca == *ca)).map(authority).collect();
    cas.sort_by(|one, other| one.name.cmp(&other.name));
    (all.iter().map(leaf).collect(), cas)
}

async fn renew_one(cx: &Context, credential: Credential, is_named: bool, within: Option<Duration>) -> Result<()> {
    let (name, Some(held)) = (credential.name(), credential.read(cx)?) else {
        let missing = Error::new(Code::KeyMaterial, format!("{} is missing", credential.path(cx).display()));
        return if credential.is_optional() && !is_named {
            Ok(())
        } else {
            Err(missing.hint("`bootstrap init` makes it again"))
        };
    };
    if within.is_some_and(|period| !held.expires_within(period)) {
        cx.detail(format!("{name} is not due"));
        return Ok(());
    }
    let ca = if cx.exists(&cx.layout().key(credential.ca.stem)) {
        Some(authorities::load(cx, credential.ca)?)
    } else {
        None
    };
    // A worker's kubelet that is due has failed to renew its own, which is what a timer is there to catch.
    if ca.is_some() || (credential.is_kubelets() && cx.spec().is_worker()) {
        return credential
            .reissue(cx, held, ca.as_ref(), "renewed")
            .await
            .map_err(|error| error.during(format!("cannot renew {name}")));
    }
    let why = format!("{name} cannot be renewed here, as its CA is external");
    if is_named || within.is_some() {
        return Err(
            Error::new(Code::KeyMaterial, why).hint("`bootstrap certs generate-csr` makes requests for that CA")
        );
    }
    cx.warn(why);
    Ok(())
}

/// Restarts, one at a time, whatever has not read its files as they are now, and sees it healthy. A run with
/// nothing to do does not answer for the node's health, unless it is to `vouch` for it.
pub async fn put_in_use(cx: &Context, components: &[Component], vouch: bool) -> Result<()> {
    let (supervisor, answers) = (cx.supervisor(), || vouch || cx.has_changed_anything());
    // Stopping the kubelet does not stop its pods.
    let running = futures::future::join_all(Component::ALL.map(|component| supervisor.running_since(component))).await;
    let is_wanted = supervisor.runtime().is_some() && KUBELET.state().await.is_some_and(|state| state.is_wanted);
    if !vouch && !is_wanted && running.iter().all(Option::is_none) {
        answers().then(|| cx.note("The node is stopped, and uses the new files once it is started"));
        return Ok(());
    }
    if supervisor.runtime().is_some() && answers() {
        kubelet::end_back_offs(cx).await?;
    } else if supervisor.runtime().is_some() && !is_wanted {
        return Ok(());
    }
    for &component in components {
        if static_pods::on_disk(cx, component)?.is_some() {
            static_pods::restart_if_stale(cx, component).await?;
            if answers() {
                static_pods::start_if_due(cx, component).await?;
                wait::recovered(cx, component).await?;
            }
            if component == Component::ApiServer {
                wait::certificate_in_use(cx, true).await?;
            }
        }
    }
    if supervisor.runtime().is_some() { kubelet::take_up_credential(cx).await } else { Ok(()) }
}

/// Renews one certificate, or all. A file that cannot be renewed holds up no other.
pub async fn renew(cx: &Context, name: Option<&str>, within: Option<Duration>) -> Result<()> {
    let chosen: Vec<_> = match name {
        Some(name) => credentials::every().into_iter().filter(|credential| credential.name() == name).collect(),
        None => credentials::of_node(cx),
    };
    // Under a CA that is unusable nothing would work again, whatever else is renewed.
    let signers = chosen.iter().map(|credential| credential.ca).filter(|ca| cx.exists(&cx.layout().key(ca.stem)));
    Error::all(signers.filter_map(|ca| authorities::load(cx, ca).err()))?;
    let mut errors = Vec::new();
    for credential in chosen {
        errors.extend(renew_one(cx, credential, name.is_some(), within).await.err());
    }
    // What is restarted without its file would only be waited for in vain.
    if errors.is_empty() || cx.has_changed_anything() {
        errors.extend(put_in_use(cx, &Component::ALL, false).await.err());
    }
    Error::all(errors)
}
