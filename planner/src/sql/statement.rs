//! Statements as plain data, so that whoever runs them needs to know nothing of the parser.

use arrow::datatypes::DataType;
use linn_common::Transform;

use super::{Identifier, Name, ParsedQuery};

/// Keys and values in the order written. No key comes twice.
pub type Properties = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Query(ParsedQuery),
    /// `statement` is a query, an INSERT or a CREATE TABLE with a query.
    Explain {
        analyze: bool,
        memo: bool,
        statement: Box<Statement>,
    },
    CreateNamespace {
        name: Name,
        if_not_exists: bool,
        properties: Properties,
    },
    DropNamespace {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    /// A namespace, perhaps with its catalog.
    Use(Name),
    CreateTable(CreateTable),
    /// `columns` is empty if the statement lists none.
    Insert {
        table: Name,
        columns: Vec<Identifier>,
        query: ParsedQuery,
    },
    DropTable {
        name: Name,
        if_exists: bool,
        purge: bool,
    },
    AlterTable {
        name: Name,
        change: TableChange,
    },
    Analyze(Name),
    CreateView(CreateView),
    DropView {
        name: Name,
        if_exists: bool,
    },
    Show(Show),
    /// `DESCRIBE t`, of a table or a view.
    Describe(Name),
    /// `DESCRIBE SELECT ...` and `DESCRIBE 'file.parquet'`.
    DescribeQuery(ParsedQuery),
    /// `name` is in lower case, and `value` has lost its quotes. `SET TIME ZONE` sets [`TIME_ZONE`].
    Set {
        name: String,
        value: String,
    },
    /// `None` is `RESET ALL`. `SET name = DEFAULT` and `SET TIME ZONE LOCAL` are resets too.
    Reset(Option<String>),
}

/// The name of the setting that `SET TIME ZONE`, `SHOW TIME ZONE` and `RESET TIME ZONE` mean.
pub const TIME_ZONE: &str = "timezone";

/// It has either `columns` or a `query`.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    /// No two have the same name.
    pub columns: Vec<ColumnDefinition>,
    pub partitioning: Vec<PartitionTerm>,
    /// The table's COMMENT is here as `comment`.
    pub properties: Properties,
    pub query: Option<ParsedQuery>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    /// In the case that it was written in.
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    pub comment: Option<String>,
}

/// `bucket(16, id)`, or a bare column.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionTerm {
    pub column: Identifier,
    pub transform: Transform,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// New names for the query's columns, or empty.
    pub columns: Vec<String>,
    /// The view's COMMENT is here as `comment`.
    pub properties: Properties,
    /// [`ParsedQuery::text`] is what to store.
    pub query: ParsedQuery,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableChange {
    AddPartitionField(PartitionTerm),
    /// A bare name arrives as an identity term; it may also be a partition field's own name.
    DropPartitionField(PartitionTerm),
    ReplacePartitionField {
        old: PartitionTerm,
        new: PartitionTerm,
    },
    /// Empty for `WRITE UNORDERED`.
    WriteOrderedBy(Vec<OrderTerm>),
    SetProperties(Properties),
    UnsetProperties {
        keys: Vec<String>,
        if_exists: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderTerm {
    pub column: Identifier,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Show {
    /// `parent` is what follows IN or FROM.
    Namespaces {
        parent: Option<Name>,
        like: Option<NamePattern>,
    },
    Tables {
        namespace: Option<Name>,
        like: Option<NamePattern>,
    },
    Views {
        namespace: Option<Name>,
        like: Option<NamePattern>,
    },
    Columns(Name),
    /// Of a table or a view.
    Create(Name),
    Properties {
        table: Name,
        key: Option<String>,
    },
    /// The name is in lower case.
    Setting(String),
    AllSettings,
}

/// The pattern of `SHOW ... LIKE`: `%` and `*` stand for any text, `_` for one character, and `|` separates
/// alternatives. Case does not count.
#[derive(Clone, Debug, PartialEq)]
pub struct NamePattern(pub(super) String);

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        let name: Vec<char> = name.to_lowercase().chars().collect();
        self.0.to_lowercase().split('|').any(|pattern| {
            // `fits[n]`: the pattern so far matches the first `n` characters.
            let mut fits = vec![false; name.len() + 1];
            fits[0] = true;
            for wanted in pattern.chars() {
                if matches!(wanted, '%' | '*') {
                    (1..fits.len()).for_each(|n| fits[n] |= fits[n - 1]);
                } else {
                    for n in (0..name.len()).rev() {
                        fits[n + 1] = fits[n] && (wanted == '_' || wanted == name[n]);
                    }
                    fits[0] = false;
                }
            }
            fits[name.len()]
        })
    }
}
