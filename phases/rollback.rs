//! Puts a node back as it last worked, when a component does not start with its new settings.

use serde_json::Value;

use super::{etcd_access, kubelet, replacement, static_pods, wait};
use crate::config::hardening::HardeningFile;
use crate::config::{Component, Version, yaml};
use crate::engine::{self, Context, File, Phase, Selection};
use crate::error::{Code, Error, Result};
use crate::render::pod;

const REASON: &str = "rolled back";

/// Why a component that works cannot go back to `old`: it has since stored what the old one cannot read.
async fn point_of_no_return(cx: &Context, component: Component, old: &Value) -> Option<&'static str> {
    let new = static_pods::on_disk(cx, component).ok()??;
    match component {
        Component::Etcd => {
            let client = etcd_access::connect(cx, &cx.layout().kubeconfig("admin")).await.ok()?;
            let (_, running) =
                client.identify(pod::flag(&new, "advertise-client-urls")?.split(',').next()?).await.ok()?;
            let is_newer = running.parse::<Version>().ok()?.major_minor() > pod::version(old)?.major_minor();
            is_newer.then_some("its data may be in the newer version's format")
        }
        Component::ApiServer => {
            let flag = HardeningFile::Encryption.flag();
            let encrypts = pod::flag(&new, flag).is_some() && pod::flag(&new, flag) != pod::flag(old, flag);
            (encrypts && wait::health(cx, component).await.is_ok())
                .then_some("it may have encrypted Secrets with the new key")
        }
        _ => None,
    }
}

/// Returns a sentence for each component that had to stay as it is.
async fn roll_back(cx: &Context) -> Result<Vec<String>> {
    let (mut files, layout) = (cx.unconfirmed()?, cx.layout());
    let manifests = Component::ALL.map(|component| (component, files.remove(&layout.manifest(component))));
    for (path, earlier) in files {
        match earlier.content {
            Some(text) => cx.ensure(File::with_mode(path, text, earlier.mode).without_backup(), REASON)?,
            None => cx.remove(&path, REASON).await?,
        }
    }
    if cx.supervisor().runtime().is_some() {
        kubelet::restart_if_stale(cx).await?;
        wait::kubelet_alone(cx).await?;
    }
    let mut kept = Vec::new();
    for (component, earlier) in manifests {
        if let Some(text) = earlier.and_then(|earlier| earlier.content) {
            let old = yaml::read(text.as_bytes()).unwrap_or_default();
            match point_of_no_return(cx, component, &old).await {
                Some(why) => kept.push(format!("{component} works and stays as it is now, because {why}.")),
                None => replacement::replace(cx, component, (&text, REASON), &old, File::without_backup).await?,
            }
        }
        if static_pods::on_disk(cx, component)?.is_some() {
            static_pods::start_if_due(cx, component).await?;
            wait::recovered(cx, component).await?;
        }
    }
    cx.confirm(|_| true).map(|()| kept)
}

/// From here on the cluster is told of the new settings, so the node no longer goes back on them.
pub async fn confirm(cx: &Context) -> Result<()> {
    cx.confirm(|_| true)
}

/// Runs phases, and undoes their changes to a working node if one of them fails before those are confirmed.
pub async fn run(cx: &Context, phases: &[Phase], selection: &Selection) -> Result<()> {
    let was_pending = !cx.unconfirmed().unwrap_or_default().is_empty();
    let error = match engine::run(cx, phases, selection).await {
        // What a killed run left is not confirmed by some other phase having succeeded.
        Ok(()) if was_pending => return Ok(()),
        Ok(()) => return cx.confirm(|_| true),
        Err(error) => error,
    };
    // These leave the work to the next run: nothing was tried, or nothing more can be written.
    let is_untried = [Code::Aborted, Code::FileAccess].contains(&error.code)
        || (was_pending
            && !cx.has_changed_anything()
            && ![Code::ComponentCrashed, Code::Timeout].contains(&error.code));
    if is_untried || cx.spec().running.is_none() || cx.spec().init().dry_run || cx.unconfirmed()?.is_empty() {
        return Err(error);
    }
    let outcome = match roll_back(&cx.in_phase("rollback")).await {
        Ok(kept) => ["The node was rolled back, and is healthy.".to_owned()]
            .into_iter()
            .chain(kept)
            .collect::<Vec<_>>()
            .join(" "),
        Err(second) => format!("The node could not be rolled back either: {second}"),
    };
    Err(Error { message: format!("{}\n{outcome}", error.message), ..error })
}
