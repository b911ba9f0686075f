//! Runs an [`Aggregation`] over many groups, over one, and over a window's frames.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result as Engine, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, DistinctHandling, Documentation, EmitTo, GroupsAccumulator,
    ReversedUDAF, Signature,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use linn_common::{Error, Result};

use super::{Parameters, Reader, State, Writer, binary_array};

/// The work of one call of an aggregate function. Its result must not depend on the order of the rows.
pub(crate) trait Aggregation: Send + Sync + 'static {
    type State: State;

    /// What adds a row of `arguments` to a state. It is given no row in which an argument is NULL.
    fn adder(&self, arguments: &[ArrayRef]) -> impl FnMut(&mut Self::State, usize) -> Result<()>;

    /// A value for each state. A window adds more rows to the states afterwards.
    fn finish(&self, states: &mut [Self::State]) -> Result<ArrayRef>;
}

/// The arguments of a call, of which some must be the same for all rows.
pub(crate) struct Constants<'a> {
    parameters: &'a Parameters,
    arguments: &'a [Arc<dyn PhysicalExpr>],
}

impl Constants<'_> {
    /// The argument for the parameter `name`, or `None` if the call leaves it out.
    pub fn get<T: TryFrom<ScalarValue>>(&self, name: &str) -> Result<Option<T>> {
        let mut arguments = self.parameters.list.iter().zip(self.arguments);
        let Some((_, argument)) = arguments.find(|((known, _), _)| *known == name) else { return Ok(None) };
        let refusal = || Error::invalid(format!("`{name}` must be a constant, and not NULL"));
        if !collect_columns(argument).is_empty() || is_volatile(argument) {
            return Err(refusal());
        }
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
        let value = ScalarValue::try_from_array(&argument.evaluate(&row)?.into_array(1)?, 0)?;
        T::try_from(value).map(Some).map_err(|_| refusal())
    }
}

type Start = fn(&Constants) -> Result<Box<dyn Table>>;

/// An aggregate function. `start` reads the constants of a call, and ends in [`grouped`].
pub(crate) fn aggregate(parameters: Parameters, returns: DataType, start: Start) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Declared { parameters, returns, start }))
}

pub(crate) fn grouped<A: Aggregation>(call: &Constants, aggregation: A) -> Result<Box<dyn Table>> {
    Ok(Box::new(Groups { name: call.parameters.name, aggregation, states: Vec::new(), heap_size: 0 }))
}

#[derive(Debug)]
struct Declared {
    parameters: Parameters,
    returns: DataType,
    start: Start,
}

impl Declared {
    fn table(&self, args: &AccumulatorArgs) -> Result<Box<dyn Table>> {
        if args.is_distinct {
            return Err(Error::unsupported(format!("`{}` cannot have DISTINCT here", self.name())));
        }
        let call = Constants { parameters: &self.parameters, arguments: args.exprs };
        (self.start)(&call).map_err(|error| error.context(self.name()))
    }
}

impl PartialEq for Declared {
    fn eq(&self, other: &Self) -> bool {
        self.parameters == other.parameters
    }
}

impl Eq for Declared {}

impl Hash for Declared {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.parameters.hash(hasher);
    }
}

impl AggregateUDFImpl for Declared {
    fn name(&self) -> &str {
        self.parameters.name
    }

    fn signature(&self) -> &Signature {
        &self.parameters.signature
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&self.parameters.manual)
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Engine<Vec<DataType>> {
        self.parameters.coerce(arguments)
    }

