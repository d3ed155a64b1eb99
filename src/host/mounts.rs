//! Mount points, and the processes that keep them busy.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use crate::config::UnmountFlag;
use crate::error::{Error, Result};

const TABLE: &str = "/proc/self/mountinfo";

/// The kernel writes a space, tab, line break or backslash in a path as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte: u8, digit| byte << 3 | (digit & 7)));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// The mount points at or below a path, by its real name, with the last mounted and deepest first.
pub fn within(path: &Path) -> Result<Vec<PathBuf>> {
    let Ok(path) = path.canonicalize() else { return Ok(Vec::new()) };
    let table = fs::read(TABLE).map_err(|error| Error::file("read", TABLE.as_ref(), &error))?;
    let points =
        table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(4)).map(unescape);
    let mut found: Vec<_> = points.filter(|point| point.starts_with(&path)).rev().collect();
    found.sort_by_key(|point| std::cmp::Reverse(point.components().count()));
    Ok(found)
}

/// The mount points strictly inside a folder, which may be a disk of its own.
pub fn inside(folder: &Path) -> Result<Vec<PathBuf>> {
    let real = folder.canonicalize().unwrap_or_default();
    Ok(within(folder)?.into_iter().filter(|point| *point != real).collect())
}

/// Each process of the host that uses one of these mounts, in words. The kubelet and the containers, which
/// are stopped before anything is unmounted, do not count.
pub fn users(points: &[PathBuf]) -> Vec<String> {
    let host = fs::read_link("/proc/self/ns/mnt").ok();
    let user = |process: PathBuf| {
        let pid: u32 = process.file_name()?.to_str()?.parse().ok()?;
        let name = fs::read_to_string(process.join("comm")).ok()?;
        if name.trim() == "kubelet" || fs::read_link(process.join("ns/mnt")).ok() != host {
            return None;
        }
        let open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path());
        let links = ["cwd", "root", "exe"].map(|link| process.join(link)).into_iter().chain(open);
        let point = links
            .filter_map(|link| fs::read_link(link).ok())
            .find_map(|path| points.iter().find(|point| path.starts_with(point)))?;
        Some(format!("{} is in use by {} (process {pid})", point.display(), name.trim()))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| user(entry.path())).collect()
}

pub fn unmount(point: &Path, flags: &[UnmountFlag]) -> Result<()> {
    let bit = |flag: &UnmountFlag| match flag {
        UnmountFlag::Force => UnmountFlags::FORCE,
        UnmountFlag::Detach => UnmountFlags::DETACH,
        UnmountFlag::Expire => UnmountFlags::EXPIRE,
        UnmountFlag::NoFollow => UnmountFlags::NOFOLLOW,
    };
    match rustix::mount::unmount(point, flags.iter().map(bit).collect()) {
        // It went with a mount that it was a copy of.
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        Err(error) => Err(Error::file("unmount", point, &error.into()).transient()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escaped_characters_are_restored() {
        assert_eq!(super::unescape(br"/a\040b\134c"), std::path::Path::new(r"/a b\c"));
    }
}
