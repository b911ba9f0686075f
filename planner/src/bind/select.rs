//! One SELECT. All its expressions are bound first, over the columns of FROM; then its operators are stacked in
//! SQL's order: WHERE, GROUP BY, HAVING, windows, QUALIFY, `unnest`, the select list, DISTINCT.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{self, Spanned};
use itertools::Itertools;
use linn_common::{Error, Result};

use super::binder::{Binder, Bound, filtered, refuse_any};
use super::grouping::{Grouped, has_sets};
use super::order::{Key, Ordering};
use super::scalar::Typed;
use super::scope::{Clause, Frame};
use super::select_list::Item;
use crate::algebra::{ApplyKind, ColumnId, ColumnSet, Expr, Rel, SortKey, columns_of};

/// The expressions that are computed after aggregation.
struct Output {
    items: Vec<Item>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    distinct_on: Vec<Key>,
    order: Vec<Ordering>,
}

fn refuse_foreign_clauses(select: &ast::Select) -> Result<()> {
    refuse_any(&[
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (select.exclude.is_some(), "EXCLUDE after the select list"),
        (select.select_modifiers.is_some(), "a modifier of SELECT"),
        (select.value_table_mode.is_some(), "SELECT AS"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
    ])
}

impl Binder<'_> {
    pub fn select(&mut self, select: &ast::Select, order_by: Option<&ast::OrderBy>) -> Result<Bound> {
        refuse_foreign_clauses(select)?;
        self.count_relations(1)?;
        let frame = Frame { named_windows: select.named_window.clone(), ..Frame::default() };
        Ok(self.within(frame, |binder| binder.select_in_frame(select, order_by))?.0)
    }

    fn select_in_frame(&mut self, select: &ast::Select, order_by: Option<&ast::OrderBy>) -> Result<Bound> {
        let first_name = self.scans.mark();
        let input = self.from(&select.from)?;
        self.add_hints(&select.optimizer_hints, first_name);
        self.frame().scope = input.scope;
        self.frame().regrouped = has_sets(&select.group_by).then(Vec::new);
        let mut rel = input.rel;
        if let Some(condition) = self.clause_condition(Clause::Where, &select.selection)? {
            rel = self.filter(rel, condition);
        }

        self.frame().clause = Clause::Select;
        let star = [ast::SelectItem::Wildcard(Default::default())];
        let written = if select.flavor == ast::SelectFlavor::FromFirstNoSelect {
            &star[..]
        } else {
            &select.projection
        };
        let items = self.select_list(written)?;
        self.frame().clause = Clause::GroupBy;
        let grouping = self.grouping_of(&select.group_by, &items)?;
        let is_grouped = !grouping.sets.is_empty() || select.having.is_some();
        if is_grouped || !self.frame().aggregates.is_empty() {
            self.frame().grouped_by = Some(grouping.keys.iter().flat_map(columns_of).collect());
        }
        let having = self.clause_condition(Clause::Having, &select.having)?;
        let qualify = self.clause_condition(Clause::Qualify, &select.qualify)?;
        self.frame().clause = Clause::OrderBy;
        let distinct_on = match &select.distinct {
            Some(ast::Distinct::On(nodes)) => {
                nodes.iter().map(|node| self.key_of(node, &items, "DISTINCT ON")).try_collect()?
            }
            _ => Vec::new(),
        };
        let order =
            order_by.map(|order_by| self.orderings(order_by, &items)).transpose()?.unwrap_or_default();
        let mut output = Output { items, having, qualify, distinct_on, order };

        let is_distinct = select.distinct == Some(ast::Distinct::Distinct);
        if is_grouped || !self.frame().aggregates.is_empty() || !self.frame().groupings.is_empty() {
            let grouped;
            (rel, grouped) = self.add_aggregate(rel, grouping)?;
            self.lift_above(&grouped, &mut output, select, written)?;
        } else if order_by.is_none() && !is_distinct {
            output.order = input.order.into_iter().map(Ordering::from).collect();
        }

        if let Some(having) = output.having.take() {
            rel = self.filter(rel, having);
        }
        rel = self.add_windows(rel)?;
        if let Some(qualify) = output.qualify.take() {
            rel = self.filter(rel, qualify);
        }
        rel = self.add_unnests(rel);
        if is_distinct { self.project_distinct(rel, output) } else { self.project(rel, output) }
    }

    fn clause_condition(&mut self, clause: Clause, node: &Option<ast::Expr>) -> Result<Option<Expr>> {
        self.frame().clause = clause;
        node.as_ref().map(|node| self.condition(node, clause.name())).transpose()
    }

    /// Writes all that is computed after the aggregate in terms of its keys.
    fn lift_above(
        &mut self,
        grouped: &Grouped,
        output: &mut Output,
        select: &ast::Select,
        written: &[ast::SelectItem],
    ) -> Result<()> {
        for item in &mut output.items {
            let lifted = self.lift(grouped, &mut item.value.expr);
            lifted.map_err(|error| self.locate(error, || written[item.written_at].span()))?;
        }
        for (condition, node) in
            [(&mut output.having, &select.having), (&mut output.qualify, &select.qualify)]
        {
            if let (Some(condition), Some(node)) = (condition, node) {
                self.lift(grouped, condition).map_err(|error| self.locate(error, || node.span()))?;
            }
        }
        for key in
            output.distinct_on.iter_mut().chain(output.order.iter_mut().map(|ordering| &mut ordering.key))
        {
            if let Key::Computed(expr) = key {
                self.lift(grouped, expr)?;
            }
        }
        let mut frame = std::mem::take(self.frame());
        for (_, function) in &mut frame.windows {
            let params = &mut function.params;
            let keys =
                params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|sort| &mut sort.expr));
            for expr in params.args.iter_mut().chain(params.filter.as_deref_mut()).chain(keys) {
                self.lift(grouped, expr)?;
            }
        }
        for (_, list) in &mut frame.unnests {
            self.lift(grouped, list)?;
        }
        for apply in &mut frame.applies {
            if let Some(id) = apply.correlated.intersection(&grouped.hidden).next() {
                return Err(self.ungrouped(*id));
            }
            if let ApplyKind::Any { operands, .. } = &mut apply.kind {
                operands.iter_mut().try_for_each(|operand| self.lift(grouped, operand))?;
            }
        }
        *self.frame() = frame;
        Ok(())
    }

    fn lift(&self, grouped: &Grouped, expr: &mut Expr) -> Result<()> {
        grouped.rewrite(expr)?.map_or(Ok(()), |id| Err(self.ungrouped(id)))
    }

    fn ungrouped(&self, id: ColumnId) -> Error {
        Error::invalid(format!(
            "the column `{}` must be in GROUP BY or inside an aggregate",
            self.columns.label(id)
        ))
    }

    /// Adds the frame's calls of `unnest` to `input`: side by side, except where one reads another.
    pub fn add_unnests(&mut self, mut input: Rel) -> Rel {
        let mut waiting = std::mem::take(&mut self.frame().unnests);
        while !waiting.is_empty() {
            let elements: ColumnSet = waiting.iter().map(|(id, _)| *id).collect();
            let lists: Vec<_> =
                waiting.extract_if(.., |(_, list)| columns_of(list).is_disjoint(&elements)).collect();
            input = self.attach(input, lists.iter().map(|(_, list)| list));
            input = Rel::Unnest { input: Box::new(input), lists, outer: false };
        }
        input
    }

    fn project(&mut self, input: Rel, output: Output) -> Result<Bound> {
        let Output { items, distinct_on, order, .. } = output;
        let on_count = distinct_on.len();
        let keys = distinct_on.into_iter().chain(order.iter().map(|ordering| ordering.key.clone())).collect();
        let (mut bound, mut on) = self.project_with_keys(input, items, keys)?;
        bound.order = sort_keys(&order, on.split_off(on_count));
        if !on.is_empty() {
            let within = bound.order.iter().filter(|key| !on.contains(&key.column)).copied().collect();
            let (numbered, number) = self.number_rows(bound.rel, &on, within)?;
            let is_first = self.compare(number, Operator::Eq, Typed::bare(ScalarValue::Int64(Some(1))))?;
            bound.rel = filtered(numbered, vec![is_first]);
        }
        Ok(bound)
    }

    fn project_distinct(&mut self, input: Rel, output: Output) -> Result<Bound> {
        let mut hidden: ColumnSet = input.output().into_iter().collect();
        let exprs: Vec<_> = output.items.iter().map(|item| item.value.expr.clone()).collect();
        let (bound, _) = self.project_with_keys(input, output.items, Vec::new())?;
        let ids = bound.ids();
        hidden.extend(self.frame().applies.iter().map(|apply| apply.result));
        hidden.retain(|id| !ids.contains(id));
        let distinct = Grouped { keys: exprs.into_iter().zip(ids.iter().copied()).collect(), hidden };

        let mut keys = Vec::new();
        for ordering in &output.order {
            keys.push(match ordering.key.clone() {
                Key::Item(position) => ids[position].expr(),
                Key::Computed(mut expr) => match distinct.rewrite(&mut expr)? {
                    None => expr,
                    Some(id) => {
                        let column = self.columns.label(id);
                        let message = format!(
                            "with DISTINCT, ORDER BY can only use the select list, which lacks `{column}`"
                        );
                        return Err(Error::invalid(message));
                    }
                },
            });
        }
        let rel = Rel::Aggregate { input: Box::new(bound.rel), keys: ids, functions: Vec::new() };
        let (rel, keys) = self.materialize(rel, keys)?;
        Ok(Bound { rel, columns: bound.columns, order: sort_keys(&output.order, keys) })
    }

    /// Computes `items`, and returns a column for each of `keys` too.
    pub fn project_with_keys(
        &mut self,
        input: Rel,
        items: Vec<Item>,
        keys: Vec<Key>,
    ) -> Result<(Bound, Vec<ColumnId>)> {
        let computed =
            keys.iter().filter_map(|key| if let Key::Computed(expr) = key { Some(expr) } else { None });
        let input = self.attach(input, items.iter().map(|item| &item.value.expr).chain(computed));
        let mut unused: ColumnSet = input.output().into_iter().collect();
        let mut passed = |expr: &Expr| ColumnId::of(expr).filter(|id| unused.remove(id));

        let mut outputs: Vec<(ColumnId, Expr)> = Vec::with_capacity(items.len());
        let mut columns = Vec::with_capacity(items.len());
        for Item { name, value, .. } in items {
            let id =
                passed(&value.expr).unwrap_or_else(|| self.columns.add(Arc::clone(&name), value.data_type));
            outputs.push((id, value.expr));
            columns.push((id, name));
        }
        let mut key_columns = Vec::with_capacity(keys.len());
        for key in keys {
            let position = match key {
                Key::Item(position) => position,
                Key::Computed(expr) => match outputs.iter().position(|(_, known)| *known == expr) {
                    Some(position) => position,
                    None => {
                        outputs.push((passed(&expr).map_or_else(|| self.column_for(&expr), Ok)?, expr));
                        outputs.len() - 1
                    }
                },
            };
            key_columns.push(outputs[position].0);
        }
        let rel = Rel::Project { input: Box::new(input), items: outputs };
        Ok((Bound { rel, columns, order: Vec::new() }, key_columns))
    }
}

pub(super) fn sort_keys(order: &[Ordering], columns: Vec<ColumnId>) -> Vec<SortKey> {
    let key = |(ordering, column): (&Ordering, _)| SortKey {
        column,
        descending: ordering.descending,
        nulls_first: ordering.nulls_first,
    };
    order.iter().zip(columns).map(key).unique_by(|key| key.column).collect()
}
