//! GROUP BY: its keys and sets, the operators that compute them, and what may be read above them.
//!
//! Grouping sets are one aggregate over an [`Rel::Expand`], which emits each row once for each set, with the
//! set's number and with NULL for the keys that the set lacks.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Case, lit};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier, Spanned};
use itertools::Itertools;
use linn_common::{Error, Result};

use super::binder::{Binder, rename_columns, unsupported};
use super::operators::row_of;
use super::select_list::Item;
use crate::algebra::{ColumnId, ColumnSet, Expr, Rel, columns_of};
use crate::sql::limits;

/// Positions in [`Grouping::keys`].
type Set = Vec<usize>;

#[derive(Default)]
pub(super) struct Grouping {
    /// No two are equal.
    pub keys: Vec<Expr>,
    /// A plain GROUP BY has one. Empty without GROUP BY.
    pub sets: Vec<Set>,
}

/// What an expression above an aggregate or a DISTINCT may read.
pub(super) struct Grouped {
    /// Each expression that became a column.
    pub keys: Vec<(Expr, ColumnId)>,
    /// The columns that exist only below.
    pub hidden: ColumnSet,
}

impl Grouped {
    /// Writes `expr` in terms of the keys, and returns a hidden column that it still reads, if any.
    pub fn rewrite(&self, expr: &mut Expr) -> Result<Option<ColumnId>> {
        let mut is_root = true;
        let rewritten = std::mem::take(expr).transform_down(|node| {
            // `GROUP BY 'year'` says nothing about the first argument of `date_trunc('year', ...)`.
            let may_be_key = std::mem::take(&mut is_root) || !matches!(node, Expr::Literal(..));
            Ok(match self.keys.iter().find(|(key, _)| may_be_key && *key == node) {
                Some((_, id)) => Transformed::new(id.expr(), true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            })
        });
        *expr = rewritten?.data;
        Ok(columns_of(expr).intersection(&self.hidden).next().copied())
    }
}

pub(super) fn has_sets(group_by: &GroupByExpr) -> bool {
    let is_sets =
        |node: &_| matches!(node, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_));
    match group_by {
        GroupByExpr::All(modifiers) => !modifiers.is_empty(),
        GroupByExpr::Expressions(nodes, modifiers) => !modifiers.is_empty() || nodes.iter().any(is_sets),
    }
}

fn rollup(groups: &[Set]) -> Result<Vec<Set>> {
    limits::GROUPING_SETS.check(groups.len() + 1)?;
    Ok((0..=groups.len()).rev().map(|count| groups[..count].concat()).collect())
}

fn cube(groups: &[Set]) -> Result<Vec<Set>> {
    groups.iter().try_fold(vec![Set::new()], |sets, group| crossed(sets, &[group.clone(), Set::new()]))
}

fn crossed(left: Vec<Set>, right: &[Set]) -> Result<Vec<Set>> {
    limits::GROUPING_SETS.check(left.len() * right.len())?;
    Ok(left.iter().cartesian_product(right).map(|(a, b)| [a.as_slice(), b].concat()).collect())
}

