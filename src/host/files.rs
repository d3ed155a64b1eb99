//! Reading files, and replacing them whole or not at all.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use k8s_openapi::jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags};

use super::mounts;
use crate::config::yaml;
use crate::error::{Error, Result};

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// A file that has to exist. Reading stops just past the size that parsers refuse.
pub fn read_required(path: &Path) -> Result<Vec<u8>> {
    read_limited(path).map_err(|error| Error::file("read", path, &error))
}

/// Nothing if the file is missing.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    unless_missing(read_limited(path)).map_err(|error| Error::file("read", path, &error))
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// When a file last changed. A time in the future comes from a clock that was set back, and says nothing.
pub fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok().filter(|time| *time <= SystemTime::now())
}

/// The entries of a folder, by name. A missing folder has none.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = unless_missing(paths).map_err(|error| Error::file("list", folder, &error))?.unwrap_or_default();
    paths.sort();
    Ok(paths)
}

/// Makes a folder with `mode`, and its missing parents with 0755, whatever the umask.
pub fn make_folder(folder: &Path, mode: u32) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    make_folder(parent, 0o755)?;
    match fs::DirBuilder::new().mode(mode).create(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && folder.is_dir() => return Ok(()),
        made => made?,
    }
    fs::set_permissions(folder, Permissions::from_mode(mode))?;
    File::open(parent)?.sync_all()
}

/// A name beside `path` that the kubelet, which skips dot-files, does not take for a manifest.
fn hidden_sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), suffix.as_ref()]);
    path.with_file_name(name)
}

/// Whether `candidate` is a backup or an unfinished write of `path`.
pub fn is_leftover_of(candidate: &Path, path: &Path) -> bool {
    candidate.as_os_str().as_encoded_bytes().starts_with(hidden_sibling(path, ".").as_os_str().as_encoded_bytes())
}

/// Keeps the file's present content under another name, and returns that name.
pub fn back_up(path: &Path) -> Result<PathBuf> {
    let backup = hidden_sibling(path, &Timestamp::now().strftime(".%Y%m%dT%H%M%S%.3fZ.bak").to_string());
    // A link would keep the old file alive, and a server that watches it would never move on to the new one.
    let failed = |error| Error::file("back up", path, &error);
    write(&backup, &fs::read(path).map_err(failed)?, fs::metadata(path).map_err(failed)?.permissions().mode() & 0o777)?;
    Ok(backup)
}

/// A file's next content, under a hidden name until it is whole. After a crash at any point, the file has
/// either its old content or the new, and never a wider mode.
pub struct Replacement {
    path: PathBuf,
    temporary: PathBuf,
    file: File,
}

impl Replacement {
    pub fn begin(path: &Path, mode: u32) -> Result<Self> {
        let temporary = hidden_sibling(path, ".tmp");
        let steps = || {
            make_folder(path.parent().unwrap_or(path), 0o755)?;
            // Made afresh, so that a link left under this name is not followed.
            unless_missing(fs::remove_file(&temporary))?;
            let file = File::options().write(true).create_new(true).mode(mode).open(&temporary)?;
            file.set_permissions(Permissions::from_mode(mode)).map(|()| file)
        };
        let file = steps().map_err(|error| Error::file("write", path, &error))?;
        Ok(Self { path: path.to_owned(), temporary, file })
    }

    /// Where the content can be read meanwhile.
    pub fn draft(&self) -> &Path {
        &self.temporary
    }

    pub fn write(&mut self, part: &[u8]) -> Result<()> {
        self.file.write_all(part).map_err(|error| Error::file("write", &self.path, &error))
    }

    pub fn finish(self) -> Result<()> {
        let steps = || {
            self.file.sync_all()?;
            fs::rename(&self.temporary, &self.path)?;
            File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
        };
        steps().map_err(|error| Error::file("write", &self.path, &error))
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temporary);
    }
}

pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let mut replacement = Replacement::begin(path, mode)?;
    replacement.write(content)?;
    replacement.finish()
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(|error| Error::file("move", from, &error))
}

/// Gives each of two folders the other's name in one step. The second need not exist.
pub fn exchange(one: &Path, other: &Path) -> Result<()> {
    let flags = if other.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
    let steps = || {
        rustix::fs::renameat_with(CWD, one, CWD, other, flags)?;
        [one, other].iter().try_for_each(|path| File::open(path.parent().unwrap_or(path))?.sync_all())
    };
    steps().map_err(|error: io::Error| Error::file("replace", other, &error))
}

/// The largest parts of a folder's content that can go without touching any of the mount points.
fn around(folder: &Path, mounts: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut parts = Vec::new();
    for entry in list(folder)?.into_iter().filter(|entry| !mounts.contains(entry)) {
        if mounts.iter().any(|point| point.starts_with(&entry)) {
            parts.extend(around(&entry, mounts)?)
        } else {
            parts.push(entry)
        }
    }
    Ok(parts)
}

/// What emptying a folder removes: all that is on the folder's own file system.
pub fn contents(folder: &Path) -> Result<Vec<PathBuf>> {
    let Ok(real) = folder.canonicalize() else { return Ok(Vec::new()) };
    Ok(around(&real, &mounts::inside(&real)?)?.into_iter().filter(|entry| *entry != real.join("lost+found")).collect())
}

/// Removes a file, a link or a folder. It follows no link and leaves whatever is mounted at or below `path`.
pub fn remove(path: &Path) -> Result<()> {
    let failed = |error| Error::file("remove", path, &error);
    let Some(entry) = unless_missing(fs::symlink_metadata(path)).map_err(failed)? else { return Ok(()) };
    let mounts = if entry.is_symlink() { Vec::new() } else { mounts::within(path)? };
    match mounts.last() {
        None if entry.is_dir() => fs::remove_dir_all(path).map_err(failed),
        None => fs::remove_file(path).map_err(failed),
        Some(shallowest) if path.canonicalize().is_ok_and(|real| real == *shallowest) => Ok(()),
        Some(_) => contents(path)?.iter().try_for_each(|part| remove(part)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_file_and_its_folders_get_their_modes() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("a/b/file");
        make_folder(&root.path().join("a/b"), 0o700).unwrap();
        write(&path, b"x", 0o600).unwrap();
        assert_eq!([mode(&root.path().join("a")), mode(&root.path().join("a/b")), mode(&path)], [0o755, 0o700, 0o600]);
        assert_eq!(list(&root.path().join("a/b")).unwrap(), [path]);
    }

    #[test]
    fn a_link_at_the_temporary_name_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let (path, victim) = (root.path().join("file"), root.path().join("victim"));
        fs::write(&victim, "kept").unwrap();
        std::os::unix::fs::symlink(&victim, root.path().join(".file.tmp")).unwrap();
        write(&path, b"new", 0o600).unwrap();
        assert_eq!((read(&path).unwrap(), read(&victim).unwrap()), (Some(b"new".into()), Some(b"kept".into())));
    }

    #[test]
    fn a_backup_keeps_the_old_content_and_mode() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("ca.key");
        write(&path, b"old", 0o600).unwrap();
        let backup = back_up(&path).unwrap();
        write(&path, b"new", 0o644).unwrap();
        assert_eq!((read_required(&backup).unwrap(), mode(&backup)), (b"old".into(), 0o600));
        assert!(is_leftover_of(&backup, &path) && !is_leftover_of(&path, &path));
    }
}
