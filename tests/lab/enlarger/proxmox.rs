//! Against fakepve.

use serde_json::json;

use super::{
    MAY_ENLARGE, assert_hidden, fails_to_start, forget_purchases,
    proxy::{Fault, Proxy},
    retry,
    servers::proxmox::{OTHER_UUID, Pve, SECRET, TOKEN},
    set_provider_id,
    staged::Staged,
    until_detail,
};
use crate::harness::{Attachment, GIB, Lab, cluster::Cluster, eventually};

fn task_error(words: &str) -> Fault {
    Fault::Answer(
        200,
        json!({ "data": { "status": "stopped", "exitstatus": words } }).to_string(),
    )
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn only_a_tagged_machines_own_disk_is_enlarged_once_through_locks_failed_tasks_and_lost_replies() {
    let (cluster, guest) = (Cluster::new(None), Lab::guest());
    forget_purchases(&cluster);
    let pve = Pve::start(&cluster);
    let behind = pve.clone();
    let proxy = Proxy::start(Some(&cluster.dir), move |request| {
        behind.send_and_resize(request)
    });
    let flags = |authority: &str, secret: &str| {
        cluster.sh(&format!("echo '{TOKEN}={secret}' >token"));
        format!(
            "--provider proxmox --max-disk-size 20Gi --proxmox-url https://{} --proxmox-token-file token --proxmox-ca-file {authority}.crt --log-level trace",
            proxy.address
        )
    };
    assert!(fails_to_start(&cluster, "", &flags("other", SECRET)).contains("certificate"));
    assert!(fails_to_start(&cluster, "", &flags("ca", "wrong")).contains("401"));
    cluster.start_enlarger("enlarger", "", &flags("ca", SECRET));

    guest.plug_as("a", GIB, Attachment::Scsi, "proxmox");
    guest.sh("format a ext4; mounted a data");
    set_provider_id(&cluster, "proxmox://lab/100");
    cluster.bound_in(&guest, "data");
    cluster.annotate_class(&format!("{MAY_ENLARGE} volgrow.io/snapshot-first=true"));
    cluster.request("data", "2Gi");
    cluster.start_in_guest(&guest, "");
    until_detail(&cluster, "data", "ProviderRefused", "does not have the tag");
    pve.configure(100, "tags", "database;volgrow-enlarge");
    retry(&cluster);
    until_detail(
        &cluster,
        "data",
        "ProviderRefused",
        "does not belong to machine 100 alone",
    );

    pve.configure(101, "delete", "scsi3");
    let task = json!({ "data": "UPID:pve1:0:0:0:resize:100:root@pam:" }).to_string();
    proxy.once(
        "cluster/resources",
        Fault::Answer(595, format!("no route for {SECRET}")),
    );
    proxy.once("qmsnapshot", Fault::Slow(1));
    for error in ["VM is locked (backup)", "Insufficient free space"] {
        proxy.once("/resize", Fault::Answer(200, task.clone()));
        proxy.once("resize%3A100", task_error(error));
    }
    retry(&cluster);
    until_detail(
        &cluster,
        "data",
        "ProviderRefused",
        "Insufficient free space",
    );
    proxy.once("/resize", Fault::LostReply);
    retry(&cluster);

    for (count, size) in [(0, 2), (1, 3)] {
        cluster.request("data", &format!("{size}Gi"));
        let call = eventually("a resize", || {
            proxy.passed("/resize").into_iter().nth(count)
        });
        assert_eq!(
            [call.parameter("disk"), call.parameter("size")],
            ["scsi1".to_owned(), format!("{size}G")]
        );
        guest.enlarge("a", size * GIB);
        cluster.until_capacity("data", &format!("{size}Gi"));
    }
    proxy.assert_faults_struck();
    assert_eq!(
        [
            proxy.passed("/resize").len(),
            proxy.passed("snapname").len()
        ],
        [2, 2]
    );

    cluster.until_event("data", "qm delsnapshot 100 volgrow-");
    assert_hidden(&cluster, SECRET);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_documented_token_can_change_the_disks_of_its_pool_and_of_no_other_machine() {
    let lab = Lab::here();
    let (pve, token) = (Pve::start(&lab), format!("{TOKEN}={SECRET}"));
    assert_eq!(pve.configure_as(&token, 101, "delete", "scsi3").0, 403);
    assert_eq!(pve.configure_as(&token, 100, "delete", "scsi1").0, 200);

    // With no cluster to go on to, the enlarger ends once it has tried its token.
    for (token, is_too_wide) in [(token.as_str(), false), ("root@pam!test=test", true)] {
        let output = lab.try_sh(&format!(
            "echo '{token}' >token; env -i PATH=\"$PATH\" KUBECONFIG=none volgrow enlarger --provider proxmox --max-disk-size 1Gi \\
                --proxmox-url {} --proxmox-token-file token --proxmox-ca-file ca.crt 2>&1",
            pve.url
        ));
        assert!(
            !output.stdout.contains("cannot use the provider"),
            "{output:?}"
        );
        assert_eq!(
            output.stdout.contains("could destroy"),
            is_too_wide,
            "{output:?}"
        );
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_node_that_names_two_machines_a_machine_of_terraforms_and_full_storage_get_nothing() {
    let node = Staged::new(&["data"]);
    let (cluster, pve) = (&node.cluster, Pve::start(&node.cluster));
    pve.configure(101, "delete", "scsi3");
    pve.configure(100, "tags", "volgrow-enlarge");
    let behind = pve.clone();
    let proxy = Proxy::start(Some(&cluster.dir), move |request| behind.send(request));
    let set_uuid = |uuid: &str| {
        let status = json!({ "status": { "nodeInfo": { "systemUUID": uuid } } });
        cluster.kubectl(&format!(
            "patch node {} --subresource status -p '{status}'",
            cluster.node
        ));
    };
    let until_logged = |words: &str| {
        node.until("data", words, |_| {
            assert!(proxy.passed("/resize").is_empty(), "{words}");
            cluster
                .try_sh(&format!("grep -F '{words}' enlarger.log"))
                .code
                == 0
        });
    };
    set_provider_id(cluster, "proxmox://staged/100");
    set_uuid(OTHER_UUID);
    cluster.sh(&format!("echo '{TOKEN}={SECRET}' >token"));
    cluster.start_enlarger("enlarger", "", &format!(
        "--provider proxmox --max-disk-size 20Gi --proxmox-url https://{} --proxmox-token-file token --proxmox-ca-file ca.crt",
        proxy.address
    ));
    let ask_for = |gib: u64| {
        let mut request = node.request("data", "scsi1", 1, gib);
        request["disk"]["attachment"] = json!("drive-scsi1");
        node.report("data", &request);
    };

    ask_for(12);
    until_logged("names another machine than its system UUID");
    pve.configure(100, "description", "Managed by Terraform.");
    set_uuid("");
    until_logged("Then add the tag volgrow-size-ignored");
    pve.configure(100, "tags", "volgrow-enlarge;volgrow-size-ignored");
    ask_for(11);
    until_logged("local-lvm of pve1 has 10 GiB free");
    // A machine that cannot be read holds up only a node that it may be.
    let unreadable = || {
        Fault::Answer(
            500,
            json!({ "message": "unable to parse the file" }).to_string(),
        )
    };
    proxy.once("qemu/100/config", unreadable());
    (0..9).for_each(|_| proxy.once("qemu/101/config", unreadable()));
    ask_for(10);
    node.until("data", "a doubt", |_| {
        cluster
            .try_sh("grep 'whose configuration cannot be read' enlarger.log")
            .code
            == 0
    });
    node.until("data", "a resize", |_| !proxy.passed("/resize").is_empty());
    assert_eq!(proxy.passed("/resize")[0].parameter("size"), "10G");
    assert_eq!(cluster.sh("grep -c 'cannot be read' enlarger.log"), "1");
}
