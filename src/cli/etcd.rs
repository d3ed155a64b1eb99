//! `etcd`.

use clap::{Arg, ArgMatches, Command};
use serde_json::{Value, json};

use super::flags::Form::Switch;
use super::flags::{Flag, Given};
use super::{Session, table};
use crate::engine::{Context, Event, resolve};
use crate::error::Result;
use crate::host::{Lock, Supervisor};
use crate::phases::etcd_members;

const REMOVE: [Flag; 2] = [
    Flag::new("dry-run", Switch, "Check that the member can be removed, and leave it"),
    Flag::new("force", Switch, "Remove it even though it is healthy; quorum is never given up").short('f'),
];

pub fn command() -> Command {
    let remove = Command::new("remove-member")
        .about("Remove the member of a machine that has died")
        .arg(Arg::new("NAME").help("The member's name, or its id").required(true))
        .args(REMOVE.map(|flag| flag.arg()))
        .after_help("Example:\n  bootstrap etcd remove-member cp1");
    super::group("etcd", "Look after the control planes' own etcd; needs no API server")
        .subcommands([Command::new("members").about("List the members and their health"), remove])
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let Some((verb, matches)) = matches.subcommand() else { return Ok(()) };
    let (given, node) = (Given(matches), resolve::reset::whereabouts(session.sandbox.as_deref(), None).await);
    let (layout, dry_run) = (node.layout.clone(), given.switch("dry-run"));
    let cx = Context::new(node, layout, Supervisor::Absent, dry_run, session.sink()).in_phase("etcd");
    if verb == "remove-member" {
        let _lock = Lock::take(session.sandbox.as_deref(), dry_run)?;
        return etcd_members::remove_named(&cx, given.text("NAME").unwrap_or_default(), given.switch("force")).await;
    }
    let members = etcd_members::list(&cx).await?;
    let row = |member: &Value| {
        let cells = [&member["name"], &member["id"], &member["role"], &member["health"], &member["peerURLs"][0]];
        cells.map(|cell| cell.as_str().filter(|text| !text.is_empty()).unwrap_or("<none>").to_owned()).into()
    };
    let text = table::render(&["NAME", "ID", "ROLE", "HEALTH", "PEER"], members.iter().map(row));
    cx.emit(Event::Answer { text, fields: json!({"members": members}) });
    Ok(())
}
