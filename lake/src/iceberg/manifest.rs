//! Manifest lists and manifests of every format version, decoded into the compact form that is cached.
//!
//! Partition values and bounds stay in Iceberg's single-value form. They get a type only when they are used,
//! so one decoded manifest serves every schema that the table has had.

mod entry;

use linn_common::{Error, Result};

pub(super) use self::entry::{Content, DataFile, Metrics};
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
    /// Where the row ids start of the files that state none. `None` before version 3.
    pub first_row_id: Option<i64>,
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
    /// Those that the manifest's own snapshot took out.
    pub removed: Vec<DataFile>,
    pub counts: Counts,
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
                520 => entry.first_row_id = cursor.integer(shape)?,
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
        let (mut unnumbered_rows, mut sizes) = (0, (0, 0));
        reader.each(|cursor, shape| {
            let (status, mut file) = DataFile::decode(cursor, shape, sizes)?;
            sizes = file.sizes();
            let Counts { files, rows } = &mut manifest.counts;
            files[status as usize] += 1;
            rows[status as usize] = rows[status as usize].saturating_add(file.rows);
            if let Status::Deleted = status {
                manifest.removed.push(file);
            } else {
                file.number_rows(&mut unnumbered_rows);
                manifest.files.push(file);
            }
            Ok(())
        })?;
        Ok(manifest)
    }

    /// Roughly, in memory.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.files.iter().chain(&self.removed).map(DataFile::bytes).sum::<usize>()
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
