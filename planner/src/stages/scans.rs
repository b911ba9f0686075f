//! Writes a scan into its stage and, if some of its files are not stored as required, into a second.

use linn_common::Result;
use linn_proto::plan::{self, Placement, node::Operator};

use super::{Cutter, Draft, Emitted, wire};
use crate::algebra::{ColumnId, Scan};
use crate::explain::{Line, describe_conditions, describe_exchange};
use crate::rules::Physical;
use crate::search::Node;

fn positions(all: &[usize]) -> Vec<u32> {
    all.iter().map(|at| *at as u32).collect()
}

impl Cutter<'_> {
    pub(super) fn scan(
        &mut self,
        node: &Node,
        scan: &Scan,
        source: usize,
        line: Line,
        draft: &mut Draft,
    ) -> Result<Emitted> {
        let memo = self.memo;
        let carried: Vec<ColumnId> = memo.properties(node.group).columns.iter().copied().collect();
        let column =
            |(id, at): &(ColumnId, usize)| plan::ScanColumn { name: id.name(), position: *at as u32 };
        let whole = plan::Scan {
            source: source as u32,
            columns: scan.columns.iter().map(column).collect(),
            filters: wire::exprs(&scan.filters)?,
            ..Default::default()
        };
        let mut here = plan::Scan { runtime_filters: self.filters.targets(node.group), ..whole.clone() };
        let tail = line.tail + &self.filters.describe_targets(memo, node.group);
        let line = Line { source: Some(source), tail, ..line };
        let Physical::GroupedScan(grouped) = &node.operator else {
            return self.push(Operator::Scan(here), vec![], carried, Some(line), draft);
        };

        self.grouped_sources.insert(source);
        let staying: Vec<usize> = grouped.staying.iter().map(|(part, _)| *part).collect();
        here.parts = positions(&staying);
        here.order = wire::sort_keys(memo, &node.required.order)?;
        here.grouping = Some(plan::ScanGrouping {
            grouping: draft.grouping(),
            fields: grouped
                .staying
                .iter()
                .map(|(_, fields)| plan::PartFields { fields: positions(fields) })
                .collect(),
            essential: draft.roles.essential.contains(&node.group),
            divisible: draft.roles.divisible == Some(node.group),
        });
        if grouped.moving.is_empty() {
            return self.push(Operator::Scan(here), vec![], carried, Some(line), draft);
        }

        let facts = &memo.facts[source];
        let of_parts = |parts: &[usize]| {
            let share = parts.iter().map(|part| facts.parts[*part].rows()).sum::<u64>() as f64
                / facts.kept_rows.max(1) as f64;
            Line { parts: parts.to_vec(), rows: line.rows * share, cost: line.cost * share, ..line.clone() }
        };
        let in_place =
            self.push(Operator::Scan(here), vec![], carried.clone(), Some(of_parts(&staying)), draft)?;

        let mut sending = Draft::default();
        let filters = describe_conditions(memo, &scan.filters);
        let tail = if filters.is_empty() { filters } else { format!(" where {filters}") };
        let rest = Operator::Scan(plan::Scan { parts: positions(&grouped.moving), ..whole });
        let sent = self
            .push(
                rest,
                vec![],
                carried.clone(),
                Some(Line { tail, ..of_parts(&grouped.moving) }),
                &mut sending,
            )?
            .line;
        let sender = self.finish(sending, Placement::Parallel);
        let head = describe_exchange(memo, &node.required);
        let exchange = Line { head, rows: sent.rows, cost: sent.cost, inputs: vec![sent], ..Line::default() };
        let moved = self.receive(
            sender,
            carried.iter().map(|id| (*id, *id)).collect(),
            &node.required,
            exchange,
            draft,
        )?;

        let both = Line {
            head: "Union of partition specs".into(),
            rows: line.rows,
            cost: line.cost,
            ..Line::default()
        };
        self.push(Operator::Union(plan::Union {}), vec![in_place, moved], carried, Some(both), draft)
    }
}
