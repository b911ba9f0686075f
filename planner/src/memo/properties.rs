//! What holds for a group's rows, whichever of its expressions computes them.

use std::cmp::Reverse;

use itertools::Itertools;
use linn_common::ScanFacts;

use super::{Group, GroupId, Join, Logical, Memo, Phase};
use crate::algebra::{ColumnId, ColumnSet, JoinKind, Scan, SortKey};
use crate::cost::Volume;
use crate::divider::{Divider, can_be_grouped};
use crate::estimate::{ColumnEstimate, Estimate};

/// The most stored layouts that a group offers. Each one multiplies the alternatives of the joins above.
const MOST_LAYOUTS: usize = 6;
/// Guesses for what statistics cannot tell.
const LIST_LENGTH: f64 = 5.0;
const RECURSION_ROUNDS: f64 = 10.0;

/// The partition fields of a table, said of a group's columns.
pub(crate) type Layout = Vec<(ColumnId, Divider)>;

#[derive(Clone, Debug)]
pub(crate) struct Properties {
    /// The columns that the rest of the query reads. No others are carried.
    pub columns: ColumnSet,
    pub estimate: Estimate,
    /// The bytes of one row.
    pub width: f64,
    /// Sets of columns that in every row are equal, or all NULL.
    equal: Vec<Vec<ColumnId>>,
    /// Layouts that are worth asking this group for, because a table in it is stored so. Like `keyed` and
    /// `sorted` they are suggestions: only the search can tell whether one can be had without an exchange.
    pub layouts: Vec<Layout>,
    /// Columns that an operator in this group may have partitioned by already.
    pub keyed: ColumnSet,
    /// The first key of an order that the group's rows may come in for free.
    pub sorted: Option<SortKey>,
    /// A bit for each hint that names all the tables in this group.
    pub hints: u64,
    /// The recursions whose work tables the group reads. It runs once a round, so no exchange may cut it.
    work_tables: Vec<u32>,
}

impl Properties {
    pub fn volume(&self) -> Volume {
        Volume { rows: self.estimate.rows, width: self.width }
    }

    pub fn are_equal(&self, a: ColumnId, b: ColumnId) -> bool {
        a == b || self.equal.iter().any(|set| set.contains(&a) && set.contains(&b))
    }

    pub fn is_in_recursion(&self) -> bool {
        !self.work_tables.is_empty()
    }

    fn equate(&mut self, a: ColumnId, b: ColumnId) {
        let (touched, mut rest): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.equal).into_iter().partition(|set| set.contains(&a) || set.contains(&b));
        let merged: ColumnSet = touched.into_iter().flatten().chain([a, b]).collect();
        rest.push(merged.into_iter().collect());
        self.equal = rest;
    }

    /// Suggests for `to` whatever is suggested for `from`.
    fn suggest_also(&mut self, from: ColumnId, to: ColumnId) {
        for layout in &mut self.layouts {
            let fields = layout.iter().filter(|(column, _)| *column == from);
            let copies: Layout = fields.map(|(_, transform)| (to, *transform)).collect();
            layout.extend(copies);
        }
        if self.keyed.contains(&from) {
            self.keyed.insert(to);
        }
    }

    /// Forgets all about the columns that are not carried.
    fn narrow(&mut self) {
        let columns = &self.columns;
        self.estimate.retain(columns);
        self.keyed.retain(|id| columns.contains(id));
        self.equal.retain_mut(|set| {
            set.retain(|id| columns.contains(id));
            set.len() > 1
        });
        let mut layouts: Vec<Layout> = Vec::new();
        for mut layout in std::mem::take(&mut self.layouts) {
            layout.retain(|(id, _)| columns.contains(id));
            layout.sort();
            layout.dedup();
            if !layout.is_empty() && !layouts.contains(&layout) && layouts.len() < MOST_LAYOUTS {
                layouts.push(layout);
            }
        }
        self.layouts = layouts;
    }
}

