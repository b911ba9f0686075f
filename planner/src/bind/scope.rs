//! What a name can mean at each point of a query.
//!
//! A name is a column of the innermost FROM that has it; failing that, an alias of the select list; failing that,
//! a column of an enclosing query. `a.b` is a column `b` of a relation `a` before it is a field of a column `a`.

use std::sync::Arc;

use datafusion::logical_expr::expr::WindowFunction;
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use linn_common::{Error, Result, did_you_mean};

use super::binder::Binder;
use super::scalar::Typed;
use super::subquery::PendingApply;
use crate::algebra::{ColumnId, ColumnSet, Expr};
use crate::sql::Identifier;

#[derive(Clone)]
pub(super) struct ScopeColumn {
    /// The relation's alias, or its full name. Empty if it has neither.
    pub relation: Arc<[Arc<str>]>,
    pub name: Arc<str>,
    pub id: ColumnId,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Full,
    /// One side's copy of a USING column: only `t.c` and `t.*` see it.
    Qualified,
    /// Another name for a column, or a metadata column. No `*` lists it, and any other column of that name comes first.
    Synonym,
}

impl ScopeColumn {
    pub fn belongs_to(&self, qualifier: &[Identifier]) -> bool {
        qualifier.len() <= self.relation.len()
            && qualifier
                .iter()
                .rev()
                .zip(self.relation.iter().rev())
                .all(|(wanted, part)| wanted.matches(part))
    }

    fn full_name(&self) -> String {
        self.relation
            .last()
            .map_or_else(|| self.name.to_string(), |relation| format!("{relation}.{}", self.name))
    }
}

/// The columns of a FROM clause, in the order of `*`.
#[derive(Clone, Default)]
pub(super) struct Scope(pub Vec<ScopeColumn>);

impl Scope {
    pub fn new(relation: Arc<[Arc<str>]>, columns: impl IntoIterator<Item = (ColumnId, Arc<str>)>) -> Self {
        let column =
            |(id, name)| ScopeColumn { relation: Arc::clone(&relation), name, id, reach: Reach::Full };
        Self(columns.into_iter().map(column).collect())
    }

    pub fn listed(&self) -> impl Iterator<Item = &ScopeColumn> {
        self.0.iter().filter(|column| column.reach == Reach::Full)
    }

    /// The position of the column that `qualifier.name` means.
    pub fn find(&self, qualifier: &[Identifier], name: &Identifier) -> Result<Option<usize>> {
        let mut found: Vec<_> =
            self.0.iter().enumerate().filter(|(_, column)| name.matches(&column.name)).collect();
        found.retain(|(_, column)| match qualifier {
            [] => column.reach != Reach::Qualified,
            _ => column.belongs_to(qualifier),
        });
        if found.iter().any(|(_, column)| column.reach != Reach::Synonym) {
            found.retain(|(_, column)| column.reach != Reach::Synonym);
        }
        // A relation of another engine may have both `id` and `ID`.
        if found.iter().map(|(_, column)| &column.relation).all_equal()
            && found.iter().any(|(_, column)| *column.name == name.text)
        {
            found.retain(|(_, column)| *column.name == name.text);
        }
        if found.iter().map(|(_, column)| column.id).all_equal() {
            return Ok(found.first().map(|(position, _)| *position));
        }
        let meanings: Vec<_> =
            found.iter().map(|(_, column)| format!("`{}`", column.full_name())).unique().collect();
        Err(Error::invalid(match meanings.as_slice() {
            [only] => format!(
                "the column `{}` is ambiguous: {only} names several columns; give them aliases",
                name.text
            ),
            _ => format!(
                "the column `{}` is ambiguous: it could be {}",
                name.text,
                meanings.iter().take(5).join(" or ")
            ),
        }))
    }
}

/// The part of a statement that an expression stands in.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Clause {
    /// The left side of a join while its right side is bound. Only LATERAL sees it.
    LeftSide {
        visible: bool,
    },
    #[default]
    From,
    On,
    Values,
    Limit,
    Constant,
    /// The condition of a clause of a MERGE.
    When,
    Set,
    Where,
    GroupBy,
    Having,
    Select,
    Qualify,
    OrderBy,
    /// The ORDER BY of something other than a SELECT.
    OrderOfResult,
}

