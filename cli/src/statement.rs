//! Runs one statement for a script or the shell, and prints its rows.

use std::cell::Cell;
use std::time::Instant;

use futures::TryStreamExt;
use linn_common::Error;

use crate::connection::{Answer, Batches, Connection, Started};
use crate::failure::Failure;
use crate::output::{self, Format, Printer};
use crate::progress::ProgressBar;

/// About as much is still printed after a query is cancelled.
const PIECE_BYTES: usize = 32 << 10;

pub enum Summary {
    Printed(u64),
    Written(u64),
}

/// Cancels the statement when `interrupt` resolves, and then still waits for the outcome: a write may have committed.
pub async fn run(
    connection: &Connection,
    sql: &str,
    format: Format,
    interrupt: impl Future<Output = ()>,
) -> Result<Summary, Failure> {
    let started = Instant::now();
    let Started { control, answer } = connection.start(sql).await?;
    let (bar, is_cancelled) = (ProgressBar::new(&control, started), Cell::new(false));
    let cancelling = async {
        interrupt.await;
        is_cancelled.set(true);
        control.cancel().await;
        std::future::pending().await
    };
    let finishing = async {
        match bar.during(answer).await? {
            Answer::Done(rows) => Ok(Summary::Written(rows)),
            Answer::Rows(schema, mut batches) => {
                let mut printer = Printer::new(format, &schema);
                while let Some(text) = bar.during(next_text(&mut batches, &mut printer)).await? {
                    write(&text, &is_cancelled).await?;
                }
                write(&printer.finish(), &is_cancelled).await?;
                Ok(Summary::Printed(printer.rows))
            }
        }
    };
    tokio::select! {
        result = finishing => result,
        never = cancelling => never,
    }
}

/// `None` after the last row.
async fn next_text(batches: &mut Batches, printer: &mut Printer) -> Result<Option<String>, Failure> {
    while let Some(batch) = batches.try_next().await? {
        let text = printer.batch(&batch)?;
        if !text.is_empty() {
            return Ok(Some(text));
        }
    }
    Ok(None)
}

/// Writes whole lines, until the statement is cancelled.
async fn write(mut text: &str, is_cancelled: &Cell<bool>) -> Result<(), Failure> {
    while !text.is_empty() {
        if is_cancelled.get() {
            return Err(Error::cancelled("the statement was cancelled").into());
        }
        let past_piece = text.bytes().skip(PIECE_BYTES).position(|byte| byte == b'\n');
        let (piece, rest) = text.split_at(past_piece.map_or(text.len(), |past| PIECE_BYTES + past + 1));
        output::write(piece).await?;
        text = rest;
    }
    Ok(())
}
