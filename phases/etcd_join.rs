//! Joins etcd as a learner, which has no vote and so cannot cost the cluster its quorum, and is promoted
//! once it has caught up. Each step is decided from the member list, so any of them can be resumed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::{etcd_access, static_pods, wait};
use crate::cluster::etcd::{Etcd, Member, Membership};
use crate::config::Component;
use crate::engine::{Action, Context};
use crate::error::{Code, Error, Result};
use crate::host::files;
use crate::render::pod::{self, Surroundings};

const STALL_TIME: Duration = Duration::from_secs(12);

/// This node as a member, with the user's flags and patches taken into account.
struct Identity {
    name: String,
    peer_urls: Vec<String>,
    has_data: bool,
}

impl Identity {
    fn of(cx: &Context) -> Result<Self> {
        let pod = pod::manifest(cx.spec(), Component::Etcd, &Surroundings::default())?;
        let flag = |name| pod::flag(&pod, name).unwrap_or_default().to_owned();
        let has_data = cx.layout().etcd_data.as_ref().is_some_and(|folder| cx.exists(&folder.join("member/snap/db")));
        Ok(Self {
            name: flag("name"),
            peer_urls: flag("initial-advertise-peer-urls").split(',').map(str::to_owned).collect(),
            has_data,
        })
    }

    fn is(&self, member: &Member) -> bool {
        member.peer_urls.iter().any(|url| self.peer_urls.contains(url))
    }

    fn find<'a>(&self, members: &'a [Member]) -> Option<&'a Member> {
        members.iter().find(|member| self.is(member))
    }

    /// Refuses a member list that this node's data does not fit, which only the operator can settle.
    fn check(&self, members: &[Member]) -> Result<()> {
        let stale = |member: &Member, why: String| {
            let remove = format!("bootstrap etcd remove-member {}", member.label());
            Err(Error::new(Code::EtcdFailed, why)
                .hint(format!("if that member is gone for good, run `{remove}` on a control plane")))
        };
        if let Some(other) = members.iter().find(|member| member.name == self.name && !self.is(member)) {
            return stale(
                other,
                format!("etcd already has a member named {}, at {}", self.name, other.peer_urls.join(", ")),
            );
        }
        match self.find(members) {
            Some(member) if member.has_started() && !self.has_data => stale(
                member,
                format!(
                    "etcd already has the member {} at {}, and this node does not hold its data",
                    member.name,
                    self.peer_urls.join(", ")
                ),
            ),
            None if self.has_data => Err(Error::new(
                Code::EtcdFailed,
                "this node holds etcd data, but is not a member of the cluster's etcd",
            )
            .hint("run `bootstrap reset` to delete that data, and join again")),
            _ => Ok(()),
        }
    }

    fn peers(&self, members: &[Member]) -> Vec<(String, String)> {
        let others = members.iter().filter(|member| !self.is(member));
        let others = others.flat_map(|member| member.peer_urls.iter().map(|url| (member.label(), url.clone())));
        others.chain(self.peer_urls.iter().map(|url| (self.name.clone(), url.clone()))).collect()
    }
}

/// etcd takes one learner at a time, so simultaneous joins queue here.
async fn add_learner(cx: &Context, etcd: &Etcd, identity: &Identity) -> Result<()> {
    let has_said = Cell::new(false);
    let attempt = async || {
        let membership = etcd.members().await?;
        if identity.find(&membership.members).is_some() {
            return Ok(());
        }
        let Some(learner) = membership.members.iter().find(|member| member.is_learner) else {
            return membership.add_learner(&identity.peer_urls).await;
        };
        let queue = format!("the learner at {} is joining etcd first", learner.peer_urls.join(", "));
        if !has_said.replace(true) {
            cx.note(format!("Waiting: {queue}"));
        }
        Err(Error::pending(queue)
            .hint(format!("finish or reset that join, or run `bootstrap etcd remove-member {}`", learner.label())))
    };
    cx.wait("etcd to accept a new member", cx.spec().init().timeouts.etcd_call, attempt).await.map(drop)
}

/// Ends once this node's etcd has run for a while without receiving or applying anything.
async fn stall(cx: &Context, etcd: &Etcd) -> Error {
    let snapshots = cx.layout().etcd_data.clone().unwrap_or_default().join("member/snap");
    let (mut last, mut since) = (None, Instant::now());
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let size: u64 =
            files::list(&snapshots).into_iter().flatten().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        let is_running = cx.supervisor().running_since(Component::Etcd).await.is_some();
        let now = Some((size, etcd.progress(&pod::etcd_client_url(cx.spec())).await)).filter(|_| is_running);
        if now.is_none() || now != last {
            (last, since) = (now, Instant::now());
        }
        // Indexing what it has received shows no progress, and takes about a second for 10 MB.
        if since.elapsed() > STALL_TIME + Duration::from_secs(size / 10_000_000) {
            return Error::new(
                Code::EtcdFailed,
                format!(
                    "this node's etcd is not catching up: it has applied nothing for {} s",
                    since.elapsed().as_secs()
                ),
            )
            .hint("check that the other members can reach this node's peer port, and run the same command again");
        }
    }
}

