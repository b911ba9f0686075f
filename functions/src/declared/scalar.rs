//! Scalar functions that are NULL where an argument is, and that never copy a constant for each row.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result as Engine, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use linn_common::Result;

use super::Parameters;

type Run = fn(&Rows) -> Result<ArrayRef>;

pub(crate) fn scalar(parameters: Parameters, returns: DataType, run: Run) -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(Declared { parameters, returns, run }))
}

/// The arguments for a batch of rows, by their position in the call.
pub(crate) struct Rows {
    /// A constant has one row.
    arguments: Vec<ArrayRef>,
    count: usize,
}

impl Rows {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether the call gives an optional argument.
    pub fn has(&self, argument: usize) -> bool {
        argument < self.arguments.len()
    }

    pub fn has_no_null(&self, row: usize) -> bool {
        self.arguments.iter().all(|values| values.is_valid(row.min(values.len() - 1)))
    }

    /// `value` for each row that has no NULL argument.
    pub fn map<T>(
        &self,
        mut value: impl FnMut(usize) -> Result<Option<T>>,
    ) -> impl Iterator<Item = Result<Option<T>>> {
        (0..self.count).map(move |row| if self.has_no_null(row) { value(row) } else { Ok(None) })
    }

    /// The same, as a column of the type `A`.
    pub fn column<A: Array + FromIterator<Option<T>> + 'static, T>(
        &self,
        value: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<ArrayRef> {
        let values = self.map(value).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(A::from_iter(values)))
    }

    fn at(&self, argument: usize, row: usize) -> (&ArrayRef, usize) {
        let values = &self.arguments[argument];
        (values, row.min(values.len() - 1))
    }

    pub fn number(&self, argument: usize, row: usize) -> f64 {
        let (values, row) = self.at(argument, row);
        values.as_primitive::<Float64Type>().value(row)
    }

    pub fn integer(&self, argument: usize, row: usize) -> i64 {
        let (values, row) = self.at(argument, row);
        values.as_primitive::<Int64Type>().value(row)
    }

    pub fn list(&self, argument: usize, row: usize) -> ArrayRef {
        let (values, row) = self.at(argument, row);
        values.as_list::<i32>().value(row)
    }

    pub fn text(&self, argument: usize, row: usize) -> &str {
        let (values, row) = self.at(argument, row);
        values.as_string_view().value(row)
    }

    pub fn bytes(&self, argument: usize, row: usize) -> &[u8] {
        let (values, row) = self.at(argument, row);
        values.as_binary_view().value(row)
    }
}

#[derive(Debug)]
struct Declared {
    parameters: Parameters,
    returns: DataType,
    run: Run,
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

impl ScalarUDFImpl for Declared {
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

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Engine<ColumnarValue> {
        let is_constant = args.number_rows > 0
            && args.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let arguments =
            args.args.into_iter().map(|argument| argument.into_array(1)).collect::<Engine<_>>()?;
        let rows = Rows { arguments, count: if is_constant { 1 } else { args.number_rows } };
        let values = (self.run)(&rows).map_err(|error| error.context(self.name()))?;
        Ok(if is_constant { ScalarValue::try_from_array(&values, 0)?.into() } else { values.into() })
    }
}
