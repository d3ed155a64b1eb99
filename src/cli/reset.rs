//! `reset`.

use clap::{ArgMatches, Command};

use super::flags::Form::{List, Path, Switch, Text};
use super::flags::{Flag, Given};
use super::{Session, phases};
use crate::config::Kind::Reset;
use crate::config::RunOptions;
use crate::engine::resolve::{self, Request};
use crate::engine::{self, Context};
use crate::error::Result;
use crate::host::{Lock, Processes, Runtime, Supervisor};

const FLAGS: &[Flag] = &[
    Flag::new("config", Text("FILE"), "A file with a ResetConfiguration; flags take precedence over it").also_for("*"),
    Flag::new("dry-run", Switch, "List what would be stopped and deleted, and do neither")
        .sets(Reset, "dryRun")
        .also_for("*"),
    Flag::new("force", Switch, "Do not ask first").short('f').sets(Reset, "force").also_for("preflight"),
    Flag::new(
        "abandon-etcd-member",
        Switch,
        "Go on even if this node cannot be taken out of etcd, whose other members may lose their quorum",
    )
    .also_for("remove-etcd-member"),
    Flag::new("cert-dir", Path("DIR"), "The folder of certificates to empty [default: /etc/kubernetes/pki]")
        .sets(Reset, "certificatesDir")
        .also_for("cleanup-node"),
    Flag::new("cleanup-tmp-dir", Switch, "Empty /etc/kubernetes/tmp too")
        .sets(Reset, "cleanupTmpDir")
        .also_for("cleanup-node"),
    Flag::new("cri-socket", Text("SOCKET"), "The container runtime's socket [default: the node's]")
        .sets(Reset, "criSocket")
        .also_for("*"),
    Flag::new("ignore-preflight-errors", List("CHECKS"), "Checks whose errors are only warnings, or `all`")
        .sets(Reset, "ignorePreflightErrors")
        .also_for("preflight"),
    Flag::new(
        "kubeconfig",
        Path("FILE"),
        "How to ask the cluster where etcd's other members are [default: admin.conf]",
    )
    .also_for("remove-etcd-member"),
    Flag::new("skip-phases", List("PHASES"), "Phases to leave out of this run"),
];

pub fn command() -> Command {
    let command = Command::new("reset").about("Undo `init` or `join` on this machine, or stop and remove a sandbox");
    phases::attach(command, &crate::phases::reset::phases(), FLAGS, "bootstrap reset --force", |command| command)
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let (only, matches) = phases::chosen(matches);
    let given = Given(matches);
    let options = RunOptions { kubeconfig: given.path("kubeconfig"), ..RunOptions::default() };
    let request = Request { sandbox: session.sandbox.clone(), only, options, ..given.request(given.settings(FLAGS)?) };
    let _lock = Lock::take(session.sandbox.as_deref(), given.switch("dry-run"))?;
    let spec = resolve::reset::spec(&request, given.switch("abandon-etcd-member"), &|text| session.warn(text)).await?;
    let (phases, supervisor, question) = match &session.sandbox {
        Some(root) => (
            crate::phases::reset::sandbox_phases(),
            Supervisor::Sandbox(Processes::new(root)),
            format!("Stop the sandbox in {} and delete its cluster?", root.display()),
        ),
        None => (
            crate::phases::reset::phases(),
            Supervisor::Kubelet(Runtime::new(&spec.node.cri_socket.clone().unwrap_or_default())),
            format!("Stop every pod on {} and delete its keys and any etcd data?", spec.node.node_name),
        ),
    };
    let (selection, dry_run) = (request.selection(&spec.config.skip_phases, &phases)?, spec.config.dry_run);
    if !dry_run && !spec.config.force && selection.includes(&phases[0]) {
        super::ask::confirm(question, "nothing was reset", "--force").await?;
    }
    let layout = spec.node.layout.clone();
    engine::run(&Context::new(spec, layout, supervisor, dry_run, session.sink()), &phases, &selection).await
}
