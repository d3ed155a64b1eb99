//! The files of a `--patches` folder: `TARGET[SUFFIX][+strategic|+merge|+json].yaml` or `.json`.

use serde_json::Value;

use super::component::Component;
use super::strategic;
use super::tree::Node;
use crate::error::{Code, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchTarget {
    Pod(Component),
    Kubelet,
    CoreDns,
    KubeProxy,
}

impl PatchTarget {
    fn all() -> impl Iterator<Item = Self> {
        Component::ALL.into_iter().map(Self::Pod).chain([Self::Kubelet, Self::CoreDns, Self::KubeProxy])
    }

    pub fn prefix(self) -> &'static str {
        match self {
            Self::Pod(component) => component.word(),
            Self::Kubelet => "kubeletconfiguration",
            Self::CoreDns => "corednsdeployment",
            Self::KubeProxy => "kubeproxydaemonset",
        }
    }
}

#[derive(Clone, Debug)]
enum Edit {
    Strategic(Value),
    Merge(Value),
    Json(json_patch::Patch),
}

#[derive(Clone, Debug)]
struct Patch {
    target: PatchTarget,
    /// The file and line, for messages.
    origin: String,
    edit: Edit,
}

#[derive(Clone, Debug, Default)]
pub struct Patches(Vec<Patch>);

fn invalid(origin: &str, why: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidConfig, format!("{origin}: {why}"))
}

impl Patches {
    /// Adds a file's patches after those already here. Returns a warning if its name is not a patch's.
    pub fn add(&mut self, path: &str, read: impl FnOnce() -> Result<Vec<u8>>) -> Result<Option<String>> {
        let name = path.rsplit('/').next().unwrap_or(path);
        let stem = name.strip_suffix(".yaml").or_else(|| name.strip_suffix(".json"));
        let Some((stem, target)) = stem.zip(PatchTarget::all().find(|target| name.starts_with(target.prefix()))) else {
            let targets = PatchTarget::all().map(PatchTarget::prefix).collect::<Vec<_>>().join(", ");
            return Ok(Some(format!(
                "{path}: ignored; a patch's name starts with one of {targets} and ends in .yaml or .json"
            )));
        };
        for node in Node::parse_all(path, &read()?).map_err(|error| invalid(path, error))? {
            let (origin, value) = (node.origin.to_string(), node.to_value());
            let edit = match stem.split_once('+').map_or("strategic", |(_, format)| format) {
                "json" => Edit::Json(
                    serde_json::from_value(value)
                        .map_err(|error| invalid(&origin, format!("not a JSON patch: {error}")))?,
                ),
                "strategic" | "merge" if !value.is_object() => {
                    return Err(invalid(
                        &origin,
                        "expected a map; the name of a JSON patch has `+json` before its extension",
                    ));
                }
                "strategic" => Edit::Strategic(value),
                "merge" => Edit::Merge(value),
                other => {
                    return Err(invalid(path, format!("the patch type {other:?} is not strategic, merge or json")));
                }
            };
            self.0.push(Patch { target, origin, edit });
        }
        Ok(None)
    }

    pub fn apply(&self, target: PatchTarget, mut object: Value) -> Result<Value> {
        for patch in self.0.iter().filter(|patch| patch.target == target) {
            let refuse = |why: String| invalid(&patch.origin, format!("cannot patch {}: {why}", target.prefix()));
            match &patch.edit {
                Edit::Strategic(edit) => strategic::merge(&mut object, edit).map_err(refuse)?,
                Edit::Merge(edit) => json_patch::merge(&mut object, edit),
                Edit::Json(edit) => json_patch::patch(&mut object, edit).map_err(|error| refuse(error.to_string()))?,
            }
            let fits = match target {
                PatchTarget::Pod(_) => {
                    serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(object.clone()).map(drop)
                }
                PatchTarget::CoreDns => {
                    serde_json::from_value::<k8s_openapi::api::apps::v1::Deployment>(object.clone()).map(drop)
                }
                PatchTarget::KubeProxy => {
                    serde_json::from_value::<k8s_openapi::api::apps::v1::DaemonSet>(object.clone()).map(drop)
                }
                PatchTarget::Kubelet => serde_json::from_value::<serde_json::Map<_, _>>(object.clone()).map(drop),
            };
            fits.map_err(|error| refuse(format!("the result is not valid: {error}")))?;
        }
        Ok(object)
    }
}
