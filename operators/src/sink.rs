//! Hands a partition's rows to the query's sink, and emits the sink's report.

use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::Result;
use linn_lake::data;

use crate::BatchStream;
use crate::batch::assemble;
use crate::node::{Node, Operator, Scope, Shape};

pub(crate) struct Sink {
    input: Arc<Node>,
    schema: SchemaRef,
}

impl Sink {
    pub fn new(shape: &Shape) -> Result<Self> {
        Ok(Self { input: shape.input(0)?, schema: shape.schema.clone() })
    }
}

impl Operator for Sink {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let mut rows = self.input.open(scope)?;
        let (task, partition) = (scope.task.clone(), scope.partition()?);
        let write = async move {
            let mut sink = data::Sink::new(task.host.sink()?, partition, task.reserve("table writer"))?;
            while let Some(batch) = rows.try_next().await? {
                sink.write(&batch).await?;
            }
            let report = sink.finish().await?.to_bytes()?;
            assemble(&self.schema, vec![Arc::new(BinaryArray::from_iter_values([report]))], 1)
        };
        Ok(stream::once(write).boxed())
    }
}
