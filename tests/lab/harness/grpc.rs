//! Calls the daemons as any other client would, from the published protocol.

use tonic::transport::Channel;

#[allow(clippy::all)]
pub mod v1 {
    tonic::include_proto!("volgrow.v1");
}

/// Connects to `address`, without TLS, and makes calls.
pub fn call<T>(address: &str, calls: impl AsyncFnOnce(Channel) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        calls(Channel::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()).await
    })
}

pub fn inspect(address: &str, name: &str) -> v1::InspectResponse {
    let request = v1::InspectRequest { name: name.to_owned() };
    call(address, async |channel| v1::agent_client::AgentClient::new(channel).inspect(request).await)
        .unwrap()
        .into_inner()
}

pub fn grow(address: &str, name: &str, plan_id: &str) -> Result<v1::GrowResponse, tonic::Status> {
    let request = v1::GrowRequest { name: name.to_owned(), plan_id: plan_id.to_owned() };
    call(address, async |channel| v1::agent_client::AgentClient::new(channel).grow(request).await)
        .map(tonic::Response::into_inner)
}
