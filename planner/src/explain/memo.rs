//! EXPLAIN (MEMO): what the search looked at, and why the winners won.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::operator::{describe_logical, describe_required};
use crate::cost::Score;
use crate::memo::{GroupId, Memo};
use crate::property::Required;
use crate::rules::{Alternative, Physical};

/// A memo can have many thousands of groups and alternatives, of which nobody reads more than these.
const MOST_GROUPS: usize = 300;
const MOST_PER_LIST: usize = 6;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Effort {
    pub alternatives: u64,
    /// Alternatives that were abandoned before their cost was known.
    pub pruned: u64,
    /// Times that an expression was passed over for its floor, before it had any alternatives.
    pub skipped_expressions: u64,
}

#[derive(Debug)]
pub(crate) struct MemoReport {
    groups: usize,
    expressions: usize,
    /// Of the full pass.
    effort: Effort,
    /// The alternatives of both passes.
    steps: u64,
    ran_out: bool,
    details: Vec<GroupReport>,
}

#[derive(Debug)]
struct GroupReport {
    heading: String,
    expressions: Vec<String>,
    goals: BTreeMap<String, Vec<Tried>>,
}

#[derive(Debug)]
struct Tried {
    text: String,
    /// Its score, or the bound by which it was pruned.
    score: Result<Score, Score>,
}

impl MemoReport {
    pub fn new(memo: &Memo, detailed: bool) -> Self {
        let detail = |(id, group): (usize, &crate::memo::Group)| GroupReport {
            heading: format!(
                "G{id} rows={:.0} floor={:.3}",
                group.properties.estimate.rows,
                group.floor() / 1e6
            ),
            expressions: group
                .expressions
                .iter()
                .map(|expression| {
                    let inputs = expression.inputs.iter().map(|input| format!(" G{}", input.0)).join("");
                    format!("{}{inputs}", describe_logical(memo, &expression.operator))
                })
                .collect(),
            goals: BTreeMap::new(),
        };
        Self {
            groups: memo.groups().len(),
            expressions: memo.groups().iter().map(|group| group.expressions.len()).sum(),
            effort: Effort::default(),
            steps: 0,
            ran_out: false,
            details: memo.groups().iter().enumerate().filter(|_| detailed).map(detail).collect(),
        }
    }

    pub fn add_pass(&mut self, effort: Effort, is_full: bool, ran_out: bool) {
        self.steps += effort.alternatives;
        self.ran_out |= ran_out;
        if is_full {
            self.effort.alternatives += effort.alternatives + effort.skipped_expressions;
            self.effort.pruned += effort.pruned + effort.skipped_expressions;
        }
    }

    /// Forgets an earlier attempt at the goal, which failed under a lower limit.
    pub fn open_goal(&mut self, memo: &Memo, group: GroupId, required: &Required) {
        self.details[group.0].goals.remove(&describe_required(memo, required));
    }

    /// `score` is the alternative's, or the bound that it was pruned by, or nothing if it has no plan.
    pub fn add_alternative(
        &mut self,
        memo: &Memo,
        group: GroupId,
        required: &Required,
        alternative: &Alternative,
        score: Result<Score, Option<Score>>,
    ) {
        let score = match score {
            Ok(score) => Ok(score),
            Err(Some(bound)) => Err(bound),
            Err(None) => return,
        };
        let inputs = alternative
            .inputs
            .iter()
            .map(|(input, required)| format!(" G{}[{}]", input.0, describe_required(memo, required)));
        let build = match &alternative.operator {
            Physical::Join(plan) => format!(" build=G{}", alternative.inputs[plan.build].0.0),
            _ => String::new(),
        };
        let text = format!("{}{}{build}", alternative.rule, inputs.take(MOST_PER_LIST).join(""));
        self.details[group.0]
            .goals
            .entry(describe_required(memo, required))
            .or_default()
            .push(Tried { text, score });
    }

    pub fn lines(&self) -> Vec<String> {
        let Effort { alternatives, pruned, .. } = self.effort;
        let mut lines = vec![format!(
            "memo: groups={} expressions={} alternatives={alternatives} pruned={pruned} steps={}",
            self.groups, self.expressions, self.steps
        )];
        if self.ran_out {
            lines.push("the budget of steps ran out, so some join orders were not tried".into());
        }
        let searched: Vec<_> = self.details.iter().rev().filter(|group| !group.goals.is_empty()).collect();
        for group in searched.iter().take(MOST_GROUPS) {
            group.write(&mut lines);
        }
        let unlisted = self.details.len() - searched.len().min(MOST_GROUPS);
        if unlisted > 0 {
            lines.push(format!(
                "{unlisted} more groups, of which {} were never searched",
                self.details.len() - searched.len()
            ));
        }
        lines
    }
}

impl GroupReport {
    fn write(&self, lines: &mut Vec<String>) {
        fn list(lines: &mut Vec<String>, indent: &str, items: impl ExactSizeIterator<Item = String>) {
            let more = items.len().saturating_sub(MOST_PER_LIST);
            lines.extend(items.take(MOST_PER_LIST).map(|item| format!("{indent}{item}")));
            lines.extend((more > 0).then(|| format!("{indent}and {more} more")));
        }
        lines.push(self.heading.clone());
        list(lines, "  ", self.expressions.iter().cloned());
        for (required, tried) in &self.goals {
            lines.push(format!("  [{required}]"));
            let ranked = tried
                .iter()
                .sorted_by(|a, b| a.score.partial_cmp(&b.score).unwrap_or(std::cmp::Ordering::Equal));
            let verdict = |(rank, tried): (usize, &Tried)| match tried.score {
                Ok(score) if rank == 0 => format!("winner cost={:.3} {}", score.nanos / 1e6, tried.text),
                Ok(score) => format!("loser  cost={:.3} {}", score.nanos / 1e6, tried.text),
                Err(bound) => format!("pruned cost>{:.3} {}", bound.nanos / 1e6, tried.text),
            };
            list(lines, "    ", ranked.enumerate().map(verdict));
        }
    }
}
