//! Manifest lists and manifests of every format version, decoded into the compact form that is cached.
//!
//! Partition values and bounds stay in Iceberg's single-value form. They get a type only when they are used,
//! so one decoded manifest serves every schema that the table has had.

use std::ops::Range;

use linn_common::{Error, Result};

use super::avro::{Cursor, Reader, Shape, corrupt};

/// An entry of a manifest list.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ManifestFile {
    pub path: String,
    pub length: i64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    /// Version 1 may leave them out.
    pub counts: Option<Counts>,
    /// One for each partition field.
    pub partitions: Option<Vec<PartitionSummary>>,
}

/// A manifest's entries by [`Status`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub files: [u64; 3],
    pub rows: [u64; 3],
}

/// The values are those that manifests store.
#[derive(Clone, Copy)]
pub(super) enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PartitionSummary {
    pub has_null: bool,
    pub has_nan: Option<bool>,
    pub lower: Option<Box<[u8]>>,
    pub upper: Option<Box<[u8]>>,
}

#[derive(Debug, Default)]
pub(super) struct Manifest {
    /// The ids of the fields of each file's `partition`.
    pub partition_ids: Vec<Option<i32>>,
    /// The files that are part of the table: those not marked as deleted.
    pub files: Vec<DataFile>,
    pub counts: Counts,
}

#[derive(Debug, Default)]
pub(super) struct DataFile {
    pub path: Box<str>,
    pub rows: u64,
    pub size: u64,
    pub partition: Vec<Option<Box<[u8]>>>,
    pub split_offsets: Vec<u64>,
    pub sort_order_id: Option<i64>,
    /// Sorted by field id.
    metrics: Vec<Metrics>,
    bounds: Vec<u8>,
}

/// What a manifest says of one field in one file.
#[derive(Clone, Debug, Default)]
pub(super) struct Metrics {
    id: i32,
    pub stored_bytes: Option<u64>,
    pub nulls: Option<u64>,
    pub nans: Option<u64>,
    lower: Option<Range<u32>>,
    upper: Option<Range<u32>>,
}

impl Counts {
    pub fn live_files(&self) -> u64 {
        self.files[Status::Existing as usize].saturating_add(self.files[Status::Added as usize])
    }

    pub fn live_rows(&self) -> u64 {
        self.rows[Status::Existing as usize].saturating_add(self.rows[Status::Added as usize])
    }
}

impl ManifestFile {
    pub fn may_have_live_files(&self) -> bool {
        self.counts.is_none_or(|counts| counts.live_files() > 0)
    }

    pub fn decode_list(bytes: &[u8]) -> Result<Vec<Self>> {
        let reader = Reader::new(bytes)?;
        require_fields(&reader.shape, &[500, 502])?;
        let mut list = Vec::new();
        reader.each(|cursor, shape| Self::decode(cursor, shape).map(|entry| list.push(entry)))?;
        Ok(list)
    }

    fn decode(cursor: &mut Cursor, shape: &Shape) -> Result<Self> {
        let mut entry = Self::default();
        let (mut files, mut rows) = ([None; 3], [None; 3]);
        cursor.record(shape, |cursor, id, shape| {
            match id.unwrap_or_default() {
                500 => entry.path = cursor.text(shape)?.to_string(),
                501 => entry.length = cursor.integer(shape)?.unwrap_or_default(),
                502 => entry.spec_id = cursor.integer(shape)?.unwrap_or_default() as i32,
                503 => entry.added_snapshot_id = cursor.integer(shape)?.unwrap_or_default(),
                504 => files[Status::Added as usize] = amount(cursor, shape)?,
                505 => files[Status::Existing as usize] = amount(cursor, shape)?,
                506 => files[Status::Deleted as usize] = amount(cursor, shape)?,
                507 => entry.partitions = PartitionSummary::decode_all(cursor, shape)?,
                512 => rows[Status::Added as usize] = amount(cursor, shape)?,
                513 => rows[Status::Existing as usize] = amount(cursor, shape)?,
                514 => rows[Status::Deleted as usize] = amount(cursor, shape)?,
                515 => entry.sequence_number = cursor.integer(shape)?.unwrap_or_default(),
                516 => entry.min_sequence_number = cursor.integer(shape)?.unwrap_or_default(),
                517 => entry.holds_deletes = cursor.integer(shape)?.is_some_and(|content| content != 0),
                519 => refuse_key(cursor, shape)?,
                _ => cursor.skip(shape)?,
            }
            Ok(())
        })?;
        let all = |[a, b, c]: [Option<u64>; 3]| Some([a?, b?, c?]);
        entry.counts = all(files).zip(all(rows)).map(|(files, rows)| Counts { files, rows });
        Ok(entry)
    }
}

