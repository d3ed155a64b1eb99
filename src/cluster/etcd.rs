//! etcd's membership, through its own API.

use std::time::Duration;

use futures::future::{join_all, select_ok};
use futures::{FutureExt, TryStreamExt};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::error::{Code, Error, Result, root_cause};
use crate::grpc::{self, messages};

const DEADLINE: Duration = Duration::from_secs(5);
/// A member that is up answers for itself at once.
const STATUS_DEADLINE: Duration = Duration::from_secs(2);

// The parts of `etcdserverpb` that are used.
messages! {
    Empty {}
    MemberId { 1 [uint64] id: u64, }
    Member {
        1 [uint64] id: u64,
        2 [string] name: String,
        3 [string, repeated] peer_urls: Vec<String>,
        4 [string, repeated] client_urls: Vec<String>,
        5 [bool] is_learner: bool,
    }
    ListRequest { 1 [bool] linearizable: bool, }
    ListResponse { 2 [message, repeated] members: Vec<Member>, }
    AddRequest { 1 [string, repeated] peer_urls: Vec<String>, 2 [bool] is_learner: bool, }
    SnapshotPart { 3 [bytes = "vec"] blob: Vec<u8>, }
    Header { 1 [uint64] cluster_id: u64, 2 [uint64] member_id: u64, }
    StatusResponse { 1 [message, optional] header: Option<Header>, 2 [string] version: String, 4 [uint64] leader: u64, 7 [uint64] applied: u64, }
}

impl Member {
    /// A member has no name until it has run for the first time.
    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }

    pub fn hex_id(&self) -> String {
        format!("{:x}", self.id)
    }

    pub fn label(&self) -> String {
        if self.has_started() { self.name.clone() } else { self.hex_id() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Leader,
    Healthy,
    /// It runs, but is cut off from a majority.
    NoLeader,
    Unreachable,
    NotStarted,
}

impl Health {
    pub fn is_up(self) -> bool {
        matches!(self, Self::Leader | Self::Healthy)
    }
}

/// Why removing a member would leave, or cannot mend, a cluster without a majority.
pub fn quorum_objection(members: &[(Member, Health)], leaving: &Member) -> Option<String> {
    let voters = || members.iter().filter(|(member, _)| !member.is_learner);
    let (all, up) = (voters().count(), voters().filter(|(_, health)| health.is_up()).count());
    let staying = voters().filter(|(member, health)| health.is_up() && member.id != leaving.id).count();
    if up * 2 <= all {
        return Some(format!("only {up} of etcd's {all} voting members are healthy, too few to agree on any change"));
    }
    if leaving.is_learner || staying * 2 > all - 1 {
        return None;
    }
    Some(match all {
        1 => "it is etcd's only voting member".to_owned(),
        _ => format!(
            "only {staying} of the {} voting members that would remain are healthy, so etcd would lose its quorum",
            all - 1
        ),
    })
}

/// Why stopping a member for a moment would stop a cluster that is meant to survive that.
pub fn restart_objection(members: &[(Member, Health)], name: &str) -> Option<String> {
    let voters = || members.iter().filter(|(member, _)| !member.is_learner);
    let (all, others) =
        (voters().count(), voters().filter(|(member, health)| health.is_up() && member.name != name).count());
    (all > 2 && others * 2 <= all).then(|| format!("only {others} of its {all} voting members would be left running"))
}

/// Every failure is transient: etcd also refuses changes for a few seconds after the last one.
fn failed(url: &str, why: &str) -> Error {
    Error::new(Code::EtcdFailed, format!("etcd at {url}: {}", why.trim_start_matches("etcdserver: "))).transient()
}

/// The members at some URLs, any of which may be down.
pub struct Etcd {
    tls: ClientTlsConfig,
    urls: Vec<String>,
}

impl Etcd {
    /// Without a CA, this machine's own are trusted. `identity` is a certificate and its key.
    pub fn new(ca: Option<&[u8]>, identity: Option<(&[u8], &[u8])>, mut urls: Vec<String>) -> Self {
        urls.sort();
        urls.dedup();
        let tls = ca.map_or_else(
            || ClientTlsConfig::new().with_native_roots(),
            |ca| ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)),
        );
        Self {
            tls: identity
                .into_iter()
                .fold(tls, |tls, (certificate, key)| tls.identity(Identity::from_pem(certificate, key))),
            urls,
        }
    }

    /// How much of the log a member has applied. It answers only once it has found the others.
    pub async fn progress(&self, url: &str) -> Option<u64> {
        self.call::<_, StatusResponse>(url, "Maintenance/Status", Empty {}, Duration::from_secs(1))
            .await
            .ok()
            .map(|status| status.applied)
    }

    /// The id of a member's cluster, and the member's version.
    pub async fn identify(&self, url: &str) -> Result<(u64, String)> {
        let status: StatusResponse = self.call(url, "Maintenance/Status", Empty {}, STATUS_DEADLINE).await?;
        Ok((status.header.unwrap_or_default().cluster_id, status.version))
    }

    fn channel(&self, url: &str) -> Result<Channel> {
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|error| failed(url, &root_cause(&error)))?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let secured = if url.starts_with("https:") {
            endpoint.tls_config(self.tls.clone().domain_name(host))
        } else {
            Ok(endpoint)
        };
        Ok(secured.map_err(|error| failed(url, &root_cause(&error)))?.connect_lazy())
    }

    async fn call<Q: prost::Message + 'static, A: prost::Message + Default + 'static>(
        &self,
        url: &str,
        method: &str,
        request: Q,
        deadline: Duration,
    ) -> Result<A> {
        let answer = grpc::call(&self.channel(url)?, format!("/etcdserverpb.{method}"), request, deadline).await;
        answer.map_err(|status| failed(url, &grpc::cause(&status)))
    }

    async fn list(&self, linearizable: bool) -> Result<Membership<'_>> {
        if self.urls.is_empty() {
            return Err(Error::new(Code::EtcdFailed, "no etcd member's address is known").transient());
        }
        let ask = async |url: &String| {
            let answer: ListResponse =
                self.call(url, "Cluster/MemberList", ListRequest { linearizable }, DEADLINE).await?;
            Ok(Membership { etcd: self, url: url.clone(), members: answer.members })
        };
        select_ok(self.urls.iter().map(|url| ask(url).boxed_local())).await.map(|(first, _)| first)
    }

    /// The members as a majority agrees on them.
    pub async fn members(&self) -> Result<Membership<'_>> {
        self.list(true).await
    }

    /// The members as one of them last knew them, which needs no quorum.
    pub async fn members_as_last_known(&self) -> Result<Membership<'_>> {
        self.list(false).await
    }

    async fn health(&self, member: &Member) -> Health {
        let Some(url) = member.client_urls.first() else { return Health::NotStarted };
        match self.call::<_, StatusResponse>(url, "Maintenance/Status", Empty {}, STATUS_DEADLINE).await {
            // A new member may have taken over a dead one's address.
            Ok(status) if status.header.as_ref().is_none_or(|header| header.member_id != member.id) => {
                Health::Unreachable
            }
            Ok(StatusResponse { leader: 0, .. }) => Health::NoLeader,
            Ok(StatusResponse { leader, .. }) if leader == member.id => Health::Leader,
            Ok(_) => Health::Healthy,
            Err(_) => Health::Unreachable,
        }
    }
}

