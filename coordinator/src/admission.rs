//! Decides when a plan may start.
//!
//! There are two lanes, each with the same limits and a queue of its own, so that a short query never waits for a
//! long one. The optimizer's estimate picks the lane. A query that was taken for short and is not moves over.
//! A free place goes to the user who has the fewest in that lane, and among equals to whoever came first.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use linn_common::{Error, Period, Result};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::settings::duration_text;

/// A plan is short if it is estimated to take at most this many milliseconds.
const SHORT_COST: f64 = 100.0;
/// One that has run for this long is not, whatever the estimate.
const SHORT_TIME: Duration = Duration::from_secs(1);
/// Queries that move over may fill the long lane to this many times its limits, which bounds all that runs.
const OVERFILL: usize = 4;
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// The config's `[admission]`. A limit for one user that is not given is the limit for all.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct AdmissionConfig {
    max_running: NonZeroUsize,
    max_running_per_user: Option<NonZeroUsize>,
    max_queued: usize,
    max_queued_per_user: Option<usize>,
    /// Zero means never, here and below.
    queue_timeout: Period,
    query_timeout: Period,
}

impl Default for AdmissionConfig {
    fn default() -> Self {
        Self {
            max_running: const { NonZeroUsize::new(16).expect("it is not zero") },
            max_running_per_user: None,
            max_queued: 1000,
            max_queued_per_user: None,
            queue_timeout: Period(Duration::from_secs(300)),
            query_timeout: Period(Duration::ZERO),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Short,
    Long,
}

pub struct Admission {
    config: AdmissionConfig,
    state: Mutex<State>,
}

/// Both maps are by order of arrival.
#[derive(Default)]
struct State {
    running: BTreeMap<u64, (Claim, Instant)>,
    queued: BTreeMap<u64, (Claim, oneshot::Sender<()>)>,
    arrivals: u64,
}

struct Claim {
    user: Arc<str>,
    lane: Lane,
}

/// A place in a queue, and then among those that run. Dropping it gives the place up.
pub struct Place<'a> {
    admission: &'a Admission,
    number: u64,
    /// `None` once it runs.
    call: Option<oneshot::Receiver<()>>,
}

impl Admission {
    pub fn new(config: AdmissionConfig) -> Self {
        Self { config, state: Mutex::default() }
    }

    /// The longest that any statement may take.
    pub fn query_timeout(&self) -> Option<Duration> {
        Some(self.config.query_timeout.0).filter(|limit| !limit.is_zero())
    }

    /// `cost` is the plan's estimated time in milliseconds. Fails if it would have to wait in a full queue.
    pub fn enter(&self, user: &Arc<str>, cost: f64) -> Result<Place<'_>> {
        let mut state = self.state.lock();
        let (number, claim) = state.arrive(user, cost);
        let (lane, (caller, call)) = (claim.lane, oneshot::channel());
        state.queued.insert(number, (claim, caller));
        self.dispatch(&mut state);
        if state.running.contains_key(&number) {
            return Ok(Place { admission: self, number, call: None });
        }

        let (all, own) = count(state.queued.values().map(|(claim, _)| claim), lane, user);
        let (key, limit) = match self.config.max_queued_per_user {
            _ if all > self.config.max_queued => ("max-queued", self.config.max_queued),
            Some(limit) if own > limit => ("max-queued-per-user", limit),
            _ => return Ok(Place { admission: self, number, call: Some(call) }),
        };
        state.queued.remove(&number);
        Err(Error::resources(format!(
            "the server is busy, and its queue is full (admission.{key} is {limit}); try again later"
        )))
    }

    /// For a statement that has been let in before: turning it away would waste the work so far.
    pub fn enter_again(&self, user: &Arc<str>, cost: f64) -> Place<'_> {
        let mut state = self.state.lock();
        let (number, claim) = state.arrive(user, cost);
        state.running.insert(number, (claim, Instant::now()));
        Place { admission: self, number, call: None }
    }

    /// Starts all that may start.
    fn dispatch(&self, state: &mut State) {
        let most = self.config.max_running.get();
        let most_each = self.config.max_running_per_user.map_or(most, NonZeroUsize::get);
        let now = Instant::now();
        state.move_over(now, most.saturating_mul(OVERFILL), most_each.saturating_mul(OVERFILL));

        for lane in [Lane::Short, Lane::Long] {
            let mut running = HashMap::<Arc<str>, usize>::new();
            for (claim, _) in state.running.values().filter(|(claim, _)| claim.lane == lane) {
                *running.entry(Arc::clone(&claim.user)).or_default() += 1;
            }
            for _ in running.values().sum()..most {
                let waiting = state.queued.iter().filter(|(_, (claim, _))| claim.lane == lane);
                let ranked =
                    waiting.map(|(&number, (claim, _))| (running.get(&claim.user).map_or(0, |n| *n), number));
                let Some((_, number)) = ranked.min().filter(|&(own, _)| own < most_each) else { break };
                let Some((claim, caller)) = state.queued.remove(&number) else { break };
                *running.entry(Arc::clone(&claim.user)).or_default() += 1;
                state.running.insert(number, (claim, now));
                // One that has stopped listening is about to give its place up.
                let _ = caller.send(());
            }
        }
    }
}

impl State {
    fn arrive(&mut self, user: &Arc<str>, cost: f64) -> (u64, Claim) {
        self.arrivals += 1;
        let lane = if cost <= SHORT_COST { Lane::Short } else { Lane::Long };
        (self.arrivals, Claim { user: Arc::clone(user), lane })
    }

