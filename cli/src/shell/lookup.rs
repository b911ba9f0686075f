//! The statements that the shell runs for itself. They have the user's rights, and a failure only means no names.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;

use crate::connection::{Answer, Connection};

/// The keyboard is dead meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);

/// Each value as text that cannot steer the terminal.
pub async fn rows(connection: &Connection, sql: &str) -> Vec<Vec<String>> {
    let fetch = async {
        // The comment tells these from the user's own in `system.queries`.
        let started = connection.start(&format!("/* shell */ {sql}")).await.ok()?;
        let Answer::Rows(_, batches) = started.answer.await.ok()? else { return None };
        batches.try_collect::<Vec<RecordBatch>>().await.ok()
    };
    let mut rows = Vec::new();
    for batch in tokio::time::timeout(PATIENCE, fetch).await.ok().flatten().unwrap_or_default() {
        for row in 0..batch.num_rows() {
            let values =
                batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap_or_default());
            rows.push(values.map(|value| value.replace(char::is_control, "\u{fffd}")).collect());
        }
    }
    rows
}