/// A list of members, with the voter that gave it and takes changes to it.
pub struct Membership<'a> {
    etcd: &'a Etcd,
    url: String,
    pub members: Vec<Member>,
}

impl Membership<'_> {
    pub async fn with_health(&self) -> Vec<(Member, Health)> {
        join_all(self.members.iter().map(async |member| (member.clone(), self.etcd.health(member).await))).await
    }

    async fn change(&self, method: &str, request: impl prost::Message + 'static) -> Result<()> {
        self.etcd.call::<_, Empty>(&self.url, &format!("Cluster/{method}"), request, DEADLINE).await.map(drop)
    }

    /// Hands over the member's database, part by part, and then its SHA-256.
    pub async fn snapshot(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (channel, broken) =
            (self.etcd.channel(&self.url)?, |status| failed(&self.url, &grpc::cause(&status)).finally());
        let parts = grpc::stream(&channel, "/etcdserverpb.Maintenance/Snapshot".to_owned(), Empty {}, 6 * DEADLINE)
            .await
            .map_err(broken)?;
        parts.map_err(broken).try_for_each(|SnapshotPart { blob }| std::future::ready(take(&blob))).await
    }

    /// Saves the cluster an election when the leader is about to stop.
    pub async fn hand_over(&self, leader: &Member, successor: &Member) -> Result<()> {
        let url = leader.client_urls.first().unwrap_or(&self.url);
        self.etcd
            .call::<_, Empty>(url, "Maintenance/MoveLeader", MemberId { id: successor.id }, DEADLINE)
            .await
            .map(drop)
    }

    pub async fn add_learner(&self, peer_urls: &[String]) -> Result<()> {
        self.change("MemberAdd", AddRequest { peer_urls: peer_urls.to_vec(), is_learner: true }).await
    }

    /// etcd refuses until the learner has caught up.
    pub async fn promote(&self, member: &Member) -> Result<()> {
        self.change("MemberPromote", MemberId { id: member.id }).await
    }

    pub async fn remove(&self, member: &Member) -> Result<()> {
        // The member that leaves stops as it applies the change, and may never reply.
        let is_up = async |other: &Member| match self.etcd.health(other).await.is_up() {
            true => Ok(other.client_urls[0].clone()),
            false => Err(()),
        };
        let others: Vec<_> = self
            .members
            .iter()
            .filter(|other| other.id != member.id && !other.is_learner)
            .map(|other| is_up(other).boxed_local())
            .collect();
        let url = if others.is_empty() { None } else { select_ok(others).await.ok().map(|(url, _)| url) };
        self.etcd
            .call::<_, Empty>(
                url.as_ref().unwrap_or(&self.url),
                "Cluster/MemberRemove",
                MemberId { id: member.id },
                DEADLINE,
            )
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `V` is a healthy voter, `v` a dead one, `L` a healthy learner; the first member leaves.
    fn objection(states: &str) -> String {
        let member = |(id, state)| {
            (
                Member { id, is_learner: state == 'L', ..Member::default() },
                if state == 'v' { Health::Unreachable } else { Health::Healthy },
            )
        };
        let members: Vec<_> = (0..).zip(states.chars()).map(member).collect();
        quorum_objection(&members, &members[0].0).unwrap_or_default()
    }

    #[test]
    fn a_member_may_leave_while_a_majority_is_healthy_before_and_after() {
        for states in ["VV", "VVV", "vVV", "LV", "LVVv", "vVVVv", "VVVv"] {
            assert_eq!(objection(states), "", "{states}");
        }
    }

    #[test]
    fn any_other_removal_is_refused_with_the_count() {
        assert_eq!(objection("VL"), "it is etcd's only voting member");
        assert!(objection("VVv").starts_with("only 1 of the 2 voting members that would remain"));
        assert!(objection("VVVvvL").starts_with("only 2 of the 4 voting members that would remain"));
        assert!(objection("vV").starts_with("only 1 of etcd's 2 voting members"));
        assert!(objection("LVvv").starts_with("only 1 of etcd's 3 voting members"));
    }
}