    /// Moves the queries that have turned out long to their lane, as far as it holds them.
    fn move_over(&mut self, now: Instant, most: usize, most_each: usize) {
        let is_overdue =
            |(claim, since): &(Claim, Instant)| claim.lane == Lane::Short && now - *since >= SHORT_TIME;
        let overdue = self.running.iter().filter(|(_, entry)| is_overdue(entry));
        let overdue: Vec<_> =
            overdue.map(|(&number, (claim, _))| (number, Arc::clone(&claim.user))).collect();
        for (number, user) in overdue {
            let (all, own) = count(self.running.values().map(|(claim, _)| claim), Lane::Long, &user);
            if all < most && own < most_each {
                self.running.entry(number).and_modify(|(claim, _)| claim.lane = Lane::Long);
            }
        }
    }
}

/// How many are in the lane, and how many of those are the user's.
fn count<'a>(claims: impl Iterator<Item = &'a Claim>, lane: Lane, user: &str) -> (usize, usize) {
    let claims = claims.filter(|claim| claim.lane == lane);
    claims.fold((0, 0), |(all, own), claim| (all + 1, own + usize::from(*claim.user == *user)))
}

impl Place<'_> {
    pub fn is_queued(&self) -> bool {
        self.call.is_some()
    }

    /// Resolves when the plan may start, and fails if that takes too long.
    pub async fn wait(&mut self) -> Result<()> {
        let Some(call) = &mut self.call else { return Ok(()) };
        let (limit, since) = (self.admission.config.queue_timeout.0, Instant::now());
        // Nothing else notices that a query which holds a short place has turned out long.
        while timeout(LOOK_AGAIN, &mut *call).await.is_err() {
            if !limit.is_zero() && since.elapsed() >= limit {
                return Err(Error::resources(format!(
                    "the server is busy: the statement waited past admission.queue-timeout ({}) and did not start",
                    duration_text(limit)
                )));
            }
            self.admission.dispatch(&mut self.admission.state.lock());
        }
        self.call = None;
        Ok(())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.admission.state.lock();
        state.queued.remove(&self.number);
        if state.running.remove(&self.number).is_some() && !state.queued.is_empty() {
            self.admission.dispatch(&mut state);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    const SHORT: f64 = 1.0;
    const LONG: f64 = 1e6;

    fn admission(config: serde_json::Value) -> Admission {
        Admission::new(serde_json::from_value(config).unwrap())
    }

    fn enter<'a>(admission: &'a Admission, user: &str, cost: f64) -> Place<'a> {
        admission.enter(&user.into(), cost).unwrap()
    }

    fn runs(place: &mut Place) -> bool {
        place.wait().now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_short_query_passes_a_full_queue_of_long_ones() {
        let admission = admission(json!({"max-running": 1, "max-queued": 1}));
        let (first, mut second) = (enter(&admission, "a", LONG), enter(&admission, "a", LONG));
        let refusal = admission.enter(&"a".into(), LONG).err().unwrap();
        assert!(refusal.message.contains("admission.max-queued is 1"), "{refusal}");
        assert!(!enter(&admission, "a", SHORT).is_queued());
        assert!(!admission.enter_again(&"a".into(), LONG).is_queued());
        assert!(!runs(&mut second));
        drop(first);
        assert!(runs(&mut second));
    }

    #[tokio::test]
    async fn one_user_cannot_take_all_places_or_the_whole_queue() {
        let admission =
            admission(json!({"max-running": 3, "max-running-per-user": 1, "max-queued-per-user": 1}));
        let places = ["a", "a", "b"].map(|user| enter(&admission, user, LONG));
        assert_eq!(places.each_ref().map(Place::is_queued), [false, true, false]);
        let refusal = admission.enter(&"a".into(), LONG).err().unwrap();
        assert!(refusal.message.contains("admission.max-queued-per-user is 1"), "{refusal}");
        assert!(enter(&admission, "b", LONG).is_queued());
    }

    #[tokio::test]
    async fn a_free_place_goes_to_the_user_with_the_fewest_and_then_to_the_first() {
        let admission = admission(json!({"max-running": 2}));
        let [ending, _running, mut a, mut b, mut c] =
            ["a", "a", "a", "b", "c"].map(|user| enter(&admission, user, LONG));
        drop(ending);
        assert_eq!([runs(&mut a), runs(&mut b), runs(&mut c)], [false, true, false]);
        drop(c);
        drop(b);
        assert!(runs(&mut a));
    }

    #[tokio::test]
    async fn a_query_that_turns_out_long_frees_its_short_place() {
        let admission = admission(json!({"max-running": 1}));
        let (_slow, mut short) = (enter(&admission, "a", SHORT), enter(&admission, "a", SHORT));
        assert!(short.is_queued());
        short.wait().await.unwrap();
        assert!(enter(&admission, "a", LONG).is_queued());
    }

    #[tokio::test]
    async fn waiting_too_long_is_an_error_that_names_the_key() {
        let admission = admission(json!({"max-running": 1, "queue-timeout": "100ms"}));
        let _running = enter(&admission, "a", LONG);
        let error = enter(&admission, "a", LONG).wait().await.unwrap_err();
        assert!(error.message.contains("admission.queue-timeout (100ms)"), "{error}");
        assert!(admission.state.lock().queued.is_empty());
    }
}
