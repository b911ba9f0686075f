//! What belongs at the cursor, judged by the words around it. The statement is unfinished, so no parser can tell.

use linn_coordinator::{Lexeme, LexemeKind, lexemes};

use super::words::{is_among, is_keyword, is_reserved};

#[rustfmt::skip]
const BEFORE_TABLE: &[&str] = &[
    "FROM", "JOIN", "INTO", "USING", "UPDATE", "OVERWRITE", "TABLE", "VIEW", "EXISTS", "DESCRIBE", "TRUNCATE", "COPY",
    "TBLPROPERTIES",
];
/// These end the list of tables after FROM.
const CLAUSES: &[&str] = &["SELECT", "WHERE", "GROUP", "HAVING", "QUALIFY", "WINDOW", "ORDER", "SET", "WHEN"];

#[derive(Debug, PartialEq)]
pub struct Place<'a> {
    /// Where the part of a name that is being typed starts.
    pub start: usize,
    /// That part, with its opening quote if it has one.
    pub typed: &'a str,
    /// The parts before it, as written. Empty if there are none.
    pub qualifier: &'a str,
    pub wanted: Wanted<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Wanted<'a> {
    Keyword,
    Setting,
    Namespace,
    Table,
    /// Of one of the tables that the statement names, or else a keyword.
    Column(Vec<Mention<'a>>),
}

#[derive(Debug, PartialEq)]
pub struct Mention<'a> {
    /// As written.
    pub table: &'a str,
    /// What qualifies its columns: its alias, or the last part of its name.
    pub known_as: &'a str,
}

impl<'a> Place<'a> {
    /// `None` within a string, a number or a comment.
    pub fn of(text: &'a str, cursor: usize) -> Option<Self> {
        let last = lexemes(&text[..cursor]).last();
        let start = match last.map(|last| (last.kind, last.start)) {
            Some((LexemeKind::Word | LexemeKind::QuotedName, start)) => start,
            Some((LexemeKind::String | LexemeKind::Number | LexemeKind::Comment, _)) => return None,
            Some((LexemeKind::Space | LexemeKind::Symbol, _)) | None => cursor,
        };
        // The two sides are read apart, since the quote that is being typed has not been closed.
        let (earlier, later) = (significant(&text[..start]), significant(&text[cursor..]));
        let before = earlier.rsplit(|lexeme| lexeme.text == ";").next()?;
        let after = later.split(|lexeme| lexeme.text == ";").next()?;

        let mut lead = before;
        while let [rest @ .., name, dot] = lead
            && is_name(name)
            && dot.text == "."
        {
            lead = rest;
        }
        let qualifier = before[lead.len()..].split_last().map_or("", |(_, parts)| spanned(text, parts));
        let is =
            |lexeme: Option<&Lexeme>, keywords: &[&str]| lexeme.is_some_and(|it| is_among(it.text, keywords));
        let wanted = match lead {
            [] => Wanted::Keyword,
            [.., select, star] if is(Some(select), &["SELECT"]) && star.text == "*" => Wanted::Keyword,
            [only] if is(Some(only), &["SET", "RESET", "SHOW"]) => Wanted::Setting,
            _ if is(lead.last(), &["USE", "NAMESPACE", "SCHEMA", "DATABASE", "CATALOG"]) => Wanted::Namespace,
            [_, listed, _] if is(Some(listed), &["TABLES", "VIEWS", "NAMESPACES"]) => Wanted::Namespace,
            _ if table_follows(lead) => Wanted::Table,
            [.., last] if ends_operand(last) && qualifier.is_empty() => Wanted::Keyword,
            _ => Wanted::Column(
                mentions(text, lead).into_iter().chain(mentions(&text[cursor..], after)).collect(),
            ),
        };
        Some(Self { start, typed: &text[start..cursor], qualifier, wanted })
    }
}

fn significant(text: &str) -> Vec<Lexeme<'_>> {
    lexemes(text).filter(|lexeme| !matches!(lexeme.kind, LexemeKind::Space | LexemeKind::Comment)).collect()
}

