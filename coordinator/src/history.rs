//! The statements that are running, and the latest that have ended. `system.queries` shows them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use linn_common::{Error, ErrorKind};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::cluster::QueryMonitor;

const ENDED_KEPT: usize = 1000;
const TEXT_BYTES_KEPT: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Records>>);

#[derive(Default)]
struct Records {
    by_id: BTreeMap<Uuid, Record>,
    /// In the order in which they ended.
    ended: VecDeque<Uuid>,
}

#[derive(Clone)]
pub struct Record {
    /// Later statements have greater ids.
    pub id: Uuid,
    pub sql: Arc<str>,
    pub started_at: DateTime<Utc>,
    started: Instant,
    pub planning: Duration,
    pub plan_cached: bool,
    /// Rows sent to the client, or written.
    pub rows: u64,
    /// `None` until tasks start.
    pub monitor: Option<QueryMonitor>,
    /// The time taken and the failure, once it has ended.
    end: Option<(Duration, Option<Error>)>,
}

impl Record {
    pub fn state(&self) -> &'static str {
        match &self.end {
            None => "running",
            Some((_, None)) => "finished",
            Some((_, Some(error))) if error.kind == ErrorKind::Cancelled => "cancelled",
            Some((_, Some(_))) => "failed",
        }
    }

    pub fn error(&self) -> Option<&str> {
        Some(&self.end.as_ref()?.1.as_ref()?.message)
    }

    pub fn elapsed(&self) -> Duration {
        self.end.as_ref().map_or_else(|| self.started.elapsed(), |(elapsed, _)| *elapsed)
    }
}

impl History {
    /// `already_spent` went into preparing the statement, and counts as part of it.
    pub fn begin(&self, sql: &str, already_spent: Duration) -> Entry {
        let (id, now) = (Uuid::now_v7(), Instant::now());
        let record = Record {
            id,
            sql: shortened(sql.trim()).into(),
            started_at: Utc::now() - already_spent,
            started: now.checked_sub(already_spent).unwrap_or(now),
            planning: already_spent,
            plan_cached: false,
            rows: 0,
            monitor: None,
            end: None,
        };
        self.0.lock().by_id.insert(id, record);
        Entry { history: self.clone(), id }
    }

    /// Oldest first.
    pub fn records(&self) -> Vec<Record> {
        self.0.lock().by_id.values().cloned().collect()
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES_KEPT)]
}

/// A running statement's hold on its record. However the statement ends, the record does not stay `running`.
pub struct Entry {
    history: History,
    id: Uuid,
}

impl Entry {
    pub fn id(&self) -> Uuid {
        self.id
    }

    pub fn update(&self, change: impl FnOnce(&mut Record)) {
        if let Some(record) = self.history.0.lock().by_id.get_mut(&self.id) {
            change(record);
        }
    }

    /// Only the first call counts.
    pub fn end(&self, error: Option<&Error>) {
        let mut records = self.history.0.lock();
        let Some(record) = records.by_id.get_mut(&self.id).filter(|record| record.end.is_none()) else {
            return;
        };
        let error =
            error.map(|error| Error { kind: error.kind, message: shortened(&error.message).to_owned() });
        record.end = Some((record.started.elapsed(), error));
        let record = record.clone();
        records.ended.push_back(self.id);
        if records.ended.len() > ENDED_KEPT
            && let Some(oldest) = records.ended.pop_front()
        {
            records.by_id.remove(&oldest);
        }
        drop(records);
        tracing::info!(id = %record.id, elapsed = ?record.elapsed(), sql = ?record.sql, error = ?record.error(), "{}", record.state());
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.end(Some(&Error::internal("the statement ended unexpectedly")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_statement_outlasts_any_number_of_ended_ones() {
        let history = History::default();
        let _running = history.begin("slow", Duration::ZERO);
        for n in 0..ENDED_KEPT + 5 {
            history.begin(&n.to_string(), Duration::ZERO).end(None);
        }
        let records = history.records();
        assert_eq!(records.len(), ENDED_KEPT + 1);
        assert_eq!((&*records[0].sql, records[0].state()), ("slow", "running"));
        assert_eq!((&*records[1].sql, records[1].state()), ("5", "finished"));
    }
}
