//! Makes one table of some text files, from a sample of each.

mod reading;
mod sampling;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema};
use linn_common::{Error, Result, did_you_mean};
use moka::sync::Cache;

use self::reading::{Ambiguity, Habits};
pub(super) use self::sampling::Sampling;
use super::bytes::{Form, TextFile};
use super::column::Spelling;
use super::json::Shape;
use super::profile::{Kind, Profile};
use super::{FieldLayout, Layout, Syntax, TextFormat, csv, json};
use crate::data::files::{FileOptions, Format, each_file};
use crate::data::{Split, engine_type};
use crate::storage::{FileVersion, InputFile, Listed, Storage};

type Key = (FileVersion, FileOptions, Format, Sampling);

static CACHE: LazyLock<Cache<Key, Arc<Surveyed>>> = LazyLock::new(|| Cache::new(4096));

/// What a sample says about one file.
pub(super) struct Survey {
    pub syntax: Syntax,
    pub first_row: u64,
    /// `None` for a CSV field that is only padding.
    pub fields: Vec<Option<(String, Evidence)>>,
    pub has_names: bool,
    pub sampling: Sampling,
}

pub(super) enum Evidence {
    Csv(Box<Profile>),
    Json(Shape),
}

struct Surveyed {
    form: Form,
    syntax: Syntax,
    first_row: u64,
    columns: Vec<Option<Found>>,
    splits: Vec<Split>,
}

/// A column of one file.
#[derive(Clone)]
struct Found {
    in_file: String,
    in_table: String,
    shape: Shape,
    /// Set if the type is not inferred.
    stated: Option<DataType>,
    spelling: Spelling,
}

/// The table's columns are the union of the files', by name.
pub async fn open(
    storage: &Storage,
    files: &[Listed],
    format: Format,
    options: &FileOptions,
) -> Result<(Schema, TextFormat, Vec<Split>)> {
    let sampling = Sampling::new(files.len(), files.iter().map(|file| file.size).sum(), options.reads_all);
    // Writers leave an empty file where a partition had no rows.
    let mut filled: Vec<_> = files.iter().filter(|file| file.size > 0).collect();
    filled.extend(files.first().filter(|_| filled.is_empty()));
    let surveyed = each_file(storage, filled, |file| survey(file, format, options, sampling.clone())).await?;

    let (mut united, mut layouts, mut splits) = (Vec::<Found>::new(), BTreeMap::new(), Vec::new());
    for (path, surveyed) in surveyed {
        let mut place = |found: &Found| {
            let known = united.iter().position(|known| same_name(&known.in_table, &found.in_table));
            let position = known.unwrap_or(united.len());
            match united.get_mut(position) {
                Some(known) => known.shape.merge(found.shape.clone()),
                None => united.push(found.clone()),
            }
            FieldLayout { name: found.in_file.clone(), position, spelling: found.spelling }
        };
        let fields = surveyed.columns.iter().map(|column| column.as_ref().map(&mut place)).collect();
        let Surveyed { form, syntax, first_row, .. } = surveyed.as_ref();
        layouts.insert(
            path,
            Layout { form: form.clone(), first_row: *first_row, syntax: syntax.clone(), fields },
        );
        splits.extend(surveyed.splits.iter().cloned());
    }
    let names = || united.iter().map(|found| found.in_table.as_str());
    if let Some((name, _)) =
        options.types.iter().find(|(name, _)| !names().any(|known| same_name(known, name)))
    {
        let near = did_you_mean(name, names());
        return Err(Error::unknown_column(format!(
            "`types` names `{name}`, but the files have no such column{near}"
        )));
    }
    let mut fields: Vec<_> =
        united.iter().map(|found| Field::new(&found.in_table, found.data_type(), true)).collect();
    if fields.is_empty() {
        let columns = options.target.iter().flat_map(|table| table.fields());
        fields.extend(columns.map(|field| Field::new(field.name(), engine_type(field.data_type()), true)));
    }
    if let Some(file) = files.first().filter(|_| fields.is_empty()) {
        return Err(Error::storage(format!(
            "cannot read {}: it is empty, so its columns are unknown",
            file.location
        )));
    }
    Ok((Schema::new(fields), TextFormat(layouts), splits))
}

fn same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

