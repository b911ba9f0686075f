//! What a manifest says of one data or delete file.
//!
//! An entry may leave its snapshot, sequence numbers and row ids to be inherited from the manifest list. Those
//! can differ between the lists that name one manifest, so they are worked out on use and never cached.

use std::num::NonZeroU64;
use std::ops::Range;

use linn_common::{Error, Result};

use super::{ManifestFile, Status, amount, refuse_key};
use crate::data::FILE_PATH_ID;
use crate::iceberg::avro::{Cursor, Shape, corrupt};

/// The values are those that manifests store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::iceberg) enum Content {
    #[default]
    Data = 0,
    /// Deletion vectors too.
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

#[derive(Clone, Debug, Default)]
pub(in crate::iceberg) struct DataFile {
    pub content: Content,
    /// By the manifest's own snapshot.
    pub is_added: bool,
    pub path: Box<str>,
    /// As the manifest spells it, such as `PARQUET`.
    pub format: Box<str>,
    pub rows: u64,
    pub size: u64,
    pub partition: Vec<Option<Box<[u8]>>>,
    pub split_offsets: Vec<u64>,
    pub sort_order_id: Option<i64>,
    pub equality_ids: Vec<i32>,
    pub referenced_file: Option<Box<str>>,
    /// Where a deletion vector lies in its file.
    pub blob: Option<Range<u64>>,
    snapshot_id: Option<i64>,
    sequence_number: Option<i64>,
    file_sequence_number: Option<i64>,
    first_row_id: Option<i64>,
    /// The rows of the earlier live files of the manifest that state no first row id.
    unnumbered_rows_before: i64,
    /// Sorted by field id.
    metrics: Vec<Metrics>,
    bounds: Vec<u8>,
}

/// What a manifest says of one field in one file. A cached table has millions, so they are kept small.
#[derive(Clone, Debug, Default)]
pub(in crate::iceberg) struct Metrics {
    pub id: i32,
    /// Each is one more than it stands for.
    amounts: [Option<NonZeroU64>; 4],
    bounds: [Option<Range<u32>>; 2],
}

impl Metrics {
    pub fn stored_bytes(&self) -> Option<u64> {
        self.amount(0)
    }

    /// NULL and NaN included.
    pub fn values(&self) -> Option<u64> {
        self.amount(1)
    }

    pub fn nulls(&self) -> Option<u64> {
        self.amount(2)
    }

    pub fn nans(&self) -> Option<u64> {
        self.amount(3)
    }

    fn amount(&self, which: usize) -> Option<u64> {
        self.amounts[which].map(|amount| amount.get() - 1)
    }
}

impl DataFile {
    /// The snapshot that added the file, or for a removed one, that removed it.
    pub fn snapshot_id(&self, manifest: &ManifestFile) -> i64 {
        self.snapshot_id.unwrap_or(manifest.added_snapshot_id)
    }

    /// The age of the file's rows, which decides what deletes apply.
    pub fn sequence_number(&self, manifest: &ManifestFile) -> i64 {
        self.sequence_number.unwrap_or(manifest.sequence_number)
    }

    /// That of the commit which added the file. Early writers did not keep it.
    pub fn file_sequence_number(&self, manifest: &ManifestFile) -> Option<i64> {
        let inherits = self.is_added || manifest.sequence_number == 0;
        self.file_sequence_number.or(inherits.then_some(manifest.sequence_number))
    }

    /// `None` in a snapshot from before version 3, and for a delete file.
    pub fn first_row_id(&self, manifest: &ManifestFile) -> Option<i64> {
        let start = manifest.first_row_id.filter(|_| self.content == Content::Data)?;
        self.first_row_id.or(start.checked_add(self.unnumbered_rows_before))
    }

    pub fn is_vector(&self) -> bool {
        self.content == Content::PositionDeletes && self.format.eq_ignore_ascii_case("puffin")
    }

