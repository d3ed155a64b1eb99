//! The new CAs' keys, from their making until they sign. They travel as the uploaded certificates do, under a key
//! that the operator carries, since the old CAs may be the very thing that has leaked.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Secret;

use crate::cluster::ObjectRef;
use crate::config::CertificateKey;
use crate::engine::{Context, Event, File, Objects};
use crate::error::{Code, Error, Result};
use crate::phases::upload_certs;
use crate::pki::rotation::{NAME, Record};
use crate::pki::table::{AUTHORITIES, Ca, phase_name};
use crate::pki::{Authority, Certificate, Key, sealed};
use crate::render::{SYSTEM, secret, secret_entry};

fn path(cx: &Context, ca: &Ca) -> PathBuf {
    cx.layout().next_keys().join(format!("{}.key", phase_name(ca.stem)))
}

fn transport_path(cx: &Context) -> PathBuf {
    cx.layout().next_keys().join("certificate-key")
}

fn id() -> ObjectRef {
    ObjectRef::new::<Secret>(Some(SYSTEM), NAME)
}

fn read(cx: &Context, path: &std::path::Path) -> Result<Option<Key>> {
    Ok(cx.read(path)?.and_then(|pem| Key::from_pem(&pem).ok()))
}

/// The key that goes with a certificate, among this node's present and next one.
pub fn find(cx: &Context, ca: &Ca, certificate: &Certificate) -> Result<Option<Key>> {
    let held = [read(cx, &cx.layout().key(ca.stem))?, read(cx, &path(cx, ca))?];
    Ok(held.into_iter().flatten().find(|key| certificate.belongs_to(key)))
}

/// A key that a killed run left is used, unless it is the present CA's, from a rotation before.
pub async fn make(cx: &Context, ca: &Ca, present: &Authority) -> Result<Key> {
    if let Some(key) = read(cx, &path(cx, ca))?.filter(|key| !present.certificate().belongs_to(key)) {
        return Ok(key);
    }
    let key = cx.new_key(cx.spec().cluster().key_algorithm()).await;
    cx.make_private_folder(&cx.layout().next_keys())?;
    cx.ensure(File::private(path(cx, ca), key.pem()).without_backup(), "").map(|()| key)
}

/// Only the control plane that began the rotation has one.
fn own_transport_key(cx: &Context) -> Result<Option<CertificateKey>> {
    upload_certs::key_in(cx, &transport_path(cx))
}

fn transport_key(cx: &Context) -> Result<Option<CertificateKey>> {
    Ok(cx.spec().init().certificate_key.clone().or(own_transport_key(cx)?))
}

fn rotated(record: &Record) -> impl Iterator<Item = (&'static Ca, &Certificate)> {
    AUTHORITIES.into_iter().filter_map(|ca| Some((ca, record.successor(&phase_name(ca.stem))?)))
}

pub async fn upload(cx: &Context, cluster: &Objects<'_>, record: &Record) -> Result<()> {
    let (transport, mut entries) = (transport_key(cx)?.unwrap_or_else(CertificateKey::generate), Vec::new());
    cx.ensure(File::private(transport_path(cx), format!("{transport}\n")).without_backup(), "")?;
    for (ca, certificate) in rotated(record) {
        entries
            .extend(find(cx, ca, certificate)?.map(|key| (phase_name(ca.stem), sealed::seal(&transport, key.pem()))));
    }
    cluster.ensure(&secret(NAME, "Opaque", entries)).await.map(drop)
}

pub async fn download(cx: &Context, cluster: &Objects<'_>, record: &Record) -> Result<()> {
    for (ca, certificate) in rotated(record) {
        if find(cx, ca, certificate)?.is_some() {
            continue;
        }
        let refuse = |why: &str| {
            Error::new(Code::CertificateKeyRefused, why)
                .hint("`bootstrap certs rotate-ca trust` prints the key again on the control plane that began")
        };
        let transport = transport_key(cx)?
            .ok_or_else(|| refuse("this control plane needs the new CAs' keys, and so --certificate-key"))?;
        let sealed = secret_entry(&cluster.get(&id()).await?.unwrap_or_default(), &phase_name(ca.stem));
        let key = sealed
            .and_then(|sealed| Key::from_pem(&sealed::open(&transport, &sealed)?).ok())
            .filter(|key| certificate.belongs_to(key));
        let key = key.ok_or_else(|| refuse("the certificate key does not open the new CAs' keys"))?;
        cx.make_private_folder(&cx.layout().next_keys())?;
        cx.ensure(File::private(path(cx, ca), key.pem()), "another control plane began this rotation")?;
        cx.remove(&transport_path(cx), "").await?;
    }
    // Of two control planes that began at once, the one whose record stands may not be the one whose keys do.
    let sealed = secret_entry(&cluster.get(&id()).await?.unwrap_or_default(), "ca").unwrap_or_default();
    let is_lost = own_transport_key(cx)?.is_some_and(|key| sealed.is_empty() || sealed::open(&key, &sealed).is_none());
    if is_lost { upload(cx, cluster, record).await } else { Ok(()) }
}

/// Prints the key that other control planes need, if it was made here.
pub fn show(cx: &Context) -> Result<()> {
    own_transport_key(cx)?.into_iter().for_each(|key| cx.emit(Event::CertificateKey(key.to_string())));
    Ok(())
}

/// For when every control plane signs with the new keys.
pub async fn discard(cx: &Context, cluster: &Objects<'_>) -> Result<()> {
    cluster.delete(&id()).await?;
    cx.remove(&cx.layout().next_keys(), "").await
}
