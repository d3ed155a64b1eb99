//! `init`.

use std::rc::Rc;

use clap::{ArgMatches, Command};

use super::flags::Form::{List, Pairs, Path, Repeated, Switch, Text};
use super::flags::{Flag, Given};
use super::{Session, phases};
use crate::config::Kind::{Cluster, Init};
use crate::config::{Layout, RunOptions, Spec};
use crate::engine::resolve::{self, Request};
use crate::engine::{Context, Event};
use crate::error::{Code, Error, Result};
use crate::host::Lock;
use crate::phases::rollback;

const FLAGS: &[Flag] = &[
    Flag::new("config", Text("FILE"), "A kubeadm configuration file; flags take precedence over it").also_for("*"),
    Flag::new("dry-run", Switch, "List the changes, with diffs, and make none").sets(Init, "dryRun").also_for("*"),
    Flag::new("apiserver-advertise-address", Text("IP"), "This node's address [default: that of the default route]")
        .sets(Init, "localAPIEndpoint.advertiseAddress")
        .also_for("certs kubeconfig control-plane addon"),
    Flag::new("apiserver-bind-port", Text("PORT"), "The API server's port [default: 6443]")
        .sets(Init, "localAPIEndpoint.bindPort")
        .also_for("kubeconfig control-plane addon"),
    Flag::new("apiserver-cert-extra-sans", List("NAMES"), "More names and addresses for the API server's certificate")
        .sets(Cluster, "apiServer.certSANs")
        .also_for("certs"),
    Flag::new("cert-dir", Path("DIR"), "Where certificates are kept [default: /etc/kubernetes/pki]")
        .sets(Cluster, "certificatesDir")
        .also_for("certs kubeconfig etcd control-plane kubelet-finalize"),
    Flag::new("certificate-key", Text("HEX"), "The key that encrypts the uploaded certificates [default: generated]")
        .sets(Init, "certificateKey")
        .also_for("upload-certs"),
    Flag::new("control-plane-endpoint", Text("HOST[:PORT]"), "A stable address for all control planes")
        .sets(Cluster, "controlPlaneEndpoint")
        .also_for("certs kubeconfig control-plane addon"),
    Flag::new("cri-socket", Text("SOCKET"), "The container runtime's socket [default: detected]")
        .sets(Init, "nodeRegistration.criSocket")
        .also_for("preflight kubelet-start upload-config"),
    Flag::new("feature-gates", Pairs, "kubeadm's feature gates")
        .sets(Cluster, "featureGates")
        .also_for("control-plane addon"),
    Flag::new(
        "force",
        Switch,
        "Undo edits to manifests, kubelet settings and SANs, and accept a CA key or etcd data that has gone",
    )
    .also_for("certs etcd control-plane kubelet-start"),
    Flag::new("hardened", Switch, "Encrypt Secrets, keep an audit log, and hold pods to the baseline standard")
        .also_for("control-plane upload-config upload-certs"),
    Flag::new("ignore-preflight-errors", List("CHECKS"), "Checks whose errors are only warnings, or `all`")
        .sets(Init, "nodeRegistration.ignorePreflightErrors")
        .also_for("preflight"),
    Flag::new("image-repository", Text("REGISTRY"), "Where images come from [default: registry.k8s.io]")
        .sets(Cluster, "imageRepository")
        .also_for("preflight etcd control-plane kubelet-start addon"),
    Flag::new("kubeconfig", Path("FILE"), "Reach the cluster with this kubeconfig [default: admin.conf]")
        .only_for("upload-config upload-certs bootstrap-token addon"),
    Flag::new("kubeconfig-dir", Path("DIR"), "Where kubeconfig files are written [default: /etc/kubernetes]")
        .only_for("kubeconfig"),
    Flag::new("kubernetes-version", Text("VERSION"), "The version to run [default: the installed kubelet's]")
        .sets(Cluster, "kubernetesVersion")
        .also_for("certs kubeconfig control-plane addon"),
    Flag::new("manifests", Repeated("DIR"), "Apply these manifests last, as `apply` does; may be repeated")
        .also_for("manifests"),
    Flag::new("node-name", Text("NAME"), "This node's name [default: the host name]")
        .sets(Init, "nodeRegistration.name")
        .also_for("certs kubeconfig etcd kubelet-start mark-control-plane"),
    Flag::new("patches", Path("DIR"), "A folder of patches, named TARGET[SUFFIX][+strategic|+merge|+json].yaml")
        .sets(Init, "patches.directory")
        .also_for("etcd control-plane kubelet-start addon"),
    Flag::new("pod-network-cidr", Text("SUBNETS"), "The pods' addresses, from which each node gets a range")
        .sets(Cluster, "networking.podSubnet")
        .also_for("control-plane addon"),
    Flag::new("print-manifest", Switch, "Print the add-on's objects and install nothing").only_for("addon"),
    Flag::new("service-cidr", Text("SUBNETS"), "The Services' addresses [default: 10.96.0.0/12]")
        .sets(Cluster, "networking.serviceSubnet")
        .also_for("certs control-plane addon"),
    Flag::new("service-dns-domain", Text("DOMAIN"), "The Services' domain [default: cluster.local]")
        .sets(Cluster, "networking.dnsDomain")
        .also_for("certs addon"),
    Flag::new("skip-certificate-key-print", Switch, "Do not print the certificate key").also_for("upload-certs"),
    Flag::new("skip-phases", List("PHASES"), "Phases to leave out of this run"),
    Flag::new("skip-token-print", Switch, "Do not print the token").also_for("bootstrap-token show-join-command"),
    Flag::new("token", Text("TOKEN"), "The token by which nodes join [default: generated]")
        .sets(Init, "bootstrapTokens.0.token"),
    Flag::new("token-ttl", Text("DURATION"), "How long the token lasts; 0 is for ever [default: 24h]")
        .sets(Init, "bootstrapTokens.0.ttl"),
    Flag::new("upload-certs", Switch, "Store the shared keys, encrypted, for other control planes to fetch")
        .also_for("upload-certs"),
];