impl Binder<'_> {
    pub fn grouping_of(&mut self, group_by: &GroupByExpr, items: &[Item]) -> Result<Grouping> {
        let mut keys = Vec::new();
        let (elements, modifiers) = match group_by {
            GroupByExpr::Expressions(nodes, modifiers) if nodes.is_empty() && modifiers.is_empty() => {
                return Ok(Grouping::default());
            }
            GroupByExpr::Expressions(nodes, modifiers) => (
                nodes.iter().map(|node| self.sets_of(node, items, &mut keys)).collect::<Result<Vec<_>>>()?,
                modifiers,
            ),
            GroupByExpr::All(modifiers) => {
                let plain = items.iter().map(|item| &item.value.expr).filter(|expr| expr.any_column_refs());
                keys = plain.filter(|expr| !self.is_computed_from_groups(expr)).unique().cloned().collect();
                ((0..keys.len()).map(|key| vec![vec![key]]).collect(), modifiers)
            }
        };
        let sets = match modifiers.as_slice() {
            [] => elements.iter().try_fold(vec![Set::new()], |sets, element| crossed(sets, element))?,
            [GroupByWithModifier::Rollup] if elements.iter().all(|sets| sets.len() == 1) => {
                rollup(&elements.concat())?
            }
            [GroupByWithModifier::Cube] if elements.iter().all(|sets| sets.len() == 1) => {
                cube(&elements.concat())?
            }
            // Spark's `GROUP BY a, b GROUPING SETS (...)` has only the sets listed.
            [GroupByWithModifier::GroupingSets(sets)] => self.sets_of(sets, items, &mut keys)?,
            [other, ..] => return Err(unsupported(format!("this use of {other}"))),
        };
        self.count_terms(sets.len() * keys.len())?;
        Ok(Grouping { keys, sets })
    }

    /// The sets that one element of GROUP BY stands for.
    fn sets_of(&mut self, node: &ast::Expr, items: &[Item], keys: &mut Vec<Expr>) -> Result<Vec<Set>> {
        let mut set_of = |binder: &mut Self, nodes: &[ast::Expr]| -> Result<Set> {
            nodes.iter().flat_map(row_of).map(|node| binder.key(node, items, keys)).collect()
        };
        match node {
            ast::Expr::Rollup(groups) => {
                rollup(&groups.iter().map(|group| set_of(self, group)).collect::<Result<Vec<_>>>()?)
            }
            ast::Expr::Cube(groups) => {
                cube(&groups.iter().map(|group| set_of(self, group)).collect::<Result<Vec<_>>>()?)
            }
            ast::Expr::GroupingSets(listed) => {
                let mut sets = Vec::new();
                for set in listed {
                    match (set.as_slice(), set.first().and_then(nested_sets)) {
                        ([_], Some(nested)) => sets.extend(self.sets_of(&nested, items, keys)?),
                        _ => sets.push(
                            set.iter()
                                .flat_map(row_of)
                                .map(|node| self.key(node, items, keys))
                                .try_collect()?,
                        ),
                    }
                    limits::GROUPING_SETS.check(sets.len())?;
                }
                Ok(sets)
            }
            single => Ok(vec![set_of(self, std::slice::from_ref(single))?]),
        }
    }

    /// The position in `keys` of an expression, an alias or a position in the select list.
    fn key(&mut self, node: &ast::Expr, items: &[Item], keys: &mut Vec<Expr>) -> Result<usize> {
        let named = match node {
            ast::Expr::Identifier(name)
                if matches!(self.frame().scope.find(&[], &name.into()), Ok(Some(_))) =>
            {
                None
            }
            _ => self.item_named(node, items, "GROUP BY")?,
        };
        let key = match named {
            Some(position) => self.copy(&items[position].value)?.expr,
            None => self.scalar(node)?.expr,
        };
        if self.is_computed_from_groups(&key) {
            let error = Error::invalid("GROUP BY cannot hold an aggregate or a window function");
            return Err(self.locate(error, || node.span()));
        }
        limits::COLUMNS.check(keys.len() + 1)?;
        Ok(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            keys.push(key);
            keys.len() - 1
        }))
    }

    fn is_computed_from_groups(&mut self, expr: &Expr) -> bool {
        let frame = self.frame();
        let mut reads = columns_of(expr);
        for apply in frame.applies.iter().rev() {
            if reads.contains(&apply.result) {
                reads.extend(apply.reads());
            }
        }
        reads.into_iter().any(|id| frame.is_aggregate(id) || frame.is_window(id))
    }

    /// Groups `input`, and computes the frame's aggregates and its calls of `grouping`.
    pub fn add_aggregate(&mut self, mut input: Rel, grouping: Grouping) -> Result<(Rel, Grouped)> {
        let Grouping { keys, sets } = grouping;
        let functions = std::mem::take(&mut self.frame().aggregates);
        let below = || keys.iter().chain(functions.iter().map(|(_, function)| function));
        if below().flat_map(columns_of).any(|id| self.frame().is_unnest(id)) {
            input = self.add_unnests(input);
        }
        input = self.attach(input, below());
        let (input, sources) = self.materialize(input, keys.clone())?;
        let mut hidden: ColumnSet = input.output().into_iter().collect();

        let regrouped = self.frame().regrouped.take();
        let (rel, ids, set_number) = match &regrouped {
            None => {
                (Rel::Aggregate { input: Box::new(input), keys: sources.clone(), functions }, sources, None)
            }
            Some(regrouped) => {
                hidden.extend(regrouped.iter().map(|(_, new)| *new));
                let given =
                    |source: &ColumnId| regrouped.iter().find(|(old, _)| old == source).map(|(_, new)| *new);
                let ids: Vec<_> = sources
                    .iter()
                    .map(|id| given(id).unwrap_or_else(|| self.columns.add_like(*id)))
                    .collect();
                let set_number = self.columns.add("grouping set", DataType::Int32);
                let all_keys: Vec<_> = ids.iter().copied().chain([set_number]).collect();
                let has_finest = sets.iter().any(|set| (0..keys.len()).all(|key| set.contains(&key)));
                let is_worthwhile = has_finest && sets.len() > 1 && !keys.is_empty();
                let rel = match if is_worthwhile { self.in_steps(&functions)? } else { None } {
                    Some(mut steps) => {
                        let (finest, merges) =
                            (steps.below(input, &sources), std::mem::take(&mut steps.merges));
                        steps.above(
                            self.aggregate_sets(finest, &sources, &sets, all_keys.clone(), merges)?,
                            &all_keys,
                        )
                    }
                    None => self.aggregate_sets(input, &sources, &sets, all_keys, functions)?,
                };
                (rel, ids, Some(set_number))
            }
        };
        hidden.retain(|id| !ids.contains(id));
        let rel = self.add_groupings(rel, &keys, &sets, set_number)?;
        Ok((rel, Grouped { keys: keys.into_iter().zip(ids).collect(), hidden }))
    }

    /// `keys` has a column for each of `sources`, and then one for the number of the set.
    fn aggregate_sets(
        &mut self,
        mut input: Rel,
        sources: &[ColumnId],
        sets: &[Set],
        keys: Vec<ColumnId>,
        mut functions: Vec<(ColumnId, Expr)>,
    ) -> Result<Rel> {
        // Arguments are computed before the rows are multiplied, unless a FILTER guards them.
        let mut arguments: Vec<&mut Expr> = Vec::new();
        for (_, function) in &mut functions {
            if let Expr::AggregateFunction(call) = function
                && call.params.filter.is_none()
                && call.params.order_by.is_empty()
            {
                arguments.extend(call.params.args.iter_mut().filter(|argument| argument.any_column_refs()));
            }
        }
        let computed;
        (input, computed) =
            self.materialize(input, arguments.iter().map(|argument| (**argument).clone()).collect())?;
        arguments.into_iter().zip(computed).for_each(|(argument, id)| *argument = id.expr());

        let nulls = self.nulls_like(sources)?;
        let row = |(number, set): (usize, &Set)| {
            let value =
                |key: usize| if set.contains(&key) { sources[key].expr() } else { nulls[key].clone() };
            (0..sources.len()).map(value).chain([lit(number as i32)]).collect::<Vec<_>>()
        };
        let rows = sets.iter().enumerate().map(row).collect();
        let empty_sets: Vec<_> = sets.iter().enumerate().filter(|(_, set)| set.is_empty()).map(row).collect();
        let input = if empty_sets.is_empty() {
            Rel::Expand { input: Box::new(input), columns: keys.clone(), rows }
        } else {
            let columns = keys.iter().map(|id| self.columns.add_like(*id)).collect();
            self.with_blank_rows(input, columns, rows, empty_sets, &keys, &mut functions)?
        };
        Ok(Rel::Aggregate { input: Box::new(input), keys, functions })
    }

    fn nulls_like(&self, ids: &[ColumnId]) -> Result<Vec<Expr>> {
        ids.iter()
            .map(|id| Ok(Expr::Literal(ScalarValue::try_from(self.columns.data_type(*id))?, None)))
            .collect()
    }

    /// Expands `input`, and adds a blank row for each empty set, which has a group even if there is no input.
    /// The functions are made to pass over those rows.
    fn with_blank_rows(
        &mut self,
        input: Rel,
        mut expanded: Vec<ColumnId>,
        mut rows: Vec<Vec<Expr>>,
        mut blanks: Vec<Vec<Expr>>,
        keys: &[ColumnId],
        functions: &mut [(ColumnId, Expr)],
    ) -> Result<Rel> {
        let available: ColumnSet = input.output().into_iter().collect();
        let read: ColumnSet = functions.iter().flat_map(|(_, function)| columns_of(function)).collect();
        let carried: Vec<_> = read.intersection(&available).copied().collect();
        let renamed: BTreeMap<_, _> = carried.iter().map(|id| (*id, self.columns.add_like(*id))).collect();

        let real_row = self.columns.add("row", DataType::Boolean);
        expanded.push(self.columns.add_like(real_row));
        rows.iter_mut().for_each(|row| row.push(lit(true)));
        let blank_rest = [vec![lit(ScalarValue::Boolean(None))], self.nulls_like(&carried)?].concat();
        blanks.iter_mut().for_each(|row| row.extend(blank_rest.iter().cloned()));

        for (_, function) in functions {
            *function = rename_columns(std::mem::take(function), |id| renamed.get(&id).copied())?;
            let Expr::AggregateFunction(call) = function else { continue };
            let skips_nulls = matches!(call.func.name(), "count" | "sum" | "avg" | "min" | "max");
            let params = &mut call.params;
            match params.args.as_slice() {
                [only]
                    if skips_nulls && ColumnId::of(only).is_some_and(|id| renamed.values().contains(&id)) => {
                }
                [Expr::Literal(value, _)] if call.func.name() == "count" && !value.is_null() => {
                    params.args = vec![real_row.expr()];
                }
                _ => {
                    let is_real = real_row.expr().is_not_null();
                    params.filter =
                        Some(Box::new(params.filter.take().into_iter().fold(is_real, |a, b| a.and(*b))));
                }
            }
        }
        let columns: Vec<_> = keys.iter().copied().chain([real_row]).chain(renamed.into_values()).collect();
        let blank_columns: Vec<_> = columns.iter().map(|id| self.columns.add_like(*id)).collect();
        let real_columns = [expanded.as_slice(), &carried].concat();
        let real = Rel::Expand { input: Box::new(input), columns: expanded, rows };
        let blank = Rel::Values { columns: blank_columns.clone(), rows: blanks };
        Ok(Rel::Union { columns, inputs: vec![(real, real_columns), (blank, blank_columns)] })
    }

    /// `grouping(a, b)` has a bit for each argument, the last one lowest, which is set where a set lacks it.
    fn add_groupings(
        &mut self,
        input: Rel,
        keys: &[Expr],
        sets: &[Set],
        set_number: Option<ColumnId>,
    ) -> Result<Rel> {
        let calls = std::mem::take(&mut self.frame().groupings);
        if calls.is_empty() {
            return Ok(input);
        }
        let mut items: Vec<_> = input.output().into_iter().map(|id| (id, id.expr())).collect();
        for (id, arguments) in calls {
            self.count_terms(sets.len() * arguments.len())?;
            let positions = arguments.iter().map(|argument| keys.iter().position(|key| key == argument));
            let positions: Vec<_> = positions.collect::<Option<_>>().ok_or_else(|| {
                Error::invalid(format!(
                    "the arguments of {} must be expressions of GROUP BY",
                    self.columns.label(id)
                ))
            })?;
            let bits = |set: &Set| {
                positions.iter().fold(0_i32, |bits, key| bits * 2 + i32::from(!set.contains(key)))
            };
            let branch = |(number, set)| (Box::new(lit(number as i32)), Box::new(lit(bits(set))));
            let branches = || sets.iter().enumerate().map(branch).collect();
            let by_set =
                |number: ColumnId| Expr::Case(Case::new(Some(Box::new(number.expr())), branches(), None));
            items.push((id, set_number.map_or(lit(0_i32), by_set)));
        }
        Ok(Rel::Project { input: Box::new(input), items })
    }
}

/// Inside GROUPING SETS, the parser takes `ROLLUP (a, b)` and `CUBE (a, b)` for function calls.
fn nested_sets(node: &ast::Expr) -> Option<ast::Expr> {
    let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = node
    else {
        return None;
    };
    let build = match name.to_string().to_lowercase().as_str() {
        "rollup" => ast::Expr::Rollup,
        "cube" => ast::Expr::Cube,
        _ => return None,
    };
    let arguments = super::function::unnamed_arguments(&list.args, "rollup").ok()?;
    Some(build(arguments.into_iter().map(|argument| vec![argument.clone()]).collect()))
}
