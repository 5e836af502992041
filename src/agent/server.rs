//! The `Agent` gRPC service.

use std::{sync::Arc, time::Duration};

use tonic::{Request, Response, Status, service::Routes};

use super::{Context, board::Entry, job::Role, verdict, worker::Handle};
use crate::{
    grow::{self, Pass},
    model::text::printable,
    rpc::{
        self, Listener,
        v1::{self, agent_server},
    },
};

const INSPECT_DEADLINE: Duration = Duration::from_secs(20);

struct Service(Arc<Context>);

pub async fn serve(listener: Listener, context: Arc<Context>) -> Result<(), rpc::Error> {
    tracing::info!(address = %listener.address, "serving gRPC");
    let shutdown = context.shutdown.clone();
    let service = agent_server::AgentServer::new(Service(context)).max_decoding_message_size(rpc::LARGEST_REQUEST);
    listener.serve(agent_server::SERVICE_NAME, Routes::new(service), shutdown).await
}

fn describe(entry: &Entry) -> Option<v1::Volume> {
    Some(v1::Volume { usage: entry.usage.map(Into::into), ..entry.report.as_deref()?.into() })
}

impl Service {
    fn find(&self, name: &str) -> Result<(Arc<Handle>, Option<v1::Volume>), Status> {
        let entries = self.0.board.entries();
        let entry = entries
            .get(name)
            .ok_or_else(|| Status::not_found(format!("this agent has no volume {}", printable(name, 256))))?;
        Ok((entry.worker.clone(), describe(entry)))
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Service {
    async fn list_volumes(
        &self,
        request: Request<v1::ListVolumesRequest>,
    ) -> Result<Response<v1::ListVolumesResponse>, Status> {
        let (entries, names) = (self.0.board.entries(), request.into_inner().names);
        let wanted: Vec<_> = match names.len() {
            0 => entries.values().collect(),
            1..=rpc::MAX_VOLUMES_PER_NODE => names.iter().filter_map(|name| entries.get(name)).collect(),
            _ => return Err(Status::resource_exhausted("more names than a node may have volumes")),
        };
        Ok(Response::new(v1::ListVolumesResponse { volumes: wanted.into_iter().filter_map(describe).collect() }))
    }

    async fn inspect(&self, request: Request<v1::InspectRequest>) -> Result<Response<v1::InspectResponse>, Status> {
        let (worker, mut volume) = self.find(&request.get_ref().name)?;
        let job =
            worker.job().ok_or_else(|| Status::unavailable("the volume's class and claim have not been read yet"))?;
        // Its reports speak only of autogrow, and this call is about its disk.
        if let Some(volume) = volume.as_mut().filter(|volume| job.role == Role::Bystander && volume.reason.is_empty()) {
            let finding = verdict::hands_off(job.role);
            volume.set_phase(v1::Phase::Disabled);
            (volume.reason, volume.message) = (finding.reason.to_string(), finding.message);
        }
        // Beside the worker, not through it: a volume is most worth a look when its worker is stuck.
        let context = self.0.clone();
        let measuring = tokio::task::spawn_blocking(move || {
            let stack = grow::discover(&context.host, job.target.as_ref().ok()?, &job.policy).ok()?;
            let policy = job.policy_for(&stack, context.board.entries().get(&job.name)?.shortage);
            let pass = Pass::measured(stack, &policy);
            Some((job.plan_id(&pass), pass))
        });
        let measured = tokio::time::timeout(INSPECT_DEADLINE, measuring).await;
        let measured = measured.map_err(|_| Status::deadline_exceeded("the volume does not answer"))?;
        let Some((plan_id, Pass { stack, plan, .. })) =
            measured.map_err(|panic| Status::internal(panic.to_string()))?
        else {
            return Ok(Response::new(v1::InspectResponse { volume, ..Default::default() }));
        };
        if let Some(volume) = &mut volume {
            volume.usage = stack.filesystem.as_ref().and_then(|filesystem| filesystem.usage).map(Into::into);
        }
        Ok(Response::new(v1::InspectResponse {
            volume,
            layers: stack.rows().into_iter().map(Into::into).collect(),
            steps: plan.steps.iter().map(Into::into).collect(),
            plan_id: if plan.steps.is_empty() { String::new() } else { plan_id },
        }))
    }

    async fn grow(&self, request: Request<v1::GrowRequest>) -> Result<Response<v1::GrowResponse>, Status> {
        let v1::GrowRequest { name, plan_id } = request.into_inner();
        let (worker, _) = self.find(&name)?;
        let answer = worker.request(Some(plan_id).filter(|id| !id.is_empty())).await;
        let answer = answer.ok_or_else(|| Status::unavailable("the volume is busy, or not ready; try again"))?;
        let steps = answer.map_err(|refusal| Status::failed_precondition(refusal.to_string()))?;
        Ok(Response::new(v1::GrowResponse {
            volume: self.find(&name)?.1,
            steps: steps.iter().map(Into::into).collect(),
        }))
    }
}
