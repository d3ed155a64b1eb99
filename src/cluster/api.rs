//! Requests to an API server. Each has a deadline, and each failure says whether a retry can help.

use std::collections::BTreeSet;
use std::fmt;
use std::io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::SignedDuration;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::Status;
use serde_json::Value;

use super::ObjectRef;
use crate::error::{Code, Error, Result, root_cause};
use crate::retry::Patience;

const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: usize = 64 << 20;
pub(super) const FIELD_MANAGER: &str = "bootstrap";

pub(super) const JSON: &str = "application/json";
pub(super) const APPLY: &str = "application/apply-patch+yaml";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";

type Request = http::Request<Vec<u8>>;

#[derive(Clone, Debug)]
pub enum ApiError {
    /// The server answered with an error.
    Refused { status: Box<Status>, retry_after: Option<Duration> },
    /// There is no way to the server's machine: no address for its name, no route, or silence.
    Unreachable(String),
    /// No answer came, so a write may or may not have happened.
    Unanswered(String),
    /// No attempt can succeed: the request cannot be made, or the two ends do not trust each other.
    Impossible(String),
}

impl ApiError {
    pub fn is(&self, test: fn(&Status) -> bool) -> bool {
        matches!(self, Self::Refused { status, .. } if test(status))
    }

    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { None }
    }

    /// An apply with an unknown field, or a value of the wrong type, is answered as if the server were at fault.
    pub fn is_about_shape(&self) -> bool {
        self.is(|status| {
            ["failed to create typed patch object", "failed to convert new object"]
                .iter()
                .any(|words| status.message.starts_with(words))
        })
    }

    pub fn is_transient(&self) -> bool {
        match self {
            _ if self.is_about_shape() => false,
            Self::Refused { status, retry_after } => retry_after.is_some() || status.code == 429 || status.code >= 500,
            Self::Unreachable(_) | Self::Unanswered(_) => true,
            Self::Impossible(_) => false,
        }
    }

    fn from_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = root_cause(error);
        let is_unreachable = |error: &(dyn std::error::Error + 'static)| {
            let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            matches!(kind, Some(HostUnreachable | NetworkUnreachable | TimedOut)) || error.to_string() == "dns error"
        };
        if cause.contains("invalid peer certificate") {
            Self::Impossible(cause)
        } else if std::iter::successors(Some(error), |error| error.source()).any(is_unreachable) {
            Self::Unreachable(cause)
        } else {
            Self::Unanswered(cause)
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { status, .. } => write!(f, "{} (HTTP {})", status.message, status.code),
            Self::Unreachable(cause) | Self::Unanswered(cause) | Self::Impossible(cause) => f.write_str(cause),
        }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let retry_after = error.is_transient().then(|| error.retry_after().unwrap_or_default());
        Self { retry_after, ..Self::new(Code::ApiFailed, error) }
    }
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    server: String,
    patience: Patience,
    heard: Arc<Mutex<Heard>>,
}

/// What the headers of the server's answers have said.
#[derive(Default)]
struct Heard {
    /// Such as of a deprecated version.
    warnings: BTreeSet<String>,
    clock_offset: Option<SignedDuration>,
}

/// A failed health check lists every part; only the failing ones say something.
fn summary(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with("[+]")).take(5).collect();
    lines.join("; ").chars().take(400).collect()
}

/// JSON that is also YAML. The server reads an apply as YAML, in which these characters are line breaks or
/// not allowed unless they are escaped.
fn as_yaml(body: &Value) -> Vec<u8> {
    let is_special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let escape = |part: &str| match part.chars().next_back().filter(|last| is_special(*last)) {
        Some(last) => format!("{}\\u{:04x}", &part[..part.len() - last.len_utf8()], u32::from(last)),
        None => part.to_owned(),
    };
    body.to_string().split_inclusive(is_special).map(escape).collect::<String>().into_bytes()
}

impl Api {
    pub fn new(client: kube::Client, server: &str) -> Self {
        Self {
            client,
            server: server.trim_end_matches('/').to_owned(),
            patience: Patience::up_to(Duration::ZERO),
            heard: Arc::default(),
        }
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn patience(&self) -> Duration {
        self.patience.timeout
    }

    pub fn take_warnings(&self) -> BTreeSet<String> {
        self.heard.lock().map(|mut heard| std::mem::take(&mut heard.warnings)).unwrap_or_default()
    }

    /// How far this machine was ahead of the server at its last answer.
    pub fn clock_offset(&self) -> Option<SignedDuration> {
        self.heard.lock().ok()?.clock_offset
    }

    /// Makes the methods that return an [`Error`] retry transient failures for this long.
    pub fn patient_for(self, timeout: Duration) -> Self {
        Self { patience: Patience { interval: Duration::from_millis(200), timeout }, ..self }
    }

    async fn exchange(&self, mut request: Request) -> Result<Vec<u8>, ApiError> {
        request.headers_mut().insert(http::header::USER_AGENT, http::HeaderValue::from_static(FIELD_MANAGER));
        let response =
            self.client.send(request.map(Into::into)).await.map_err(|error| ApiError::from_transport(&error))?;
        let (head, body) = response.into_parts();
        if let Ok(mut heard) = self.heard.lock() {
            heard.clock_offset = head.headers.get(http::header::DATE).and_then(super::clock::offset);
            let texts = head
                .headers
                .get_all(http::header::WARNING)
                .iter()
                .filter_map(|value| value.as_bytes().strip_prefix(b"299 - "));
            heard.warnings.extend(texts.filter_map(|quoted| serde_json::from_slice(quoted).ok()));
        }
        let body = Limited::new(body, LARGEST_ANSWER)
            .collect()
            .await
            .map_err(|error| ApiError::from_transport(&*error))?
            .to_bytes();
        if head.status.is_success() {
            return Ok(body.into());
        }
        let status = serde_json::from_slice::<Status>(&body).ok().filter(Status::is_failure);
        let status = status.unwrap_or_else(|| Status::failure(&summary(&body), "")).with_code(head.status.as_u16());
        let header = head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let detail = status.details.as_ref().map(|details| u64::from(details.retry_after_seconds));
        let retry_after = header.max(detail).filter(|seconds| *seconds > 0).map(Duration::from_secs);
        Err(ApiError::Refused { status: Box::new(status), retry_after })
    }

    async fn send<E: fmt::Display>(&self, request: Result<Request, E>) -> Result<Vec<u8>, ApiError> {
        let request = request.map_err(|error| ApiError::Impossible(error.to_string()))?;
        let late = |_| ApiError::Unanswered(format!("no answer within {} s", REQUEST_DEADLINE.as_secs()));
        tokio::time::timeout(REQUEST_DEADLINE, self.exchange(request)).await.map_err(late)?
    }

    async fn json<E: fmt::Display>(&self, request: Result<Request, E>) -> Result<Value, ApiError> {
        let body = self.send(request).await?;
        serde_json::from_slice(&body)
            .map_err(|_| ApiError::Impossible("the answer is not from a Kubernetes API server".to_owned()))
    }

    /// One attempt to get a path, such as `/readyz`.
    pub async fn fetch(&self, path: &str) -> Result<Vec<u8>, ApiError> {
        self.send(http::Request::get(path).body(Vec::new())).await
    }

    /// One attempt at any request with a JSON answer. A body comes with its media type.
    pub(super) async fn try_call(
        &self,
        method: http::Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let (format, body) = body.map_or((JSON, None), |(format, body)| (format, Some(body)));
        let request = http::Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, format);
        self.json(request.body(body.map(as_yaml).unwrap_or_default())).await
    }

