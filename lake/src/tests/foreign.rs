//! Tables that other engines wrote. The expected files and rows are those that PyIceberg plans.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, col, lit};

use super::*;

struct Foreign {
    lake: Lake,
    folder: PathBuf,
}

impl Foreign {
    async fn find() -> Option<Self> {
        let Some(tables) = std::env::var_os("LINN_TEST_TABLES") else {
            eprintln!("skipped: LINN_TEST_TABLES does not name the folder of other engines' tables");
            return None;
        };
        Some(Self { lake: Lake::new().await, folder: Path::new(&tables).join("iceberg/data/persistent") })
    }

    async fn scan(&self, table: &str, filters: &[Expr]) -> Result<PrunedScan> {
        let path = self.folder.join(table);
        self.lake.warehouse.open_iceberg(path.to_str().unwrap(), any_path()).await?.prune(filters).await
    }
}

#[tokio::test]
async fn every_live_file_is_found() {
    let Some(tables) = Foreign::find().await else { return };
    let cases = [
        ("case_sensitive_names/default.db/case_sensitive_names", 1, 3),
        ("hive_partitioned_table", 6, 6),
        ("iceberg_v1_repro/repro/merch_v1", 2, 4),
        ("name_mapping/warehouse_1/mydb/t1", 1, 10_000),
        ("null_stats/default/test_nulls", 3, 9),
        ("partition_binary", 2, 2),
        ("partition_decimal_bigint", 10, 10),
        ("partition_timestamptz/default.db/partition_timestamptz", 2, 2),
        ("uuid", 2, 10),
    ];
    for (table, files, rows) in cases {
        let scan = tables.scan(table, &[]).await.unwrap();
        assert_eq!((scan.facts.kept_files, scan.facts.kept_rows), (files, rows), "{table}");
        assert!(scan.splits.iter().all(|split| Path::new(&split.path).is_file()), "{table}");
        assert_eq!(scan.spec.name_mapping.is_empty(), !table.starts_with("name_mapping"), "{table}");
    }
}

#[tokio::test]
async fn partition_values_prune() {
    let Some(tables) = Foreign::find().await else { return };
    let cases = [
        ("hive_partitioned_table", col("event_date").lt_eq(lit(ScalarValue::Date32(Some(19725)))), 4),
        ("partition_binary", col("partition_col").eq(lit(vec![0xaa_u8, 0xbb, 0xcc])), 1),
        (
            "partition_decimal_bigint",
            col("partition_col").lt(lit(ScalarValue::Decimal128(Some(0), 16, 11))),
            3,
        ),
    ];
    for (table, filter, files) in cases {
        assert_eq!(tables.scan(table, &[filter]).await.unwrap().facts.kept_files, files, "{table}");
    }
    // Two of its files are older than the partitioning by event type.
    let evolved = tables.scan("hive_partitioned_table", &[]).await.unwrap();
    let (date, kind) = (field((0, Transform::Identity)), field((2, Transform::Identity)));
    assert_eq!(layouts(&evolved), [vec![date], vec![date, kind]]);
}
