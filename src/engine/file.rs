//! Files as effects.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Action, Change, Effects, Event, diff};
use crate::error::{Error, Result};
use crate::host::files;

/// A file as it should be.
pub struct File {
    path: PathBuf,
    content: Vec<u8>,
    mode: u32,
    shows_diff: bool,
    backed_up: bool,
    is_revertible: bool,
    is_tracked: bool,
}

impl File {
    pub fn with_mode(path: PathBuf, content: impl Into<Vec<u8>>, mode: u32) -> Self {
        Self {
            path,
            content: content.into(),
            mode,
            shows_diff: false,
            backed_up: true,
            is_revertible: false,
            is_tracked: false,
        }
    }

    /// Readable by all, such as a certificate.
    pub fn public(path: PathBuf, content: impl Into<Vec<u8>>) -> Self {
        Self::with_mode(path, content, 0o644)
    }

    /// Readable by its owner only.
    pub fn private(path: PathBuf, content: impl Into<Vec<u8>>) -> Self {
        Self::with_mode(path, content, 0o600)
    }

    /// For text that holds no secret.
    pub fn with_diff(self) -> Self {
        Self { shows_diff: true, ..self }
    }

    /// Whether the old content worked, and is to be put back if the new does not.
    pub fn revertible(self, is_revertible: bool) -> Self {
        Self { is_revertible, ..self }
    }

    /// For a file whose new content has to be seen working, though there is nothing to go back to.
    pub fn tracked(self) -> Self {
        Self { is_tracked: true, ..self }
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

    /// The change that writing a file makes, if any. The old content is saved.
    fn prepare(&self, file: &File, reason: &str, interim: &[u8]) -> Result<Option<Change>> {
        let old = self.read(&file.path)?;
        if old.as_ref() == Some(&file.content) {
            self.detail(format!("{} is up to date", file.path.display()));
            return Ok(None);
        }
        let mut change = match old {
            Some(_) => self.change(file.path.display(), Action::Updated, reason),
            None => self.change(file.path.display(), Action::Created, ""),
        };
        if old.is_some() && file.backed_up && !self.is_dry() {
            change.backup = Some(files::back_up(&file.path)?);
        }
        if file.is_revertible || file.is_tracked {
            self.note_earlier(
                &file.path,
                old.as_deref().filter(|_| file.is_revertible),
                file.mode,
                &[interim, &file.content],
            )?;
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        change.diff = file.shows_diff.then(|| diff(&text(&old.unwrap_or_default()), &text(&file.content)));
        Ok(Some(change))
    }

    /// Writes a file unless it has this content already. `reason` is reported if it replaces another.
    pub fn ensure(&self, file: File, reason: &str) -> Result<()> {
        let Some(change) = self.prepare(&file, reason, &file.content)? else { return Ok(()) };
        self.record(&file).map(|()| self.emit(Event::Changed(change)))
    }

    /// As [`Self::ensure`], but the file holds `interim` for as long as `meanwhile` takes.
    pub async fn ensure_by_way_of(
        &self,
        file: File,
        reason: &str,
        interim: String,
        meanwhile: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let Some(change) = self.prepare(&file, reason, interim.as_bytes())? else { return Ok(()) };
        self.record(&File::with_mode(file.path.clone(), interim, file.mode))?;
        self.quietly(meanwhile).await?;
        self.record(&file).map(|()| self.emit(Event::Changed(change)))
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
        self.empty_but(folder, None).await
    }

    pub async fn empty_but(&self, folder: &Path, kept: Option<&Path>) -> Result<()> {
        let mut parts = files::contents(folder)?;
        parts.retain(|part| Some(part.as_path()) != kept.and_then(|kept| kept.canonicalize().ok()).as_deref());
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
