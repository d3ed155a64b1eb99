//! `join`.

use clap::{Arg, ArgMatches, Command};

use super::flags::Form::{List, Path, Switch, Text};
use super::flags::{Flag, Given};
use super::{Session, phases};
use crate::config::Kind::Join;
use crate::config::RunOptions;
use crate::engine::Context;
use crate::engine::resolve::{self, Request, Setting};
use crate::error::{Code, Error, Result};
use crate::host::Lock;
use crate::phases::rollback;

const ENDPOINT: &str = "ENDPOINT";
const DISCOVERY_TOKEN: &str = "discovery.bootstrapToken.token";
const TLS_TOKEN: &str = "discovery.tlsBootstrapToken";

// Every phase first finds the cluster, and so takes the flags that say how.
const FLAGS: &[Flag] = &[
    Flag::new("config", Text("FILE"), "A file with a JoinConfiguration; flags take precedence over it").also_for("*"),
    Flag::new("dry-run", Switch, "List the changes, with diffs, and make none").sets(Join, "dryRun").also_for("*"),
    Flag::new("token", Text("TOKEN"), "The token both for finding the cluster and for the kubelet's first request")
        .also_for("*"),
    Flag::new("discovery-token", Text("TOKEN"), "The token that shows the cluster to be genuine")
        .sets(Join, DISCOVERY_TOKEN)
        .also_for("*"),
    Flag::new("tls-bootstrap-token", Text("TOKEN"), "The token with which the kubelet asks for its certificate")
        .sets(Join, TLS_TOKEN)
        .also_for("*"),
    Flag::new("discovery-token-ca-cert-hash", List("sha256:HEX"), "The hash of the public key of the cluster's CA")
        .sets(Join, "discovery.bootstrapToken.caCertHashes")
        .also_for("*"),
    Flag::new(
        "discovery-token-unsafe-skip-ca-verification",
        Switch,
        "Join without that hash, trusting anyone who knows the token",
    )
    .sets(Join, "discovery.bootstrapToken.unsafeSkipCAVerification")
    .also_for("*"),
    Flag::new(
        "discovery-file",
        Text("FILE|URL"),
        "A kubeconfig that names the cluster and its CA, in place of a token",
    )
    .sets(Join, "discovery.file.kubeConfigPath")
    .also_for("*"),
    Flag::new("control-plane", Switch, "Join as a control plane").also_for("*"),
    Flag::new("certificate-key", Text("HEX"), "The key of the uploaded certificates")
        .sets(Join, "controlPlane.certificateKey")
        .also_for("preflight control-plane-prepare"),
    Flag::new(
        "apiserver-advertise-address",
        Text("IP"),
        "A control plane's address [default: that of the default route]",
    )
    .sets(Join, "controlPlane.localAPIEndpoint.advertiseAddress")
    .also_for("*"),
    Flag::new("apiserver-bind-port", Text("PORT"), "A control plane's port [default: 6443]")
        .sets(Join, "controlPlane.localAPIEndpoint.bindPort")
        .also_for("*"),
    Flag::new("cri-socket", Text("SOCKET"), "The container runtime's socket [default: detected]")
        .sets(Join, "nodeRegistration.criSocket")
        .also_for("*"),
    Flag::new("node-name", Text("NAME"), "This node's name [default: the host name]")
        .sets(Join, "nodeRegistration.name")
        .also_for("*"),
    Flag::new("patches", Path("DIR"), "A folder of patches, named TARGET[SUFFIX][+strategic|+merge|+json].yaml")
        .sets(Join, "patches.directory")
        .also_for("control-plane-prepare kubelet-start etcd-join control-plane-join"),
    Flag::new("ignore-preflight-errors", List("CHECKS"), "Checks whose errors are only warnings, or `all`")
        .sets(Join, "nodeRegistration.ignorePreflightErrors")
        .also_for("preflight"),
    Flag::new("force", Switch, "Undo edits to manifests, kubelet settings and SANs")
        .also_for("control-plane-prepare kubelet-start etcd-join"),
    Flag::new("skip-phases", List("PHASES"), "Phases to leave out of this run"),
];

pub fn command() -> Command {
    let command = Command::new("join").about("Add this machine to a cluster, as a worker or a control plane");
    let example =
        "bootstrap join 192.0.2.10:6443 --token abcdef.0123456789abcdef --discovery-token-ca-cert-hash sha256:...";
    let with_endpoint =
        |command: Command| command.arg(Arg::new(ENDPOINT).help("HOST:PORT of the cluster's API, for a join by token"));
    phases::attach(command, &crate::phases::join::phases(), FLAGS, example, with_endpoint)
}

fn settings(given: Given) -> Result<Vec<Setting>> {
    let setting = |path, name: &str, flag: &str| {
        given.text(name).map(|text| Setting { kind: Join, path, value: text.into(), flag: flag.to_owned() })
    };
    let by_file = given.text("discovery-file").is_some_and(|file| !file.is_empty());
    let shared = [
        setting("discovery.bootstrapToken.apiServerEndpoint", ENDPOINT, "the endpoint").filter(|_| !by_file),
        setting(if by_file { TLS_TOKEN } else { DISCOVERY_TOKEN }, "token", "--token"),
        setting(TLS_TOKEN, "token", "--token").filter(|_| !by_file && given.text("discovery-token").is_some()),
    ];
    Ok(shared.into_iter().flatten().chain(given.settings(FLAGS)?).collect())
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let (only, matches) = phases::chosen(matches);
    let (given, phases) = (Given(matches), crate::phases::join::phases());
    if session.sandbox.is_some() {
        return Err(Error::new(Code::Usage, "a sandbox has no node, so it cannot join a cluster"));
    }
    let options = RunOptions { force: given.switch("force"), ..RunOptions::default() };
    let mut request = Request { only, options, ..given.request(settings(given)?) };
    // kubeadm has two names for this phase, and whoever skips one means both.
    let both_names = |skipped: &mut Vec<String>| {
        if skipped.iter().any(|name| ["etcd-join", "control-plane-join/etcd"].contains(&name.as_str())) {
            skipped.extend(["etcd-join".to_owned(), "control-plane-join/etcd".to_owned()]);
        }
    };
    request.skipped_phases.iter_mut().for_each(both_names);
    request.selection(&[], &phases)?;

    let _lock = Lock::take(None, given.switch("dry-run"))?;
    let (spec, mut skipped) =
        resolve::join::spec(&request, given.switch("control-plane"), &|text| session.warn(text)).await?;
    both_names(&mut skipped);
    let (selection, dry_run) = (request.selection(&skipped, &phases)?, spec.init().dry_run);
    let role = if spec.is_worker() { "a worker" } else { "a control plane" };
    let advice =
        format!("This node has joined the cluster, as {role}. `kubectl get node {}` shows it.", spec.registered_name());
    rollback::run(&Context::of(spec, session.sink()), &phases, &selection).await?;
    if !dry_run && phases.iter().any(|phase| phase.name == "kubelet-wait-bootstrap" && selection.includes(phase)) {
        session.renderer.advise(&advice);
    }
    Ok(())
}
