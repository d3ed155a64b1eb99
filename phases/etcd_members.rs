//! Listing etcd's members and removing one: a dead machine's, or this node's own on `reset`.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::etcd_access;
use crate::cluster::etcd::{Etcd, Health, Member, quorum_objection};
use crate::config::Layout;
use crate::engine::resolve::reset::{ResetSpec, Whereabouts};
use crate::engine::{Action, Context, Effects};
use crate::error::{Code, Error, Result};
use crate::host::{etcd_data, machine};
use crate::render::pod;
use crate::retry::Patience;

/// Outlasts an election, and the 5 s for which etcd refuses changes after a member has connected.
const PATIENCE: Patience = Patience { interval: Duration::from_millis(200), timeout: Duration::from_secs(10) };

pub async fn list(cx: &Effects, kubeconfig: &Path) -> Result<Vec<Value>> {
    let etcd = etcd_access::connect(cx, kubeconfig).await?;
    let mut members = etcd.members_as_last_known().await?.with_health().await;
    members.sort_by_key(|(member, _)| member.label());
    let describe = |(member, health): (Member, Health)| {
        json!({
            "name": member.name, "id": member.hex_id(), "role": if member.is_learner { "learner" } else { "voter" },
            "health": health, "peerURLs": member.peer_urls, "clientURLs": member.client_urls,
        })
    };
    Ok(members.into_iter().map(describe).collect())
}

/// The member that `is_it` picks with its health, once etcd can do without it. Nothing if there is none.
async fn removable(etcd: &Etcd, is_it: &dyn Fn(&Member, &[Member]) -> bool) -> Result<Option<(Member, Health)>> {
    let known = etcd.members_as_last_known().await?;
    let members = known.with_health().await;
    let Some(leaving) = members.iter().find(|(member, _)| is_it(member, &known.members)) else {
        // Only a majority can say that it is really gone.
        let agreed = etcd.members().await?.members;
        return if agreed.iter().any(|member| is_it(member, &agreed)) {
            Err(Error::pending("etcd's members are changing"))
        } else {
            Ok(None)
        };
    };
    match quorum_objection(&members, &leaving.0) {
        Some(why) => {
            let error =
                Error::new(Code::QuorumAtRisk, format!("cannot remove the etcd member {}: {why}", leaving.0.label()));
            // An election, or another member that is leaving too, is worth waiting for.
            Err(if members.len() > 1 { error.transient() } else { error })
        }
        None => Ok(Some(leaving.clone())),
    }
}

/// Looks again before each attempt, since a reply can be lost and other members can go down or leave.
async fn remove(cx: &Effects, etcd: &Etcd, member: &Member, is_it: &dyn Fn(&Member, &[Member]) -> bool) -> Result<()> {
    let attempt = || async {
        let Some((member, _)) = removable(etcd, is_it).await? else { return Ok(()) };
        etcd.members().await?.remove(&member).await
    };
    cx.act(Action::Deleted, format!("etcd member {}", member.label()), "", PATIENCE.retry(attempt)).await
}

/// Removes a member by name or id. One that is healthy takes `force`.
pub async fn remove_named(cx: &Context<Whereabouts>, name: &str, force: bool) -> Result<()> {
    let etcd = etcd_access::connect(cx, &cx.spec().kubeconfig).await?;
    let is_it =
        |member: &Member, _: &[Member]| (member.has_started() && member.name == name) || member.hex_id() == name;
    let found = PATIENCE.retry(|| removable(&etcd, &is_it)).await;
    match found
        .map_err(|error| error.hint("see `bootstrap etcd members`, and bring the members that are down back first"))?
    {
        None => {
            let names: Vec<_> = etcd.members_as_last_known().await?.members.iter().map(Member::label).collect();
            cx.warn(format!("etcd has no member {name}; its members are {}", names.join(", ")));
            Ok(())
        }
        Some((_, health)) if health.is_up() && !force => {
            Err(Error::new(Code::UnsafeChange, format!("the etcd member {name} is healthy"))
                .hint("run `bootstrap reset` on its node, or pass --force"))
        }
        Some((member, _)) => {
            remove(cx, &etcd, &member, &is_it).await?;
            if member.has_started() {
                cx.note(format!("If the machine is gone, also run `kubectl delete node {}`", member.name));
            }
            Ok(())
        }
    }
}

