//! One run's requests: how many at a time, and how long each is tried.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::catalog::{Item, Key, Resource};
use super::{Observer, Options};
use crate::cluster::{Api, ApiError};
use crate::error::Error;
use crate::retry::Patience;

/// Enough to keep a server's cores busy while etcd syncs, and well within its share for one user.
const AT_ONCE: usize = 32;
const INTERVAL: Duration = Duration::from_millis(100);

pub(super) type Answer<T = Value> = Result<T, ApiError>;

pub(super) struct Session<'a> {
    pub api: &'a Api,
    pub options: &'a Options,
    pub dry_run: bool,
    pub observer: &'a dyn Observer,
    /// The objects of the input.
    pub given: RefCell<BTreeSet<Key>>,
    /// When this run wrote an object, or pretended to.
    pub written: RefCell<BTreeMap<Key, Instant>>,
    /// The answers to access reviews, by question.
    pub rights: RefCell<BTreeMap<String, bool>>,
    pub resources: RefCell<BTreeMap<String, Vec<Resource>>>,
    slots: Semaphore,
    last_success: Cell<Instant>,
}

/// Runs `work` on some inputs at a time, and keeps their order.
pub(super) async fn each<I, T>(inputs: impl IntoIterator<Item = I>, work: impl AsyncFn(I) -> T) -> Vec<T> {
    let work = &work;
    let started = futures::stream::iter(inputs.into_iter().enumerate());
    let running = started.map(async |(index, input)| (index, work(input).await)).buffer_unordered(AT_ONCE);
    let mut results: Vec<_> = running.collect().await;
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

impl<'a> Session<'a> {
    pub fn new(api: &'a Api, options: &'a Options, dry_run: bool, observer: &'a dyn Observer) -> Self {
        let (given, written, rights, resources) = Default::default();
        let (slots, last_success) = (Semaphore::new(AT_ONCE), Cell::new(Instant::now()));
        Self { api, options, dry_run, observer, given, written, rights, resources, slots, last_success }
    }

    pub fn learn(&self, items: &[Item]) {
        self.given.borrow_mut().extend(items.iter().map(Item::key));
    }

    /// Sends a request again while the server asks for that, or while `is_passing` says that its refusal will not
    /// last. Other faults are borne only until the whole run has had no success for the client's patience, so
    /// that a dead server costs that time once and not once for each object.
    pub async fn send_despite(
        &self,
        (method, path, body): (Method, &str, Option<(&str, &Value)>),
        is_passing: impl Fn(&ApiError) -> bool,
    ) -> Answer {
        let last = RefCell::new(None);
        let attempt = || async {
            let _slot = self.slots.acquire().await;
            let error = match self.api.try_call(method.clone(), path, body).await {
                Ok(answer) => {
                    self.last_success.set(Instant::now());
                    return Ok(answer);
                }
                Err(error) => error,
            };
            let is_asked = error.retry_after().is_some() || error.is(|status| status.code == 429);
            let is_borne = error.is_transient() && self.last_success.get().elapsed() < self.api.patience();
            let verdict = Error::from(error.clone());
            let verdict =
                if is_asked || is_borne || is_passing(&error) { verdict.transient() } else { verdict.finally() };
            last.replace(Some(error));
            Err(verdict)
        };
        let outcome = Patience { interval: INTERVAL, timeout: self.options.timeout }.retry(attempt).await;
        outcome.map_err(|error| last.take().unwrap_or(ApiError::Impossible(error.message)))
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Answer {
        self.send_despite((method, path, body.map(|body| (crate::cluster::api::JSON, body))), |_| false).await
    }

    /// Nothing if there is no such thing.
    pub async fn get(&self, path: &str) -> Answer<Option<Value>> {
        crate::cluster::api::absent_if(self.send(Method::GET, path, None).await, |status| status.code == 404)
    }
}
