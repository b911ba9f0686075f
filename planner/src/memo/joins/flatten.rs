//! Takes a tree of joins apart into a [`JoinGraph`].

use std::collections::HashMap;

use datafusion::logical_expr::Operator;
use linn_common::Result;

use super::graph::{Attachment, Class, Condition, JoinGraph, Vertices};
use crate::algebra::{ColumnId, ColumnSet, Expr, JoinKind, Rel, columns_of};
use crate::memo::Memo;
use crate::memo::ingest::skip_passing;

/// Whether `rel` is the top of a join graph. A volatile condition has to see the rows that it was written for.
pub(in crate::memo) fn is_reorderable(rel: &Rel) -> bool {
    let is_stable = |conditions: &[Expr]| !conditions.iter().any(Expr::is_volatile);
    match rel {
        Rel::Join { kind, conditions, .. } => *kind != JoinKind::Full && is_stable(conditions),
        Rel::Filter { input, conditions } => is_stable(conditions) && is_reorderable(skip_passing(input)),
        _ => false,
    }
}

/// The graph of a reorderable `rel`, and its inputs in the order of their vertices.
pub(super) fn flatten<'r>(
    rel: &'r Rel,
    needed: &ColumnSet,
    memo: &mut Memo,
) -> Result<(JoinGraph, Vec<&'r Rel>)> {
    let graph = JoinGraph {
        attachments: vec![],
        core: 0,
        classes: vec![],
        conditions: vec![],
        needed: needed.clone(),
    };
    let mut flattener =
        Flattener { memo, graph, inputs: vec![], vertex_of: HashMap::new(), room: Vertices::BITS - 1 };
    flattener.visit(rel)?;
    // A class is best represented by a column that has to be carried anyway.
    for class in &mut flattener.graph.classes {
        class.columns.sort_by_key(|(id, _)| (!needed.contains(id), *id));
    }
    Ok((flattener.graph, flattener.inputs))
}

struct Flattener<'r, 'm, 'q> {
    memo: &'m mut Memo<'q>,
    graph: JoinGraph,
    inputs: Vec<&'r Rel>,
    vertex_of: HashMap<ColumnId, usize>,
    /// How many more joins fit. The rest of a larger tree becomes one input, with a graph of its own.
    room: u32,
}

impl<'r> Flattener<'r, '_, '_> {
    /// Adds `rel`, and returns its vertices.
    fn visit(&mut self, rel: &'r Rel) -> Result<Vertices> {
        let rel = skip_passing(rel);
        let (vertices, conditions) = match rel {
            Rel::Filter { input, conditions } if self.room > 0 && is_reorderable(rel) => {
                (self.visit(input)?, conditions)
            }
            Rel::Join { kind, left, right, conditions } if self.room > 0 && is_reorderable(rel) => {
                self.room -= 1;
                let left = self.visit(left)?;
                if *kind != JoinKind::Inner {
                    return Ok(left | self.attach(*kind, left, right, conditions)?);
                }
                (left | self.visit(right)?, conditions)
            }
            _ => {
                let vertex = self.add_input(rel);
                self.graph.core |= 1 << vertex;
                return Ok(1 << vertex);
            }
        };
        for condition in conditions {
            self.add_condition(condition, vertices)?;
        }
        Ok(vertices)
    }

    fn add_input(&mut self, rel: &'r Rel) -> usize {
        let vertex = self.inputs.len();
        self.vertex_of.extend(rel.output().into_iter().map(|id| (id, vertex)));
        self.inputs.push(rel);
        self.graph.attachments.push(None);
        vertex
    }

