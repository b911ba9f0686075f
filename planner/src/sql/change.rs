//! UPDATE, DELETE and MERGE in one shape, which is that of a MERGE.
//!
//! An UPDATE or a DELETE has one clause, for matched rows, and its WHERE is the condition. Whatever `sqlparser`
//! accepts beyond this shape is refused here.

use datafusion::sql::sqlparser::ast::{self, MergeAction, MergeClauseKind, SetExpr, TableFactor};
use itertools::Itertools;
use linn_common::{Error, Result};

use super::{ChangeKind, Name};

/// A view of the syntax tree. The enclosing query may have a WITH, and nothing else.
pub(crate) struct Change<'a> {
    pub kind: ChangeKind,
    /// A [`TableFactor::Table`] with no more than a name and an alias.
    pub target: &'a TableFactor,
    /// MERGE's USING (one item), UPDATE's FROM or DELETE's USING.
    pub from: Vec<ast::TableWithJoins>,
    /// ON or WHERE.
    pub condition: Option<&'a ast::Expr>,
    /// At least one. None follows a clause of its kind that has no condition.
    pub clauses: Vec<Clause<'a>>,
}

pub(crate) struct Clause<'a> {
    pub when: When,
    pub condition: Option<&'a ast::Expr>,
    pub action: Action<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Matched,
    /// A source row without a target row.
    NotMatched,
    NotMatchedBySource,
}

/// A value may be the bare word DEFAULT.
pub(crate) enum Action<'a> {
    Update(Vec<Assignment<'a>>),
    /// `UPDATE SET *`
    UpdateAll,
    Delete,
    /// `columns` is empty, or as long as `values`.
    Insert {
        columns: Vec<Name>,
        values: &'a [ast::Expr],
    },
    /// `INSERT *`
    InsertAll,
    Nothing,
}

pub(crate) struct Assignment<'a> {
    /// It may start with the target's name or alias, and go on into a struct.
    pub column: Name,
    pub value: &'a ast::Expr,
}

impl<'a> Change<'a> {
    /// `None` if `query` is one that only reads.
    pub fn of(query: &'a ast::Query) -> Result<Option<Self>> {
        let change = match &*query.body {
            SetExpr::Update(ast::Statement::Update(update)) => Self::update(update)?,
            SetExpr::Delete(ast::Statement::Delete(delete)) => Self::delete(delete)?,
            SetExpr::Merge(ast::Statement::Merge(merge)) => Self::merge(merge)?,
            _ => return Ok(None),
        };
        let table = change.table()?;
        let mut ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        if matches!(table.0.as_slice(), [name] if ctes.any(|cte| name.matches(&cte.alias.name.value))) {
            return Err(Error::invalid(format!("`{table}` is a WITH query, which cannot be changed")));
        }
        Ok(Some(change))
    }

    pub fn table(&self) -> Result<Name> {
        match self.target {
            TableFactor::Table { version: Some(_), .. } => Err(Error::invalid(
                "a table's past cannot be changed; to write to a branch, name it as t.branch_x",
            )),
            TableFactor::Table { name, alias, args: None, .. }
                if alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
                    && name
                        .0
                        .iter()
                        .all(|part| part.as_ident().is_some_and(|part| part.quote_style != Some('\''))) =>
            {
                Name::try_from(name)
            }
            _ => Err(not_a_table()),
        }
    }

    fn update(update: &'a ast::Update) -> Result<Self> {
        refuse(
            "UPDATE",
            &[
                (update.returning.is_some() || update.output.is_some(), "RETURNING"),
                (update.or.is_some(), "OR"),
                (!update.order_by.is_empty(), "ORDER BY"),
                (update.limit.is_some(), "LIMIT"),
            ],
        )?;
        let from = match &update.from {
            Some(ast::UpdateTableFromKind::BeforeSet(from) | ast::UpdateTableFromKind::AfterSet(from)) => {
                from.clone()
            }
            None => Vec::new(),
        };
        let action = Action::Update(assignments(&update.assignments)?);
        Ok(Self {
            kind: ChangeKind::Update,
            target: only_table(std::slice::from_ref(&update.table))?,
            from,
            condition: update.selection.as_ref(),
            clauses: vec![Clause { when: When::Matched, condition: None, action }],
        })
    }

    fn delete(delete: &'a ast::Delete) -> Result<Self> {
        refuse(
            "DELETE",
            &[
                (delete.returning.is_some() || delete.output.is_some(), "RETURNING"),
                (!delete.order_by.is_empty(), "ORDER BY"),
                (delete.limit.is_some(), "LIMIT"),
            ],
        )?;
        let ast::FromTable::WithFromKeyword(targets) = &delete.from else {
            return Err(Error::syntax("syntax error: expected FROM after DELETE"));
        };
        Ok(Self {
            kind: ChangeKind::Delete,
            target: only_table(targets)?,
            from: delete.using.clone().unwrap_or_default(),
            condition: delete.selection.as_ref(),
            clauses: vec![Clause { when: When::Matched, condition: None, action: Action::Delete }],
        })
    }

