//! `token`.

use clap::{Arg, ArgMatches, Command};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::flags::Form::{List, Path, Switch, Text};
use super::flags::{Flag, Given};
use super::{Session, table};
use crate::config::Kind::Init;
use crate::config::kubeconfig::{Kubeconfig, embedded};
use crate::config::{InitConfig, Token};
use crate::engine::resolve::{self, Setting};
use crate::engine::{Context, Event, Objects};
use crate::error::{Code, Error, Result};

use crate::phases::tokens;
use crate::pki::Certificate;
use crate::render::token::TokenSecret;

const SHARED: [Flag; 2] = [
    Flag::new(
        "kubeconfig",
        Path("FILE"),
        "How to reach the cluster [default: $KUBECONFIG, ~/.kube/config or admin.conf]",
    ),
    Flag::new("dry-run", Switch, "List the changes, and make none"),
];

const CREATE: &[Flag] = &[
    Flag::new("config", Text("FILE"), "Create the bootstrapTokens of this file"),
    Flag::new("ttl", Text("DURATION"), "How long the token lasts; 0 is for ever [default: 24h]")
        .sets(Init, "bootstrapTokens.0.ttl"),
    Flag::new("description", Text("TEXT"), "What the token is for").sets(Init, "bootstrapTokens.0.description"),
    Flag::new("usages", List("USAGES"), "signing, authentication or both [default: both]")
        .sets(Init, "bootstrapTokens.0.usages"),
    Flag::new("groups", List("GROUPS"), "The groups that its holder is in [default: that of joining nodes]")
        .sets(Init, "bootstrapTokens.0.groups"),
    Flag::new("print-join-command", Switch, "Print the whole join command in place of the token"),
    Flag::new("certificate-key", Text("HEX"), "Make that command a control plane's, with this key")
        .sets(Init, "certificateKey")
        .requires("print-join-command"),
];

pub fn command() -> Command {
    let create = Command::new("create")
        .about("Create a token, which works as soon as this returns")
        .args(CREATE.iter().map(Flag::arg));
    super::group("token", "Manage the tokens by which nodes join")
        .args(SHARED.map(|flag| flag.arg().global(true)))
        .subcommands([
            create
                .arg(Arg::new("TOKEN").help("The token to create [default: generated]"))
                .after_help("Example:\n  bootstrap token create --print-join-command"),
            Command::new("list")
                .about("List the cluster's tokens")
                .args(super::flags::TEMPLATES.map(|flag| flag.arg())),
            Command::new("delete")
                .about("Delete tokens")
                .arg(Arg::new("TOKEN").help("A token, or just its id").required(true).num_args(1..)),
            Command::new("generate").about("Print a random token without creating it"),
        ])
}

fn wanted(session: &Session, given: Given) -> Result<InitConfig> {
    let token = given.text("TOKEN").map(|token| Setting {
        kind: Init,
        path: "bootstrapTokens.0.token",
        value: token.into(),
        flag: "the token".into(),
    });
    let request = given.request(given.settings(CREATE)?.into_iter().chain(token).collect());
    let mut documents = request.file_documents()?.unwrap_or_default();
    documents.retain(|kind| kind == Init);
    request.apply(&mut documents);
    let (mut config, warnings) = documents.configuration()?;
    warnings.into_iter().for_each(|text| session.warn(text));
    config.init.tokens.resize_with(config.init.tokens.len().max(1), Default::default);
    // A key in the file is init's; only the flag asks for a control plane's command.
    config.init.certificate_key = config.init.certificate_key.filter(|_| given.text("certificate-key").is_some());
    Ok(config.init)
}

async fn create(
    session: &Session,
    given: Given<'_>,
    cx: &Context<InitConfig>,
    cluster: &Objects<'_>,
    kubeconfig: &Kubeconfig,
) -> Result<()> {
    let init = cx.spec();
    let authorities = Certificate::all_from_pem(embedded(&kubeconfig.ca)).or_else(|why| {
        match given.switch("print-join-command") {
            true => Err(Error::new(
                Code::BadKubeconfig,
                format!("a join command needs the kubeconfig's CA, which is unusable: {why}"),
            )),
            false => Ok(Vec::new()),
        }
    })?;
    let mut made = Vec::new();
    for entry in &init.tokens {
        made.push(tokens::create(cx, cluster, kubeconfig, entry).await?.to_string());
    }
    let (endpoint, pins) = (
        kubeconfig.server.trim_start_matches("https://").trim_end_matches('/'),
        authorities.iter().map(Certificate::pin),
    );
    let mut command = format!("{} join {endpoint} --token {}", session.program, made[0]);
    command.extend(pins.map(|pin| format!(" --discovery-token-ca-cert-hash {pin}")));
    let mut join =
        json!({"endpoint": endpoint, "token": made[0], "caCertHash": authorities.first().map(Certificate::pin)});
    if let Some(key) = &init.certificate_key {
        command += &format!(" --control-plane --certificate-key {key}");
        join["certificateKey"] = json!(key);
    }
    let text = if given.switch("print-join-command") { command } else { made[0].clone() };
    cx.emit(Event::Answer { text, fields: json!({"tokens": made, "join": join}) });
    Ok(())
}

