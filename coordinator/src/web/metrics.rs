//! `/metrics`, in Prometheus's format. The figures are read where they are kept, at each scrape.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use linn_executor::{Resources, ServerStatus};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::coordinator::Engine;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn of_coordinator(engine: &Engine) -> Response {
    let (mut scrape, totals, workers) = (Scrape::new(), engine.history.totals(), engine.workers());
    let ended = Family::<[(&str, &str); 1], Counter>::default();
    for (state, count) in
        [("finished", totals.finished), ("failed", totals.failed), ("cancelled", totals.cancelled)]
    {
        ended.get_or_create(&[("state", state)]).inc_by(count);
    }
    scrape.0.register("queries", "Statements that have ended", ended);
    scrape.0.register("query_seconds", "The time that they took", ConstCounter::new(totals.seconds));
    scrape.counter("query_retries", "Runs repeated after the loss of an executor", totals.retries);
    scrape.counter("result_rows", "Rows sent to clients or written", totals.result_rows);
    scrape.counter("scanned_bytes", "Bytes read from data files", totals.scanned_bytes);
    scrape.counter("shuffled_bytes", "Bytes sent into repartitions and broadcasts", totals.shuffled_bytes);
    scrape.counter("spilled_bytes", "Bytes written to disk for lack of memory", totals.spilled_bytes);
    scrape.gauge("queries_queued", "Statements that wait for admission", totals.queued);
    scrape.gauge("queries_running", "Statements that are running", totals.running);
    scrape.gauge("executors", "Executors that have joined", engine.cluster.executors().len() as u64);
    scrape.counter("executors_lost", "Executors that left without draining", engine.cluster.lost_executors());
    let memory = workers.iter().map(|worker| worker.memory_bytes).sum();
    scrape.gauge("cluster_memory_bytes", "The memory budgets of all that run tasks", memory);
    let reserved = workers.iter().map(|worker| worker.reserved_bytes).sum();
    scrape.gauge("cluster_reserved_bytes", "The part of those that is in use", reserved);
    let own = engine.cluster.embedded();
    scrape.work(own.running_tasks, own.memory_bytes, own.reserved_bytes, own.spill_bytes);
    scrape.finish()
}

pub fn of_executor(status: &ServerStatus, resources: &Resources) -> Response {
    let mut scrape = Scrape::new();
    scrape.gauge("coordinators", "Coordinators that this executor has joined", status.coordinators as u64);
    scrape.gauge("draining", "1 once it takes no new queries", status.is_draining.into());
    scrape.work(status.running_tasks, resources.memory as u64, status.reserved_bytes, status.spill_bytes);
    scrape.finish()
}

struct Scrape(Registry);

impl Scrape {
    /// Starts with what every process has.
    fn new() -> Self {
        let (mut scrape, storage) = (Self(Registry::with_prefix("linn")), linn_lake::storage_counters());
        scrape.0.register("build", "The version", Info::new([("version", linn_executor::VERSION)]));
        scrape.counter("storage_requests", "Requests to object storage", storage.requests);
        scrape.counter("storage_read_bytes", "Bytes read from object storage", storage.read_bytes);
        scrape.counter("storage_written_bytes", "Bytes written to object storage", storage.written_bytes);
        scrape.counter("cache_hits", "Reads that the disk cache answered", storage.cache_hits);
        scrape.counter("cache_misses", "Reads that it did not", storage.cache_misses);
        scrape.counter("cache_errors", "Failures to read or write the disk cache", storage.cache_errors);
        scrape.gauge("cache_bytes", "The size of the disk cache", storage.cache_bytes);
        scrape
    }

    /// What the tasks in this process use.
    fn work(&mut self, tasks: u64, memory: u64, reserved: u64, spill: u64) {
        self.gauge("running_tasks", "Tasks that are running in this process", tasks);
        self.gauge("memory_bytes", "Its memory budget", memory);
        self.gauge("reserved_bytes", "The part of that which is in use", reserved);
        self.gauge("spill_bytes", "The size of its spill files", spill);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn finish(self) -> Response {
        let mut text = String::new();
        match encode(&mut text, &self.0) {
            Ok(()) => ([(CONTENT_TYPE, FORMAT)], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
