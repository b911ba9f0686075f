use std::collections::BTreeMap;

use arrow::datatypes::{IntervalUnit, TimeUnit};
use sqlx::Connection;

use super::*;
use crate::{Alteration, PartitionFieldRef, Relation, RelationKind, SortField, ViewDefinition};

fn view(sql: &str) -> ViewDefinition {
    let span = Field::new("span", DataType::Interval(IntervalUnit::MonthDayNano), true);
    let schema = Arc::new(Schema::new(vec![span]));
    ViewDefinition {
        sql: sql.into(),
        schema,
        default_catalog: CATALOG.into(),
        default_namespace: "default".into(),
        properties: BTreeMap::new(),
    }
}

async fn connect(folder: &Path) -> sqlx::SqliteConnection {
    let options =
        sqlx::sqlite::SqliteConnectOptions::new().filename(folder.join("catalog.db")).create_if_missing(true);
    sqlx::SqliteConnection::connect_with(&options).await.unwrap()
}

#[tokio::test]
async fn names_ignore_case_unless_quoted_and_slips_are_corrected() {
    let Lake { warehouse, folder: _folder } = Lake::new().await;
    warehouse.create_table(&name("Orders"), &definition(&[]), IfExists::Fail).await.unwrap();
    let shouted = TableName { namespace: Name::unquoted("DEFAULT"), ..name("ORDERS") };
    assert_eq!(warehouse.table(&shouted).await.unwrap().name(), "lake.default.Orders");
    let quoted = TableName { table: Name::quoted("orders"), ..name("") };
    assert_fails(
        warehouse.table(&quoted).await,
        "`lake.default.orders` does not exist; did you mean `Orders`?",
    );
    let elsewhere = TableName { namespace: Name::unquoted("defualt"), ..name("orders") };
    assert_fails(
        warehouse.table(&elsewhere).await,
        "namespace `defualt` does not exist; did you mean `default`?",
    );
    assert_fails(warehouse.create_table(&shouted, &definition(&[]), IfExists::Fail).await, "already exists");
    warehouse.create_table(&shouted, &definition(&[]), IfExists::Skip).await.unwrap();
    assert_eq!(warehouse.list(CATALOG, &shouted.namespace).await.unwrap().len(), 1);
}

