//! `config`.

use clap::{ArgMatches, Command};
use serde_json::{Value, json};

use super::flags::Form::{List, Path, Switch, Text};
use super::flags::{Flag, Given};
use super::{Session, group, init};
use crate::config::{Documents, Kind, Spec, breaking_changes, examples, yaml};
use crate::engine::{Context, Event, File, resolve};
use crate::error::{Code, Error, Result};
use crate::phases::preflight;

const KUBECONFIG: Flag = Flag::new("kubeconfig", Path("FILE"), "Start from the configuration that this cluster stores");
const EXPERIMENTAL: Flag =
    Flag::new("allow-experimental-api", Switch, "Accept unreleased API versions, of which there are none at present");
const DEPRECATED: Flag = Flag::new("allow-deprecated-api", Switch, "Do not warn that v1beta3 is deprecated");
const COMPONENTS: Flag =
    Flag::new("component-configs", List("KINDS"), "Also print KubeletConfiguration or KubeProxyConfiguration");
const IMAGE_FLAGS: [&str; 4] = ["config", "feature-gates", "image-repository", "kubernetes-version"];

pub fn command() -> Command {
    let defaults = |name: &str| {
        Command::new(format!("{name}-defaults")).about(format!("Print the defaults of `{name}` as a file to edit"))
    };
    let print = [defaults("init").arg(COMPONENTS.arg()), defaults("join"), defaults("reset"), defaults("upgrade")];
    let images = |name, about| Command::new(name).about(about).args(init::shared(&IMAGE_FLAGS).iter().map(Flag::arg));
    let pull = images("pull", "Pull them").args(init::shared(&["cri-socket", "dry-run"]).iter().map(Flag::arg));
    let old = Flag::new("old-config", Text("FILE"), "The file to convert");
    let new = Flag::new("new-config", Path("FILE"), "Where to write the result [default: stdout]");
    group("config", "Print, check and convert configuration files").arg(KUBECONFIG.arg().global(true)).subcommands([
        group("print", "Print defaults").subcommands(print),
        Command::new("validate")
            .about("Report every mistake in a file; with --kubeconfig, also what that cluster would not survive")
            .args([
                Flag::new("config", Text("FILE"), "The file to check").arg().required(true),
                EXPERIMENTAL.arg(),
                DEPRECATED.arg(),
            ]),
        Command::new("migrate").about("Convert a file to v1beta4").args([
            old.arg().required(true),
            new.arg(),
            EXPERIMENTAL.arg(),
        ]),
        group("images", "The images that a control plane runs")
            .subcommands([images("list", "List them").args(super::flags::TEMPLATES.map(|flag| flag.arg())), pull]),
    ])
}

fn print(session: &Session, documents: Vec<Value>) {
    session
        .renderer
        .event(Event::Objects { text: yaml::write_all(&documents).trim_end().to_owned(), items: documents });
}

async fn defaults(session: &Session, command: &str, given: Given<'_>, mut stored: Documents) -> Result<()> {
    if command != "init-defaults" && stored.has(Kind::Cluster) {
        session.warn("--kubeconfig changes nothing here: a cluster stores only what `init` is given".to_owned());
    }
    let documents = match command {
        "join-defaults" => vec![examples::join()],
        "reset-defaults" => vec![examples::reset()],
        "upgrade-defaults" => vec![examples::upgrade()],
        _ => {
            let component = |name: String| match name.parse() {
                Ok(kind @ (Kind::Kubelet | Kind::KubeProxy)) => Ok(kind),
                _ => Err(Error::new(
                    Code::Usage,
                    format!("--component-configs: {name:?} is not {} or {}", Kind::Kubelet, Kind::KubeProxy),
                )),
            };
            let components: Vec<_> =
                given.list("component-configs").into_iter().flatten().map(component).collect::<Result<_>>()?;
            resolve::settle_installed_version(&mut stored, &|text| session.warn(text)).await;
            examples::init(&stored.configuration()?.0, &components)
        }
    };
    print(session, documents);
    Ok(())
}

/// Every document of the file, checked and in the current format.
async fn checked(session: &Session, path: &str, stored: &Documents) -> Result<Vec<Value>> {
    let mut documents = resolve::read_documents(path.as_ref())?;
    if documents.has(Kind::Cluster) {
        documents.inherit(stored, Kind::Cluster, "kubernetesVersion");
    }
    if documents.text(Kind::Cluster, "kubernetesVersion").is_some() {
        resolve::settle_installed_version(&mut documents, &|text| session.warn(text)).await;
    }
    let (converted, warnings) = documents.everything()?;
    warnings.into_iter().for_each(|text| session.warn(text));
    if stored.has(Kind::Cluster) && documents.has(Kind::Cluster) {
        let changes = breaking_changes(&stored.configuration()?.0, &documents.configuration()?.0);
        Error::all(changes.into_iter().map(|change| Error::new(Code::UnsafeChange, change)))?;
    }
    Ok(converted)
}

async fn images(session: &Session, given: Given<'_>, stored: Documents) -> Result<Spec> {
    let flags = init::shared(&[&IMAGE_FLAGS[..], &["cri-socket", "dry-run"]].concat());
    resolve::images(&given.request(given.settings(&flags)?), stored, &|text| session.warn(text)).await
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let (path, matches) = super::phases::chosen(matches);
    let (path, given) = (path.unwrap_or_default(), Given(matches));
    let stored = match given.path("kubeconfig") {
        Some(kubeconfig) => resolve::stored_in_cluster(&kubeconfig).await?,
        None => Documents::default(),
    };
    match path.as_str() {
        "validate" => {
            let file = given.text("config").unwrap_or_default();
            checked(session, file, &stored).await?;
            if resolve::read_documents(file.as_ref())?.is_deprecated() && !given.switch("allow-deprecated-api") {
                session
                    .warn(format!("{file}: v1beta3 is deprecated; `{} config migrate` converts it", session.program));
            }
            session.renderer.event(Event::Answer { text: "ok".to_owned(), fields: json!({}) });
        }
        "migrate" => {
            let documents = checked(session, given.text("old-config").unwrap_or_default(), &stored).await?;
            match given.path("new-config") {
                Some(path) => {
                    session.context((), false, "migrate").ensure(File::private(path, yaml::write_all(documents)), "")?
                }
                None => print(session, documents),
            }
        }
        "images/list" => {
            let images = images(session, given, stored).await?.images();
            let object = json!({"apiVersion": "output.kubeadm.k8s.io/v1alpha3", "kind": "Images", "images": images});
            session.renderer.event(Event::Object { text: images.join("\n"), object });
        }
        "images/pull" => {
            let spec = images(session, given, stored).await?;
            preflight::pull_images(&Context::of(spec, session.sink()).in_phase("config")).await?;
        }
        other => defaults(session, other.trim_start_matches("print/"), given, stored).await?,
    }
    Ok(())
}
