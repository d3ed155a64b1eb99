//! `upgrade`.

use clap::{Arg, ArgMatches, Command};
use serde_json::json;

use super::flags::Form::{List, Path, Switch, Text};
use super::flags::{Flag, Given, TEMPLATES};
use super::{Session, ask, group, init, phases, table};
use crate::config::skew::Allowances;
use crate::config::{Kind, Spec, UpgradeApply, UpgradeConfig, Version, yaml};
use crate::engine::resolve::upgrade::Choices;
use crate::engine::resolve::{self, Request};
use crate::engine::{Context, Event, Selection};
use crate::error::{Code, Error, Result};
use crate::host::{Lock, machine};
use crate::phases::rollback;
use crate::phases::upgrade::{self, plan};

const VERSION: &str = "VERSION";
const EXPERIMENTAL: &str = "allow-experimental-upgrades";
const CANDIDATES: &str = "allow-release-candidate-upgrades";

/// Each flag, with the commands that take it.
const FLAGS: [(Flag, &str); 14] = [
    (
        Flag::new("config", Text("FILE"), "A file with an UpgradeConfiguration; flags take precedence over it")
            .also_for("*"),
        "plan diff apply node",
    ),
    (
        Flag::new("kubeconfig", Path("FILE"), "Reach the cluster with this kubeconfig [default: the node's own]")
            .also_for("*"),
        "plan diff apply node",
    ),
    (Flag::new("dry-run", Switch, "List the changes, with diffs, and make none").also_for("*"), "apply node"),
    (Flag::new(EXPERIMENTAL, Switch, "Allow an alpha, beta or release candidate").also_for("*"), "plan apply"),
    (Flag::new(CANDIDATES, Switch, "Allow a release candidate").also_for("*"), "plan apply"),
    (
        Flag::new("certificate-renewal", Switch, "Renew the certificates too [default: true]")
            .also_for("control-plane"),
        "apply node",
    ),
    (
        Flag::new("context-lines", Text("COUNT"), "The unchanged lines around each change [default: 3]").short('c'),
        "diff",
    ),
    (
        Flag::new("etcd-upgrade", Switch, "Upgrade etcd too [default: true]").also_for("control-plane"),
        "plan apply node",
    ),
    (
        Flag::new("force", Switch, "Do not ask, undo edits to files, and pass over doubts about versions")
            .short('f')
            .also_for("*"),
        "apply node",
    ),
    (
        Flag::new("ignore-preflight-errors", List("CHECKS"), "Checks whose errors are only warnings, or `all`")
            .also_for("preflight"),
        "plan apply node",
    ),
    (
        Flag::new("patches", Path("DIR"), "A folder of patches [default: the one that the node was last given]")
            .also_for("control-plane kubelet-config addon"),
        "diff apply node",
    ),
    (Flag::new("print-config", Switch, "Print the ClusterConfiguration that is used"), "plan apply"),
    (Flag::new("skip-phases", List("PHASES"), "Phases to leave out of this run"), "apply node"),
    (Flag::new("yes", Switch, "Do not ask").short('y').also_for("preflight"), "apply"),
];

fn flags(verb: &str) -> Vec<Flag> {
    FLAGS.iter().filter(|(_, verbs)| verbs.split(' ').any(|other| other == verb)).map(|(flag, _)| *flag).collect()
}

pub fn command() -> Command {
    let with_version =
        |command: Command| command.arg(Arg::new(VERSION).help("The Kubernetes version, such as v1.34.3"));
    let plain = |verb, about| with_version(Command::new(verb).about(about).args(flags(verb).iter().map(Flag::arg)));
    let apply = Command::new("apply").about("Take the cluster to another version, beginning with this control plane");
    let node = Command::new("node").about("Bring this node up to the cluster's version and configuration");
    group("upgrade", "Upgrade a cluster, node by node").subcommands([
        plain("plan", "Check that the cluster can be upgraded, and show what would move")
            .args(TEMPLATES.map(|flag| flag.arg()))
            .after_help("Example:\n  bootstrap upgrade plan v1.34.3"),
        plain("diff", "Show how this node's manifests would change")
            .after_help("Example:\n  bootstrap upgrade diff v1.34.3"),
        phases::attach(
            apply,
            &upgrade::phases(false),
            &flags("apply"),
            "bootstrap upgrade apply v1.34.3 --yes",
            with_version,
        ),
        phases::attach(node, &upgrade::phases(true), &flags("node"), "bootstrap upgrade node", |command| command),
    ])
}

