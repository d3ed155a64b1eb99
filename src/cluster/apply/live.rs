//! Reading many objects in few requests.

use std::collections::BTreeMap;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::catalog::Item;
use super::session::{Session, each};
use crate::error::{Error, Result};

/// Fewer objects of one collection are fetched one by one.
const WORTH_A_LIST: usize = 4;
const PAGE: usize = 500;
/// A list is given up once it has held this many objects for each that is wanted, so that the cost follows
/// the input and not the cluster.
const STRANGERS: usize = 5;

impl Session<'_> {
    /// The wanted objects that a list found, and whether it came to the end.
    async fn list(&self, wanted: &[&Item]) -> (BTreeMap<String, Value>, bool) {
        let mut names: BTreeMap<_, _> = wanted.iter().map(|item| (item.id.name.clone(), Value::Null)).collect();
        let (first, mut from) = (wanted[0], String::new());
        let mut room = if wanted.len() < WORTH_A_LIST { 0 } else { wanted.len() * STRANGERS };
        while room > 0 {
            let limit = room.min(PAGE);
            let path = format!("{}?limit={limit}&continue={from}", first.collection());
            // A user who may not list may still get.
            let Ok(mut page) = self.send(Method::GET, &path, None).await else { break };
            for mut object in page["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                if let Some(slot) = object["metadata"]["name"].as_str().and_then(|name| names.get_mut(name)) {
                    (object["apiVersion"], object["kind"]) =
                        (first.id.api_version.clone().into(), first.id.kind.clone().into());
                    *slot = object;
                }
            }
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => from = utf8_percent_encode(token, NON_ALPHANUMERIC).to_string(),
                None => return (names, true),
            }
            room -= limit;
        }
        (names, false)
    }

    /// The objects as they are now, in the same order.
    pub async fn read(&self, wanted: &[&Item]) -> Vec<Result<Option<Value>>> {
        let mut collections = BTreeMap::<_, Vec<_>>::new();
        wanted.iter().for_each(|item| collections.entry(item.collection()).or_default().push(*item));
        let lists = each(collections.values(), async |members| self.list(members).await).await;
        let mut lists: BTreeMap<_, _> = collections.keys().zip(lists).collect();
        let listed = wanted.iter().map(|item| {
            let list = lists.get_mut(&item.collection());
            (item, list.map(|(found, is_whole)| (found.remove(&item.id.name).filter(Value::is_object), *is_whole)))
        });
        each(listed, async |(item, listed)| match listed {
            Some((found, is_whole)) if found.is_some() || is_whole => Ok(found),
            _ => self.get(&item.path()).await.map_err(Error::from),
        })
        .await
    }
}
