//! The ends of plans that return no rows: the table writer, and the collector of statistics.
//!
//! Each partition of a stage has its own sink, and the coordinator gets one report from each.

mod file;
mod metrics;
mod options;
mod paths;
mod profile;
mod sample;
mod schema;
mod spec;
mod summary;
mod table;
mod values;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use linn_common::{Error, Result};

pub use self::options::check_properties;
pub use self::paths::remove_written_files;
use self::profile::Profile;
use self::sample::Sample;
pub use self::spec::{ColumnMetrics, ColumnReport, SinkReport, SinkSpec, TableSinkSpec, WrittenFile};
pub use self::summary::{ColumnSummary, summarize, union_sketches};
use self::table::TableWriter;

/// Takes the rows of one partition of a task. Dropped unfinished, it removes the files that it wrote.
pub struct Sink {
    schema: SchemaRef,
    rows: u64,
    profiles: Vec<Profile>,
    target: Target,
}

enum Target {
    Table(Box<TableWriter>),
    Sample(Sample),
}

impl Sink {
    /// `partition` is unique in the stage; it seeds the sample.
    pub fn new(spec: Arc<SinkSpec>, partition: usize, memory: MemoryReservation) -> Result<Self> {
        let (schema, target) = match spec.as_ref() {
            SinkSpec::Table(table) => {
                (&table.schema, Target::Table(Box::new(TableWriter::new(table, memory)?)))
            }
            SinkSpec::Statistics { schema } => {
                (schema, Target::Sample(Sample::new(partition as u64, memory)))
            }
        };
        let profiles =
            schema.fields().iter().map(|field| Profile::new(field.data_type())).collect::<Result<_>>()?;
        Ok(Self { schema: Arc::clone(schema), rows: 0, profiles, target })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_columns() != self.profiles.len() {
            return Err(Error::internal("a sink's input does not have the table's columns"));
        }
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = match &self.target {
            Target::Table(_) => schema::conform(batch, &self.schema)?,
            Target::Sample(_) => batch.clone(),
        };
        self.rows += batch.num_rows() as u64;
        self.profiles
            .iter_mut()
            .zip(batch.columns())
            .try_for_each(|(profile, values)| profile.add(values))?;
        match &mut self.target {
            Target::Table(writer) => writer.write(batch),
            Target::Sample(sample) => sample.add(&batch),
        }
    }

    pub fn finish(self) -> Result<SinkReport> {
        let mut columns: Vec<ColumnReport> = self.profiles.into_iter().map(Profile::report).collect();
        let files = match self.target {
            Target::Table(writer) => writer.finish()?,
            Target::Sample(sample) => {
                columns.iter_mut().zip(sample.finish()?).for_each(|(column, sample)| column.sample = sample);
                Vec::new()
            }
        };
        Ok(SinkReport { rows: self.rows, files, columns })
    }
}