/// The file's part for one command, with the flags laid over it.
fn settings(verb: &str, file: &UpgradeConfig, given: Given) -> UpgradeApply {
    let own = file.part_for(verb);
    let switch = |name, configured: Option<bool>| given.choice(name).or(configured);
    UpgradeApply {
        version: given.text(VERSION).map_or(own.version, str::to_owned),
        allows_experimental: switch(EXPERIMENTAL, own.allows_experimental),
        allows_candidates: switch(CANDIDATES, own.allows_candidates),
        renews_certificates: switch("certificate-renewal", own.renews_certificates),
        dry_run: switch("dry-run", own.dry_run),
        upgrades_etcd: switch("etcd-upgrade", own.upgrades_etcd),
        force: switch("force", own.force),
        prints_config: switch("print-config", own.prints_config),
        ignored_checks: [own.ignored_checks, given.list("ignore-preflight-errors").unwrap_or_default()].concat(),
        ..own
    }
}

fn read_file(session: &Session, request: &Request) -> Result<UpgradeConfig> {
    let Some(documents) = request.file_documents()? else { return Ok(UpgradeConfig::default()) };
    if documents.has(Kind::Cluster) {
        session.warn(
            "--config: an upgrade goes by the configuration that the cluster stores; `init --config` changes that"
                .to_owned(),
        );
    }
    let (config, warnings) = documents.upgrade()?;
    warnings.into_iter().for_each(|text| session.warn(text));
    Ok(config)
}

async fn show_plan(cx: &Context) -> Result<()> {
    let (moves, version) = (plan::moves(cx).await?, &cx.spec().version);
    let is_due = moves.iter().any(|entry| entry.name != "kubelet" && entry.current_version != entry.new_version);
    let row = |entry: &plan::Move| {
        vec![entry.name.to_owned(), entry.node_name.clone(), entry.current_version.clone(), entry.new_version.clone()]
    };
    let advice = match is_due {
        true => format!(
            "To upgrade, run `bootstrap upgrade apply {version}` here and `bootstrap upgrade node` on every other node.\nThen install that version's kubelet on each."
        ),
        false => {
            format!("The control plane is at {version}. Releases are not looked up: name a version to plan for it.")
        }
    };
    let text =
        format!("{}\n\n{advice}", table::render(&["COMPONENT", "NODE", "CURRENT", "TARGET"], moves.iter().map(row)));
    let format = |kind: Kind| {
        let (group, version) = kind.api_version().split_once('/').unwrap_or_default();
        json!({"group": group, "currentVersion": version, "preferredVersion": version, "manualUpgradeRequired": false})
    };
    let upgrades = Vec::from_iter(is_due.then(|| json!({"description": version, "components": moves})));
    let object = json!({
        "apiVersion": "output.kubeadm.k8s.io/v1alpha3",
        "kind": "UpgradePlan",
        "availableUpgrades": upgrades,
        "configVersions": ([Kind::KubeProxy, Kind::Kubelet].map(format)),
    });
    cx.emit(Event::Object { text, object });
    Ok(())
}

fn show_diff(cx: &Context, given: Given, configured: Option<u16>) -> Result<()> {
    let lines = given.text("context-lines").map(str::parse).transpose();
    let lines = lines.map_err(|_| Error::new(Code::Usage, "--context-lines: it is not a number"))?;
    let diffs = plan::diffs(cx, lines.or(configured).unwrap_or(3).into())?;
    let text: String = diffs.iter().map(|(path, diff)| format!("--- {path}\n+++ new manifest\n{diff}")).collect();
    let fields =
        json!({"manifests": diffs.iter().map(|(path, diff)| json!({"path": path, "diff": diff})).collect::<Vec<_>>()});
    cx.emit(Event::Answer { text: text.trim_end().to_owned(), fields });
    Ok(())
}