    fn return_type(&self, _: &[DataType]) -> Engine<DataType> {
        Ok(self.returns.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Engine<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "state"), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Engine<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup(self.table(&args)?)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Engine<Box<dyn GroupsAccumulator>> {
        Ok(self.table(&args)?)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn distinct_handling(&self) -> DistinctHandling {
        DistinctHandling::Unsupported
    }
}

/// The states of all groups, whatever the function.
pub(crate) trait Table: GroupsAccumulator + Sync {
    /// The value of the only group, whose state stays.
    fn only_value(&mut self) -> Result<ArrayRef>;

    fn only_state(&mut self) -> Result<ArrayRef>;
}

struct Groups<A: Aggregation> {
    name: &'static str,
    aggregation: A,
    states: Vec<A::State>,
    /// The sum over `states`.
    heap_size: usize,
}

impl<A: Aggregation> Groups<A> {
    /// Calls `change` for each of the rows, or of those that are `counted`, with the state of its group.
    fn change(
        (states, heap_size): (&mut Vec<A::State>, &mut usize),
        (group_of, groups): (&[usize], usize),
        counted: Option<NullBuffer>,
        mut change: impl FnMut(&mut A::State, usize) -> Result<()>,
    ) -> Result<()> {
        states.resize_with(groups, Default::default);
        let (states, mut total) = (states.as_mut_slice(), *heap_size);
        let mut visit = |row: usize| {
            let state = &mut states[group_of[row]];
            total -= state.heap_size();
            let changed = change(state, row);
            total += state.heap_size();
            changed
        };
        let outcome = match counted.filter(|counted| counted.null_count() > 0) {
            Some(counted) => counted.valid_indices().try_for_each(&mut visit),
            None => (0..group_of.len()).try_for_each(&mut visit),
        };
        *heap_size = total;
        outcome
    }

    fn take(&mut self, emit: EmitTo) -> Vec<A::State> {
        let taken = emit.take_needed(&mut self.states);
        self.heap_size -= taken.iter().map(State::heap_size).sum::<usize>();
        taken
    }

    fn with_only_group(
        &mut self,
        work: impl FnOnce(&A, &mut [A::State]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        self.states.resize_with(1, Default::default);
        let outcome = work(&self.aggregation, &mut self.states);
        self.heap_size = self.states[0].heap_size();
        outcome.map_err(|error| error.context(self.name))
    }
}

fn written(state: &mut impl State) -> Result<Option<Vec<u8>>> {
    let mut out = Writer::default();
    state.write(&mut out)?;
    Ok(Some(out.0))
}

/// The rows that pass the filter and have no NULL argument; `None` for all.
fn counted(arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passing =
        filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
    arguments.iter().fold(passing, |counted, argument| NullBuffer::union(counted.as_ref(), argument.nulls()))
}

impl<A: Aggregation> GroupsAccumulator for Groups<A> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        group_of: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Engine<()> {
        let (table, add) = ((&mut self.states, &mut self.heap_size), self.aggregation.adder(arguments));
        let added = Self::change(table, (group_of, groups), counted(arguments, filter), add);
        Ok(added.map_err(|error| error.context(self.name))?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], group_of: &[usize], groups: usize) -> Engine<()> {
        let (table, others) = ((&mut self.states, &mut self.heap_size), states[0].as_binary::<i64>());
        let merge = |state: &mut A::State, row| state.merge(&mut Reader(others.value(row)));
        let merged = Self::change(table, (group_of, groups), others.nulls().cloned(), merge);
        Ok(merged.map_err(|error| error.context(self.name))?)
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Engine<Vec<ArrayRef>> {
        let (counted, mut add) = (counted(arguments, filter), self.aggregation.adder(arguments));
        let states = (0..arguments[0].len()).map(|row| {
            if counted.as_ref().is_some_and(|counted| counted.is_null(row)) {
                return Ok(None);
            }
            let mut state = A::State::default();
            add(&mut state, row)?;
            written(&mut state)
        });
        Ok(vec![binary_array::<i64>(states).map_err(|error| error.context(self.name))?])
    }

    fn state(&mut self, emit: EmitTo) -> Engine<Vec<ArrayRef>> {
        Ok(vec![binary_array::<i64>(self.take(emit).into_iter().map(|mut state| written(&mut state)))?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Engine<ArrayRef> {
        let mut states = self.take(emit);
        Ok(self.aggregation.finish(&mut states).map_err(|error| error.context(self.name))?)
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<A::State>() + self.heap_size
    }
}

impl<A: Aggregation> Table for Groups<A> {
    fn only_value(&mut self) -> Result<ArrayRef> {
        self.with_only_group(A::finish)
    }

    fn only_state(&mut self) -> Result<ArrayRef> {
        self.with_only_group(|_, states| binary_array::<i64>(states.iter_mut().map(written)))
    }
}

struct OneGroup(Box<dyn Table>);

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneGroup")
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Engine<()> {
        self.0.update_batch(arguments, &vec![0; arguments[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Engine<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Engine<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.0.only_state()?, 0)?])
    }

    fn evaluate(&mut self) -> Engine<ScalarValue> {
        ScalarValue::try_from_array(&self.0.only_value()?, 0)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
