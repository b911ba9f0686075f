//! Finds the current metadata file of a table that is named by path and has no catalog.

use std::fs;
use std::path::{Path, PathBuf};

use linn_common::{Error, Result};

use super::metadata::version_number;
use crate::{PathCheck, storage};

/// `location` is a metadata file, a table's folder or its `metadata` folder.
pub(crate) fn find_metadata(location: &str, check: &PathCheck) -> Result<PathBuf> {
    let missing =
        |why: String| Error::unknown_table(format!("there is no Iceberg table at `{location}`: {why}"));
    let path =
        std::path::absolute(storage::local_path(location)?).map_err(|error| missing(error.to_string()))?;
    check(&path)?;
    if path.is_file() {
        return Ok(path);
    }
    let folder = Some(path.join("metadata")).filter(|inner| inner.is_dir()).unwrap_or(path);
    check(&folder)?;
    let entries = fs::read_dir(&folder).map_err(|error| missing(error.to_string()))?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| stem(name).is_some()).collect();
    names.sort_by(|a, b| version_number(a).cmp(&version_number(b)).then_with(|| a.cmp(b)));
    let name = match (hinted(&folder, &names), &names[..]) {
        (Some(name), _) => name,
        (None, []) => return Err(missing("it has no `*.metadata.json` file".to_string())),
        // Only a catalog knows which of two rival commits won.
        (None, [.., rival, last]) if version_number(rival) == version_number(last) => {
            return Err(Error::invalid(format!(
                "both `{rival}` and `{last}` could be the newest metadata of `{location}`; name the file instead"
            )));
        }
        (None, [.., last]) => last,
    };
    let file = folder.join(name);
    check(&file)?;
    Ok(file)
}

/// The file that `version-hint.text` leads to. Writers update a numeric hint after they commit, so it may lag.
fn hinted<'a>(folder: &Path, names: &'a [String]) -> Option<&'a String> {
    let hint = fs::read_to_string(folder.join("version-hint.text")).ok()?;
    let hint = hint.trim();
    let named = |wanted: &str| names.iter().find(|name| *name == wanted || stem(name) == Some(wanted));
    match hint.parse::<u32>() {
        Ok(first) => (u64::from(first)..).map_while(|version| named(&format!("v{version}"))).last(),
        Err(_) => named(hint),
    }
}

fn stem(name: &str) -> Option<&str> {
    let suffixes = [".gz.metadata.json", ".metadata.json.gz", ".metadata.json"];
    suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).filter(|stem| !stem.starts_with('.'))
}
