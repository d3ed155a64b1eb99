//! Rewrites v1beta3 documents as v1beta4, so that only one format is read. Lines stay those of the file.

use super::kind::Kind;
use super::tree::{Content, Node};

const ARGUMENT_MAPS: [&str; 5] = [
    "apiServer.extraArgs",
    "controllerManager.extraArgs",
    "scheduler.extraArgs",
    "etcd.local.extraArgs",
    "nodeRegistration.kubeletExtraArgs",
];

/// Timeouts that v1beta4 gathers under `timeouts`: where each was, and where it went.
const MOVED: [(Kind, &str, Kind, &str); 2] = [
    (Kind::Join, "discovery.timeout", Kind::Join, "timeouts.discovery"),
    (Kind::Cluster, "apiServer.timeoutForControlPlane", Kind::Init, "timeouts.controlPlaneComponentHealthCheck"),
];

/// Converts a document in place, and returns the values that now belong elsewhere.
pub fn convert(kind: Kind, document: &mut Node) -> Vec<(Kind, &'static str, Node)> {
    for path in ARGUMENT_MAPS {
        let Some(Content::Map(entries)) = document.get(path).map(|node| node.content.clone()) else { continue };
        let argument = |(name, value): (String, Node)| {
            let name = Node::from_value(&name.into(), &value.origin);
            Node {
                origin: name.origin.clone(),
                content: Content::Map(vec![("name".into(), name), ("value".into(), value)]),
            }
        };
        if let Some(slot) = document.slot(path) {
            slot.content = Content::List(entries.into_iter().map(argument).collect());
        }
    }
    let moved = MOVED.into_iter().filter(|(from, ..)| *from == kind);
    moved.filter_map(|(_, old, to, new)| Some((to, new, document.take(old)?))).collect()
}
