//! The files of a hardened control plane. Once they exist they are the operator's, and are never replaced.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::{authorities, peers, static_pods};
use crate::cluster::ObjectRef;
use crate::config::hardening::HardeningFile::{self, Admission, AuditPolicy, Encryption};
use crate::config::{CertificateKey, Component, yaml};
use crate::engine::{Action, Context, File, resolve};
use crate::error::{Code, Error, Result};
use crate::render::{hardening, items, pod};

fn is_used(cx: &Context, file: HardeningFile) -> bool {
    !cx.spec().is_worker() && file.is_used(cx.spec().cluster(), cx.layout())
}

/// Whether the cluster may hold Secrets that were encrypted with the key.
fn was_encrypting(cx: &Context) -> Result<bool> {
    let manifest = static_pods::on_disk(cx, Component::ApiServer)?.unwrap_or_default();
    let has_data = cx.layout().etcd_data.as_ref().is_none_or(|data| cx.exists(&data.join("member")));
    let is_stored = cx.spec().running.as_ref().is_some_and(|running| Encryption.is_used(&running.cluster, cx.layout()));
    Ok(is_stored || (has_data && pod::flag(&manifest, Encryption.flag()) == Encryption.path(cx.layout()).to_str()))
}

pub fn check(cx: &Context) -> Result<()> {
    if !is_used(cx, Encryption) {
        return Ok(());
    }
    let path = Encryption.path(cx.layout());
    let present =
        static_pods::on_disk(cx, Component::ApiServer)?.filter(|_| cx.spec().running.is_some()).unwrap_or_default();
    if let Some(own) = pod::flag(&present, Encryption.flag()).filter(|own| Some(*own) != path.to_str()) {
        return Err(Error::new(
            Code::UnsafeChange,
            format!("the cluster's Secrets are encrypted by {own}, and a new key could not read them"),
        )
        .hint(format!("keep {} in apiServer.extraArgs", Encryption.flag())));
    }
    let has_providers = |config: Value| !items(&config["resources"][0]["providers"]).is_empty();
    let why = match cx.read(&path)? {
        Some(content) if !yaml::read(&content).is_ok_and(has_providers) => "it is no EncryptionConfiguration",
        None if cx.spec().join.is_none() && was_encrypting(cx)? => {
            "it is missing, and no other key can read the cluster's Secrets"
        }
        _ => return Ok(()),
    };
    Err(authorities::damaged(&path)(why.to_owned()))
}

/// Other API servers could not read what this one encrypts.
async fn require_only_control_plane(cx: &Context) -> Result<()> {
    let others = peers::other_control_planes(cx).await?;
    if others.is_empty() {
        return Ok(());
    }
    let why = format!("Secrets cannot be encrypted from now on, because {} could not read them", others.join(", "));
    Err(Error::new(Code::UnsafeChange, why)
        .hint("harden a cluster while it has one control plane, and join the others then"))
}

pub async fn ensure_files(cx: &Context) -> Result<()> {
    let (layout, is_due) =
        (cx.layout(), |file: HardeningFile| is_used(cx, file) && !cx.exists(&file.path(cx.layout())));
    if is_used(cx, Encryption) && resolve::has_served(layout) && cx.spec().join.is_none() && !was_encrypting(cx)? {
        require_only_control_plane(cx).await?;
        cx.record(&File::private(layout.plain_secrets_marker(), ""))?;
    }
    if is_due(Encryption) && cx.spec().join.is_none() {
        let content = yaml::write(&hardening::encryption(&CertificateKey::generate().0));
        cx.ensure(File::private(Encryption.path(layout), content), "")?;
    }
    for (file, content) in [(AuditPolicy, hardening::audit_policy()), (Admission, hardening::admission())] {
        if is_due(file) {
            cx.ensure(File::private(file.path(layout), yaml::write(&content)).with_diff(), "")?;
        }
    }
    if crate::config::hardening::is_hardened(cx.spec().cluster()) && !cx.spec().is_worker() {
        cx.make_private_folder(&layout.audit_logs)?;
    }
    Ok(())
}

/// Has the server store again the Secrets that are older than the key.
pub async fn encrypt_old_secrets(cx: &Context) -> Result<()> {
    let marker = cx.layout().plain_secrets_marker();
    if !is_used(cx, Encryption) || !cx.exists(&marker) {
        return Ok(());
    }
    let rewrite = async {
        let cluster = cx.cluster().await?;
        let secrets = cluster.names(&ObjectRef::new::<Secret>(None, "")).await?;
        futures::stream::iter(&secrets)
            .map(|id| cluster.store_again(id))
            .buffer_unordered(16)
            .try_collect::<()>()
            .await?;
        crate::host::files::remove(&marker)
    };
    cx.act(Action::Updated, "every Secret", "now encrypted at rest", rewrite).await
}
