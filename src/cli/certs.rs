//! `certs` and `kubeconfig`.

use clap::{ArgMatches, Command};
use serde_json::json;

use super::flags::Form::{List, Text};
use super::flags::{Flag, Given};
use super::{Session, group, init, renew};
use crate::config::{CertificateKey, GoDuration};
use crate::engine::resolve::{self, Request};
use crate::engine::{Context, Event};
use crate::error::{Code, Error, Result};
use crate::host::Lock;
use crate::phases::{requests, users};

const REQUEST_FLAGS: [&str; 5] = ["config", "apiserver-advertise-address", "cert-dir", "kubeconfig-dir", "dry-run"];

const USER_FLAGS: [Flag; 3] = [
    Flag::new("org", List("GROUPS"), "The user's groups"),
    Flag::new("token", Text("TOKEN"), "Use this bearer token in place of a certificate"),
    Flag::new(
        "validity-period",
        Text("DURATION"),
        "How long the certificate lasts [default: the cluster's certificateValidityPeriod]",
    ),
];

pub fn certs_command() -> Command {
    group("certs", "Work with certificates")
        .alias("certificates")
        .subcommands([
            Command::new("certificate-key").about("Print a random key for --certificate-key"),
            Command::new("generate-csr")
                .about("Make the keys of a control plane, and requests for an external CA to sign")
                .args(init::shared(&REQUEST_FLAGS).iter().map(Flag::arg))
                .after_help(
                    "Example:\n  bootstrap certs generate-csr --kubeconfig-dir /tmp/k8s --cert-dir /tmp/k8s/pki",
                ),
        ])
        .subcommands(renew::commands())
}

pub fn kubeconfig_command() -> Command {
    let user = Command::new("user")
        .about("Print a kubeconfig for another user")
        .arg(Flag::new("client-name", Text("NAME"), "The user's name").arg().required(true))
        .args(init::shared(&REQUEST_FLAGS[..2]).iter().chain(&USER_FLAGS).map(Flag::arg))
        .mut_arg("token", |token| token.conflicts_with_all(["org", "validity-period"]))
        .after_help("Example:\n  bootstrap kubeconfig user --client-name ada --org developers --validity-period 720h");
    group("kubeconfig", "Make kubeconfig files").subcommand(user)
}

/// The node's spec as a single phase of `init` would have it.
async fn context(session: &Session, given: Given<'_>, phase: &str) -> Result<Context> {
    let request =
        Request { only: Some(phase.to_owned()), ..init::request(session, given, &init::shared(&REQUEST_FLAGS))? };
    let (spec, _) = resolve::init::spec(&request, &|text| session.warn(text)).await?;
    Ok(Context::of(spec, session.sink()).in_phase(phase))
}

pub async fn certs(session: &Session, matches: &ArgMatches) -> Result<()> {
    match matches.subcommand() {
        Some(("check-expiration", matches)) => renew::check_expiration(session, matches).await,
        Some(("renew", matches)) => renew::renew(session, matches).await,
        Some(("rotate-ca", matches)) => renew::rotate(session, matches).await,
        Some(("generate-csr", matches)) => {
            let _lock = Lock::take(session.sandbox.as_deref(), Given(matches).switch("dry-run"))?;
            requests::generate(&context(session, Given(matches), "certs").await?).await
        }
        _ => {
            let key = CertificateKey::generate();
            session.renderer.event(Event::Answer { text: key.to_string(), fields: json!({"certificateKey": key}) });
            Ok(())
        }
    }
}

pub async fn kubeconfig(session: &Session, matches: &ArgMatches) -> Result<()> {
    let given = Given(super::phases::chosen(matches).1);

    let name = given
        .text("client-name")
        .filter(|name| !name.is_empty())
        .ok_or_else(|| Error::new(Code::Usage, "--client-name: it is empty"))?;
    let validity: Option<GoDuration> = given.parsed("validity-period")?;
    let credential = match given.text("token") {
        Some(token) => users::Credential::Token(token),
        None => users::Credential::Certificate { groups: given.list("org").unwrap_or_default(), validity },
    };
    let text = users::kubeconfig(&context(session, given, "user").await?, name, credential).await?.to_yaml();
    let object = crate::config::yaml::read(text.as_bytes()).unwrap_or_default();
    session.renderer.event(Event::Object { text: text.trim_end().to_owned(), object });
    Ok(())
}
