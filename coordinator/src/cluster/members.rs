//! The executors that are alive, and which of them a query gets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use linn_common::Error;
use linn_proto::cluster::{Hello, Load, order};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::affinity::{self, Key};
use super::sight::Probes;

/// For this long after one executor could not reach another, no query gets both.
const BROKEN_LINK_MEMORY: Duration = Duration::from_secs(30);
/// An executor is overloaded with twice the mean number of tasks for each thread, and this many more.
const SPARE_TASKS_PER_THREAD: f64 = 2.0;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecutorInfo {
    /// An executor that joins again gets a new one.
    pub id: u32,
    pub address: String,
    pub pid: u32,
    /// `active`, or `draining` if it takes no more queries.
    pub state: &'static str,
    pub threads: usize,
    pub memory_bytes: u64,
    /// This and what follows are reported whenever a query ends, and each second.
    pub reserved_bytes: u64,
    pub running_tasks: u64,
    /// In spill files now.
    pub spill_bytes: u64,
}

impl ExecutorInfo {
    pub(super) const ACTIVE: &str = "active";

    pub(super) fn new(id: u32, hello: &Hello, load: Load, is_draining: bool) -> Self {
        Self {
            id,
            address: hello.address.clone(),
            pid: hello.pid,
            state: if is_draining { "draining" } else { Self::ACTIVE },
            threads: hello.threads as usize,
            memory_bytes: hello.memory_bytes,
            reserved_bytes: load.reserved_bytes,
            running_tasks: load.running_tasks,
            spill_bytes: load.spill_bytes,
        }
    }
}

pub(super) struct Member {
    pub id: u32,
    pub hello: Hello,
    pub probes: Probes,
    /// Has a token for each query that was given this member. It is closed when the member drains.
    pub engagements: TaskTracker,
    /// Cancelled when the same process joins again, before this side has noticed that it was gone.
    pub replaced: CancellationToken,
    seed: u64,
    load: Mutex<Load>,
    orders: mpsc::UnboundedSender<order::Kind>,
    loss: OnceLock<Error>,
}

/// A member that a query has been given. A draining member stays until the last of these is dropped.
pub(super) struct Engaged {
    member: Arc<Member>,
    _token: TaskTrackerToken,
}

impl Deref for Engaged {
    type Target = Member;

    fn deref(&self) -> &Member {
        &self.member
    }
}

impl Member {
    pub fn info(&self) -> ExecutorInfo {
        ExecutorInfo::new(self.id, &self.hello, *self.load.lock(), self.engagements.is_closed())
    }

    pub fn name(&self) -> String {
        format!("executor {} at {}", self.id, self.hello.address)
    }

    /// Orders arrive in the order in which they are sent, or the member is lost.
    pub fn send(&self, order: order::Kind) {
        let _ = self.orders.send(order);
    }

    pub fn set_load(&self, load: Load) {
        *self.load.lock() = load;
    }

    /// The error for the queries that used this member, once it is lost.
    pub fn loss(&self) -> Option<&Error> {
        self.loss.get()
    }

    fn tasks_per_thread(&self) -> f64 {
        self.load.lock().running_tasks as f64 / f64::from(self.hello.threads.max(1))
    }

    /// `None` if it is draining. The token comes first, so that the member cannot leave in between.
    fn engage(self: &Arc<Self>) -> Option<Engaged> {
        let token = self.engagements.token();
        (!self.engagements.is_closed()).then(|| Engaged { member: Arc::clone(self), _token: token })
    }
}

#[derive(Default)]
pub(super) struct Members {
    alive: watch::Sender<BTreeMap<u32, Arc<Member>>>,
    /// Pairs of ids, with 0 for the coordinator, and when rows last failed to pass between them.
    broken_links: Mutex<HashMap<[u32; 2], Instant>>,
    last_id: AtomicU32,
    turn: AtomicUsize,
    /// How many have gone without draining.
    pub lost: AtomicU64,
}

impl Members {
    /// A member that gets no work until it is admitted.
    pub fn candidate(&self, hello: Hello, orders: mpsc::UnboundedSender<order::Kind>) -> Arc<Member> {
        Arc::new(Member {
            id: self.last_id.fetch_add(1, Relaxed) + 1,
            seed: affinity::seed(&hello.address),
            hello,
            probes: Probes::default(),
            engagements: TaskTracker::new(),
            replaced: CancellationToken::new(),
            load: Mutex::default(),
            orders,
            loss: OnceLock::new(),
        })
    }

    #[cfg(test)]
    pub fn candidates(&self) -> u32 {
        self.last_id.load(Relaxed)
    }

    pub fn admit(&self, member: &Arc<Member>) {
        self.alive.send_modify(|alive| {
            let earlier = alive.extract_if(.., |_, other| other.hello.process == member.hello.process);
            earlier.for_each(|(_, earlier)| earlier.replaced.cancel());
            alive.insert(member.id, Arc::clone(member));
        });
    }

    /// Returns whether it had been admitted.
    pub fn remove(&self, member: &Member, cause: &str) -> bool {
        member.loss.get_or_init(|| Error::unavailable(format!("lost {}: {cause}", member.name())));
        self.alive.send_if_modified(|alive| alive.remove(&member.id).is_some())
            || member.replaced.is_cancelled()
    }

    pub fn list(&self) -> Vec<ExecutorInfo> {
        self.alive.borrow().values().map(|member| member.info()).collect()
    }

    pub async fn wait_for(&self, count: usize) {
        // The sender is `self`'s, so it outlives the wait.
        let _ = self.alive.subscribe().wait_for(|alive| alive.len() >= count).await;
    }

