//! `apply`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::Session;
use super::flags::Form::{List, Path, Repeated, Switch, Text};
use super::flags::{Flag, Given};
use crate::cluster::apply::Options;
use crate::config::GoDuration;
use crate::engine::resolve;
use crate::error::{Code, Error, Result};
use crate::host::manifests;

/// A server that has not answered once by then is taken to be down, and not restarting.
const FIRST_CONTACT: Duration = Duration::from_secs(3);

const FLAGS: [Flag; 9] = [
    Flag::new("kubeconfig", Path("FILE"), "The cluster and user [default: $KUBECONFIG, ~/.kube/config or admin.conf]"),
    Flag::new("namespace", Text("NAME"), "The namespace of the objects [default: their own, or the context's]")
        .short('n'),
    Flag::new("as", Text("USER"), "Act as this user"),
    Flag::new("as-group", Repeated("GROUP"), "Act as a member of this group; may be repeated").requires("as"),
    Flag::new("dry-run", Switch, "List the changes, with diffs, and make none"),
    Flag::new("wait", Switch, "Return once every object is ready, or one has failed"),
    Flag::new("timeout", Text("DURATION"), "How long each wait may last [default: 5m]"),
    Flag::new("force", Switch, "Delete and create an object whose immutable fields changed"),
    Flag::new(
        "custom-stage-kinds",
        List("GROUP/KIND"),
        "Kinds that are written before the rest is checked [default: rbac.authorization.k8s.io/Role]",
    ),
];

pub fn command() -> Command {
    let files = Arg::new("filename").long("filename").short('f').value_name("PATH").required(true).num_args(1..);
    let files = files.action(ArgAction::Append).value_parser(value_parser!(PathBuf));

    Command::new("apply")
        .about("Make a cluster hold the objects of some manifests")
        .arg(files.help("Files and folders of YAML or JSON; - is the standard input"))
        .args(FLAGS.iter().map(Flag::arg))
        .after_help("Example:\n  bootstrap apply -f network.yaml addons/ --wait")
}

fn options(given: Given, home: Option<String>) -> Result<Options> {
    let (usual, named) = (Options::default(), given.text("namespace").filter(|name| !name.is_empty()));
    let kinds = given.list("custom-stage-kinds").map(|kinds| kinds.iter().map(|kind| kind.parse()).collect());
    let kinds = kinds.transpose().map_err(|why| Error::new(Code::Usage, format!("--custom-stage-kinds: {why}")))?;
    Ok(Options {
        namespace: named.map(str::to_owned).or(home).unwrap_or(usual.namespace),
        namespace_is_required: named.is_some(),
        custom_kinds: kinds.unwrap_or(usual.custom_kinds),
        force: given.switch("force"),
        wait: given.switch("wait"),
        timeout: given.parsed::<GoDuration>("timeout")?.map_or(usual.timeout, |timeout| timeout.0),
    })
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let given = Given(matches);
    let paths: Vec<_> = matches.get_many::<PathBuf>("filename").into_iter().flatten().cloned().collect();
    options(given, None)?;
    if given.text("as").is_some_and(|user| user.trim().is_empty()) {
        return Err(Error::new(
            Code::Usage,
            "--as: it is empty, and the objects would be applied with your own rights",
        ));
    }
    // Reading may wait for a pipe, and a signal has to be heard meanwhile.
    let reading = tokio::task::spawn_blocking(move || manifests::read(&paths));
    let manifests = reading.await.expect("reading manifests does not panic")?;

    let mut kubeconfig = resolve::read_kubeconfig(&session.kubeconfig_path(given))?;
    if let Some(user) = given.text("as") {
        kubeconfig.impersonate(user, &given.list("as-group").unwrap_or_default());
    }
    let cx = session.context((), given.switch("dry-run"), "apply");
    let api = cx.connect(&kubeconfig)?;
    api.check_reachable(FIRST_CONTACT).await?;
    cx.objects(Some(api)).apply(manifests, &options(given, kubeconfig.namespace)?).await
}
