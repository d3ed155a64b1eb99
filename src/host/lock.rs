//! One run at a time. The kernel releases a lock when its holder dies, so none is ever stale.

use std::fs::{File, TryLockError};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use crate::digest::sha256;
use crate::error::{Code, Error, Result};

const NODE_LOCK: &str = "/run/bootstrap.lock";

pub struct Lock {
    _held: Option<OwnedFd>,
}

fn busy(what: impl std::fmt::Display) -> Error {
    Error::new(Code::Locked, format!("another run of bootstrap is changing {what}"))
        .hint("wait for it to end, and run this again")
}

impl Lock {
    /// Holds a name among all processes of this machine, without a file.
    pub(super) fn claim(name: &str) -> Option<Self> {
        let socket =
            SocketAddr::from_abstract_name(format!("bootstrap/{name}")).and_then(|name| UnixDatagram::bind_addr(&name));
        socket.ok().map(|socket| Self { _held: Some(socket.into()) })
    }

    /// Locks a sandbox, whose folder need not exist, or else the node. A dry run needs no lock.
    pub fn take(sandbox: Option<&Path>, dry_run: bool) -> Result<Self> {
        if dry_run {
            return Ok(Self { _held: None });
        }
        if let Some(root) = sandbox {
            let name = sha256(root.as_os_str().as_encoded_bytes());
            return Self::claim(&name).ok_or_else(|| busy(root.display()));
        }
        // Other users can write certificates into a folder of their own, but cannot change the node.
        if !super::machine::is_root() {
            return Ok(Self { _held: None });
        }
        let failed = |error| Error::file("lock", NODE_LOCK.as_ref(), &error);
        // Another root may have no /run.
        super::files::make_folder("/run".as_ref(), 0o755).map_err(failed)?;
        let file = File::options().append(true).create(true).mode(0o600).open(NODE_LOCK).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _held: Some(file.into()) }),
            Err(TryLockError::WouldBlock) => Err(busy("this node")),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}
