//! The HTTP port: health, readiness and metrics for every process, and a coordinator's web page.
//!
//! `/health`, `/ready` and `/metrics` need no user, so they tell nothing but counts. The page's files hold no data;
//! it gets all of that from [`api`], with the rights of whoever signed in.

mod api;
mod guard;
mod listener;
mod metrics;
mod run;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use linn_common::Result;
use linn_executor::{Resources, ServerHandle, Tls};
use moka::future::Cache;
use tokio::net::TcpListener;

use crate::Coordinator;
use crate::coordinator::Engine;

const CATALOG_TIMEOUT: Duration = Duration::from_secs(3);
/// Anybody can ask for readiness, which must not become a way to load the catalogs.
const CATALOG_ANSWER_KEPT: Duration = Duration::from_secs(2);

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/app.js", SCRIPT, include_str!("assets/app.js")),
    ("/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/graph.js", SCRIPT, include_str!("assets/graph.js")),
    ("/views.js", SCRIPT, include_str!("assets/views.js")),
];

pub(crate) async fn serve_coordinator(coordinator: Coordinator, listener: TcpListener) -> Result<()> {
    let engine = Arc::clone(coordinator.engine());
    let catalogs = Cache::builder().time_to_live(CATALOG_ANSWER_KEPT).build();
    let (asked, measured) = (Arc::clone(&engine), Arc::clone(&engine));
    let mut routes = api::routes(coordinator)
        .route("/ready", get(move || async move { readiness(obstacle(&asked, &catalogs).await) }))
        .route("/metrics", get(move || async move { metrics::of_coordinator(&measured) }));
    for (path, kind, text) in ASSETS {
        routes = routes.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }));
    }
    serve(routes, &engine.tls, listener).await
}

/// Serves an executor's health, readiness and metrics. Returns only if the listener fails.
pub async fn serve_executor_http(
    executor: ServerHandle,
    resources: Resources,
    tls: Tls,
    listener: TcpListener,
) -> Result<()> {
    let asked = executor.clone();
    let ready = move || async move {
        readiness(match asked.status() {
            status if status.is_draining => Some("draining"),
            status if status.coordinators == 0 => Some("no coordinator has been joined"),
            _ => None,
        })
    };
    let metrics = move || async move { metrics::of_executor(&executor.status(), &resources) };
    serve(Router::new().route("/ready", get(ready)).route("/metrics", get(metrics)), &tls, listener).await
}

async fn serve(routes: Router, tls: &Tls, listener: TcpListener) -> Result<()> {
    let routes = routes.route("/health", get(|| async { "ok\n" }));
    listener::serve(routes.layer(axum::middleware::map_response(guard::restrict)), tls, listener).await
}

/// Why the coordinator should get no new clients.
async fn obstacle(engine: &Engine, catalogs: &Cache<(), bool>) -> Option<&'static str> {
    if engine.stopping.is_cancelled() {
        return Some("stopping");
    }
    let check = async {
        match tokio::time::timeout(CATALOG_TIMEOUT, engine.warehouse.check()).await {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => tracing::warn!("not ready: {error}"),
            Err(_) => tracing::warn!("not ready: the catalog did not answer in {CATALOG_TIMEOUT:?}"),
        }
        false
    };
    (!catalogs.get_with((), check).await).then_some("the catalog cannot be reached")
}

fn readiness(obstacle: Option<&str>) -> (StatusCode, String) {
    match obstacle {
        None => (StatusCode::OK, "ready\n".into()),
        Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
    }
}
