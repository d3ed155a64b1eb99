//! Who a stopped etcd member is and who it knows of, read from its log and its bbolt database.
//!
//! `reset` needs this when no member answers: the manifest of a founding member does not name those that
//! joined later, so only the data can say whether others depend on it.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256};
use prost::Message;

use crate::cluster::etcd::Member;
use crate::grpc::messages;

const MAGIC: u64 = 0xED0C_DAED;
const HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH_PAGE: u64 = 1;
/// Far more than the two buckets that are read can hold; it bounds the work on a damaged file.
const MOST_PAGES: usize = 256;

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..at.checked_add(width)?)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

struct Database {
    file: File,
    page_size: u64,
}

impl Database {
    fn open(path: &Path) -> Option<Self> {
        let mut database = Self { file: File::open(path).ok()?, page_size: 0 };
        let head = database.read(0, 32).filter(|head| number(head, HEADER, 4) == Some(MAGIC))?;
        database.page_size = number(&head, HEADER + 8, 4)?;
        Some(database)
    }

    /// The top page of a bucket's tree.
    fn bucket(&self, wanted: &[u8]) -> Option<Vec<u8>> {
        // Commits alternate between two meta pages, each of which holds a transaction id and the root's page.
        let meta = |id| self.page(id).filter(|page| number(page, HEADER, 4) == Some(MAGIC));
        let latest = [0, 1].into_iter().filter_map(meta).max_by_key(|page| number(page, HEADER + 48, 8))?;
        let buckets = self.entries(self.page(number(&latest, HEADER + 16, 8)?)?)?;
        let (_, bucket) = buckets.into_iter().find(|(name, _)| name == wanted)?;
        // A small bucket has no page of its own, and follows its header.
        match number(&bucket, 0, 8)? {
            0 => Some(bucket.get(16..)?.to_vec()),
            id => self.page(id),
        }
    }

    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(length).ok().filter(|length| *length <= 16 << 20)?];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    fn page(&self, id: u64) -> Option<Vec<u8>> {
        let offset = id.checked_mul(self.page_size)?;
        let overflow = number(&self.read(offset, HEADER as u64)?, 12, 4)?;
        self.read(offset, self.page_size.checked_mul(overflow + 1)?)
    }

    /// The keys and values of the tree whose top page is `top`.
    fn entries(&self, top: Vec<u8>) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
        let (mut pages, mut entries, mut budget) = (vec![top], Vec::new(), MOST_PAGES);
        while let Some(page) = pages.pop() {
            for at in (0..number(&page, 10, 2)? as usize).map(|index| HEADER + index * ELEMENT) {
                if number(&page, 8, 2)? == BRANCH_PAGE {
                    budget = budget.checked_sub(1)?;
                    pages.push(self.page(number(&page, at + 8, 8)?)?);
                    continue;
                }
                let field = |offset| number(&page, at + offset, 4).map(|value| value as usize);
                let (key, rest) = page.get(at + field(4)?..)?.split_at_checked(field(8)?)?;
                entries.push((key.to_vec(), rest.get(..field(12)?)?.to_vec()));
            }
        }
        Some(entries)
    }
}

messages! {
    LogRecord { 1 [int64] kind: i64, 3 [bytes = "vec"] data: Vec<u8>, }
    LogMetadata { 1 [uint64] member_id: u64, }
}

/// The id of the member whose write-ahead log this is. Each of its files starts with a checksum record and
/// then that.
pub fn member_id(log_folder: &Path) -> Option<u64> {
    let path = super::files::list(log_folder)
        .ok()?
        .into_iter()
        .find(|path| path.extension().is_some_and(|extension| extension == "wal"))?;
    let mut head = [0; 256];
    File::open(path).ok()?.read_exact_at(&mut head, 0).ok()?;
    // A frame is a length of 7 bytes, a byte that counts the padding, the record and the padding.
    let second = 8 + number(&head, 0, 7)? as usize + usize::from(head[7] & 7);
    let record = LogRecord::decode(head.get(second + 8..)?.get(..number(&head, second, 7)? as usize)?).ok()?;
    LogMetadata::decode(record.data.as_slice()).ok().filter(|_| record.kind == 1).map(|metadata| metadata.member_id)
}

/// Every member, by id and peer URLs only, or nothing if there is no readable database.
pub fn members(data_folder: &Path) -> Option<Vec<Member>> {
    let database = Database::open(&data_folder.join("member/snap/db"))?;
    let member = |(_, json): (_, Vec<u8>)| {
        let stored: serde_json::Value = serde_json::from_slice(&json).ok()?;
        Some(Member {
            id: stored["id"].as_u64()?,
            peer_urls: serde_json::from_value(stored["peerURLs"].clone()).ok()?,
            ..Member::default()
        })
    };
    database.entries(database.bucket(b"members")?)?.into_iter().map(member).collect()
}

pub fn is_database(path: &Path) -> bool {
    Database::open(path).is_some()
}

/// The revision of the last change in a member's data. Each of its keys starts with one.
pub fn revision(data_folder: &Path) -> Option<u64> {
    let database = Database::open(&data_folder.join("member/snap/db"))?;
    let mut page = database.bucket(b"key")?;
    for _ in 0..MOST_PAGES {
        if number(&page, 8, 2)? != BRANCH_PAGE {
            break;
        }
        page = database.page(number(
            &page,
            HEADER + (number(&page, 10, 2)? as usize).checked_sub(1)? * ELEMENT + 8,
            8,
        )?)?;
    }
    Some(u64::from_be_bytes(*database.entries(page)?.pop()?.0.first_chunk()?))
}

/// Says why a file is no whole snapshot, which is a database followed by its SHA-256. Returns
/// whether it holds any of the texts.
pub fn check_snapshot(path: &Path, texts: &[String]) -> Result<bool, String> {
    let unreadable = |error: std::io::Error| error.to_string();
    let mut file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let database = Database::open(path).ok_or("it is not an etcd database")?;
    let length = size
        .checked_sub(32)
        .filter(|length| length % 512 == 0)
        .ok_or("it is cut short, or was copied from a data folder and has no checksum")?;
    let (mut digest, mut window, mut stated, mut is_found) = (Context::new(&SHA256), Vec::new(), [0; 32], false);
    let mut content = (&mut file).take(length);
    while let count @ 1.. = (&mut content).take(1 << 20).read_to_end(&mut window).map_err(unreadable)? {
        digest.update(&window[window.len() - count..]);
        is_found = is_found || texts.iter().any(|text| memchr::memmem::find(&window, text.as_bytes()).is_some());
        // A text may lie across two reads.
        window.drain(..window.len().saturating_sub(texts.iter().map(String::len).max().unwrap_or_default()));
    }
    file.read_exact(&mut stated).map_err(unreadable)?;
    if digest.finish().as_ref() != stated {
        return Err("its checksum does not match".to_owned());
    }
    database.bucket(b"key").map(|_| is_found).ok_or_else(|| "it is not an etcd database".to_owned())
}
