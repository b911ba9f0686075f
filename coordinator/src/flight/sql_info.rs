//! What linn tells drivers about itself.
//!
//! JDBC casts each value without converting it, so the types matter: limits are 64-bit, and bitmasks 32-bit.

use std::collections::BTreeMap;

use arrow_flight::error::Result;
use arrow_flight::sql::SqlInfo::*;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{
    SqlInfo, SqlNullOrdering as Nulls, SqlSupportedCaseSensitivity as Case,
    SqlSupportedTransaction as Transactions,
};

const TEXTS: [(SqlInfo, &str); 9] = [
    (FlightSqlServerName, "linn"),
    (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
    (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
    (SqlIdentifierQuoteChar, "\""),
    (SqlSearchStringEscape, "\\"),
    (SqlExtraNameCharacters, ""),
    (SqlSchemaTerm, "namespace"),
    (SqlProcedureTerm, "procedure"),
    (SqlCatalogTerm, "catalog"),
];

const TRUE: [SqlInfo; 14] = [
    FlightSqlServerSql,
    FlightSqlServerCancel,
    SqlDdlSchema,
    SqlDdlTable,
    SqlAllTablesAreSelectable,
    SqlSupportsColumnAliasing,
    SqlNullPlusNullIsNull,
    SqlSupportsTableCorrelationNames,
    SqlSupportsExpressionsInOrderBy,
    SqlSupportsOrderByUnrelated,
    SqlSupportsLikeEscapeClause,
    SqlSupportsNonNullableColumns,
    SqlCatalogAtStart,
    SqlCorrelatedSubqueriesSupported,
];

const FALSE: [SqlInfo; 18] = [
    FlightSqlServerReadOnly,
    FlightSqlServerSubstrait,
    FlightSqlServerBulkIngestion,
    FlightSqlServerIngestTransactionsSupported,
    SqlDdlCatalog,
    SqlSupportsDifferentTableCorrelationNames,
    SqlSupportsIntegrityEnhancementFacility,
    SqlSelectForUpdateSupported,
    SqlStoredProceduresSupported,
    SqlMaxRowSizeIncludesBlobs,
    SqlTransactionsSupported,
    SqlDataDefinitionCausesTransactionCommit,
    SqlDataDefinitionsInTransactionsIgnored,
    SqlBatchUpdatesSupported,
    SqlSavepointsSupported,
    SqlNamedParametersSupported,
    SqlLocatorsUpdateCopy,
    SqlStoredFunctionsUsingCallSyntaxSupported,
];

const ORDINALS_AND_BITMASKS: [(SqlInfo, i32); 21] = [
    (FlightSqlServerTransaction, Transactions::None as i32),
    (FlightSqlServerStatementTimeout, 0),
    (FlightSqlServerTransactionTimeout, 0),
    (SqlIdentifierCase, Case::SqlCaseSensitivityCaseInsensitive as i32),
    (SqlQuotedIdentifierCase, Case::SqlCaseSensitivityUnknown as i32),
    (SqlNullOrdering, Nulls::SqlNullsSortedHigh as i32),
    // On columns outside the select list, in both of the standard's senses.
    (SqlSupportedGroupBy, 0b11),
    // The minimum grammar, and the entry level.
    (SqlSupportedGrammar, 0b1),
    (SqlAnsi92SupportedLevel, 0b1),
    // Limited and full.
    (SqlOuterJoinsSupportLevel, 0b110),
    (SqlSchemasSupportedActions, 0),
    (SqlCatalogsSupportedActions, 0),
    (SqlSupportedPositionedCommands, 0),
    // In comparisons, EXISTS, IN and quantified comparisons.
    (SqlSupportedSubqueries, 0b1111),
    // UNION and UNION ALL.
    (SqlSupportedUnions, 0b11),
    // No transactions.
    (SqlSupportedTransactionsIsolationLevels, 0b1),
    // Forward only, and those are read-only.
    (SqlSupportedResultSetTypes, 0b10),
    (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
    (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10),
    (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
    (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
];

const LISTS: [(SqlInfo, &[&str]); 5] = [
    (
        SqlKeywords,
        &["ANALYZE", "EXPLAIN", "ILIKE", "LIMIT", "NAMESPACE", "PARTITIONED", "SHOW", "TBLPROPERTIES", "USE"],
    ),
    (SqlNumericFunctions, &["abs", "ceil", "exp", "floor", "ln", "log10", "power", "round", "sqrt"]),
    (
        SqlStringFunctions,
        &["concat", "left", "length", "lower", "ltrim", "replace", "right", "rtrim", "upper"],
    ),
    (SqlSystemFunctions, &["ifnull"]),
    (SqlDatetimeFunctions, &["current_date", "date_part", "date_trunc", "now"]),
];

pub fn all() -> Result<SqlInfoData> {
    let mut builder = SqlInfoDataBuilder::new();
    TEXTS.into_iter().for_each(|(name, text)| builder.append(name, text));
    TRUE.into_iter().for_each(|name| builder.append(name, true));
    FALSE.into_iter().for_each(|name| builder.append(name, false));
    ORDINALS_AND_BITMASKS.into_iter().for_each(|(name, value)| builder.append(name, value));
    LISTS.into_iter().for_each(|(name, list)| builder.append(name, list));
    builder.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    // All the limits, where 0 means "none, or unknown", and the isolation level, where it means "no transactions".
    for name in SqlMaxBinaryLiteralLength as u32..=SqlDefaultTransactionIsolation as u32 {
        if name != SqlMaxRowSizeIncludesBlobs as u32 {
            builder.append(name, 0_i64);
        }
    }
    builder.build()
}
