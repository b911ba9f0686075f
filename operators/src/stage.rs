//! Turns the nodes of a stage into operators.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use linn_common::{Error, Result};
use linn_functions::wire;
use linn_proto::plan::{self, node::Operator as Planned};

use crate::aggregate::Aggregate;
use crate::generate::{Series, Values};
use crate::join::{HashJoin, MergeJoin};
use crate::node::{Node, Operator, Scope, Shape, Task};
use crate::recursive::{Recursive, WorkTable};
use crate::rowwise::{Expand, Filter, Limit, Union};
use crate::scan::Scan;
use crate::sink::Sink;
use crate::sort::{Input, Sort};
use crate::unnest::Unnest;
use crate::window::Window;
use crate::{BatchStream, Host, NodeMetrics};

/// One stage on one executor, with its expressions compiled. Dropping it and its streams frees everything.
pub struct PreparedStage {
    task: Arc<Task>,
    nodes: Vec<Arc<Node>>,
    root: Arc<Node>,
}

impl PreparedStage {
    /// `partitions` is the stage's partition count over all executors.
    pub fn new(stage: &plan::Stage, partitions: usize, host: Arc<dyn Host>) -> Result<Self> {
        let task = Arc::new(Task::new(host, partitions));
        let mut nodes: Vec<Arc<Node>> = Vec::with_capacity(stage.nodes.len());
        for node in &stage.nodes {
            let planned = node.operator.as_ref().ok_or_else(|| Error::internal("a node has no operator"))?;
            let inputs: Option<Vec<_>> =
                node.inputs.iter().map(|&input| nodes.get(input as usize).cloned()).collect();
            let inputs = inputs.ok_or_else(|| Error::internal("a node comes before its input"))?;
            let shape = Shape {
                id: node.id,
                schema: wire::decode_schema(&node.schema)?,
                work_tables: work_tables(planned, &inputs),
                inputs,
                counters: Arc::default(),
            };
            let operator = lower(planned, &shape, &task)?;
            nodes.push(Arc::new(Node { shape, operator }));
        }
        let root = nodes.last().cloned().ok_or_else(|| Error::internal("a stage has no nodes"))?;
        Ok(Self { task, nodes, root })
    }

    /// The root's columns.
    pub fn schema(&self) -> SchemaRef {
        self.root.schema().clone()
    }

    /// The rows of one partition, numbered over the whole stage. Each is opened at most once. No batch is
    /// empty.
    pub fn open(&self, partition: usize) -> Result<BatchStream> {
        self.root.open(&Scope::new(&self.task, Some(partition)))
    }

    /// What each node has done so far, summed over this task's partitions.
    pub fn metrics(&self) -> Vec<NodeMetrics> {
        self.nodes.iter().map(|node| node.shape.counters.read(node.shape.id)).collect()
    }
}

fn work_tables(planned: &Planned, inputs: &[Arc<Node>]) -> BTreeSet<u32> {
    let mut ids: BTreeSet<u32> = inputs.iter().flat_map(|input| &input.shape.work_tables).copied().collect();
    match planned {
        Planned::WorkTable(table) => ids.insert(table.id),
        Planned::Recursive(recursive) => ids.remove(&recursive.id),
        _ => false,
    };
    ids
}

fn lower(planned: &Planned, shape: &Shape, task: &Arc<Task>) -> Result<Arc<dyn Operator>> {
    Ok(match planned {
        Planned::Scan(scan) => Arc::new(Scan::new(scan, shape)?),
        Planned::Values(values) => Arc::new(Values::new(values, shape)),
        Planned::Series(series) => Arc::new(Series::new(series, shape)),
        Planned::Input(input) => Arc::new(Input::new(input, shape)?),
        Planned::Filter(filter) => Arc::new(Filter::new(filter, shape)?),
        Planned::Project(project) => Arc::new(Expand::new([&project.expressions], shape)?),
        Planned::Expand(expand) => Arc::new(Expand::new(expand.rows.iter().map(|row| &row.values), shape)?),
        Planned::Join(join) if join.merge => Arc::new(MergeJoin::new(join, shape)?),
        Planned::Join(join) => Arc::new(HashJoin::new(join, shape, task)?),
        Planned::Aggregate(aggregate) => Arc::new(Aggregate::new(aggregate, shape)?),
        Planned::Window(window) => Arc::new(Window::new(window, shape)?),
        Planned::Sort(sort) => Arc::new(Sort::new(sort, shape)?),
        Planned::Limit(limit) => Arc::new(Limit::new(limit, shape)?),
        Planned::Union(_) => Arc::new(Union::new(shape)),
        Planned::Unnest(unnest) => Arc::new(Unnest::new(unnest, shape)?),
        Planned::Recursive(recursive) => Arc::new(Recursive::new(recursive, shape)?),
        Planned::WorkTable(table) => Arc::new(WorkTable::new(table)),
        Planned::Sink(_) => Arc::new(Sink::new(shape)?),
    })
}
