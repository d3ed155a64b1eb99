//! The keys that cannot be made again: the CAs' and the service accounts'. They are never replaced.

use std::path::{Path, PathBuf};

use k8s_openapi::jiff::Timestamp;

use super::static_pods;
use crate::config::Component;
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::pki::table::{ACCOUNTS, CLUSTER_CA, Ca, phase_name};
use crate::pki::{self, Authority, Key};
use crate::render::pod;

const RESTORE: &str =
    "restore it from a backup or from another control plane, or reset the node to start a new cluster";

pub fn damaged(path: &Path) -> impl Fn(String) -> Error {
    move |why| Error::new(Code::KeyMaterial, format!("{} is unusable: {why}", path.display())).hint(RESTORE)
}

fn read_key(cx: &Context, stem: &str) -> Result<Option<Key>> {
    let path = cx.layout().key(stem);
    cx.read(&path)?.map(|pem| Key::from_pem(&pem).map_err(damaged(&path))).transpose()
}

/// The CA, even one that has expired, or nothing if it has no certificate yet.
pub fn read(cx: &Context, ca: &Ca) -> Result<Option<Authority>> {
    let (path, key) = (cx.layout().certificate(ca.stem), read_key(cx, ca.stem)?);
    cx.read(&path)?.map(|pem| Authority::new(pem, key).map_err(damaged(&path))).transpose()
}

pub fn find(cx: &Context, ca: &Ca) -> Result<Option<Authority>> {
    let (path, Some(authority)) = (cx.layout().certificate(ca.stem), read(cx, ca)?) else { return Ok(None) };
    match authority.certificate().out_of_date(Timestamp::now()) {
        Some(why) => Err(damaged(&path)(why)
            .hint("check this machine's clock; `bootstrap certs rotate-ca extend` revives an expired CA")),
        None => Ok(Some(authority)),
    }
}

pub fn load(cx: &Context, ca: &Ca) -> Result<Authority> {
    find(cx, ca)?.ok_or_else(|| {
        Error::new(Code::KeyMaterial, format!("{} is missing", cx.layout().certificate(ca.stem).display()))
            .hint(format!("make it with `bootstrap init phase certs {}`", phase_name(ca.stem)))
    })
}

/// What outside the certificates folder relies on its keys. A folder that is not this node's own has nothing.
fn users_of_the_folder(cx: &Context, kubeconfigs: bool) -> Vec<PathBuf> {
    let (spec, layout) = (cx.spec(), cx.layout());
    if spec.running.as_ref().is_some_and(|running| running.cluster.certificates_dir != spec.cluster().certificates_dir)
    {
        return Vec::new();
    }
    let accounts = ACCOUNTS.iter().filter(|_| kubeconfigs).map(|account| layout.kubeconfig(account.name));
    accounts.chain(layout.etcd_data.iter().map(|data| data.join("member"))).collect()
}

fn refuse_if_needed(cx: &Context, missing: &Path, dependants: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let Some(dependant) = dependants.into_iter().find(|path| cx.exists(path)) else { return Ok(()) };
    let why = format!("{} is missing, and a new one would not fit {}", missing.display(), dependant.display());
    Err(Error::new(Code::KeyMaterial, why).hint(RESTORE))
}

pub fn check(cx: &Context, ca: &Ca) -> Result<()> {
    let layout = cx.layout();
    if !ca.is_needed(cx.spec()) {
        return Ok(());
    }
    let Some(authority) = find(cx, ca)? else {
        let dependants = ca.dependants(layout).into_iter().chain(users_of_the_folder(cx, *ca == CLUSTER_CA));
        return refuse_if_needed(cx, &layout.certificate(ca.stem), dependants);
    };
    // A CA without a key is an external one, unless the controller manager signs with that key.
    let (key, manager) =
        (layout.key(ca.stem), static_pods::on_disk(cx, Component::ControllerManager)?.unwrap_or_default());
    if !authority.can_sign()
        && !cx.spec().options.force
        && pod::flag(&manager, "cluster-signing-key-file") == key.to_str()
    {
        let why = format!(
            "{} is missing, and the controller manager needs it to sign the nodes' certificates",
            key.display()
        );
        return Err(Error::new(Code::KeyMaterial, why)
            .hint("restore it from a backup, or pass --force if the CA is now an external one"));
    }
    Ok(())
}

/// The key is written first, so that a run killed in between finds it and only adds the certificate.
pub async fn key_of(cx: &Context, stem: &str) -> Result<Key> {
    if let Some(key) = read_key(cx, stem)? {
        return Ok(key);
    }
    let key = cx.new_key(cx.spec().cluster().key_algorithm()).await;
    cx.ensure(File::private(cx.layout().key(stem), key.pem()), "")?;
    Ok(key)
}

pub async fn ensure(cx: &Context, ca: &Ca) -> Result<()> {
    if !ca.is_needed(cx.spec()) {
        cx.skip("etcd is external");
        return Ok(());
    }
    if find(cx, ca)?.is_some() {
        return Ok(());
    }
    let key = key_of(cx, ca.stem).await?;
    let certificate = pki::self_sign(ca.common_name, &key, cx.spec().cluster().ca_validity.0, Timestamp::now())?;
    cx.ensure(File::public(cx.layout().certificate(ca.stem), certificate), "")
}

pub fn check_service_account_key(cx: &Context) -> Result<()> {
    let (private, public) = (cx.layout().key("sa"), cx.layout().service_account_public_key());
    match read_key(cx, "sa")? {
        Some(_) => Ok(()),
        None => refuse_if_needed(cx, &private, [public].into_iter().chain(users_of_the_folder(cx, false))),
    }
}

pub async fn ensure_service_account_key(cx: &Context) -> Result<()> {
    let (key, path) = (key_of(cx, "sa").await?, cx.layout().service_account_public_key());
    if cx.read(&path)?.is_some_and(|public| key.is_among(&public)) {
        return Ok(());
    }
    cx.ensure(File::private(path, key.public_pem()), "it does not match sa.key")
}
