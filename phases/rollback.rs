//! Puts a node back as it last worked, when a component does not start with its new settings.

use std::path::PathBuf;

use serde_json::Value;

use super::{etcd_access, kubelet, replacement, static_pods, wait};
use crate::config::hardening::HardeningFile;
use crate::config::{Component, Version, yaml};
use crate::engine::{self, Context, Earlier, File, Phase, Selection};
use crate::error::{Code, Error, Result};
use crate::render::pod;

const REASON: &str = "rolled back";

/// Why a component that has worked cannot go back to `old`: it may have stored what the old one cannot read.
async fn point_of_no_return(cx: &Context, component: Component, old: &Value) -> Option<&'static str> {
    let (new, flag) = (static_pods::on_disk(cx, component).ok()??, HardeningFile::Encryption.flag());
    if component != Component::Etcd {
        let encrypts = pod::flag(&new, flag).is_some() && pod::flag(&new, flag) != pod::flag(old, flag);
        return encrypts.then_some("it may have encrypted Secrets with the new key");
    }
    // What it says of itself counts for more than its image's tag.
    let running = async {
        let client = etcd_access::connect(cx, &cx.layout().kubeconfig("admin")).await.ok()?;
        client
            .identify(pod::flag(&new, "advertise-client-urls")?.split(',').next()?)
            .await
            .ok()?
            .1
            .parse::<Version>()
            .ok()
    };
    let is_newer = running.await.or(pod::version(&new))?.major_minor() > pod::version(old)?.major_minor();
    is_newer.then_some("its data may be in the newer version's format")
}

async fn restore(cx: &Context, component: Component, text: Option<String>) -> Result<()> {
    if let Some(text) = text {
        let old = yaml::read(text.as_bytes()).unwrap_or_default();
        replacement::replace(cx, component, (&text, REASON), &old, File::without_backup).await?;
    }
    if static_pods::on_disk(cx, component)?.is_some() {
        static_pods::start_if_due(cx, component).await?;
        wait::recovered(cx, component).await?;
    }
    Ok(())
}

/// Returns a sentence for each component that had to stay as it is.
async fn roll_back(cx: &Context) -> Result<Vec<String>> {
    let (mut files, mut manifests, mut kept) = (cx.unconfirmed()?, Vec::new(), Vec::new());
    for component in Component::ALL {
        let earlier = files.remove(&cx.layout().manifest(component));
        let (has_worked, mut text) = earlier.map_or((false, None), |earlier| (earlier.has_worked, earlier.content));
        let old = text.as_ref().filter(|_| has_worked).and_then(|text| yaml::read(text.as_bytes()).ok());
        if let Some(old) = old
            && let Some(why) = point_of_no_return(cx, component, &old).await
        {
            kept.push(format!("{component} stays as it is now, because {why}."));
            text = None;
        }
        manifests.push((component, text));
    }
    for (path, earlier) in files {
        match earlier.content {
            Some(text) => cx.ensure(File::with_mode(path, text, earlier.mode).without_backup(), REASON)?,
            None => cx.remove(&path, REASON).await?,
        }
    }
    let mut errors = Vec::new();
    if cx.supervisor().runtime().is_some() {
        errors.extend(
            async {
                kubelet::restart_if_stale(cx).await?;
                wait::kubelet_alone(cx).await
            }
            .await
            .err(),
        );
    }
    for (component, text) in manifests {
        match text {
            _ if errors.is_empty() => errors.extend(restore(cx, component, text).await.err()),
            // Nothing would be healthy for want of the one that has failed, so there is nothing to wait for.
            Some(text) => cx.ensure(File::private(cx.layout().manifest(component), text).without_backup(), REASON)?,
            None => {}
        }
    }
    cx.confirm()?;
    Error::all(errors).map(|()| kept)
}

/// From here on the cluster is told of the new settings, so the node no longer goes back on them.
pub async fn confirm(cx: &Context) -> Result<()> {
    cx.confirm()
}

/// Runs phases, and undoes their changes to a working node if one of them fails before those are confirmed.
pub async fn run(cx: &Context, phases: &[Phase], selection: &Selection) -> Result<()> {
    let had_cluster = static_pods::has_cluster(cx);
    let was_pending = !cx.unconfirmed().unwrap_or_default().is_empty();
    let is_settled =
        |(path, earlier): (&PathBuf, &Earlier)| earlier.has_worked || !path.starts_with(&cx.layout().manifests);
    let error = match engine::run(cx, phases, selection).await {
        // What a killed run left is not confirmed by some other phase having succeeded.
        Ok(()) if was_pending && !(cx.has_changed_anything() && cx.unconfirmed()?.iter().all(is_settled)) => {
            return Ok(());
        }
        Ok(()) => return cx.confirm(),
        Err(error) => error,
    };
    // These leave the work to the next run: nothing was tried, or nothing more can be written.
    let is_untried = [Code::Aborted, Code::FileAccess].contains(&error.code)
        || (was_pending
            && !cx.has_changed_anything()
            && ![Code::ComponentCrashed, Code::Timeout].contains(&error.code));
    if is_untried
        || !had_cluster
        || cx.spec().init().dry_run
        || cx
            .unconfirmed()?
            .iter()
            .all(|(path, earlier)| earlier.content.is_none() && path.starts_with(&cx.layout().manifests))
    {
        return Err(error);
    }
    let outcome = match roll_back(&cx.in_phase("rollback")).await {
        Ok(kept) => ["The node was rolled back, and is healthy.".to_owned()]
            .into_iter()
            .chain(kept)
            .collect::<Vec<_>>()
            .join(" "),
        Err(second) => {
            let snapshot =
                cx.spec().upgrade.as_ref().map(|_| super::upgrade::snapshot_path(cx)).filter(|path| cx.exists(path));
            let way_back = snapshot.map(|path| {
                format!("\nIf etcd's data is at fault, `bootstrap etcd restore {}` takes it back.", path.display())
            });
            format!("The node could not be rolled back either: {second}{}", way_back.unwrap_or_default())
        }
    };
    Err(Error { message: format!("{}\n{outcome}", error.message), ..error })
}