impl PartitionSummary {
    fn decode_all(cursor: &mut Cursor, shape: &Shape) -> Result<Option<Vec<Self>>> {
        let shape = cursor.branch(shape)?;
        let mut all = Vec::new();
        cursor.array(shape, |cursor, shape| Self::decode(cursor, shape).map(|summary| all.push(summary)))?;
        Ok((!matches!(shape, Shape::Null)).then_some(all))
    }

    fn decode(cursor: &mut Cursor, shape: &Shape) -> Result<Self> {
        let mut summary = Self { has_null: true, ..Self::default() };
        cursor.record(shape, |cursor, id, shape| {
            match id.unwrap_or_default() {
                509 => summary.has_null = cursor.integer(shape)? != Some(0),
                510 => summary.lower = cursor.bytes(shape)?.map(Box::from),
                511 => summary.upper = cursor.bytes(shape)?.map(Box::from),
                518 => summary.has_nan = cursor.integer(shape)?.map(|flag| flag != 0),
                _ => cursor.skip(shape)?,
            }
            Ok(())
        })?;
        Ok(summary)
    }
}

impl Manifest {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let reader = Reader::new(bytes)?;
        require_fields(&reader.shape, &[0, 2])?;
        let file_shape = reader.shape.field(2).unwrap_or(&Shape::Null);
        require_fields(file_shape, &[100, 101, 103, 104])?;
        let partition = file_shape.field(102).map(Shape::fields).unwrap_or_default();
        let mut manifest =
            Self { partition_ids: partition.iter().map(|(id, _)| *id).collect(), ..Self::default() };
        reader.each(|cursor, shape| {
            let (mut status, mut file, mut refusal) = (None, DataFile::default(), None);
            cursor.record(shape, |cursor, id, shape| {
                match id {
                    Some(0) => status = amount(cursor, shape)?,
                    Some(2) => refusal = file.decode(cursor, shape)?,
                    _ => cursor.skip(shape)?,
                }
                Ok(())
            })?;
            let status =
                status.filter(|status| *status < 3).ok_or_else(|| corrupt("an entry has no status"))?;
            let Counts { files, rows } = &mut manifest.counts;
            files[status as usize] += 1;
            rows[status as usize] = rows[status as usize].saturating_add(file.rows);
            if status != Status::Deleted as u64 {
                refusal.map_or(Ok(()), Err)?;
                manifest.files.push(file);
            }
            Ok(())
        })?;
        Ok(manifest)
    }

    /// Roughly, in memory.
    pub fn bytes(&self) -> usize {
        let of_file = |file: &DataFile| {
            let lists = size_of_val(&file.metrics[..]) + size_of_val(&file.split_offsets[..]);
            size_of::<DataFile>() + file.path.len() + file.bounds.len() + 32 * file.partition.len() + lists
        };
        size_of::<Self>() + self.files.iter().map(of_file).sum::<usize>()
    }
}

impl DataFile {
    pub fn metrics(&self, field_id: i32) -> Option<&Metrics> {
        self.metrics
            .binary_search_by_key(&field_id, |metrics| metrics.id)
            .ok()
            .map(|found| &self.metrics[found])
    }

    /// The lower and upper bound.
    pub fn bounds(&self, metrics: &Metrics) -> [Option<&[u8]>; 2] {
        [&metrics.lower, &metrics.upper].map(|range| {
            range.as_ref().and_then(|range| self.bounds.get(range.start as usize..range.end as usize))
        })
    }

