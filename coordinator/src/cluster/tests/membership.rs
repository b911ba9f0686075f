//! Joining, being refused, and being lost.

use arrow_flight::Ticket;
use arrow_flight::flight_service_client::FlightServiceClient;
use futures::StreamExt;
use linn_common::ErrorKind;
use linn_proto::cluster::ChannelTicket;
use prost::Message;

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
    let folder = &fixture.folder.path().canonicalize().unwrap();
    std::fs::remove_dir_all(folder).unwrap();
    let error = patiently(linn_executor::serve(options(&fixture.url, AMPLE))).await.unwrap_err();
    assert!(error.message.contains(folder.to_str().unwrap()), "{error}");
    assert!(fixture.cluster.executors().is_empty());
}

#[tokio::test]
async fn an_executor_with_another_secret_or_none_is_refused() {
    let fixture = Fixture::start(0, AMPLE).await;
    for secret in [Secret::random(), Secret::default()] {
        let serving = linn_executor::serve(ServerOptions { secret, ..options(&fixture.url, AMPLE) });
        let error = patiently(serving).await.unwrap_err();
        assert!(
            error.message.contains("different secrets") && error.message.contains(&fixture.url),
            "{error}"
        );
    }
    assert!(fixture.cluster.executors().is_empty());
}

#[tokio::test]
async fn an_executor_gives_no_rows_for_an_unsigned_ticket() {
    let fixture = Fixture::start(1, AMPLE).await;
    let _query = fixture.run(&endless_shuffle()).await;
    let key = Some(QueryKey { coordinator: fixture.cluster.shared.id, serial: 0 });
    let ticket = Ticket::new(ChannelTicket { key, peer: 1, ..ChannelTicket::default() }.encode_to_vec());
    let endpoint = Tls::default().endpoint(&fixture.cluster.executors()[0].address).unwrap();
    let refusal = FlightServiceClient::new(endpoint.connect_lazy()).do_get(ticket).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
}

#[tokio::test]
async fn an_executor_joins_once_by_two_urls_and_outlasts_the_refusal_of_one() {
    let fixture = Fixture::start(0, AMPLE).await;
    let twice = ServerOptions { coordinators: vec![fixture.url.clone(); 2], ..options("", AMPLE) };
    let serving = tokio::spawn(linn_executor::serve(twice));
    patiently(fixture.cluster.wait_for_executors(1)).await;
    eventually(|| fixture.cluster.shared.members.candidates() > 2).await;

    let mut plan = Plan::default();
    let series = plan.series(100);
    assert_eq!(fixture.numbers(&plan.finish(series)).await.0.len(), 100);
    assert!(fixture.cluster.executors().len() == 1 && !serving.is_finished());
}

#[tokio::test]
async fn a_draining_executor_finishes_its_queries_gets_no_more_and_leaves() {
    let fixture = Fixture::start(0, TIGHT).await;
    let options = options(&fixture.url, TIGHT);
    let (handle, serving) = (options.handle.clone(), tokio::spawn(linn_executor::serve(options)));
    patiently(fixture.cluster.wait_for_executors(1)).await;
    let mut plan = Plan::default();
    let series = plan.series(1_000_000);
    let stages = plan.finish(series);
    let unread = fixture.run(&stages).await;

    handle.drain();
    eventually(|| fixture.cluster.executors()[0].state == "draining").await;
    assert_eq!(fixture.numbers(&stages).await.1.executor_tasks, 0);
    assert!(!serving.is_finished());
    assert_eq!(numbers_of(unread).await.unwrap().len(), 1_000_000);
    assert_eq!(patiently(serving).await.unwrap(), Ok(()));
    assert_eq!((fixture.cluster.executors().len(), fixture.cluster.lost_executors()), (0, 0));
}
