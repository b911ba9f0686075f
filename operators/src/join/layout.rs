//! What a hash join stores, compares and emits, worked out once from its plan.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::float_semantics::has_float_leaf;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use linn_common::{Error, Result};
use linn_functions::{physical, wire};
use linn_proto::plan::{self, JoinKind};

use crate::batch::cast_exactly;
use crate::expression::{Compiled, compile, evaluate};
use crate::keys::KeyColumn;
use crate::meter::Counters;
use crate::node::{Shape, position_of};

/// What a join emits for the rows of one side, apart from pairs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alone {
    Nothing,
    Matched,
    Unmatched,
    /// Every row, with a mark.
    All,
}

#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub pairs: bool,
    pub probe: Alone,
    pub build: Alone,
}

impl Kind {
    fn of(kind: JoinKind) -> Self {
        use Alone::*;
        let (pairs, probe, build) = match kind {
            JoinKind::Inner => (true, Nothing, Nothing),
            JoinKind::ProbeOuter => (true, Unmatched, Nothing),
            JoinKind::BuildOuter => (true, Nothing, Unmatched),
            JoinKind::Full => (true, Unmatched, Unmatched),
            JoinKind::ProbeSemi => (false, Matched, Nothing),
            JoinKind::BuildSemi => (false, Nothing, Matched),
            JoinKind::ProbeAnti => (false, Unmatched, Nothing),
            JoinKind::BuildAnti => (false, Nothing, Unmatched),
            JoinKind::ProbeMark => (false, All, Nothing),
            JoinKind::BuildMark => (false, Nothing, All),
        };
        Self { pairs, probe, build }
    }

    pub fn emits_unmatched_probe_rows(self) -> bool {
        matches!(self.probe, Alone::Unmatched | Alone::All)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// A position in the probe input.
    Probe(usize),
    /// A position in [`Layout::stored`].
    Build(usize),
    Mark,
}

pub(super) struct Key {
    pub probe: Compiled,
    /// A position in [`Layout::stored`].
    pub build: usize,
    /// Both sides are cast to it, in case they write the same SQL type in different ways.
    pub data_type: DataType,
    pub nulls_equal: bool,
}

/// The condition besides equal keys, over only the columns that it uses.
pub(super) struct Residual {
    pub condition: Compiled,
    pub schema: SchemaRef,
    pub origins: Vec<Origin>,
}

pub(super) struct Layout {
    pub kind: Kind,
    pub keys: Vec<Key>,
    pub residual: Option<Residual>,
    pub schema: SchemaRef,
    pub output: Vec<Origin>,
    pub probe_schema: SchemaRef,
    /// What is kept of each build row. Those after the first `payload` serve only as keys.
    pub stored: Vec<Compiled>,
    pub stored_schema: SchemaRef,
    pub payload: usize,
    pub filters: Vec<plan::RuntimeFilterSource>,
    /// Whether scans can rely on the build side's keys.
    pub filters_hold: bool,
    pub counters: Arc<Counters>,
}

impl Layout {
    pub fn new(planned: &plan::Join, shape: &Shape, probe: &SchemaRef, build: &Schema) -> Result<Self> {
        let kind = Kind::of(planned.kind());
        let compile_key =
            |key: &plan::JoinKey| Ok((compile(&key.probe, probe)?, compile(&key.build, build)?));
        let keys = planned.keys.iter().map(compile_key).collect::<Result<Vec<_>>>()?;
        let mut sides = Sides { probe, build, stored: Vec::new(), fields: Vec::new() };

        let has_mark = kind.probe == Alone::All || kind.build == Alone::All;
        let output = shape.schema.fields().iter().map(|field| {
            if has_mark && *field.name() == planned.mark {
                return Ok(Origin::Mark);
            }
            match sides.equal_probe_column(field.name(), &keys) {
                Some(position) if planned.kind() == JoinKind::Inner => Ok(Origin::Probe(position)),
                _ => sides.origin(field.name()),
            }
        });
        let output = output.collect::<Result<_>>()?;
        let condition = planned.condition.as_deref().map(wire::decode_expr).transpose()?;
        let residual = condition.map(|condition| sides.residual(&condition)).transpose()?;
        let payload = sides.stored.len();

        let keys = keys.into_iter().zip(&planned.keys).map(|((probe, key), planned)| {
            let data_type = key.data_type(build)?;
            Ok(Key { probe, build: sides.store(key)?, data_type, nulls_equal: planned.nulls_equal })
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        if planned.runtime_filters.iter().any(|source| source.key as usize >= keys.len()) {
            return Err(Error::internal("a runtime filter names a key that its join lacks"));
        }
        let (schema, filters) = (shape.schema.clone(), planned.runtime_filters.clone());
        Ok(Self {
            kind,
            keys,
            residual,
            schema,
            output,
            probe_schema: probe.clone(),
            stored: sides.stored,
            stored_schema: Arc::new(Schema::new(sides.fields)),
            counters: shape.counters.clone(),
            payload,
            filters,
            filters_hold: true,
        })
    }

    pub fn probe_keys(&self, batch: &RecordBatch) -> Result<Vec<KeyColumn>> {
        let mut keys = Vec::with_capacity(self.keys.len());
        for key in &self.keys {
            KeyColumn::append(
                &mut keys,
                &cast_exactly(evaluate(&key.probe, batch)?, &key.data_type)?,
                key.nulls_equal,
            )?;
        }
        Ok(keys)
    }
}

struct Sides<'a> {
    probe: &'a Schema,
    build: &'a Schema,
    stored: Vec<Compiled>,
    fields: Vec<Field>,
}

impl Sides<'_> {
    fn store(&mut self, expression: Compiled) -> Result<usize> {
        if let Some(position) = self.stored.iter().position(|stored| stored.eq(&expression)) {
            return Ok(position);
        }
        self.fields.push(Field::new(self.stored.len().to_string(), expression.data_type(self.build)?, true));
        self.stored.push(expression);
        Ok(self.stored.len() - 1)
    }

    fn origin(&mut self, name: &str) -> Result<Origin> {
        if let Some((position, _)) = self.probe.column_with_name(name) {
            return Ok(Origin::Probe(position));
        }
        self.store(Arc::new(Column::new(name, position_of(name, self.build)?))).map(Origin::Build)
    }

    /// A probe column that in every pair has the same value as the build column `name`, and is cheaper to read.
    fn equal_probe_column(&self, name: &str, keys: &[(Compiled, Compiled)]) -> Option<usize> {
        keys.iter().find_map(|(probe, build)| {
            let (probe, build) = (probe.downcast_ref::<Column>()?, build.downcast_ref::<Column>()?);
            // Equal floats can differ in the sign of zero.
            let is_exact = !has_float_leaf(self.probe.field(probe.index()).data_type());
            (build.name() == name && is_exact).then_some(probe.index())
        })
    }

    fn residual(&mut self, condition: &Expr) -> Result<Residual> {
        let used = condition.column_refs();
        let fields = self.probe.fields().iter().chain(self.build.fields());
        let fields = fields.filter(|field| used.iter().any(|column| column.name == *field.name()));
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()));
        let origins = schema.fields().iter().map(|field| self.origin(field.name())).collect::<Result<_>>()?;
        Ok(Residual { condition: physical(condition, &schema)?, schema, origins })
    }
}
