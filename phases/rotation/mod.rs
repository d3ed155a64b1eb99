//! `certs rotate-ca`. The cluster keeps a record of the stage and of what each CA's file is to hold. The first
//! control plane to run a stage moves the record on; every node makes its files agree with it, and then marks its Node.

mod files;
mod keys;
mod progress;
mod publish;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub use self::progress::{Progress, next_step};
use super::{authorities, node, renewal, static_pods, wait};
use crate::config::Component;
use crate::engine::{Context, Objects};
use crate::error::{Code, Error, Result};
use crate::pki::rotation::{NAME, Record, Stage};
use crate::pki::table::{AUTHORITIES, Ca, phase_name};
use crate::pki::{self, Authority};
use crate::render::rbac;

/// A CA that was made or extended within this time is not extended again.
const RECENT: Duration = Duration::from_secs(24 * 3600);

fn refuse<T>(why: impl std::fmt::Display, hint: impl std::fmt::Display) -> Result<T> {
    Err(Error::new(Code::UnsafeChange, why).hint(hint))
}

/// The CAs that this node holds, each of which has to be the cluster's own to replace.
fn own_authorities(cx: &Context) -> Result<Vec<(&'static Ca, Authority)>> {
    let own = |ca: &'static Ca| match authorities::read(cx, ca)? {
        Some(found) if found.can_sign() && found.certificate().is_signed_by(found.certificate()) => Ok((ca, found)),
        Some(_) => refuse(
            format!("{} was issued by another CA, or its key is not here", cx.layout().certificate(ca.stem).display()),
            "whoever runs that CA has to replace it",
        ),
        None => authorities::load(cx, ca).map(|found| (ca, found)),
    };
    AUTHORITIES
        .into_iter()
        .filter(|ca| ca.is_needed(cx.spec()) && cx.exists(&cx.layout().certificate(ca.stem)))
        .map(own)
        .collect()
}

/// This node's CAs, with `validity` to go.
fn extension(cx: &Context, validity: Duration) -> Result<Record> {
    let (now, mut record) = (Timestamp::now(), Record::new(Stage::Extend));
    for (ca, authority) in own_authorities(cx)? {
        let mut bundle = authority.bundle().to_vec();
        if bundle[0].not_after() < now + validity - RECENT.min(validity / 2) {
            bundle[0] = authority.extended(validity, now)?;
        }
        record.bundles.insert(phase_name(ca.stem), bundle);
    }
    Ok(record)
}

async fn beginning(cx: &Context, validity: Duration) -> Result<Record> {
    let mut record = Record::new(Stage::Trust);
    for (ca, authority) in own_authorities(cx)? {
        let (mut bundle, key) = (authority.bundle().to_vec(), keys::make(cx, ca, &authority).await?);
        let pem = pki::self_sign(ca.common_name, &key, validity, Timestamp::now())?;
        bundle.splice(1..1, pki::Certificate::from_pem(pem.as_bytes()));
        record.bundles.insert(phase_name(ca.stem), bundle);
    }
    Ok(record)
}

/// The record for `stage`, if it is not the cluster's present one.
async fn next_record(
    cx: &Context,
    stage: Stage,
    present: Option<&Progress>,
    chosen: Option<Duration>,
) -> Result<Option<Record>> {
    let validity = chosen.unwrap_or(cx.spec().cluster().ca_validity.0);
    let running = present.filter(|progress| !progress.is_over() && progress.record.stage != Stage::Extend);
    let at = present.map(|progress| progress.record.stage);
    let is_behind =
        present.is_some_and(|progress| progress.behind.iter().any(|(name, _)| *name == cx.spec().registered_name()));
    match (stage, running) {
        (Stage::Trust | Stage::Sign | Stage::Drop, Some(progress)) if at == Some(stage) => {
            progress.check_turn(cx).map(|()| None)
        }
        (Stage::Drop, None) if at == Some(stage) => Ok(None),
        (Stage::Extend, None) if at == Some(stage) && (cx.spec().is_worker() || (chosen.is_none() && is_behind)) => {
            Ok(None)
        }
        (_, Some(progress)) if progress.record.stage.next() != Some(stage) => {
            refuse(format!("the rotation is at the stage `{}`", progress.record.stage), next_step(present))
        }
        (_, Some(progress)) if !progress.behind.is_empty() => {
            refuse(format!("not every node has finished `{}`", progress.record.stage), next_step(present))
        }
        (Stage::Sign | Stage::Drop, None) => refuse("no rotation is under way", next_step(None)),
        _ if cx.spec().is_worker() => {
            refuse(format!("no control plane has begun `{stage}`"), "run it on the control planes first")
        }
        (_, Some(progress)) => Ok(progress.record.advanced()),
        (Stage::Trust, None) => beginning(cx, validity).await.map(Some),
        (Stage::Extend, None) => {
            let own = extension(cx, validity)?;
            let stands_in = |record: &Record| {
                let is_as_good = |(name, bundle): (&String, &Vec<pki::Certificate>)| {
                    let theirs = record.successor(name).filter(|theirs| theirs.pin() == bundle[0].pin());
                    theirs.is_some_and(|theirs| theirs.not_after() + RECENT.min(validity / 2) >= bundle[0].not_after())
                };
                record.stage == Stage::Extend && own.bundles.iter().all(is_as_good)
            };
            Ok((!present.is_some_and(|progress| stands_in(&progress.record))).then_some(own))
        }
    }
}

