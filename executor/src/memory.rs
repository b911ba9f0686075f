//! One memory budget for the process, and each query's account with it.
//!
//! What can go to disk is kept from taking the whole budget. Sorts, joins and aggregates leave half as much free
//! as they hold between them, because spilling itself takes memory. Exchange buffers get at most a quarter.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{DataFusionError, human_readable_size};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

/// A reservation of up to this fraction of the budget is granted even if the budget is used up.
const ALWAYS_GRANTED_PARTS: usize = 1 << 14;

#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    spillable: AtomicUsize,
    buffered: AtomicUsize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into(), spillable: 0.into(), buffered: 0.into() })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn try_take(&self, bytes: usize) -> bool {
        let within_limit = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.try_update(Relaxed, Relaxed, within_limit).is_ok()
    }
}

/// What one query holds on this executor.
#[derive(Debug)]
pub(crate) struct Account {
    budget: Arc<Budget>,
    used: AtomicUsize,
    peak: AtomicUsize,
}

/// Memory in an exchange buffer. Dropping it gives the memory back.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget, used: 0.into(), peak: 0.into() })
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// How many bytes a task keeps ready for consumers that are not asking for them.
    pub fn buffer_limit(&self) -> usize {
        (self.budget.limit / 64).clamp(64 << 10, 4 << 20)
    }

    pub fn try_charge(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        let budget = &self.budget;
        let fits = budget.buffered.load(Relaxed) + bytes <= budget.limit / 4 && budget.try_take(bytes);
        fits.then(|| self.record_charge(bytes))
    }

    /// For the few batches without which a query could not move at all.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.budget.used.fetch_add(bytes, Relaxed);
        self.record_charge(bytes)
    }

    fn record_charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.budget.buffered.fetch_add(bytes, Relaxed);
        self.record(bytes);
        Charge { account: Arc::clone(self), bytes }
    }

    fn record_reservation(&self, reservation: &MemoryReservation, bytes: usize) {
        if reservation.consumer().can_spill() {
            self.budget.spillable.fetch_add(bytes, Relaxed);
        }
        self.record(bytes);
    }

    fn record(&self, bytes: usize) {
        self.peak.fetch_max(self.used.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        self.budget.used.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.budget.buffered.fetch_sub(self.bytes, Relaxed);
        self.account.give_back(self.bytes);
    }
}

impl MemoryPool for Account {
    fn name(&self) -> &str {
        "linn"
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.budget.used.fetch_add(additional, Relaxed);
        self.record_reservation(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if reservation.consumer().can_spill() {
            self.budget.spillable.fetch_sub(bytes, Relaxed);
        }
        self.give_back(bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> datafusion::common::Result<()> {
        let budget = &self.budget;
        // Refusing a counter its few bytes, while a sort that is about to spill has the rest, would help no one.
        if reservation.size().saturating_add(additional) <= budget.limit / ALWAYS_GRANTED_PARTS
            || additional == 0
        {
            self.grow(reservation, additional);
            return Ok(());
        }
        let headroom = budget.spillable.load(Relaxed).saturating_add(additional) / 2;
        // A small operator is exempt: it needs some room to work in even while large ones have the rest.
        let should_spill = reservation.consumer().can_spill()
            && budget.used().saturating_add(additional).saturating_add(headroom) > budget.limit
            && reservation.size().saturating_add(additional) > budget.limit / 8;
        if should_spill || !budget.try_take(additional) {
            return Err(DataFusionError::ResourcesExhausted(format!(
                "{} holds {} and needs {} more, but {self}; raise --memory",
                reservation.consumer().name(),
                human_readable_size(reservation.size()),
                human_readable_size(additional),
            )));
        }
        self.record_reservation(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.budget.used()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.budget.limit)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (used, limit) = (human_readable_size(self.budget.used()), human_readable_size(self.budget.limit));
        write!(f, "{used} of the limit of {limit} is in use")
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::memory_pool::MemoryConsumer;

    use super::*;

    fn reserve(account: &Arc<Account>, name: &str, can_spill: bool) -> MemoryReservation {
        let pool: Arc<dyn MemoryPool> = account.clone();
        MemoryConsumer::new(name).with_can_spill(can_spill).register(&pool)
    }

    #[test]
    fn queries_share_the_limit_and_keep_their_own_peaks() {
        let budget = Budget::new(1600);
        let (first, second) = (Account::new(budget.clone()), Account::new(budget.clone()));
        let (join, other) = (reserve(&first, "a join", false), reserve(&second, "another join", false));
        join.try_grow(1000).unwrap();
        let error = other.try_grow(700).unwrap_err().to_string();
        assert!(error.contains("another join") && error.contains("--memory"), "{error}");
        drop(join);
        other.try_grow(700).unwrap();
        drop(other);
        assert_eq!((first.peak(), second.peak(), budget.used()), (1000, 700, 0));
    }

    #[test]
    fn what_can_spill_leaves_room_for_what_cannot() {
        let account = Account::new(Budget::new(1800));
        let sort = reserve(&account, "a sort", true);
        sort.try_grow(1200).unwrap();
        assert!(sort.try_grow(10).is_err());
        reserve(&account, "a small sort", true).try_grow(100).unwrap();
        reserve(&account, "a join", false).try_grow(400).unwrap();
    }

    #[test]
    fn a_few_bytes_are_granted_even_when_nothing_is_free() {
        let account = Account::new(Budget::new(16 << 20));
        let (sort, count) = (reserve(&account, "a sort", true), reserve(&account, "a count", false));
        sort.grow(17 << 20);
        count.try_grow(24).unwrap();
        assert!(count.try_grow(4096).is_err());
    }

    #[test]
    fn exchange_buffers_get_a_quarter() {
        let account = Account::new(Budget::new(1600));
        let held = account.try_charge(400).unwrap();
        assert!(account.try_charge(1).is_none());
        drop(held);
        assert_eq!(account.reserved(), 0);
    }
}
