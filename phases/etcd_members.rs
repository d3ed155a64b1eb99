//! Listing etcd's members and removing one: a dead machine's, or this node's own on `reset`.

use std::time::Duration;

use serde_json::{Value, json};

use super::etcd_access;
use crate::cluster::etcd::{Etcd, Health, Member, quorum_objection};
use crate::engine::resolve::reset::{ResetSpec, Whereabouts};
use crate::engine::{Action, Context, Effects};
use crate::error::{Code, Error, Result};
use crate::host::machine;
use crate::render::pod;
use crate::retry::Patience;

/// Outlasts an election, and the 5 s for which etcd refuses changes after a member has connected.
const PATIENCE: Patience = Patience { interval: Duration::from_millis(200), timeout: Duration::from_secs(10) };

pub async fn list(cx: &Context<Whereabouts>) -> Result<Vec<Value>> {
    let etcd = etcd_access::connect(cx, &cx.spec().kubeconfig).await?;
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
            Err(Error::new(Code::QuorumAtRisk, format!("cannot remove the etcd member {}: {why}", leaving.0.label()))
                .transient())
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
    // An election is waited out; a count of healthy members is an answer.
    let settled = |error: Error| {
        if error.code == Code::QuorumAtRisk && !error.message.contains("too few") {
            Error { retry_after: None, ..error }
        } else {
            error
        }
    };
    let found = PATIENCE.retry(|| async { removable(&etcd, &is_it).await.map_err(settled) }).await;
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
    let (own_url, runs_etcd) = (pod::flag(&manifest, "initial-advertise-peer-urls"), layout.etcd_data.is_some());
    let addresses: Vec<_> = machine::addresses().into_iter().map(|(_, address)| address.to_string()).collect();
    let is_own_url = |url: &String| {
        own_url
            .map_or_else(|| etcd_access::host_of(url).is_some_and(|host| addresses.contains(&host)), |own| own == url)
    };
    // On a node that is not known to run etcd, only a learner from a join that got no further can be ours.
    let is_it = |member: &Member, all: &[Member]| {
        all.len() > 1 && member.peer_urls.iter().any(is_own_url) && (runs_etcd || !member.has_started())
    };

    let has_data = layout.etcd_data.as_ref().is_some_and(|folder| cx.exists(&folder.join("member")));
    let others: Vec<_> = etcd_access::known_peers(cx).into_iter().filter(|url| !is_own_url(url)).collect();
    let is_needed = has_data && !others.is_empty();
    if !is_needed && !cx.exists(&layout.certificate("etcd/ca")) {
        return Ok(());
    }
    let removal = async {
        let etcd = etcd_access::connect(cx, &cx.spec().node.kubeconfig).await?;
        // A member that knows of no others and is not running has nobody to tell.
        let patience = if is_needed { PATIENCE } else { Patience::up_to(Duration::ZERO) };
        match patience.retry(|| removable(&etcd, &is_it)).await? {
            Some((member, _)) => remove(cx, &etcd, &member, &is_it).await,
            None => Ok(()),
        }
    };
    match removal.await {
        Err(error) if is_needed && !cx.spec().abandons_member => {
            let why =
                format!("{error}\nThe members at {} count on this one, so nothing was changed", others.join(", "));
            Err(Error::new(Code::QuorumAtRisk, why).hint("bring etcd back and run this again; to delete this member's data regardless, pass --abandon-etcd-member"))
        }
        Err(error) if is_needed || (runs_etcd && !has_data) => {
            cx.warn(format!(
                "{error}; if `bootstrap etcd members` on another control plane lists this node, remove it there"
            ));
            Ok(())
        }
        _ => Ok(()),
    }
}
