//! Finds the aggregates that a table's metadata may answer without a scan: counts, minima and maxima of all the
//! rows that pass the scan's filters. Whether the metadata is exact is for the caller to say.

use datafusion::common::ScalarValue;
use linn_common::Result;

use crate::ScanRequest;
use crate::algebra::{ColumnId, Expr, Query, Rel, Scan};

/// Columns are given by their positions in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Rows,
    /// The values that are not NULL.
    Count(usize),
    Min(usize),
    Max(usize),
}

impl Question {
    pub fn column(self) -> Option<usize> {
        match self {
            Self::Rows => None,
            Self::Count(column) | Self::Min(column) | Self::Max(column) => Some(column),
        }
    }

    fn of(call: &Expr, scan: &Scan) -> Option<Self> {
        let Expr::AggregateFunction(call) = call else { return None };
        let ([argument], None, false) = (&call.params.args[..], &call.params.filter, call.params.distinct)
        else {
            return None;
        };
        if let Some(value) = argument.as_literal() {
            return (call.func.name() == "count" && !value.is_null()).then_some(Self::Rows);
        }
        let id = ColumnId::of(argument)?;
        let (_, column) = *scan.columns.iter().find(|(ours, at)| *ours == id && *at < scan.table.width)?;
        match call.func.name() {
            "count" => Some(Self::Count(column)),
            "min" => Some(Self::Min(column)),
            "max" => Some(Self::Max(column)),
            _ => None,
        }
    }
}

/// Gives an answer to each question about the rows of a scan, or to none.
pub type Oracle<'a> = dyn FnMut(&ScanRequest, &[Question]) -> Result<Option<Vec<ScalarValue>>> + 'a;

/// Replaces the aggregates of a normalized query that `ask` can answer, and says so in the query's notes.
pub(crate) fn answer(query: &mut Query, ask: &mut Oracle) -> Result<()> {
    let Query { root, ctes, columns, notes, .. } = query;
    let mut replace = |node: &mut Rel| {
        if let Rel::Aggregate { input, keys, functions } = node
            && let (Rel::Scan(scan), []) = (&**input, &keys[..])
            && let Some(questions) =
                functions.iter().map(|(_, call)| Question::of(call, scan)).collect::<Option<Vec<_>>>()
            && let Some(answers) = ask(&ScanRequest::of(scan)?, &questions)?
        {
            let ids: Vec<_> = functions.iter().map(|(id, _)| *id).collect();
            let typed = |(id, answer): (&ColumnId, ScalarValue)| {
                Ok(Expr::Literal(answer.cast_to(columns.data_type(*id))?, None))
            };
            let row = ids.iter().zip(answers).map(typed).collect::<Result<_>>()?;
            let labels: Vec<_> = ids.iter().map(|id| columns.label(*id)).collect();
            notes.push(format!("the metadata of {} answers {}", scan.table.name, labels.join(", ")));
            *node = Rel::Values { columns: ids, rows: vec![row] };
        }
        Ok(())
    };
    ctes.iter_mut().map(|cte| &mut cte.rel).chain([root]).try_for_each(|tree| tree.top_down(&mut replace))
}
