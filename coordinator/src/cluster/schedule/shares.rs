//! Balances one stage's bytes among its executors.
//!
//! Local bytes go to whoever would be done soonest. Remote ones go to the executor of the greatest weight (see
//! [`affinity`]) among those that have room, so a cache is passed over only where using it would cost balance.

use std::collections::BTreeMap;

use linn_proto::cluster::Peer;

use crate::cluster::affinity::{self, Key};

/// An executor has room until it holds this much of its fair share, in percent.
const ROOM_PERCENT: u64 = 115;

pub(super) struct Shares {
    by_peer: BTreeMap<usize, Share>,
    room_per_thread: u64,
}

struct Share {
    seed: u64,
    threads: u64,
    /// The threads that have no partition yet.
    idle_threads: u64,
    bytes: u64,
}

impl Shares {
    /// `slots` has each peer once for each of its threads. `total` is all the bytes that are to come.
    pub fn new(slots: &[usize], peers: &[Peer], total: u64) -> Self {
        let mut by_peer = BTreeMap::new();
        for &peer in slots {
            let new = || Share {
                seed: affinity::seed(&peers[peer].address),
                threads: 0,
                idle_threads: 0,
                bytes: 0,
            };
            let share = by_peer.entry(peer).or_insert_with(new);
            share.threads += 1;
            share.idle_threads += 1;
        }
        Self {
            by_peer,
            room_per_thread: (total / slots.len().max(1) as u64).saturating_mul(ROOM_PERCENT) / 100,
        }
    }

    pub fn peers(self) -> impl Iterator<Item = usize> {
        self.by_peer.into_keys()
    }

    /// Returns the peer that gets the bytes. Of two that are equally good for local ones, the lower `tie` wins.
    pub fn place(&mut self, key: Option<Key>, bytes: u64, tie: impl Fn(usize) -> u64) -> usize {
        let rank = |&(&peer, share): &(&usize, &Share)| {
            let load = (share.bytes + bytes) / share.threads;
            match key {
                Some(key) => (load.max(self.room_per_thread), !key.weight(share.seed)),
                None => (load, tie(peer)),
            }
        };
        let peer = self.by_peer.iter().min_by_key(rank).map_or(0, |(&peer, _)| peer);
        self.add(peer, bytes)
    }

    /// Places one of the first partitions, of which each thread must get one.
    pub fn first_partition(&mut self, key: Option<Key>, bytes: u64) -> usize {
        let open = self.by_peer.iter_mut().filter(|(_, share)| share.idle_threads > 0);
        let Some((&peer, share)) = open.max_by_key(|(_, share)| key.map(|key| key.weight(share.seed))) else {
            return self.place(key, bytes, |_| 0);
        };
        share.idle_threads -= 1;
        self.add(peer, bytes)
    }

    /// Returns `peer`.
    pub fn add(&mut self, peer: usize, bytes: u64) -> usize {
        self.by_peer.entry(peer).and_modify(|share| share.bytes += bytes);
        peer
    }
}
