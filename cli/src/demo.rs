//! `linn demo`: a small cluster in a temporary folder, and one join run three ways.

use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use linn_coordinator::{CoordinatorOptions, Outcome, Principal, Session};

use crate::arguments::Process;
use crate::config::Config;
use crate::failure::{Failure, stop_signal};
use crate::local::Local;
use crate::output;

const EXECUTORS: usize = 2;
const UNOPTIMIZED: bool = cfg!(debug_assertions);
const USERS: u64 = if UNOPTIMIZED { 100_000 } else { 2_000_000 };
const ORDERS: u64 = 5 * USERS;

const QUERY: &str = "\
SELECT arm, count(*) AS orders, sum(cents) AS cents
FROM orders JOIN users USING (user_id)
GROUP BY arm ORDER BY arm";

const STRATEGIES: [(&str, &str); 3] = [
    ("broadcast", "one table is copied to every executor"),
    ("repartition", "both tables are shuffled by a hash of the key"),
    ("colocated", "matching buckets are joined where they are read"),
];

pub async fn run(flags: Process) -> Result<(), Failure> {
    let processes = Config::load(&flags)?.processes(&flags, EXECUTORS)?;
    let stopped = stop_signal()?;
    let folder = tempfile::Builder::new().prefix("linn-demo-").tempdir();
    let folder = folder.map_err(|error| Failure::failed("cannot make a temporary folder", error))?;
    let options = CoordinatorOptions { warehouse: folder.path().to_owned(), ..CoordinatorOptions::default() };
    let local = Local::private_with(options, &processes).await?;
    let demo = Demo(local.coordinator.session(Principal::anonymous()));
    let result = tokio::select! {
        result = demo.show() => result,
        signal = stopped => Err(signal),
    };
    local.close().await;
    result
}

struct Demo(Session);

impl Demo {
    async fn show(&self) -> Result<(), Failure> {
        if UNOPTIMIZED {
            print("This build is unoptimized, so the data is small and the times are many times too long.")
                .await?;
            print("For real speed: cargo run --release -- demo\n").await?;
        }
        let pids = self.column("SELECT pid FROM system.executors ORDER BY pid").await?;
        print(&format!("Started {EXECUTORS} executor processes (pids {}).", pids.join(" and "))).await?;
        self.load().await?;
        print(&format!("\n{QUERY}")).await?;

        let mut answers = Vec::new();
        for (strategy, meaning) in STRATEGIES {
            print(&format!("\n== {strategy}: {meaning} ==")).await?;
            self.0.execute(&format!("SET linn.join_strategy = '{strategy}'")).await?;
            answers.push(self.measure().await?);
        }
        if answers.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(Failure::Failed("the strategies gave different rows, which is a bug in linn".into()));
        }
        print("\nAll three strategies give the same answer:\n").await?;
        let answer = answers.swap_remove(0);
        output::print_table(&answer).await?;

        self.0.execute("RESET linn.join_strategy").await?;
        let plan = self.plan().await?;
        if let Some((choice, _)) =
            STRATEGIES.iter().find(|(name, _)| plan.contains(&format!("strategy={name}")))
        {
            print(&format!("\nLeft to itself, the optimizer chooses {choice}.")).await?;
        }
        Ok(())
    }

    async fn load(&self) -> Result<(), Failure> {
        let start = Instant::now();
        let bar = ProgressBar::new(USERS + ORDERS).with_finish(ProgressFinish::AndClear);
        if let Ok(style) =
            ProgressStyle::with_template("Loading {msg:6} {bar:40} {human_pos} of {human_len} rows")
        {
            bar.set_style(style);
        }
        let users = "i, CASE WHEN i % 2 = 0 THEN 'control' ELSE 'treatment' END".to_owned();
        let orders = format!("i * 7919 % {USERS}, i * 31 % 9973");
        for (table, column, values, rows) in
            [("users", "arm string", users, USERS), ("orders", "cents bigint", orders, ORDERS)]
        {
            bar.set_message(table);
            let create = format!(
                "CREATE TABLE {table} (user_id bigint, {column}) PARTITIONED BY (bucket(16, user_id))"
            );
            self.0.execute(&create).await?;
            // Several commits, so that the bar shows rows that are really there.
            for first in (0..rows).step_by(USERS as usize) {
                let series = format!("generate_series({first}, {}) AS s(i)", first + USERS - 1);
                self.0.execute(&format!("INSERT INTO {table} SELECT {values} FROM {series}")).await?;
                bar.inc(USERS);
            }
        }
        bar.finish_and_clear();
        let (users, orders, seconds) = (HumanCount(USERS), HumanCount(ORDERS), start.elapsed().as_secs_f64());
        print(&format!(
            "Wrote {users} users and {orders} orders in {seconds:.1} s, as Iceberg tables bucketed by user_id."
        ))
        .await
    }

    /// Prints the query's plan and what running it cost, and returns its rows.
    async fn measure(&self) -> Result<RecordBatch, Failure> {
        print(&self.plan().await?).await?;
        let start = Instant::now();
        let answer = self.rows(QUERY).await?;
        let seconds = start.elapsed().as_secs_f64();
        let last = "SELECT shuffled_bytes FROM system.queries WHERE state = 'finished' ORDER BY query_id DESC LIMIT 1";
        let shuffled = self.column(last).await?.concat().parse();
        let shuffled =
            HumanBytes(shuffled.map_err(|error| Failure::failed("cannot read system.queries", error))?);
        print(&format!("time {seconds:.3} s, shuffled {shuffled}")).await?;
        Ok(answer)
    }

    async fn plan(&self) -> Result<String, Failure> {
        Ok(self.column(&format!("EXPLAIN {QUERY}")).await?.join("\n"))
    }

    async fn rows(&self, sql: &str) -> Result<RecordBatch, Failure> {
        let Outcome::Rows(rows) = self.0.execute(sql).await? else {
            return Err(Failure::Failed(format!("`{sql}` gave no rows")));
        };
        let schema = rows.schema();
        Ok(concat_batches(&schema, &rows.try_collect::<Vec<_>>().await?)?)
    }

    /// The first column of a result, as text.
    async fn column(&self, sql: &str) -> Result<Vec<String>, Failure> {
        let rows = self.rows(sql).await?;
        Ok((0..rows.num_rows())
            .map(|row| array_value_to_string(rows.column(0), row))
            .collect::<Result<_, _>>()?)
    }
}

async fn print(line: &str) -> Result<(), Failure> {
    output::write(&format!("{line}\n")).await
}
