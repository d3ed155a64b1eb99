//! `certs check-expiration`, `certs renew` and `certs rotate-ca`.

use clap::{ArgMatches, Command};
use serde_json::json;

use super::flags::Form::{Path, Text};
use super::flags::{Flag, Given, TEMPLATES};
use super::{Session, group, init, table};
use crate::config::{GoDuration, Spec};
use crate::engine::resolve::{self, Request};
use crate::engine::{Context, Event};
use crate::error::Result;
use crate::host::Lock;
use crate::phases::renewal::{self, Expiry};
use crate::phases::{credentials, rollback, rotation};
use crate::pki::rotation::Stage;

const KUBECONFIG: Flag =
    Flag::new("kubeconfig", Path("FILE"), "Read the configuration from this cluster, if it answers");
const WITHIN: Flag =
    Flag::new("if-expiring-within", Text("DURATION"), "Renew only what expires within this time, such as 720h");
const VALIDITY: Flag = Flag::new(
    "validity-period",
    Text("DURATION"),
    "How long the CAs last from now [default: caCertificateValidityPeriod]",
);
const TAKEN: [&str; 5] = ["config", "cert-dir", "dry-run", "certificate-key", "force"];

fn with(command: Command, shared: &[&str], own: &[Flag]) -> Command {
    command.args(init::shared(shared).iter().chain(own).map(Flag::arg))
}

pub fn commands() -> [Command; 3] {
    let renew = |name: String, about: String| with(Command::new(name).about(about), &TAKEN[..3], &[KUBECONFIG, WITHIN]);
    let each = credentials::every()
        .into_iter()
        .map(|credential| renew(credential.name(), format!("Renew {}", credential.name())));
    let stage = |stage: Stage, about, shared: &[&str], own| {
        with(Command::new(stage.to_string()).about(about), &[shared, &["dry-run", "force"]].concat(), own)
    };
    [
        with(
            Command::new("check-expiration").about("List when this node's certificates expire"),
            &TAKEN[..2],
            &[&[KUBECONFIG][..], &TEMPLATES].concat(),
        ),
        group("renew", "Renew certificates, and restart what cannot reload them")
            .subcommand(renew("all".to_owned(), "Renew all of this node's certificates, the kubelet's too".to_owned()))
            .subcommands(each)
            .after_help("Example:\n  bootstrap certs renew all --if-expiring-within 720h"),
        Command::new("rotate-ca")
            .about("Replace the CAs in three stages, each run on every node; without one, say what to run next")
            .subcommands([
                stage(
                    Stage::Trust,
                    "First: make new CAs, and trust them beside the old",
                    &["certificate-key"],
                    &[VALIDITY],
                ),
                stage(Stage::Sign, "Second: sign with the new CAs, and reissue every certificate", &[], &[]),
                stage(Stage::Drop, "Third: stop trusting the old CAs", &[], &[]),
                stage(Stage::Extend, "Instead: keep the CAs' keys, and make them valid for longer", &[], &[VALIDITY]),
            ])
            .after_help("Example:\n  bootstrap certs rotate-ca trust"),
    ]
}

/// In kubeadm's units.
pub fn residual(seconds: i64) -> String {
    let units = [(365 * 24 * 3600, "y"), (24 * 3600, "d"), (3600, "h"), (60, "m"), (1, "s")];
    units
        .iter()
        .find(|(unit, _)| seconds >= *unit)
        .map_or("<invalid>".to_owned(), |(unit, name)| format!("{}{name}", seconds / unit))
}

fn expiry_table(headings: &[&str], entries: &[Expiry]) -> String {
    let row = |entry: &Expiry| {
        let Some(end) = entry.expiration_date else {
            let state = if entry.error.is_some() { "UNUSABLE" } else { "MISSING" };
            return [format!("!{state}! {}", entry.name)]
                .into_iter()
                .chain(std::iter::repeat(String::new()))
                .take(headings.len())
                .collect();
        };
        let cells =
            [entry.name.clone(), end.strftime("%b %d, %Y %H:%M UTC").to_string(), residual(entry.residual_time)];
        cells
            .into_iter()
            .chain(entry.ca_name.clone())
            .chain([if entry.externally_managed { "yes" } else { "no" }.to_owned()])
            .collect()
    };
    table::render(headings, entries.iter().map(row))
}

fn request(session: &Session, given: Given) -> Result<Request> {
    init::request(session, given, &init::shared(&TAKEN))
}

async fn node(session: &Session, given: Given<'_>, asks_cluster: bool) -> Result<Spec> {
    resolve::node::spec(&request(session, given)?, asks_cluster, &|text| session.warn(text)).await
}

pub async fn check_expiration(session: &Session, matches: &ArgMatches) -> Result<()> {
    let (leaves, cas) =
        renewal::expiries(&Context::looking_at(node(session, Given(matches), false).await?, session.sink()));
    leaves.iter().chain(&cas).filter_map(|entry| entry.error.clone()).for_each(|text| session.warn(text));
    let text = format!(
        "{}\n\n{}",
        expiry_table(
            &["CERTIFICATE", "EXPIRES", "RESIDUAL TIME", "CERTIFICATE AUTHORITY", "EXTERNALLY MANAGED"],
            &leaves
        ),
        expiry_table(&["CERTIFICATE AUTHORITY", "EXPIRES", "RESIDUAL TIME", "EXTERNALLY MANAGED"], &cas)
    );
    let (version, kind) = ("output.kubeadm.k8s.io/v1alpha3", "CertificateExpirationInfo");
    let object = json!({"apiVersion": version, "kind": kind, "certificates": leaves, "certificateAuthorities": cas});
    session.renderer.event(Event::Object { text, object });
    Ok(())
}

pub async fn renew(session: &Session, matches: &ArgMatches) -> Result<()> {
    let Some((name, matches)) = matches.subcommand() else { return Ok(()) };
    let given = Given(matches);
    let within = given.parsed::<GoDuration>(WITHIN.name)?.map(|period| period.0);
    let _lock = Lock::take(session.sandbox.as_deref(), given.switch("dry-run"))?;
    let cx = Context::of(node(session, given, true).await?, session.sink()).in_phase("renew");
    renewal::renew(&cx, Some(name).filter(|name| *name != "all"), within).await
}

pub async fn rotate(session: &Session, matches: &ArgMatches) -> Result<()> {
    let answer = |text: String| session.renderer.event(Event::Answer { fields: json!({"next": text}), text });
    let Some((stage, given)) =
        matches.subcommand().and_then(|(name, matches)| Some((Stage::named(name)?, Given(matches))))
    else {
        let cx = Context::looking_at(node(session, Given(matches), false).await?, session.sink());
        return rotation::outlook(&cx).await.map(answer);
    };
    let _lock = Lock::take(session.sandbox.as_deref(), given.switch("dry-run"))?;
    let mut cx = Context::of(node(session, given, true).await?, session.sink()).in_phase("rotate-ca");
    let validity = given.parsed::<GoDuration>(VALIDITY.name)?.map(|period| period.0);
    rotation::prepare(&cx, stage, validity).await?;
    if !cx.spec().is_worker() {
        // A manifest is rendered, which takes the cluster's whole configuration.
        let request = Request { only: Some("control-plane".to_owned()), ..request(session, given)? };
        let (spec, _) = resolve::init::spec(&request, &drop).await?;
        if spec.unconfirmed {
            return Err(resolve::upgrade::unreadable());
        }
        cx = Context::of(spec, session.sink()).in_phase("rotate-ca");
    }
    let next = rotation::run(&cx, stage, validity).await?;
    rollback::confirm(&cx).await.map(|()| answer(next))
}
