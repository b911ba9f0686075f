//! Finds the cheapest plan in the memo, from the top down.
//!
//! A *goal* is a group and the properties required of it; its *winner* is its cheapest plan. To solve a goal
//! within a limit, the search takes each alternative that the rules offer, and abandons it as soon as its own
//! cost, plus that of the inputs solved so far, plus the lower bounds of the rest, passes the limit or the best
//! plan yet. A goal that fails keeps the bound that it failed by. Since bounds are never too high, pruning
//! changes the effort and not the winner's cost.
//!
//! There are two passes. The first tries only each group's most promising expression, which is quick and gives
//! the second its limit. The second tries them all, until a budget of steps is spent; goals that are still
//! open then are solved as in the first. No clock is read, so a query always gets the same plan.

mod random;

use std::collections::BTreeMap;
use std::rc::Rc;

use linn_common::{Error, Result};

use crate::Settings;
use crate::algebra::{CteId, Target};
use crate::cost::Score;
use crate::explain::{Effort, MemoReport};
use crate::memo::{GroupId, Logical, Memo};
use crate::property::{Distribution, Required};
use crate::rules::{self, Alternative, Goal, Physical};

/// How many alternatives the second pass looks at before it settles for less.
const MOST_STEPS: u64 = 150_000;
/// Without pruning the search is a check on itself, and is given the time to finish.
const MOST_UNPRUNED_STEPS: u64 = 5_000_000;

/// One operator of a plan, and below it the rest.
#[derive(Debug)]
pub(crate) struct Node {
    pub group: GroupId,
    /// A position among the group's expressions. An enforcer has none.
    pub expression: Option<usize>,
    pub required: Required,
    pub rule: &'static str,
    pub operator: Physical,
    pub inputs: Vec<Rc<Node>>,
    /// Of this operator and all below it.
    pub score: Score,
}

impl Node {
    /// The expression's operator, unless this is an enforcer.
    pub fn logical<'m>(&self, memo: &'m Memo) -> Option<&'m Logical> {
        self.expression.map(|at| &memo.group(self.group).expressions[at].operator)
    }
}

pub(crate) struct Outcome {
    pub root: Rc<Node>,
    pub ctes: BTreeMap<CteId, Rc<Node>>,
    pub score: Score,
    pub report: MemoReport,
}

pub(crate) fn search(memo: &Memo, settings: Settings) -> Result<Outcome> {
    let mut report = MemoReport::new(memo, settings.explain_memo);
    let mut random = settings.random_plan.map(|seed| random::Picker::new(memo, &settings, seed));
    let mut solve = |group: GroupId, ways: &[Required]| {
        let winner = match &mut random {
            Some(picker) => picker.pick_any(group, ways),
            None => in_two_passes(memo, &settings, group, ways, &mut report),
        };
        winner.ok_or_else(|| Error::unsupported("no plan can run this query"))
    };

    // A shared CTE is left wherever it is computed; its readers fetch it from there.
    let anywhere =
        [Distribution::Spread, Distribution::Single].map(|way| Required::new(way).without_exchange());
    let ctes = memo.ctes.iter().map(|(cte, group)| Ok((*cte, solve(*group, &anywhere)?)));
    let ctes: BTreeMap<_, _> = ctes.collect::<Result<_>>()?;
    let order = if memo.query.target == Target::Client { memo.query.order_by.clone() } else { vec![] };
    let root = solve(memo.root, &[Required::new(Distribution::Single).ordered(order)])?;
    let score = ctes.values().fold(root.score, |sum, cte| sum + cte.score);
    Ok(Outcome { root, ctes, score, report })
}

/// The cheapest plan for `group` that meets any of the requirements `ways`.
fn in_two_passes(
    memo: &Memo,
    settings: &Settings,
    group: GroupId,
    ways: &[Required],
    report: &mut MemoReport,
) -> Option<Rc<Node>> {
    let budget = if settings.branch_and_bound { MOST_STEPS } else { MOST_UNPRUNED_STEPS };
    let mut best: Option<Rc<Node>> = None;
    for budget in [0, budget] {
        let goals = memo.groups().iter().map(|_| Vec::new()).collect();
        let mut pass = Pass { memo, settings, goals, budget, effort: Effort::default(), report: None };
        if budget > 0 && settings.explain_memo {
            pass.report = Some(report);
        }
        for required in ways {
            // The slack lets the second pass find the first one's plan again, whatever the rounding.
            let limit = best
                .as_ref()
                .map_or(Score::UNLIMITED, |best| best.score + Score::nanos(best.score.nanos * 1e-9));
            if let Ok(winner) = pass.solve(group, required, limit) {
                best = Some(winner);
            }
        }
        let effort = pass.effort;
        report.add_pass(effort, budget > 0, budget > 0 && effort.alternatives >= budget);
    }
    best
}

/// A winner, or a score that the goal's plans cannot go below.
type Solution = Result<Rc<Node>, Score>;

/// The bound of a goal that has no plan at all.
const IMPOSSIBLE: Score = Score { disobedience: Score::UNLIMITED.disobedience + 1, nanos: 0.0 };

fn least(a: Score, b: Score) -> Score {
    if b < a { b } else { a }
}

struct Pass<'a> {
    memo: &'a Memo<'a>,
    settings: &'a Settings,
    /// For each group, the goals tried so far.
    goals: Vec<Vec<(Required, Solution)>>,
    budget: u64,
    effort: Effort,
    report: Option<&'a mut MemoReport>,
}

