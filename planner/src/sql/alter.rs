//! ALTER TABLE, in the forms of Spark's Iceberg SQL.

use datafusion::sql::sqlparser::tokenizer::Token;
use linn_common::{Error, Result};

use super::parser::Parser;
use super::{
    ColumnChange, Name, OrderTerm, Position, Properties, RefDefinition, RefKind, Statement, TableChange,
    refusals,
};

const UNITS_IN_MS: [([&str; 2], i64); 3] =
    [(["DAYS", "DAY"], 86_400_000), (["HOURS", "HOUR"], 3_600_000), (["MINUTES", "MINUTE"], 60_000)];

impl Parser<'_> {
    pub fn alter_table(&mut self) -> Result<Statement> {
        self.expect_words("TABLE")?;
        let name = self.name()?;
        let change = if self.words("ADD PARTITION FIELD") {
            TableChange::AddPartitionField { new: self.partition_term()?, name: self.field_name()? }
        } else if self.words("DROP PARTITION FIELD") {
            TableChange::DropPartitionField(self.partition_term()?)
        } else if self.words("REPLACE PARTITION FIELD") {
            let old = self.partition_term()?;
            self.expect_words("WITH")?;
            TableChange::ReplacePartitionField { old, new: self.partition_term()?, name: self.field_name()? }
        } else if self.words("WRITE ORDERED BY") {
            TableChange::WriteOrderedBy(self.order()?)
        } else if self.words("WRITE UNORDERED") {
            TableChange::WriteOrderedBy(Vec::new())
        } else if self.words("SET TBLPROPERTIES") {
            let mut properties = Properties::new();
            self.property_list(&mut properties)?;
            TableChange::SetProperties(properties)
        } else if self.words("UNSET TBLPROPERTIES") {
            TableChange::UnsetProperties {
                if_exists: self.words("IF EXISTS"),
                keys: self.bracketed(Self::plain_value)?,
            }
        } else if self.words("RENAME TO") {
            TableChange::RenameTo(self.name()?)
        } else if let Some(change) = self.ref_change()? {
            change
        } else {
            self.refuse(refusals::TABLE_CHANGES)?;
            TableChange::Columns(self.column_changes()?)
        };
        Ok(Statement::AlterTable { name, change })
    }

    fn field_name(&mut self) -> Result<Option<String>> {
        self.words("AS").then(|| Ok(self.identifier()?.text)).transpose()
    }

    pub fn order(&mut self) -> Result<Vec<OrderTerm>> {
        self.listed(Self::order_term)
    }

    /// Items between commas, with or without brackets around them.
    fn listed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.peek() == &Token::LParen { self.bracketed(item) } else { self.separated(&Token::Comma, item) }
    }

    fn order_term(&mut self) -> Result<OrderTerm> {
        if self.at_call() {
            return Err(self.unsupported("ordering a table by a transform"));
        }
        let column = self.top_level_column()?;
        let descending = !self.words("ASC") && self.words("DESC");
        let nulls_first = self.words("NULLS FIRST") || (!self.words("NULLS LAST") && descending);
        Ok(OrderTerm { column, descending, nulls_first })
    }

    /// Spark lists columns after one verb, and PostgreSQL repeats the verb. Both are read.
    fn column_changes(&mut self) -> Result<Vec<ColumnChange>> {
        type Rule<'a> = fn(&mut Parser<'a>, bool) -> Result<Vec<ColumnChange>>;
        let verbs: [(&str, &str, Rule<'_>); 5] = [
            ("ADD", "IF NOT EXISTS", Self::added_column),
            ("DROP", "IF EXISTS", |parser, if_exists| {
                Ok(vec![ColumnChange::Drop { column: parser.name()?, if_exists }])
            }),
            ("RENAME", "", |parser, _| parser.renamed_column()),
            ("ALTER", "", |parser, _| parser.altered_column()),
            ("CHANGE", "", |parser, _| parser.altered_column()),
        ];
        let (mut changes, mut current) = (Vec::new(), None);
        loop {
            if let Some((_, condition, rule)) = verbs.iter().find(|(verb, ..)| self.words(verb)) {
                self.any_of(&["COLUMNS", "COLUMN"]);
                current = Some((rule, !condition.is_empty() && self.words(condition)));
            }
            let Some((rule, conditional)) = current else {
                return Err(self.expected("ADD, DROP, RENAME, ALTER, CREATE, REPLACE, WRITE, SET or UNSET"));
            };
            if self.peek() == &Token::LParen {
                changes.extend(self.bracketed(|parser| rule(parser, conditional))?.into_iter().flatten());
            } else {
                changes.extend(rule(self, conditional)?);
            }
            super::limits::COLUMNS.check(changes.len())?;
            if !self.symbol(&Token::Comma) {
                return Ok(changes);
            }
        }
    }

    fn added_column(&mut self, if_not_exists: bool) -> Result<Vec<ColumnChange>> {
        let Name(mut parent) = self.name()?;
        let column = self.column_named(parent.pop().map(|last| last.text).unwrap_or_default())?;
        Ok(vec![ColumnChange::Add { parent, column, position: self.position()?, if_not_exists }])
    }

    fn position(&mut self) -> Result<Option<Position>> {
        if self.words("FIRST") {
            return Ok(Some(Position::First));
        }
        self.words("AFTER").then(|| self.identifier().map(Position::After)).transpose()
    }

    fn renamed_column(&mut self) -> Result<Vec<ColumnChange>> {
        let column = self.name()?;
        self.expect_words("TO")?;
        Ok(vec![ColumnChange::Rename { column, to: self.identifier()?.text }])
    }

    fn altered_column(&mut self) -> Result<Vec<ColumnChange>> {
        let (name, mut changes) = (self.name()?, Vec::new());
        loop {
            let column = name.clone();
            changes.push(if self.any_of(&["TYPE", "SET DATA TYPE"]) {
                ColumnChange::SetType { column, data_type: self.data_type()? }
            } else if self.words("COMMENT") {
                ColumnChange::SetComment { column, comment: self.string()? }
            } else if self.words("SET NOT NULL") {
                ColumnChange::SetNullable { column, nullable: false }
            } else if self.words("DROP NOT NULL") {
                ColumnChange::SetNullable { column, nullable: true }
            } else if self.words("SET DEFAULT") {
                ColumnChange::SetDefault { column, default: Some(self.default_value()?) }
            } else if self.words("DROP DEFAULT") {
                ColumnChange::SetDefault { column, default: None }
            } else if let Some(position) = self.position()? {
                ColumnChange::Move { column, position }
            } else if changes.is_empty() {
                return Err(
                    self.expected("TYPE, COMMENT, FIRST, AFTER, or SET or DROP with DEFAULT or NOT NULL")
                );
            } else {
                return Ok(changes);
            });
        }
    }

    fn ref_change(&mut self) -> Result<Option<TableChange>> {
        for (word, kind) in [("TAG", RefKind::Tag), ("BRANCH", RefKind::Branch)] {
            // Without a name after it, `DROP tag` drops a column.
            let is_named = self.rest().get(2).is_some_and(|third| matches!(third.token, Token::Word(_)));
            if is_named && self.words(&format!("DROP {word}")) {
                let if_exists = self.words("IF EXISTS");
                return Ok(Some(TableChange::DropRef { kind, name: self.identifier()?.text, if_exists }));
            }
            for (verb, create, replace) in
                [("CREATE", true, false), ("REPLACE", false, true), ("CREATE OR REPLACE", true, true)]
            {
                if self.words(&format!("{verb} {word}")) {
                    return Ok(Some(TableChange::SetRef(self.ref_definition(kind, create, replace)?)));
                }
            }
        }
        Ok(None)
    }

    fn ref_definition(&mut self, kind: RefKind, create: bool, replace: bool) -> Result<RefDefinition> {
        let (if_not_exists, name) = (self.if_not_exists(replace)?, self.identifier()?.text);
        let snapshot = self.words("AS OF VERSION").then(|| self.snapshot_id()).transpose()?;
        let max_ref_age_ms = self.words("RETAIN").then(|| self.age_ms()).transpose()?;
        let (mut min_snapshots, mut max_snapshot_age_ms) = (None, None);
        if kind == RefKind::Branch && self.words("WITH SNAPSHOT RETENTION") {
            if self.rest().get(1).is_some_and(|unit| super::tokens::is_word(&unit.token, "SNAPSHOTS")) {
                min_snapshots = Some(self.positive("the number of snapshots")?.cast_signed());
                self.advance();
            }
            if min_snapshots.is_none() || !self.at_end() {
                max_snapshot_age_ms = Some(self.age_ms()?);
            }
        }
        Ok(RefDefinition {
            kind,
            name,
            create,
            replace,
            if_not_exists,
            snapshot,
            max_ref_age_ms,
            min_snapshots,
            max_snapshot_age_ms,
        })
    }

    fn snapshot_id(&mut self) -> Result<i64> {
        let at = self.index();
        let wrong = Error::invalid("AS OF VERSION takes the id of a snapshot");
        self.plain_value()?.parse().map_err(|_| self.at_token(at, wrong))
    }

    fn age_ms(&mut self) -> Result<i64> {
        let count = self.positive("a time to retain")?;
        match UNITS_IN_MS.iter().find(|(words, _)| self.any_of(words)) {
            Some((_, unit)) => Ok(i64::from(count) * unit),
            None => Err(self.expected("DAYS, HOURS or MINUTES")),
        }
    }
}