/// Comes before the learner is added, so that a firewall leaves none behind.
async fn check_peers(members: &[Member], identity: &Identity) -> Result<()> {
    let reach = async |url: &String| {
        let address = url.parse::<http::Uri>().ok()?.authority()?.to_string();
        let connection = tokio::time::timeout(Duration::from_secs(3), tokio::net::TcpStream::connect(address)).await;
        connection
            .map_or(Some("no answer".to_owned()), |made| made.err().map(|error| error.to_string()))
            .map(|why| format!("{url} cannot be reached from this machine: {why}"))
    };
    let urls: Vec<_> = members
        .iter()
        .filter(|member| !member.is_learner && !identity.is(member))
        .flat_map(|member| &member.peer_urls)
        .collect();
    let faults: Vec<_> =
        futures::future::join_all(urls.iter().map(|url| reach(url))).await.into_iter().flatten().collect();
    if urls.is_empty() || faults.len() < urls.len() {
        return Ok(());
    }
    Err(Error::new(Code::EndpointUnreachable, format!("etcd's peer {}", faults.join("; ")))
        .hint("open that port between the control planes, and run the same command again"))
}

async fn promote(cx: &Context, etcd: &Etcd, identity: &Identity) -> Result<()> {
    let attempt = async || {
        let membership: Membership = etcd.members().await?;
        match identity.find(&membership.members) {
            None => Err(Error::new(Code::EtcdFailed, "this node's etcd member was removed while it was joining")
                .hint("run `bootstrap reset`, and join again")),
            Some(member) if !member.has_started() => Err(Error::pending("it has not contacted the other members")
                .hint(format!(
                    "check that {} can be reached from them, and theirs from here",
                    identity.peer_urls.join(", ")
                ))),
            Some(member) if member.is_learner => membership.promote(member).await,
            Some(_) => Ok(()),
        }
    };
    tokio::select! {
    promoted = cx.wait("this node's etcd to catch up", cx.spec().init().timeouts.etcd_call, attempt) => promoted.map(drop),
    stalled = stall(cx, etcd) => Err(stalled),
    }
}

async fn survey(cx: &Context) -> Result<(Etcd, Vec<Member>, Identity)> {
    let kubeconfig = cx.layout().kubeconfig("admin");
    let reach = async || {
        let etcd = etcd_access::connect(cx, &kubeconfig).await?;
        let members = etcd.members().await?.members;
        Ok((etcd, members))
    };
    let ((etcd, members), identity) =
        (cx.observe("the cluster's etcd", cx.spec().init().timeouts.etcd_call, reach).await?, Identity::of(cx)?);
    identity.check(&members).map(|()| (etcd, members, identity))
}

pub async fn check(cx: &Context) -> Result<()> {
    if cx.spec().cluster().etcd.local.is_none() { Ok(()) } else { survey(cx).await.map(drop) }
}

pub async fn join(cx: &Context) -> Result<()> {
    let spec = cx.spec();
    let subject = format!("etcd member {}", spec.node_name);
    if spec.cluster().etcd.local.is_none() || cx.has_acted(Action::Updated, &subject) {
        return Ok(());
    }
    // A learner whose node cannot run it would only hold up other joins.
    wait::kubelet(cx).await?;
    let ((etcd, mut members, identity), timeout) = (survey(cx).await?, spec.init().timeouts.etcd_call);
    if identity.find(&members).is_none() {
        check_peers(&members, &identity).await?;
        cx.act(Action::Created, &subject, "as a learner", add_learner(cx, &etcd, &identity)).await?;
        members = cx.observe("etcd's members", timeout, async || Ok(etcd.members().await?.members)).await?;
    }
    // Once etcd has data it no longer reads the list of peers, and changing the list would only restart it.
    let mut surroundings = static_pods::surroundings(cx)?;
    if !identity.has_data || static_pods::on_disk(cx, Component::Etcd)?.is_none() {
        surroundings.etcd_peers = identity.peers(&members);
    }
    static_pods::write(cx, Component::Etcd, &surroundings).await?;
    if identity.find(&members).is_none_or(|member| member.is_learner) {
        cx.act(Action::Updated, &subject, "promoted to a voter", promote(cx, &etcd, &identity)).await?;
    }
    wait::component(cx, Component::Etcd).await
}
