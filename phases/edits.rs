//! YAML files that operators edit by hand. An edit is never undone without `--force`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::{PatchTarget, Spec, names_check, yaml};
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

pub fn is_claimed(cx: &Context, path: &Path) -> Result<bool> {
    let digests = cx.read(&cx.layout().digests_of(path))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&digests).contains(&sha256(cx.read(path)?.unwrap_or_default())))
}

/// For a file that is as wanted, so that a later change to what is wanted does not make it look edited.
pub fn adopt(cx: &Context, path: &Path) -> Result<()> {
    if is_claimed(cx, path)? || !cx.exists(&cx.layout().stored_config()) { Ok(()) } else { claim(cx, path, &[]) }
}

/// Naming kubeadm's check for this very file asks for it to be overwritten; `all` does not say as much.
pub fn may_overwrite(cx: &Context, path: &Path) -> bool {
    let check = format!("FileAvailable-{}", path.to_string_lossy().replace('/', "-"));
    cx.spec().options.force || names_check(&cx.spec().init().node.ignored_checks, &check)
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
        let shown = engine::masked(&advice);
        Ok(if shown.contains("<hidden") {
            shown + "Put the real values in the place of those that are hidden."
        } else {
            shown
        })
    }

    /// Refuses content that neither this program nor the cluster's stored configuration accounts for.
    pub fn check(&self, cx: &Context) -> Result<()> {
        let (spec, wanted) = (cx.spec(), (self.render)(cx.spec())?);
        let is_suspect = |present: &&Value| !may_overwrite(cx, &self.path) && !self.is_same(present, &wanted);
        let Some(present) = self.present.as_ref().filter(is_suspect) else { return Ok(()) };
        let precedents = spec.precedents();
        // Nothing says what a node that kubeadm made was last given. What it lacks of the cluster's own additions
        // is taken to be new.
        let follows = !cx.exists(&cx.layout().digests_of(&self.path))
            && spec.upgrade.as_ref().is_some_and(|upgrade| upgrade.follows_cluster);
        let explains = |earlier: &Spec| {
            let Ok(full) = (self.render)(earlier) else { return false };
            let is_between = |bare: Value| {
                meaning::is_between(&self.plain(&bare, &bare), &self.plain(present, &full), &self.plain(&full, &full))
            };
            self.is_same(present, &full)
                || (follows && (self.render)(&earlier.without_additions()).is_ok_and(is_between))
        };
        if is_claimed(cx, &self.path)? || precedents.iter().any(explains) {
            return Ok(());
        }
        let origin = precedents.first().unwrap_or(spec);
        let base = (self.render)(origin)?;
        let diff = engine::diff(&yaml::write(&self.plain(present, &base)), &yaml::write(&self.plain(&base, &base)));
        let advice = self.advice(spec, origin.clone(), present)?;
        let message =
            format!("{} was edited, and this run would undo that:\n{diff}\n{}", self.path.display(), advice.trim_end());
        Err(Error::new(Code::FileEdited, message)
            .hint("to drop the edit, or a setting that the cluster has since changed, pass --force"))
    }

    /// What the file should hold, unless it means that already.
    pub fn due(&self, cx: &Context) -> Result<Option<Value>> {
        let wanted = (self.render)(cx.spec())?;
        if self.present.as_ref().is_some_and(|present| self.is_same(present, &wanted)) {
            adopt(cx, &self.path).map(|()| None)
        } else {
            Ok(Some(wanted))
        }
    }
}
