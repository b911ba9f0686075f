mod csv;
mod json;

use super::*;

/// `options` are pairs of a name and a value.
async fn read_file(name: &str, text: impl AsRef<[u8]>, options: &[(&str, &str)]) -> Result<RecordBatch> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    let options = options.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect_vec();
    let files = open_with(folder.path().join(name), &FileOptions::new(None, &options)?).await?;
    scan_all(&files.spec, &files.splits).await
}

fn header(rows: &RecordBatch) -> String {
    rows.schema().fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).join(", ")
}

#[track_caller]
fn assert_refused(outcome: Result<RecordBatch>, expected: &str) {
    let error = outcome.unwrap_err();
    assert!(error.message.contains(expected), "expected {expected:?} in: {error}");
}