    fn merge(merge: &'a ast::Merge) -> Result<Self> {
        refuse("MERGE", &[(merge.output.is_some(), "RETURNING")])?;
        let clauses: Vec<_> = merge.clauses.iter().map(clause).try_collect()?;
        if clauses.is_empty() {
            return Err(Error::syntax("syntax error: MERGE needs at least one WHEN clause"));
        }
        let mut closed = Vec::new();
        for (clause, written) in clauses.iter().zip(&merge.clauses) {
            if closed.contains(&clause.when) {
                let kind = &written.clause_kind;
                return Err(Error::invalid(format!(
                    "a WHEN {kind} clause is never reached: only the last of its kind may be without AND"
                )));
            }
            closed.extend(clause.condition.is_none().then_some(clause.when));
        }
        Ok(Self {
            kind: ChangeKind::Merge,
            target: &merge.table,
            from: vec![ast::TableWithJoins { relation: merge.source.clone(), joins: Vec::new() }],
            condition: Some(&merge.on),
            clauses,
        })
    }
}

fn clause(clause: &ast::MergeClause) -> Result<Clause<'_>> {
    let when = match clause.clause_kind {
        MergeClauseKind::Matched => When::Matched,
        MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => When::NotMatched,
        MergeClauseKind::NotMatchedBySource => When::NotMatchedBySource,
    };
    let action = match &clause.action {
        MergeAction::Update(update) => {
            let filtered = update.update_predicate.is_some() || update.delete_predicate.is_some();
            refuse("MERGE", &[(filtered, "UPDATE ... WHERE")])?;
            match &update.kind {
                ast::MergeUpdateKind::Set(listed) => Action::Update(assignments(listed)?),
                ast::MergeUpdateKind::Wildcard if when == When::Matched => Action::UpdateAll,
                ast::MergeUpdateKind::Wildcard => {
                    return Err(Error::invalid("WHEN NOT MATCHED BY SOURCE has no source row for SET *"));
                }
            }
        }
        MergeAction::Insert(insert) => insertion(insert)?,
        MergeAction::Delete { .. } => Action::Delete,
        MergeAction::DoNothing { .. } => Action::Nothing,
    };
    Ok(Clause { when, condition: clause.predicate.as_ref(), action })
}

fn insertion(insert: &ast::MergeInsertExpr) -> Result<Action<'_>> {
    refuse("MERGE", &[(insert.insert_predicate.is_some(), "INSERT ... WHERE")])?;
    let values = match &insert.kind {
        ast::MergeInsertKind::Wildcard => return Ok(Action::InsertAll),
        ast::MergeInsertKind::Row => {
            return Err(Error::unsupported("INSERT ROW is not supported: write INSERT *"));
        }
        ast::MergeInsertKind::Values(values) => match values.rows.as_slice() {
            [row] => row.content.as_slice(),
            _ => return Err(Error::invalid("the INSERT of a MERGE takes one row of VALUES")),
        },
    };
    let (listed, given) = (insert.columns.len(), values.len());
    if listed != 0 && listed != given {
        return Err(Error::invalid(format!("INSERT lists {listed} columns, but VALUES has {given}")));
    }
    Ok(Action::Insert { columns: insert.columns.iter().map(Name::try_from).try_collect()?, values })
}

fn assignments(written: &[ast::Assignment]) -> Result<Vec<Assignment<'_>>> {
    let mut assignments = Vec::new();
    for ast::Assignment { target, value } in written {
        let (columns, values) = match (target, value) {
            (ast::AssignmentTarget::ColumnName(column), _) => {
                (std::slice::from_ref(column), std::slice::from_ref(value))
            }
            (ast::AssignmentTarget::Tuple(columns), ast::Expr::Tuple(values))
                if columns.len() == values.len() =>
            {
                (columns.as_slice(), values.as_slice())
            }
            _ => return Err(Error::invalid("SET (a, b) takes one value for each column, as in (1, 2)")),
        };
        for (column, value) in columns.iter().zip(values) {
            assignments.push(Assignment { column: Name::try_from(column)?, value });
        }
    }
    Ok(assignments)
}

fn only_table(targets: &[ast::TableWithJoins]) -> Result<&TableFactor> {
    match targets {
        [target] if target.joins.is_empty() => Ok(&target.relation),
        _ => Err(not_a_table()),
    }
}

fn not_a_table() -> Error {
    Error::invalid("what UPDATE, DELETE and MERGE change is one table, given by its name")
}

fn refuse(statement: &str, clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => Err(Error::unsupported(format!("{statement} ... {clause} is not supported"))),
        None => Ok(()),
    }
}
