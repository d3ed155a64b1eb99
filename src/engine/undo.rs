//! The last content that worked, of each file whose new content has yet to prove itself.
//!
//! The record is a file, so a run that was killed leaves the next one able to confirm or to undo its changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Effects, File};
use crate::digest::sha256;
use crate::error::Result;
use crate::host::files;

#[derive(Serialize, Deserialize)]
pub struct Earlier {
    /// Nothing if there was no such file, or for a manifest if it did not work.
    pub content: Option<String>,
    pub mode: u32,
    /// The digests of what has been written since. Any other content is someone else's, and is not undone.
    written: Vec<String>,
    /// The new content has been seen to work, though the change as a whole has not.
    #[serde(default)]
    pub has_worked: bool,
}

impl Effects {
    /// The files that this program has changed and has not seen working since.
    pub fn unconfirmed(&self) -> Result<BTreeMap<PathBuf, Earlier>> {
        let stored = self.read(&self.layout().undo_record())?.unwrap_or_default();
        let mut entries: BTreeMap<PathBuf, Earlier> = serde_json::from_slice(&stored).unwrap_or_default();
        entries.retain(|path, earlier| {
            self.read(path).ok().flatten().is_some_and(|now| earlier.written.contains(&sha256(now)))
        });
        Ok(entries)
    }

    fn keep_record(&self, entries: &BTreeMap<PathBuf, Earlier>) -> Result<()> {
        let path = self.layout().undo_record();
        if entries.is_empty() && !self.is_dry() {
            return files::remove(&path);
        }
        self.record(&File::private(path, serde_json::json!(entries).to_string()))
    }

    /// Comes before the write. The oldest content is the one that is kept.
    pub(super) fn note_earlier(&self, path: &Path, old: Option<&[u8]>, mode: u32, new: &[&[u8]]) -> Result<()> {
        let (mut entries, content) = (self.unconfirmed()?, old.map(|old| String::from_utf8_lossy(old).into_owned()));
        let earlier =
            entries.entry(path.to_owned()).or_insert(Earlier { content, mode, written: Vec::new(), has_worked: false });
        earlier.written.extend(new.iter().map(sha256));
        self.keep_record(&entries)
    }

    pub fn note_working(&self, path: &Path) -> Result<()> {
        let mut entries = self.unconfirmed()?;
        let Some(earlier) = entries.get_mut(path).filter(|earlier| !earlier.has_worked) else { return Ok(()) };
        earlier.has_worked = true;
        self.keep_record(&entries)
    }

    /// From now on, nothing that has been changed is put back.
    pub fn confirm(&self) -> Result<()> {
        if self.exists(&self.layout().undo_record()) { self.keep_record(&BTreeMap::new()) } else { Ok(()) }
    }
}
