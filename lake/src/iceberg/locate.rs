//! Finds the current metadata file of a table that is named by path and has no catalog.

use linn_common::{Error, Result};

use super::metadata::version_number;
use crate::PathCheck;
use crate::storage::{Storage, absolute};

const HINT: &str = "version-hint.text";

/// `location` is a metadata file, a table's folder or its `metadata` folder.
pub(crate) async fn find_metadata(storage: &Storage, location: &str, check: &PathCheck) -> Result<String> {
    let path = absolute(location)?;
    check(&path)?;
    if storage.stat(&path).await?.is_some_and(|file| file.size > 0) {
        return Ok(path);
    }
    let path = path.trim_end_matches('/');
    let mut folder = format!("{path}/metadata");
    check(&folder)?;
    let mut names = storage.names_in(&folder).await?;
    if names.is_empty() {
        folder = path.to_string();
        names = storage.names_in(&folder).await?;
    }
    let mut hint = None;
    if names.iter().any(|name| name == HINT) {
        let file = format!("{folder}/{HINT}");
        check(&file)?;
        hint = String::from_utf8(storage.read("the version hint", &file, Ok).await?).ok();
    }
    names.retain(|name| stem(name).is_some());
    names.sort_by(|a, b| version_number(a).cmp(&version_number(b)).then_with(|| a.cmp(b)));
    let name = match (hint.and_then(|hint| hinted(hint.trim(), &names)), &names[..]) {
        (Some(name), _) => name,
        (None, []) => {
            return Err(Error::unknown_table(format!(
                "there is no Iceberg table at `{location}`: it has no `*.metadata.json` file"
            )));
        }
        // Only a catalog knows which of two rival commits won.
        (None, [.., rival, last]) if version_number(rival) == version_number(last) => {
            return Err(Error::invalid(format!(
                "both `{rival}` and `{last}` could be the newest metadata of `{location}`; name the file instead"
            )));
        }
        (None, [.., last]) => last,
    };
    let file = format!("{folder}/{name}");
    check(&file)?;
    Ok(file)
}

/// The file that `version-hint.text` leads to. Writers update a numeric hint after they commit, so it may lag.
fn hinted<'a>(hint: &str, names: &'a [String]) -> Option<&'a String> {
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
