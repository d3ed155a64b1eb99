//! YAML files that operators edit by hand. An edit is never undone without `--force`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::{PatchTarget, Spec, yaml};
use crate::digest::sha256;
use crate::engine::{self, Context, File};
use crate::error::{Code, Error, Result};
use crate::render::{keep, meaning};

pub struct Editable<'a> {
    pub path: PathBuf,
    /// A static pod, or else settings of the kubelet.
    pub target: PatchTarget,
    /// What the file holds, unless it is missing or so damaged that there is nothing to keep.
    pub present: Option<Value>,
    pub render: &'a dyn Fn(&Spec) -> Result<Value>,
}

/// Notes that these contents are this program's. The present one is among them, so that a run killed before
/// the write does not take it for an edit.
pub fn claim(cx: &Context, path: &Path, coming: &[&str]) -> Result<()> {
    let present = cx.read(path)?.map(sha256);
    let digests: String = present.into_iter().chain(coming.iter().map(sha256)).map(|digest| digest + "\n").collect();
    cx.record(&File::private(cx.layout().digests_of(path), digests))
}

impl Editable<'_> {
    fn plain(&self, content: &Value, wanted: &Value) -> Value {
        if let PatchTarget::Pod(_) = self.target {
            meaning::of_pod(content, wanted)
        } else {
            meaning::of_settings(content)
        }
    }

    fn is_same(&self, present: &Value, wanted: &Value) -> bool {
        self.plain(present, wanted) == self.plain(wanted, wanted)
    }

    /// What to give this program so that it keeps `edited`, which was made from what `origin` renders.
    fn advice(&self, wanted: &Spec, mut origin: Spec, edited: &Value) -> Result<String> {
        let (base, mut kept) = ((self.render)(&origin)?, wanted.config.clone());
        let (edited, base) = (self.plain(edited, &base), self.plain(&base, &base));
        for config in [&mut origin.config, &mut kept] {
            match self.target {
                PatchTarget::Pod(component) => keep::in_extras(config, component, &base, &edited),
                _ => keep::in_kubelet_settings(config, &base, &edited),
            }
        }
        let (closer, mut advice) = ((self.render)(&origin)?, String::new());
        if kept != wanted.config {
            kept.cluster.version = None;
            advice += &format!("To keep the edit, run `bootstrap init --config` with:\n{}", kept.to_shared_yaml());
        }
        let rest = keep::patch(&self.plain(&closer, &closer), &self.plain(&edited, &closer));
        if !rest.is_empty() {
            let (name, opening) = (self.target.prefix(), if advice.is_empty() { "To keep the edit," } else { "Also" });
            advice += &format!(
                "{opening} put this in the folder of --patches, as {name}-edit+json.yaml:\n{}",
                yaml::write(&rest)
            );
        }
        Ok(engine::masked(&advice))
    }

    /// Refuses content that neither this program nor the cluster's stored configuration accounts for.
    pub fn check(&self, cx: &Context) -> Result<()> {
        let (spec, wanted) = (cx.spec(), (self.render)(cx.spec())?);
        // Naming kubeadm's check for this very file asks for it to be overwritten; `all` does not say as much.
        let check = format!("FileAvailable-{}", self.path.to_string_lossy().replace('/', "-"));
        let is_allowed =
            spec.options.force || spec.init().node.ignored_checks.iter().any(|name| name.eq_ignore_ascii_case(&check));
        let Some(present) = self.present.as_ref().filter(|present| !is_allowed && !self.is_same(present, &wanted))
        else {
            return Ok(());
        };
        let claimed = cx.read(&cx.layout().digests_of(&self.path))?;
        let digest = sha256(cx.read(&self.path)?.unwrap_or_default());
        let precedents = spec.precedents();
        let mut rendered = precedents.iter().filter_map(|earlier| (self.render)(earlier).ok());
        if claimed.as_ref().is_some_and(|digests| String::from_utf8_lossy(digests).contains(&digest))
            || rendered.clone().any(|earlier| self.is_same(present, &earlier))
        {
            return Ok(());
        }
        // Nothing says what a node that kubeadm made was last given, so only what would be lost counts as an edit.
        let follows = claimed.is_none() && spec.upgrade.as_ref().is_some_and(|upgrade| upgrade.follows_cluster);
        if follows && rendered.any(|earlier| meaning::is_within(&self.plain(present, &earlier), &earlier)) {
            return Ok(());
        }
        let origin = precedents.first().unwrap_or(spec);
        let base = (self.render)(origin)?;
        let diff = engine::diff(&yaml::write(&self.plain(present, &base)), &yaml::write(&self.plain(&base, &base)));
        let advice = self.advice(spec, origin.clone(), present)?;
        let message =
            format!("{} was edited, and this run would undo that:\n{diff}\n{}", self.path.display(), advice.trim_end());
        Err(Error::new(Code::FileEdited, message).hint("to drop the edit, pass --force"))
    }

    /// What the file should hold, unless it means that already.
    pub fn due(&self, cx: &Context) -> Result<Option<Value>> {
        let wanted = (self.render)(cx.spec())?;
        Ok((!self.present.as_ref().is_some_and(|present| self.is_same(present, &wanted))).then_some(wanted))
    }
}
