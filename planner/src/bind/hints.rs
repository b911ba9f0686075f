//! Spark's join hints. A hint that cannot be read is kept for EXPLAIN to report; it never fails a query.

use std::ops::Range;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::OptimizerHint;
use itertools::Itertools;

use super::binder::{Binder, shortened};
use crate::algebra::{Hint, HintKind};
use crate::sql::equal_but_for_case;

/// Hints after this many are not read.
const MOST_HINTS: usize = 1_000;

/// Which scans lie inside each thing that a FROM has named.
#[derive(Default)]
pub(super) struct NamedScans {
    next: u32,
    /// Scans in the order that they were bound. A CTE's scans come again for each reader.
    log: Vec<u32>,
    names: Vec<Named>,
}

struct Named {
    name: Arc<str>,
    scans: Range<usize>,
    /// A table's own name where it has an alias. It counts only if nothing else has the name.
    is_hidden: bool,
}

impl NamedScans {
    /// Numbers a new scan.
    pub fn add(&mut self) -> u32 {
        self.log.push(self.next);
        self.next += 1;
        self.next - 1
    }

    pub fn read_again(&mut self, scans: &[u32]) {
        self.log.extend(scans);
    }

    pub fn count(&self) -> usize {
        self.log.len()
    }

    pub fn since(&self, count: usize) -> Vec<u32> {
        self.log[count..].iter().copied().unique().collect()
    }

    /// Names the scans that came after the first `count`.
    pub fn name(&mut self, name: Arc<str>, count: usize, is_hidden: bool) {
        self.names.push(Named { name, scans: count..self.log.len(), is_hidden });
    }

    /// Marks the names so far, which a SELECT's hints do not see.
    pub fn mark(&self) -> usize {
        self.names.len()
    }

    fn called(&self, name: &str, mark: usize) -> Vec<u32> {
        let matching = self.names[mark..].iter().filter(|named| equal_but_for_case(&named.name, name));
        let best = matching.min_set_by_key(|named| named.is_hidden);
        best.into_iter().flat_map(|named| &self.log[named.scans.clone()]).copied().unique().collect()
    }
}

fn kind_of(name: &str) -> Option<HintKind> {
    Some(match name.to_uppercase().as_str() {
        "BROADCAST" | "BROADCASTJOIN" | "MAPJOIN" => HintKind::Broadcast,
        "SHUFFLE_HASH" => HintKind::ShuffleHash,
        "MERGE" | "SHUFFLE_MERGE" | "MERGEJOIN" => HintKind::Merge,
        _ => return None,
    })
}

impl Binder<'_> {
    /// Adds a SELECT's hints, once its FROM is bound. `mark` was taken before that.
    pub fn add_hints(&mut self, comments: &[OptimizerHint], mark: usize) {
        for piece in comments.iter().flat_map(|comment| comment.text.split_inclusive(')')) {
            let (before, list) =
                piece.split_once('(').map_or((piece, None), |(before, list)| (before, Some(list)));
            let mut words: Vec<_> = before
                .split(|c: char| c == ',' || c.is_whitespace())
                .filter(|word| !word.is_empty())
                .collect();
            let call = list.and_then(|list| Some((words.pop()?, list.trim_end_matches(')'))));
            words.into_iter().for_each(|word| self.add_hint(word.to_owned(), None, Vec::new()));
            let Some((word, list)) = call else { continue };
            let Some(kind) = kind_of(word) else {
                self.add_hint(format!("{word}({list})"), None, Vec::new());
                continue;
            };
            for target in list.split(',').map(str::trim).take(MOST_HINTS.saturating_sub(self.hints.len())) {
                let name = target.rsplit('.').next().unwrap_or(target).trim_matches(['`', '"']);
                self.add_hint(format!("{word}({target})"), Some(kind), self.scans.called(name, mark));
            }
        }
    }

    fn add_hint(&mut self, text: String, kind: Option<HintKind>, relations: Vec<u32>) {
        if self.hints.len() < MOST_HINTS {
            self.hints.push(Hint { text: shortened(text), kind, relations });
        }
    }
}
