//! Cuts the winning plan at its exchanges into stages, which is the form that executors run.
//!
//! Nothing here changes which operators run or in what order; the search has decided that. What is left is to
//! say where each stage runs and to wire up the runtime filters.

mod advice;
mod groups;
mod notes;
mod operators;
mod runtime_filters;
mod scans;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

use linn_common::{Error, Result};
use linn_proto::plan::{self, Placement, Stage, node::Operator, output::Routing};

use self::groups::Roles;
use self::runtime_filters::RuntimeFilters;
use crate::Settings;
use crate::algebra::{ColumnId, CteId, Target};
use crate::explain::{Explanation, Line, describe};
use crate::memo::Memo;
use crate::property::{Distribution, Required, Scheme};
use crate::rules::Physical;
use crate::search::{Node, Outcome};

/// The coordinator serves every client, so it does a last stage itself only if that takes fewer nanoseconds.
const MOST_COORDINATOR_WORK: f64 = 10e6;

pub(crate) struct Cut {
    pub stages: Vec<Stage>,
    pub explanation: Explanation,
    /// The scans whose stored layout the plan relies on.
    pub grouped_sources: BTreeSet<usize>,
}

pub(crate) fn cut(memo: &Memo, outcome: &Outcome, settings: Settings) -> Result<Cut> {
    let mut cutter = Cutter {
        memo,
        outcome,
        filters: RuntimeFilters::place(memo, outcome, settings),
        stages: Vec::new(),
        shared: BTreeMap::new(),
        shared_trees: Vec::new(),
        nodes: 0,
        exchanges: 0,
        rules: BTreeSet::new(),
        grouped_sources: BTreeSet::new(),
    };
    let mut last = Draft::default();
    let mut rows = cutter.emit(&outcome.root, &mut last)?;
    if memo.query.target == Target::Client {
        rows = cutter.arrange(rows, memo.query.output.iter().map(|(id, _)| *id).collect(), &mut last)?;
    }

    let is_forced = settings.join_strategy.is_some() || settings.random_plan.is_some();
    let has = |wanted: fn(&Operator) -> bool| {
        last.nodes.iter().filter_map(|node| node.operator.as_ref()).any(wanted)
    };
    if last.work > MOST_COORDINATOR_WORK
        || has(|operator| matches!(operator, Operator::Sink(_)))
        || (is_forced && has(|operator| matches!(operator, Operator::Join(_) | Operator::Scan(_))))
    {
        let sender = cutter.finish(std::mem::take(&mut last), Placement::Single);
        let columns = rows.columns.iter().map(|id| (*id, *id)).collect();
        let (head, cost) = ("Gather".into(), rows.line.cost);
        let line = Line { head, cost, rows: rows.line.rows, inputs: vec![rows.line], ..Line::default() };
        rows = cutter.receive(sender, columns, &Required::new(Distribution::Single), line, &mut last)?;
    }
    cutter.finish(last, Placement::Coordinator);

    let explanation = Explanation {
        trees: [rows.line].into_iter().chain(cutter.shared_trees).collect(),
        notes: notes::about(memo, outcome, settings),
        on_executors: cutter.stages.len() > 1,
        rules: cutter.rules,
    };
    Ok(Cut { stages: cutter.stages, explanation, grouped_sources: cutter.grouped_sources })
}

struct Cutter<'a> {
    memo: &'a Memo<'a>,
    outcome: &'a Outcome,
    filters: RuntimeFilters,
    stages: Vec<Stage>,
    /// The stage of each shared CTE that has been read so far.
    shared: BTreeMap<CteId, usize>,
    shared_trees: Vec<Line>,
    nodes: u32,
    exchanges: u32,
    rules: BTreeSet<&'static str>,
    grouped_sources: BTreeSet<usize>,
}

/// A stage that is still being written. It gets its id when it is finished, after all that send to it.
#[derive(Default)]
struct Draft {
    nodes: Vec<plan::Node>,
    groupings: Vec<plan::Grouping>,
    /// What the scans of the last grouping may be used for. It is the one being written, since none contains another.
    roles: Roles,
    /// The outputs that send to it, each as a stage and a position among that stage's outputs.
    senders: Vec<(usize, usize)>,
    /// The nanoseconds that its operators take.
    work: f64,
}

impl Draft {
    /// The position of the grouping that is being written.
    fn grouping(&self) -> u32 {
        self.groupings.len().saturating_sub(1) as u32
    }
}

/// A node of a draft.
struct Emitted {
    position: u32,
    columns: Vec<ColumnId>,
    line: Line,
}