impl Clause {
    pub fn name(self) -> &'static str {
        match self {
            Self::LeftSide { .. } | Self::From => "FROM",
            Self::On => "a join's condition",
            Self::Values => "VALUES",
            Self::Limit => "LIMIT or OFFSET",
            Self::Constant => "a constant",
            Self::When => "WHEN",
            Self::Set => "SET",
            Self::Where => "WHERE",
            Self::GroupBy => "GROUP BY",
            Self::Having => "HAVING",
            Self::Select => "the select list",
            Self::Qualify => "QUALIFY",
            Self::OrderBy => "ORDER BY",
            Self::OrderOfResult => "this ORDER BY",
        }
    }

    pub fn follows_aggregation(self) -> bool {
        self == Self::Having || self.follows_windows()
    }

    pub fn follows_windows(self) -> bool {
        matches!(self, Self::Select | Self::Qualify | Self::OrderBy)
    }
}

/// One SELECT or join: its names, and the operators that its expressions are waiting for.
#[derive(Default)]
pub(super) struct Frame {
    pub scope: Scope,
    pub clause: Clause,
    pub aliases: Vec<(Arc<str>, Typed)>,
    pub named_windows: Vec<ast::NamedWindowDefinition>,
    pub inside_aggregate: bool,
    /// The columns that are keys, once it is known that the SELECT aggregates.
    pub grouped_by: Option<ColumnSet>,
    /// With grouping sets a key has a new id above the aggregate, which a subquery must use before the aggregate
    /// is built. These are the old and new ids given out so far; `None` without grouping sets.
    pub regrouped: Option<Vec<(ColumnId, ColumnId)>>,
    pub aggregates: Vec<(ColumnId, Expr)>,
    /// The calls of `grouping`, with their arguments.
    pub groupings: Vec<(ColumnId, Vec<Expr>)>,
    pub windows: Vec<(ColumnId, WindowFunction)>,
    pub unnests: Vec<(ColumnId, Expr)>,
    pub applies: Vec<PendingApply>,
}

impl Frame {
    pub fn new(scope: Scope, clause: Clause) -> Self {
        Self { scope, clause, ..Self::default() }
    }

    pub fn is_aggregate(&self, id: ColumnId) -> bool {
        self.aggregates.iter().any(|(known, _)| *known == id)
            || self.groupings.iter().any(|(known, _)| *known == id)
    }

    pub fn is_window(&self, id: ColumnId) -> bool {
        self.windows.iter().any(|(known, _)| *known == id)
    }

    pub fn is_unnest(&self, id: ColumnId) -> bool {
        self.unnests.iter().any(|(known, _)| *known == id)
    }

    pub fn is_visible(&self) -> bool {
        self.clause != Clause::LeftSide { visible: false }
    }

    fn alias(&self, name: &Identifier) -> Option<&Typed> {
        name.position_in(self.aliases.iter().map(|(alias, _)| alias))
            .map(|position| &self.aliases[position].1)
    }
}

