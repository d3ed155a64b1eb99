//! The kubeconfig files of the admins and of the node's own programs.

use super::authorities;
use super::certificates::{Found, require_unless_signable};
use crate::config::kubeconfig::{Kubeconfig, Material, embedded};
use crate::engine::{Context, File};
use crate::error::Result;
use crate::pki::table::{Account, CLUSTER_CA};
use crate::pki::{Authority, Certificate};

/// The kubeconfig as it is written, or why there is none.
pub fn read(cx: &Context, name: &str) -> Result<Result<Kubeconfig, String>> {
    let bytes = cx.read(&cx.layout().kubeconfig(name))?;
    Ok(bytes.map_or(Err("it is missing".to_owned()), |bytes| Kubeconfig::parse(&bytes, &cx.layout().kubeconfigs)))
}

pub fn with_files(cx: &Context, kubeconfig: &Kubeconfig) -> Result<Kubeconfig, String> {
    kubeconfig
        .clone()
        .embed(|path| cx.read(path).ok().flatten().ok_or_else(|| format!("{} cannot be read", path.display())))
}

/// The kubeconfig's credential, and why it cannot stay if it cannot.
pub fn credential(
    cx: &Context,
    account: &Account,
    ca: &Authority,
    kubeconfig: &Result<Kubeconfig, String>,
) -> (Found, Result<(), String>) {
    let whole = kubeconfig.clone().and_then(|kubeconfig| with_files(cx, &kubeconfig));
    let found = whole.map_or_else(Found::nothing, |whole| {
        Found::new(Some(embedded(&whole.certificate)), Some(embedded(&whole.key)))
    });
    // A kubelet that renews its own credential also chooses its own kind of key.
    let own_choice =
        found.key_algorithm().filter(|_| matches!(kubeconfig, Ok(Kubeconfig { key: Some(Material::File(_)), .. })));
    let verdict =
        found.judge(&(account.profile)(cx.spec()), ca, own_choice.unwrap_or(cx.spec().cluster().key_algorithm()));
    (found, verdict)
}

pub fn check(cx: &Context, account: &Account) -> Result<()> {
    if cx.exists(&cx.layout().key(CLUSTER_CA.stem)) {
        return Ok(());
    }
    let Some(ca) = authorities::find(cx, &CLUSTER_CA)? else { return Ok(()) };
    require_unless_signable(
        &ca,
        &cx.layout().kubeconfig(account.name),
        credential(cx, account, &ca, &read(cx, account.name)?).1,
    )
}

pub async fn ensure(cx: &Context, account: &Account) -> Result<()> {
    converge(cx, account, None).await
}

/// `renewal` is a reason to reissue even a certificate that could stay, unless its CA is external.
pub async fn converge(cx: &Context, account: &Account, renewal: Option<&str>) -> Result<()> {
    let (spec, ca, present) = (cx.spec(), authorities::load(cx, &CLUSTER_CA)?, read(cx, account.name)?);
    let (found, verdict) = credential(cx, account, &ca, &present);
    let mut kubeconfig = present.unwrap_or_default();
    let mut reasons = Vec::new();
    let fault = verdict.err().or(renewal.filter(|_| ca.can_sign()).map(str::to_owned));
    let mut has_worked = fault.is_none() && super::static_pods::has_cluster(cx);
    if let Some(why) = fault {
        require_unless_signable(&ca, &cx.layout().kubeconfig(account.name), Err(why.clone()))?;
        let profile = (account.profile)(spec);
        let (certificate, key) = found.reissue(cx, &profile, &ca).await?;
        kubeconfig.certificate = Some(Material::Embedded(certificate.into()));
        kubeconfig.key = Some(Material::Embedded(key.pem().to_vec()));
        kubeconfig.cluster_name.clone_from(&spec.cluster().name);
        reasons.push(why);
    }
    let (is_new, server) = (kubeconfig.server.is_empty(), account.server(spec));
    let is_own_server =
        kubeconfig.is_on_loopback() && kubeconfig.server.ends_with(&format!(":{}", spec.ports.api_server));
    if kubeconfig.server != server && !is_own_server {
        reasons.extend((!is_new).then(|| format!("the server is now {server}")));
        kubeconfig.server = server;
    }
    if account.is_for_people && kubeconfig.cluster_name != spec.cluster().name {
        reasons.push(format!("the cluster is now called {}", spec.cluster().name));
        kubeconfig.cluster_name.clone_from(&spec.cluster().name);
    }
    let trusted = with_files(cx, &kubeconfig).and_then(|whole| Certificate::all_from_pem(embedded(&whole.ca)));
    if !trusted.is_ok_and(|trusted| trusted.contains(ca.certificate())) {
        reasons.extend((!is_new).then(|| "its CA is not the cluster's".to_owned()));
        has_worked = false;
        kubeconfig.ca = Some(Material::Embedded(ca.pem().to_vec()));
    }
    if reasons.is_empty() && !is_new {
        return Ok(());
    }
    // The name tells a file that the kubelet wrote, and has therefore loaded, from one that was written for it.
    kubeconfig.user_name = (account.profile)(spec).common_name;
    cx.ensure(
        File::private(cx.layout().kubeconfig(account.name), kubeconfig.to_yaml()).revertible(has_worked),
        &reasons.join("; "),
    )
}
