//! A fake API server behind a real client: reactors answer first, and a store answers the rest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use http::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Api;

#[derive(Clone, Debug)]
pub enum Reply {
    Object(Value),
    /// A code, a reason and `retryAfterSeconds`.
    Status(u16, &'static str, u32),
    /// The connection breaks before the server has seen the request.
    Reset,
    NoRoute,
    /// The store handles the request, and then the connection breaks.
    Lost,
}

struct Reactor {
    /// Such as `admin POST clusterrolebindings`.
    call: String,
    reply: Reply,
    left: usize,
}

#[derive(Default)]
struct State {
    reactors: Vec<Reactor>,
    objects: BTreeMap<String, Value>,
    calls: Vec<(String, Instant)>,
}

#[derive(Clone, Default)]
pub struct FakeServer(Arc<Mutex<State>>);

impl State {
    fn store(&mut self, request: &http::request::Parts, body: Value) -> Reply {
        let path = request.uri.path();
        if request.method == http::Method::GET {
            return self.objects.get(path).cloned().map_or(Reply::Status(404, "NotFound", 0), Reply::Object);
        }
        let Some(name) = body["metadata"]["name"].as_str() else {
            return Reply::Object(json!({"status": {"allowed": true}}));
        };
        let path = format!("{path}/{name}");
        if request.method == http::Method::POST && self.objects.contains_key(&path) {
            return Reply::Status(409, "AlreadyExists", 0);
        }
        if !request.uri.query().unwrap_or_default().contains("dryRun") {
            self.objects.insert(path, body.clone());
        }
        Reply::Object(body)
    }

    fn answer(&mut self, user: &str, request: &http::request::Parts, body: Value) -> Reply {
        let path = request.uri.path();
        let resource = path.split('/').nth(if path.starts_with("/api/") { 3 } else { 4 }).unwrap_or_default();
        let call = format!("{user} {} {resource}", request.method);
        self.calls.push((call.clone(), Instant::now()));
        let Some(reactor) = self.reactors.iter_mut().find(|reactor| reactor.call == call && reactor.left > 0) else {
            return self.store(request, body);
        };
        reactor.left -= 1;
        let reply = reactor.reply.clone();
        if matches!(reply, Reply::Lost) {
            self.store(request, body);
        }
        reply
    }
}

impl FakeServer {
    /// Answers a call this way so many times, after the reactors added before it are used up.
    pub fn react(&self, call: &str, times: usize, reply: Reply) -> &Self {
        self.0.lock().unwrap().reactors.push(Reactor { call: call.to_owned(), reply, left: times });
        self
    }

    /// Each call so far, with the seconds since the first.
    pub fn calls(&self) -> Vec<String> {
        let calls = &self.0.lock().unwrap().calls;
        calls.iter().map(|(call, time)| format!("{call} @{}", time.duration_since(calls[0].1).as_secs())).collect()
    }

    pub fn objects(&self) -> Vec<Value> {
        self.0.lock().unwrap().objects.values().cloned().collect()
    }

    /// Puts an object in the store without a call.
    pub fn add(&self, path: &str, object: Value) {
        self.0.lock().unwrap().objects.insert(path.to_owned(), object);
    }

    pub fn client(&self, user: &str) -> Api {
        let (server, user) = (self.clone(), user.to_owned());
        let service = tower::service_fn(move |request: Request<Body>| {
            let (server, user) = (server.clone(), user.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
                let (code, body) = match server.0.lock().unwrap().answer(&user, &head, body) {
                    Reply::Object(object) => (200, object),
                    Reply::Status(code, reason, seconds) => {
                        let details = json!({"retryAfterSeconds": seconds});
                        (code, json!({"status": "Failure", "reason": reason, "message": reason, "details": details}))
                    }
                    Reply::NoRoute => return Err(std::io::ErrorKind::HostUnreachable.into()),
                    Reply::Reset | Reply::Lost => return Err(std::io::Error::other("connection reset")),
                };
                Ok(Response::builder().status(code).body(Body::from(body.to_string().into_bytes())).unwrap())
            }
        });
        Api::new(kube::Client::new(service, "default"), "fake")
    }
}