#[tokio::test]
async fn odd_names_stay_inside_the_warehouse() {
    let Lake { warehouse, folder } = Lake::new().await;
    let namespace = Name::quoted("/x/'; --");
    warehouse.create_namespace(CATALOG, &namespace, &BTreeMap::new(), false).await.unwrap();
    for odd in ["../../x", "/", "..", "表 %2F?#", &"é".repeat(255)] {
        let name = TableName { namespace: namespace.clone(), table: Name::quoted(odd), ..name("") };
        warehouse.create_table(&name, &definition(&[]), IfExists::Fail).await.unwrap();
        let table = warehouse.table(&name).await.unwrap();
        assert_eq!(insert(&warehouse, &table, rows(0..3)).await.unwrap(), 3);
        let location = Path::new(&table.description().unwrap().location).canonicalize().unwrap();
        assert_eq!(location.ancestors().nth(2), Some(warehouse.folder()));
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn a_namespace_with_tables_goes_only_by_cascade() {
    let Lake { warehouse, folder: _folder } = Lake::new().await;
    let market = Name::unquoted("market");
    warehouse.create_namespace(CATALOG, &market, &BTreeMap::new(), false).await.unwrap();
    assert_fails(
        warehouse.create_namespace(CATALOG, &Name::unquoted("MARKET"), &BTreeMap::new(), false).await,
        "already exists",
    );
    let bars = TableName { namespace: market.clone(), ..name("bars") };
    warehouse.create_table(&bars, &definition(&[]), IfExists::Fail).await.unwrap();
    assert_fails(warehouse.drop_namespace(CATALOG, &market, false, false).await, "it holds table `bars`");
    let late = TableName { namespace: market.clone(), ..name("late") };
    let write = warehouse.begin_create(&late, &definition(&[]), IfExists::Fail).await.unwrap().unwrap();
    warehouse.drop_namespace(CATALOG, &market, false, true).await.unwrap();
    assert_fails(write.commit(Vec::new()).await, "namespace `market` has been dropped");
    warehouse.drop_namespace(CATALOG, &market, true, false).await.unwrap();
    assert_fails(
        warehouse.drop_namespace(CATALOG, &Name::unquoted("default"), false, true).await,
        "cannot be dropped",
    );
    assert_eq!(warehouse.namespaces(CATALOG).await.unwrap(), ["default"]);
}

#[tokio::test]
async fn views_share_names_with_tables_but_not_their_listing() {
    let lake = Lake::with_table(&[]).await;
    let warehouse = &lake.warehouse;
    warehouse.create_view(&name("v"), &view("SELECT 1"), IfExists::Fail).await.unwrap();
    warehouse.create_view(&name("V"), &view("SELECT 2"), IfExists::Replace).await.unwrap();
    let Relation::View(loaded) = lake.reopen().await.load(&name("v")).await.unwrap() else {
        panic!("a table")
    };
    assert_eq!(loaded.definition, view("SELECT 2"));
    assert_fails(
        warehouse.create_view(&name("t"), &view("SELECT 1"), IfExists::Replace).await,
        "table `lake.default.t` already",
    );
    assert_fails(warehouse.drop_table(&name("v"), true, false).await, "is a view, not a table");
    let listed = warehouse.list(CATALOG, &Name::unquoted("default")).await.unwrap();
    assert_eq!(listed, [("t".to_string(), RelationKind::Table), ("v".to_string(), RelationKind::View)]);
    let query = sqlx::query_scalar::<_, String>("SELECT table_name FROM iceberg_tables");
    assert_eq!(query.fetch_all(&mut connect(warehouse.folder()).await).await.unwrap(), ["t"]);
    warehouse.drop_view(&name("v"), false).await.unwrap();
    assert_fails(warehouse.drop_view(&name("v"), false).await, "view `lake.default.v` does not exist");
}

#[tokio::test]
async fn a_catalog_without_the_type_column_is_adopted() {
    let (lake, other) = (Lake::with_table(&[]).await, TempDir::new().unwrap());
    let mut connection = connect(other.path()).await;
    let create = "CREATE TABLE iceberg_tables (catalog_name, table_namespace, table_name, metadata_location,
        previous_metadata_location, PRIMARY KEY (catalog_name, table_namespace, table_name))";
    sqlx::query(create).execute(&mut connection).await.unwrap();
    let register = sqlx::query("INSERT INTO iceberg_tables VALUES ('lake', 'old', 't', $1, NULL)");
    register.bind(lake.metadata_file().await).execute(&mut connection).await.unwrap();
    let warehouse = Warehouse::open(other.path()).await.unwrap();
    assert_eq!(warehouse.namespaces(CATALOG).await.unwrap(), ["default", "old"]);
    let old = TableName { namespace: Name::unquoted("old"), ..name("t") };
    assert_eq!(insert(&warehouse, &warehouse.table(&old).await.unwrap(), rows(0..2)).await.unwrap(), 2);
    assert_fails(warehouse.drop_table(&old, false, true).await, "linn did not make its folder");
}

#[tokio::test(flavor = "multi_thread")]
async fn first_starts_agree_on_one_identity_that_an_executor_can_check() {
    let folder = TempDir::new().unwrap();
    let all = futures::future::try_join_all((0..4).map(|_| Warehouse::open(folder.path()))).await.unwrap();
    assert!(all.iter().all(|warehouse| warehouse.identity() == all[0].identity()));
    let mut identity = all[0].identity().clone();
    identity.check().unwrap();
    let other = Lake::new().await;
    identity.folder = other.warehouse.folder().to_owned();
    assert_fails(identity.check(), "holds another warehouse");
    identity.folder.push("absent");
    assert_fails(identity.check(), "cannot see the warehouse");
}

#[tokio::test]
async fn purging_waits_for_readers_and_dropping_keeps_files() {
    let lake = Lake::with_table(&[]).await;
    lake.insert(0..4).await;
    let reader = lake.table().await;
    lake.warehouse.drop_table(&name("t"), false, true).await.unwrap();
    lake.warehouse.create_table(&name("t"), &definition(&[]), IfExists::Fail).await.unwrap();
    lake.insert(0..1).await;
    assert_eq!((reader.prune(&[]).await.unwrap().facts.kept_rows, lake.files(".parquet").len()), (4, 2));
    drop(reader);
    lake.warehouse.drop_table(&name("t"), false, false).await.unwrap();
    assert_eq!(lake.files(".parquet").len(), 1);
}

#[tokio::test]
async fn a_table_with_broken_metadata_is_named_and_can_be_dropped() {
    let lake = Lake::with_table(&[]).await;
    let file = lake.metadata_file().await;
    std::fs::write(&file, "{").unwrap();
    let warehouse = lake.reopen().await;
    assert_fails(warehouse.table(&name("t")).await, &format!("`{file}`: it is not JSON"));
    warehouse.drop_table(&name("t"), false, false).await.unwrap();
}

#[tokio::test]
async fn columns_take_the_nearest_stored_type() {
    let Lake { warehouse, folder: _folder } = Lake::new().await;
    let point = |x: DataType, required: bool| DataType::Struct(vec![Field::new("x", x, !required)].into());
    let types = [
        (DataType::Int16, DataType::Int32),
        (DataType::LargeUtf8, DataType::Utf8View),
        (
            DataType::Timestamp(TimeUnit::Nanosecond, Some("+02:00".into())),
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ),
        (
            DataType::new_large_list(point(DataType::UInt32, true), true),
            DataType::new_list(point(DataType::Int64, false), true),
        ),
    ];
    let fields =
        types.iter().enumerate().map(|(at, (given, _))| Field::new(format!("c{at}"), given.clone(), true));
    let definition = TableDefinition::new(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    warehouse.create_table(&name("t"), &definition, IfExists::Fail).await.unwrap();
    let table = warehouse.table(&name("t")).await.unwrap();
    let stored: Vec<_> = table.schema().fields().iter().map(|field| field.data_type().clone()).collect();
    assert_eq!(stored, types.map(|(_, stored)| stored));
}

#[tokio::test]
async fn a_bad_definition_is_refused_and_leaves_nothing() {
    let lake = Lake::new().await;
    let columns = |fields: Vec<Field>| TableDefinition::new(Arc::new(Schema::new(fields)));
    let with = |key: &str, value: &str| TableDefinition {
        properties: [(key.into(), value.into())].into(),
        ..definition(&[])
    };
    let cases = [
        (
            definition(&[(1, Transform::Day)]),
            "cannot use `days(tag)`, because column `tag` has the type string",
        ),
        (definition(&[(0, Transform::Bucket(0))]), "`bucket(0, id)` must be between 1 and"),
        (definition(&[(0, Transform::Bucket(4)); 2]), "already partitioned by `bucket(4, id)`"),
        (columns(vec![Field::new("n", DataType::Null, true)]), "column `n`: NULL has no type"),
        (
            columns(["a", "A"].map(|name| Field::new(name, DataType::Int32, true)).into()),
            "`A` is given to more than one",
        ),
        (with("write.parquet.row-group-size-bytes", "big"), "a whole number above 0"),
        (with("format-version", "4"), "format-version"),
        (with("write.data.path", "elsewhere"), "cannot set `write.data.path`"),
    ];
    for (definition, words) in cases {
        assert_fails(lake.warehouse.create_table(&name("t"), &definition, IfExists::Fail).await, words);
    }
    assert!(lake.files("").is_empty());
}

#[tokio::test]
async fn alterations_change_the_description_and_spark_names_the_fields() {
    let lake = Lake::with_table(&[(0, Transform::Bucket(4))]).await;
    let alter = async |alteration| lake.warehouse.alter_table(&lake.table().await, alteration).await;
    let (by_tag, by_id) = (field((1, Transform::Identity)), field((0, Transform::Bucket(8))));
    let key = SortField { column: 0, transform: Transform::Identity, descending: true, nulls_first: false };
    let old = PartitionFieldRef::Named(Name::unquoted("ID_BUCKET"));
    alter(Alteration::AddPartitionField { field: by_tag, name: None }).await.unwrap();
    alter(Alteration::ReplacePartitionField { old: old.clone(), new: by_id, name: None }).await.unwrap();
    alter(Alteration::WriteOrderedBy(vec![key])).await.unwrap();
    alter(Alteration::SetProperties([("a".into(), "1".into()), ("b".into(), "2".into())].into()))
        .await
        .unwrap();
    alter(Alteration::UnsetProperties { keys: vec!["a".into()], if_exists: false }).await.unwrap();
    assert_fails(
        alter(Alteration::UnsetProperties { keys: vec!["a".into()], if_exists: false }).await,
        "no property `a`",
    );
    assert_fails(alter(Alteration::DropPartitionField(old)).await, "not partitioned by `ID_BUCKET`");
    let described = lake.reopen().await.table(&name("t")).await.unwrap().description().unwrap().definition;
    assert_eq!((described.partitioning, described.sort_order), (vec![by_id, by_tag], vec![key]));
    assert_eq!(described.properties, [("b".to_string(), "2".to_string())].into());
    let metadata = lake.metadata().await;
    let newest =
        metadata["partition-specs"].as_array().unwrap().iter().find(|spec| spec["spec-id"] == 2).unwrap();
    let expected = serde_json::json!([
        {"source-id": 1, "field-id": 1002, "name": "id_bucket_8", "transform": "bucket[8]"},
        {"source-id": 2, "field-id": 1001, "name": "tag", "transform": "identity"},
    ]);
    assert_eq!(newest["fields"], expected);
    alter(Alteration::WriteOrderedBy(Vec::new())).await.unwrap();
    assert_eq!(lake.metadata().await["default-sort-order-id"], 0);
}
