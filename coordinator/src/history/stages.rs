//! A statement's latest plan and what running it has measured, as plain data for the web page.

use std::collections::HashMap;

use linn_planner::{Actuals, Line};
use serde::Serialize;

use super::Record;
use crate::cluster::{TaskReport, largest_over_mean};

#[derive(Clone, Debug, Serialize)]
pub struct StageReport {
    pub id: u32,
    pub partitions: usize,
    /// How many `tasks` there are.
    pub executors: usize,
    /// The stages that send to it.
    pub inputs: Vec<u32>,
    /// The busiest partition's input rows over the mean or, where no rows are divided among the partitions, the
    /// busiest executor's time over the mean.
    pub skew: Option<f64>,
    pub tasks: Vec<TaskReport>,
    /// From the root down, as EXPLAIN lists them.
    pub operators: Vec<OperatorReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OperatorReport {
    pub node: u32,
    /// How far below its stage's root it is.
    pub depth: usize,
    pub name: String,
    /// The rest of its line in EXPLAIN, with a join's `strategy=`.
    pub detail: String,
    /// For an exchange, the stage that sends.
    pub from_stage: Option<u32>,
    pub estimated_rows: f64,
    pub rows: u64,
    pub time_ms: f64,
    /// Read by a scan, or sent to an exchange.
    pub bytes: u64,
    pub spilled_bytes: u64,
}

impl Record {
    /// Producers come before their consumers. Empty until tasks start.
    pub fn stages(&self) -> Vec<StageReport> {
        let (Some(plan), Some(monitor)) = (&self.plan, &self.monitor) else { return Vec::new() };
        let (actuals, mut stages, mut stage_of) = (monitor.actuals(), Vec::new(), HashMap::new());
        for (shape, id) in monitor.stages().iter().zip(0..) {
            let tasks = monitor.tasks(shape);
            let by_rows = shape.nodes.iter().find_map(|node| actuals.get(node)?.busiest);
            stages.push(StageReport {
                id,
                partitions: shape.partitions,
                executors: tasks.len(),
                inputs: shape.producers.clone(),
                skew: by_rows.or_else(|| largest_over_mean(tasks.iter().map(|task| task.time_ms))),
                tasks,
                operators: Vec::new(),
            });
            stage_of.extend(shape.nodes.iter().map(|&node| (node, id as usize)));
        }

        // A plan can be deeper than this thread's stack allows a recursion to be.
        let mut pending: Vec<_> = plan.iter().rev().map(|tree| (tree, 0)).collect();
        while let Some((line, depth)) = pending.pop() {
            if let Some(&stage) = stage_of.get(&line.node) {
                stages[stage].operators.push(OperatorReport::new(line, depth, &actuals));
            }
            let below = if line.from_stage.is_some() { 0 } else { depth + 1 };
            pending.extend(line.inputs.iter().rev().map(|input| (input, below)));
        }
        stages
    }
}

impl OperatorReport {
    fn new(line: &Line, depth: usize, actuals: &Actuals) -> Self {
        let actual = actuals.get(&line.node).copied().unwrap_or_default();
        let (name, rest) = line.head.split_once(' ').unwrap_or((&line.head, ""));
        Self {
            node: line.node,
            depth,
            name: name.to_owned(),
            detail: format!("{rest}{}", line.tail).trim().to_owned(),
            from_stage: line.from_stage,
            estimated_rows: line.rows,
            rows: actual.rows,
            time_ms: actual.time.as_secs_f64() * 1e3,
            bytes: actual.bytes,
            spilled_bytes: actual.spilled_bytes,
        }
    }
}
