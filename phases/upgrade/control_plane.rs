//! Upgrading this node's components, each with the certificates that it uses.

use futures::future::try_join_all;

use crate::config::Component;
use crate::engine::Context;
use crate::error::{Error, Result};
use crate::phases::{certificates, kubeconfigs, snapshot, static_pods, wait};
use crate::pki::table::{ACCOUNTS, Account, LEAVES, Leaf};
use crate::render::pod;

fn leaves(component: Component) -> impl Iterator<Item = &'static Leaf> {
    LEAVES.iter().filter(move |leaf| leaf.user() == component)
}

/// The admins' kubeconfigs go with the API server. super-admin.conf is kept up only where it is.
fn accounts(cx: &Context, component: Component) -> impl Iterator<Item = &'static Account> {
    let goes_with = move |account: &&Account| match account.name {
        "super-admin" if !cx.exists(&cx.layout().kubeconfig(account.name)) => false,
        name => name == component.short_name() || (account.is_for_people && component == Component::ApiServer),
    };
    ACCOUNTS.iter().filter(goes_with)
}

/// Whether a component has yet to get the image that is wanted.
fn is_due(cx: &Context, component: Component) -> Result<bool> {
    let Some(present) = static_pods::on_disk(cx, component)? else { return Ok(false) };
    let wanted = pod::manifest(cx.spec(), component, &static_pods::surroundings(cx)?)?;
    Ok(pod::container(&present)["image"] != pod::container(&wanted)["image"])
}

pub fn check(cx: &Context, component: Component) -> Result<()> {
    let certificates = leaves(component).map(|leaf| certificates::check(cx, leaf));
    Error::all(
        certificates
            .chain(accounts(cx, component).map(|account| kubeconfigs::check(cx, account)))
            .filter_map(Result::err),
    )
}

pub fn snapshot_path(cx: &Context) -> std::path::PathBuf {
    cx.layout().backups().join(format!("etcd-before-{}.db", cx.spec().version))
}

/// A run that resumes keeps the snapshot from before anything was replaced.
pub async fn snapshot(cx: &Context) -> Result<()> {
    let (spec, layout) = (cx.spec(), cx.layout());
    let path = snapshot_path(cx);
    let has_begun = cx.unconfirmed()?.keys().any(|path| path.starts_with(&layout.manifests));
    let due: Vec<_> = spec.cluster().components().map(|component| is_due(cx, component)).collect::<Result<_>>()?;
    if !due.contains(&true) || (has_begun && cx.exists(&path)) {
        return Ok(());
    }
    if spec.cluster().etcd.local.is_none() {
        cx.warn("etcd is external, so no snapshot is taken");
        return Ok(());
    }
    cx.make_private_folder(&layout.backups())?;
    snapshot::save(cx, &path).await
}

pub async fn replace(cx: &Context, component: Component) -> Result<()> {
    if !cx.spec().cluster().components().any(|other| other == component) {
        return Ok(());
    }
    let renews = cx.spec().upgrade.as_ref().is_some_and(|upgrade| upgrade.renews_certificates);
    // etcd's own version may stay as it is, and its certificates expire all the same.
    let is_moving = is_due(cx, component)? || (component == Component::Etcd && is_due(cx, Component::ApiServer)?);
    let renewal = (renews && is_moving).then_some("renewed");
    try_join_all(
        leaves(component)
            .filter(|leaf| leaf.signer.is_needed(cx.spec()))
            .map(|leaf| certificates::converge(cx, leaf, renewal)),
    )
    .await?;
    try_join_all(accounts(cx, component).map(|account| kubeconfigs::converge(cx, account, renewal))).await?;
    static_pods::ensure(cx, component).await?;
    wait::component(cx, component).await
}
