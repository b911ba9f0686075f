//! WITH. A CTE that reads nothing of an enclosing query is bound once, and whether to inline it is for the
//! normalizer to say. One that does is bound anew for each reader.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;
use linn_common::{Error, Result};

use super::binder::{Binder, Bound, refuse_any};
use super::from::renamed;
use super::set_operations::{check_widths, keeps_duplicates};
use crate::algebra::{ColumnId, Cte, CteId, Rel, SortKey};
use crate::sql::{Identifier, equal_but_for_case, limits};

pub(super) struct WithEntry {
    pub name: String,
    meaning: Rc<Meaning>,
}

type Named = Vec<(ColumnId, Arc<str>)>;

enum Meaning {
    Shared {
        id: CteId,
        columns: Named,
        order: Vec<SortKey>,
        /// The tables that it scans, for hints.
        scans: Vec<u32>,
        /// How many relations it would be if written out.
        weight: usize,
    },
    /// With the number of frames that enclose its definition.
    Correlated { definition: Box<ast::Cte>, recursive: bool, frames: usize },
    /// A recursive CTE, seen from its own step.
    Work { id: u32, columns: Named },
    /// A recursive CTE, seen from any other part of itself.
    Unready,
}

fn without_brackets(query: &ast::Query) -> &ast::Query {
    match query {
        ast::Query {
            with: None,
            order_by: None,
            limit_clause: None,
            fetch: None,
            for_clause: None,
            body,
            locks,
            ..
        } if let (SetExpr::Query(inner), []) = (&**body, locks.as_slice()) => without_brackets(inner),
        _ => query,
    }
}