impl Binder<'_> {
    /// The innermost frame. Expressions are only bound within one.
    pub fn frame(&mut self) -> &mut Frame {
        let last = self.frames.len() - 1;
        &mut self.frames[last]
    }

    /// Runs `work` with `frame` as the innermost one, and hands the frame back.
    pub fn within<T>(
        &mut self,
        frame: Frame,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Frame)> {
        self.frames.push(frame);
        let result = work(self);
        let frame = self.frames.pop().unwrap_or_default();
        Ok((result?, frame))
    }

    /// The value of a dotted name.
    pub fn resolve(&mut self, path: &[Identifier]) -> Result<Typed> {
        self.try_resolve(path)?.ok_or_else(|| self.unknown_column(path))
    }

    pub fn try_resolve(&mut self, path: &[Identifier]) -> Result<Option<Typed>> {
        // A relation's name has at most three parts.
        for qualifier_length in (0..path.len().min(4)).rev() {
            let (qualifier, rest) = path.split_at(qualifier_length);
            if let Some(value) = self.resolve_column(qualifier, &rest[0])? {
                return rest[1..].iter().try_fold(value, |value, field| self.field(value, field)).map(Some);
            }
        }
        Ok(None)
    }

    fn resolve_column(&mut self, qualifier: &[Identifier], name: &Identifier) -> Result<Option<Typed>> {
        for depth in (0..self.frames.len()).rev() {
            let frame = &self.frames[depth];
            if !frame.is_visible() {
                continue;
            }
            let is_innermost = depth + 1 == self.frames.len();
            let alias = frame.alias(name).filter(|_| is_innermost && qualifier.is_empty());
            let column = match frame.scope.find(qualifier, name) {
                Err(_) if alias.is_some() && frame.clause != Clause::Select => None,
                found => found?.map(|position| &frame.scope.0[position]),
            };
            // In `SELECT sum(x) AS x ... HAVING x > 1` the column could only be a mistake.
            let is_ungrouped = |column: &ScopeColumn| {
                !frame.inside_aggregate
                    && frame.grouped_by.as_ref().is_some_and(|keys| !keys.contains(&column.id))
            };
            if let Some(value) = alias.filter(|_| column.is_none_or(is_ungrouped)).cloned() {
                if value.expr.is_volatile() {
                    return Err(Error::invalid(format!(
                        "`{}` cannot be used here, as it would be computed again with another result; \
                         compute it in a subquery",
                        name.text
                    )));
                }
                self.count_copy(&value.expr)?;
                return Ok(Some(Typed::new(value.expr, value.data_type)));
            }
            if let Some(column) = column {
                let id = column.id;
                if let Some(relation) = column.relation.last() {
                    self.qualifiers.entry(id).or_insert_with(|| Arc::clone(relation));
                }
                let id = if is_innermost { id } else { self.read_outer(depth, id) };
                return Ok(Some(self.column(id)));
            }
        }
        Ok(None)
    }

    /// Notes that a subquery reads a column of the frame at `depth`, and returns the id to read it by.
    pub fn read_outer(&mut self, depth: usize, mut id: ColumnId) -> ColumnId {
        let frame = &mut self.frames[depth];
        if frame.clause.follows_aggregation()
            && !frame.inside_aggregate
            && let Some(regrouped) = &mut frame.regrouped
        {
            let known = regrouped.iter().find(|(old, _)| *old == id).map(|(_, new)| *new);
            id = known.unwrap_or_else(|| {
                let new = self.columns.add_like(id);
                regrouped.push((id, new));
                new
            });
        }
        self.outer_reads.push((depth, id));
        id
    }

    fn unknown_column(&self, path: &[Identifier]) -> Error {
        let written = path.iter().map(|part| &part.text).join(".");
        let Some((name, qualifier)) = path.split_last() else {
            return Error::internal("a name has no parts");
        };
        let columns = |visible: bool| {
            self.frames
                .iter()
                .filter(move |frame| frame.is_visible() == visible)
                .flat_map(|frame| &frame.scope.0)
        };
        if columns(false).any(|column| name.matches(&column.name) && column.belongs_to(qualifier)) {
            return Error::unknown_column(format!(
                "the column `{written}` cannot be read here: a subquery in FROM sees the tables before it only \
                 with LATERAL"
            ));
        }
        if !qualifier.is_empty() && !columns(true).any(|column| column.belongs_to(qualifier)) {
            return self.unknown_relation(qualifier);
        }
        let aliases =
            self.frames.last().into_iter().flat_map(|frame| &frame.aliases).map(|(alias, _)| &**alias);
        let candidates =
            columns(true).filter(|column| column.belongs_to(qualifier)).map(|column| &*column.name);
        let near = did_you_mean(&name.text, candidates.chain(aliases.filter(|_| qualifier.is_empty())));
        Error::unknown_column(format!("unknown column `{written}`{near}"))
    }

    pub fn unknown_relation(&self, qualifier: &[Identifier]) -> Error {
        let written = qualifier.iter().map(|part| &part.text).join(".");
        let columns = self.frames.iter().filter(|frame| frame.is_visible()).flat_map(|frame| &frame.scope.0);
        let known: Vec<_> = columns.filter_map(|column| column.relation.last()).unique().collect();
        let mut advice = did_you_mean(&written, &known);
        if advice.is_empty() && !known.is_empty() {
            advice =
                format!(", which has {}", known.iter().take(10).map(|name| format!("`{name}`")).join(", "));
        }
        Error::unknown_table(format!("there is no table `{written}` in FROM{advice}"))
    }
}