    /// The data file that all of a file's position deletes are for, if that is known.
    pub fn only_target(&self) -> Option<&str> {
        self.referenced_file.as_deref().or_else(|| match self.bounds(self.metrics(FILE_PATH_ID)?) {
            [Some(lower), Some(upper)] if lower == upper && self.content == Content::PositionDeletes => {
                str::from_utf8(lower).ok()
            }
            _ => None,
        })
    }

    /// Refuses a file that a scan could not read.
    pub fn check_format(&self) -> Result<()> {
        if self.format.eq_ignore_ascii_case("parquet") || self.is_vector() {
            return Ok(());
        }
        let (Self { path, format, .. }, is_data) = (self, self.content == Content::Data);
        let kind = if is_data { "data" } else { "delete" };
        Err(Error::unsupported(format!("the {kind} file `{path}` is {format}, and linn reads only Parquet")))
    }

    pub fn all_metrics(&self) -> &[Metrics] {
        &self.metrics
    }

    pub fn metrics(&self, field_id: i32) -> Option<&Metrics> {
        let found = self.metrics.binary_search_by_key(&field_id, |metrics| metrics.id);
        found.ok().map(|found| &self.metrics[found])
    }

    /// The lower and upper bound.
    pub fn bounds(&self, metrics: &Metrics) -> [Option<&[u8]>; 2] {
        metrics.bounds.each_ref().map(|range| {
            range.as_ref().and_then(|range| self.bounds.get(range.start as usize..range.end as usize))
        })
    }

    /// Roughly, in memory.
    pub(super) fn bytes(&self) -> usize {
        let texts = self.path.len() + self.referenced_file.as_ref().map_or(0, |path| path.len());
        let lists = size_of_val(&self.metrics[..]) + size_of_val(&self.split_offsets[..]);
        size_of::<Self>() + texts + self.bounds.len() + 32 * self.partition.len() + lists
    }

    /// Is called for each live file of a manifest in turn, with a count that starts at 0.
    pub(super) fn number_rows(&mut self, unnumbered_rows: &mut i64) {
        if self.first_row_id.is_none() {
            self.unnumbered_rows_before = *unnumbered_rows;
            *unnumbered_rows = unnumbered_rows.saturating_add_unsigned(self.rows);
        }
    }

    /// How many metrics it has, and how many bytes of bounds. The next file most likely has as many.
    pub(super) fn sizes(&self) -> (usize, usize) {
        (self.metrics.len(), self.bounds.len())
    }

    pub(super) fn decode(
        cursor: &mut Cursor,
        shape: &Shape,
        (metrics, bounds): (usize, usize),
    ) -> Result<(Status, Self)> {
        let (metrics, bounds) = (Vec::with_capacity(metrics), Vec::with_capacity(bounds));
        let (mut status, mut file) = (None, Self { metrics, bounds, ..Self::default() });
        cursor.record(shape, |cursor, id, shape| {
            match id {
                Some(0) => status = cursor.integer(shape)?,
                Some(1) => file.snapshot_id = cursor.integer(shape)?,
                Some(2) => file.decode_file(cursor, shape)?,
                Some(3) => file.sequence_number = cursor.integer(shape)?,
                Some(4) => file.file_sequence_number = cursor.integer(shape)?,
                _ => cursor.skip(shape)?,
            }
            Ok(())
        })?;
        file.is_added = status == Some(Status::Added as i64);
        let mut known = [Status::Existing, Status::Added, Status::Deleted].into_iter();
        let status = known.find(|known| status == Some(*known as i64));
        Ok((status.ok_or_else(|| corrupt("an entry has no status"))?, file))
    }

