//! The coordinator's end of an executor's control stream: the handshake, the heartbeats and the reports.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::StreamExt;
use futures::stream::BoxStream;
use linn_executor::HEARTBEAT;
use linn_proto::cluster::control_server::Control;
use linn_proto::cluster::{Heartbeat, Order, Report, Warehouse, Welcome, order, report};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Extensions, Request, Response, Status, Streaming};

use super::members::Member;
use super::{Cluster, Shared};

/// As many as still tell a client of a frozen executor within ten seconds.
const MOST_SILENT_BEATS: u32 = 7;

#[async_trait::async_trait]
impl Control for Cluster {
    type JoinStream = BoxStream<'static, Result<Order, Status>>;

    async fn join(&self, request: Request<Streaming<Report>>) -> Result<Response<Self::JoinStream>, Status> {
        let shared = Arc::clone(&self.shared);
        let headers = shared.door.check(request.metadata())?;
        let mut reports = request.into_inner();
        let Some(Report { kind: Some(report::Kind::Hello(hello)) }) = reports.message().await? else {
            return Err(Status::failed_precondition("an executor must start by introducing itself"));
        };

        let (orders, queue) = mpsc::unbounded_channel();
        let member = shared.members.candidate(hello, orders);
        member.send(order::Kind::Welcome(Welcome {
            coordinator: shared.id,
            executor: member.id,
            warehouse: shared.warehouse.as_ref().map(|warehouse| Warehouse {
                folder: warehouse.folder.to_string_lossy().into_owned(),
                id: warehouse.id.clone(),
            }),
        }));
        let hung_up = CancellationToken::new();
        let orders = UnboundedReceiverStream::new(queue).take_until(hung_up.clone().cancelled_owned());
        tokio::spawn(async move {
            let loss = tokio::select! {
                cause = listen(&shared, &member, reports) => Some(cause),
                () = member.replaced.cancelled() => Some("it has lost its tasks and joined again".into()),
                () = member.engagements.wait() => None,
            };
            let had_joined = shared.members.remove(&member, loss.as_deref().unwrap_or("it has left"));
            match loss.filter(|_| !shared.expects_departures.load(Relaxed)) {
                _ if !had_joined => {
                    tracing::info!("{} has declined to join; its log says why", member.name())
                }
                Some(cause) => {
                    shared.members.lost.fetch_add(1, Relaxed);
                    tracing::warn!("lost {}: {cause}", member.name());
                }
                None => tracing::info!("{} has left", member.name()),
            }
            shared.all_runs().iter().for_each(|run| run.check_members());
            hung_up.cancel();
        });
        let orders = orders.map(|kind| Ok(Order { kind: Some(kind) })).boxed();
        Ok(Response::from_parts(headers, orders, Extensions::new()))
    }
}

/// Returns why the member counts as lost.
async fn listen(shared: &Shared, member: &Arc<Member>, mut reports: Streaming<Report>) -> String {
    // Silence is counted in beats, not by the clock, so a pause of this process is not held against the other.
    let mut beats = interval(HEARTBEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut silent_beats = 0;
    let mut has_joined = false;
    while silent_beats <= MOST_SILENT_BEATS {
        tokio::select! {
            _ = beats.tick() => {
                silent_beats += 1;
                member.send(order::Kind::Heartbeat(Heartbeat {}));
            }
            report = reports.message() => {
                let Ok(Some(Report { kind: Some(report) })) = report else {
                    return "its connection closed".into();
                };
                silent_beats = 0;
                pass_on(shared, member, report);
                if !std::mem::replace(&mut has_joined, true) {
                    shared.members.admit(member);
                    tracing::info!("{} has joined", member.name());
                }
            }
        }
    }
    format!("it has been silent for {MOST_SILENT_BEATS} seconds")
}

fn pass_on(shared: &Shared, member: &Member, report: report::Kind) {
    let key = match &report {
        report::Kind::Load(load) => return member.set_load(*load),
        report::Kind::Sight(sight) => return member.probes.answer(*sight),
        report::Kind::Drain(_) => {
            member.engagements.close();
            return tracing::info!("{} is draining", member.name());
        }
        report::Kind::Hello(_) => None,
        report::Kind::Progress(progress) => progress.key,
        report::Kind::Failure(failure) => failure.key,
        report::Kind::Filter(part) => part.key,
    };
    if let Some(run) = key.and_then(|key| shared.runs.lock().get(&key.serial).cloned()) {
        run.receive(member.id, report);
    }
}