/// The state of one goal while its alternatives are tried.
struct Contest {
    best: Option<Rc<Node>>,
    limit: Score,
    /// The least that an abandoned alternative could have cost.
    bound: Score,
}

impl Pass<'_> {
    fn known(&self, group: GroupId, required: &Required) -> Option<&Solution> {
        self.goals[group.0].iter().find(|(known, _)| known == required).map(|(_, solution)| solution)
    }

    fn lower_bound(&self, group: GroupId, required: &Required) -> Score {
        match self.known(group, required) {
            Some(Ok(winner)) => winner.score,
            Some(Err(bound)) => *bound,
            None => Score::nanos(self.memo.group(group).floor()),
        }
    }

    fn solve(&mut self, group: GroupId, required: &Required, limit: Score) -> Solution {
        let limit = if self.settings.branch_and_bound { limit } else { Score::UNLIMITED };
        let solution = match self.known(group, required) {
            Some(Ok(winner)) => Ok(Rc::clone(winner)),
            Some(Err(bound)) if *bound > limit => Err(*bound),
            known => {
                // A goal that is asked for again gets a generous limit, so that it is not searched many times over.
                let generous = if known.is_some() { limit + Score::nanos(limit.nanos.abs()) } else { limit };
                let solution = self.hold_contest(group, required, generous);
                let goals = &mut self.goals[group.0];
                goals.retain(|(known, _)| known != required);
                goals.push((required.clone(), solution.clone()));
                solution
            }
        };
        solution.and_then(|winner| if winner.score > limit { Err(winner.score) } else { Ok(winner) })
    }

    fn hold_contest(&mut self, group: GroupId, required: &Required, limit: Score) -> Solution {
        let goal = Goal { memo: self.memo, settings: self.settings, group, required };
        let mut contest = Contest { best: None, limit, bound: IMPOSSIBLE };
        if let Some(report) = &mut self.report {
            report.open_goal(self.memo, group, required);
        }
        if required.without_exchange {
            let expressions = &self.memo.group(group).expressions;
            for (at, expression) in expressions.iter().enumerate() {
                let floor = Score::nanos(expression.floor);
                if self.settings.branch_and_bound && floor > contest.limit {
                    // The expressions are in order of their floors, so the rest are hopeless too.
                    contest.bound = least(contest.bound, floor);
                    self.effort.skipped_expressions += (expressions.len() - at) as u64;
                    break;
                }
                let mut alternatives = rules::implement(goal, expression);
                alternatives
                    .sort_by(|a, b| a.score().partial_cmp(&b.score()).unwrap_or(std::cmp::Ordering::Equal));
                for alternative in alternatives {
                    self.consider(goal, Some(at), alternative, &mut contest);
                }
                // Only the many orders of a join are worth saving on.
                if self.effort.alternatives >= self.budget && expression.inputs.len() == 2 {
                    break;
                }
            }
        }
        for alternative in rules::enforce(goal) {
            self.consider(goal, None, alternative, &mut contest);
        }
        contest.best.ok_or(contest.bound)
    }

    fn consider(
        &mut self,
        goal: Goal,
        expression: Option<usize>,
        alternative: Alternative,
        contest: &mut Contest,
    ) {
        let priced = self.price(&alternative, contest.limit);
        if !matches!(alternative.operator, Physical::Nothing) {
            self.effort.alternatives += 1;
            self.effort.pruned += u64::from(priced.as_ref().is_err_and(|bound| *bound < IMPOSSIBLE));
        }
        if let Some(report) = &mut self.report {
            let score = priced
                .as_ref()
                .map(|(_, score)| *score)
                .map_err(|bound| (*bound < IMPOSSIBLE).then_some(*bound));
            report.add_alternative(self.memo, goal.group, goal.required, &alternative, score);
        }
        match priced {
            Ok((inputs, score)) if contest.best.as_ref().is_none_or(|best| score < best.score) => {
                if self.settings.branch_and_bound {
                    contest.limit = score;
                }
                let Alternative { rule, operator, .. } = alternative;
                let required = goal.required.clone();
                contest.best = Some(Rc::new(Node {
                    group: goal.group,
                    expression,
                    required,
                    rule,
                    operator,
                    inputs,
                    score,
                }));
            }
            Ok(_) => {}
            Err(bound) => contest.bound = least(contest.bound, bound),
        }
    }

    /// Solves an alternative's inputs and adds up its score, or gives a bound on it that passes `limit`.
    fn price(&mut self, alternative: &Alternative, limit: Score) -> Result<(Vec<Rc<Node>>, Score), Score> {
        let bounds: Vec<Score> =
            alternative.inputs.iter().map(|(group, required)| self.lower_bound(*group, required)).collect();
        if bounds.iter().any(|bound| *bound >= IMPOSSIBLE) {
            return Err(IMPOSSIBLE);
        }
        let mut unsolved = bounds.iter().fold(Score::default(), |sum, bound| sum + *bound);
        let mut spent = alternative.score();
        if spent + unsolved > limit {
            return Err(spent + unsolved);
        }
        let mut inputs = Vec::with_capacity(bounds.len());
        for ((group, required), bound) in alternative.inputs.iter().zip(bounds) {
            unsolved = unsolved - bound;
            match self.solve(*group, required, limit - spent - unsolved) {
                Ok(winner) => {
                    spent = spent + winner.score;
                    inputs.push(winner);
                }
                Err(bound) if bound >= IMPOSSIBLE => return Err(IMPOSSIBLE),
                Err(bound) => return Err(spent + bound + unsolved),
            }
        }
        Ok((inputs, spent))
    }
}
