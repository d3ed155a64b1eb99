//! SHA-256, as it is written in files and names.

use aws_lc_rs::digest::{SHA256, digest};

pub fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, content.as_ref()))
}
