//! The API server's security flags, and the files that they name, as its manifest is going to have them.

use std::path::Path;

use serde_json::Value;

use super::Finding;
use crate::config::hardening::HardeningFile;
use crate::config::{Component, security};
use crate::engine::Context;
use crate::error::Result;
use crate::pki::sealed;
use crate::render::pod::{self, Surroundings};

/// Why the API server is not going to find a file.
fn unreachable(cx: &Context, manifest: &Value, inside: &str) -> Option<String> {
    let spec = cx.spec();
    let path = match (&spec.sandbox, pod::volume_at(manifest, inside)) {
        (Some(sandbox), _) => sandbox.root.join(inside),
        (None, None) => return Some(format!("{inside} is not mounted into the pod; add it to apiServer.extraVolumes")),
        // Something else in the pod fills a volume that is not the host's.
        (None, Some(_)) => pod::on_host(manifest, inside)?,
    };
    let is_made_here = sealed::shared_files(spec).iter().any(|(_, shared)| *shared == path)
        || HardeningFile::ALL
            .iter()
            .any(|file| file.is_used(spec.cluster(), cx.layout()) && file.path(cx.layout()) == path);
    let fault = if path.is_dir() { "is a folder" } else { "does not exist on this node" };
    (!is_made_here && !path.is_file()).then(|| format!("{} {fault}", path.display()))
}

fn findings(cx: &Context, manifest: &Value) -> Vec<Finding> {
    let mistakes = security::mistakes(&pod::flags(manifest), cx.spec().release);
    let mut findings: Vec<_> =
        mistakes.iter().map(|(flag, why)| Finding::error("SecurityFlags", format!("--{flag}: {why}"))).collect();
    let named = |flag| pod::flag(manifest, flag).filter(|path| !path.is_empty() && !path.contains("$("));
    for flag in security::FILE_FLAGS {
        let why = named(flag).and_then(|inside| unreachable(cx, manifest, inside));
        findings.extend(why.map(|why| Finding::error("SecurityFiles", format!("--{flag}: {why}"))));
    }
    let is_file = |log: &&str| *log != "-" && !Path::new(log).starts_with("/dev") && cx.spec().sandbox.is_none();
    if let Some(log) = named("audit-log-path").filter(is_file) {
        findings.extend(match pod::volume_at(manifest, log) {
            None => Some(Finding::warning(
                "SecurityFiles",
                format!("--audit-log-path: {log} is in no volume, so each restart loses the log"),
            )),
            Some((mount, _)) if mount["readOnly"] == true => {
                Some(Finding::error("SecurityFiles", format!("--audit-log-path: {log} is mounted read-only")))
            }
            Some(_) => None,
        });
    }
    findings
}

pub fn check(cx: &Context) -> Result<()> {
    let spec = cx.spec();

    let manifest = pod::manifest(spec, Component::ApiServer, &Surroundings::default())?;
    // Whoever runs single phases on a new node may put the files in place afterwards.
    let is_binding = !spec.options.is_one_phase || spec.running.is_some();
    let findings = findings(cx, &manifest)
        .into_iter()
        .map(|finding| Finding { is_fatal: finding.is_fatal && is_binding, ..finding });
    super::report(cx, &spec.init().node.ignored_checks, findings)
}
