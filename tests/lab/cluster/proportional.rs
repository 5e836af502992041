//! `volgrow.io/proportional`. The only nodes that are Ready are those of the test in hand.

use serde_json::{Value, json};

use crate::harness::{cluster::Cluster, eventually, linger};

struct Fleet(Cluster);

impl Fleet {
    fn new(nodes: u32) -> Self {
        let cluster = Cluster::new(None);
        cluster.apply((0..nodes).map(|index| {
            let name = format!("{}-n{index}", cluster.name);
            json!({
                "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name, "fleet": "yes" } },
                "status": { "allocatable": { "cpu": "3500m" }, "capacity": { "cpu": "4" }, "conditions": [{ "type": "Ready", "status": "True" }] },
            })
        }));
        cluster.start_controller("--scale-up-delay 3s --scale-down-delay 4s");
        Self(cluster)
    }

    fn set_ready(&self, node: u32, ready: &str) {
        let status = json!({ "status": { "conditions": [{ "type": "Ready", "status": ready }] } });
        self.0.kubectl(&format!(
            "patch node {}-n{node} --subresource status -p '{status}'",
            self.0.name
        ));
    }

    fn volume(&self, name: &str, node: u32) -> Value {
        let mut pv = self.0.pv_object(name, name);
        pv["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] =
            json!([format!("{}-n{node}", self.0.name)]);
        pv
    }

    fn set(&self, name: &str, replicas: u32, rule: &Value) -> Value {
        let mut set = self.0.set_object(name, replicas);
        set["metadata"]["annotations"] = json!({ "volgrow.io/proportional": rule.to_string() });
        set
    }

    fn without_claims(&self, name: &str, rule: &Value) -> Value {
        let mut set = self.set(name, 1, rule);
        set["spec"]["volumeClaimTemplates"].take();
        set
    }

    fn replicas(&self, set: &str) -> u32 {
        self.0
            .kubectl(&format!(
                "get statefulset {set} -o jsonpath={{.spec.replicas}}"
            ))
            .parse()
            .unwrap()
    }

    #[track_caller]
    fn until_replicas(&self, set: &str, replicas: u32) {
        eventually(&format!("{set} to have {replicas} replicas"), || {
            (self.replicas(set) == replicas).then_some(())
        });
    }

    /// As a kubelet would.
    fn make_pods_ready(&self) {
        let status = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
        self.0.kubectl(&format!(
            "patch {} --subresource status -p '{status}'",
            self.0.kubectl("get pods -o name").replace('\n', " ")
        ));
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.kubectl("delete statefulsets --all");
            self.0.kubectl("delete nodes -l fleet");
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn replicas_follow_nodes_and_cores_but_not_a_node_that_flaps() {
    let fleet = Fleet::new(5);
    fleet.set_ready(4, "False");
    fleet.0.apply([
        fleet.without_claims("linear", &json!({ "linear": { "nodesPerReplica": 1 } })),
        fleet.without_claims(
            "ladder",
            &json!({ "ladder": { "coresToReplicas": [[1, 1], [14, 3], [15, 7]] } }),
        ),
    ]);
    fleet.until_replicas("linear", 4);
    fleet.until_replicas("ladder", 3);
    let generations = || {
        fleet
            .0
            .kubectl("get statefulsets -o 'jsonpath={..generation}'")
    };
    let before = generations();
    for (node, away, back) in [(0, "False", "True"), (4, "True", "False")].repeat(3) {
        fleet.set_ready(node, away);
        linger(1);
        fleet.set_ready(node, back);
    }
    linger(5);
    assert_eq!(generations(), before);

    fleet
        .0
        .kubectl(&format!("cordon {0}-n0 {0}-n1", fleet.0.name));
    fleet.until_replicas("linear", 2);
    fleet.until_replicas("ladder", 1);
    fleet.0.sh(r#"grep volgrow-statefulset-controller plane/audit.log | grep '"resource":"statefulsets"' >writes; not grep -v '"subresource":"scale"' writes"#);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn sets_never_scale_past_the_volumes_that_could_bind() {
    let fleet = Fleet::new(6);
    fleet.set_ready(5, "False");
    let (mut small, mut other_class) = (fleet.volume("small", 0), fleet.volume("other", 0));
    small["spec"]["capacity"]["storage"] = json!("512Mi");
    other_class["spec"]["storageClassName"] = json!("other");
    fleet.0.apply(
        (0..5)
            .map(|node| fleet.volume(&node.to_string(), node))
            .chain([small, other_class]),
    );
    let rule = json!({ "linear": { "nodesPerReplica": 1 } });
    fleet
        .0
        .apply([fleet.set("one", 1, &rule), fleet.set("two", 1, &rule)]);
    fleet
        .0
        .kubectl("wait --for create pvc/data-one-0 pvc/data-two-0; sleep 1");
    // With no scheduler to heed its node, only its size keeps Kubernetes from binding it before the others.
    let mut unreachable = fleet.volume("unreachable", 5);
    unreachable["spec"]["capacity"]["storage"] = json!("2Gi");
    fleet.0.apply([unreachable]);
    ["one", "two"]
        .iter()
        .for_each(|set| drop(fleet.0.until_event(set, "NotEnoughVolumes")));
    assert_eq!(fleet.replicas("one") + fleet.replicas("two"), 5);

    fleet
        .0
        .kubectl(&format!("delete pv {}", fleet.0.pv_name("unreachable")));
    fleet.0.apply([fleet.volume("late", 0)]);
    eventually("one more replica", || {
        (fleet.replicas("one") + fleet.replicas("two") == 6).then_some(())
    });
    eventually("every claim to bind", || {
        (fleet.0.kubectl("get pvc").matches("Bound").count() == 6).then_some(())
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_replica_whose_old_volume_is_out_of_reach_does_not_come_back() {
    let fleet = Fleet::new(3);
    let mut old = fleet.volume("old", 2);
    old["spec"]["claimRef"] = json!({ "namespace": fleet.0.name, "name": "data-db-1" });
    fleet.set_ready(2, "False");
    fleet.0.apply([
        fleet.volume("a", 0),
        fleet.volume("b", 1),
        old,
        fleet.set("db", 1, &json!({ "linear": { "nodesPerReplica": 1 } })),
    ]);
    fleet.0.until_event("db", "stays at 1");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_set_with_claims_scales_down_only_by_leave_when_ready_and_one_at_a_time() {
    let fleet = Fleet::new(1);
    let allowed = json!({ "linear": { "nodesPerReplica": 1 }, "allowScaleDown": true });
    let mut deleting = fleet.set("deleting", 3, &allowed);
    deleting["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({ "whenScaled": "Delete" });
    fleet.0.apply([
        fleet.set("allowed", 3, &allowed),
        fleet.set("silent", 3, &json!({ "linear": { "nodesPerReplica": 1 } })),
        deleting,
    ]);
    fleet.0.until_event("allowed", "not all of them are ready");
    fleet.make_pods_ready();
    fleet.until_replicas("allowed", 1);
    fleet.0.until_event("allowed", "from 3 to 2");
    fleet.0.until_event("allowed", "from 2 to 1");
    fleet.0.until_event("silent", "allowScaleDown");
    fleet.0.until_event("deleting", "whenScaled");
    assert_eq!(
        (fleet.replicas("silent"), fleet.replicas("deleting")),
        (3, 3)
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_set_with_an_autoscaler_or_a_malformed_rule_is_left_alone() {
    let fleet = Fleet::new(3);
    let rule = json!({ "linear": { "nodesPerReplica": 1 } });
    let target = json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": "theirs" });
    fleet.0.apply([
        json!({ "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": { "name": "hpa" }, "spec": { "maxReplicas": 9, "scaleTargetRef": target } }),
        fleet.without_claims("theirs", &rule),
        fleet.without_claims("malformed", &json!({ "linear": { "nodesPerReplica": 1, "mxa": 2 } })),
        fleet.set("huge", 1, &json!({ "linear": { "nodesPerReplica": 1e-9 } })),
        fleet.without_claims("ours", &rule),
    ]);
    fleet.until_replicas("ours", 3);
    fleet.0.until_event("huge", "more than 10000");
    fleet.0.until_event("theirs", "LeftToAutoscaler");
    fleet.0.until_event("malformed", "unknown field `mxa`");
    assert_eq!(
        (fleet.replicas("theirs"), fleet.replicas("malformed")),
        (1, 1)
    );
}
