//! `certs`.

use clap::{ArgMatches, Command};
use serde_json::json;

use super::Session;
use crate::config::CertificateKey;
use crate::engine::Event;
use crate::error::Result;

pub fn command() -> Command {
    Command::new("certs")
        .about("Work with certificates")
        .alias("certificates")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(Command::new("certificate-key").about("Print a random key for --certificate-key"))
}

pub async fn run(session: &Session, _: &ArgMatches) -> Result<()> {
    let key = CertificateKey::generate();
    session.renderer.event(Event::Answer { text: key.to_string(), fields: json!({"certificateKey": key}) });
    Ok(())
}
