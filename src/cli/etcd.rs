//! `etcd`.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, value_parser};
use serde_json::{Value, json};

use super::flags::Form::Switch;
use super::flags::{Flag, Given};
use super::{Session, ask, init, table};
use crate::engine::{Context, Event, resolve};
use crate::error::{Code, Error, Result};
use crate::host::{Lock, Supervisor};
use crate::phases::restore::Restore;
use crate::phases::{etcd_members, snapshot};

const DRY_RUN: Flag = Flag::new("dry-run", Switch, "Check that it can be done, and change nothing");
const REMOVE: [Flag; 2] =
    [DRY_RUN, Flag::new("force", Switch, "Remove it even though it is healthy; quorum is never given up").short('f')];
const RESTORE: [Flag; 3] = [
    DRY_RUN,
    Flag::new("force", Switch, "Do not ask").short('f'),
    Flag::new("allow-other-cluster", Switch, "Accept a snapshot that does not hold this cluster's CA"),
];

pub fn command() -> Command {
    let file = Arg::new("FILE").required(true).value_parser(value_parser!(PathBuf));
    let remove = Command::new("remove-member")
        .about("Remove the member of a machine that has died")
        .arg(Arg::new("NAME").help("The member's name, or its id").required(true))
        .args(REMOVE.map(|flag| flag.arg()))
        .after_help("Example:\n  bootstrap etcd remove-member cp1");
    let snapshot = Command::new("snapshot")
        .about("Save the cluster's data to a file")
        .args([file.clone().help("Where to save it; only an earlier snapshot is replaced"), DRY_RUN.arg()])
        .after_help("Example:\n  bootstrap etcd snapshot /var/backups/etcd.db");
    let restore = Command::new("restore")
        .about("Take the cluster back to a snapshot, with this node as etcd's only member")
        .arg(file.help("A snapshot, by this program or by etcdctl"))
        .args(RESTORE.map(|flag| flag.arg()))
        .after_help("Example:\n  bootstrap etcd restore /var/backups/etcd.db");
    super::group("etcd", "Look after the control planes' own etcd; needs no API server").subcommands([
        Command::new("members").about("List the members and their health"),
        remove,
        snapshot,
        restore,
    ])
}

pub fn members_table(members: &[Value]) -> String {
    let row = |member: &Value| {
        let cells = [&member["name"], &member["id"], &member["role"], &member["health"], &member["peerURLs"][0]];
        cells.map(|cell| cell.as_str().filter(|text| !text.is_empty()).unwrap_or("<none>").to_owned()).into()
    };
    table::render(&["NAME", "ID", "ROLE", "HEALTH", "PEER"], members.iter().map(row))
}

async fn restore(session: &Session, given: Given<'_>, file: &std::path::Path) -> Result<()> {
    if session.sandbox.is_some() {
        return Err(Error::new(Code::Usage, "a restore uses the tools in etcd's image, which a sandbox does not have"));
    }
    let _lock = Lock::take(None, given.switch("dry-run"))?;
    let spec = resolve::node::spec(&init::request(session, given, &init::shared(&["dry-run"]))?, false, &drop).await?;
    let cx = Context::of(spec, session.sink()).in_phase("etcd");
    let restore = Restore::check(&cx, file, given.switch("allow-other-cluster")).await?;
    if !given.switch("force") && !given.switch("dry-run") {
        let question = format!("Take the whole cluster back to {}, and undo every change since?", file.display());
        ask::confirm(question, "nothing was restored", "--force").await?;
    }
    restore.run(&cx).await?;
    if !given.switch("dry-run") {
        session.renderer.advise(
            "The cluster is as it was in the snapshot, and this node is etcd's only member. For each other control plane:\n\
             `bootstrap reset` there, `kubectl delete node`, and `bootstrap join`. `bootstrap init --upload-certs` prints that command.",
        );
    }
    Ok(())
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let Some((verb, matches)) = matches.subcommand() else { return Ok(()) };
    let (given, file) =
        (Given(matches), matches.try_get_one::<PathBuf>("FILE").ok().flatten().cloned().unwrap_or_default());
    if verb == "restore" {
        return restore(session, given, &file).await;
    }
    let node = resolve::reset::whereabouts(session.sandbox.as_deref(), None).await;
    let (layout, dry_run) = (node.layout.clone(), given.switch("dry-run"));
    let cx = Context::new(node, layout, Supervisor::Absent, dry_run, session.sink()).in_phase("etcd");
    match verb {
        "snapshot" => {
            snapshot::save(&cx, &std::path::absolute(&file).map_err(|error| Error::file("find", &file, &error))?).await
        }
        "remove-member" => {
            let _lock = Lock::take(session.sandbox.as_deref(), dry_run)?;
            etcd_members::remove_named(&cx, given.text("NAME").unwrap_or_default(), given.switch("force")).await
        }
        _ => {
            let members = etcd_members::list(&cx, &cx.spec().kubeconfig).await?;
            cx.emit(Event::Answer { text: members_table(&members), fields: json!({"members": members}) });
            Ok(())
        }
    }
}
