//! A full join whose condition has a subquery that reads both sides, which no side can compute alone.
//!
//! Each side becomes a CTE with numbered rows. An inner join finds the numbers of the matching pairs, and plain
//! joins on those numbers put the rows back together:
//!
//! ```text
//! left LEFT JOIN pairs ON left.n = pairs.left_n FULL JOIN right ON pairs.right_n = right.n
//! ```
//!
//! The condition runs once for each pair, and since numbering is not repeatable, so does each side.

use std::collections::BTreeMap;

use linn_common::Result;

use super::binder::{Binder, unsupported};
use crate::algebra::{ColumnId, ColumnSet, Cte, CteId, Expr, JoinKind, Rel};
use crate::sql::limits;

/// One side, read twice.
struct Side {
    /// Under the side's own column ids.
    rows: Rel,
    number: ColumnId,
    /// Under new ids, which `copies` gives.
    again: Rel,
    copies: BTreeMap<ColumnId, ColumnId>,
}

/// Whether `rel` reads neither a column of an enclosing query nor the rows of an enclosing recursion.
fn stands_alone(rel: &Rel) -> bool {
    let defined: ColumnSet = rel.nodes().flat_map(Rel::defines).collect();
    let has_recursion =
        |wanted: u32| rel.nodes().any(|node| matches!(node, Rel::Recursive { id, .. } if *id == wanted));
    rel.nodes().all(|node| match node {
        Rel::WorkTable { id, .. } => has_recursion(*id),
        Rel::CteRead { .. } => true,
        _ => node.reads().is_subset(&defined),
    })
}

fn rename_all(rel: &mut Rel, renames: &BTreeMap<ColumnId, ColumnId>) -> Result<()> {
    rel.top_down(&mut |node| node.rename(&|id| renames.get(&id).copied()))
}

fn join(kind: JoinKind, left: Rel, right: Rel, conditions: Vec<Expr>) -> Rel {
    Rel::Join { kind, left: Box::new(left), right: Box::new(right), conditions }
}

impl Binder<'_> {
    /// `matching` takes all pairs of rows, and keeps those that satisfy the condition.
    pub fn full_join_by_pairs(
        &mut self,
        left: Rel,
        right: Rel,
        matching: impl FnOnce(Rel) -> Rel,
    ) -> Result<Rel> {
        if !stands_alone(&left) || !stands_alone(&right) {
            return Err(unsupported(
                "a subquery that reads both sides in the condition of a FULL JOIN, where a side is itself \
                 correlated or recursive,",
            ));
        }
        let (mut left, mut right) = (self.numbered_side(left)?, self.numbered_side(right)?);
        let numbers = [left.copies[&left.number], right.copies[&right.number]];
        let mut pairs = matching(join(JoinKind::Inner, left.again, right.again, Vec::new()));
        left.copies.append(&mut right.copies);
        rename_all(&mut pairs, &left.copies)?;
        let pairs = Rel::Project { input: Box::new(pairs), items: numbers.map(|id| (id, id.expr())).into() };

        let paired = join(JoinKind::Left, left.rows, pairs, vec![left.number.expr().eq(numbers[0].expr())]);
        Ok(join(JoinKind::Full, paired, right.rows, vec![numbers[1].expr().eq(right.number.expr())]))
    }

    fn numbered_side(&mut self, side: Rel) -> Result<Side> {
        let (numbered, number) = self.number_rows(side, &[], Vec::new())?;
        let (mut rel, number) = self.materialize(numbered, vec![number.expr])?;
        let own = rel.output();
        self.count_terms(2 * own.len())?;
        let mut fresh = || own.iter().map(|id| (*id, self.columns.add_like(*id))).collect::<BTreeMap<_, _>>();
        let (stored, copies) = (fresh(), fresh());
        rename_all(&mut rel, &stored)?;

        limits::CTES.check(self.ctes.len() + 1)?;
        let cte = CteId(self.ctes.len() as u32);
        self.ctes.push(Cte { id: cte, name: "side of a full join".into(), rel });
        let rows =
            Rel::CteRead { cte, columns: stored.iter().map(|(own, stored)| (*own, *stored)).collect() };
        let again = Rel::CteRead {
            cte,
            columns: stored.iter().map(|(own, stored)| (copies[own], *stored)).collect(),
        };
        Ok(Side { rows, number: number[0], again, copies })
    }
}
