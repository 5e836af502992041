//! Volumes that several nodes mount, with the guest kernel's own NFS server.

use serde_json::{Value, json};

use super::{
    csi::{bound, csi, pod_mount, request_of, start_raiser},
    measuring::until_listed,
};
use crate::harness::{Attachment, GIB, Lab, cluster::Cluster, linger};

/// Exports ./a.mnt. Root is squashed and may not read it, as on many servers.
const SERVE: &str = r#"
    modprobe -a nfsd nfsv4; mkdir -p /var/lib/nfs/{v4recovery,nfsdcltrack}; touch /var/lib/nfs/{etab,rmtab}
    mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
    chmod 711 a.mnt
    start mountd exec rpc.mountd --foreground --no-nfs-version 3
    undo 'echo 0 >/proc/fs/nfsd/threads; exportfs -ua; exportfs -f'
    exportfs -i -o rw,fsid=0,no_subtree_check,insecure 127.0.0.1:$PWD/a.mnt
    rpc.nfsd --no-nfs-version 3 --host 127.0.0.1 2"#;
const DROP: &str = "INPUT -p tcp --dport 2049 -j DROP";

fn mount_share(guest: &Lab, at: &str) {
    guest.sh(&format!(
        "mounted 127.0.0.1:/ {at} -i -t nfs4 -o addr=127.0.0.1,clientaddr=127.0.0.1"
    ));
}

fn shared(cluster: &Cluster, name: &str, source: impl Fn(&mut Value)) {
    let (mut pv, mut claim) = (cluster.pv_object(name, ""), cluster.claim_object(name));
    pv["spec"]["local"].take();
    pv["spec"]["nodeAffinity"].take();
    source(&mut pv["spec"]);
    for object in [&mut pv, &mut claim] {
        object["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    }
    cluster.apply([pv, claim]);
    cluster.until_claim(name, "/status/phase", "Bound");
}

/// Makes a pod on the node that uses these claims, and returns its UID.
fn pod(cluster: &Cluster, name: &str, node: &str, claims: &[&str]) -> String {
    let volume =
        |claim: &&str| json!({ "name": claim, "persistentVolumeClaim": { "claimName": claim } });
    let spec = json!({ "nodeName": node, "containers": [{ "name": "main", "image": "none" }], "volumes": claims.iter().map(volume).collect::<Vec<_>>() });
    cluster.until(&format!(
        "kubectl --kubeconfig plane/kubeconfig -n {} get serviceaccount default",
        cluster.name
    ));
    cluster.apply([
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec }),
    ]);
    cluster.kubectl(&format!("get pod {name} -o jsonpath={{.metadata.uid}}"))
}

