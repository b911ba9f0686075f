//! Joins, in the order written. A join whose right side reads its left becomes a [`Rel::Apply`].

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Operator, lit};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor};
use linn_common::{Error, Result, did_you_mean};

use super::binder::{Binder, filtered, one_row, refuse_any, unsupported};
use super::from::Input;
use super::scope::{Clause, Frame, Reach, Scope, ScopeColumn};
use super::subquery::{PendingApply, apply_to, sides_of};
use crate::algebra::{ApplyKind, ColumnId, Expr, JoinKind, Rel};
use crate::sql::{Identifier, Name, limits};

/// A join as the algebra has it, and whether the text has its sides the other way round.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub kind: JoinKind,
    pub swapped: bool,
}

pub(super) const INNER: Shape = Shape { kind: JoinKind::Inner, swapped: false };

/// What makes two rows match.
#[derive(Default)]
struct Matching {
    conditions: Vec<Expr>,
    /// Conditions that read `applies`.
    dependent: Vec<Expr>,
    applies: Vec<PendingApply>,
    /// The positions in the joined scope of each pair of USING columns.
    using: Vec<(usize, usize)>,
}

fn shape_of(operator: &JoinOperator) -> Result<(Shape, &JoinConstraint)> {
    use JoinOperator as Sql;
    let (kind, swapped, constraint) = match operator {
        Sql::Join(on) | Sql::Inner(on) | Sql::CrossJoin(on) => (JoinKind::Inner, false, on),
        Sql::Left(on) | Sql::LeftOuter(on) => (JoinKind::Left, false, on),
        Sql::Right(on) | Sql::RightOuter(on) => (JoinKind::Left, true, on),
        Sql::FullOuter(on) => (JoinKind::Full, false, on),
        Sql::Semi(on) | Sql::LeftSemi(on) => (JoinKind::Semi, false, on),
        Sql::RightSemi(on) => (JoinKind::Semi, true, on),
        Sql::Anti(on) | Sql::LeftAnti(on) => (JoinKind::Anti, false, on),
        Sql::RightAnti(on) => (JoinKind::Anti, true, on),
        Sql::CrossApply | Sql::OuterApply => return Err(unsupported("APPLY, as opposed to JOIN LATERAL,")),
        Sql::AsOf { .. } => return Err(unsupported("ASOF JOIN")),
        Sql::StraightJoin(_) => return Err(unsupported("STRAIGHT_JOIN")),
        Sql::ArrayJoin | Sql::LeftArrayJoin | Sql::InnerArrayJoin => return Err(unsupported("ARRAY JOIN")),
    };
    if *constraint == JoinConstraint::None && kind != JoinKind::Inner {
        return Err(Error::syntax("syntax error: this join needs ON or USING"));
    }
    Ok((Shape { kind, swapped }, constraint))
}

fn table_count(tables: &ast::TableWithJoins) -> usize {
    let count = |factor: &TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => table_count(table_with_joins),
        _ => 1,
    };
    count(&tables.relation) + tables.joins.iter().map(|join| count(&join.relation)).sum::<usize>()
}

