//! The kinds of document: telling which one a document is, and which one a stray field belongs in.

use serde_json::{Value, json};

use super::cluster::ClusterConfig;
use super::field::{Field, Unknown, choice, closest, problem};
use super::join::{JoinConfig, ResetConfig};
use super::node::InitConfig;
use super::tree::Node;
use super::upgrade::UpgradeConfig;
use super::{fields, passthrough, yaml};

choice!(Kind {
    "InitConfiguration" => Init,
    "ClusterConfiguration" => Cluster,
    "JoinConfiguration" => Join,
    "ResetConfiguration" => Reset,
    "UpgradeConfiguration" => Upgrade,
    "KubeletConfiguration" => Kubelet,
    "KubeProxyConfiguration" => KubeProxy,
});

impl Kind {
    const ALL: [Self; 7] =
        [Self::Init, Self::Cluster, Self::Join, Self::Reset, Self::Upgrade, Self::Kubelet, Self::KubeProxy];

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet.config.k8s.io/v1beta1",
            Self::KubeProxy => "kubeproxy.config.k8s.io/v1alpha1",
            _ => "kubeadm.k8s.io/v1beta4",
        }
    }

    /// `fields` as a whole document of this kind.
    pub fn document(self, fields: &impl serde::Serialize) -> Value {
        let mut document = json!({"apiVersion": self.api_version(), "kind": self});
        passthrough::overlay(&mut document, &json!(fields));
        document
    }

    fn paths(self) -> Vec<String> {
        let mut paths = Vec::new();
        match self {
            Self::Init => InitConfig::paths("", &mut paths),
            Self::Cluster => ClusterConfig::paths("", &mut paths),
            Self::Join => JoinConfig::paths("", &mut paths),
            Self::Reset => ResetConfig::paths("", &mut paths),
            Self::Upgrade => UpgradeConfig::paths("", &mut paths),
            Self::Kubelet => paths.extend(fields::KUBELET.fields().map(|(path, _)| path.to_owned())),
            Self::KubeProxy => paths.extend(fields::KUBE_PROXY.fields().map(|(path, _)| path.to_owned())),
        }
        paths
    }
}

/// Removes a document's header, and says what the document is and whether it is in the older format.
pub(super) fn identify(document: &mut Node) -> Result<Option<(Kind, bool)>, String> {
    let mut header = |key| {
        let missing = problem(&document.origin, key, "missing; every document starts with apiVersion and kind");
        document.take(key).filter(|node| node.text().is_some()).ok_or(missing)
    };
    let (version, kind) = (header("apiVersion")?, header("kind")?);
    // kind and other tools label their documents; kubeadm's types have no such field.
    document.take("metadata");
    let (written, name) = (version.text().unwrap_or_default().trim(), kind.text().unwrap_or_default().trim());
    let Ok(known) = name.parse::<Kind>() else {
        return match closest(name, Kind::ALL.map(Kind::word)) {
            Some(meant) => Err(problem(&kind.origin, "kind", format!("unknown kind {name:?}; did you mean {meant}?"))),
            None if written.starts_with("kubeadm.k8s.io/") => {
                Err(problem(&kind.origin, "kind", format!("unknown kind {name:?}")))
            }
            None => Ok(None),
        };
    };
    let older = written == "kubeadm.k8s.io/v1beta3" && matches!(known, Kind::Init | Kind::Cluster | Kind::Join);
    if older || written == known.api_version() {
        return Ok(Some((known, older)));
    }
    Err(problem(
        &version.origin,
        "apiVersion",
        format!("{written} is not supported for {known}; use {}", known.api_version()),
    ))
}

/// What an unknown key was most likely meant to be, if it is a known one misspelt or misplaced.
pub(super) fn intended(kind: Kind, unknown: &Unknown) -> Option<String> {
    if unknown.key.contains(yaml::NO_BREAK_SPACE) {
        return Some("this line has a no-break space, which YAML does not take for a space".to_owned());
    }
    if let Some(meant) = closest(&unknown.key, unknown.siblings.iter().copied()) {
        return Some(format!("unknown field; did you mean `{meant}`?"));
    }
    std::iter::once(kind).chain(Kind::ALL).find_map(|home| {
        let is_home = |path: &String| path.rsplit('.').next().is_some_and(|key| key.eq_ignore_ascii_case(&unknown.key));
        let places: Vec<_> = home.paths().into_iter().filter(is_home).collect();
        (!places.is_empty()).then(|| format!("this field belongs in {home}, at `{}`", places.join("` or `")))
    })
}
