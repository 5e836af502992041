//! Watched paths. They are queued as `NODE:/PATH`, beside the PVs, and their state is kept in Leases.

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{DeleteParams, PostParams, Preconditions},
    runtime::watcher::Event,
};

use super::state::{State, is_in_doubt};
use crate::{
    cluster::{Volume, Writer, events, is_older, paths},
    coordinator::{
        decide::{PathWrites, decide_path},
        write::Written,
    },
    model::NodePath,
};

/// The writes for one path.
struct Update {
    writer: Writer,
    leases: Api<Lease>,
    /// Its version is empty if the path has no Lease yet.
    stored: Volume,
}

impl State {
    pub(super) fn lease_changed(&mut self, event: Event<Lease>) {
        let relisted = matches!(event, Event::InitDone);
        let mut sought = None;
        if let Event::Apply(lease) | Event::Delete(lease) = &event {
            let Volume { name, version, .. } = paths::from_lease(lease);
            if self
                .paths
                .get(&name)
                .is_some_and(|known| is_older(&version, &known.version))
            {
                return;
            }
            self.queue.add(&name);
            sought = self.status(&name).is_some_and(is_in_doubt).then_some(name);
        }
        self.paths.apply(event, |lease| {
            let volume = paths::from_lease(&lease);
            (volume.name.clone(), volume)
        });
        if let Some(name) = sought {
            self.note_answer(&name);
        }
        if relisted {
            let nodes: Vec<_> = self
                .agents
                .connected()
                .map(|session| session.node.clone())
                .collect();
            nodes.iter().for_each(|node| self.look_at_paths_of(node));
        }
    }

    /// Queues the paths that a node's agent watches.
    pub(super) fn look_at_paths_of(&mut self, node: &str) {
        for path in self
            .agents
            .session(node)
            .iter()
            .flat_map(|session| session.paths.iter())
        {
            self.queue.add(&NodePath { node, path }.to_string());
        }
    }

    /// Queues the paths whose Leases are to go.
    pub(super) fn look_for_departed_paths(&mut self) {
        for (name, _) in self.paths.iter() {
            if NodePath::parse(name).is_some_and(|path| self.has_departed(path)) {
                self.queue.add(name);
            }
        }
    }

    /// Whether its node is gone, or has an agent that no longer watches it.
    fn has_departed(&self, NodePath { node, path }: NodePath) -> bool {
        match self.agents.session(node) {
            Some(session) => !session.paths.iter().any(|watched| watched == path),
            None => !self.nodes.expects_agent(node),
        }
    }

    pub(super) fn start_path(
        &mut self,
        path: NodePath,
        writer: &Writer,
    ) -> Option<BoxFuture<'static, Written>> {
        let (name, node) = (path.to_string(), path.node.to_owned());
        let waiting = self.undelivered.remove(&name).unwrap_or_default();
        let stored = self.paths.get(&name).cloned();
        // Only the coordinator that has the agent makes a Lease, so that no other brings back one that was removed.
        let is_watched_here = self.agents.session(&node).is_some() && !self.has_departed(path);
        let update = Update {
            writer: writer.clone(),
            leases: Api::namespaced(writer.client.clone(), &self.namespace),
            stored: stored.or_else(|| {
                (is_watched_here && self.paths.is_synced()).then(|| paths::unrecorded(path))
            })?,
        };
        if self.has_departed(path) {
            return Some(update.remove().boxed());
        }
        let report = self.agents.report(&node, path.path);
        let mut writes = decide_path(
            path,
            &update.stored,
            self.presence(&node),
            report.as_ref(),
            Timestamp::now(),
        );
        writes.notices.extend(waiting);
        (writes != PathWrites::default()).then(|| update.write(writes).boxed())
    }

    /// Makes an event that was asked for name its path.
    pub(super) fn addressed(volume: &str, notice: events::Notice) -> events::Notice {
        match NodePath::parse(volume) {
            Some(path) => notice.about_path(path),
            None => notice,
        }
    }
}

impl Update {
    fn path(&self) -> NodePath<'_> {
        NodePath::parse(&self.stored.name).expect("only paths are updated here")
    }

    async fn remove(self) -> Written {
        let name = paths::lease_name(self.path());
        let unchanged = Preconditions {
            resource_version: Some(self.stored.version.clone()),
            uid: None,
        };
        let options = DeleteParams::default().preconditions(unchanged);
        let removed = self
            .writer
            .call(
                "path",
                &self.stored.name,
                self.leases.delete(&name, &options),
            )
            .await;
        Written {
            failed: removed.is_err(),
            ..Written::default()
        }
    }

    /// The status comes last, because it records that the events were made.
    async fn write(self, writes: PathWrites) -> Written {
        let (path, mut written) = (self.path(), Written::default());
        for notice in writes.notices {
            // The kubelet, too, gives a node's name as its UID, and `kubectl describe` looks for that.
            let node = events::about::<Node>(None, path.node, path.node);
            if !self.writer.announce(node, &notice).await {
                written.undelivered.push(notice);
            }
        }
        written.failed = !written.undelivered.is_empty();
        let Some(status) = writes.status else {
            return written;
        };
        let (lease, options) = (
            paths::to_lease(path, &status, &self.stored),
            PostParams::default(),
        );
        let request = async {
            match lease.metadata.resource_version {
                Some(_) => {
                    self.leases
                        .replace(&paths::lease_name(path), &options, &lease)
                        .await
                }
                None => self.leases.create(&options, &lease).await,
            }
        };
        match self.writer.call("path", &self.stored.name, request).await {
            Ok(lease) => written.volume = Some(paths::from_lease(&lease)),
            Err(_) => written.failed = true,
        }
        written
    }
}