impl Cutter<'_> {
    /// Writes `node` and what is below it into `draft`, and whatever is behind an exchange into new stages.
    fn emit(&mut self, node: &Node, draft: &mut Draft) -> Result<Emitted> {
        if matches!(node.operator, Physical::Nothing) {
            return self.emit(&node.inputs[0], draft);
        }
        self.rules.insert(node.rule);
        let (head, tail) = describe(self.memo, node);
        let rows = self.memo.properties(node.group).estimate.rows;
        let mut line = Line { head, tail, rows, cost: node.score.nanos / 1e6, ..Line::default() };

        if matches!(node.operator, Physical::Exchange) {
            let (sender, sent) = self.stage_of(&node.inputs[0])?;
            line.inputs.push(sent);
            let columns = self.memo.properties(node.group).columns.iter().map(|id| (*id, *id)).collect();
            return self.receive(sender, columns, &node.required, line, draft);
        }
        draft.work += node.inputs.iter().fold(node.score.nanos, |own, input| own - input.score.nanos);
        if node.required.distribution.dividers().is_none()
            && let Some(dividers) =
                node.inputs.first().and_then(|input| input.required.distribution.dividers())
        {
            draft.groupings.push(wire::grouping(dividers));
            draft.roles = Roles::under(self.memo, node);
        }
        let inputs = node.inputs.iter().map(|input| self.emit(input, draft)).collect::<Result<_>>()?;
        self.operator(node, inputs, line, draft)
    }

    /// Makes a stage of `node`, and returns its id and its lines.
    fn stage_of(&mut self, node: &Node) -> Result<(usize, Line)> {
        let mut draft = Draft::default();
        let emitted = self.emit(node, &mut draft)?;
        let is_single = node.required.distribution == Distribution::Single;
        Ok((
            self.finish(draft, if is_single { Placement::Single } else { Placement::Parallel }),
            emitted.line,
        ))
    }

    /// The stage that computes a shared CTE.
    fn shared_stage(&mut self, cte: CteId) -> Result<usize> {
        if let Some(stage) = self.shared.get(&cte) {
            return Ok(*stage);
        }
        let node =
            self.outcome.ctes.get(&cte).ok_or_else(|| Error::internal("a CTE is read but not defined"))?;
        let (stage, line) = self.stage_of(node)?;
        let name = self.memo.query.ctes.iter().find(|known| known.id == cte).map_or("", |known| &known.name);
        let Line { node, rows, cost, .. } = line;
        self.shared_trees.push(Line {
            head: format!("Shared {name}"),
            node,
            rows,
            cost,
            inputs: vec![line],
            ..Line::default()
        });
        self.shared.insert(cte, stage);
        Ok(stage)
    }

    fn finish(&mut self, draft: Draft, placement: Placement) -> usize {
        let id = self.stages.len();
        for (stage, output) in draft.senders.iter().copied() {
            self.stages[stage].outputs[output].consumer_stage = id as u32;
        }
        let Draft { nodes, groupings, .. } = draft;
        self.stages.push(Stage {
            id: id as u32,
            placement: placement.into(),
            nodes,
            outputs: vec![],
            groupings,
        });
        id
    }

    /// Opens an exchange from the stage `sender` into `draft`. Each of `columns` is a column here, and the
    /// sender's column that it receives.
    fn receive(
        &mut self,
        sender: usize,
        columns: Vec<(ColumnId, ColumnId)>,
        required: &Required,
        line: Line,
        draft: &mut Draft,
    ) -> Result<Emitted> {
        let routing = match &required.distribution {
            Distribution::Single => Routing::Gather(plan::Gather {}),
            Distribution::Spread => Routing::Scatter(plan::Scatter {}),
            Distribution::Replicated => Routing::Broadcast(plan::Broadcast {}),
            Distribution::Partitioned(by) => {
                let keys = by.keys.iter().map(|key| wire::renamed(self.memo.terms.expr(*key), &columns));
                let (keys, spread_nulls) = (keys.collect::<Result<_>>()?, !by.nulls_together);
                match &by.scheme {
                    Scheme::Stored(_) => {
                        Routing::ByGroup(plan::ByGroup { grouping: draft.grouping(), keys, spread_nulls })
                    }
                    Scheme::Hash => {
                        Routing::ByHash(plan::ByHash { keys, spread_nulls, ..Default::default() })
                    }
                    Scheme::Skewed { frequent, replicate } => {
                        let frequent = wire::literals(frequent)?;
                        Routing::ByHash(plan::ByHash {
                            keys,
                            spread_nulls,
                            frequent,
                            replicate_frequent: *replicate,
                        })
                    }
                }
            }
        };
        let exchange = self.exchanges;
        self.exchanges += 1;
        let outputs = &mut self.stages[sender].outputs;
        draft.senders.push((sender, outputs.len()));
        let sent = columns.iter().map(|(_, theirs)| theirs.name()).collect();
        outputs.push(plan::Output { exchange, consumer_stage: 0, columns: sent, routing: Some(routing) });

        let input =
            Operator::Input(plan::Input { exchange, merge: wire::sort_keys(self.memo, &required.order)? });
        let line = Line { from_stage: Some(sender as u32), ..line };
        self.push(input, vec![], columns.into_iter().map(|(ours, _)| ours).collect(), Some(line), draft)
    }

    /// Adds a node to `draft`. Without a `line` of its own it does not show in EXPLAIN.
    fn push(
        &mut self,
        operator: Operator,
        inputs: Vec<Emitted>,
        columns: Vec<ColumnId>,
        line: Option<Line>,
        draft: &mut Draft,
    ) -> Result<Emitted> {
        let id = self.nodes;
        self.nodes += 1;
        let schema = wire::schema(self.memo, columns.iter().copied())?;
        let positions = inputs.iter().map(|input| input.position).collect();
        draft.nodes.push(plan::Node { id, inputs: positions, schema, operator: Some(operator) });

        let mut below = inputs.into_iter().map(|input| input.line);
        let line = match line {
            Some(mut line) => {
                line.node = id;
                line.inputs.extend(below);
                line
            }
            None => below.next().unwrap_or_default(),
        };
        Ok(Emitted { position: draft.nodes.len() as u32 - 1, columns, line })
    }

    /// Puts `input`'s columns into the order `wanted`, for a consumer that takes them by position.
    fn arrange(&mut self, input: Emitted, wanted: Vec<ColumnId>, draft: &mut Draft) -> Result<Emitted> {
        if input.columns == wanted {
            return Ok(input);
        }
        let expressions = wanted.iter().map(|id| wire::expr(&id.expr())).collect::<Result<_>>()?;
        self.push(Operator::Project(plan::Project { expressions }), vec![input], wanted, None, draft)
    }
}
