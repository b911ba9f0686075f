//! Names data files, and removes those of a write that failed.
//!
//! Folders are named after partitions for people's sake only: readers take partition values from manifests.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use linn_common::{Error, Result, Transform};
use uuid::Uuid;

use super::TableSinkSpec;
use crate::data::storage::{OutputFile, io_error, local_path, sync_all, walk};
use crate::data::types::is_uuid;

/// Leaves room in the 255 bytes that file systems allow a name.
const LONGEST_PART: usize = 100;

/// The files of one sink. Unless they are kept, dropping it removes them.
pub struct NewFiles {
    location: String,
    /// Differs between sinks, and between two attempts at one task.
    stem: String,
    paths: Vec<PathBuf>,
    /// The folders in which a name was added.
    changed: BTreeSet<PathBuf>,
}

impl NewFiles {
    pub fn new(spec: &TableSinkSpec) -> Self {
        Self {
            location: spec.location.trim_end_matches('/').to_string(),
            stem: format!("{}-{:016x}", spec.file_prefix, Uuid::new_v4().as_u64_pair().1),
            paths: Vec::new(),
            changed: BTreeSet::new(),
        }
    }

    /// An empty file in `folder`, which comes from [`partition_folder`], and its location.
    pub fn create(&mut self, folder: &str) -> Result<(OutputFile, String)> {
        let location = format!("{}/{folder}{}-{:05}.parquet", self.location, self.stem, self.paths.len());
        let path = local_path(&location)?;
        // Another sink may have made a folder and not synced its name yet, so all up to the table's count.
        let depth = folder.matches('/').count() + 2;
        let missing = path.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
        let folders = path.ancestors().skip(1).take(depth.max(missing + 1));
        self.changed.extend(folders.filter(|folder| !folder.as_os_str().is_empty()).map(Path::to_path_buf));
        let file = OutputFile::create(path.into());
        let file = file.map_err(|error| io_error(error).context(format!("cannot create {location}")))?;
        self.paths.push(path.into());
        Ok((file, location))
    }

    /// Makes the files durable, and leaves them to whoever commits them.
    pub fn keep(mut self) -> Result<()> {
        sync_all(&self.paths.iter().chain(&self.changed).collect::<Vec<_>>())?;
        self.paths.clear();
        Ok(())
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        for path in &self.paths {
            if let Err(error) = remove(path) {
                tracing::warn!(?path, %error, "cannot remove a file of an unfinished write");
            }
        }
    }
}

/// Removes every file that sinks of this spec wrote, reported or not. For a write that surely did not commit.
pub fn remove_written_files(spec: &TableSinkSpec) -> Result<()> {
    if spec.file_prefix.is_empty() {
        return Err(Error::internal("a write has no prefix to tell its files by"));
    }
    let prefix = format!("{}-", spec.file_prefix);
    let mut visit = |path: PathBuf| {
        let is_ours =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        if is_ours { remove(&path) } else { Ok(()) }
    };
    let folder = local_path(&spec.location)?;
    let removed = if folder.exists() { walk(folder, &mut visit) } else { Ok(()) };
    removed.map_err(|error| io_error(error).context(format!("cannot clean up {}", spec.location)))
}

fn remove(path: &Path) -> std::io::Result<()> {
    std::fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// `name=value/` for each partition field.
pub fn partition_folder(spec: &TableSinkSpec, values: &[ScalarValue]) -> String {
    let mut folder = String::new();
    for ((name, field), value) in spec.partition.iter().zip(values) {
        escape(name, &mut folder);
        folder.push('=');
        escape(&spell(field.transform, value, spec.schema.field(field.column)), &mut folder);
        folder.push('/');
    }
    folder
}

fn spell(transform: Transform, value: &ScalarValue, source: &Field) -> String {
    match (transform, value) {
        _ if value.is_null() => "null".into(),
        (Transform::Year, ScalarValue::Int32(Some(years))) => format!("{:04}", 1970 + years),
        (Transform::Month, ScalarValue::Int32(Some(months))) => {
            format!("{:04}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1)
        }
        (Transform::Hour, ScalarValue::Int32(Some(hours))) => {
            format!(
                "{}-{:02}",
                display(&ScalarValue::Date32(Some(hours.div_euclid(24)))),
                hours.rem_euclid(24)
            )
        }
        (_, ScalarValue::FixedSizeBinary(_, Some(bytes))) if is_uuid(source) => {
            Uuid::from_slice(bytes).unwrap_or_default().to_string()
        }
        _ => display(value),
    }
}

/// A date beyond the calendar has no spelling, and needs none.
fn display(value: &ScalarValue) -> String {
    let array = value.to_array().ok();
    array.and_then(|array| arrow::util::display::array_value_to_string(&array, 0).ok()).unwrap_or_default()
}

fn escape(text: &str, out: &mut String) {
    let limit = out.len() + LONGEST_PART;
    for byte in text.bytes() {
        if out.len() >= limit {
            break;
        } else if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
            out.push(byte.into());
        } else {
            let _ = write!(out, "%{byte:02X}");
        }
    }
}
