//! How a run bears a server's faults. What a server makes of an apply is tested against a real one.

use std::cell::RefCell;

use serde_json::json;

use super::*;
use crate::cluster::fake::{FakeServer, Reply};
use crate::render::config_map;

const APPLY: &str = "admin PATCH namespaces";

#[derive(Default)]
struct Tally(RefCell<String>);

impl Observer for Tally {
    fn outcome(&self, _: &ObjectRef, outcome: Outcome) {
        self.0.borrow_mut().push(match outcome {
            Outcome::Written { .. } => 'w',
            Outcome::Unchanged(_) => 'u',
            Outcome::Failed(_) => 'f',
            Outcome::Skipped => 's',
        });
    }

    fn warning(&self, text: String) {
        panic!("{text}");
    }
}

/// A letter for each object's outcome, and the seconds that the run took.
async fn run(server: &FakeServer, count: usize) -> (String, u64) {
    server.add("/api/v1", json!({"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}));
    let manifests = (0..count).map(|n| config_map("a", &format!("m{n}"), json!({})).into()).collect();
    let (api, tally) = (server.client("admin").patient_for(Duration::from_secs(60)), Tally::default());
    let began = tokio::time::Instant::now();
    let result = apply(&api, manifests, &Options::default(), false, &tally).await;
    assert_eq!(result.is_err(), tally.0.borrow().contains('f'));
    (tally.0.take(), began.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_server_that_asks_for_time_is_given_it_whatever_its_code() {
    let server = FakeServer::default();
    server.react(APPLY, 2, Reply::Status(429, "TooManyRequests", 40)).react(
        APPLY,
        1,
        Reply::Status(403, "Forbidden", 7),
    );
    assert_eq!(run(&server, 1).await, ("w".to_owned(), 87));
}

#[tokio::test(start_paused = true)]
async fn lost_answers_and_conflicts_are_tried_again() {
    let server = FakeServer::default();
    server.react(APPLY, 2, Reply::Reset).react(APPLY, 2, Reply::Status(409, "Conflict", 0));
    assert_eq!(run(&server, 2).await, ("ww".to_owned(), 0));
}

#[tokio::test(start_paused = true)]
async fn a_broken_server_costs_one_timeout_and_not_one_for_each_object() {
    let server = FakeServer::default();
    server.react(APPLY, usize::MAX, Reply::Status(500, "InternalError", 0));
    assert_eq!(run(&server, 100).await, ("f".repeat(100), 60));
}

#[tokio::test(start_paused = true)]
async fn one_refusal_keeps_the_whole_stage_from_being_written() {
    let server = FakeServer::default();
    server.react(APPLY, 1, Reply::Status(422, "Invalid", 0));
    assert_eq!(run(&server, 3).await.0, "fss");
    assert_eq!(server.objects().len(), 1);
}