impl Binder<'_> {
    pub fn from(&mut self, list: &[ast::TableWithJoins]) -> Result<Input> {
        limits::JOINED.check(list.iter().map(table_count).sum())?;
        let Some((first, rest)) = list.split_first() else {
            return Ok(Input { rel: one_row(), scope: Scope::default(), order: Vec::new() });
        };
        let first = self.joins(first)?;
        rest.iter().try_fold(first, |left, next| {
            self.join(left, INNER, &JoinConstraint::None, |binder| binder.joins(next))
        })
    }

    pub fn joins(&mut self, tables: &ast::TableWithJoins) -> Result<Input> {
        let mut left = self.factor(&tables.relation)?;
        for join in &tables.joins {
            let joined = refuse_any(&[(join.global, "GLOBAL JOIN")]).and_then(|()| {
                let (shape, constraint) = shape_of(&join.join_operator)?;
                self.join(left, shape, constraint, |binder| binder.factor(&join.relation))
            });
            left = joined.map_err(|error| self.locate(error, || join.span()))?;
        }
        Ok(left)
    }

    /// Runs `work` with the earlier tables of the innermost FROM in sight.
    pub fn laterally<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let show = |frames: &mut [Frame], visible| {
            let sides =
                frames.iter_mut().rev().take_while(|frame| matches!(frame.clause, Clause::LeftSide { .. }));
            sides.for_each(|frame| frame.clause = Clause::LeftSide { visible });
        };
        show(&mut self.frames, true);
        let result = work(self);
        show(&mut self.frames, false);
        result
    }

    pub fn join(
        &mut self,
        left: Input,
        shape: Shape,
        constraint: &JoinConstraint,
        bind_right: impl FnOnce(&mut Self) -> Result<Input>,
    ) -> Result<Input> {
        let (depth, first_read) = (self.frames.len(), self.outer_reads.len());
        let (right, left_side) =
            self.within(Frame::new(left.scope, Clause::LeftSide { visible: false }), bind_right)?;
        let is_lateral = self.outer_reads[first_read..].iter().any(|(read_depth, _)| *read_depth == depth);
        if is_lateral && (shape.swapped || shape.kind == JoinKind::Full) {
            return Err(Error::invalid("the right side of a RIGHT or FULL join cannot read the left side"));
        }

        let mut scope = left_side.scope;
        let left_width = scope.0.len();
        let mut matching = match constraint {
            JoinConstraint::Using(names) => {
                let names = names.iter().map(|name| match Name::try_from(name)?.0.as_slice() {
                    [column] => Ok(column.clone()),
                    _ => Err(Error::invalid(format!("USING takes plain column names, not `{name}`"))),
                });
                self.using(&scope, &right.scope, names.collect::<Result<_>>()?)?
            }
            JoinConstraint::Natural => {
                let names =
                    scope.listed().map(|column| Identifier { text: column.name.to_string(), quoted: false });
                let shared =
                    names.filter(|name| right.scope.listed().any(|column| name.matches(&column.name)));
                self.using(&scope, &right.scope, shared.collect())?
            }
            JoinConstraint::On(_) | JoinConstraint::None => Matching::default(),
        };
        scope.0.extend(right.scope.0);
        if let JoinConstraint::On(condition) = constraint {
            let frame;
            (matching, frame) = self.within(Frame::new(scope, Clause::On), |binder| {
                let condition = binder.condition(condition, "ON")?;
                let (conditions, dependent) = binder.split_by_subqueries(condition);
                Ok(Matching {
                    applies: binder.take_applies(&dependent),
                    conditions,
                    dependent,
                    using: Vec::new(),
                })
            })?;
            scope = frame.scope;
        }

        let using = std::mem::take(&mut matching.using);
        let (first, second) = if shape.swapped { (right.rel, left.rel) } else { (left.rel, right.rel) };
        let mut rel = self.joined(shape.kind, first, second, matching, is_lateral)?;
        match shape {
            Shape { kind: JoinKind::Semi | JoinKind::Anti, swapped: false } => scope.0.truncate(left_width),
            Shape { kind: JoinKind::Semi | JoinKind::Anti, swapped: true } => {
                drop(scope.0.drain(..left_width))
            }
            _ if using.is_empty() => {}
            _ => rel = self.merge_using(rel, &mut scope, &using, shape)?,
        }
        Ok(Input { rel, scope, order: Vec::new() })
    }

    fn using(&mut self, left: &Scope, right: &Scope, names: Vec<Identifier>) -> Result<Matching> {
        let mut matching = Matching::default();
        for name in names {
            let find = |scope: &Scope, side: &str| {
                scope.find(&[], &name)?.ok_or_else(|| {
                    let near = did_you_mean(&name.text, scope.listed().map(|column| &column.name));
                    Error::unknown_column(format!(
                        "the {side} side of the join has no column `{}`{near}",
                        name.text
                    ))
                })
            };
            let (in_left, in_right) = (find(left, "left")?, find(right, "right")?);
            if matching.using.iter().any(|(known, _)| *known == in_left) {
                return Err(Error::invalid(format!("USING names `{}` twice", name.text)));
            }
            let pair = [&left.0[in_left], &right.0[in_right]];
            pair.iter().for_each(|column| self.note_qualifier(column));
            matching.conditions.push(self.compare(
                self.column(pair[0].id),
                Operator::Eq,
                self.column(pair[1].id),
            )?);
            matching.using.push((in_left, left.0.len() + in_right));
        }
        Ok(matching)
    }

    fn note_qualifier(&mut self, column: &ScopeColumn) {
        if let Some(relation) = column.relation.last() {
            self.qualifiers.entry(column.id).or_insert_with(|| Arc::clone(relation));
        }
    }

    /// Puts one column for each USING pair first: that of the side whose rows are all kept, or for a full join
    /// whichever is not NULL.
    fn merge_using(
        &mut self,
        rel: Rel,
        scope: &mut Scope,
        pairs: &[(usize, usize)],
        shape: Shape,
    ) -> Result<Rel> {
        let merged = pairs.iter().map(|(left, right)| {
            let (left, right) = (self.column(scope.0[*left].id), self.column(scope.0[*right].id));
            Ok(match shape {
                Shape { kind: JoinKind::Full, .. } => {
                    self.call_in_one_type("coalesce", vec![left, right])?.expr
                }
                Shape { swapped: true, .. } => right.expr,
                Shape { swapped: false, .. } => left.expr,
            })
        });
        let merged = merged.collect::<Result<_>>()?;
        let (rel, ids) = self.materialize(rel, merged)?;
        let mut columns = Vec::with_capacity(scope.0.len() + ids.len());
        for ((left, right), id) in pairs.iter().zip(ids) {
            let name = Arc::clone(&scope.0[*left].name);
            if shape.kind == JoinKind::Full {
                self.columns.relabel(id, Arc::clone(&name));
            }
            columns.push(ScopeColumn { relation: [].into(), name, id, reach: Reach::Full });
            (scope.0[*left].reach, scope.0[*right].reach) = (Reach::Qualified, Reach::Qualified);
        }
        columns.append(&mut scope.0);
        scope.0 = columns;
        Ok(rel)
    }

    fn joined(
        &mut self,
        kind: JoinKind,
        mut left: Rel,
        mut right: Rel,
        matching: Matching,
        is_lateral: bool,
    ) -> Result<Rel> {
        let Matching { mut conditions, dependent, applies, .. } = matching;
        if kind == JoinKind::Inner {
            let pairs = match is_lateral {
                true => filtered(lateral(left, right, false), conditions),
                false => Rel::Join { kind, left: Box::new(left), right: Box::new(right), conditions },
            };
            return Ok(filtered(applies.into_iter().fold(pairs, apply_to), dependent));
        }
        let sides = if applies.is_empty() { Some(Vec::new()) } else { sides_of(&applies, &left, &right) };
        if let Some(sides) = sides.filter(|_| !is_lateral) {
            for (apply, on_right) in applies.into_iter().zip(sides) {
                if on_right {
                    right = apply_to(right, apply);
                } else {
                    left = apply_to(left, apply);
                }
            }
            conditions.extend(dependent);
            return Ok(Rel::Join { kind, left: Box::new(left), right: Box::new(right), conditions });
        }

        conditions.retain(|condition| *condition != lit(true));
        let matching =
            |rows| filtered(applies.into_iter().fold(filtered(rows, conditions), apply_to), dependent);
        match kind {
            JoinKind::Full => self.full_join_by_pairs(left, right, matching),
            // In the others the matches are found anew for each left row.
            JoinKind::Left => Ok(lateral(left, matching(right), true)),
            _ => {
                let result: ColumnId = self.columns.add("exists", DataType::Boolean);
                let marked = Rel::Apply {
                    kind: ApplyKind::Exists { result },
                    input: Box::new(left),
                    subquery: Box::new(matching(right)),
                };
                Ok(filtered(
                    marked,
                    vec![if kind == JoinKind::Semi { result.expr() } else { !result.expr() }],
                ))
            }
        }
    }
}

/// A plain `unnest` needs no dependent join: it reads the lists of its input's rows.
fn lateral(input: Rel, subquery: Rel, outer: bool) -> Rel {
    match subquery {
        Rel::Unnest { input: below, lists, outer: false } if *below == one_row() => {
            Rel::Unnest { input: Box::new(input), lists, outer }
        }
        other => Rel::Apply {
            kind: ApplyKind::Lateral { outer },
            input: Box::new(input),
            subquery: Box::new(other),
        },
    }
}
