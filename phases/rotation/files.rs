//! Making a node's files agree with the record.

use super::keys;
use crate::config::kubeconfig::{Kubeconfig, Material};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::phases::{authorities, credentials, kubeconfigs, kubelet};
use crate::pki::Certificate;
use crate::pki::rotation::{Record, Stage, pem};
use crate::pki::table::{ACCOUNTS, AUTHORITIES, phase_name};

fn authorities(cx: &Context, record: &Record, reason: &str) -> Result<()> {
    let (layout, is_worker, mut files) = (cx.layout(), cx.spec().is_worker(), Vec::new());
    for ca in AUTHORITIES.into_iter().filter(|ca| !is_worker || ca.stem == "ca") {
        let Some(bundle) = record.bundles.get(&phase_name(ca.stem)) else { continue };
        // The file holds both CAs by now, so either key fits it, and a run killed in between does no harm.
        if !is_worker {
            let lacking = || {
                Error::new(
                    Code::KeyMaterial,
                    format!(
                        "this control plane lacks the key that is to sign as {}",
                        layout.certificate(ca.stem).display()
                    ),
                )
                .hint("copy pki/next from another control plane, or reset this one and join it again")
            };
            files.push(File::private(layout.key(ca.stem), keys::find(cx, ca, &bundle[0])?.ok_or_else(lacking)?.pem()));
        }
        files.push(File::public(layout.certificate(ca.stem), pem(bundle)));
    }
    files.into_iter().try_for_each(|file| cx.ensure(file, reason))
}

fn trust(cx: &Context, bundle: &[Certificate], reason: &str) -> Result<()> {
    for account in &ACCOUNTS {
        let Ok(present) = kubeconfigs::read(cx, account.name)? else { continue };
        let wanted = Kubeconfig { ca: Some(Material::Embedded(pem(bundle).into())), ..present.clone() };
        if wanted != present {
            if account.name == "kubelet" {
                kubelet::note_new_credential(cx)?;
            }
            cx.ensure(File::private(cx.layout().kubeconfig(account.name), wanted.to_yaml()), reason)?;
        }
    }
    Ok(())
}

/// Each gets a new key too: whoever had the old CAs' keys could read these.
async fn reissue(cx: &Context, record: &Record) -> Result<()> {
    for credential in credentials::of_node(cx) {
        let (Some(held), Some(bundle)) = (credential.read(cx)?, record.bundles.get(&phase_name(credential.ca.stem)))
        else {
            continue;
        };
        if !held.certificate.is_signed_by(&bundle[0]) || !held.has_key() {
            let ca = if cx.spec().is_worker() { None } else { Some(authorities::load(cx, credential.ca)?) };
            credential.reissue(cx, held.without_key(), ca.as_ref(), "signed by the new CA").await?;
        }
    }
    let serving = cx.layout().kubelet.join("pki/kubelet-server-current.pem");
    let held = cx.read(&serving)?.and_then(|content| Certificate::from_pem(&content).ok());
    if held.is_some_and(|held| record.bundles["ca"].get(1).is_some_and(|old| held.is_signed_by(old))) {
        kubelet::note_new_credential(cx)?;
        cx.remove(&serving, "the old CA signed it").await?;
        cx.warn("the kubelet asks for a new serving certificate, which has to be approved; see `kubectl get csr`");
    }
    Ok(())
}

/// The record, with any of its CAs that this node has had to extend by itself.
fn with_own_extensions(cx: &Context, mut record: Record) -> Result<Record> {
    for ca in AUTHORITIES {
        let own = authorities::read(cx, ca)?.filter(|_| record.stage != Stage::Extend);
        for given in record.bundles.get_mut(&phase_name(ca.stem)).into_iter().flatten() {
            let longer = own
                .iter()
                .flat_map(|own| own.bundle())
                .find(|own| own.pin() == given.pin() && own.not_after() > given.not_after());
            *given = longer.unwrap_or(given).clone();
        }
    }
    Ok(record)
}

pub async fn converge(cx: &Context, record: &Record) -> Result<()> {
    let record = &with_own_extensions(cx, record.clone())?;
    let reason = match record.stage {
        Stage::Trust => "the new CA is trusted too",
        Stage::Sign => "the new CA signs",
        Stage::Drop => "the old CA is dropped",
        Stage::Extend => "the CA is valid for longer",
    };
    if record.stage == Stage::Drop {
        for other in record.bundles["ca"].iter().skip(1) {
            cx.warn(format!(
                "ca.crt also holds {:?} ({}), which stays trusted",
                other.profile().common_name,
                other.pin()
            ));
        }
        // A node that joined, or was restored, since the stage before would be locked out.
        reissue(cx, record).await?;
    }
    authorities(cx, record, reason)?;
    trust(cx, &record.bundles["ca"], reason)?;
    if record.stage == Stage::Sign { reissue(cx, record).await } else { Ok(()) }
}
