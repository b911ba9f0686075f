//! Evaluates a window partition that does not fit in memory.
//!
//! The partition is written to disk, with each row's peer group numbered. From one row to the next, neither end
//! of a frame ever moves back. So every function follows the file with a few [`cursor`]s that only go forward,
//! and holds a batch for each of them, however long the partition and however wide the frame.

mod aggregate;
mod cursor;
mod edge;
mod function;

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::Column;
use futures::TryStreamExt;
use linn_common::Result;

use self::function::Function;
use super::{Runs, Window};
use crate::BatchStream;
use crate::batch::{assemble, cast_exactly};
use crate::disk::{SpillWriter, Spilled};
use crate::expression::Compiled;
use crate::node::{Producer, Scope};

const PEER_GROUP: &str = "peer group";

/// A window partition on its way to disk.
pub(super) struct PartitionWriter {
    file: SpillWriter,
    /// The input's columns, then the peer group.
    schema: SchemaRef,
    peers: Runs,
    group: i64,
    rows: usize,
}

impl PartitionWriter {
    pub fn new(window: &Window, scope: &Scope) -> Self {
        let mut fields = window.input.schema().fields().to_vec();
        fields.push(Field::new(PEER_GROUP, DataType::Int64, true).into());
        let schema = Arc::new(Schema::new(fields));
        let order = window.calls.iter().take(1).flat_map(|call| call.compiled.order_by());
        let peers = Runs::new(order.map(|key| key.expr.clone()).collect());
        Self {
            file: SpillWriter::new(&schema, &scope.task, &window.counters),
            schema,
            peers,
            group: 0,
            rows: 0,
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut starts = self.peers.starts(batch)?.into_iter().peekable();
        let groups = Int64Array::from_iter_values((0..batch.num_rows()).map(|row| {
            self.group += i64::from(starts.next_if_eq(&row).is_some());
            self.group
        }));
        self.rows += batch.num_rows();
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(groups));
        self.file.write(&assemble(&self.schema, columns, batch.num_rows())?)
    }

    /// The partition's rows, with the functions' values.
    pub fn evaluate(self, window: Arc<Window>, scope: Scope) -> Result<BatchStream> {
        let peer_group = Arc::new(Column::new(PEER_GROUP, self.schema.fields().len() - 1));
        let partition = Partition { file: self.file.finish()?, rows: self.rows, peer_group };
        let functions = window.calls.iter().map(|call| Function::new(call, &partition, &scope.task));
        let functions = functions.collect::<Result<_>>()?;
        Ok(Evaluation { rows: partition.file.read(), position: 0, functions, window, scope }.into_stream())
    }
}

struct Partition {
    file: Spilled,
    rows: usize,
    /// Counts from zero, and rises wherever the ORDER BY keys change.
    peer_group: Compiled,
}

struct Evaluation {
    window: Arc<Window>,
    scope: Scope,
    rows: BatchStream,
    position: usize,
    functions: Vec<Function>,
}

impl Producer for Evaluation {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        let Some(batch) = self.rows.try_next().await? else { return Ok(None) };
        let mut columns = batch.columns()[..batch.num_columns() - 1].to_vec();
        for function in &mut self.functions {
            let values = function.evaluate(&batch, self.position, &self.scope.slice).await?;
            let data_type = self.window.offered.field(columns.len()).data_type();
            columns.push(cast_exactly(ScalarValue::iter_to_array(values)?, data_type)?);
        }
        self.position += batch.num_rows();
        assemble(&self.window.offered, columns, batch.num_rows()).map(Some)
    }
}
