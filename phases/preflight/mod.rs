//! The checks before anything is written, under kubeadm's names so that `--ignore-preflight-errors` works.

mod external_etcd;
pub mod images;
mod machine;
mod network;
mod ports;
mod runtime;
pub mod security;

pub use self::machine::privileges;
use crate::config::{ignores, names_check};
use crate::engine::{Context, Effects};
use crate::error::{Code, Error, Result};

/// Something that a check found.
pub struct Finding {
    check: String,
    text: String,
    is_fatal: bool,
}

impl Finding {
    pub fn error(check: impl ToString, text: impl ToString) -> Self {
        Self { check: check.to_string(), text: text.to_string(), is_fatal: true }
    }

    fn warning(check: impl ToString, text: impl ToString) -> Self {
        Self { is_fatal: false, ..Self::error(check, text) }
    }
}

/// Warns of what is harmless or ignored, and fails with all the rest.
pub fn report(cx: &Effects, ignored: &[String], findings: impl IntoIterator<Item = Finding>) -> Result<()> {
    let (fatal, harmless): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|finding| finding.is_fatal && !ignores(ignored, &finding.check));
    harmless.iter().for_each(|finding| cx.warn(format!("{}: {}", finding.check, finding.text)));
    let mut names: Vec<_> = fatal.iter().map(|finding| finding.check.as_str()).collect();
    names.dedup();
    let errors = fatal
        .iter()
        .map(|finding| Error::new(Code::PreflightFailed, format!("[ERROR {}]: {}", finding.check, finding.text)));
    Error::all(errors)
        .map_err(|error| error.hint(format!("to go on regardless, pass --ignore-preflight-errors={}", names.join(","))))
}

/// These are given for one run, and never stored.
pub const GUARDS: [&str; 5] = ["EncryptionDropped", "EtcdDataMoved", "EtcdDowngrade", "EtcdQuorum", "ServiceSubnet"];

/// Refuses what would cost the cluster its data or its quorum, unless the user has named this very check. Scripts
/// pass `all` and `--force` as a matter of course.
pub fn guard(cx: &Context, check: &str, why: String) -> Result<()> {
    if names_check(&cx.spec().init().node.ignored_checks, check) {
        return Ok(());
    }
    Err(Error::new(Code::UnsafeChange, why).hint(format!("if that is meant, pass --ignore-preflight-errors={check}")))
}

pub async fn run(cx: &Context) -> Result<()> {
    let ignored = &cx.spec().init().node.ignored_checks;
    if cx.spec().sandbox.is_some() {
        let (ports, etcd) = tokio::join!(ports::control_plane(cx), external_etcd::check(cx));
        return report(cx, ignored, ports.into_iter().chain(etcd));
    }
    report(cx, ignored, privileges())?;
    if cx.spec().is_worker() {
        report(cx, ignored, machine::any_node(cx).await)?;
    } else {
        let (node, ports, etcd) =
            tokio::join!(machine::any_node(cx), ports::control_plane(cx), external_etcd::check(cx));
        let findings = [machine::resources(), node, ports, etcd, network::control_plane(cx)];
        report(cx, ignored, findings.into_iter().flatten().chain(machine::foreign_etcd_data(cx)))?;
        report(cx, ignored, images::ensure(cx).await)?;
    }
    report(cx, ignored, runtime::sandbox_image(cx).await)
}

/// `config images pull`.
pub async fn pull_images(cx: &Context) -> Result<()> {
    Error::all(images::ensure(cx).await.into_iter().map(|finding| Error::new(Code::RuntimeFailed, finding.text)))
}
