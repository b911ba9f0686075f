use super::*;

async fn read(text: &str) -> Result<RecordBatch> {
    read_file("in.json", text, &[]).await
}

#[tokio::test]
async fn lines_an_array_and_indented_objects_are_the_same_table() {
    for text in [
        "{\"id\":1,\"tags\":[\"a\",null],\"at\":{\"x\":1}}\n{\"at\":{\"x\":1.5,\"day\":\"2024-02-29\"},\"id\":2}",
        "\u{feff} [{\"id\":1,\"tags\":[\"\\u0061\",null],\"at\":{\"x\":1}},\r\n{\"at\":{\"x\":1.5,\"day\":\"2024-02-29\"},\"id\":2}]\r\n",
        "{\n \"id\": 1,\n \"tags\": [ \"a\", null ],\n \"at\": {\"x\": 1}\n}\n\n{\"id\":2,\"tags\":null,\"at\":{\"x\":1.5,\"day\":\"2024-02-29\"}}\n",
    ] {
        let rows = read(text).await.unwrap();
        assert_eq!(
            lines(&rows),
            ["1|[a, NULL]|{x: 1.0, day: NULL}", "2|NULL|{x: 1.5, day: 2024-02-29}"],
            "{text}"
        );
    }
}

#[tokio::test]
async fn values_that_share_no_type_stay_text() {
    let rows =
        read("{\"a\":1,\"b\":\"007\",\"c\":123456789012345678901234}\n{\"a\":[1, 2],\"b\":\"8\",\"c\":1}")
            .await
            .unwrap();
    assert_eq!(header(&rows), "a Utf8View, b Utf8View, c Utf8View");
    assert_eq!(lines(&rows), ["1|007|123456789012345678901234", "[1, 2]|8|1"]);
}

#[tokio::test]
async fn what_cannot_be_read_is_named() {
    assert_refused(read("{\"a\":1}\n{\"a\":x}\n").await, "in.json: line 2: character 6: expected value");
    assert_refused(read("{\"a\":1}\n[1]\n").await, "expected an object");
    assert_refused(read("{\"a\":1}\n{\"a\":").await, "in.json: line 2");
    assert_refused(read("[{\"a\":1},").await, "the file ends before its array does");
    let typed = read_file("in.json", "{\"a\":1}\n{\"a\":1.5}", &[("types", "a int")]).await;
    assert_refused(typed, "line 2: column `a`: \"1.5\" is not an integer");
}

#[tokio::test]
async fn a_long_file_is_split_between_lines() {
    let folder = tempfile::tempdir().unwrap();
    let note = "{\\\"id\\\": 0}\\n".repeat(400);
    let text: String = (0..2_000).map(|id| format!("{{\"id\":{id},\"note\":\"{note}\"}}\n")).collect();
    std::fs::write(folder.path().join("a.jsonl"), text).unwrap();
    let files = open_path(folder.path()).await.unwrap();
    assert_eq!(files.splits.len(), 2);
    let ids = scan(&files.spec, &files.splits, &request(&files.spec, &["id"], Vec::new())).await.unwrap();
    assert_eq!(lines(&ids), (0..2_000).map(|id| id.to_string()).collect_vec());
}
