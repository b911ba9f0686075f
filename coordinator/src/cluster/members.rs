//! The executors that are alive, and whose turn it is.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use linn_common::Error;
use linn_proto::cluster::{Hello, Load, order};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecutorInfo {
    /// An executor that joins again gets a new one.
    pub id: u32,
    pub address: String,
    pub pid: u32,
    pub threads: usize,
    pub memory_bytes: u64,
    /// This and `running_tasks` are reported whenever a query ends, and each second.
    pub reserved_bytes: u64,
    pub running_tasks: u64,
}

pub(super) struct Member {
    pub id: u32,
    hello: Hello,
    load: Mutex<Load>,
    orders: mpsc::UnboundedSender<order::Kind>,
    loss: OnceLock<Error>,
}

impl Member {
    pub fn info(&self) -> ExecutorInfo {
        let load = *self.load.lock();
        ExecutorInfo {
            id: self.id,
            address: self.hello.address.clone(),
            pid: self.hello.pid,
            threads: self.hello.threads as usize,
            memory_bytes: self.hello.memory_bytes,
            reserved_bytes: load.reserved_bytes,
            running_tasks: load.running_tasks,
        }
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
}

#[derive(Default)]
pub(super) struct Members {
    alive: watch::Sender<BTreeMap<u32, Arc<Member>>>,
    last_id: AtomicU32,
    turn: AtomicUsize,
}

impl Members {
    /// A member that gets no work until it is admitted.
    pub fn candidate(&self, hello: Hello, orders: mpsc::UnboundedSender<order::Kind>) -> Arc<Member> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        Arc::new(Member { id, hello, load: Mutex::default(), orders, loss: OnceLock::new() })
    }

    pub fn admit(&self, member: &Arc<Member>) {
        self.alive.send_modify(|alive| drop(alive.insert(member.id, Arc::clone(member))));
    }

    pub fn remove(&self, member: &Member, cause: &str) {
        member.loss.get_or_init(|| Error::unavailable(format!("lost {}: {cause}", member.name())));
        self.alive.send_modify(|alive| drop(alive.remove(&member.id)));
    }

    pub fn list(&self) -> Vec<ExecutorInfo> {
        self.alive.borrow().values().map(|member| member.info()).collect()
    }

    pub async fn wait_for(&self, count: usize) {
        // The sender is `self`'s, so it outlives the wait.
        let _ = self.alive.subscribe().wait_for(|alive| alive.len() >= count).await;
    }

    /// Up to `count` members, in rotation. They come by id, so that the same members read the same files again.
    pub fn choose(&self, count: usize) -> Vec<Arc<Member>> {
        let alive = self.alive.borrow();
        let count = count.min(alive.len());
        let first = self.turn.fetch_add(count, Relaxed) % alive.len().max(1);
        let mut chosen: Vec<_> = alive.values().cycle().skip(first).take(count).cloned().collect();
        chosen.sort_by_key(|member| member.id);
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_queries_take_turns() {
        let members = Members::default();
        assert!(members.choose(2).is_empty());
        for _ in 0..3 {
            members.admit(&members.candidate(Hello::default(), mpsc::unbounded_channel().0));
        }
        let ids = |count| members.choose(count).iter().map(|member| member.id).collect::<Vec<_>>();
        assert_eq!(
            [ids(1), ids(1), ids(2), ids(9), ids(1)],
            [vec![1], vec![2], vec![1, 3], vec![1, 2, 3], vec![2]]
        );
    }
}
