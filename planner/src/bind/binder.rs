//! The state of binding one statement, and the few operations that every clause needs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::Span;
use linn_common::{Error, Result};

use super::hints::NamedScans;
use super::parameters::Parameters;
use super::scope::Frame;
use super::with::WithEntry;
use super::{Context, InsertTarget, Relations};
use crate::algebra::{
    ColumnId, ColumnSet, Columns, Cte, Expr, Hint, Query, Rel, SortKey, Target, substitute,
};
use crate::sql::{Change, limits, point_at};

pub(super) struct Binder<'a> {
    pub relations: &'a Relations,
    pub context: &'a Context,
    pub origin: Origin<'a>,
    pub parameters: Parameters<'a>,
    pub columns: Columns,
    /// The enclosing SELECTs and joins, outermost first.
    pub frames: Vec<Frame>,
    /// Each read of a column of an enclosing frame, with that frame's position. What was added while something
    /// was bound tells what it is correlated with.
    pub outer_reads: Vec<(usize, ColumnId)>,
    /// Likewise for the reads of recursive CTEs by their own steps, by id.
    pub work_reads: Vec<u32>,
    /// The WITH queries in reach, outermost first.
    pub with: Vec<WithEntry>,
    pub ctes: Vec<Cte>,
    /// The views being bound, outermost first.
    pub views: Vec<&'a str>,
    pub scans: NamedScans,
    pub hints: Vec<Hint>,
    /// The relation by which each column was first named.
    pub qualifiers: BTreeMap<ColumnId, Arc<str>>,
    pub repeatable: bool,
    pub counts: Counts,
    error_has_position: bool,
}

/// Where the text being bound comes from: the statement, or a view.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub text: &'a str,
    pub namespace: &'a [String],
}

#[derive(Default)]
pub(super) struct Counts {
    pub depth: usize,
    pub relations: usize,
    pub terms: usize,
    pub recursive_ctes: u32,
}

/// A bound query. `rel` may output more than `columns`, and does output the columns of `order`.
pub(super) struct Bound {
    pub rel: Rel,
    /// No id comes twice.
    pub columns: Vec<(ColumnId, Arc<str>)>,
    /// The order that the query asked for. It holds only if the reader passes it on.
    pub order: Vec<SortKey>,
}

impl Bound {
    pub fn ids(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|(id, _)| *id).collect()
    }
}

impl<'a> Binder<'a> {
    pub fn new(
        text: &'a str,
        parameters: Parameters<'a>,
        relations: &'a Relations,
        context: &'a Context,
    ) -> Self {
        Self {
            relations,
            context,
            origin: Origin { text, namespace: &relations.namespace },
            parameters,
            columns: Columns::default(),
            frames: Vec::new(),
            outer_reads: Vec::new(),
            work_reads: Vec::new(),
            with: Vec::new(),
            ctes: Vec::new(),
            views: Vec::new(),
            scans: NamedScans::default(),
            hints: Vec::new(),
            qualifiers: BTreeMap::new(),
            repeatable: true,
            counts: Counts::default(),
            error_has_position: false,
        }
    }

    pub fn statement(&mut self, query: &ast::Query) -> Result<Query> {
        let (bound, target) = match (&self.context.insert, Change::of(query)?) {
            (Some(table), Some(change)) => {
                query.with.iter().try_for_each(|with| self.define_all(with))?;
                self.change(&change, table)?
            }
            (Some(table), None) => (self.insert(query, table)?, target_of(table)),
            (None, _) => {
                let bound = self.query(query)?;
                (self.shown_in_session_zone(bound)?, Target::Client)
            }
        };
        Ok(self.finish(bound, target))
    }

    pub fn finish(&mut self, bound: Bound, target: Target) -> Query {
        self.qualify_shared_labels();
        Query {
            output: bound.columns.iter().map(|(id, name)| (*id, name.to_string())).collect(),
            root: bound.rel,
            order_by: bound.order,
            ctes: std::mem::take(&mut self.ctes),
            columns: std::mem::take(&mut self.columns),
            hints: std::mem::take(&mut self.hints),
            notes: Vec::new(),
            target,
            repeatable: self.repeatable,
        }
    }

    fn shown_in_session_zone(&mut self, mut bound: Bound) -> Result<Bound> {
        let shown = bound.columns.iter().map(|(id, _)| Ok(self.in_session_zone(self.column(*id))?.expr));
        let shown = shown.collect::<Result<_>>()?;
        let ids;
        (bound.rel, ids) = self.materialize(bound.rel, shown)?;
        bound.columns.iter_mut().zip(ids).for_each(|(column, id)| column.0 = id);
        Ok(bound)
    }

    /// Makes EXPLAIN say `e.id` and `d.id` where the query names an `id` of two relations.
    fn qualify_shared_labels(&mut self) {
        let mut by_label: HashMap<String, Vec<_>> = HashMap::new();
        for (id, qualifier) in &self.qualifiers {
            by_label.entry(self.columns.label(*id).to_owned()).or_default().push((*id, qualifier));
        }
        for (label, sharers) in by_label {
            if sharers.iter().any(|(_, qualifier)| *qualifier != sharers[0].1) {
                sharers
                    .iter()
                    .for_each(|(id, qualifier)| self.columns.relabel(*id, format!("{qualifier}.{label}")));
            }
        }
    }

