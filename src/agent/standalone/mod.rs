//! The agent of a host with no Kubernetes, which is its own coordinator and its own enlarger.
//!
//! The `journal` turns the workers' reports into Expansions, with the coordinator's decisions. The `buyer` runs the
//! enlarger on those, for this `machine`. Its `store` is the journal together with the `books`, which hold the records and
//! the ledger in a `twin_file`. A `claim` on the state directory keeps a second agent from them.
//!
//! No worker waits for any of this. So a state directory that is full, read-only or hung holds up no growth.

pub mod books;
mod buyer;
pub mod checks;
pub mod claim;
mod journal;
pub mod machine;
mod store;
mod twin_file;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    task::{JoinHandle, JoinSet, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

pub use self::journal::Journal;
use self::{books::Shelf, buyer::Buyer, claim::Claim};
use super::{
    Context, Error, Watched,
    source::{self, listed::Listing},
};
use crate::{
    enlarge::{Limits, metrics::Metrics, provider::AnyProvider},
    state_dir::StateDir,
};

/// How long the start waits for a state directory that hangs.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(3);

/// What an agent needs to enlarge its own disks.
pub struct Enlarging {
    pub provider: AnyProvider,
    pub limits: Limits,
    pub metrics: Metrics,
}

/// Publishes the paths, and starts their journal, which runs until `finished`. Returns the journal's task.
pub async fn start(
    context: &Arc<Context>,
    (watched, state, enlarging): (Watched, StateDir, Option<Enlarging>),
    publish: watch::Sender<Option<Listing>>,
    parts: &mut JoinSet<Result<(), Error>>,
    finished: CancellationToken,
) -> Result<JoinHandle<()>, Error> {
    let buys = enlarging.as_ref().is_some_and(|own| !own.limits.dry_run);
    let shelf = Arc::new(Shelf::new(&context.host, &state, Claim::new(buys)));
    let claiming = shelf.clone();
    match timeout(CLAIM_TIMEOUT, spawn_blocking(move || claiming.claim())).await {
        Ok(Ok(Err(taken))) => return Err(taken.into()),
        // Any other trouble with the directory is told by whoever fails to write to it.
        Ok(_) => {}
        Err(_) => tracing::warn!(
            "{} does not answer. Until it does, nothing is recorded and no disk is enlarged",
            state.0.display()
        ),
    }

    let journal = Arc::new(Journal::new(context.board.clone(), buys));
    if let Some(enlarging) = enlarging {
        let buyer = Buyer {
            context: context.clone(),
            journal: journal.clone(),
            shelf: shelf.clone(),
            state: state.clone(),
            flags: watched.flags.clone(),
        };
        // A thread of its own may wait for the state directory, or for a file of credentials.
        let token = context.workers.token();
        let buying = spawn_blocking(move || buyer.run(enlarging).inspect(|()| drop(token)));
        parts.spawn(async { buying.await?.map_err(Error::Runtime) });
    }
    tokio::spawn(source::paths::follow(
        watched,
        state.clone(),
        journal.subscribe(),
        publish,
    ));
    Ok(tokio::spawn(async move {
        journal.keep(state, finished).await;
        // The claim lasts as long as the shelf.
        drop(shelf);
    }))
}
