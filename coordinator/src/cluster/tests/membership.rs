//! Joining, being refused, and being lost.

use futures::{StreamExt, stream};
use linn_common::ErrorKind;
use linn_proto::cluster::control_client::ControlClient;
use linn_proto::cluster::{Hello, Report, report};

use super::plans::Plan;
use super::*;

fn endless_shuffle() -> Vec<plan::Stage> {
    let mut plan = Plan::default();
    let endless = plan.series(1 << 50);
    let shuffled = plan.shuffle(endless, |number| number);
    plan.finish(shuffled)
}

#[tokio::test]
async fn a_lost_executor_fails_its_queries_by_name_and_the_rest_carry_on() {
    let mut fixture = Fixture::start(2, AMPLE).await;
    let victim = fixture.cluster.executors().pop().unwrap();
    let mut query = fixture.run(&endless_shuffle()).await;
    patiently(query.next()).await.unwrap().unwrap();
    fixture.executors.pop();

    let error = patiently(query.try_for_each(|_| async { Ok(()) })).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
    assert!(error.message.starts_with(&format!("lost executor 2 at {}", victim.address)), "{error}");
    eventually(|| fixture.cluster.executors().len() == 1).await;
    fixture.wait_until_idle().await;

    let mut plan = Plan::default();
    let series = plan.series(100);
    let (numbers, metrics) = fixture.numbers(&plan.finish(series)).await;
    assert_eq!((numbers.len(), metrics.executor_tasks), (100, 1));
}

#[tokio::test]
async fn an_executor_stops_the_tasks_of_a_lost_coordinator_and_serves_another() {
    let (first, second) = (Fixture::start(0, AMPLE).await, Fixture::start(0, AMPLE).await);
    let coordinators = vec![first.url.clone(), second.url.clone()];
    tokio::spawn(linn_executor::serve(ServerOptions { coordinators, ..options("", AMPLE) }));
    patiently(first.cluster.wait_for_executors(1)).await;
    patiently(second.cluster.wait_for_executors(1)).await;

    let _query = first.run(&endless_shuffle()).await;
    eventually(|| second.cluster.executors()[0].running_tasks == 2).await;
    drop(first.server);
    second.wait_until_idle().await;
}

#[tokio::test]
async fn an_executor_keeps_trying_until_its_coordinator_is_up() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _executor = spawn_executor(&format!("grpc://{}", listener.local_addr().unwrap()), AMPLE);
    for _ in 0..2 {
        drop(patiently(listener.accept()).await.unwrap());
    }
    patiently(Fixture::listen(listener, AMPLE).await.cluster.wait_for_executors(1)).await;
}

#[tokio::test]
async fn an_executor_that_cannot_see_the_warehouse_is_told_so_and_never_joins() {
    let fixture = Fixture::start(0, AMPLE).await;
    let folder = &fixture.cluster.shared.warehouse.folder;
    std::fs::remove_dir_all(folder).unwrap();
    let error = patiently(linn_executor::serve(options(&fixture.url, AMPLE))).await.unwrap_err();
    assert!(error.message.contains(folder.to_str().unwrap()), "{error}");
    assert!(fixture.cluster.executors().is_empty());
}

#[tokio::test]
async fn another_version_is_refused_by_name() {
    let fixture = Fixture::start(0, AMPLE).await;
    let mut client = ControlClient::connect(fixture.url.replace("grpc", "http")).await.unwrap();
    let hello = report::Kind::Hello(Hello { version: "0.0.1".into(), ..Hello::default() });
    let refusal = client.join(stream::iter([Report { kind: Some(hello) }])).await.unwrap_err();
    assert!(refusal.message().contains("0.0.1") && refusal.message().contains(linn_executor::VERSION));
}
