//! Carries global runtime filters from joins to scans.
//!
//! Each executor unites its partitions' keys, and the coordinator unites the executors'. A scan never sees a part
//! of a filter, which would drop rows that have a match; it may well never see the filter at all.

use std::collections::HashMap;
use std::sync::Arc;

use linn_common::Result;
use linn_operators::RuntimeFilter;
use linn_proto::cluster::FilterPart;
use linn_proto::plan::{RuntimeFilterScope, node::Operator};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::topology::Topology;

pub(crate) struct Filters {
    me: usize,
    by_id: HashMap<u32, Filter>,
}

struct Filter {
    /// The peers that run the join, and those that run its targets.
    builders: Vec<usize>,
    targets: Vec<usize>,
    /// How many of the partitions here have yet to publish, and the keys of the others.
    partial: Mutex<(usize, Option<Arc<RuntimeFilter>>)>,
    whole: watch::Sender<Option<Arc<RuntimeFilter>>>,
}

impl Filters {
    pub fn new(topology: &Topology) -> Self {
        let operators = || {
            let stages = topology.stages.iter().enumerate();
            stages.flat_map(|(id, stage)| stage.nodes.iter().map(move |node| (id, &node.operator)))
        };
        let mut by_id = HashMap::new();
        for (stage, operator) in operators() {
            let Some(Operator::Join(join)) = operator else { continue };
            for source in
                join.runtime_filters.iter().filter(|source| source.scope() == RuntimeFilterScope::Global)
            {
                let builders = topology.peers_of(stage);
                // A queued partition builds only after others have probed, so the filter would come too late.
                let has_queue =
                    |&peer: &usize| topology.partitions_on(stage, peer).len() > topology.slots(peer);
                let is_hopeless = !join.broadcast && builders.iter().any(has_queue);
                let filter = Filter {
                    builders,
                    targets: Vec::new(),
                    partial: Mutex::new((topology.partitions_on(stage, topology.me).len(), None)),
                    whole: watch::Sender::new(is_hopeless.then(|| Arc::new(RuntimeFilter::everything()))),
                };
                by_id.insert(source.filter, filter);
            }
        }
        for (stage, operator) in operators() {
            let Some(Operator::Scan(scan)) = operator else { continue };
            for target in &scan.runtime_filters {
                if let Some(filter) = by_id.get_mut(&target.filter) {
                    filter.targets.extend(topology.peers_of(stage));
                    filter.targets.sort_unstable();
                    filter.targets.dedup();
                }
            }
        }
        Self { me: topology.me, by_id }
    }

    /// Takes one partition's keys or, if `is_whole`, a broadcast join's. Returns what the coordinator is to relay.
    pub fn publish(
        &self,
        id: u32,
        is_whole: bool,
        mut keys: Arc<RuntimeFilter>,
    ) -> Result<Option<FilterPart>> {
        let Some(filter) = self.by_id.get(&id).filter(|filter| filter.whole.borrow().is_none()) else {
            return Ok(None);
        };
        if !is_whole {
            let (missing, united) = &mut *filter.partial.lock();
            if let Some(others) = united.take() {
                keys = Arc::new(others.union(&keys));
            }
            *missing = missing.saturating_sub(1);
            if *missing > 0 {
                *united = Some(keys);
                return Ok(None);
            }
        }
        let (mut parts, mut targets) = (filter.builders.len(), filter.targets.clone());
        if is_whole || parts == 1 {
            filter.whole.send_replace(Some(Arc::clone(&keys)));
            // Every builder has the whole filter, and the first passes it on to the others.
            targets.retain(|target| {
                filter.builders.first() == Some(&self.me) && !filter.builders.contains(target)
            });
            parts = 1;
        }
        if targets.is_empty() {
            return Ok(None);
        }
        let targets = targets.into_iter().map(|peer| peer as u32).collect();
        Ok(Some(FilterPart { key: None, filter: id, keys: keys.to_bytes()?, parts: parts as u32, targets }))
    }

    pub fn deliver(&self, id: u32, keys: &[u8]) -> Result<()> {
        if let Some(filter) = self.by_id.get(&id) {
            filter.whole.send_replace(Some(Arc::new(RuntimeFilter::from_bytes(keys)?)));
        }
        Ok(())
    }

    pub async fn whole(&self, id: u32) -> Arc<RuntimeFilter> {
        let whole = async {
            let mut changes = self.by_id.get(&id)?.whole.subscribe();
            changes.wait_for(Option::is_some).await.ok()?.clone()
        };
        whole.await.unwrap_or_else(|| Arc::new(RuntimeFilter::everything()))
    }
}
