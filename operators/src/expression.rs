//! Compiles and evaluates the expressions of a plan.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::float_semantics::has_float_leaf;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionImplementation, Volatility, create_udf};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use linn_common::Result;
use linn_functions::{physical, wire};
use linn_proto::plan;

use crate::batch::cast_exactly;
use crate::keys::canonical_floats;

pub(crate) type Compiled = Arc<dyn PhysicalExpr>;

pub(crate) fn compile(encoded: &[u8], schema: &Schema) -> Result<Compiled> {
    physical(&wire::decode_expr(encoded)?, schema)
}

/// Compiles an expression that rows are grouped, sorted or merged by.
///
/// Arrow compares the bits of floats. In SQL `-0.0` equals `0.0` and all NaNs are one value above every
/// number, although the NaN of `0.0 / 0.0` has its sign bit set.
pub(crate) fn compile_key(key: &Expr, schema: &Schema) -> Result<Compiled> {
    // One instance, because DataFusion tells such functions apart by address when it matches orderings.
    static CANONICAL: LazyLock<ScalarFunctionImplementation> = LazyLock::new(|| {
        Arc::new(|arguments| {
            let arrays = ColumnarValue::values_to_arrays(arguments)?;
            Ok(ColumnarValue::Array(canonical_floats(&arrays[0])?))
        })
    });
    let compiled = physical(key, schema)?;
    let data_type = compiled.data_type(schema)?;
    if !has_float_leaf(&data_type) || matches!(key, Expr::Literal(..)) {
        return Ok(compiled);
    }
    let function =
        create_udf("canonical", vec![data_type.clone()], data_type, Volatility::Immutable, CANONICAL.clone());
    physical(&function.call(vec![key.clone()]), schema)
}

/// `None` if there are no keys.
pub(crate) fn compile_order(keys: &[plan::SortKey], schema: &Schema) -> Result<Option<LexOrdering>> {
    let keys = keys.iter().map(|key| {
        let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
        Ok(PhysicalSortExpr::new(compile_key(&wire::decode_expr(&key.expression)?, schema)?, options))
    });
    Ok(LexOrdering::new(keys.collect::<Result<Vec<_>>>()?))
}

pub(crate) fn evaluate(expression: &Compiled, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(expression.evaluate(batch)?.into_array(batch.num_rows())?)
}

pub(crate) fn evaluate_all(expressions: &[Compiled], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    expressions.iter().map(|expression| evaluate(expression, batch)).collect()
}

/// The rows for which `condition` is true. The answer has no NULLs.
pub(crate) fn test(condition: &Compiled, batch: &RecordBatch) -> Result<BooleanArray> {
    let answer = cast_exactly(evaluate(condition, batch)?, &DataType::Boolean)?;
    let answer = answer.as_boolean();
    Ok(match answer.nulls() {
        Some(nulls) => BooleanArray::new(answer.values() & nulls.inner(), None),
        None => answer.clone(),
    })
}

pub(crate) fn unaliased(mut expression: &Expr) -> &Expr {
    while let Expr::Alias(alias) = expression {
        expression = &alias.expr;
    }
    expression
}