impl Memo<'_> {
    /// Makes a group of one expression, which carries `columns`.
    pub(super) fn new_group(
        &mut self,
        operator: Logical,
        inputs: Vec<GroupId>,
        columns: ColumnSet,
        rule: Option<&'static str>,
    ) -> GroupId {
        let below = || inputs.iter().map(|input| self.properties(*input));
        let mut properties = Properties {
            columns,
            estimate: self.estimate(&operator, &inputs),
            width: 0.0,
            equal: below().flat_map(|input| input.equal.clone()).collect(),
            layouts: below().flat_map(|input| input.layouts.clone()).collect(),
            keyed: below().flat_map(|input| input.keyed.iter().copied()).collect(),
            sorted: None,
            hints: below().map(|input| input.hints).reduce(|a, b| a & b).unwrap_or(0),
            work_tables: below().flat_map(|input| input.work_tables.clone()).collect(),
        };
        self.derive(&operator, &inputs, &mut properties);
        properties.narrow();
        properties.width = properties.estimate.width(&properties.columns, &self.columns);

        let group = GroupId(self.groups.len());
        self.groups.push(Group { expressions: Vec::new(), properties });
        self.add(group, operator, inputs, rule);
        group
    }

    /// Amends what was inherited from the inputs.
    fn derive(&self, operator: &Logical, inputs: &[GroupId], properties: &mut Properties) {
        match operator {
            Logical::Scan { scan, source } => {
                let facts = &self.facts[*source];
                properties.layouts = self.stored_layouts(scan, facts);
                for (a, b) in scan.equal_columns() {
                    properties.equate(a, b);
                    properties.suggest_also(a, b);
                }
                properties.sorted = scan.sort_keys(&facts.sort_order).first().copied();
                let hints = self.query.hints.iter().take(u64::BITS as usize).enumerate();
                let naming = hints.filter(|(_, hint)| hint.relations.contains(&scan.relation));
                properties.hints = naming.map(|(bit, _)| 1 << bit).sum();
            }
            Logical::Filter { .. } => properties.sorted = self.properties(inputs[0]).sorted,
            Logical::Project { origins, .. } => {
                properties.sorted = self.properties(inputs[0]).sorted;
                for (item, origin) in origins.iter().filter(|(item, origin)| item != origin) {
                    self.terms
                        .sources(*origin)
                        .into_iter()
                        .for_each(|source| properties.suggest_also(source, *item));
                    if self.terms.is_column(*origin) {
                        properties.equate(*item, *origin);
                    }
                }
            }
            Logical::Join(join) => self.derive_join(join, properties),
            Logical::Aggregate(aggregate, _) => properties.keyed.extend(&aggregate.keys),
            Logical::Window { partition_by, .. } => {
                properties.keyed.extend(partition_by);
                properties.sorted = partition_by.first().copied().map(SortKey::ascending);
            }
            Logical::Limit { order_by, .. } => {
                properties.layouts.clear();
                properties.sorted = order_by.first().copied();
            }
            Logical::Union { columns, branches } => {
                for (from, to) in
                    branches.iter().take(MOST_LAYOUTS).flat_map(|branch| branch.iter().zip(columns))
                {
                    properties.suggest_also(*from, *to);
                }
            }
            Logical::WorkTable { id, .. } => properties.work_tables.push(*id),
            Logical::Recursive { id, .. } => properties.work_tables.retain(|other| other != id),
            Logical::Values { .. }
            | Logical::Series { .. }
            | Logical::Expand { .. }
            | Logical::Unnest { .. }
            | Logical::CteRead { .. }
            | Logical::Sink { .. } => {}
        }
    }

    fn derive_join(&self, join: &Join, properties: &mut Properties) {
        for key in &join.keys {
            let [left, right] = key.sides;
            if join.kind == JoinKind::Inner && self.terms.is_column(left) && self.terms.is_column(right) {
                properties.equate(left, right);
            }
            let sources = [self.terms.sources(left), self.terms.sources(right)].concat();
            properties.keyed.extend(&sources);
            if !properties.layouts.is_empty() {
                for (from, to) in itertools::iproduct!(&sources, &sources).filter(|(from, to)| from != to) {
                    properties.suggest_also(*from, *to);
                }
            }
        }
    }

    /// The layouts that a scan can be read in, on the columns that it reads. Those of the most rows come first.
    fn stored_layouts(&self, scan: &Scan, facts: &ScanFacts) -> Vec<Layout> {
        let column =
            |position| scan.column_at(position).filter(|id| can_be_grouped(self.columns.data_type(*id)));
        let parts = facts.parts.iter().sorted_by_key(|part| Reverse(part.rows()));
        let mut layouts: Vec<Layout> = parts
            .map(|part| {
                let fields = part.layout.iter();
                fields
                    .filter_map(|field| Some((column(field.column)?, Divider::Transform(field.transform))))
                    .collect()
            })
            .collect();
        // Ranges can divide the partitions of another column further, as of `days(day)` by user.
        let fields = layouts.first().cloned().unwrap_or_default();
        for key in facts.clustering.iter().filter_map(|clustering| column(clustering.column)) {
            let others = fields.iter().copied().filter(|(id, _)| *id != key);
            layouts.push(others.chain([(key, Divider::Range)]).collect());
        }
        layouts
    }

    fn estimate(&self, operator: &Logical, inputs: &[GroupId]) -> Estimate {
        let input = |at: usize| &self.properties(inputs[at]).estimate;
        let union = |columns: &[ColumnId], branches: &[Vec<ColumnId>]| {
            let parts: Vec<_> =
                branches.iter().enumerate().map(|(at, branch)| (input(at), &branch[..])).collect();
            Estimate::union(columns, &parts)
        };
        let unique = |rows: usize, columns: &[ColumnId]| {
            Estimate::new(
                rows as f64,
                columns.iter().map(|id| (*id, ColumnEstimate::with_distinct(rows as f64))),
            )
        };
        match operator {
            Logical::Scan { scan, source } => {
                Estimate::of_scan(scan, &self.facts[*source], self.groups.len() as u32, &self.columns)
            }
            Logical::Values { columns, rows } => unique(rows.len(), columns),
            Logical::Series { column, count, .. } => unique(*count as usize, &[*column]),
            Logical::WorkTable { columns, .. } => unique(RECURSION_ROUNDS as usize, columns),
            Logical::Sink { reports } => unique(1, &[*reports]),
            Logical::Filter { conditions } => input(0).filter(conditions, &self.columns),
            Logical::Project { items, .. } => {
                input(0).with(items.iter().map(|(id, expr)| (*id, input(0).of_expr(expr))))
            }
            Logical::Join(join) => {
                let joined = self.join_estimate(&join.keys, [inputs[0], inputs[1]]);
                let joined =
                    joined.output(join.kind, join.conditions.iter().map(AsRef::as_ref), &self.columns);
                match join.afterwards.is_empty() {
                    true => joined,
                    false => joined.filter(join.afterwards.iter().map(AsRef::as_ref), &self.columns),
                }
            }
            Logical::Aggregate(aggregate, phase) => {
                let groups = self.count_groups(inputs[0], &aggregate.keys);
                let rows = match phase {
                    Phase::Partial => Estimate::partial_groups(input(0).rows, groups, self.model.threads),
                    Phase::Complete | Phase::Final => groups,
                };
                input(0).aggregate(&aggregate.keys, rows, &aggregate.functions)
            }
            Logical::Expand { columns, rows } => {
                let column = |(at, id): (usize, &ColumnId)| {
                    let choices = rows.iter().map(|row| input(0).of_expr(&row[at]));
                    let nulls =
                        choices.clone().map(|choice| choice.null_share).sum::<f64>() / rows.len() as f64;
                    let widest = choices.max_by(|a, b| a.distinct.total_cmp(&b.distinct));
                    let widest = widest.filter(|widest| widest.distinct > 1.0);
                    let widest = widest.unwrap_or_else(|| ColumnEstimate::with_distinct(rows.len() as f64));
                    (*id, ColumnEstimate { null_share: nulls, ..widest.converted() })
                };
                input(0).repeated(rows.len() as f64).with(columns.iter().enumerate().map(column))
            }
            Logical::Window { partition_by, functions, .. } => {
                let per_partition = input(0).rows / self.count_groups(inputs[0], partition_by);
                input(0)
                    .with(functions.iter().map(|(id, _)| (*id, ColumnEstimate::with_distinct(per_partition))))
            }
            Logical::Limit { offset, fetch, partial, .. } => {
                let tasks = if *partial { self.model.threads } else { 1.0 };
                let rows = (input(0).rows - *offset as f64)
                    .min(fetch.map_or(f64::MAX, |fetch| fetch as f64 * tasks));
                input(0).keep_share(rows.max(0.0) / input(0).rows)
            }
            Logical::Union { columns, branches } => union(columns, branches),
            Logical::Recursive { columns, branches, .. } => {
                union(columns, branches).repeated(RECURSION_ROUNDS)
            }
            Logical::Unnest { .. } => input(0).repeated(LIST_LENGTH),
            Logical::CteRead { cte, columns } => match self.ctes.get(cte) {
                Some(group) => {
                    let shared = &self.properties(*group).estimate;
                    let copy = |(ours, its): &(ColumnId, ColumnId)| {
                        // Two readers of one CTE are two tables.
                        let column = shared.of_expr(&its.expr());
                        let origin = self.groups.len() as u32;
                        (
                            *ours,
                            ColumnEstimate {
                                origin,
                                origin_rows: shared.rows,
                                table_rows: shared.rows,
                                ..column
                            },
                        )
                    };
                    Estimate::new(shared.rows, columns.iter().map(copy))
                }
                None => unique(1, &[]),
            },
        }
    }

    /// How many groups a GROUP BY of `keys` makes of a group's rows.
    pub(super) fn count_groups(&self, input: GroupId, keys: &[ColumnId]) -> f64 {
        let properties = self.properties(input);
        let is_new =
            |at: &usize| !keys[..*at].iter().any(|earlier| properties.are_equal(*earlier, keys[*at]));
        let distinct_keys = (0..keys.len()).filter(is_new).map(|at| self.key_estimate(input, keys[at]));
        properties.estimate.combinations(distinct_keys).max(1.0)
    }
}