    /// Returns the reason why a scan could not read the file, if there is one.
    fn decode(&mut self, cursor: &mut Cursor, shape: &Shape) -> Result<Option<Error>> {
        let (mut format, mut content) = ("", 0);
        let required = |amount: Option<u64>| amount.ok_or_else(|| corrupt("a file has no size"));
        cursor.record(shape, |cursor, id, shape| {
            match id.unwrap_or_default() {
                100 => self.path = cursor.text(shape)?.into(),
                101 => format = cursor.text(shape)?,
                102 => cursor.record(shape, |cursor, _, shape| {
                    cursor.single_value(shape).map(|value| self.partition.push(value))
                })?,
                103 => self.rows = required(amount(cursor, shape)?)?,
                104 => self.size = required(amount(cursor, shape)?)?,
                108 => self.decode_amounts(cursor, shape, |metrics| &mut metrics.stored_bytes)?,
                110 => self.decode_amounts(cursor, shape, |metrics| &mut metrics.nulls)?,
                137 => self.decode_amounts(cursor, shape, |metrics| &mut metrics.nans)?,
                125 => self.decode_bounds(cursor, shape, |metrics| &mut metrics.lower)?,
                128 => self.decode_bounds(cursor, shape, |metrics| &mut metrics.upper)?,
                131 => refuse_key(cursor, shape)?,
                132 => cursor.array(shape, |cursor, shape| {
                    amount(cursor, shape).map(|offset| self.split_offsets.extend(offset))
                })?,
                134 => content = cursor.integer(shape)?.unwrap_or_default(),
                140 => self.sort_order_id = cursor.integer(shape)?,
                _ => cursor.skip(shape)?,
            }
            Ok(())
        })?;
        self.metrics.shrink_to_fit();
        self.bounds.shrink_to_fit();
        let refusal = match content {
            0 if format.eq_ignore_ascii_case("parquet") => return Ok(None),
            0 => format!("the data file `{}` is {format}, and linn reads only Parquet", self.path),
            _ => format!("`{}` is a delete file, and linn does not read delete files", self.path),
        };
        Ok(Some(Error::unsupported(refusal)))
    }

    fn decode_amounts(
        &mut self,
        cursor: &mut Cursor,
        shape: &Shape,
        place: fn(&mut Metrics) -> &mut Option<u64>,
    ) -> Result<()> {
        cursor.by_field_id(shape, |cursor, id, shape| {
            *place(self.metrics_mut(id)) = amount(cursor, shape)?;
            Ok(())
        })
    }

    fn decode_bounds(
        &mut self,
        cursor: &mut Cursor,
        shape: &Shape,
        place: fn(&mut Metrics) -> &mut Option<Range<u32>>,
    ) -> Result<()> {
        cursor.by_field_id(shape, |cursor, id, shape| {
            if let Some(bound) = cursor.bytes(shape)?
                && let Ok(end) = u32::try_from(self.bounds.len() + bound.len())
            {
                *place(self.metrics_mut(id)) = Some(self.bounds.len() as u32..end);
                self.bounds.extend_from_slice(bound);
            }
            Ok(())
        })
    }

    fn metrics_mut(&mut self, id: i32) -> &mut Metrics {
        let position =
            self.metrics.binary_search_by_key(&id, |metrics| metrics.id).unwrap_or_else(|position| {
                self.metrics.insert(position, Metrics { id, ..Metrics::default() });
                position
            });
        &mut self.metrics[position]
    }
}

/// A count or a size. Some writers say "unknown" with a negative one.
fn amount(cursor: &mut Cursor, shape: &Shape) -> Result<Option<u64>> {
    Ok(cursor.integer(shape)?.and_then(|amount| amount.try_into().ok()))
}

fn refuse_key(cursor: &mut Cursor, shape: &Shape) -> Result<()> {
    match cursor.bytes(shape)? {
        Some([_, ..]) => {
            Err(Error::unsupported("the table is encrypted, and linn does not read encrypted files"))
        }
        _ => Ok(()),
    }
}

fn require_fields(shape: &Shape, ids: &[i32]) -> Result<()> {
    match ids.iter().find(|id| shape.field(**id).is_none()) {
        Some(id) => Err(corrupt(&format!("it has no field with the id {id}"))),
        None => Ok(()),
    }
}
