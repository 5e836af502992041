//! The `Coordinator` gRPC service: it checks reports, and passes them to the reconciler.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicU64, Ordering},
};

use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use super::{
    agents::{Rejection, Session},
    reconciler::Message,
};
use crate::{
    model::Report,
    rpc::{
        self, InvalidMessage, Listener,
        v1::{ReportRequest, ReportResponse, coordinator_server},
    },
};

type Answers = mpsc::Sender<Result<ReportResponse, Status>>;

struct Service {
    messages: mpsc::Sender<Message>,
    sessions: AtomicU64,
}

pub async fn serve(
    listener: Listener,
    messages: mpsc::Sender<Message>,
    shutdown: CancellationToken,
) -> Result<(), rpc::Error> {
    let service = Service { messages, sessions: AtomicU64::new(0) };
    let service = coordinator_server::CoordinatorServer::new(service).max_decoding_message_size(rpc::LARGEST_REQUEST);
    listener.serve(coordinator_server::SERVICE_NAME, Routes::new(service), shutdown).await
}

#[tonic::async_trait]
impl coordinator_server::Coordinator for Service {
    type ReportStream = ReceiverStream<Result<ReportResponse, Status>>;

    async fn report(&self, request: Request<Streaming<ReportRequest>>) -> Result<Response<Self::ReportStream>, Status> {
        let peer = request.remote_addr();
        let mut requests = request.into_inner();
        let first = requests.message().await?.filter(|first| (1..=253).contains(&first.node.len()));
        let first = first.ok_or_else(|| Status::invalid_argument("the first request must name the node"))?;
        let port = u16::try_from(first.port).ok().filter(|port| *port != 0);
        let session = Session {
            number: self.sessions.fetch_add(1, Ordering::Relaxed),
            node: first.node.clone(),
            address: peer.zip(port).map(|(peer, port)| SocketAddr::new(peer.ip(), port)),
        };
        let (answers, outbox) = mpsc::channel(1);
        let messages = self.messages.clone();
        tokio::spawn(async move {
            tracing::info!(node = session.node, "agent connected");
            let ended = relay(&session, first, requests, &messages, &answers).await;
            tracing::info!(
                node = session.node,
                cause = ended.as_ref().err().map(Status::message),
                "agent disconnected"
            );
            let _ = messages.send(Message::Disconnected(session)).await;
            if let Err(status) = ended {
                let _ = answers.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(outbox)))
    }
}

async fn relay(
    session: &Session,
    first: ReportRequest,
    mut requests: Streaming<ReportRequest>,
    messages: &mpsc::Sender<Message>,
    answers: &Answers,
) -> Result<(), Status> {
    let stopping = || Status::unavailable("the coordinator is stopping");
    let mut next = Some(first);
    while let Some(ReportRequest { volumes, removed, .. }) = next {
        let reports = volumes.into_iter().map(Report::try_from).collect::<Result<_, InvalidMessage>>();
        let reports = reports.map_err(|invalid| Status::invalid_argument(invalid.to_string()))?;
        let (reply, answer) = oneshot::channel();
        messages
            .send(Message::Reports { session: session.clone(), reports, removed, reply })
            .await
            .map_err(|_| stopping())?;
        let rejected = answer.await.map_err(|_| stopping())?.map_err(|rejection| match rejection {
            Rejection::Superseded => Status::aborted(rejection.to_string()),
            Rejection::TooManyVolumes => Status::resource_exhausted(rejection.to_string()),
        })?;
        if answers.send(Ok(ReportResponse { rejected })).await.is_err() {
            break;
        }
        next = requests.message().await?;
    }
    Ok(())
}
