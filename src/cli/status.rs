//! `status`.

use clap::Command;
use serde_json::json;

use super::{Session, etcd, renew, table};
use crate::engine::resolve::upgrade::Choices;
use crate::engine::resolve::{self, Request};
use crate::engine::{Context, Event};
use crate::error::{Code, Error, Result};
use crate::host::machine;
use crate::phases::status::{self, Status};

pub fn command() -> Command {
    Command::new("status")
        .about("Show how this node is, and how to mend what is wrong; exits 3 if anything is")
        .after_help("Example:\n  bootstrap status -o json")
}

fn screen(status: &Status) -> String {
    let version = status.cluster_version.as_ref().map(|version| format!(" of a {version} cluster")).unwrap_or_default();
    let row = |program: &status::Program| {
        vec![program.name.clone(), program.state.to_owned(), program.version.clone().unwrap_or_default()]
    };
    let mut parts = vec![
        format!("{}: {}{version}", status.node, status.role.replace('-', " ")),
        table::render(&["COMPONENT", "STATE", "VERSION"], status.components.iter().map(row)),
    ];
    parts.extend(
        status.etcd.iter().filter(|etcd| !etcd.members.is_empty()).map(|own| etcd::members_table(&own.members)),
    );
    let soonest = |of_cas: bool| {
        let known = status.certificates.iter().filter(|entry| !entry.missing && entry.ca_name.is_none() == of_cas);
        known
            .min_by_key(|entry| entry.residual_time)
            .map(|entry| format!("{} left ({})", renew::residual(entry.residual_time), entry.name))
    };
    let facts = [
        ("etcd quorum", status.etcd.as_ref().map(|etcd| if etcd.has_quorum { "yes" } else { "no" }.to_owned())),
        ("Certificates", soonest(false)),
        ("CAs", soonest(true)),
        ("Admin binding", status.admin_binding.map(str::to_owned)),
        (
            "Drift",
            Some(status.drift.as_ref().map_or("not known".to_owned(), |all| {
                if all.is_empty() { "none".to_owned() } else { all.len().to_string() }
            })),
        ),
    ];
    parts.push(
        facts
            .iter()
            .filter_map(|(name, fact)| Some(format!("{:15}{}", format!("{name}:"), fact.as_ref()?)))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    let problems = status.problems.iter().map(|problem| format!("! {}\n  fix: {}", problem.message, problem.fix));
    parts.push(if status.problems.is_empty() {
        "Nothing needs attention.".to_owned()
    } else {
        problems.collect::<Vec<_>>().join("\n")
    });
    parts.join("\n\n")
}

pub async fn run(session: &Session) -> Result<()> {
    let request = Request { sandbox: session.sandbox.clone(), ..Request::default() };
    if request.sandbox.is_none() && !machine::is_root() {
        return Err(Error::new(Code::FileAccess, "a node's files can be read only by root")
            .hint("run as root, or use `--sandbox DIR`"));
    }
    let cx = Context::looking_at(resolve::node::spec(&request, false, &drop).await?, std::rc::Rc::new(drop));
    if !["kubelet", "admin"].iter().any(|name| cx.exists(&cx.layout().kubeconfig(name)))
        && !cx.exists(&cx.layout().certificate("ca"))
    {
        return Err(Error::new(Code::NeedsAttention, "this machine is not part of a cluster")
            .hint("set it up with `bootstrap init` or `bootstrap join`"));
    }
    let wanted = async {
        match cx.spec().is_worker() {
            true => resolve::upgrade::spec(&request, &Choices::following(), &drop).await,
            false => resolve::init::spec(&request, &drop).await.map(|(spec, _)| spec),
        }
    };
    let (mut status, wanted) =
        tokio::join!(status::observe(&cx), tokio::time::timeout(std::time::Duration::from_secs(5), wanted));
    status::drift::observe(wanted.unwrap_or_else(|_| Err(Error::pending("the cluster did not answer"))), &mut status)
        .await;
    session.renderer.event(Event::Answer { text: screen(&status), fields: json!(status) });
    match status.problems.len() {
        0 => Ok(()),
        1 => Err(Error::new(Code::NeedsAttention, "1 problem needs attention")),
        count => Err(Error::new(Code::NeedsAttention, format!("{count} problems need attention"))),
    }
}
