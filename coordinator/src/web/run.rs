//! Runs what was typed into the page's SQL box, in a session of its own, and keeps the first rows as text.

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::TryStreamExt;
use linn_common::{Error, Result};
use serde::Serialize;

use crate::{Outcome, Rows, Session, split};

const MAX_ROWS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;
const MAX_VALUE_BYTES: usize = 4 << 10;

#[derive(Default, Serialize)]
pub struct Preview {
    /// Empty if the statement has no result.
    columns: Vec<Column>,
    /// Numbers are text too, since JavaScript would round them.
    rows: Vec<Vec<Option<String>>>,
    /// There were more rows, and the query was cancelled.
    is_cut: bool,
    written_rows: u64,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Serialize)]
struct Column {
    name: String,
    is_number: bool,
}

/// Ends the session also when the browser hangs up.
struct Closing(Session);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Stops at the first error. Returns the id and the outcome of the last statement that ran.
pub async fn script(session: Session, text: &str) -> (Option<String>, Result<Preview>) {
    let (session, script) = (Closing(session), split(text));
    let mut last = (None, Err(Error::syntax("there is no statement")));
    for sql in script.complete.into_iter().chain(script.rest) {
        let submitted = session.0.submit(sql);
        let id = submitted.control.query_id();
        let preview = match submitted.outcome.await {
            Ok(Outcome::Rows(rows)) => Preview::of(rows).await,
            Ok(Outcome::Done { written_rows }) => Ok(Preview { written_rows, ..Preview::default() }),
            Err(error) => Err(error),
        };
        last = (Some(id), preview);
        if last.1.is_err() {
            break;
        }
    }
    last
}

impl Preview {
    async fn of(mut rows: Rows) -> Result<Self> {
        let mut preview = Self::default();
        for field in rows.schema().fields() {
            preview
                .columns
                .push(Column { name: field.name().clone(), is_number: field.data_type().is_numeric() });
        }
        while !preview.is_cut
            && let Some(batch) = rows.try_next().await?
        {
            preview.add(&batch)?;
        }
        Ok(preview)
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let options = FormatOptions::default().with_null("NULL");
        let columns = (batch.columns().iter())
            .map(|column| Ok((column.logical_nulls(), ArrayFormatter::try_new(column, &options)?)))
            .collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            if self.rows.len() == MAX_ROWS || self.bytes > MAX_BYTES {
                self.is_cut = true;
                break;
            }
            let values = columns.iter().map(|(nulls, formatter)| {
                let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                is_valid.then(|| formatter.value(row).try_to_string().map(shortened)).transpose()
            });
            let values = values.collect::<Result<Vec<_>, _>>()?;
            self.bytes += values.iter().flatten().map(String::len).sum::<usize>();
            self.rows.push(values);
        }
        Ok(())
    }
}

fn shortened(text: String) -> String {
    if text.len() <= MAX_VALUE_BYTES {
        text
    } else {
        format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)])
    }
}
