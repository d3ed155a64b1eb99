//! Files as effects.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Action, Effects, Event, diff};
use crate::error::{Error, Result};
use crate::host::files;

/// A file as it should be.
pub struct File {
    path: PathBuf,
    content: Vec<u8>,
    mode: u32,
    shows_diff: bool,
    backed_up: bool,
}

impl File {
    /// Readable by all, such as a certificate.
    pub fn public(path: PathBuf, content: impl Into<Vec<u8>>) -> Self {
        Self { path, content: content.into(), mode: 0o644, shows_diff: false, backed_up: true }
    }

    /// Readable by its owner only.
    pub fn private(path: PathBuf, content: impl Into<Vec<u8>>) -> Self {
        Self { mode: 0o600, ..Self::public(path, content) }
    }

    /// For text that holds no secret.
    pub fn with_diff(self) -> Self {
        Self { shows_diff: true, ..self }
    }

    /// For a file whose old content is of no use to anyone.
    pub fn without_backup(self) -> Self {
        Self { backed_up: false, ..self }
    }
}

impl Effects {
    fn planned<T>(&self, path: &Path, pick: impl FnOnce(&(Vec<u8>, SystemTime)) -> T) -> Option<T> {
        self.run.plan.as_ref()?.borrow().files.get(path).map(pick)
    }

    /// A file's content, or nothing if it is missing.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.planned(path, |(content, _)| content.clone())
            .map_or_else(|| files::read(path), |content| Ok(Some(content)))
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.planned(path, |_| ()).is_some() || path.exists()
    }

    /// The first of the files that changed after `time`.
    pub fn changed_since<'a>(&self, time: SystemTime, paths: &'a [PathBuf]) -> Option<&'a PathBuf> {
        let modified = |path| self.planned(path, |(_, written)| *written).or_else(|| files::modified(path));
        paths.iter().find(|path| modified(path).is_some_and(|modified| modified > time))
    }

    /// Writes a file without reporting it: only for notes that go with a change that is reported.
    pub fn record(&self, file: &File) -> Result<()> {
        if let Some(plan) = &self.run.plan {
            plan.borrow_mut().files.insert(file.path.clone(), (file.content.clone(), SystemTime::now()));
            return Ok(());
        }
        let layout = self.layout();
        for folder in [&layout.manifests, &layout.kubelet, &layout.state]
            .into_iter()
            .filter(|folder| file.path.starts_with(folder))
        {
            self.make_private_folder(folder)?;
        }
        files::write(&file.path, &file.content, file.mode)
    }

    /// Writes a file unless it has this content already. `reason` is reported if it replaces another.
    pub fn ensure(&self, file: File, reason: &str) -> Result<()> {
        let old = self.read(&file.path)?;
        if old.as_ref() == Some(&file.content) {
            self.detail(format!("{} is up to date", file.path.display()));
            return Ok(());
        }
        let mut change = match old {
            Some(_) => self.change(file.path.display(), Action::Updated, reason),
            None => self.change(file.path.display(), Action::Created, ""),
        };
        if old.is_some() && file.backed_up && !self.is_dry() {
            change.backup = Some(files::back_up(&file.path)?);
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        change.diff = file.shows_diff.then(|| diff(&text(&old.unwrap_or_default()), &text(&file.content)));
        self.record(&file)?;
        self.emit(Event::Changed(change));
        Ok(())
    }

    /// Makes a folder for a file that is reported.
    pub fn make_private_folder(&self, folder: &Path) -> Result<()> {
        if self.is_dry() {
            Ok(())
        } else {
            files::make_folder(folder, 0o700).map_err(|error| Error::file("make", folder, &error))
        }
    }

    /// Removes what a folder holds, and leaves the folder.
    pub async fn empty(&self, folder: &Path) -> Result<()> {
        let parts = files::contents(folder)?;
        if parts.iter().all(|part| self.has_acted(Action::Deleted, part.display())) {
            return Ok(());
        }
        let removal = async { parts.iter().try_for_each(|part| files::remove(part)) };
        self.act(Action::Deleted, folder.join("*").display(), "", removal).await
    }

    /// Removes a file or folder, if it is there.
    pub async fn remove(&self, path: &Path, reason: &str) -> Result<()> {
        let was_planned = self.run.plan.as_ref().is_some_and(|plan| plan.borrow_mut().files.remove(path).is_some());
        if !was_planned && path.symlink_metadata().is_err() {
            return Ok(());
        }
        self.act(Action::Deleted, path.display(), reason, async { files::remove(path) }).await
    }
}
