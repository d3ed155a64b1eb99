//! YAML files that operators edit by hand. An edit is never undone without `--force`.

use std::path::{Path, PathBuf};

use aws_lc_rs::digest;
use serde_json::Value;

use crate::config::{Spec, yaml};
use crate::engine::{self, Context, File};
use crate::error::{Code, Error, Result};

pub struct Editable<'a> {
    pub path: PathBuf,
    /// What the file holds, unless it is missing or so damaged that there is nothing to keep.
    pub present: Option<Value>,
    pub render: &'a dyn Fn(&Spec) -> Result<Value>,
    /// Whether what is on disk does what the wanted content would.
    pub same: fn(&Value, &Value) -> bool,
}

fn fingerprint(content: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, content))
}

fn was_written_here(cx: &Context, path: &Path) -> Result<bool> {
    let written = cx.read(&cx.layout().digests_of(path))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&written).contains(&fingerprint(&cx.read(path)?.unwrap_or_default())))
}

impl Editable<'_> {
    /// Refuses content that neither this program nor the cluster's stored configuration accounts for.
    pub fn check(&self, cx: &Context) -> Result<()> {
        let wanted = (self.render)(cx.spec())?;
        // Naming kubeadm's check for this very file asks for it to be overwritten; `all` does not say as much.
        let check = format!("FileAvailable-{}", self.path.to_string_lossy().replace('/', "-"));
        let is_allowed = cx.spec().options.force
            || cx.spec().init().node.ignored_checks.iter().any(|name| name.eq_ignore_ascii_case(&check));
        let Some(present) = self.present.as_ref().filter(|_| !is_allowed) else { return Ok(()) };
        let before = || cx.spec().as_running().and_then(|running| (self.render)(&running).ok());
        if (self.same)(present, &wanted)
            || was_written_here(cx, &self.path)?
            || before().is_some_and(|before| (self.same)(present, &before))
        {
            return Ok(());
        }
        let diff = engine::diff(&yaml::write(present), &yaml::write(&wanted));
        Err(Error::new(
            Code::FileEdited,
            format!("{} was edited, and this run would undo that:\n{}", self.path.display(), diff.trim_end()),
        )
        .hint("to keep the edit, put it in the configuration or in --patches; to drop it, pass --force"))
    }

    /// Writes the file unless it means the same already, and returns what it holds then.
    pub fn ensure(self, cx: &Context, file: fn(PathBuf, String) -> File) -> Result<Value> {
        let wanted = (self.render)(cx.spec())?;
        if let Some(present) = self.present.filter(|present| (self.same)(present, &wanted)) {
            return Ok(present);
        }
        // The old content is noted too, so that a run killed before the write does not take it for an edit.
        let (old, text) = (cx.read(&self.path)?, yaml::write(&wanted));
        let digests: String =
            old.as_deref().into_iter().chain([text.as_bytes()]).map(|content| fingerprint(content) + "\n").collect();
        cx.record(&File::private(cx.layout().digests_of(&self.path), digests))?;
        cx.ensure(file(self.path, text).with_diff(), "")?;
        Ok(wanted)
    }
}
