//! `version` and `completion`.

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use serde_json::json;

use super::Session;
use crate::config::Version;
use crate::engine::Event;
use crate::error::Result;
use crate::host::machine;

pub fn commands() -> [Command; 2] {
    let shell = Arg::new("SHELL").required(true).value_parser(value_parser!(Shell));
    [
        Command::new("version").about("Print the version; `-o short` prints only that"),
        Command::new("completion")
            .about("Print a shell's completion script")
            .arg(shell)
            .after_help("Example:\n  source <(bootstrap completion bash)"),
    ]
}

pub async fn version(session: &Session, short: bool) -> Result<()> {
    let own = Version::find_in(env!("CARGO_PKG_VERSION")).unwrap_or(Version::FALLBACK);
    // Callers of kubeadm take its version for that of the Kubernetes that it will set up.
    let version = if session.program == "kubeadm" {
        machine::kubelet_version().await.unwrap_or(Version::FALLBACK)
    } else {
        own.clone()
    };
    let ((major, minor), arch) =
        (version.major_minor(), std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"));
    let text = match session.program {
        _ if short => version.to_string(),
        "kubeadm" => format!(
            r#"kubeadm version: &version.Info{{Major:"{major}", Minor:"{minor}", GitVersion:"{version}", Platform:"linux/{arch}"}} (bootstrap {own})"#
        ),
        _ => format!("bootstrap {own}, for Kubernetes {}", Version::supported()),
    };
    let client = json!({"major": major.to_string(), "minor": minor.to_string(), "gitVersion": version, "platform": format!("linux/{arch}")});
    session.renderer.event(Event::Object { text, object: json!({"clientVersion": client, "bootstrapVersion": own}) });
    Ok(())
}

pub fn completion(session: &Session, matches: &ArgMatches) -> Result<()> {
    let (mut script, shell) = (Vec::new(), matches.get_one("SHELL").copied().unwrap_or(Shell::Bash));
    clap_complete::generate(shell, &mut super::command(session.program), session.program, &mut script);
    session.renderer.event(Event::Output(String::from_utf8_lossy(&script).into_owned()));
    Ok(())
}