    /// Fails unless the server gives some answer within `timeout`.
    pub async fn check_reachable(&self, timeout: Duration) -> Result<()> {
        let attempt = async || absent_if(self.fetch("/version").await, |_| true).map(drop);
        self.clone().patient_for(timeout).persist("reach the API server".to_owned(), attempt).await
    }

    /// One attempt to create an object.
    pub async fn try_create(&self, object: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let params = PostParams { dry_run, field_manager: Some(FIELD_MANAGER.to_owned()) };
        self.json(ObjectRef::of(object).collection().create(&params, object.to_string().into_bytes())).await
    }

    /// One attempt to get an object.
    pub async fn try_get(&self, object: &ObjectRef) -> Result<Option<Value>, ApiError> {
        absent_if(self.json(object.collection().get(&object.name, &GetParams::default())).await, Status::is_not_found)
    }

    async fn persist<T>(&self, doing: String, attempt: impl AsyncFn() -> Result<T, ApiError>) -> Result<T> {
        let result = self.patience.retry(|| async { Ok(attempt().await?) }).await;
        result.map_err(|error| error.during(format!("cannot {doing} at {}", self.server)))
    }

    pub async fn download(&self, path: &str) -> Result<Vec<u8>> {
        self.persist("download the file".to_owned(), async || self.fetch(path).await).await
    }

    pub async fn get(&self, object: &ObjectRef) -> Result<Option<Value>> {
        self.persist(format!("get {object}"), async || self.try_get(object).await).await
    }

    /// What `pick` takes from each object of `collection`'s kind and namespace that the parameters select.
    async fn gather<T>(&self, collection: &ObjectRef, params: ListParams, pick: impl Fn(Value) -> T) -> Result<Vec<T>> {
        let (mut params, mut found) = (params, Vec::new());
        loop {
            let attempt = async || self.json(collection.collection().list(&params)).await;
            let mut page = self.persist(format!("list {}s", collection.kind), attempt).await?;
            found.extend(page["items"].as_array_mut().map(std::mem::take).into_iter().flatten().map(&pick));
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(token),
                None => return Ok(found),
            }
        }
    }

    pub async fn list(&self, collection: &ObjectRef, params: &ListParams) -> Result<Vec<Value>> {
        self.gather(collection, params.clone().limit(500), |object| object).await
    }

    /// The pages are short, since each object may be of the largest size.
    pub async fn names(&self, collection: &ObjectRef) -> Result<Vec<ObjectRef>> {
        let (api_version, kind) = (&collection.api_version, &collection.kind);
        let name =
            |object| ObjectRef { api_version: api_version.clone(), kind: kind.clone(), ..ObjectRef::of(&object) };
        self.gather(collection, ListParams::default().limit(40), name).await
    }

    /// A merge patch. Returns nothing if the object has gone, or no longer has the version that the patch names.
    pub async fn patch(&self, object: &ObjectRef, patch: &Value, dry_run: bool) -> Result<Option<Value>> {
        let params = PatchParams { dry_run, field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let request = || object.collection().patch(&object.name, &params, &Patch::Merge(patch));
        self.persist(format!("patch {object}"), async || {
            absent_if(self.json(request()).await, |status| status.is_conflict() || status.is_not_found())
        })
        .await
    }

    /// Returns whether there was such an object.
    pub async fn delete(&self, object: &ObjectRef, dry_run: bool) -> Result<bool> {
        let request = || object.collection().delete(&object.name, &DeleteParams { dry_run, ..DeleteParams::default() });
        let attempt = async || absent_if(self.json(request()).await, Status::is_not_found);
        Ok(self.persist(format!("delete {object}"), attempt).await?.is_some())
    }
}

pub(super) fn absent_if<T>(result: Result<T, ApiError>, test: fn(&Status) -> bool) -> Result<Option<T>, ApiError> {
    result.map(Some).or_else(|error| if error.is(test) { Ok(None) } else { Err(error) })
}