fn is_name(lexeme: &Lexeme) -> bool {
    lexeme.kind == LexemeKind::QuotedName || (lexeme.kind == LexemeKind::Word && !is_reserved(lexeme.text))
}

fn ends_operand(lexeme: &Lexeme) -> bool {
    match lexeme.kind {
        LexemeKind::Word => !is_keyword(lexeme.text),
        LexemeKind::Symbol => lexeme.text == ")",
        _ => true,
    }
}

fn spanned<'a>(text: &'a str, parts: &[Lexeme]) -> &'a str {
    parts
        .first()
        .zip(parts.last())
        .map_or("", |(first, last)| &text[first.start..last.start + last.text.len()])
}

fn table_follows(lead: &[Lexeme]) -> bool {
    match lead {
        [only] if is_among(only.text, &["DESC", "ANALYZE"]) => true,
        [rest @ .., last] if last.text == "," => {
            let mut depth = 0;
            let mut same_level = rest.iter().rev().filter(|lexeme| {
                depth += i32::from(lexeme.text == ")") - i32::from(lexeme.text == "(");
                depth < 0 || (depth == 0 && lexeme.text != "(")
            });
            let clause =
                same_level.find(|it| is_among(it.text, &["FROM", "("]) || is_among(it.text, CLAUSES));
            clause.is_some_and(|clause| is_among(clause.text, &["FROM"]))
        }
        [.., last] => is_among(last.text, BEFORE_TABLE),
        [] => false,
    }
}

/// `all` are lexemes of `text`.
fn mentions<'a>(text: &'a str, all: &[Lexeme<'a>]) -> Vec<Mention<'a>> {
    let mention = |at: usize| {
        let rest = &all[at..];
        let is_file = rest[0].kind == LexemeKind::String;
        if !(is_file || is_name(&rest[0])) || !table_follows(&all[..at]) {
            return None;
        }
        let dotted = rest[1..].chunks_exact(2).take_while(|pair| pair[0].text == "." && is_name(&pair[1]));
        let (name, rest) = rest.split_at(1 + 2 * dotted.count());
        let alias =
            rest.iter().find(|lexeme| !is_among(lexeme.text, &["AS"])).filter(|lexeme| is_name(lexeme));
        Some(Mention { table: spanned(text, name), known_as: alias.or(name.last())?.text })
    };
    (0..all.len()).filter_map(mention).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cursor is at the `|`.
    fn place(marked: &str) -> Option<String> {
        let text = marked.replace('|', "");
        let Place { typed, qualifier, wanted, .. } = Place::of(&text, marked.find('|').unwrap())?;
        let wanted = match wanted {
            Wanted::Column(of) => of.iter().map(|it| format!("[{} {}]", it.table, it.known_as)).collect(),
            other => format!("{other:?}"),
        };
        Some(format!("{qualifier}/{typed} {wanted}"))
    }

    #[test]
    fn the_words_around_the_cursor_tell_what_belongs_there() {
        for (marked, expected) in [
            ("SELECT 1 FROM t; sel|", "/sel Keyword"),
            ("SET linn.jo|", "linn/jo Setting"),
            ("SELECT a, max(b) f| FROM t", "/f Keyword"),
            ("use |", "/ Namespace"),
            ("SHOW TABLES IN m|", "/m Namespace"),
            ("SELECT * FROM lake.\"my space\".b|", "lake.\"my space\"/b Table"),
            ("SELECT * FROM (SELECT a, b FROM t) x, |", "/ Table"),
            ("SELECT b.cl| FROM market.bars AS b JOIN t ON true; FROM u", "b/cl [market.bars b][t t]"),
            ("SELECT \"my c| FROM 'x.csv' f, t WHERE 1", "/\"my c ['x.csv' f][t t]"),
            ("SELECT * FROM t WHERE coalesce(a, é|", "/é [t t]"),
            ("SELECT * FROM t ORDER BY a DESC, |", "/ [t t]"),
            ("UPDATE t SET |", "/ [t t]"),
        ] {
            assert_eq!(place(marked).as_deref(), Some(expected), "{marked}");
        }
        assert_eq!([place("SELECT 'fr|"), place("SELECT 1 -- fr|")], [None, None]);
    }
}