pub fn command() -> Command {
    let command = Command::new("init").about("Set up a control plane, or bring this one back to its configuration");
    phases::attach(
        command,
        &crate::phases::init::phases(false),
        FLAGS,
        "bootstrap init --pod-network-cidr 10.244.0.0/16",
        |command| command,
    )
}

/// Those of these flags that other commands take too.
pub fn shared(names: &[&str]) -> Vec<Flag> {
    FLAGS.iter().filter(|flag| names.contains(&flag.name)).copied().collect()
}

pub fn request(session: &Session, given: Given, flags: &[Flag]) -> Result<Request> {
    if session.sandbox.is_some() && given.text("kubeconfig-dir").is_some() {
        return Err(Error::new(
            Code::Usage,
            "--kubeconfig-dir cannot be used with --sandbox, which keeps every file in its own folder",
        ));
    }
    let usual_kubeconfig = Layout::standard(session.sandbox.as_deref()).kubeconfig("admin");
    Ok(Request {
        sandbox: session.sandbox.clone(),

        kubeconfig_dir: given.path("kubeconfig-dir"),
        hardened: given.choice("hardened"),
        manifests: given.list("manifests").into_iter().flatten().map(Into::into).collect(),

        options: RunOptions {
            upload_certs: given.switch("upload-certs"),
            hide_token: given.switch("skip-token-print"),
            hide_certificate_key: given.switch("skip-certificate-key-print"),
            print_manifest: given.switch("print-manifest"),
            force: given.switch("force"),
            kubeconfig: given.path("kubeconfig").filter(|path| *path != usual_kubeconfig),
            ..RunOptions::default()
        },
        ..given.request(given.settings(flags)?)
    })
}

fn next_steps(spec: &Spec) -> String {
    let export = format!("export KUBECONFIG={}", super::text::shell_word(&spec.layout.kubeconfig("admin")));
    match &spec.sandbox {
        Some(sandbox) => format!(
            "The sandbox's API is at {}. To use it, and to stop and remove it:\n\n  {export}\n  bootstrap --sandbox {} reset --force",
            spec.api_url(),
            super::text::shell_word(&sandbox.root)
        ),
        None if spec.running.is_some() => format!("To use the cluster as root:\n\n  {export}"),
        None => format!(
            "Your Kubernetes control-plane has initialized successfully! Pods need a network add-on next.\nTo use the cluster as root:\n\n  {export}"
        ),
    }
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let (only, matches) = phases::chosen(matches);
    let request = Request { only, ..request(session, Given(matches), FLAGS)? };
    let _lock = Lock::take(request.sandbox.as_deref(), Given(matches).switch("dry-run"))?;
    let (mut spec, _ports) = resolve::init::spec(&request, &|text| session.warn(text)).await?;
    let phases = crate::phases::init::phases(spec.running.is_some());
    let selection = request.selection(&spec.init().skip_phases, &phases)?;
    if let Some(recovery) =
        crate::phases::init::recovery(&selection).filter(|_| spec.unconfirmed && !spec.init().dry_run)
    {
        // The warnings and skips of this pass come again in the next.
        let sink = session.sink();
        let changes_only = move |event| {
            if !matches!(event, Event::Warning(_) | Event::Skipped { .. }) {
                sink(event);
            }
        };
        rollback::run(&Context::of(spec, Rc::new(changes_only)), &phases, &recovery).await?;
        (spec, _) = resolve::init::spec(&request, &drop).await?;
        if spec.unconfirmed {
            return Err(resolve::upgrade::unreadable()
                .hint("run the same command again once that server is up, or pass the configuration with --config"));
        }
    }
    let waits = phases.iter().any(|phase| phase.is_in("wait-control-plane") && selection.includes(phase));
    let advice = (request.only.is_none() && waits && !spec.init().dry_run).then(|| next_steps(&spec));
    rollback::run(&Context::of(spec, session.sink()), &phases, &selection).await?;
    advice.inspect(|text| session.renderer.advise(text));
    Ok(())
}
