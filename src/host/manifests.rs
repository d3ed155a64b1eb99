//! Finding and reading the manifests that a command is given.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::files;
use crate::config::manifest::{self, MAX_BYTES, Manifest};
use crate::error::{Code, Error, Result};

const STANDARD_INPUT: &str = "-";

fn is_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|given| ["yaml", "yml", "json"].iter().any(|known| given.eq_ignore_ascii_case(known)))
}

/// Adds a file, or the manifests at any depth of a folder. Hidden entries are editors' and version control's.
fn gather(path: &Path, seen: &mut BTreeSet<PathBuf>, into: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        into.push(path.to_owned());
    } else if seen.insert(path.canonicalize().map_err(|error| Error::file("read", path, &error))?) {
        for entry in files::list(path)? {
            let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if !is_hidden && (entry.is_dir() || is_manifest(&entry)) {
                gather(&entry, seen, into)?;
            }
        }
    }
    Ok(())
}

/// Every object in these files and folders, or every mistake. `-` is the standard input.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    paths.iter().try_for_each(|path| gather(path, &mut seen, &mut found))?;
    let (mut manifests, mut problems, mut room) = (Vec::new(), Vec::new(), MAX_BYTES);
    for path in &found {
        let (mut bytes, limit) = (Vec::new(), room as u64 + 1);
        let (name, outcome) = match path.to_string_lossy() {
            name if name == STANDARD_INPUT => ("stdin".into(), std::io::stdin().take(limit).read_to_end(&mut bytes)),
            name => (name, std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))),
        };
        let too_much = || format!("{name}: the manifests are larger than the limit of {} MiB in all", MAX_BYTES >> 20);
        let size = outcome.map_err(|error| Error::file("read", path, &error))?;
        room = room.checked_sub(size).ok_or_else(|| Error::new(Code::InvalidManifest, too_much()))?;
        for parsed in manifest::parse(&name, &bytes) {
            parsed.map_or_else(|problem| problems.push(problem), |manifest| manifests.push(manifest));
        }
    }
    Error::all(problems)?;
    if manifests.is_empty() {
        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        return Err(Error::new(Code::InvalidManifest, format!("there is no object in {}", names.join(", ")))
            .hint("in a folder, the files that end in .yaml, .yml or .json are read"));
    }
    Ok(manifests)
}
