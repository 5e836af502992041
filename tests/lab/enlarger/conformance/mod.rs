//! What every provider must do, through the real enlarger. Each file here has one provider go through [`run`], and then
//! through whatever is particular to it.

mod aws;
mod cinder;
mod exec;
mod gce;
mod proxmox;
mod vsphere;

use std::cell::Cell;

use serde_json::{Value, json};

use super::{
    proxy::{Fault, Proxy},
    staged::Staged,
};
use crate::harness::GIB;

/// A provider with one disk of 1 GiB, which is attached to the node and not yet tagged.
trait Service {
    /// Words of a call that each description makes.
    const READ: &str;
    const ENLARGE: &str;
    /// `None` where there can be no snapshot.
    const SNAPSHOT: Option<&str>;

    fn proxy(&self) -> &Proxy;
    /// The enlarger's variables, and its flags.
    fn settings(&self) -> (String, String);
    /// The disk as its node names it.
    fn disk(&self) -> Value;
    fn tag(&self);
    fn share(&self, is_shared: bool);
    /// Makes the credentials that the enlarger has used so far worthless. Their source has new ones.
    fn expire_token(&self);
    fn throttled(&self) -> Fault;
    /// A well-formed answer to [`Self::READ`] that lists nothing.
    fn nothing_found(&self) -> Fault;
    fn size_in_gib(&self) -> u64;
    fn snapshots(&self) -> usize;
}

struct Trial<'a, S> {
    node: &'a Staged,
    service: &'a S,
    /// The disk's size, as the node has seen it.
    gib: Cell<u64>,
    /// How many asks were to be refused. Each is for another size, so that it is decided afresh.
    refusals: Cell<u64>,
}

impl<S: Service> Trial<'_, S> {
    fn naming_disk(&self, mut request: Value) -> Value {
        let fields = self.service.disk();
        request["disk"]
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        request
    }

    fn shortage(&self, to: u64) -> Value {
        self.naming_disk(self.node.shortage("data", "disk", self.gib.get(), to))
    }

    /// Asks for more, which must come to one of these stages, with these words for the administrator, and change nothing.
    #[track_caller]
    fn is_refused(&self, stages: &[&str], words: &str) {
        let calls = || {
            [Some(S::ENLARGE), S::SNAPSHOT]
                .map(|words| words.map(|words| self.service.proxy().asked(words).len()))
        };
        let (before, gib) = (calls(), self.gib.get());
        self.refusals.set(self.refusals.get() + 1);
        let request = self.shortage(gib + self.refusals.get());
        let (stage, _) = self.node.ask("data", &request);
        let hold = self.node.hold(&request);
        assert!(
            stages.contains(&&*stage) && hold.to_string().contains(words),
            "{hold}"
        );
        assert_eq!((calls(), self.service.size_in_gib()), (before, gib));
    }

    /// Asks for one more GiB, which must be on record as one change, and have needed nobody's help.
    #[track_caller]
    fn is_enlarged(&self) {
        let (from, service) = (self.gib.get(), self.service);
        let request = self.naming_disk(self.node.request("data", "disk", from, from + 1));
        let earlier = self.node.hold(&request);
        self.node.report("data", &request);
        self.node.until("data", "an enlargement", |answer| {
            let hold = self.node.hold(&request);
            assert!(
                hold["stage"] != "ProviderRefused" || hold == earlier,
                "{hold}"
            );
            answer["added"]["fromBytes"] == from * GIB
                && answer["message"]
                    .as_str()
                    .unwrap()
                    .contains("The volume follows")
        });
        service.proxy().assert_faults_struck();
        let changes = self.node.record(&request)["changes"].take();
        let own = changes
            .as_array()
            .unwrap()
            .iter()
            .filter(|change| change["fromBytes"] == from * GIB);
        assert_eq!(
            (own.count(), service.size_in_gib()),
            (1, from + 1),
            "{changes}"
        );
        self.gib.set(from + 1);
    }
}

fn set_system_uuid(node: &Staged, uuid: &str) {
    let status = json!({ "status": { "nodeInfo": { "systemUUID": uuid } } });
    node.cluster.kubectl(&format!(
        "patch node {} --subresource status -p '{status}'",
        node.cluster.node
    ));
}

/// Leaves the disk with 4 GiB, and the enlarger running.
fn run<'a, S: Service>(node: &'a Staged, service: &'a S) -> Trial<'a, S> {
    const REFUSED: &[&str] = &["ProviderRefused"];
    let (cluster, proxy, (variables, flags)) = (&node.cluster, service.proxy(), service.settings());
    let trial = Trial {
        node,
        service,
        gib: Cell::new(1),
        refusals: Cell::new(0),
    };
    let count = |words| [proxy.asked(words).len(), proxy.passed(words).len()];
    cluster.start_enlarger(
        "enlarger",
        &variables,
        &format!("{flags} --max-disk-size 100Gi --max-snapshots 2"),
    );

    // An untagged disk, one that is said not to exist, and a shared one.
    trial.is_refused(REFUSED, "does not have the");
    service.tag();
    service.share(true);
    proxy.once(S::READ, service.nothing_found());
    trial.is_refused(REFUSED, "");
    proxy.assert_faults_struck();
    trial.is_refused(REFUSED, "");
    service.share(false);

    // A reply with no body, and throttling.
    proxy.once(S::READ, Fault::Answer(200, String::new()));
    proxy.once(S::READ, service.throttled());
    proxy.once(S::ENLARGE, service.throttled());
    trial.is_enlarged();
    assert_eq!(count(S::ENLARGE), [2, 1]);

    // An expired token, and lost answers.
    service.expire_token();
    cluster.annotate_class("volgrow.io/snapshot-first=true");
    match S::SNAPSHOT {
        Some(words) => proxy.once(words, Fault::LostReply),
        None => {
            trial.is_refused(REFUSED, "snapshot-first cannot be met");
            cluster.annotate_class("volgrow.io/snapshot-first=false");
        }
    }
    proxy.once(S::ENLARGE, Fault::LostReply);
    trial.is_enlarged();
    assert_eq!(count(S::ENLARGE), [3, 2]);

    // A call that is repeated, since nothing shows that it took effect.
    proxy.once(S::ENLARGE, Fault::LostAndUnseen);
    trial.is_enlarged();
    assert_eq!(proxy.asked(S::ENLARGE).len(), 5);

    // Where there are pages, each has one snapshot.
    if S::SNAPSHOT.is_some() {
        assert_eq!(service.snapshots(), 2);
        trial.is_refused(&["LimitReached"], "has 2 snapshots");
        cluster.annotate_class("volgrow.io/snapshot-first=false");
    }
    let ledger = cluster.kubectl("-n volgrow get configmap volgrow-ledger -o 'jsonpath={.data.ledger\\.json}' | jq '[.purchases[] | .requestBytes + .autogrowBytes] | add'");
    assert_eq!(ledger, (3 * GIB).to_string());
    trial
}
