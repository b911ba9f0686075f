//! The JSON behind the web page. It is the page's own, and changes with it.

use std::time::Duration;

use axum::extract::{FromRequestParts, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use http::request::Parts;
use linn_common::{Error, ErrorKind};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{guard, run};
use crate::history::Record;
use crate::{Coordinator, Principal, error_text};

const ENDED_QUERIES_LISTED: usize = 200;
const SQL_BYTES_LISTED: usize = 300;

type Answer = Result<Json<Value>, Refusal>;

pub fn routes(coordinator: Coordinator) -> Router {
    Router::new()
        .route("/api/token", post(token))
        .route("/api/overview", get(overview))
        .route("/api/queries/{id}", get(query))
        .route("/api/sql", post(sql))
        .with_state(coordinator)
}

/// Every route takes one, before it looks at anything else.
struct Caller(Principal);

impl FromRequestParts<Coordinator> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, coordinator: &Coordinator) -> Result<Self, Refusal> {
        guard::caller(coordinator.engine(), &request.headers).await.map(Self).map_err(Refusal)
    }
}

struct Refusal(Error);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.kind {
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::UnknownObject => StatusCode::NOT_FOUND,
            ErrorKind::Resources => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::FORBIDDEN,
        };
        (status, Json(json!({ "error": self.0.message }))).into_response()
    }
}

/// Only a password earns a token. If a token did, a stolen one would never expire.
async fn token(State(coordinator): State<Coordinator>, Caller(principal): Caller, request: Parts) -> Answer {
    let header = request.headers.get(http::header::AUTHORIZATION);
    if !header.is_some_and(|value| value.as_bytes().starts_with(b"Basic ")) {
        return Err(Refusal(Error::unauthenticated("a token takes a user name and a password")));
    }
    Ok(Json(json!({ "token": coordinator.engine().authenticator.issue(&principal) })))
}

async fn overview(State(coordinator): State<Coordinator>, Caller(principal): Caller) -> Answer {
    let engine = coordinator.engine();
    let executors = engine.workers().into_iter().map(|executor| {
        json!({
            "id": executor.id,
            "address": executor.address,
            "pid": executor.pid,
            "state": executor.state,
            "threads": executor.threads,
            "memory_bytes": executor.memory_bytes,
            "reserved_bytes": executor.reserved_bytes,
            "spill_bytes": executor.spill_bytes,
            "running_tasks": executor.running_tasks,
        })
    });
    let records =
        engine.history.records().into_iter().rev().filter(|record| record.is_visible_to(&principal));
    let (active, ended): (Vec<_>, Vec<_>) =
        records.partition(|record| matches!(record.state(), "queued" | "running"));
    let listed = active.iter().chain(ended.iter().take(ENDED_QUERIES_LISTED));
    Ok(Json(json!({
        "version": linn_executor::VERSION,
        "user": engine.authenticator.has_users().then(|| principal.name()),
        "executors": executors.collect::<Vec<_>>(),
        "queries": listed.map(|record| summary(record, SQL_BYTES_LISTED)).collect::<Vec<_>>(),
    })))
}

async fn query(
    State(coordinator): State<Coordinator>,
    Caller(principal): Caller,
    Path(id): Path<String>,
) -> Answer {
    let record = Uuid::parse_str(&id).ok().and_then(|id| coordinator.engine().history.record(id));
    // Somebody else's query is as unknown as one that never was.
    let Some(record) = record.filter(|record| record.is_visible_to(&principal)) else {
        return Err(Refusal(Error::unknown_object("this coordinator has no such query in its history")));
    };
    let metrics = record.metrics();
    Ok(Json(json!({
        "query": summary(&record, usize::MAX),
        "error": record.error(),
        "planning_ms": milliseconds(record.planning),
        "queued_ms": milliseconds(record.queued),
        "retries": record.retries,
        "totals": {
            "shuffled_bytes": metrics.shuffled_bytes,
            "spilled_bytes": metrics.spilled_bytes,
            "peak_memory_bytes": metrics.peak_memory_bytes,
        },
        "stages": record.stages(),
    })))
}

fn summary(record: &Record, sql_bytes: usize) -> Value {
    let progress = record.progress();
    json!({
        "id": record.id.to_string(),
        "user": &*record.user,
        "sql": &record.sql[..record.sql.floor_char_boundary(sql_bytes)],
        "state": record.state(),
        "started_at": record.started_at.timestamp_millis(),
        "elapsed_ms": milliseconds(record.elapsed()),
        "progress": progress.fraction,
        "result_rows": progress.result_rows,
        "scanned_bytes": progress.scanned_bytes,
    })
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

#[derive(Deserialize)]
struct Script {
    sql: String,
}

/// Answers with the last statement that ran, which may have failed.
async fn sql(
    State(coordinator): State<Coordinator>,
    Caller(principal): Caller,
    Json(script): Json<Script>,
) -> Answer {
    let (id, result) = run::script(coordinator.session(principal), &script.sql).await;
    Ok(Json(match result {
        Ok(result) => json!({ "id": id, "result": result }),
        Err(error) => json!({ "id": id, "error": error_text(&error) }),
    }))
}
