//! What all operators have in common: how they are opened, and what they can reach when they are.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, stream};
use linn_common::{Error, Result};

use crate::batch::BATCH_ROWS;
use crate::filter::LocalFilter;
use crate::join::SharedBuild;
use crate::meter::{Counters, Metered, TimeSlice};
use crate::recursive::{self, SharedRows};
use crate::{BatchStream, Host};

/// What a sort sets aside for merging its runs. Every running partition of every query pays it.
const SORT_MERGE_BYTES: usize = 2 << 20;

pub(crate) trait Operator: Send + Sync {
    /// Opens the operator's inputs and returns its rows, by position. It does no work until it is polled.
    /// Batches may be empty: a long computation emits an empty one to let the thread go.
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream>;

    /// Puts into `scope` whatever this operator can reuse from one round of a recursion to the next, and
    /// returns the inputs that it still opens in every round.
    fn keep<'a>(&self, inputs: &'a [Arc<Node>], _scope: &mut Scope) -> Result<&'a [Arc<Node>]> {
        Ok(inputs)
    }
}

/// An operator's state for one partition, written as a loop rather than as a `Stream`.
pub(crate) trait Producer: Send + Sized + 'static {
    fn produce(&mut self) -> impl Future<Output = Result<Option<RecordBatch>>> + Send;

    fn into_stream(self) -> BatchStream {
        stream::try_unfold(Box::new(self), |mut producer| async move {
            Ok(producer.produce().await?.map(|batch| (batch, producer)))
        })
        .boxed()
    }
}

/// A node apart from its operator.
pub(crate) struct Shape {
    pub id: u32,
    pub schema: SchemaRef,
    pub inputs: Vec<Arc<Node>>,
    /// The work tables of enclosing recursions that the node's rows depend on.
    pub work_tables: BTreeSet<u32>,
    pub counters: Arc<Counters>,
}

impl Shape {
    pub fn input(&self, position: usize) -> Result<Arc<Node>> {
        let input = self.inputs.get(position).cloned();
        input.ok_or_else(|| Error::internal(format!("node {} lacks an input", self.id)))
    }

    /// Where each output column is among those that the operator has to offer.
    pub fn positions_in(&self, offered: &Schema) -> Result<Vec<usize>> {
        self.schema.fields().iter().map(|field| position_of(field.name(), offered)).collect()
    }

    /// Whether the rows differ from one round of a recursion to the next.
    pub fn varies(&self) -> bool {
        !self.work_tables.is_empty()
    }
}

pub(crate) fn position_of(name: &str, schema: &Schema) -> Result<usize> {
    let position = schema.fields().iter().position(|field| field.name() == name);
    position.ok_or_else(|| Error::internal(format!("the plan uses a column {name} that its input lacks")))
}

pub(crate) struct Node {
    pub shape: Shape,
    pub operator: Arc<dyn Operator>,
}

impl Node {
    pub fn schema(&self) -> &SchemaRef {
        &self.shape.schema
    }

    /// The node's rows, in non-empty batches of bounded size that have exactly its schema.
    pub fn open(&self, scope: &Scope) -> Result<BatchStream> {
        if let Some(rows) = scope.kept_rows.get(&self.shape.id) {
            return Ok(recursive::replay(rows.clone()));
        }
        let rows = self.operator.clone().open(scope)?;
        Ok(Metered::new(rows, &self.shape, scope.slice.clone()).boxed())
    }
}

/// What the partitions of a task share.
pub(crate) struct Task {
    pub host: Arc<dyn Host>,
    pub context: Arc<TaskContext>,
    /// Over all executors.
    pub partitions: usize,
}

impl Task {
    pub fn new(host: Arc<dyn Host>, partitions: usize) -> Self {
        let config = SessionConfig::new()
            .with_batch_size(BATCH_ROWS)
            .with_target_partitions(1)
            .with_sort_spill_reservation_bytes(SORT_MERGE_BYTES);
        let context = TaskContext::new(
            None,
            String::new(),
            config,
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            host.context().runtime_env(),
        );
        Self { host, context: Arc::new(context), partitions: partitions.max(1) }
    }

    /// An empty reservation. `user` names the operator in the error when memory runs out.
    pub fn reserve(&self, user: &str) -> MemoryReservation {
        MemoryConsumer::new(user).register(self.context.memory_pool())
    }

    /// Like [`Self::reserve`], for an operator that goes to disk when it is refused.
    pub fn reserve_spillable(&self, user: &str) -> MemoryReservation {
        MemoryConsumer::new(user).with_can_spill(true).register(self.context.memory_pool())
    }
}

/// Where an operator is opened. Joins and recursions add to it for the operators below them.
#[derive(Clone)]
pub(crate) struct Scope {
    pub task: Arc<Task>,
    /// `None` on the build side of a broadcast join, which belongs to the whole task.
    pub partition: Option<usize>,
    pub slice: Arc<TimeSlice>,
    /// By filter id.
    pub local_filters: HashMap<u32, LocalFilter>,
    /// By recursion id.
    pub work_tables: HashMap<u32, SharedRows>,
    /// By node id: the rows of nodes that a recursion runs only once.
    pub kept_rows: HashMap<u32, SharedRows>,
    /// By node id: the hash tables that a recursion builds only once.
    pub kept_builds: HashMap<u32, SharedBuild>,
}

impl Scope {
    pub fn new(task: &Arc<Task>, partition: Option<usize>) -> Self {
        Self {
            task: task.clone(),
            partition,
            slice: Arc::default(),
            local_filters: HashMap::new(),
            work_tables: HashMap::new(),
            kept_rows: HashMap::new(),
            kept_builds: HashMap::new(),
        }
    }

    pub fn partition(&self) -> Result<usize> {
        self.partition.ok_or_else(|| Error::internal("a broadcast join's build side is not a broadcast"))
    }
}
