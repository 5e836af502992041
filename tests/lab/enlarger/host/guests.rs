//! A guest that enlarges its own disk: under the real libvirtd, and as an instance of moto's.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::json;

use super::until_history;
use crate::{
    enlarger::{
        proxy::Proxy,
        servers::moto::{Moto, element},
    },
    harness::{Attachment, GIB, INSTANCE_ID, Lab, REPOSITORY, commands_in, eventually},
};

/// After this, the guest reaches this machine's loopback as 10.0.2.2.
const NETWORK: &str =
    "modprobe virtio_net; ip link set eth0 up; ip address replace 10.0.2.15/24 dev eth0";

fn from_guest(proxy: &Proxy) -> String {
    proxy.address.replace("127.0.0.1", "10.0.2.2")
}

#[test]
#[ignore = "needs root: run tests/run"]
fn under_libvirt_a_writer_outgrows_its_disk_twice_and_a_power_cut_buys_nothing_twice() {
    let (hypervisor, (guest, uri)) = (Lab::here(), Lab::under_libvirt("volume"));
    // This server stands in for ssh, which runs the shipped program on the hypervisor.
    let (machines, directory) = (format!("db-1 node {uri}"), hypervisor.dir.clone());
    let server = Proxy::start(None, move |request| {
        let mut program = Command::new(format!("{REPOSITORY}/deploy/libvirt/enlarge"));
        program
            .env("LIBVIRT_MACHINES", &machines)
            .env("TMPDIR", &directory);
        let mut running = program
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        running
            .stdin
            .take()
            .unwrap()
            .write_all(request.body.as_bytes())
            .unwrap();
        let output = running.wait_with_output().unwrap();
        (
            if output.status.success() { 200 } else { 400 },
            String::from_utf8(output.stdout).unwrap(),
        )
    });
    let start = format!(
        r#"{NETWORK}; echo db-1 >/proc/sys/kernel/hostname; mounted /dev/vdb1 data
        printf '%s\n' '#!/bin/sh' 'exec busybox wget -qO- --post-data "$(cat)" http://{}/' >program; chmod +x program
        agent --watch data --autogrow --autogrow-min-free 600Mi --max-size 200Gi --enlarge --snapshot-first --provider exec --exec ./program \
            --max-disk-size 200Gi --provider-timeout 30s --state-dir data/state"#,
        from_guest(&server)
    );
    let virsh = |arguments: &str| hypervisor.sh(&format!("virsh -q -c '{uri}' {arguments}"));
    let calls = |action: &str| server.passed(&format!(r#""action":"{action}""#)).len();
    guest.sh(&format!(
        "ln -s /dev/vdb a; partition a 'label: gpt' ,; format a1 ext4; {start}"
    ));
    guest.until("grep 'the provider would enlarge' agent.log");

    // It writes more than the disk had after its first enlargement. A loaded machine may keep it waiting.
    guest.sh(
        "second=0; for ((piece = 1; second == 0 || piece * 100 <= (second >> 20); piece++)); do
            until fallocate -l 100M data/$piece 2>/dev/null; do [ $SECONDS -lt 400 ]; nap 1; done
            nap 0.5; read -r sectors </sys/block/vdb/size
            if ((second == 0 && sectors > 1 << 21)); then second=$((sectors * 512)); fi
        done",
    );
    eventually("the last growth to be recorded", || {
        (guest.number("volgrow history --state-dir data/state | grep -c 'Filling *disk.*s$'")
            == calls("enlarge") as u64)
            .then_some(())
    });
    let growths = calls("enlarge");
    assert!(growths >= 2 && calls("snapshot") == growths, "{growths}");

    // The power fails when the snapshot is taken, and its answer has not arrived.
    server.once(
        r#""action":"snapshot""#,
        crate::enlarger::proxy::Fault::Slow(60),
    );
    let removal =
        commands_in(&guest.sh("grep -m 1 'Took a snapshot' agent.log; fallocate -l $(($(df -B1 --output=avail data | tail -n 1) - (300 << 20))) data/last; sync"));
    eventually("a snapshot", || (calls("snapshot") > growths).then_some(()));
    guest.cut_power();
    guest.sh(&start);
    until_history(&guest, "--state-dir data/state", growths + 1);
    assert_eq!(
        [
            calls("enlarge"),
            virsh("snapshot-list node --name").lines().count()
        ],
        [growths + 1; 2]
    );

    hypervisor.sh(&format!("export LIBVIRT_DEFAULT_URI='{uri}'; {removal}"));
    assert_eq!(virsh("snapshot-list node --name").lines().count(), growths);
    guest.sh(
        "signal agent TERM; finish agent; umount data; e2fsck -fn /dev/vdb1; mount /dev/vdb1 data",
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn on_aws_it_finds_its_own_instance_region_and_role_and_buys_only_once_its_volume_is_tagged() {
    let (lab, guest) = (Lab::here(), Lab::guest());
    let moto = Moto::start(&lab);
    let trust = r#"AssumeRolePolicyDocument={"Statement":[{"Effect":"Allow","Principal":{"Service":"ec2.amazonaws.com"},"Action":"sts:AssumeRole"}]}"#;
    let role = element(
        &moto.call("iam", "CreateRole", &format!("RoleName=volgrow {trust}")),
        "Arn",
    );
    moto.call(
        "iam",
        "PutRolePolicy",
        &format!(
            "RoleName=volgrow PolicyName=volgrow PolicyDocument@{REPOSITORY}/deploy/aws/policy.json"
        ),
    );
    let session = moto.call(
        "sts",
        "AssumeRole",
        &format!("RoleArn={role} RoleSessionName=instance"),
    );
    let [id, secret, token] =
        ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| element(&session, name));
    let credentials = json!({ "Code": "Success", "AccessKeyId": id, "SecretAccessKey": secret, "Token": token, "Expiration": "2099-01-01T00:00:00Z" });
    let ((volume, instance), (foreign, _), url) = (
        moto.attached_volume(),
        moto.attached_volume(),
        moto.url.clone(),
    );
    // It is the metadata server too. moto chooses an instance's ID, and the guest's firmware has another.
    let proxy = Proxy::start(None, move |request| match request.path.as_str() {
        "/" => {
            let (status, body) = request.forward(&url, &[]);
            (status, body.replace(&instance, INSTANCE_ID))
        }
        "/latest/meta-data/placement/region" => (200, "us-east-1".to_owned()),
        "/latest/meta-data/iam/security-credentials/volgrow" => (200, credentials.to_string()),
        _ => (200, "volgrow".to_owned()),
    });
    moto.tag(&foreign, "volgrow.io/enlarge", "true");
    guest.plug_as("a", GIB, Attachment::Virtio, &volume.replace('-', ""));
    guest.plug_as("b", GIB, Attachment::Virtio, &foreign.replace('-', ""));
    let start = format!(
        "export AWS_ENDPOINT_URL=http://{0} AWS_EC2_METADATA_SERVICE_ENDPOINT=http://{0} VOLGROW_WATCH=\"$PWD/data, $PWD/foreign\"
        agent --autogrow --max-size 500Gi --enlarge --provider aws --max-disk-size 1Ti",
        from_guest(&proxy)
    );
    guest.sh(&format!("{NETWORK}; format a ext4; mounted a data; format b ext4; mounted b foreign; fill data 10; fill foreign 10; {start}"));
    guest.until(&format!("grep 'refused to describe.*{volume} does not have the tag' agent.log; grep 'refused to describe.*{foreign} is not attached to {INSTANCE_ID}' agent.log"));
    assert!(proxy.asked("ModifyVolume").is_empty());

    moto.tag(&volume, "volgrow.io/enlarge", "true");
    guest.sh(&format!("signal agent TERM; finish agent; {start}"));
    let call = eventually("a modification", || proxy.passed("ModifyVolume").pop());
    let size = call.parameter("Size").parse::<u64>().unwrap() * GIB;
    guest.enlarge("a", size);
    assert_eq!(until_history(&guest, "$PWD/data", 1)[0]["toBytes"], size);
    assert_eq!(
        (
            call.parameter("VolumeId"),
            proxy.asked("ModifyVolume").len()
        ),
        (volume, 1)
    );
}
