//! Picks any plan from the memo. They must all return the same rows, and this is how that is tested.

use std::rc::Rc;

use fastrand::Rng;

use super::Node;
use crate::Settings;
use crate::memo::{GroupId, Memo};
use crate::property::{Distribution, Required};
use crate::rules::{self, Goal, Physical};

pub(super) struct Picker<'a> {
    memo: &'a Memo<'a>,
    settings: &'a Settings,
    rng: Rng,
    /// For each group, the goals that turned out to have no plan.
    impossible: Vec<Vec<Required>>,
    picked: Vec<Vec<Rc<Node>>>,
}

impl<'a> Picker<'a> {
    pub fn new(memo: &'a Memo<'a>, settings: &'a Settings, seed: u64) -> Self {
        let groups = memo.groups().len();
        Self {
            memo,
            settings,
            rng: Rng::with_seed(seed),
            impossible: vec![vec![]; groups],
            picked: vec![vec![]; groups],
        }
    }

    pub fn pick_any(&mut self, group: GroupId, ways: &[Required]) -> Option<Rc<Node>> {
        let first = self.rng.usize(..ways.len());
        ways.iter().cycle().skip(first).take(ways.len()).find_map(|required| self.pick(group, required))
    }

    fn pick(&mut self, group: GroupId, required: &Required) -> Option<Rc<Node>> {
        if let Some(node) = self.picked[group.0].iter().find(|node| node.required == *required) {
            return Some(Rc::clone(node));
        }
        if self.impossible[group.0].contains(required) {
            return None;
        }
        let goal = Goal { memo: self.memo, settings: self.settings, group, required };
        let mut offers: Vec<_> = rules::enforce(goal).into_iter().map(|offer| (None, offer)).collect();
        if required.without_exchange {
            for (at, expression) in self.memo.group(group).expressions.iter().enumerate() {
                offers.extend(rules::implement(goal, expression).into_iter().map(|offer| (Some(at), offer)));
            }
        }
        self.rng.shuffle(&mut offers);
        if self.rng.u8(..4) > 0 {
            // Faults hide in plans that run in parallel and skip an exchange, so those are picked most often.
            let is_single = required.distribution == Distribution::Single;
            offers.sort_by_key(|(_, offer)| match offer.operator {
                Physical::Nothing => is_single,
                Physical::Exchange => !is_single || offer.inputs[0].1.distribution == Distribution::Single,
                _ => false,
            });
        }

        let node = offers.into_iter().find_map(|(expression, offer)| {
            let inputs = offer.inputs.iter().map(|(input, required)| self.pick(*input, required));
            let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
            let score = inputs.iter().fold(offer.score(), |sum, input| sum + input.score);
            let (rule, operator, required) = (offer.rule, offer.operator, required.clone());
            Some(Rc::new(Node { group, expression, required, rule, operator, inputs, score }))
        });
        match &node {
            Some(node) => self.picked[group.0].push(Rc::clone(node)),
            None => self.impossible[group.0].push(required.clone()),
        }
        node
    }
}
