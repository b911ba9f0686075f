//! Decides which destinations get each row of an output.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::Schema;
use bytes::Bytes;
use datafusion::common::hash_utils::RandomState;
use datafusion::physical_expr::PhysicalExpr;
use linn_common::{Error, Result, Transform};
use linn_functions::{physical, transform, wire};
use linn_proto::cluster::Layout;
use linn_proto::plan::{self, output::Routing};

use super::codec::{batch_of, decode};
use super::hashing::{group_keys, hash_rows, key_in_range, partition_of_hash, ranges_of, transforms_of};

pub(super) enum Router {
    /// Every destination gets every row.
    Copy,
    /// The destinations get equal parts.
    Deal,
    Keyed(KeyRouter),
}

pub(super) struct KeyRouter {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    spread_nulls: bool,
    method: Method,
}

enum Method {
    /// Frequent keys are known by their sorted hashes. Another key with such a hash is treated as frequent on
    /// both sides of the join, which is as right for it as for them.
    Hash {
        frequent: Vec<u64>,
        replicate_frequent: bool,
    },
    Group(Groups),
}

struct Groups {
    /// One for each key; `None` is the range.
    transforms: Vec<Option<Transform>>,
    cuts: Option<ArrayRef>,
    /// The partition of each group that a scan has.
    stored: HashMap<u64, u32, RandomState>,
}

impl Groups {
    fn keys(&self, columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
        let (mut transforms, mut values, mut ranges) = (Vec::new(), Vec::new(), Vec::new());
        for (transform, column) in self.transforms.iter().zip(columns) {
            if let Some(transform) = *transform {
                transforms.push(transform);
                values.push(transform::apply(transform, column)?);
            } else if let Some(cuts) = &self.cuts {
                ranges = ranges_of(column, cuts)?;
            }
        }
        let mut keys = group_keys(&transforms, &values, rows)?;
        keys.iter_mut().zip(ranges).for_each(|(key, range)| *key = key_in_range(*key, range));
        Ok(keys)
    }
}

impl Router {
    /// `schema` is that of the producer's root, and `layout` is the consumer's.
    pub fn new(
        output: &plan::Output,
        schema: &Schema,
        consumer: &plan::Stage,
        layout: &Layout,
    ) -> Result<Self> {
        let compile = |keys: &[Bytes]| -> Result<Vec<_>> {
            keys.iter().map(|key| physical(&wire::decode_expr(key)?, schema)).collect()
        };
        let routing = output.routing.as_ref().ok_or_else(|| Error::internal("an output has no routing"))?;
        Ok(match routing {
            _ if layout.owners.len() == 1 => Self::Copy,
            Routing::Gather(_) => return Err(Error::internal("a gather leads to several partitions")),
            Routing::Broadcast(_) => Self::Copy,
            Routing::Scatter(_) => Self::Deal,
            Routing::ByHash(by) => {
                let keys = compile(&by.keys)?;
                let mut frequent = Vec::new();
                if let [key] = &keys[..] {
                    let one_row = batch_of(Arc::new(Schema::empty()), vec![], 1)?;
                    for literal in compile(&by.frequent)? {
                        let value =
                            cast(&literal.evaluate(&one_row)?.into_array(1)?, &key.data_type(schema)?)?;
                        frequent.extend(hash_rows(&[value], 1)?);
                    }
                }
                frequent.sort_unstable();
                let method = Method::Hash { frequent, replicate_frequent: by.replicate_frequent };
                Self::Keyed(KeyRouter { keys, spread_nulls: by.spread_nulls, method })
            }
            Routing::ByGroup(by) => {
                let position = by.grouping as usize;
                let (grouping, map) = (consumer.groupings.get(position).zip(layout.groupings.get(position)))
                    .ok_or_else(|| Error::internal("an output names a grouping that its consumer lacks"))?;
                let stored = map.keys.iter().copied().zip(map.partitions.iter().copied()).collect();
                let cuts = map
                    .cuts
                    .clone()
                    .map(decode)
                    .transpose()?
                    .and_then(|cuts| cuts.columns().first().cloned());
                let method = Method::Group(Groups { transforms: transforms_of(grouping), cuts, stored });
                Self::Keyed(KeyRouter { keys: compile(&by.keys)?, spread_nulls: by.spread_nulls, method })
            }
        })
    }
}

/// For each destination, the positions of its rows among those that a sender holds.
pub(super) struct Selections {
    pub rows: Vec<Vec<u32>>,
    /// The destination of the next row that may go anywhere.
    turn: usize,
}

impl Selections {
    pub fn new(destinations: usize, first_turn: usize) -> Self {
        Self { rows: vec![Vec::new(); destinations], turn: first_turn % destinations }
    }

    pub fn take_turn(&mut self) -> usize {
        let turn = self.turn;
        self.turn = if turn + 1 == self.rows.len() { 0 } else { turn + 1 };
        turn
    }

    fn spread(&mut self, row: u32) {
        let turn = self.take_turn();
        self.rows[turn].push(row);
    }
}