    /// Attaches `right` to the vertices `left`, and returns the new vertices.
    fn attach(
        &mut self,
        kind: JoinKind,
        left: Vertices,
        right: &'r Rel,
        conditions: &[Expr],
    ) -> Result<Vertices> {
        // In `a LEFT JOIN (b LEFT JOIN c)`, `c` was attached early. Undoing that frees both orders.
        let right = skip_passing(right);
        if let Rel::Join { kind: JoinKind::Left, left: b, right: c, conditions: inner } = right
            && kind == JoinKind::Left
            && self.room > 0
            && is_reorderable(right)
            && rejects_padding(inner, &b.output())
            && c.output()
                .iter()
                .all(|id| conditions.iter().all(|condition| !columns_of(condition).contains(id)))
        {
            self.room -= 1;
            let b = self.attach(kind, left, b, conditions)?;
            return Ok(b | self.attach(kind, b, c, inner)?);
        }

        let vertex = self.add_input(right);
        if let JoinKind::Mark(mark) = kind {
            self.vertex_of.insert(mark, vertex);
        }
        let parsed = conditions.iter().map(|condition| Condition::new(condition, &self.vertex_of, self.memo));
        let parsed = parsed.collect::<Result<Vec<_>>>()?;
        let reads = parsed.iter().fold(0, |set, condition| set | condition.reads) & !(1 << vertex);
        // A condition that reads nothing on the left could go anywhere; it stays with the first input there.
        let needs = if reads == 0 { 1 << left.trailing_zeros() } else { reads };
        let onto = needs.trailing_zeros() as usize;
        let early = kind == JoinKind::Left
            && needs.is_power_of_two()
            && self.graph.attachments[onto].as_ref().is_some_and(|other| other.kind == JoinKind::Left)
            && rejects_padding(conditions, &self.inputs[onto].output());
        self.graph.attachments[vertex] = Some(Attachment { kind, conditions: parsed, needs, early });
        Ok(1 << vertex)
    }

    /// Adds a condition that was written above the join of `vertices`.
    fn add_condition(&mut self, expr: &Expr, vertices: Vertices) -> Result<()> {
        let mut condition = Condition::new(expr, &self.vertex_of, self.memo)?;
        let only_core = condition.reads & !self.graph.core == 0;
        match condition.equality {
            Some((key, sides))
                if only_core
                    && !key.nulls_equal
                    && key.sides.iter().all(|side| self.memo.terms.is_column(*side)) =>
            {
                self.equate([0, 1].map(|side| (key.sides[side], sides[side].trailing_zeros() as usize)));
            }
            _ => {
                // Normalization had a reason not to push a condition down to its one input. And one that can fail
                // must not meet rows that the joins below it would have dropped. Both wait for all their inputs.
                let can_fail =
                    condition.equality.is_none() && linn_functions::can_fail(expr, &self.memo.columns);
                if can_fail || (only_core && condition.reads.count_ones() < 2) {
                    condition.needs = vertices;
                }
                self.graph.conditions.push(condition);
            }
        }
        Ok(())
    }

    fn equate(&mut self, pair: [(ColumnId, usize); 2]) {
        let touched =
            self.graph.classes.extract_if(.., |class| pair.iter().any(|one| class.columns.contains(one)));
        let mut columns: Vec<_> = touched.flat_map(|class| class.columns).chain(pair).collect();
        columns.sort();
        columns.dedup();
        let vertices = columns.iter().fold(0, |set, (_, vertex)| set | 1 << vertex);
        self.graph.classes.push(Class { columns, vertices });
    }
}

/// Whether `conditions` cannot all hold when every one of `padded` is NULL.
fn rejects_padding(conditions: &[Expr], padded: &[ColumnId]) -> bool {
    let is_padded = |operand: &Expr| match operand {
        Expr::Cast(cast) => ColumnId::of(&cast.expr).is_some_and(|id| padded.contains(&id)),
        _ => ColumnId::of(operand).is_some_and(|id| padded.contains(&id)),
    };
    conditions.iter().any(|condition| match condition {
        Expr::BinaryExpr(binary) => {
            use Operator::*;
            matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
                && (is_padded(&binary.left) || is_padded(&binary.right))
        }
        _ => false,
    })
}