    fn decode_file(&mut self, cursor: &mut Cursor, shape: &Shape) -> Result<()> {
        let (mut offset, mut length) = (None, None);
        let required = |amount: Option<u64>| amount.ok_or_else(|| corrupt("a file has no size"));
        cursor.record(shape, |cursor, id, shape| {
            match id.unwrap_or_default() {
                100 => self.path = cursor.text(shape)?.into(),
                101 => self.format = cursor.text(shape)?.into(),
                102 => cursor.record(shape, |cursor, _, shape| {
                    cursor.single_value(shape).map(|value| self.partition.push(value))
                })?,
                103 => self.rows = required(amount(cursor, shape)?)?,
                104 => self.size = required(amount(cursor, shape)?)?,
                108 => self.decode_amounts(cursor, shape, 0)?,
                109 => self.decode_amounts(cursor, shape, 1)?,
                110 => self.decode_amounts(cursor, shape, 2)?,
                137 => self.decode_amounts(cursor, shape, 3)?,
                125 => self.decode_bounds(cursor, shape, 0)?,
                128 => self.decode_bounds(cursor, shape, 1)?,
                131 => refuse_key(cursor, shape)?,
                132 => cursor.array(shape, |cursor, shape| {
                    amount(cursor, shape).map(|offset| self.split_offsets.extend(offset))
                })?,
                134 => {
                    self.content = match cursor.integer(shape)? {
                        None | Some(0) => Content::Data,
                        Some(1) => Content::PositionDeletes,
                        Some(2) => Content::EqualityDeletes,
                        Some(_) => return Err(corrupt("a file holds neither data nor deletes")),
                    }
                }
                135 => cursor.array(shape, |cursor, shape| {
                    cursor.integer(shape).map(|id| self.equality_ids.extend(id.map(|id| id as i32)))
                })?,
                140 => self.sort_order_id = cursor.integer(shape)?,
                142 => self.first_row_id = cursor.integer(shape)?,
                143 => {
                    self.referenced_file =
                        Some(cursor.text(shape)?).filter(|path| !path.is_empty()).map(Box::from)
                }
                144 => offset = amount(cursor, shape)?,
                145 => length = amount(cursor, shape)?,
                _ => cursor.skip(shape)?,
            }
            Ok(())
        })?;
        self.blob = offset.zip(length).map(|(offset, length)| offset..offset + length);
        self.metrics.shrink_to_fit();
        self.bounds.shrink_to_fit();
        if self.is_vector() && (self.blob.is_none() || self.referenced_file.is_none()) {
            return Err(corrupt("a deletion vector has no place or no data file"));
        }
        if self.content == Content::EqualityDeletes && self.equality_ids.is_empty() {
            return Err(corrupt("an equality delete compares no column"));
        }
        Ok(())
    }

    fn decode_amounts(&mut self, cursor: &mut Cursor, shape: &Shape, which: usize) -> Result<()> {
        let mut next = 0;
        cursor.by_field_id(shape, |cursor, id, shape| {
            let amount = amount(cursor, shape)?.and_then(|amount| NonZeroU64::new(amount + 1));
            self.metrics_mut(id, &mut next).amounts[which] = amount;
            Ok(())
        })
    }

    fn decode_bounds(&mut self, cursor: &mut Cursor, shape: &Shape, which: usize) -> Result<()> {
        let mut next = 0;
        cursor.by_field_id(shape, |cursor, id, shape| {
            if let Some(bound) = cursor.bytes(shape)?
                && let Ok(end) = u32::try_from(self.bounds.len() + bound.len())
            {
                self.metrics_mut(id, &mut next).bounds[which] = Some(self.bounds.len() as u32..end);
                self.bounds.extend_from_slice(bound);
            }
            Ok(())
        })
    }

    /// Ids mostly ascend, so `next`, the position after the last one found, is tried first.
    fn metrics_mut(&mut self, id: i32, next: &mut usize) -> &mut Metrics {
        let position = match self.metrics.get(*next) {
            Some(metrics) if metrics.id == id => *next,
            _ => self.metrics.binary_search_by_key(&id, |metrics| metrics.id).unwrap_or_else(|position| {
                self.metrics.insert(position, Metrics { id, ..Metrics::default() });
                position
            }),
        };
        *next = position + 1;
        &mut self.metrics[position]
    }
}