impl Binder<'_> {
    pub fn define_all(&mut self, with: &ast::With) -> Result<()> {
        let first = self.with.len();
        for definition in &with.cte_tables {
            let name = &definition.alias.name;
            let defined =
                if self.with[first..].iter().any(|entry| equal_but_for_case(&entry.name, &name.value)) {
                    Err(Error::invalid(format!("WITH defines `{}` twice", name.value)))
                } else {
                    self.define(definition, with.recursive)
                };
            let meaning = defined.map_err(|error| self.locate(error, || name.span))?;
            self.with.push(WithEntry { name: name.value.clone(), meaning: Rc::new(meaning) });
        }
        Ok(())
    }

    fn define(&mut self, definition: &ast::Cte, recursive: bool) -> Result<Meaning> {
        let (frames, first_read, first_work_read) =
            (self.frames.len(), self.outer_reads.len(), self.work_reads.len());
        let (first_cte, first_scan, first_recursive) =
            (self.ctes.len(), self.scans.count(), self.counts.recursive_ctes);
        let relations_before = self.counts.relations;
        let bound = self.definition(definition, recursive)?;
        let reads_outside = self.outer_reads.split_off(first_read).iter().any(|(depth, _)| *depth < frames);
        let reads_work_table =
            self.work_reads.split_off(first_work_read).iter().any(|id| *id < first_recursive);
        if reads_outside || reads_work_table {
            self.ctes.truncate(first_cte);
            return Ok(Meaning::Correlated { definition: Box::new(definition.clone()), recursive, frames });
        }
        // Its relations count where it is read, once for each reader.
        let weight = std::mem::replace(&mut self.counts.relations, relations_before) - relations_before;
        limits::CTES.check(self.ctes.len() + 1)?;
        let id = CteId(self.ctes.len() as u32);
        self.ctes.push(Cte { id, name: definition.alias.name.value.clone(), rel: bound.rel });
        Ok(Meaning::Shared {
            id,
            columns: bound.columns,
            order: bound.order,
            scans: self.scans.since(first_scan),
            weight,
        })
    }

    fn definition(&mut self, definition: &ast::Cte, recursive: bool) -> Result<Bound> {
        refuse_any(&[(definition.from.is_some(), "FROM after the definition of a CTE")])?;
        let (query, alias) = (without_brackets(&definition.query), &definition.alias);
        if !recursive {
            let bound = self.query(query)?;
            return Ok(Bound { columns: renamed(bound.columns, alias)?, ..bound });
        }
        let entry = self.with.len();
        self.with.push(WithEntry { name: alias.name.value.clone(), meaning: Rc::new(Meaning::Unready) });
        let bound = match &*query.body {
            SetExpr::SetOperation {
                op: SetOperator::Union,
                set_quantifier:
                    quantifier @ (SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
                left,
                right,
            } => self.query_with(query, |binder| {
                let seed = binder.body(left)?;
                let seed = Bound { columns: renamed(seed.columns, alias)?, ..seed };
                let bound = binder.recursion(entry, seed, right, !keeps_duplicates(*quantifier))?;
                let has_limit = query.limit_clause.is_some() || query.fetch.is_some();
                refuse_any(&[(
                    has_limit && matches!(bound.rel, Rel::Recursive { .. }),
                    "LIMIT on a recursive CTE",
                )])?;
                query.order_by.iter().try_fold(bound, |bound, order_by| binder.order_result(bound, order_by))
            })?,
            _ => {
                let bound = self.query(query)?;
                Bound { columns: renamed(bound.columns, alias)?, ..bound }
            }
        };
        self.with.truncate(entry);
        Ok(bound)
    }

    /// The columns have the seed's types, except that a decimal gets all the digits that it can, and that a
    /// column of bare NULLs takes its type from the step.
    fn recursion(&mut self, entry: usize, seed: Bound, step: &SetExpr, distinct: bool) -> Result<Bound> {
        let id = self.counts.recursive_ctes;
        self.counts.recursive_ctes += 1;
        let widened = |id: &ColumnId| match self.columns.data_type(*id) {
            DataType::Decimal128(_, scale) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale),
            other => other.clone(),
        };
        let seed_ids = seed.ids();
        let mut types: Vec<_> = seed_ids.iter().map(widened).collect();
        let mut may_retype = types.contains(&DataType::Null);
        loop {
            let column = |((_, name), data_type): (&(_, Arc<str>), &DataType)| {
                (self.columns.add(Arc::clone(name), data_type.clone()), Arc::clone(name))
            };
            let columns: Named = seed.columns.iter().zip(&types).map(column).collect();
            self.with[entry].meaning = Rc::new(Meaning::Work { id, columns: columns.clone() });
            let first_read = self.work_reads.len();
            let step = self.body(step)?;
            check_widths(types.len(), SetOperator::Union, step.columns.len())?;
            if !self.work_reads[first_read..].contains(&id) {
                return self.union(vec![seed, step], distinct);
            }
            let step_ids = step.ids();
            if std::mem::take(&mut may_retype) {
                let untyped = types.iter_mut().zip(&step_ids).filter(|(data_type, _)| data_type.is_null());
                untyped.for_each(|(data_type, id)| *data_type = self.columns.data_type(*id).clone());
                continue;
            }
            let seed = Box::new(self.convert(seed.rel, &seed_ids, &types)?);
            let step = Box::new(self.convert(step.rel, &step_ids, &types)?);
            let rel = Rel::Recursive {
                id,
                columns: columns.iter().map(|(id, _)| *id).collect(),
                seed,
                step,
                distinct,
            };
            return Ok(Bound { rel, columns, order: Vec::new() });
        }
    }

    /// Reads the innermost CTE called `name`, if there is one.
    pub fn read_cte(&mut self, name: &Identifier) -> Result<Option<Bound>> {
        let Some(entry) = self.with.iter().rposition(|entry| name.matches(&entry.name)) else {
            return Ok(None);
        };
        let meaning = Rc::clone(&self.with[entry].meaning);
        Ok(Some(match &*meaning {
            Meaning::Shared { id, columns, order, scans, weight } => {
                self.count_relations(*weight)?;
                self.count_terms(columns.len())?;
                self.scans.read_again(scans);
                let read =
                    columns.iter().map(|(id, _)| *id).chain(order.iter().map(|key| key.column)).unique();
                let copies: BTreeMap<_, _> = read.map(|id| (id, self.columns.add_like(id))).collect();
                columns.iter().for_each(|(id, name)| self.columns.relabel(copies[id], Arc::clone(name)));
                Bound {
                    rel: Rel::CteRead {
                        cte: *id,
                        columns: copies.iter().map(|(own, copy)| (*copy, *own)).collect(),
                    },
                    columns: columns.iter().map(|(id, name)| (copies[id], Arc::clone(name))).collect(),
                    order: order.iter().map(|key| SortKey { column: copies[&key.column], ..*key }).collect(),
                }
            }
            Meaning::Correlated { definition, recursive, frames } => {
                // Its names mean what they meant where it was defined.
                let (inner_frames, inner_names) =
                    (self.frames.split_off(*frames), self.with.split_off(entry));
                let first_read = self.outer_reads.len();
                let bound = self.definition(definition, *recursive);
                let reads = self.outer_reads.split_off(first_read);
                self.outer_reads.extend(reads.into_iter().filter(|(depth, _)| depth < frames));
                self.frames.extend(inner_frames);
                self.with.extend(inner_names);
                bound?
            }
            Meaning::Work { id, columns } => {
                self.count_terms(columns.len())?;
                self.work_reads.push(*id);
                let columns: Named =
                    columns.iter().map(|(id, name)| (self.columns.add_like(*id), Arc::clone(name))).collect();
                let rel = Rel::WorkTable { id: *id, columns: columns.iter().map(|(id, _)| *id).collect() };
                Bound { rel, columns, order: Vec::new() }
            }
            Meaning::Unready => {
                return Err(Error::invalid(format!(
                    "the recursive CTE `{}` must be a UNION that reads itself only in its last branch",
                    name.text
                )));
            }
        }))
    }
}
