//! Pulls the images, so that a missing one fails here and not as a pod that never starts.

use std::time::Duration;

use futures::StreamExt;

use super::Finding;
use crate::config::PullPolicy;
use crate::engine::{Action, Context};
use crate::error::{Error, Result};
use crate::host::Runtime;
use crate::retry::Patience;

pub async fn ensure_one(cx: &Context, runtime: &Runtime, image: &str, policy: PullPolicy) -> Result<()> {
    let patience = Patience { interval: Duration::from_secs(1), timeout: Duration::from_secs(2) };
    let pull = patience.retry(|| async { runtime.pull(image).await.map_err(Error::transient) });
    match (runtime.has_image(image).await?, policy) {
        (_, PullPolicy::Never) | (true, PullPolicy::IfNotPresent) => Ok(()),
        (true, PullPolicy::Always) => cx.quietly(pull).await,
        (false, _) if cx.has_acted(Action::Pulled, image) => Ok(()),
        (false, _) => cx.act(Action::Pulled, image, "", pull).await,
    }
}

pub async fn ensure(cx: &Context) -> Vec<Finding> {
    let (images, node) = (cx.spec().images(), &cx.spec().init().node);
    let Some(runtime) = cx.supervisor().runtime().filter(|_| node.pull_policy != PullPolicy::Never) else {
        return Vec::new();
    };
    let pulls = futures::stream::iter(&images).map(async |image| {
        ensure_one(cx, runtime, image, node.pull_policy)
            .await
            .err()
            .map(|error| Finding::error("ImagePull", format!("cannot pull {image}: {error}")))
    });
    pulls.buffered(if node.pull_serially { 1 } else { images.len() }).filter_map(std::future::ready).collect().await
}
