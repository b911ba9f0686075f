//! Where each part of a query runs, and which channels connect the parts.

use std::collections::HashMap;
use std::net::SocketAddr;

use linn_common::{Error, Result};
use linn_proto::cluster::{Layout, Peer};
use linn_proto::plan::{self, node::Operator, output::Routing};

/// Stages and peers are known by their positions. Those that it holds are checked to exist.
pub(crate) struct Topology {
    pub stages: Vec<plan::Stage>,
    pub layouts: Vec<Layout>,
    pub peers: Vec<Peer>,
    pub me: usize,
    exchanges: HashMap<u32, Exchange>,
    /// For each stage, the channels of its outbox here: the only producer of each, if it has just one.
    channels: Vec<Vec<Option<usize>>>,
}

#[derive(Clone)]
pub(crate) struct Exchange {
    pub producer: usize,
    /// A position in the producer's `outputs`.
    pub output: usize,
    pub consumer: usize,
    pub merges: bool,
    pub is_broadcast: bool,
    /// The peer of each of the consumer's partitions or, for a broadcast, each of its peers once.
    pub destinations: Vec<usize>,
    first_channel: usize,
}

impl Exchange {
    /// The channel in this executor's outbox. `producer` is a position among the partitions that run here.
    pub fn channel(&self, producer: usize, destination: usize) -> usize {
        self.first_channel + destination + if self.merges { producer * self.destinations.len() } else { 0 }
    }
}

impl Topology {
    pub fn new(stages: Vec<plan::Stage>, layouts: Vec<Layout>, peers: Vec<Peer>, me: usize) -> Result<Self> {
        let is_placed = |layout: &Layout| {
            !layout.owners.is_empty() && layout.owners.iter().all(|&peer| (peer as usize) < peers.len())
        };
        if stages.len() != layouts.len() || me >= peers.len() || !layouts.iter().all(is_placed) {
            return Err(Error::internal("a stage has nowhere to run"));
        }
        let mut topology =
            Self { stages, layouts, peers, me, exchanges: HashMap::new(), channels: Vec::new() };
        for producer in 0..topology.stages.len() {
            let producers = topology.partitions_on(producer, me).len();
            let mut channels = Vec::new();
            for output in 0..topology.stages[producer].outputs.len() {
                let exchange = topology.describe(producer, output, channels.len())?;
                let destinations = exchange.destinations.len();
                if exchange.merges {
                    channels.extend(
                        (0..producers).flat_map(|only| std::iter::repeat_n(Some(only), destinations)),
                    );
                } else {
                    channels.extend(std::iter::repeat_n(None, destinations));
                }
                topology.exchanges.insert(topology.stages[producer].outputs[output].exchange, exchange);
            }
            topology.channels.push(channels);
        }
        Ok(topology)
    }

    fn describe(&self, producer: usize, output: usize, first_channel: usize) -> Result<Exchange> {
        let plan::Output { exchange, consumer_stage, routing, .. } = &self.stages[producer].outputs[output];
        let consumer = *consumer_stage as usize;
        let merges = self.stages.get(consumer).and_then(|stage| {
            stage.nodes.iter().find_map(|node| match &node.operator {
                Some(Operator::Input(input)) if input.exchange == *exchange => Some(!input.merge.is_empty()),
                _ => None,
            })
        });
        let merges = merges.ok_or_else(|| Error::internal(format!("nothing reads exchange {exchange}")))?;
        let is_broadcast = matches!(routing, Some(Routing::Broadcast(_)));
        let destinations = if is_broadcast {
            self.peers_of(consumer)
        } else {
            self.layouts[consumer].owners.iter().map(|&peer| peer as usize).collect()
        };
        Ok(Exchange { producer, output, consumer, merges, is_broadcast, destinations, first_channel })
    }

    pub fn exchange(&self, id: u32) -> Result<&Exchange> {
        self.exchanges.get(&id).ok_or_else(|| Error::internal(format!("nothing feeds exchange {id}")))
    }

    pub fn channels(&self, stage: usize) -> &[Option<usize>] {
        &self.channels[stage]
    }

    /// Ascending.
    pub fn partitions_on(&self, stage: usize, peer: usize) -> Vec<usize> {
        let owners = &self.layouts[stage].owners;
        (0..owners.len()).filter(|&partition| owners[partition] as usize == peer).collect()
    }

    /// Ascending, each once.
    pub fn peers_of(&self, stage: usize) -> Vec<usize> {
        let mut peers: Vec<_> = self.layouts[stage].owners.iter().map(|&peer| peer as usize).collect();
        peers.sort_unstable();
        peers.dedup();
        peers
    }

    /// How many partitions of one stage a peer runs at once.
    pub fn slots(&self, peer: usize) -> usize {
        (self.peers[peer].threads as usize).max(1)
    }

    /// If so, all who read from this executor are on its machine.
    pub fn is_on_loopback(&self) -> bool {
        let address = &self.peers[self.me].address;
        address.starts_with("localhost:") || address.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback())
    }
}
