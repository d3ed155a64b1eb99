//! The cluster's other nodes.

use k8s_openapi::api::core::v1::Node;

use crate::cluster::ObjectRef;
use crate::config::CONTROL_PLANE_ROLE;
use crate::engine::Context;
use crate::error::Result;

pub async fn other_control_planes(cx: &Context) -> Result<Vec<String>> {
    let nodes = cx.cluster().await?.labelled(&ObjectRef::new::<Node>(None, ""), CONTROL_PLANE_ROLE).await?;
    let names = nodes.iter().map(|node| ObjectRef::of(node).name);
    Ok(names.filter(|name| *name != cx.spec().registered_name()).collect())
}
