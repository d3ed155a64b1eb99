//! The shared keys, encrypted in a Secret from which other control planes fetch them.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{authorities, bootstrap_token};
use crate::cluster::ObjectRef;
use crate::config::{CertificateKey, Token};
use crate::engine::{Context, Event, File, Objects};
use crate::error::{Code, Error, Result};
use crate::pki::sealed::{self, SECRET_NAME};
use crate::pki::table::AUTHORITIES;
use crate::render::token::{TokenSecret, expiry};
use crate::render::{SYSTEM, rbac, secret, secret_entry};

const LIFETIME: Duration = Duration::from_secs(2 * 3600);

fn stored_key(cx: &Context) -> Result<Option<CertificateKey>> {
    key_in(cx, &cx.layout().certificate_key())
}

pub fn key_in(cx: &Context, path: &std::path::Path) -> Result<Option<CertificateKey>> {
    Ok(cx.read(path)?.and_then(|bytes| String::from_utf8_lossy(&bytes).trim().parse().ok()))
}

/// The key that was given, or else the one that this node last uploaded with.
pub fn known_key(cx: &Context) -> Result<Option<CertificateKey>> {
    cx.spec().init().certificate_key.clone().map_or_else(|| stored_key(cx), |key| Ok(Some(key)))
}

/// The content of each shared file. The key of an external CA is empty.
fn shared_contents(cx: &Context) -> Result<Vec<(String, Vec<u8>)>> {
    for ca in AUTHORITIES.iter().filter(|ca| ca.is_needed(cx.spec())) {
        authorities::load(cx, ca)?;
    }
    let read = |(name, path): (String, std::path::PathBuf)| match cx.read(&path)? {
        None if !name.ends_with("ca.key") => {
            Err(Error::new(Code::KeyMaterial, format!("cannot upload {}: it is missing", path.display())))
        }
        content => Ok((name, content.unwrap_or_default())),
    };
    sealed::shared_files(cx.spec()).into_iter().map(read).collect()
}

/// A reference to the token whose expiry deletes the Secret. It is renewed once half of its time is gone,
/// so that a key that has just been printed is good for an hour at least.
async fn ensure_owner(cluster: &Objects<'_>, live: Option<&Value>) -> Result<Value> {
    let name = live.and_then(|secret| secret["metadata"]["ownerReferences"][0]["name"].as_str());
    let description = format!("Deletes the {SECRET_NAME} Secret when it expires");
    // A run that was killed may have made one that nothing refers to yet.
    let is_it = |(token, object): &(TokenSecret, Value)| {
        name.map_or(token.description == description, |name| object["metadata"]["name"] == name)
    };
    let owner = bootstrap_token::list(cluster).await?.into_iter().find(is_it).map(|(_, object)| object);
    let (now, token) = (Timestamp::now(), owner.as_ref().and_then(TokenSecret::from_object));
    let owner = match (owner, token.filter(|token| token.usages.is_empty() && token.is_valid_at(now))) {
        (Some(owner), Some(token)) if token.is_valid_at(now + LIFETIME / 2) => owner,
        (_, token) => {
            let token = token.map_or_else(Token::generate, |secret| secret.token);
            cluster
                .ensure(
                    &TokenSecret { token, description, expires: expiry(now, LIFETIME), usages: vec![], groups: vec![] }
                        .to_object(),
                )
                .await?
        }
    };
    // An owner that is only planned has no uid yet.
    let (name, uid) = (&owner["metadata"]["name"], owner["metadata"]["uid"].as_str().unwrap_or("planned"));
    Ok(
        json!({"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true}),
    )
}

pub async fn upload(cx: &Context) -> Result<()> {
    let spec = cx.spec();
    if !spec.options.upload_certs {
        cx.skip("it needs --upload-certs");
        return Ok(());
    }
    let (contents, cluster) = (shared_contents(cx)?, cx.cluster().await?);
    let live = cluster.get(&ObjectRef::new::<Secret>(Some(SYSTEM), SECRET_NAME)).await?;
    let uploaded = |name: &str| secret_entry(live.as_ref()?, name);
    // A generated key lasts only as long as the Secret that it opens, since it has been printed.
    let still_opens = |key: &CertificateKey| uploaded("ca.crt").and_then(|sealed| sealed::open(key, &sealed)).is_some();
    let key = spec
        .init()
        .certificate_key
        .clone()
        .or(stored_key(cx)?.filter(still_opens))
        .unwrap_or_else(CertificateKey::generate);
    cx.ensure(File::private(cx.layout().certificate_key(), format!("{key}\n")).without_backup(), "the key is new")?;

    let seal = |(name, content): (String, Vec<u8>)| {
        let current = uploaded(&name).filter(|sealed| sealed::open(&key, sealed).as_ref() == Some(&content));
        (name, current.unwrap_or_else(|| sealed::seal(&key, &content)))
    };
    let mut wanted = secret(SECRET_NAME, "Opaque", contents.into_iter().map(seal));
    wanted["metadata"]["ownerReferences"] = json!([ensure_owner(&cluster, live.as_ref()).await?]);
    cluster.ensure_all(rbac::uploaded_certs_readers().into_iter().chain([wanted])).await?;
    if !spec.options.hide_certificate_key {
        cx.emit(Event::CertificateKey(key.to_string()));
    }
    Ok(())
}