/// Starts the agent of a node, with the kubelet's directory ./NODE/kubelet.
fn start_agent_of(cluster: &Cluster, lab: &Lab, node: &str) {
    if node != cluster.node {
        cluster
            .apply([json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": node } })]);
    }
    lab.sh(&format!(
        "KUBECONFIG=plane/agent.kubeconfig start agent-{node} exec volgrow agent --node-name {node} --coordinator http://{} --insecure-loopback --kubelet-dir $PWD/{node}/kubelet",
        cluster.coordinator
    ));
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_share_on_two_nodes_is_raised_once_and_a_server_that_hangs_holds_up_no_other_volume() {
    let (cluster, guest) = (Cluster::new(None), Lab::guest());
    let (one, other) = (cluster.node.clone(), format!("other.{}", cluster.node));
    guest.plug("a", GIB, Attachment::Virtio);
    guest.sh("format a xfs; mounted a a.mnt");
    guest.sh(SERVE);
    shared(&cluster, "data", |spec| csi(spec, "data"));
    shared(&cluster, "memory", |spec| csi(spec, "memory"));
    cluster.kubectl(&format!(
        "annotate pv {} volgrow.io/autogrow=true volgrow.io/max-size=10Gi",
        cluster.pv_name("data")
    ));
    for (name, node) in [("one", &one), ("other", &other)] {
        pod(&cluster, name, node, &["data", "memory"]);
        mount_share(&guest, &format!("{node}/{}", pod_mount(&cluster, "data")));
    }
    let memory = format!("{one}/{}", pod_mount(&cluster, "memory"));
    guest.sh(&format!("mounted tmpfs {memory} -t tmpfs -o size=8M"));
    guest.sh(&format!(
        "mount -i -o remount,bind,ro {other}/{}",
        pod_mount(&cluster, "data")
    ));
    start_raiser(&cluster, "--raise-requests");
    cluster.connect(&guest);
    // The node that only reads speaks for it until one that writes comes.
    for node in [&other, &one] {
        start_agent_of(&cluster, &guest, node);
        cluster.until_pv("data", "/metadata/labels/volgrow.io~1node", node.as_str());
    }
    cluster.until_pv("data", "/volgrow/filesystem", "nfs4");

    guest.sh("fill a.mnt 15");

    cluster.until_claim("data", "/spec/resources/requests/storage", "2Gi");
    guest.enlarge("a", 2 * GIB);
    guest.sh("xfs_growfs a.mnt");
    let capacity = json!({ "capacity": { "storage": "2Gi" } });
    cluster.patch_pv("data", &json!({ "spec": capacity }));
    super::csi::set_status(&cluster, &capacity);
    cluster.until_expansions(&["Grown"]);
    assert_eq!(request_of(&cluster, "data"), "2Gi");

    guest.sh(&format!(
        "iptables-legacy -A {DROP}; undo 'iptables-legacy -F INPUT'"
    ));
    cluster.until_reason("data", "Unresponsive");
    guest.sh(&format!("fill {memory} 1"));
    cluster.until_reason("memory", "Full");
    guest.sh(&format!("iptables-legacy -D {DROP}"));
    cluster.until_reason("data", "Ready");
    assert_eq!(
        cluster
            .events("data")
            .iter()
            .filter(|event| event.starts_with("RequestRaised"))
            .count(),
        1
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_node_is_believed_only_about_claims_that_its_pods_use_and_a_whole_server_is_not_raised() {
    let cluster = Cluster::new(None);
    cluster.annotate_class("volgrow.io/autogrow=true volgrow.io/max-size=10Gi");
    let node = cluster.node.clone();
    let in_tree = |spec: &mut Value| spec["nfs"] = json!({ "server": "127.0.0.1", "path": "/" });
    let full = |at: &str, size: &str| {
        cluster.sh(&format!(
            "mounted tmpfs {node}/{at} -t tmpfs -o size={size}; fill {node}/{at} 1"
        ))
    };
    let of_pod = |uid: &str, name: &str| {
        format!(
            "kubelet/pods/{uid}/volumes/kubernetes.io~nfs/{}",
            cluster.pv_name(name)
        )
    };
    // No pod here uses the first. The second has the name of a volume that a neighbour of its real user has made up.
    shared(&cluster, "foreign", |spec| csi(spec, "foreign"));
    shared(&cluster, "named", in_tree);
    shared(&cluster, "whole", in_tree);
    bound(&cluster, "attached", |spec| csi(spec, "attached"));
    super::csi::attach(&cluster, "attached", "elsewhere");
    let user = pod(&cluster, "user", &node, &["named", "whole", "attached"]);
    let neighbour = pod(&cluster, "neighbour", &node, &[]);
    pod(&cluster, "far", "elsewhere", &["foreign"]);
    for at in [
        pod_mount(&cluster, "foreign"),
        pod_mount(&cluster, "attached"),
        of_pod(&neighbour, "named"),
        of_pod(&user, "whole"),
    ] {
        full(&at, "8M");
    }
    start_raiser(&cluster, "--raise-requests --admin-listen 127.0.0.1:0");
    start_agent_of(&cluster, &cluster, &node);

    let whole = cluster.until_findings("whole", &["Full", "IneffectiveSetting"]);
    assert!(
        whole["message"].as_str().unwrap().contains("on the server"),
        "{whole}"
    );
    until_listed(&cluster, "--attention", |all| {
        all.iter().any(|own| own["claim"] == "whole")
    });
    linger(2);
    for name in ["foreign", "named", "attached", "whole"] {
        assert_eq!(request_of(&cluster, name), "1Gi");
        assert_eq!(
            cluster
                .events(name)
                .iter()
                .any(|event| event.starts_with("Full")),
            name == "whole",
            "{name}"
        );
    }

    cluster.kubectl("delete pod user --force");
    cluster.sh(&format!("umount {node}/{}", of_pod(&user, "whole")));
    cluster.until_findings("whole", &["NotMounted"]);
}