/// Takes this node's member out of etcd, unless it is the last one.
pub async fn leave(cx: &Context<ResetSpec>) -> Result<()> {
    let (layout, manifest) = (cx.layout(), etcd_access::manifest(cx).unwrap_or_default());
    // Moving the manifest away is the usual way to stop etcd, and does not end its membership.
    let was_set_up = cx.exists(&layout.certificate("etcd/peer"));
    let data = layout.etcd_data.clone().or(Layout::standard(None).etcd_data.filter(|_| was_set_up));
    let log = cx.spec().node.etcd_log.clone().or(data.as_ref().map(|data| data.join("member/wal")));
    let id = log.as_deref().and_then(etcd_data::member_id);
    let addresses: Vec<_> = machine::addresses().into_iter().map(|(_, address)| address.to_string()).collect();
    let is_own_url = |url: &String| match pod::flag(&manifest, "initial-advertise-peer-urls") {
        Some(own) => own.split(',').any(|own| own == url),
        None => etcd_access::host_of(url).is_some_and(|host| addresses.contains(&host)),
    };
    // The id is exact, even where another machine has taken over this one's name or address.
    let is_ours = |member: &Member| {
        id.map_or_else(
            || member.peer_urls.iter().any(is_own_url) && (data.is_some() || !member.has_started()),
            |id| id == member.id,
        )
    };
    let is_it = |member: &Member, all: &[Member]| all.len() > 1 && is_ours(member);

    let has_data = id.is_some() || data.as_ref().is_some_and(|data| cx.exists(&data.join("member/snap/db")));
    let dependants = match data.as_deref().and_then(etcd_data::members) {
        _ if !has_data => None,
        None => Some("Its database cannot be read, so other members may count on this one".to_owned()),
        Some(known) => {
            let others: Vec<_> =
                known.iter().filter(|member| !is_ours(member)).flat_map(|member| member.peer_urls.clone()).collect();
            (!others.is_empty() && known.iter().any(is_ours))
                .then(|| format!("The members at {} count on this one", others.join(", ")))
        }
    };
    if dependants.is_none() && !cx.exists(&layout.certificate("etcd/ca")) {
        return Ok(());
    }
    let removal = async {
        let etcd = etcd_access::connect(cx, &cx.spec().node.kubeconfig).await?;
        // With nobody known to count on it, there is no point in waiting for an etcd that is down.
        let is_final = |error: &Error| dependants.is_none() && error.code != Code::QuorumAtRisk;
        let look = || async {
            removable(&etcd, &is_it).await.map_err(|error| if is_final(&error) { error.finally() } else { error })
        };
        match PATIENCE.retry(look).await? {
            Some((member, _)) => {
                remove(cx, &etcd, &member, &is_it).await.map_err(|error| Error { code: Code::QuorumAtRisk, ..error })
            }
            None => Ok(()),
        }
    };
    let Err(error) = removal.await else { return Ok(()) };
    let at_risk = dependants
        .or((has_data && error.code == Code::QuorumAtRisk).then(|| "Other members count on this one".to_owned()));
    if let Some(why) = at_risk.as_ref().filter(|_| !cx.spec().abandons_member) {
        return Err(Error::new(Code::QuorumAtRisk, format!("{error}\n{why}, so nothing was deleted")).hint(
            "bring etcd back and run this again; to delete this member's data regardless, pass --abandon-etcd-member",
        ));
    }
    if at_risk.is_some() || (data.is_some() && !has_data) {
        cx.warn(format!(
            "{error}; if `bootstrap etcd members` on another control plane lists this node, remove it there"
        ));
    }
    Ok(())
}
