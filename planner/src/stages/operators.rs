//! Writes each of the plan's operators as one or two nodes of a stage.

use itertools::Itertools;
use linn_common::{Error, Result};
use linn_proto::plan::{self, aggregate, node::Operator};

use super::{Cutter, Draft, Emitted, wire};
use crate::JoinStrategy;
use crate::algebra::{ColumnId, ColumnSet, Expr, JoinKind, SortKey, columns_of};
use crate::explain::{Line, describe_conditions};
use crate::memo::{Aggregate, Join, JoinKey, Logical, Phase};
use crate::rules::{Algorithm, JoinPlan, Physical};
use crate::search::Node;

fn rows_of(rows: impl Iterator<Item = Vec<Expr>>) -> Result<Vec<plan::ExpressionRow>> {
    rows.map(|row| Ok(plan::ExpressionRow { values: wire::exprs(&row)? })).collect()
}

impl Cutter<'_> {
    /// Writes `node`, which is not an exchange, over its `inputs`.
    pub(super) fn operator(
        &mut self,
        node: &Node,
        mut inputs: Vec<Emitted>,
        line: Line,
        draft: &mut Draft,
    ) -> Result<Emitted> {
        let memo = self.memo;
        let group = memo.group(node.group);
        let carried: Vec<ColumnId> = group.properties.columns.iter().copied().collect();
        let Some(expression) = node.expression.map(|at| &group.expressions[at]) else {
            let sort = plan::Sort { keys: wire::sort_keys(memo, &node.required.order)?, fetch: None };
            return self.push(Operator::Sort(sort), inputs, carried, Some(line), draft);
        };
        self.rules.extend(expression.rule);

        let (operator, columns) = match &expression.operator {
            Logical::Scan { scan, source } => return self.scan(node, scan, *source, line, draft),
            Logical::Values { columns, rows } => {
                (Operator::Values(plan::Values { rows: rows_of(rows.iter().cloned())? }), columns.clone())
            }
            &Logical::Series { column, start, step, count } => {
                (Operator::Series(plan::Series { start, step, count }), vec![column])
            }
            Logical::Filter { conditions } => (self.filter(conditions)?, carried),
            Logical::Project { items, .. } => {
                let expressions = wire::exprs(items.iter().map(|(_, expr)| expr))?;
                (Operator::Project(plan::Project { expressions }), items.iter().map(|(id, _)| *id).collect())
            }
            Logical::Join(join) => {
                let Physical::Join(chosen) = &node.operator else {
                    return Err(Error::internal("a join has no strategy"));
                };
                return self.join(node, join, chosen, inputs, line, draft);
            }
            Logical::Aggregate(aggregate, phase) => {
                if *phase == Phase::Final {
                    let handed_over = [&aggregate.keys[..], &aggregate.states].concat();
                    inputs = self.arrange_all(inputs, &[handed_over], draft)?;
                }
                self.aggregate(aggregate, *phase)?
            }
            Logical::Expand { columns, rows } => {
                let passed: Vec<ColumnId> =
                    carried.iter().copied().filter(|id| !columns.contains(id)).collect();
                let rows = rows
                    .iter()
                    .map(|row| passed.iter().map(|id| id.expr()).chain(row.iter().cloned()).collect());
                (Operator::Expand(plan::Expand { rows: rows_of(rows)? }), [&passed[..], columns].concat())
            }
            Logical::Window { partition_by, order_by, functions } => {
                let functions =
                    functions.iter().map(|(id, call)| wire::named(*id, &over(call, partition_by, order_by)));
                (Operator::Window(plan::Window { functions: functions.collect::<Result<_>>()? }), carried)
            }
            Logical::Limit { order_by, offset, fetch, .. } => {
                if matches!(node.operator, Physical::TopK) {
                    let keys = wire::sort_keys(memo, order_by)?;
                    let sort = Operator::Sort(plan::Sort {
                        keys,
                        fetch: fetch.map(|fetch| fetch.saturating_add(*offset)),
                    });
                    let sorted = self.push(sort, inputs, carried.clone(), Some(line), draft)?;
                    let skip = Operator::Limit(plan::Limit { offset: *offset, fetch: *fetch });
                    return if *offset == 0 {
                        Ok(sorted)
                    } else {
                        self.push(skip, vec![sorted], carried, None, draft)
                    };
                }
                (Operator::Limit(plan::Limit { offset: *offset, fetch: *fetch }), carried)
            }
            Logical::Union { columns, branches } => {
                inputs = self.arrange_all(inputs, branches, draft)?;
                (Operator::Union(plan::Union {}), columns.clone())
            }
            Logical::Unnest { lists, outer } => {
                let lists = lists.iter().map(|(id, list)| wire::named(*id, list)).collect::<Result<_>>()?;
                (Operator::Unnest(plan::Unnest { lists, outer: *outer }), carried)
            }
            Logical::CteRead { cte, columns } => {
                let sender = self.shared_stage(*cte)?;
                return self.receive(sender, columns.clone(), &node.required, line, draft);
            }
            Logical::Recursive { id, columns, branches, distinct } => {
                inputs = self.arrange_all(inputs, branches, draft)?;
                (Operator::Recursive(plan::Recursive { id: *id, distinct: *distinct }), columns.clone())
            }
            Logical::WorkTable { id, columns } => {
                (Operator::WorkTable(plan::WorkTable { id: *id }), columns.clone())
            }
            Logical::Sink { reports } => {
                inputs = self.arrange_all(
                    inputs,
                    &[memo.query.output.iter().map(|(id, _)| *id).collect()],
                    draft,
                )?;
                (Operator::Sink(plan::Sink {}), vec![*reports])
            }
        };
        self.push(operator, inputs, columns, Some(line), draft)
    }

    fn arrange_all(
        &mut self,
        inputs: Vec<Emitted>,
        wanted: &[Vec<ColumnId>],
        draft: &mut Draft,
    ) -> Result<Vec<Emitted>> {
        inputs
            .into_iter()
            .zip(wanted)
            .map(|(input, wanted)| self.arrange(input, wanted.clone(), draft))
            .collect()
    }

    fn filter<'e>(&self, conditions: impl IntoIterator<Item = &'e Expr>) -> Result<Operator> {
        let always = || wire::expr(&datafusion::logical_expr::lit(true));
        Ok(Operator::Filter(plan::Filter {
            condition: wire::all_of(self.memo, conditions)?.map_or_else(always, Ok)?,
        }))
    }

    fn aggregate(&self, aggregate: &Aggregate, phase: Phase) -> Result<(Operator, Vec<ColumnId>)> {
        let results: Vec<ColumnId> = aggregate.functions.iter().map(|(id, _)| *id).collect();
        let (phase, emitted) = match phase {
            Phase::Complete => (aggregate::Phase::Complete, &results),
            Phase::Partial => (aggregate::Phase::Partial, &aggregate.states),
            Phase::Final => (aggregate::Phase::Final, &results),
        };
        let operator = Operator::Aggregate(plan::Aggregate {
            phase: phase.into(),
            keys: aggregate.keys.iter().map(|key| key.name()).collect(),
            functions: wire::exprs(aggregate.functions.iter().map(|(_, call)| call))?,
            argument_schema: wire::schema(self.memo, aggregate.arguments.iter().copied())?,
        });
        Ok((operator, [&aggregate.keys[..], emitted].concat()))
    }

    fn join(
        &mut self,
        node: &Node,
        join: &Join,
        chosen: &JoinPlan,
        mut inputs: Vec<Emitted>,
        mut line: Line,
        draft: &mut Draft,
    ) -> Result<Emitted> {
        use plan::JoinKind::*;
        let memo = self.memo;
        let by_left_side = |probe, build| if chosen.build == 1 { probe } else { build };
        let kind = match join.kind {
            JoinKind::Inner => Inner,
            JoinKind::Full => Full,
            JoinKind::Left => by_left_side(ProbeOuter, BuildOuter),
            JoinKind::Semi => by_left_side(ProbeSemi, BuildSemi),
            JoinKind::Anti => by_left_side(ProbeAnti, BuildAnti),
            JoinKind::Mark(_) => by_left_side(ProbeMark, BuildMark),
        };
        let key = |key: &JoinKey| {
            let [probe, build] =
                [1 - chosen.build, chosen.build].map(|side| wire::expr(&memo.terms.expr(key.sides[side])));
            Ok(plan::JoinKey { probe: probe?, build: build?, nulls_equal: key.nulls_equal })
        };
        let operator = Operator::Join(plan::Join {
            kind: kind.into(),
            keys: join.keys.iter().map(key).collect::<Result<_>>()?,
            condition: wire::all_of(memo, join.conditions.iter().map(AsRef::as_ref))?,
            mark: if let JoinKind::Mark(mark) = join.kind { mark.name() } else { String::new() },
            broadcast: chosen.strategy == JoinStrategy::Broadcast,
            merge: chosen.algorithm == Algorithm::Merge,
            nulls_first: node.inputs[0].required.order.first().is_some_and(|key| key.nulls_first),
            runtime_filters: self.filters.sources(node.group),
        });
        inputs.rotate_left(1 - chosen.build);
        line.tail += &self.filters.describe_sources(node.group);

        let carried = &memo.properties(node.group).columns;
        let afterwards = || join.afterwards.iter().map(AsRef::as_ref);
        if join.afterwards.is_empty() {
            return self.push(operator, inputs, carried.iter().copied().collect(), Some(line), draft);
        }
        // The group's estimate is of the rows that pass the filter, so the join's own is made again.
        let head = format!("Filter {}", describe_conditions(memo, afterwards()));
        let filter_line = Line { head, rows: line.rows, cost: line.cost, ..Line::default() };
        let sides = memo.join_estimate(&join.keys, [node.inputs[0].group, node.inputs[1].group]);
        line.rows = sides.output(join.kind, join.conditions.iter().map(AsRef::as_ref), &memo.columns).rows;

        let read: ColumnSet = afterwards().flat_map(columns_of).chain(carried.iter().copied()).collect();
        let joined = self.push(operator, inputs, read.into_iter().collect(), Some(line), draft)?;
        self.push(
            self.filter(afterwards())?,
            vec![joined],
            carried.iter().copied().collect(),
            Some(filter_line),
            draft,
        )
    }
}

/// A window function with its operator's PARTITION BY and ORDER BY written into it.
fn over(call: &Expr, partition_by: &[ColumnId], order_by: &[SortKey]) -> Expr {
    let mut call = call.clone();
    if let Expr::WindowFunction(function) = &mut call {
        function.params.partition_by = partition_by.iter().unique().map(|id| id.expr()).collect();
        function.params.order_by =
            order_by.iter().map(|key| key.column.expr().sort(!key.descending, key.nulls_first)).collect();
    }
    call
}