    pub fn note_broken_link(&self, consumer: u32, producer: u32) {
        self.broken_links.lock().insert([consumer, producer], Instant::now());
    }

    /// Up to `count` members that can all reach each other, by id. They are those at which the remote splits with
    /// these `keys` are at home or, if there are none, those whose turn it is.
    pub fn choose(&self, count: usize, keys: &[Key], excluded: &[u32]) -> Vec<Engaged> {
        let is_open =
            |member: &&Arc<Member>| !member.engagements.is_closed() && !excluded.contains(&member.id);
        let mut candidates: Vec<_> = self.alive.borrow().values().filter(is_open).cloned().collect();
        let count = count.min(candidates.len());
        if keys.is_empty() {
            let first = self.turn.fetch_add(count, Relaxed) % candidates.len().max(1);
            candidates.rotate_left(first);
        } else if count < candidates.len() {
            sort_by_affinity(&mut candidates, keys);
        }

        let links: Vec<[u32; 2]> = {
            let mut links = self.broken_links.lock();
            links.retain(|_, since| since.elapsed() < BROKEN_LINK_MEMORY);
            links.keys().copied().collect()
        };
        // Of the two ends of a broken link, the one with more of them is likelier to be at fault.
        candidates.sort_by_cached_key(|member| links.iter().filter(|link| link.contains(&member.id)).count());
        let mut chosen: Vec<Engaged> = Vec::new();
        for member in candidates {
            let is_in = |id: &u32| [0, member.id].contains(id) || chosen.iter().any(|other| other.id == *id);
            let is_cut_off = links.iter().any(|link| link.contains(&member.id) && link.iter().all(is_in));
            if chosen.len() < count && !is_cut_off {
                chosen.extend(member.engage());
            }
        }
        chosen.sort_by_key(|member| member.id);
        chosen
    }
}

/// Those that are home to the most splits come first, and the overloaded last.
fn sort_by_affinity(members: &mut [Arc<Member>], keys: &[Key]) {
    let mut splits = HashMap::<u32, usize>::new();
    for key in keys {
        if let Some(home) = members.iter().max_by_key(|member| key.weight(member.seed)) {
            *splits.entry(home.id).or_default() += 1;
        }
    }
    let mean = members.iter().map(|member| member.tasks_per_thread()).sum::<f64>() / members.len() as f64;
    members.sort_by_cached_key(|member| {
        let is_overloaded = member.tasks_per_thread() > 2.0 * mean + SPARE_TASKS_PER_THREAD;
        (
            is_overloaded,
            Reverse((splits.get(&member.id).copied(), keys.first().map(|key| key.weight(member.seed)))),
        )
    });
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use linn_lake::data::Split;

    use super::*;

    fn join(members: &Members, process: u64) -> Arc<Member> {
        let hello = Hello { process, address: format!("host:{process}"), threads: 1, ..Hello::default() };
        let member = members.candidate(hello, mpsc::unbounded_channel().0);
        members.admit(&member);
        member
    }

    fn cluster(size: u64) -> (Members, Vec<Arc<Member>>) {
        let members = Members::default();
        let all = (1..=size).map(|process| join(&members, process)).collect();
        (members, all)
    }

    fn ids(chosen: &[Engaged]) -> Vec<u32> {
        chosen.iter().map(|member| member.id).collect()
    }

    #[test]
    fn small_queries_take_turns() {
        assert!(Members::default().choose(2, &[], &[]).is_empty());
        let (members, _) = cluster(3);
        let chosen = [1, 1, 2, 9, 1].map(|count| ids(&members.choose(count, &[], &[])));
        assert_eq!(chosen, [vec![1], vec![2], vec![1, 3], vec![1, 2, 3], vec![2]]);
    }

    #[test]
    fn a_query_of_remote_files_gets_the_same_executor_until_that_is_overloaded() {
        let (members, all) = cluster(8);
        let keys = [Key::of(&Split::whole("s3://bucket/file", 1, 1)).unwrap()];
        let home = members.choose(1, &keys, &[])[0].id;
        assert_eq!(members.choose(1, &keys, &[])[0].id, home);
        all[home as usize - 1].set_load(Load { running_tasks: 10, ..Load::default() });
        assert_ne!(members.choose(1, &keys, &[])[0].id, home);
    }

    #[test]
    fn no_query_gets_both_ends_of_a_broken_link() {
        let (members, _) = cluster(4);
        members.note_broken_link(1, 2);
        members.note_broken_link(3, 1);
        assert_eq!(ids(&members.choose(4, &[], &[])), [2, 3, 4]);
        members.note_broken_link(0, 4);
        assert_eq!(ids(&members.choose(4, &[], &[])), [2, 3]);
    }

    #[test]
    fn a_draining_member_gets_no_query_and_stays_for_those_that_it_has() {
        let (members, all) = cluster(2);
        let running = members.choose(2, &[], &[]);
        all[0].engagements.close();
        assert_eq!(ids(&members.choose(2, &[], &[])), [2]);
        assert!(all[0].engagements.wait().now_or_never().is_none());
        drop(running);
        assert!(all[0].engagements.wait().now_or_never().is_some());
    }

    #[test]
    fn a_process_that_joins_again_replaces_itself() {
        let (members, all) = cluster(2);
        join(&members, 1);
        assert_eq!(ids(&members.choose(9, &[], &[])), [2, 3]);
        assert!(all[0].replaced.is_cancelled());
    }
}