impl KeyRouter {
    /// Adds the batch's rows, numbered from `first_row`, to the selections.
    pub fn route(&self, batch: &RecordBatch, first_row: u32, selections: &mut Selections) -> Result<()> {
        let count = batch.num_rows();
        let keys = self.keys.iter().map(|key| key.evaluate(batch)?.into_array(count));
        let keys = keys.collect::<Result<Vec<ArrayRef>, _>>()?;
        let nulls = (keys.iter().filter(|_| self.spread_nulls))
            .fold(None, |all, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
        let goes_anywhere =
            |row: u32| nulls.as_ref().is_some_and(|nulls| nulls.is_null((row - first_row) as usize));
        let destinations = selections.rows.len();

        match &self.method {
            Method::Hash { frequent, .. } if frequent.is_empty() && nulls.is_none() => {
                for (row, hash) in (first_row..).zip(hash_rows(&keys, count)?) {
                    selections.rows[partition_of_hash(hash, destinations)].push(row);
                }
            }
            Method::Hash { frequent, replicate_frequent } => {
                for (row, hash) in (first_row..).zip(hash_rows(&keys, count)?) {
                    if goes_anywhere(row) {
                        selections.spread(row);
                    } else if frequent.binary_search(&hash).is_err() {
                        selections.rows[partition_of_hash(hash, destinations)].push(row);
                    } else if *replicate_frequent {
                        selections.rows.iter_mut().for_each(|selection| selection.push(row));
                    } else {
                        selections.spread(row);
                    }
                }
            }
            Method::Group(groups) => {
                for (row, group) in (first_row..).zip(groups.keys(&keys, count)?) {
                    if goes_anywhere(row) {
                        selections.spread(row);
                    } else if let Some(&partition) = groups.stored.get(&group) {
                        selections.rows[partition as usize].push(row);
                    } else {
                        selections.rows[(group % destinations as u64) as usize].push(row);
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use datafusion::prelude::{Expr, col, lit};
    use linn_proto::cluster::GroupMap;

    use super::*;
    use crate::group_key;

    fn encoded(expression: Expr) -> Vec<Bytes> {
        vec![wire::encode_expr(&expression).unwrap().into()]
    }

    /// The rows that each of four partitions gets. The consumer stores the group of key 7 in partition 3.
    fn route(routing: Routing, keys: Vec<Option<i64>>) -> Vec<Vec<u32>> {
        let batch =
            RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from(keys)) as ArrayRef)]).unwrap();
        let groupings = vec![plan::Grouping { transforms: vec![plan::Transform::default()] }];
        let seven = group_key(&[Transform::Identity], &[7i32.into()]).unwrap();
        let layout = Layout {
            owners: vec![0; 4],
            groupings: vec![GroupMap { keys: vec![seven], partitions: vec![3], cuts: None }],
        };
        let output = plan::Output { routing: Some(routing), ..Default::default() };
        let consumer = plan::Stage { groupings, ..Default::default() };
        let Router::Keyed(router) = Router::new(&output, &batch.schema(), &consumer, &layout).unwrap() else {
            panic!("the routing has keys");
        };
        let mut selections = Selections::new(4, 0);
        router.route(&batch, 0, &mut selections).unwrap();
        selections.rows
    }

    fn sorted_sizes(selections: Vec<Vec<u32>>) -> Vec<usize> {
        let mut sizes: Vec<_> = selections.iter().map(Vec::len).collect();
        sizes.sort_unstable();
        sizes
    }

    #[test]
    fn nulls_stay_together_unless_they_may_spread() {
        let by = |spread_nulls| {
            Routing::ByHash(plan::ByHash { keys: encoded(col("k")), spread_nulls, ..Default::default() })
        };
        assert_eq!(sorted_sizes(route(by(false), vec![None; 8])), [0, 0, 0, 8]);
        assert_eq!(sorted_sizes(route(by(true), vec![None; 8])), [2, 2, 2, 2]);
    }

    #[test]
    fn a_frequent_key_is_spread_or_replicated_and_others_are_not() {
        let by = |replicate_frequent| {
            let (keys, frequent) = (encoded(col("k")), encoded(lit(5i32)));
            Routing::ByHash(plan::ByHash { keys, frequent, replicate_frequent, spread_nulls: false })
        };
        let keys = [vec![Some(5); 8], vec![Some(6); 3]].concat();
        assert_eq!(sorted_sizes(route(by(false), keys.clone())), [2, 2, 2, 5]);
        assert_eq!(sorted_sizes(route(by(true), keys)), [8, 8, 8, 11]);
    }

    #[test]
    fn a_row_follows_its_stored_group_and_other_groups_stay_whole() {
        let by =
            Routing::ByGroup(plan::ByGroup { grouping: 0, keys: encoded(col("k")), spread_nulls: false });
        assert_eq!(route(by.clone(), vec![Some(7); 2]), [vec![], vec![], vec![], vec![0, 1]]);
        assert_eq!(sorted_sizes(route(by, vec![Some(8); 5])), [0, 0, 0, 5]);
    }
}
