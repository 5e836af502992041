//! Which node an agent's token proves it to be on.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::{Api, Client, api::PostParams};
use tokio::sync::Semaphore;
use tonic::Status;

use crate::{
    cluster::{AGENT_ACCOUNT, TOKEN_AUDIENCE},
    model::text::printable,
    telemetry::causes,
};

const LONGEST_TOKEN: usize = 16 << 10;
/// Anyone can open a stream, so this bounds what they can make the API server do.
const MAX_REVIEWS: usize = 16;

pub struct Authenticator {
    reviews: Api<TokenReview>,
    account: String,
    slots: Semaphore,
    /// How often a stream's token is checked again.
    pub interval: Duration,
}

impl Authenticator {
    pub fn new(client: Client, namespace: &str, interval: Duration) -> Self {
        let account = format!("system:serviceaccount:{namespace}:{AGENT_ACCOUNT}");
        Self {
            reviews: Api::all(client),
            account,
            slots: Semaphore::new(MAX_REVIEWS),
            interval,
        }
    }

    pub async fn check(&self, token: &str, node: &str) -> Result<(), Status> {
        if token.is_empty() || token.len() > LONGEST_TOKEN {
            return Err(Status::unauthenticated(
                "a ServiceAccount token of at most 16 KiB is required",
            ));
        }
        let spec = TokenReviewSpec {
            token: Some(token.to_owned()),
            audiences: Some(vec![TOKEN_AUDIENCE.to_owned()]),
        };
        let _slot = self.slots.acquire().await;
        let review = self
            .reviews
            .create(
                &PostParams::default(),
                &TokenReview {
                    spec,
                    ..TokenReview::default()
                },
            )
            .await
            .map_err(|error| {
                tracing::warn!(error = causes(&error), "cannot review a token");
                Status::unavailable("the token cannot be checked now")
            })?;
        self.judge(review.status.unwrap_or_default(), node)
    }

    fn judge(&self, review: TokenReviewStatus, node: &str) -> Result<(), Status> {
        // An authenticator that ignores audiences answers without ours.
        if review.authenticated != Some(true)
            || !review
                .audiences
                .iter()
                .flatten()
                .any(|audience| audience == TOKEN_AUDIENCE)
        {
            return Err(Status::unauthenticated(format!(
                "the token is invalid, has expired, or is not for the audience {TOKEN_AUDIENCE}"
            )));
        }
        let user = review.user.unwrap_or_default();
        if user.username.as_ref() != Some(&self.account) {
            return Err(Status::permission_denied(format!(
                "the token is not {}'s",
                self.account
            )));
        }
        let extra = |key: &str| {
            user.extra
                .as_ref()?
                .get(&format!("authentication.kubernetes.io/{key}"))?
                .first()
        };
        match (extra("node-name"), extra("node-uid")) {
            (Some(proven), Some(_)) if proven == node => Ok(()),
            (Some(proven), Some(_)) => Err(Status::permission_denied(format!(
                "the token is for {proven}, not {}",
                printable(node, 253)
            ))),
            _ => Err(Status::permission_denied(
                "the token names no node: it must be bound to a pod, on Kubernetes 1.30 or later",
            )),
        }
    }
}
