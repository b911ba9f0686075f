//! Views, stored as Iceberg view metadata.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use iceberg::NamespaceIdent;
use iceberg::spec::{ViewFormatVersion, ViewMetadata, ViewMetadataBuilder, ViewRepresentation, ViewVersion};
use linn_common::{Error, Result};
use serde_json::json;
use uuid::Uuid;

use super::{fingerprint, invalid, types};
use crate::catalog::{Catalog, Ident, Versioned};
use crate::{View, ViewDefinition, data};

const DIALECT: &str = "linn";
/// In a version's summary: its columns' own types, of which Iceberg lacks some, such as intervals.
const COLUMN_TYPES: &str = "linn-column-types";

/// The metadata of a new view, or of the next version of `replaced`.
pub(crate) fn view_metadata(
    catalog: &dyn Catalog,
    ident: &Ident,
    definition: &ViewDefinition,
    replaced: Option<&ViewMetadata>,
) -> Result<ViewMetadata> {
    let storable = |field: &Arc<Field>| match types::is_storable(field.data_type()) {
        true => field.as_ref().clone().with_nullable(true),
        false => Field::new(field.name(), DataType::Utf8, true),
    };
    let schema = types::from_arrow(
        &Schema::new(definition.schema.fields().iter().map(storable).collect::<Fields>()),
        0,
    )?;
    let representations =
        serde_json::from_value(json!([{"type": "sql", "sql": definition.sql, "dialect": DIALECT}]));
    let column_types: Vec<_> =
        definition.schema.fields().iter().map(|field| field.data_type().to_string()).collect();
    let summary = [("engine-name", "linn".to_string()), (COLUMN_TYPES, json!(column_types).to_string())];
    let version = ViewVersion::builder()
        .with_schema_id(schema.schema_id())
        .with_timestamp_ms(chrono::Utc::now().timestamp_millis())
        .with_summary(summary.map(|(key, value)| (key.to_string(), value)).into())
        .with_representations(representations.map_err(|error| Error::internal(error.to_string()))?)
        .with_default_catalog(Some(definition.default_catalog.clone()))
        .with_default_namespace(
            NamespaceIdent::from_strs(definition.default_namespace.split('.')).map_err(invalid)?,
        )
        .build();
    let properties = definition.properties.clone().into_iter().collect();
    let builder = match replaced {
        Some(old) => old
            .clone()
            .into_builder()
            .set_current_version(version, schema)
            .and_then(|new| new.set_properties(properties)),
        None => {
            let uuid = Uuid::new_v4();
            ViewMetadataBuilder::new(
                catalog.root().map(|root| ident.folder(root, uuid)).unwrap_or_default(),
                schema,
                version,
                ViewFormatVersion::V1,
                properties,
            )
            .map(|builder| builder.assign_uuid(uuid))
        }
    };
    Ok(builder.and_then(ViewMetadataBuilder::build).map_err(invalid)?.metadata)
}

/// Only text in linn's dialect is run: the same words can mean something else to another engine.
pub(crate) fn describe_view(ident: &Ident, view: &Versioned<ViewMetadata>) -> Result<View> {
    let version = view.metadata.current_version();
    let texts = || version.representations().iter().map(|ViewRepresentation::Sql(text)| text);
    let Some(text) = texts().find(|text| text.dialect == DIALECT) else {
        let dialect = texts().next().map_or("unknown", |text| &text.dialect);
        return Err(Error::unsupported(format!(
            "view `{ident}` is written in the `{dialect}` dialect of SQL"
        )));
    };
    let own_types =
        version.summary().get(COLUMN_TYPES).and_then(|json| serde_json::from_str::<Vec<String>>(json).ok());
    let stored = types::to_arrow(view.metadata.current_schema())?;
    let columns = stored.fields().iter().enumerate().map(|(position, field)| {
        let own = own_types.as_ref().and_then(|types| types.get(position)?.parse().ok());
        Field::new(field.name(), own.unwrap_or_else(|| data::engine_type(field.data_type())), true)
    });
    let definition = ViewDefinition {
        sql: text.sql.clone(),
        schema: Arc::new(Schema::new(columns.collect::<Fields>())),
        default_catalog: version.default_catalog().unwrap_or(&ident.catalog).clone(),
        default_namespace: version.default_namespace().join("."),
        properties: view.metadata.properties().clone().into_iter().collect(),
    };
    Ok(View { name: ident.to_string(), version: fingerprint(&view.location), definition })
}
