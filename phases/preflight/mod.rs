//! The checks before anything is written, under kubeadm's names so that `--ignore-preflight-errors` works.

mod images;
mod machine;
mod ports;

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

pub fn ignores(ignored: &[String], check: &str) -> bool {
    ignored.iter().any(|name| name.eq_ignore_ascii_case("all") || name.eq_ignore_ascii_case(check))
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

pub async fn run(cx: &Context) -> Result<()> {
    let ignored = &cx.spec().init().node.ignored_checks;
    if cx.spec().sandbox.is_some() {
        return report(cx, ignored, ports::control_plane(cx).await);
    }
    report(cx, ignored, machine::privileges())?;
    if cx.spec().is_worker() {
        return report(cx, ignored, machine::any_node(cx).await);
    }
    let (node, ports) = tokio::join!(machine::any_node(cx), ports::control_plane(cx));
    report(
        cx,
        ignored,
        machine::resources().into_iter().chain(node).chain(ports).chain(machine::foreign_etcd_data(cx)),
    )?;
    report(cx, ignored, images::ensure(cx).await)
}
