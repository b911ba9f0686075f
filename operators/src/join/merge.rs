//! Joins two sorted inputs, by DataFusion's sort-merge join.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use linn_common::{Error, Result};
use linn_functions::{physical, wire};
use linn_proto::plan::{self, JoinKind, RuntimeFilterSource};

use crate::batch::select_all;
use crate::expression::{Compiled, compile_key};
use crate::filter::Publisher;
use crate::meter::Counters;
use crate::node::{Node, Operator, Scope, Shape, position_of};
use crate::{BatchStream, bridge};

pub(crate) struct MergeJoin {
    probe: Arc<Node>,
    build: Arc<Node>,
    schema: SchemaRef,
    counters: Arc<Counters>,
    kind: JoinType,
    keys: Vec<(Compiled, Compiled)>,
    nulls: NullEquality,
    order: SortOptions,
    residual: Option<JoinFilter>,
    filters: Vec<RuntimeFilterSource>,
}

impl MergeJoin {
    pub fn new(planned: &plan::Join, shape: &Shape) -> Result<Self> {
        let (probe, build) = (shape.input(0)?, shape.input(1)?);
        let kind = match planned.kind() {
            JoinKind::Inner => JoinType::Inner,
            JoinKind::ProbeOuter => JoinType::Left,
            JoinKind::Full => JoinType::Full,
            JoinKind::ProbeSemi => JoinType::LeftSemi,
            JoinKind::ProbeAnti => JoinType::LeftAnti,
            other => return Err(Error::internal(format!("a merge join cannot be {}", other.as_str_name()))),
        };
        let nulls_equal = planned.keys.iter().any(|key| key.nulls_equal);
        let mut conditions: Vec<Expr> = Vec::new();
        let mut keys = Vec::new();
        for key in &planned.keys {
            let (left, right) = (wire::decode_expr(&key.probe)?, wire::decode_expr(&key.build)?);
            keys.push((compile_key(&left, probe.schema())?, compile_key(&right, build.schema())?));
            // DataFusion has one rule for the NULLs of all keys.
            if nulls_equal && !key.nulls_equal {
                conditions.push(left.is_not_null());
            }
        }
        conditions.extend(planned.condition.as_deref().map(wire::decode_expr).transpose()?);
        let condition = conditions.into_iter().reduce(Expr::and);
        Ok(Self {
            residual: condition
                .map(|condition| residual(&condition, probe.schema(), build.schema()))
                .transpose()?,
            probe,
            build,
            schema: shape.schema.clone(),
            counters: shape.counters.clone(),
            kind,
            keys,
            nulls: if nulls_equal { NullEquality::NullEqualsNull } else { NullEquality::NullEqualsNothing },
            order: SortOptions { descending: false, nulls_first: planned.nulls_first },
            filters: planned.runtime_filters.clone(),
        })
    }
}

fn residual(condition: &Expr, probe: &Schema, build: &Schema) -> Result<JoinFilter> {
    let used = condition.column_refs();
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (side, schema) in [(JoinSide::Left, probe), (JoinSide::Right, build)] {
        for (index, field) in schema.fields().iter().enumerate() {
            // At least one from each side, so that a constant condition has rows to be evaluated over.
            if index == 0 || used.iter().any(|column| column.name == *field.name()) {
                fields.push(field.clone());
                columns.push(ColumnIndex { index, side });
            }
        }
    }
    let schema = Arc::new(Schema::new(fields));
    Ok(JoinFilter::new(physical(condition, &schema)?, columns, schema))
}

impl Operator for MergeJoin {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        // Both sides are read together, so the keys are never known in time to filter by.
        drop(Publisher::new(&self.filters, scope));
        let join = SortMergeJoinExec::try_new(
            bridge::leaf(self.probe.open(scope)?, self.probe.schema(), None)?,
            bridge::leaf(self.build.open(scope)?, self.build.schema(), None)?,
            self.keys.clone(),
            self.residual.clone(),
            self.kind,
            vec![self.order; self.keys.len()],
            self.nulls,
        )?;
        let offered = join.schema();
        let output = self.schema.fields().iter().map(|field| position_of(field.name(), &offered));
        let output = output.collect::<Result<_>>()?;
        Ok(select_all(bridge::run(Arc::new(join), scope, &self.counters)?, output, self.schema.clone()))
    }
}