impl Found {
    /// Timestamps keep the zone, or lack of one, that the file gives them. The statement's cast then applies the
    /// session's zone.
    fn data_type(&self) -> DataType {
        match (&self.stated, &self.shape) {
            (Some(DataType::Timestamp(..)), Shape::Scalar(Kind::Date | Kind::Timestamp))
                if !self.spelling.is_inferred =>
            {
                Kind::Timestamp.data_type()
            }
            (Some(DataType::Timestamp(..)), Shape::Scalar(Kind::ZonedTimestamp)) | (None, _) => {
                self.shape.data_type()
            }
            (Some(stated), _) => stated.clone(),
        }
    }
}

async fn survey(
    file: InputFile,
    format: Format,
    options: &FileOptions,
    sampling: Sampling,
) -> Result<Arc<Surveyed>> {
    let key = (file.version().clone(), options.clone(), format, sampling.clone());
    if let Some(surveyed) = CACHE.get(&key) {
        return Ok(surveyed);
    }
    let (file, head) = TextFile::recognize(file, options.encoding).await?;
    let survey = match format {
        Format::Json => json::survey(&file, &head, sampling).await?,
        _ => csv::survey(&file, &head, options, sampling).await?,
    };
    let profiles = survey.fields.iter().flatten().filter_map(|(_, evidence)| match evidence {
        Evidence::Csv(profile) => Some(profile.as_ref()),
        Evidence::Json(_) => None,
    });
    let delimiter = if let Syntax::Csv(dialect) = &survey.syntax { dialect.delimiter } else { b',' };
    let habits = Habits::new(options, delimiter, profiles);
    let targets = match &options.target {
        Some(table) => targets(&survey, table)
            .map_err(|error| error.context(format!("cannot load {}", file.input().location())))?,
        None => Vec::new(),
    };
    let mut columns = Vec::new();
    for (position, field) in survey.fields.iter().enumerate() {
        let Some((name, evidence)) = field else {
            columns.push(None);
            continue;
        };
        let target = targets.get(position);
        let listed = options
            .types
            .iter()
            .find(|(listed, _)| same_name(listed, name))
            .map(|(_, listed)| listed.clone());
        let stated = target.map(|field| engine_type(field.data_type())).or(listed);
        let stated = stated.or_else(|| options.all_text.then(|| Kind::Text.data_type()));
        let (shape, spelling) = match evidence {
            Evidence::Json(shape) => {
                (shape.clone(), Spelling { date_order: options.date_order, ..Spelling::default() })
            }
            Evidence::Csv(profile) => match habits.read(profile, stated.as_ref()) {
                Ok((kind, spelling)) => (Shape::Scalar(kind), spelling),
                Err(Ambiguity(problem, offset)) => {
                    return Err(file
                        .error(offset, &format!("column {} (`{name}`): {problem}", position + 1))
                        .await);
                }
            },
        };
        let is_required = target.is_some_and(|field| !field.is_nullable());
        columns.push(Some(Found {
            in_file: name.clone(),
            in_table: target.map_or(name, |field| field.name()).clone(),
            spelling: Spelling { is_inferred: stated.is_none(), is_required, ..spelling },
            shape,
            stated,
        }));
    }
    let Survey { syntax, first_row, sampling, .. } = survey;
    let starts: Vec<_> = std::iter::once(0).chain(sampling.cuts).collect();
    let splits = Split::whole(file.input().location(), file.input().size(), sampling.rows).divide(&starts, 1);
    let surveyed = Arc::new(Surveyed { form: file.form, syntax, first_row, columns, splits });
    CACHE.insert(key, Arc::clone(&surveyed));
    Ok(surveyed)
}

/// The table's column for each of the file's: by name or, if the file names none of them, by position.
fn targets<'a>(survey: &Survey, table: &'a Schema) -> Result<Vec<&'a Field>> {
    let names: Vec<_> = survey.fields.iter().flatten().map(|(name, _)| name).collect();
    let columns = || table.fields().iter().map(AsRef::as_ref);
    let named =
        |name: &String| columns().find(|field: &&Field| survey.has_names && same_name(field.name(), name));
    if matches!(survey.syntax, Syntax::Csv(_)) && names.iter().all(|name| named(name).is_none()) {
        let (found, wanted) = (names.len(), table.fields().len());
        let mismatch = format!(
            "it has {found} columns and the table has {wanted}; list those that it fills after the table's name"
        );
        return if found == wanted { Ok(columns().collect()) } else { Err(Error::invalid(mismatch)) };
    }
    let unknown = |name: &String| {
        let near = did_you_mean(name, columns().map(|field: &Field| field.name().as_str()));
        Error::unknown_column(format!("it has a column `{name}` that the table lacks{near}"))
    };
    names.into_iter().map(|name| named(name).ok_or_else(|| unknown(name))).collect()
}
