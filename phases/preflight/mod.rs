//! The checks before anything is written, under kubeadm's names so that `--ignore-preflight-errors` works.

mod images;
mod machine;
mod ports;

use crate::engine::Context;
use crate::error::{Code, Error, Result};

/// Something that a check found.
struct Finding {
    check: String,
    text: String,
    is_fatal: bool,
}

impl Finding {
    fn error(check: impl ToString, text: impl ToString) -> Self {
        Self { check: check.to_string(), text: text.to_string(), is_fatal: true }
    }

    fn warning(check: impl ToString, text: impl ToString) -> Self {
        Self { is_fatal: false, ..Self::error(check, text) }
    }
}

/// Warns of what is harmless or ignored, and fails with all the rest.
fn report(cx: &Context, findings: impl IntoIterator<Item = Finding>) -> Result<()> {
    let node = &cx.spec().init().node;
    let (fatal, harmless): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|finding| finding.is_fatal && !node.ignores(&finding.check));
    harmless.iter().for_each(|finding| cx.warn(format!("{}: {}", finding.check, finding.text)));
    let mut names: Vec<_> = fatal.iter().map(|finding| finding.check.as_str()).collect();
    names.dedup();
    let errors = fatal
        .iter()
        .map(|finding| Error::new(Code::PreflightFailed, format!("[ERROR {}]: {}", finding.check, finding.text)));
    Error::all(errors)
        .map_err(|error| error.hint(format!("to go on regardless, pass --ignore-preflight-errors={}", names.join(","))))
}

pub async fn control_plane(cx: &Context) -> Result<()> {
    if cx.spec().sandbox.is_some() {
        return report(cx, ports::control_plane(cx).await);
    }
    report(cx, machine::privileges())?;
    let (node, ports) = tokio::join!(machine::any_node(cx), ports::control_plane(cx));
    report(cx, machine::resources().into_iter().chain(node).chain(ports))?;
    report(cx, images::ensure(cx).await)
}