fn next_steps(spec: &Spec) -> String {
    let others = match spec.upgrade.as_ref().filter(|upgrade| !upgrade.follows_cluster) {
        Some(_) => "\nRun `bootstrap upgrade node` on each other node, the control planes first.",
        None => "",
    };
    let kubelet = spec.machine.kubelet_version.as_ref().filter(|own| **own < spec.version);
    let kubelet = kubelet.map(|own| {
        format!("\nIts kubelet is {own}: once the control planes are done, drain it and install the new one.")
    });
    format!("This node is set up for {}.{}{others}", spec.version, kubelet.unwrap_or_default())
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let Some((verb, matches)) = matches.subcommand() else { return Ok(()) };
    let (only, matches) = phases::chosen(matches);
    let (given, usage) = (Given(matches), |why: &str| Error::new(Code::Usage, why));
    if session.sandbox.is_some() {
        return Err(usage("a sandbox runs the programs on PATH, and cannot be upgraded").hint("make a new one"));
    }
    let mut request = Request { only, ..init::request(session, given, &[])? };
    let file = read_file(session, &request)?;
    let (settings, only_looks) = (settings(verb, &file, given), ["plan", "diff"].contains(&verb));
    let version = Some(settings.version.trim())
        .filter(|text| !text.is_empty())
        .map(str::parse::<Version>)
        .transpose()
        .map_err(|why| usage(&why))?;
    if version.is_none() && verb == "apply" && request.only.is_none() {
        return Err(
            usage("the version to upgrade to is missing").hint("for example, `bootstrap upgrade apply v1.34.3`")
        );
    }
    let is_on = |switch: Option<bool>| switch == Some(true);
    request.options.force = is_on(settings.force);
    let mut choices = Choices {
        version,
        follows_cluster: verb == "node",
        allowed: Allowances {
            experimental: is_on(settings.allows_experimental),
            candidates: is_on(settings.allows_candidates),
            force: is_on(settings.force),
        },
        renews_certificates: is_on(settings.renews_certificates),
        upgrades_etcd: is_on(settings.upgrades_etcd),
        dry_run: is_on(settings.dry_run),
        patches: given.text("patches").map(str::to_owned).or(settings.patches.map(|folder| folder.directory)),
        ignored_checks: settings.ignored_checks,
        pulling: request.file.is_some().then_some((settings.pull_policy, settings.pull_serially)),
        timeouts: file.timeouts,
    };
    let phases = upgrade::phases(choices.follows_cluster);
    let (selection, warn) = (request.selection(&settings.skip_phases, &phases)?, |text| session.warn(text));
    let _lock = Lock::take(None, choices.dry_run || only_looks)?;
    let mut spec = resolve::upgrade::spec(&request, &choices, &warn).await?;
    if spec.unconfirmed && !choices.dry_run && !only_looks {
        rollback::run(&Context::of(spec, session.sink()), &upgrade::recovery(), &Selection::AllBut(Vec::new())).await?;
        spec = resolve::upgrade::spec(&request, &choices, &drop).await?;
    }
    if spec.unconfirmed {
        return Err(resolve::upgrade::unreadable());
    }
    if only_looks
        && choices.version.is_none()
        && let Some(newer) = machine::kubelet_version().await.filter(|own| *own > spec.version)
    {
        choices.version = Some(newer);
        spec = resolve::upgrade::spec(&request, &choices, &drop).await?;
    }
    if is_on(settings.prints_config) {
        session
            .renderer
            .event(Event::Output(crate::engine::masked(&yaml::write(&Kind::Cluster.document(spec.cluster())))));
    }
    match verb {
        "plan" => return show_plan(&Context::looking_at(spec, session.sink()).in_phase(verb)).await,
        "diff" => return show_diff(&Context::looking_at(spec, session.sink()), given, file.diff.context_lines),
        _ => {}
    }
    let is_agreed = choices.follows_cluster || choices.dry_run || request.options.force || given.switch("yes");
    if let Some(upgrade) = spec.upgrade.as_ref().filter(|_| !is_agreed && selection.includes(&phases[0])) {
        ask::confirm(
            format!("Upgrade the cluster from {} to {}?", upgrade.from, spec.version),
            "nothing was upgraded",
            "--yes",
        )
        .await?;
    }
    let advice = (request.only.is_none() && !choices.dry_run).then(|| next_steps(&spec));
    rollback::run(&Context::of(spec, session.sink()), &phases, &selection).await?;
    advice.inspect(|text| session.renderer.advise(text));
    Ok(())
}
