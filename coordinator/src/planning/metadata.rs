//! Answers counts, minima and maxima from a table's metadata, where `lake` knows them exactly.

use datafusion::common::ScalarValue;
use itertools::Itertools;
use linn_common::Result;
use linn_planner::{Prepared, Question, ScanRequest};

use super::{Resolved, wait};

/// Returns whether the plan is good only for the snapshots at hand: it holds an answer, or one is likely next time.
pub(super) fn answer(prepared: &mut Prepared, resolved: &Resolved) -> Result<bool> {
    let mut is_passing = false;
    prepared.answer_from_metadata(&mut |scan, questions| {
        let Some(table) = resolved.lake_table(scan.table.handle) else { return Ok(None) };
        let answers = ask(table, scan, questions)?;
        is_passing |= answers.is_some() || scan.filters.is_empty();
        Ok(answers)
    })?;
    Ok(is_passing)
}

fn ask(
    table: &linn_lake::Table,
    scan: &ScanRequest,
    questions: &[Question],
) -> Result<Option<Vec<ScalarValue>>> {
    let columns: Vec<usize> = questions.iter().filter_map(|question| question.column()).unique().collect();
    let Some(exact) = wait(table.exact(&scan.filters, &columns))? else { return Ok(None) };
    let of = |column: usize| exact.columns.get(columns.iter().position(|asked| *asked == column)?);
    let count = |rows: u64| i64::try_from(rows).ok().map(ScalarValue::from);
    let answer = |question: &Question| match *question {
        Question::Rows => count(exact.rows),
        Question::Count(column) => count(exact.rows.checked_sub(of(column)?.nulls?)?),
        Question::Min(column) => of(column)?.min.clone(),
        Question::Max(column) => of(column)?.max.clone(),
    };
    Ok(questions.iter().map(answer).collect())
}
