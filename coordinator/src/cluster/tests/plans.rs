//! Builds plans whose nodes all have one column. Stages are numbered in the order in which they are added.

use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use datafusion::prelude::{Expr, col};
use linn_functions::wire;
use linn_proto::plan::node::Operator;
use linn_proto::plan::output::Routing;
use linn_proto::plan::{self, Placement};

#[derive(Default)]
pub struct Plan {
    pub stages: Vec<plan::Stage>,
    /// The name of each node's column, by node id.
    columns: Vec<String>,
    exchanges: u32,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub id: u32,
    stage: usize,
    position: u32,
}

pub fn encoded(expression: &Expr) -> Bytes {
    wire::encode_expr(expression).unwrap().into()
}

pub fn gather() -> Routing {
    Routing::Gather(plan::Gather {})
}

pub fn by_hash(key: Expr) -> Routing {
    Routing::ByHash(plan::ByHash { keys: vec![encoded(&key)], ..Default::default() })
}

impl Plan {
    pub fn stage(&mut self, placement: Placement) -> &mut Self {
        let id = self.stages.len() as u32;
        self.stages.push(plan::Stage { id, placement: placement.into(), ..Default::default() });
        self
    }

    pub fn column(&self, node: Node) -> Expr {
        col(&self.columns[node.id as usize])
    }

    /// Adds a node to the last stage. Its column is the first input's, unless `new` gives the type of its own.
    pub fn add(&mut self, operator: Operator, inputs: &[Node], new: Option<DataType>) -> Node {
        let id = self.columns.len() as u32;
        let name = if new.is_some() { format!("c{id}") } else { self.columns[inputs[0].id as usize].clone() };
        let schema = Schema::new(vec![Field::new(&name, new.unwrap_or(DataType::Int64), true)]);
        self.columns.push(name);
        let stage = self.stages.len() - 1;
        let nodes = &mut self.stages[stage].nodes;
        nodes.push(plan::Node {
            id,
            inputs: inputs.iter().map(|input| input.position).collect(),
            schema: wire::encode_schema(&schema).unwrap().into(),
            operator: Some(operator),
        });
        Node { id, stage, position: nodes.len() as u32 - 1 }
    }

    /// A parallel stage of the numbers from 0.
    pub fn series(&mut self, count: u64) -> Node {
        let series = Operator::Series(plan::Series { start: 0, step: 1, count });
        self.stage(Placement::Parallel).add(series, &[], Some(DataType::Int64))
    }

    /// Sends an earlier stage's root to a new input of the last stage.
    pub fn receive(&mut self, root: Node, routing: Routing, merge: bool, data_type: DataType) -> Node {
        let (exchange, consumer_stage) = (self.exchanges, self.stages.len() as u32 - 1);
        self.exchanges += 1;
        let columns = vec![self.columns[root.id as usize].clone()];
        self.stages[root.stage].outputs.push(plan::Output {
            exchange,
            consumer_stage,
            columns,
            routing: Some(routing),
        });
        let key = plan::SortKey {
            expression: encoded(&col(format!("c{}", self.columns.len()))),
            ..Default::default()
        };
        let input = plan::Input { exchange, merge: merge.then_some(key).into_iter().collect() };
        self.add(Operator::Input(input), &[], Some(data_type))
    }

    pub fn input(&mut self, root: Node, routing: Routing) -> Node {
        self.receive(root, routing, false, DataType::Int64)
    }

    /// A parallel stage that receives `root` by the hash of a function of its column.
    pub fn shuffle(&mut self, root: Node, key: impl FnOnce(Expr) -> Expr) -> Node {
        let key = key(self.column(root));
        self.stage(Placement::Parallel).input(root, by_hash(key))
    }

    pub fn project(&mut self, input: Node, value: impl FnOnce(Expr) -> Expr) -> Node {
        let expressions = vec![encoded(&value(self.column(input)))];
        self.add(Operator::Project(plan::Project { expressions }), &[input], Some(DataType::Int64))
    }

    pub fn limit(&mut self, input: Node, fetch: u64) -> Node {
        self.add(Operator::Limit(plan::Limit { offset: 0, fetch: Some(fetch) }), &[input], None)
    }

    /// An inner join on equal values.
    pub fn join(&mut self, probe: Node, build: Node, broadcast: bool) -> Node {
        let (probe_key, build_key) = (encoded(&self.column(probe)), encoded(&self.column(build)));
        let keys = vec![plan::JoinKey { probe: probe_key, build: build_key, nulls_equal: false }];
        self.add(Operator::Join(plan::Join { keys, broadcast, ..Default::default() }), &[probe, build], None)
    }

    /// Gathers `root` in the coordinator.
    pub fn finish(mut self, root: Node) -> Vec<plan::Stage> {
        self.stage(Placement::Coordinator).input(root, gather());
        self.stages
    }
}
