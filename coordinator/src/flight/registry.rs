//! What the server keeps for its clients between calls: sessions, prepared statements and results.
//!
//! Each is found by a random id and belongs to one user. It expires when it has been idle too long, and it is not
//! idle while a call holds its `Arc`. A user who passes the budget loses their own longest idle entries, and never
//! anybody else's.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use itertools::Itertools;
use linn_common::{Error, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::security::Principal;

#[derive(Clone, Copy)]
pub struct Limits {
    pub idle_time: Duration,
    /// For the weights of one user's entries together.
    pub budget: usize,
}

pub struct Registry<T> {
    limits: Limits,
    entries: Mutex<Entries<T>>,
}

struct Entries<T> {
    by_id: HashMap<Uuid, Entry<T>>,
    weights: HashMap<String, usize>,
}

struct Entry<T> {
    value: Arc<T>,
    user: String,
    weight: usize,
    last_used: Instant,
    idle_time: Duration,
}

impl<T> Entry<T> {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.value) > 1
    }
}

impl<T> Entries<T> {
    fn remove(&mut self, id: &Uuid) -> Option<Entry<T>> {
        let entry = self.by_id.remove(id)?;
        if let Some(weight) = self.weights.get_mut(&entry.user) {
            *weight -= entry.weight;
        }
        Some(entry)
    }

    fn weight(&self, user: &str) -> usize {
        self.weights.get(user).copied().unwrap_or(0)
    }

    /// Removes a user's idle entries, oldest first, until the rest weigh no more than `target`.
    fn shed(&mut self, user: &str, target: usize) -> Vec<Entry<T>> {
        let idle = self.by_id.iter().filter(|(_, entry)| entry.user == user && !entry.is_in_use());
        let oldest_first = idle.map(|(id, entry)| (entry.last_used, *id)).sorted();
        oldest_first
            .map_while(|(_, id)| if self.weight(user) > target { self.remove(&id) } else { None })
            .collect()
    }
}

impl<T: Send + Sync + 'static> Registry<T> {
    pub fn new(limits: Limits) -> Arc<Self> {
        let interval = (limits.idle_time / 4).clamp(Duration::from_millis(10), Duration::from_secs(1));
        let entries = Mutex::new(Entries { by_id: HashMap::new(), weights: HashMap::new() });
        let registry = Arc::new(Self { limits, entries });
        tokio::spawn(Self::sweep(Arc::downgrade(&registry), interval));
        registry
    }

    /// Replaces any entry with this id. Whoever knows an id can name the entry, so it must be a random one.
    pub fn insert(&self, id: Uuid, user: &Principal, weight: usize, value: Arc<T>) {
        let (user, Limits { idle_time, budget }) = (user.name(), self.limits);
        let mut entries = self.entries.lock();
        let replaced = entries.remove(&id);
        // Making some room to spare keeps the next insertions from searching again.
        let is_full = entries.weight(user) + weight > budget;
        let shed = is_full.then(|| entries.shed(user, (budget - budget / 10).saturating_sub(weight)));
        *entries.weights.entry(user.to_owned()).or_default() += weight;
        entries
            .by_id
            .insert(id, Entry { value, user: user.to_owned(), weight, last_used: Instant::now(), idle_time });
        // Values tidy up when they are dropped, which must not happen under the lock.
        drop(entries);
        drop((replaced, shed));
    }

    /// Whoever it belongs to.
    pub fn get(&self, id: Uuid) -> Option<Arc<T>> {
        let mut entries = self.entries.lock();
        let entry = entries.by_id.get_mut(&id)?;
        entry.last_used = Instant::now();
        Some(Arc::clone(&entry.value))
    }

    /// Finds what a client names by `handle`. Another user's is an error, which calls it `what`.
    pub fn find(&self, handle: &[u8], user: &Principal, what: &str) -> Result<Option<(Uuid, Arc<T>)>> {
        let Ok(id) = Uuid::from_slice(handle) else { return Ok(None) };
        if self.entries.lock().by_id.get(&id).is_some_and(|entry| entry.user != user.name()) {
            return Err(Error::denied(format!("the {what} belongs to another user")));
        }
        Ok(self.get(id).map(|value| (id, value)))
    }

    /// Lets an entry be idle for at most this long, from now on.
    pub fn hasten(&self, id: Uuid, idle_time: Duration) {
        if let Some(entry) = self.entries.lock().by_id.get_mut(&id) {
            (entry.last_used, entry.idle_time) = (Instant::now(), entry.idle_time.min(idle_time));
        }
    }

    pub fn remove(&self, id: Uuid) {
        let removed = self.entries.lock().remove(&id);
        drop(removed);
    }

    pub fn remove_if(&self, unwanted: impl Fn(&T) -> bool) {
        self.remove_entries(|entry| unwanted(&entry.value));
    }

    fn remove_entries(&self, unwanted: impl Fn(&mut Entry<T>) -> bool) {
        let mut entries = self.entries.lock();
        let ids =
            entries.by_id.iter_mut().filter_map(|(id, entry)| unwanted(entry).then_some(*id)).collect_vec();
        let removed = ids.iter().map(|id| entries.remove(id)).collect_vec();
        drop(entries);
        drop(removed);
    }

    fn expire(&self, now: Instant) {
        self.remove_entries(|entry| {
            if entry.is_in_use() {
                entry.last_used = now;
            }
            now.saturating_duration_since(entry.last_used) > entry.idle_time
        });
    }

    async fn sweep(registry: Weak<Self>, interval: Duration) {
        while registry.upgrade().map(|registry| registry.expire(Instant::now())).is_some() {
            tokio::time::sleep(interval).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn filled(budget: usize, count: usize) -> (Arc<Registry<usize>>, Vec<Uuid>) {
        let registry = Registry::new(Limits { idle_time: HOUR, budget });
        let ids = (0..count).map(|_| Uuid::new_v4()).collect_vec();
        for (n, id) in ids.iter().enumerate() {
            registry.insert(*id, &Principal::anonymous(), 1, Arc::new(n));
        }
        (registry, ids)
    }

    fn left(registry: &Registry<usize>, ids: &[Uuid]) -> Vec<usize> {
        ids.iter().filter_map(|id| Some(*registry.get(*id)?)).collect()
    }

    #[tokio::test]
    async fn an_entry_is_idle_only_from_when_it_was_let_go() {
        let (registry, ids) = filled(10, 2);
        let (start, held) = (Instant::now(), registry.get(ids[1]));
        registry.expire(start + 2 * HOUR);
        drop(held);
        registry.expire(start + 3 * HOUR);
        assert_eq!(registry.entries.lock().by_id.keys().collect_vec(), [&ids[1]]);
        registry.expire(start + 4 * HOUR);
        assert_eq!((left(&registry, &ids), registry.entries.lock().weight("anonymous")), (vec![], 0));
    }

    #[tokio::test]
    async fn passing_the_budget_costs_the_longest_idle_entries() {
        let (registry, ids) = filled(5, 5);
        let _held = registry.get(ids[0]);
        registry.get(ids[1]);
        registry.insert(Uuid::new_v4(), &Principal::anonymous(), 2, Arc::new(5));
        assert_eq!(left(&registry, &ids), [0, 1, 4]);
    }
}
