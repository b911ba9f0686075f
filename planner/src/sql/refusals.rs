//! The SQL that linn recognises and does not run. Each is refused by its name rather than as a syntax error.

use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};
use linn_common::Error;

use super::parser::is_word;

#[derive(Clone, Copy)]
pub(super) struct Phrases {
    /// What the message puts before the phrase.
    pub after: &'static str,
    pub phrases: &'static [&'static str],
}

macro_rules! phrases {
    ($($name:ident after $after:literal: $($phrase:literal)*;)*) => {
        $(pub(super) const $name: Phrases = Phrases { after: $after, phrases: &[$($phrase),*] };)*
    };
}

phrases! {
    STATEMENTS after "": "MERGE" "UPDATE" "DELETE" "UPSERT" "TRUNCATE" "INSERT OVERWRITE" "INSERT OR REPLACE"
        "INSERT OR IGNORE" "REPLACE" "COPY" "CALL" "BEGIN" "START TRANSACTION" "COMMIT" "ROLLBACK" "SAVEPOINT"
        "PREPARE" "EXECUTE" "DEALLOCATE" "GRANT" "REVOKE" "COMMENT ON" "RESTORE" "VACUUM" "OPTIMIZE" "REFRESH"
        "CACHE" "UNCACHE" "MSCK" "KILL" "CANCEL" "ALTER VIEW" "ALTER NAMESPACE" "ALTER SCHEMA" "ALTER DATABASE"
        "SET TRANSACTION" "SET LOCAL" "SHOW PARTITIONS" "SHOW FUNCTIONS" "SHOW CATALOGS";
    EXPLAIN_OPTIONS after "EXPLAIN ": "VERBOSE" "EXTENDED" "FORMATTED" "FORMAT" "COST" "CODEGEN";
    CREATE after "CREATE ": "OR REPLACE TABLE" "OR REPLACE TEMPORARY" "OR REPLACE TEMP" "TEMPORARY TABLE"
        "TEMPORARY VIEW" "TEMP TABLE" "TEMP VIEW" "GLOBAL TEMPORARY" "EXTERNAL TABLE" "MATERIALIZED VIEW" "INDEX"
        "UNIQUE INDEX" "FUNCTION" "CATALOG" "SEQUENCE" "USER" "ROLE";
    DROP after "DROP ": "TEMPORARY" "MATERIALIZED VIEW" "INDEX" "FUNCTION" "CATALOG" "SEQUENCE" "USER" "ROLE";
    TABLE_CONSTRAINTS after "": "PRIMARY KEY" "FOREIGN KEY" "CONSTRAINT";
    COLUMN_OPTIONS after "": "PRIMARY KEY" "UNIQUE" "DEFAULT" "CHECK" "REFERENCES" "CONSTRAINT" "GENERATED" "COLLATE";
    TABLE_OPTIONS after "CREATE TABLE ... ": "LOCATION" "STORED AS" "CLUSTERED BY" "CLUSTER BY" "OPTIONS" "ROW FORMAT"
        "LIKE";
    NAMESPACE_OPTIONS after "CREATE NAMESPACE ... ": "LOCATION";
    BEFORE_ROWS after "INSERT ... ": "PARTITION" "BY NAME" "DEFAULT VALUES" "REPLACE WHERE";
    AFTER_ROWS after "INSERT ... ": "ON CONFLICT" "ON DUPLICATE KEY" "RETURNING";
    TABLE_CHANGES after "ALTER TABLE ... ": "ADD COLUMN" "ADD COLUMNS" "ADD PRIMARY KEY" "ADD CONSTRAINT" "ADD"
        "DROP COLUMN" "DROP COLUMNS" "DROP TAG" "DROP BRANCH" "DROP" "RENAME COLUMN" "RENAME TO" "RENAME"
        "ALTER COLUMN" "ALTER" "CHANGE" "CREATE TAG" "CREATE BRANCH" "CREATE OR REPLACE" "REPLACE TAG"
        "REPLACE BRANCH" "SET LOCATION" "SET IDENTIFIER FIELDS" "WRITE DISTRIBUTED BY" "WRITE LOCALLY ORDERED BY";
    ANALYZE_OPTIONS after "ANALYZE TABLE ... ": "PARTITION" "NOSCAN" "FOR COLUMNS";
    DESCRIBE_OPTIONS after "DESCRIBE ": "EXTENDED" "FORMATTED" "HISTORY" "DETAIL" "NAMESPACE" "SCHEMA" "DATABASE"
        "FUNCTION";
}

/// The first thing in a query that `sqlparser` would not parse, or would parse as something else.
pub(super) fn in_query(tokens: &[TokenWithSpan]) -> Option<(Error, Span)> {
    tokens.iter().enumerate().find_map(|(index, token)| {
        let message = match (&token.token, &tokens[index + 1..]) {
            (Token::Placeholder(name), _) => format!("parameters such as {name} are not supported"),
            (word, [second, third, ..]) if is_word(&third.token, "OF") && is_word(&second.token, "AS") => {
                let clauses = ["VERSION", "TIMESTAMP", "SYSTEM_VERSION", "SYSTEM_TIME"];
                format!("{} AS OF is not supported", clauses.iter().find(|clause| is_word(word, clause))?)
            }
            (word, [bracket, first, ..])
                if is_word(word, "MATERIALIZED")
                    && bracket.token == Token::LParen
                    && is_word(&first.token, "SELECT") =>
            {
                "MATERIALIZED is not supported: cost decides whether a CTE is computed once".into()
            }
            _ => return None,
        };
        Some((Error::unsupported(message), token.span))
    })
}
