//! The user's manifests, as the last phase of `init`.

use crate::cluster::apply::{self, Options};
use crate::engine::Context;
use crate::error::Result;

pub fn check(cx: &Context) -> Result<()> {
    apply::identify_offline(cx.spec().manifests.to_vec(), &Options::default()).map(drop)
}

pub async fn apply(cx: &Context) -> Result<()> {
    if cx.spec().manifests.is_empty() {
        return Ok(());
    }
    cx.cluster().await?.apply(cx.spec().manifests.to_vec(), &Options::default()).await
}