/// The time left in kubeadm's manner: the largest unit only.
fn time_left(expires: Timestamp) -> String {
    let seconds = expires.as_second() - Timestamp::now().as_second();
    let units = [(365 * 86400, "y"), (86400, "d"), (3600, "h"), (60, "m"), (1, "s")];
    units
        .into_iter()
        .find(|(size, _)| seconds >= *size)
        .map_or("<invalid>".to_owned(), |(size, unit)| format!("{}{unit}", seconds / size))
}

fn listing(tokens: &[TokenSecret]) -> Event {
    let or = |text: String, none: &str| if text.is_empty() { none.to_owned() } else { text };
    let row = |secret: &TokenSecret| {
        let (left, expires) = secret.expires.map(|time| (time_left(time), time.to_string())).unwrap_or_default();
        let remarks = [secret.usages.join(","), secret.description.clone(), secret.groups.join(",")]
            .map(|text| or(text, "<none>"));
        [secret.token.to_string(), or(left, "<forever>"), or(expires, "<never>")].into_iter().chain(remarks).collect()
    };
    let item = |secret: &TokenSecret| {
        let mut item = json!({
            "apiVersion": "output.kubeadm.k8s.io/v1alpha3", "kind": "BootstrapToken", "token": secret.token,
            "description": secret.description, "expires": secret.expires.map(|time| time.to_string()), "usages": secret.usages, "groups": secret.groups,
        });
        if let Some(fields) = item.as_object_mut() {
            fields.retain(|_, value| ![Value::Null, json!(""), json!([])].contains(value));
        }
        item
    };
    let text =
        table::render(&["TOKEN", "TTL", "EXPIRES", "USAGES", "DESCRIPTION", "EXTRA GROUPS"], tokens.iter().map(row));
    Event::Objects { text, items: tokens.iter().map(item).collect() }
}

fn ids(matches: &ArgMatches) -> Result<Vec<String>> {
    let id = |word: &String| match word.parse::<Token>() {
        Ok(token) => Ok(token.id().to_owned()),
        Err(_) if Token::is_id(word) => Ok(word.clone()),
        Err(why) => Err(Error::new(Code::Usage, format!("an argument is neither a token nor the id of one: {why}"))),
    };
    matches.get_many::<String>("TOKEN").into_iter().flatten().map(id).collect()
}

pub async fn run(session: &Session, matches: &ArgMatches) -> Result<()> {
    let Some((verb, matches)) = matches.subcommand() else { return Ok(()) };
    if verb == "generate" {
        let token = Token::generate();
        session.renderer.event(Event::Answer { text: token.to_string(), fields: json!({"tokens": [token]}) });
        return Ok(());
    }
    let given = Given(matches);
    let (init, doomed) = match verb {
        "create" => (wanted(session, given)?, Vec::new()),
        "delete" => (InitConfig::default(), ids(matches)?),
        _ => Default::default(),
    };
    let kubeconfig = resolve::read_kubeconfig(&session.kubeconfig_path(given))?;

    if verb == "create" {
        session.renderer.keep_stdout_for_answer();
    }
    let timeout = std::time::Duration::from_secs(10).min(init.timeouts.api_call.0);
    let cx = session.context(init, given.switch("dry-run"), "token");
    let cluster = cx.objects(Some(cx.connect(&kubeconfig)?.patient_for(timeout)));
    match verb {
        "create" => create(session, given, &cx, &cluster, &kubeconfig).await,
        "delete" => {
            futures::future::try_join_all(doomed.iter().map(|id| tokens::delete(&cx, &cluster, id))).await.map(drop)
        }
        _ => tokens::list(&cluster).await.map(|tokens| cx.emit(listing(&tokens))),
    }
}
