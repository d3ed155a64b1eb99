//! How a node differs from its stored configuration, by a dry run of the command that converges it.

use std::cell::RefCell;
use std::rc::Rc;

use super::Status;
use crate::config::{Component, Spec};
use crate::engine::{self, Action, Context, Event, Phase, Selection};
use crate::error::{Code, Result};
use crate::phases::{bootstrap_token, init, kubelet, static_pods, upgrade};

/// What these would change is not drift: a token expires, and the rest is the operator's to choose.
const PASSED_OVER: [&str; 10] = [
    "preflight",
    "settings",
    "control-plane/settings",
    "kubeconfig/super-admin",
    "wait-control-plane",
    "mark-control-plane",
    "bootstrap-token",
    "kubelet-finalize",
    "show-join-command",
    "post-upgrade",
];

/// `spec` is that of `init` on a control plane, and that of `upgrade node` on a worker.
pub async fn observe(spec: Result<Spec>, status: &mut Status) {
    let mut spec = match spec {
        Ok(spec) => spec,
        // A node whose API server is down has been told so already.
        Err(_)
            if ["ComponentDown", "ComponentCrashing", "ApiUnreachable", "CertificateExpired"]
                .iter()
                .any(|kind| status.has(kind)) =>
        {
            return;
        }
        Err(error) => {
            return status.add(
                "Drift",
                format!("the stored configuration cannot be checked: {error}"),
                error.hint.as_deref().unwrap_or("bootstrap init --dry-run"),
            );
        }
    };
    let (changes, is_worker) = (Rc::new(RefCell::new(Vec::new())), spec.is_worker());
    let command = if is_worker { "bootstrap upgrade node" } else { "bootstrap init" };
    (status.cluster_version, spec.config.init.dry_run) = (Some(spec.version.to_string()), true);
    let seen = changes.clone();
    let cx = Context::of(
        spec,
        Rc::new(move |event| {
            if let Event::Changed(change) = event {
                seen.borrow_mut().push(change)
            }
        }),
    );

    let manifests =
        Component::ALL.into_iter().filter(|_| !is_worker).map(|component| static_pods::check(&cx, component));
    let refusals: Vec<_> =
        manifests.chain(cx.spec().sandbox.is_none().then(|| kubelet::check(&cx))).filter_map(Result::err).collect();
    for error in &refusals {
        match error.message.split_once(" was edited").filter(|_| error.code == Code::FileEdited) {
            Some((path, _)) => status.add(
                "FileEdited",
                format!("{path} was edited by hand"),
                format!("{command} shows the edit and how to keep it; --force drops it"),
            ),
            None if status.problems.iter().any(|known| known.message == error.message) => {}
            None => status.add("Drift", error, error.hint.as_deref().unwrap_or(command)),
        }
    }
    if cx.unconfirmed().is_ok_and(|files| !files.is_empty()) {
        status.add("ChangeUnfinished", "a run that was changing this node did not finish", "run that command again");
    }
    // These problems would come back as changes, or keep the dry run from seeing the cluster.
    let is_clouded =
        ["AdminBindingChanged", "EtcdNoQuorum", "CertificateExpired", "CertificateUnusable", "ChangeUnfinished"]
            .iter()
            .any(|kind| status.has(kind));
    if is_clouded || cx.spec().unconfirmed || !refusals.is_empty() {
        return;
    }
    let mut phases = if is_worker { upgrade::phases(true) } else { init::phases(true) };
    phases.push(Phase::new("rules", "", bootstrap_token::ensure_rules).on_control_planes());
    if let Err(error) = engine::run(&cx, &phases, &Selection::AllBut(PASSED_OVER.map(str::to_owned).into())).await {
        return status.add("Drift", &error, error.hint.as_deref().unwrap_or(command));
    }
    let is_drift = |change: &engine::Change| change.action != Action::Started && !change.reason.contains("back-off");
    let subjects: Vec<_> = changes.take().into_iter().filter(is_drift).map(|change| change.subject).collect();
    if !subjects.is_empty() {
        status.add("Drift", format!("these differ from the stored configuration: {}", subjects.join(", ")), command);
    }
    status.drift = Some(subjects);
}
