//! The one way in which a static pod is replaced, and seen to work.
//!
//! A kubelet that is given a new pod while the old one is still ending looks at it again only 10 to 15 s later.
//! So the old pod is ended first, by a manifest that differs in one annotation, and the new manifest follows once
//! it has gone. The kubelet is not restarted, and if this program dies there is always a manifest that worked.

use std::cell::Cell;
use std::time::Duration;

use serde_json::Value;

use super::{edits, etcd_access, preflight, wait};
use crate::cluster::etcd::{self, Health};
use crate::config::{Component, PullPolicy, yaml};
use crate::engine::{Action, Context, File};
use crate::error::{Code, Error, Result};
use crate::host::systemd::KUBELET;
use crate::render::{items, pod};

/// Refuses to stop a member that the others cannot do without, and has another lead if this one does.
pub async fn relieve_etcd(cx: &Context) -> Result<()> {
    let Ok(client) = etcd_access::connect(cx, &cx.layout().kubeconfig("admin")).await else { return Ok(()) };
    let Ok(membership) = client.members().await else { return Ok(()) };
    let (own, members) = (etcd_access::manifest(cx).unwrap_or_default(), membership.with_health().await);
    let name = pod::flag(&own, "name").unwrap_or_default();
    if let Some(why) = etcd::restart_objection(&members, name) {
        let refusal = preflight::guard(
            cx,
            "EtcdQuorum",
            format!("etcd cannot be restarted here: {why}; see `bootstrap etcd members`"),
        );
        refusal.map_err(|error| Error { code: Code::QuorumAtRisk, ..error })?;
    }
    let leader = members.iter().find(|(member, health)| member.name == name && *health == Health::Leader);
    let successor = members.iter().find(|(member, health)| !member.is_learner && *health == Health::Healthy);
    if let Some(((leader, _), (successor, _))) = leader.zip(successor) {
        // If it fails, they elect one.
        let _ = cx.quietly(membership.hand_over(leader, successor)).await;
    }
    Ok(())
}

/// Comes once etcd has stopped. The kubelet reports a pod to the API server before it starts it, and a server
/// without its etcd would keep that request, and every other, waiting for half a minute.
pub async fn release_api_clients(cx: &Context) -> Result<()> {
    let (supervisor, server) = (cx.supervisor(), Component::ApiServer);
    let Some(runtime) = supervisor.runtime().filter(|_| cx.exists(&cx.layout().manifest(server))) else {
        return Ok(());
    };
    cx.act(Action::Restarted, server, "its etcd is restarting", runtime.discard(server, Duration::ZERO)).await
}

/// What has to hold before a running pod is given up for this one.
pub async fn prepare(cx: &Context, component: Component, wanted: &Value) -> Result<()> {
    let Some(runtime) = cx.supervisor().runtime() else { return Ok(()) };
    if cx.supervisor().instance(component).await.is_none() {
        return Ok(());
    }
    let needed = items(&wanted["spec"]["volumes"]).iter().map(|volume| &volume["hostPath"]);
    let mut needed =
        needed.filter(|host| host["type"].as_str().is_some_and(|kind| !kind.is_empty() && !kind.ends_with("OrCreate")));
    if let Some(host) = needed.find(|host| host["path"].as_str().is_some_and(|path| !cx.exists(path.as_ref()))) {
        return Err(Error::new(
            Code::InvalidConfig,
            format!("{component} was left as it is, because its volume {} does not exist on this node", host["path"]),
        ));
    }
    for image in pod::images(wanted).filter(|_| cx.spec().init().node.pull_policy != PullPolicy::Never) {
        let pulled = preflight::images::ensure_one(cx, runtime, image, PullPolicy::IfNotPresent).await;
        pulled.map_err(|error| {
            error.finally().during(format!("{component} was left as it is, because {image} cannot be pulled"))
        })?;
    }
    if component == Component::Etcd { relieve_etcd(cx).await } else { Ok(()) }
}

async fn free_kubelet(cx: &Context, component: Component) -> Result<()> {
    cx.act(Action::Restarted, "kubelet", &format!("it was stuck on the old pod of {component}"), KUBELET.restart())
        .await
}

/// Writes a manifest and, if an instance was running, returns once its successor is healthy. `safe` is a
/// manifest that works, and `file` says how the write is recorded.
pub async fn replace(
    cx: &Context,
    component: Component,
    (text, reason): (&str, &str),
    safe: &Value,
    file: fn(File) -> File,
) -> Result<()> {
    let (supervisor, path) = (cx.supervisor(), cx.layout().manifest(component));
    let (file, interim) =
        (file(File::private(path.clone(), text).with_diff()), yaml::write(&pod::interim(safe, cx.began())));
    edits::claim(cx, &path, &[&interim, text])?;
    let old = super::static_pods::on_disk(cx, component)?.unwrap_or_default();
    // A kubelet that has never had an API server does not finish with an old pod, so there is no use in waiting.
    let is_worth_ending = super::static_pods::has_cluster(cx) || supervisor.runs_any(component).await;
    let Some(instance) = supervisor.instance(component).await.filter(|_| is_worth_ending) else {
        cx.ensure(file, reason)?;
        // A kubelet that could not make the old pod goes on trying for two minutes before it looks at the new one.
        let is_stuck = !old.is_null() && supervisor.runtime().is_some() && KUBELET.is_running().await;
        if is_stuck && component == Component::Etcd {
            release_api_clients(cx).await?;
        }
        return if is_stuck { free_kubelet(cx, component).await } else { Ok(()) };
    };
    let is_free = Cell::new(true);
    let retirement = async {
        supervisor
            .retire(component, &instance, pod::time_to_drain(component, &old))
            .await
            .map(|can_start| is_free.set(can_start))
    };
    cx.ensure_by_way_of(file, reason, interim, retirement).await?;
    if component == Component::Etcd {
        release_api_clients(cx).await?;
    }
    if !is_free.get() {
        super::kubelet::unblock(cx, &format!("it was stuck on the old pod of {component}")).await?;
    }
    let succession = async {
        if supervisor.runtime().is_none() {
            supervisor.restart(component, &yaml::read(text.as_bytes()).unwrap_or_default()).await?;
        }
        wait::successor(cx, component).await
    };
    cx.act(Action::Restarted, component, "its manifest changed", succession).await
}