    /// Gives an error its place in the text, unless it already has a narrower one.
    pub fn locate(&mut self, error: Error, span: impl FnOnce() -> Span) -> Error {
        if self.error_has_position {
            return error;
        }
        let span = span();
        self.error_has_position = span.start.line > 0;
        point_at(error, self.origin.text, span)
    }

    pub fn count_relations(&mut self, count: usize) -> Result<()> {
        self.counts.relations += count;
        limits::RELATIONS.check(self.counts.relations)
    }

    pub fn count_terms(&mut self, count: usize) -> Result<()> {
        self.counts.terms += count;
        limits::TERMS.check(self.counts.terms)
    }

    /// Counts a copy of `expr`. Copies of copies are how a short text makes a huge query.
    pub fn count_copy(&mut self, expr: &Expr) -> Result<()> {
        fn measure(
            expr: &Expr,
            depth: usize,
            size: &mut usize,
        ) -> Result<TreeNodeRecursion, DataFusionError> {
            *size += 1;
            limits::EXPRESSION_DEPTH.check(depth)?;
            expr.apply_children(|child| measure(child, depth + 1, size))
        }
        /// Makes the refusal of an exponential query quick.
        const WEIGHT: usize = 8;
        let mut size = 0;
        measure(expr, 1, &mut size)?;
        self.count_terms(if size > 1 { size * WEIGHT } else { size })
    }

    /// A column for each of `exprs`, adding to the output of `input` those that are not in it.
    pub fn materialize(&mut self, input: Rel, exprs: Vec<Expr>) -> Result<(Rel, Vec<ColumnId>)> {
        let output = input.output();
        let present: ColumnSet = output.iter().copied().collect();
        let mut added: Vec<(ColumnId, Expr)> = Vec::new();
        let mut ids = Vec::with_capacity(exprs.len());
        for expr in exprs {
            let known = ColumnId::of(&expr).filter(|id| present.contains(id));
            ids.push(match known {
                Some(id) => id,
                None => {
                    let id = self.column_for(&expr)?;
                    added.push((id, expr));
                    id
                }
            });
        }
        if added.is_empty() {
            return Ok((input, ids));
        }
        self.count_terms(output.len())?;
        let items = output.into_iter().map(|id| (id, id.expr())).chain(added).collect();
        Ok((Rel::Project { input: Box::new(input), items }, ids))
    }

    /// A new column to hold `expr`. A cast keeps the label of the column that it converts.
    pub fn column_for(&mut self, expr: &Expr) -> Result<ColumnId> {
        if let Expr::Cast(cast) = expr
            && let Some(source) = ColumnId::of(&cast.expr)
        {
            return Ok(self.retyped(source, cast.field.data_type().clone()));
        }
        self.columns.add_for(expr)
    }

    /// A new column with the label of another.
    pub fn retyped(&mut self, like: ColumnId, data_type: DataType) -> ColumnId {
        let label = Arc::<str>::from(self.columns.label(like));
        self.columns.add(label, data_type)
    }

    /// Casts columns of `input`, adding to its output those whose type changes.
    pub fn convert(
        &mut self,
        input: Rel,
        ids: &[ColumnId],
        types: &[DataType],
    ) -> Result<(Rel, Vec<ColumnId>)> {
        let converted = ids.iter().zip(types).map(|(id, to)| Ok(self.cast(self.column(*id), to)?.expr));
        let converted = converted.collect::<Result<_>>()?;
        self.materialize(input, converted)
    }
}

pub(super) fn target_of(table: &InsertTarget) -> Target {
    Target::Table {
        name: table.name.clone(),
        partitioning: table.partitioning.clone(),
        order: table.order.clone(),
    }
}

/// One row of no columns: the input of a SELECT without FROM.
pub(super) fn one_row() -> Rel {
    Rel::Values { columns: Vec::new(), rows: vec![Vec::new()] }
}

pub(super) fn filtered(input: Rel, conditions: Vec<Expr>) -> Rel {
    if conditions.is_empty() { input } else { Rel::Filter { input: Box::new(input), conditions } }
}

/// Replaces each column for which `new_id` gives another.
pub(super) fn rename_columns(expr: Expr, new_id: impl Fn(ColumnId) -> Option<ColumnId>) -> Result<Expr> {
    substitute(expr, |id| new_id(id).map(ColumnId::expr))
}

/// Fails with the name of the first clause that is present.
pub(super) fn refuse_any(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, name)) => Err(unsupported(name)),
        None => Ok(()),
    }
}

pub(super) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("{} is not supported", shortened(what.to_string())))
}

/// Cuts a piece of SQL down to what a name or a message can hold.
pub(super) fn shortened(mut text: String) -> String {
    const LONGEST: usize = 200;
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push('…');
    }
    text
}

/// `1 column`, `2 columns`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
