//! The rows of a GROUP BY, and of a UNION ALL.

use std::collections::BTreeMap;

use super::{ColumnEstimate, Estimate};
use crate::algebra::{ColumnId, Expr};

impl Estimate {
    /// How many different combinations of values `keys` have.
    pub fn combinations(&self, keys: impl IntoIterator<Item = ColumnEstimate>) -> f64 {
        // A table's columns vary together: a customer's name, phone and address are no more than the customers.
        let mut by_table: BTreeMap<u32, f64> = BTreeMap::new();
        let mut widest: f64 = 1.0;
        let mut computed = 1.0;
        for key in keys {
            let values = key.distinct + f64::from(key.null_share > 0.0);
            widest = widest.max(values);
            if key.is_computed() {
                computed *= values;
            } else {
                let product = by_table.entry(key.origin).or_insert(1.0);
                *product = (*product * values).min(key.origin_rows.max(values));
            }
        }
        let possible = (by_table.values().product::<f64>() * computed).min(f64::MAX);
        distinct_draws(possible, self.rows).max(widest).min(self.rows)
    }

    pub fn aggregate(&self, keys: &[ColumnId], groups: f64, functions: &[(ColumnId, Expr)]) -> Self {
        let keys = keys.iter().filter_map(|id| {
            // Each value now has as many rows as any other.
            self.column(*id).map(|key| (*id, ColumnEstimate { values: None, ..key.clone() }))
        });
        let results = functions.iter().map(|(id, _)| (*id, ColumnEstimate::unknown(groups)));
        Self::new(groups, keys.chain(results))
    }

    /// The rows left of `rows` when each of `tasks` tasks merges its own into `groups` groups.
    pub fn partial_groups(rows: f64, groups: f64, tasks: f64) -> f64 {
        (tasks * distinct_draws(groups, rows / tasks)).max(groups).min(rows.max(tasks))
    }

    pub fn union(columns: &[ColumnId], inputs: &[(&Self, &[ColumnId])]) -> Self {
        let rows = inputs.iter().map(|(input, _)| input.rows).sum::<f64>();
        let merged = columns.iter().enumerate().map(|(at, id)| {
            let parts: Vec<_> =
                inputs.iter().map(|(input, ids)| (input.rows, input.of_expr(&ids[at].expr()))).collect();
            let most =
                |of: fn(&ColumnEstimate) -> f64| parts.iter().map(|(_, part)| of(part)).fold(1.0, f64::max);
            // The branches draw on one domain, unless each labels its rows with a constant.
            let total = parts.iter().map(|(_, part)| part.distinct).sum::<f64>();
            let domain = most(|part| part.domain).max(parts.len() as f64);
            let column = ColumnEstimate {
                domain,
                null_share: parts.iter().map(|(part_rows, part)| part_rows * part.null_share).sum::<f64>()
                    / rows,
                mean_bytes: parts.iter().find_map(|(_, part)| part.mean_bytes),
                ..ColumnEstimate::with_distinct(total.min(domain))
            };
            (*id, column)
        });
        Self::new(rows, merged)
    }
}

/// The expected number of different values in `draws` draws from `values` equally likely ones.
fn distinct_draws(values: f64, draws: f64) -> f64 {
    -values * (-draws / values).exp_m1()
}
