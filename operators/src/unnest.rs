//! Turns lists into rows, by DataFusion's unnest.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use linn_common::{Error, Result};
use linn_proto::plan;

use crate::batch::{assemble, map_batches, select_all};
use crate::expression::{Compiled, compile, evaluate_all};
use crate::meter::Counters;
use crate::node::{Node, Operator, Scope, Shape};
use crate::{BatchStream, bridge};

pub(crate) struct Unnest {
    input: Arc<Node>,
    schema: SchemaRef,
    counters: Arc<Counters>,
    /// The input columns that are emitted, then the lists.
    columns: Vec<Compiled>,
    /// The schema of `columns`.
    nested: SchemaRef,
    /// The same, with each list replaced by its element.
    unnested: SchemaRef,
    lists: Vec<ListUnnest>,
    output: Vec<usize>,
    outer: bool,
}

impl Unnest {
    pub fn new(planned: &plan::Unnest, shape: &Shape) -> Result<Self> {
        let input = shape.input(0)?;
        let (mut columns, mut nested) = (Vec::<Compiled>::new(), Vec::new());
        for (position, field) in input.schema().fields().iter().enumerate() {
            if shape.schema.column_with_name(field.name()).is_some() {
                columns.push(Arc::new(Column::new(field.name(), position)));
                nested.push(field.as_ref().clone());
            }
        }
        let (mut unnested, mut lists) = (nested.clone(), Vec::new());
        for list in &planned.lists {
            let compiled = compile(&list.expression, input.schema())?;
            let element = match compiled.data_type(input.schema())? {
                DataType::List(element)
                | DataType::LargeList(element)
                | DataType::ListView(element)
                | DataType::LargeListView(element)
                | DataType::FixedSizeList(element, _) => element.data_type().clone(),
                DataType::Null => DataType::Null,
                other => return Err(Error::invalid(format!("unnest needs a list, not {other}"))),
            };
            lists.push(ListUnnest { index_in_input_schema: columns.len(), depth: 1 });
            columns.push(compiled);
            nested.push(Field::new(&list.name, DataType::new_list(element.clone(), true), true));
            unnested.push(Field::new(&list.name, element, true));
        }
        let (nested, unnested) = (Arc::new(Schema::new(nested)), Arc::new(Schema::new(unnested)));
        let output = shape.positions_in(&unnested)?;
        let (schema, counters) = (shape.schema.clone(), shape.counters.clone());
        Ok(Self { input, schema, counters, columns, nested, unnested, lists, output, outer: planned.outer })
    }
}

impl Operator for Unnest {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let this = self.clone();
        let nested = map_batches(self.input.open(scope)?, move |batch| {
            assemble(&this.nested, evaluate_all(&this.columns, &batch)?, batch.num_rows())
        });
        let empty = if self.outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let unnest = UnnestExec::new(
            bridge::leaf(nested, &self.nested, None)?,
            self.lists.clone(),
            Vec::new(),
            self.unnested.clone(),
            UnnestOptions::new().with_null_handling(empty),
        )?;
        let rows = bridge::run(Arc::new(unnest), scope, &self.counters)?;
        Ok(select_all(rows, self.output.clone(), self.schema.clone()))
    }
}