/// What to run next.
pub async fn outlook(cx: &Context) -> Result<String> {
    if !cx.spec().is_worker() {
        wait::health(cx, Component::ApiServer)
            .await
            .map_err(|error| Error::new(Code::ApiFailed, error).during("the API server cannot be asked"))?;
    }
    Ok(next_step(Progress::read(cx, &node::cluster(cx).await?).await?.as_ref()))
}

/// Sees that the cluster can be asked: a killed run may have left the API server restarting, and no server
/// answers once the CAs have expired.
pub async fn prepare(cx: &Context, stage: Stage, validity: Option<Duration>) -> Result<()> {
    let validity = validity.unwrap_or(cx.spec().cluster().ca_validity.0);
    let has_expired = |(_, ca): &(&Ca, Authority)| ca.certificate().not_after() < Timestamp::now();
    if cx.spec().is_worker() {
        return Ok(());
    }
    if own_authorities(cx)?.iter().any(has_expired) {
        if stage != Stage::Extend {
            return refuse("a CA has expired", "run `bootstrap certs rotate-ca extend` on every node first");
        }
        files::converge(cx, &extension(cx, validity)?).await?;
        renewal::renew(cx, None, Some(RECENT)).await?;
    }
    for component in [Component::Etcd, Component::ApiServer] {
        if static_pods::on_disk(cx, component)?.is_some() && cx.supervisor().running_since(component).await.is_none() {
            static_pods::start_if_due(cx, component).await?;
        }
    }
    wait::recovered(cx, Component::ApiServer).await
}

async fn move_on(cx: &Context, cluster: &Objects<'_>, record: &Record) -> Result<()> {
    match record.stage {
        Stage::Trust => keys::upload(cx, cluster, record).await?,
        Stage::Sign => publish::prepare_pods(cx, cluster, record).await?,
        Stage::Drop | Stage::Extend => {}
    }
    cluster.ensure_all(rbac::node_readers(NAME).into_iter().chain([record.to_object()])).await
}

/// Returns what to do next.
pub async fn run(cx: &Context, stage: Stage, validity: Option<Duration>) -> Result<String> {
    let (cluster, is_control_plane) = (node::cluster(cx).await?, !cx.spec().is_worker());
    if is_control_plane {
        static_pods::check(cx, Component::ControllerManager)?;
    }
    let present = Progress::read(cx, &cluster).await?;
    let record = match (next_record(cx, stage, present.as_ref(), validity).await?, present) {
        (Some(record), _) => move_on(cx, &cluster, &record).await.map(|()| record)?,
        (None, Some(progress)) => progress.record,
        (None, None) => return refuse("no rotation is under way", next_step(None)),
    };
    if is_control_plane && stage == Stage::Trust {
        keys::download(cx, &cluster, &record).await?;
    }
    files::converge(cx, &record).await?;
    let (servers, clients) = Component::ALL.split_at(2);
    renewal::put_in_use(cx, servers, true).await?;
    if is_control_plane {
        // The controller manager takes only a file with one CA to sign with, so its manifest changes.
        static_pods::write(cx, Component::ControllerManager, &static_pods::surroundings(cx)?).await?;
    }
    renewal::put_in_use(cx, clients, true).await?;

    if is_control_plane {
        publish::converge(cx, &cluster).await?;
    }
    progress::mark(cx, &cluster, &record).await?;
    let progress = Progress::after(cx, &cluster, record).await?;
    if is_control_plane && stage == Stage::Drop {
        keys::discard(cx, &cluster).await?;
        publish::forget_old_clients(cx, &cluster, &progress).await?;
    }
    if is_control_plane && stage == Stage::Trust && progress.has_control_planes_behind() {
        keys::show(cx)?;
    }
    Ok(next_step(Some(&progress)))
}
