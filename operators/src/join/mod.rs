//! Joins.
//!
//! The hash join reads its whole build side into columns ([`build`]) and indexes the rows by key ([`index`],
//! over one of the maps in [`crate::table`]). Each probe batch is looked up at once, and its pairs are gathered a
//! bounded number at a time ([`probe`]). The order of the probe rows is not kept. If the build side does not
//! fit in memory, both sides are split on disk and joined part by part ([`spill`]), or chunk by chunk
//! where no hash splits them ([`chunks`]).
//!
//! A join with no keys needs no code of its own. All its build rows have the same, empty key, so each probe
//! batch is paired with one build row after another, and its columns are not copied.

mod build;
mod chunks;
mod index;
mod layout;
mod merge;
mod probe;
mod spill;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use linn_common::Result;
use linn_proto::plan::{self, RuntimeFilterScope};

use crate::BatchStream;
use crate::batch::{assemble, coalesce, map_batches};
use crate::expression::evaluate_all;
use crate::filter::{LocalFilter, Publisher};
use crate::node::{Node, Operator, Producer, Scope, Shape, Task};
use build::Build;
pub(crate) use build::SharedBuild;
use layout::Layout;
pub(crate) use merge::MergeJoin;
use probe::Probe;

pub(crate) struct HashJoin {
    id: u32,
    probe: Arc<Node>,
    build: Arc<Node>,
    layout: Arc<Layout>,
    /// The task's one table, if the build side is broadcast.
    broadcast: Option<SharedBuild>,
}

impl HashJoin {
    pub fn new(planned: &plan::Join, shape: &Shape, task: &Arc<Task>) -> Result<Self> {
        let (probe, build) = (shape.input(0)?, shape.input(1)?);
        let mut layout = Layout::new(planned, shape, probe.schema(), build.schema())?;
        // A scan under a recursion runs once, and the keys of one round say nothing about the next.
        layout.filters_hold = !build.shape.varies();
        let mut join = Self { id: shape.id, probe, build, layout: Arc::new(layout), broadcast: None };
        if planned.broadcast {
            join.broadcast = Some(join.open_build(&Scope::new(task, None))?);
        }
        Ok(join)
    }

    fn open_build(&self, scope: &Scope) -> Result<SharedBuild> {
        let sources = if self.layout.filters_hold { self.layout.filters.as_slice() } else { &[] };
        let publisher = Publisher::new(sources, scope);
        let layout = self.layout.clone();
        let stored = map_batches(self.build.open(scope)?, move |batch| {
            assemble(&layout.stored_schema, evaluate_all(&layout.stored, &batch)?, batch.num_rows())
        });
        Ok(Build::read(stored, self.layout.clone(), publisher, scope.clone(), 0).boxed().shared())
    }

    /// Makes room in `scope` for the join's local filters.
    fn local_filters(&self, scope: &mut Scope) -> Vec<(usize, LocalFilter)> {
        let sources = self.layout.filters.iter().enumerate();
        let local = sources.filter(|(_, source)| source.scope() == RuntimeFilterScope::Local);
        local
            .map(|(at, source)| (at, scope.local_filters.entry(source.filter).or_default().clone()))
            .collect()
    }
}

impl Operator for HashJoin {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let build = match self.broadcast.as_ref().or(scope.kept_builds.get(&self.id)) {
            Some(shared) => shared.clone(),
            None => self.open_build(scope)?,
        };
        let mut below = scope.clone();
        let filters = self.local_filters(&mut below);
        let rows = self.probe.open(&below)?;
        let (layout, scope) = (self.layout.clone(), scope.clone());
        let start = async move {
            let build = build.await?;
            if let Build::Held(side) = &build {
                for (at, slot) in filters {
                    slot.get_or_init(|| side.filters[at].clone());
                }
            }
            join(layout, build, rows, scope)
        };
        Ok(coalesce(stream::once(start).try_flatten().boxed(), self.layout.schema.clone()))
    }

    fn keep<'a>(&self, inputs: &'a [Arc<Node>], scope: &mut Scope) -> Result<&'a [Arc<Node>]> {
        // The scans below are opened before the join is, and must not take its filters for global ones.
        self.local_filters(scope);
        if self.build.shape.varies() {
            drop(Publisher::new(&self.layout.filters, scope));
            return Ok(inputs);
        }
        if self.broadcast.is_none() && !scope.kept_builds.contains_key(&self.id) {
            let build = self.open_build(scope)?;
            scope.kept_builds.insert(self.id, build);
        }
        Ok(&inputs[..1])
    }
}

fn join(layout: Arc<Layout>, build: Build, probe: BatchStream, scope: Scope) -> Result<BatchStream> {
    Ok(match build {
        Build::Held(side) if side.rows == 0 && !layout.kind.emits_unmatched_probe_rows() => {
            stream::empty().boxed()
        }
        Build::Held(side) => Probe::new(layout, side, probe, &scope.task)?.into_stream(),
        Build::Spilled(parts) => spill::join_parts(layout, parts, probe, scope),
        Build::Whole(rows) => chunks::join_chunks(layout, rows, probe, scope),
    })
}
