//! One memory budget for the process, and each query's account with it.
//!
//! Memory cannot be taken back from an operator, only refused. So what can go to disk is refused early: sorts,
//! joins and aggregates together keep to two thirds of what the rest leaves. The last third lets a query that
//! arrives late have its fair share at once, while those above theirs spill when they next ask for more.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{DataFusionError, human_readable_size};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

use crate::scratch::Scratch;

// Each of these divides the budget.
/// A reservation of up to this much is always granted: refusing a counter its few bytes would help no one.
const TRIFLE: usize = 1 << 14;
/// An operator needs about this much to work at all, even if it spills. It may overdraw the budget.
const WORKING_ROOM: usize = 32;
const OVERDRAFT: usize = 4;
/// What operators that can spill leave to those that cannot.
const KEPT_FREE: usize = 16;
const EXCHANGE_BUFFERS: usize = 4;

#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    spillable: AtomicUsize,
    buffered: AtomicUsize,
    /// The queries whose spillable memory is more than working room. They divide it among them.
    rivals: AtomicUsize,
    scratch: Arc<Scratch>,
}

impl Budget {
    pub fn new(limit: usize, scratch: Arc<Scratch>) -> Arc<Self> {
        let [used, spillable, buffered, rivals] = Default::default();
        Arc::new(Self { limit, used, spillable, buffered, rivals, scratch })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn try_take(&self, bytes: usize, ceiling: usize) -> bool {
        let within = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= ceiling);
        self.used.try_update(Relaxed, Relaxed, within).is_ok()
    }

    fn is_rival(&self, spillable: usize) -> bool {
        spillable > self.limit / WORKING_ROOM
    }
}

/// What one query holds on this executor.
#[derive(Debug)]
pub(crate) struct Account {
    budget: Arc<Budget>,
    used: AtomicUsize,
    spillable: Mutex<usize>,
    peak: AtomicUsize,
}

/// Memory in an exchange buffer. Dropping it gives the memory back.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget, used: 0.into(), spillable: 0.into(), peak: 0.into() })
    }

    pub fn scratch(&self) -> &Arc<Scratch> {
        &self.budget.scratch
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
        let fits = budget.buffered.load(Relaxed) + bytes <= budget.limit / EXCHANGE_BUFFERS
            && budget.try_take(bytes, budget.limit);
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
            self.change_spillable(|held| held + bytes);
        }
        self.record(bytes);
    }

    fn change_spillable(&self, change: impl FnOnce(usize) -> usize) {
        let mut held = self.spillable.lock();
        let was_rival = self.budget.is_rival(*held);
        *held = change(*held);
        match (was_rival, self.budget.is_rival(*held)) {
            (false, true) => self.budget.rivals.fetch_add(1, Relaxed),
            (true, false) => self.budget.rivals.fetch_sub(1, Relaxed),
            _ => return,
        };
    }

    /// How full the budget may be once `reservation` has grown by `additional` bytes.
    fn ceiling(&self, reservation: &MemoryReservation, additional: usize) -> usize {
        let (budget, limit) = (&self.budget, self.budget.limit);
        let size = reservation.size().saturating_add(additional);
        if additional == 0 || size <= limit / TRIFLE {
            return usize::MAX;
        }
        if size <= limit / WORKING_ROOM {
            return limit.saturating_add(limit / OVERDRAFT);
        }
        if !reservation.consumer().can_spill() {
            // It does not fail for memory that others could have done without, but cannot give back just now.
            let dispensable = budget.spillable.load(Relaxed) + budget.buffered.load(Relaxed);
            return limit.saturating_add(dispensable.min(limit / OVERDRAFT - limit / KEPT_FREE));
        }
        let (everyone, own) = (budget.spillable.load(Relaxed), *self.spillable.lock());
        let to_share = limit.saturating_sub(budget.used().saturating_sub(everyone)) / 3 * 2;
        let rivals = budget.rivals.load(Relaxed) + usize::from(!budget.is_rival(own));
        let fits = |held: usize, room: usize| held.saturating_add(additional) <= room;
        if fits(everyone, to_share) || fits(own, to_share / rivals.max(1)) {
            limit - limit / KEPT_FREE
        } else {
            0
        }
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
            self.change_spillable(|held| held - bytes);
        }
        self.give_back(bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> datafusion::common::Result<()> {
        if !self.budget.try_take(additional, self.ceiling(reservation, additional)) {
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

    fn budget_of(limit: usize) -> Arc<Budget> {
        Budget::new(limit, Scratch::new(&crate::SpillSettings::default()).unwrap())
    }

    fn reserve(account: &Arc<Account>, name: &str, can_spill: bool) -> MemoryReservation {
        let pool: Arc<dyn MemoryPool> = account.clone();
        MemoryConsumer::new(name).with_can_spill(can_spill).register(&pool)
    }

    #[test]
    fn queries_share_the_limit_and_keep_their_own_peaks() {
        let budget = budget_of(1600);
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
        let account = Account::new(budget_of(1800));
        let sort = reserve(&account, "a sort", true);
        sort.try_grow(1200).unwrap();
        assert!(sort.try_grow(10).is_err());
        reserve(&account, "a small sort", true).try_grow(50).unwrap();
        // 600 are free, and three sixteenths of the budget may be overdrawn.
        let merge = reserve(&account, "a merge", false);
        merge.try_grow(900).unwrap();
        assert!(merge.try_grow(50).is_err());
    }

    #[test]
    fn a_late_query_gets_its_share_and_an_early_one_gives_way() {
        let budget = budget_of(4800);
        let [early, late] = [(); 2].map(|()| reserve(&Account::new(budget.clone()), "a sort", true));
        early.try_grow(3000).unwrap();
        // Two thirds of the budget are 3,200, so each query's share is 1,600.
        late.try_grow(1400).unwrap();
        assert!(early.try_grow(10).is_err());
        early.free();
        late.try_grow(1600).unwrap();
        early.try_grow(1400).unwrap();
        assert!(late.try_grow(10).is_err());
        drop((early, late));
        assert_eq!(budget.rivals.load(Relaxed), 0);
    }

    #[test]
    fn a_query_that_takes_everything_leaves_the_others_room_to_work() {
        let budget = budget_of(3200);
        let greedy = reserve(&Account::new(budget.clone()), "a recursion", false);
        greedy.try_grow(3200).unwrap();
        reserve(&Account::new(budget), "a sort", true).try_grow(100).unwrap();
        assert!(greedy.try_grow(1).is_err());
    }

    #[test]
    fn a_few_bytes_are_granted_even_when_nothing_is_free() {
        let account = Account::new(budget_of(16 << 20));
        let (sort, count) = (reserve(&account, "a sort", true), reserve(&account, "a count", false));
        sort.grow(20 << 20);
        count.try_grow(24).unwrap();
        assert!(count.try_grow(4096).is_err());
    }

    #[test]
    fn exchange_buffers_get_a_quarter() {
        let account = Account::new(budget_of(1600));
        let held = account.try_charge(400).unwrap();
        assert!(account.try_charge(1).is_none());
        drop(held);
        assert_eq!(account.reserved(), 0);
    }
}
