//! dm-crypt, in the guest.

use crate::harness::{GIB, Lab, MIB, cluster::Cluster};

const DEVICE: &str = "/dev/mapper/secret";
const REOPEN: &str = "cryptsetup open --key-file key a secret";

fn with_volume(open: &str) -> Lab {
    let lab = Lab::guest();
    lab.sh(&format!(
        "disk a 256M; {open}; format {DEVICE} ext4; mounted {DEVICE} mnt; start_writer mnt; resize a $((2**30 + 4096))"
    ));
    lab
}

fn reopen_and_verify(lab: &Lab, open: &str) {
    lab.sh(&format!(
        "stop_writer; umount mnt; cryptsetup close secret; {open}; verify {DEVICE} mnt"
    ));
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn luks1_needs_no_key() {
    let lab = with_volume("luks a secret luks1");
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        GIB - 2 * MIB
    );
    reopen_and_verify(&lab, REOPEN);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn luks2_outside_the_keyring_needs_no_key() {
    let lab = with_volume("luks a secret luks2 --disable-keyring");
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        GIB - 16 * MIB
    );
    reopen_and_verify(&lab, REOPEN);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn plain_dm_crypt_keeps_its_offset_and_follows_a_device_that_it_was_seen_to_fill() {
    let open = "cryptsetup open --type plain -c aes-xts-plain64 -s 256 --offset 6144 --key-file key a secret";
    let lab = with_volume(&format!(
        "head -c 32 /dev/urandom >key; {open}; undo 'cryptsetup close secret'"
    ));
    // One command cannot have seen it reach the end.
    lab.sh(&lab
        .verdict("volgrow grow mnt")
        .is("refused", "SharedDevice")
        .advice());
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        GIB + 4096 - 3 * MIB
    );
    lab.watch("--watch mnt");
    lab.sh("resize a $((2**31 + 4096))");
    lab.until_df("mnt", 2 * GIB);
    lab.sh("signal agent TERM; finish agent");
    assert_eq!(lab.size(DEVICE), 2 * GIB + 4096 - 3 * MIB);
    reopen_and_verify(&lab, open);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn luks2_takes_a_key_file_and_never_shows_it() {
    let lab = with_volume("luks a secret luks2");
    lab.verdict("volgrow grow mnt")
        .is("refused", "KeyRequired")
        .says("--luks-key-file");
    lab.verdict("echo wrong >bad; volgrow plan mnt --luks-key-file bad")
        .is("refused", "KeyRequired")
        .says("No key unlocks");
    assert_eq!(
        lab.try_sh("volgrow grow mnt --luks-key-file absent").code,
        2
    );
    lab.sh("agent --watch mnt --luks-key-file absent");
    lab.until("grep 'WARN.*absent' agent.log && grep KeyRequired agent.log");
    lab.sh("signal agent TERM; finish agent");

    lab.sh("mkdir keys; cp key keys/$(cryptsetup luksUUID a).key; shim cryptsetup '{ echo \"$@\"; env; } >>seen; real'
        shimmed volgrow grow mnt --luks-key-file keys --log-level trace >>seen 2>&1");
    let seen = lab.sh("cat seen");
    assert!(
        seen.contains("mnt: grown") && seen.contains("--key-file -") && !seen.contains("horse"),
        "{seen}"
    );
    reopen_and_verify(&lab, REOPEN);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn luks2_takes_a_token() {
    let lab = with_volume("luks a secret luks2");
    lab.sh("cryptsetup token add --key-description volgrow-test a");
    lab.verdict("volgrow plan mnt").is("refused", "KeyRequired");
    lab.verdict("keyctl padd user volgrow-test @u <key >/dev/null; volgrow grow mnt")
        .is("grown", "");
    reopen_and_verify(&lab, REOPEN);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn luks2_with_4k_sectors_opens_again_after_its_partition_grew_on_an_odd_disk() {
    let lab = Lab::guest();
    lab.sh(&format!("disk a 256M; partition a 'label: gpt' ,200MiB; printf pass >key
        cryptsetup luksFormat -q --sector-size 4096 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file key a1
        cryptsetup open --key-file key a1 secret; undo 'cryptsetup close secret'
        format {DEVICE} ext4; mounted {DEVICE} mnt; start_writer mnt"));
    lab.verdict("resize a $((2**30 + 1536)); volgrow grow mnt --luks-key-file key")
        .is("grown", "");
    reopen_and_verify(&lab, "cryptsetup open --key-file key a1 secret");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_token_that_cryptsetup_cannot_use_promises_nothing() {
    let lab = with_volume("luks a secret luks2");
    lab.sh(r#"echo '{"type":"clevis","keyslots":["0"],"jwe":{}}' | cryptsetup token import a"#);
    let refused = lab.verdict("volgrow plan mnt");
    assert!(refused.is("refused", "KeyRequired").layers().is_empty());
    lab.sh(&format!("{} --key-file key", refused.advice()));
    lab.verdict("volgrow grow mnt").is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_detached_header_promises_nothing() {
    for format in ["luks1", "luks2"] {
        let lab = with_volume(&format!("printf pass >key; truncate -s 16M header
            cryptsetup luksFormat -q --type {format} --header header --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file key a
            cryptsetup open --header header --key-file key a secret; undo 'cryptsetup close secret'"));
        let refused = lab.verdict("volgrow plan mnt --luks-key-file key");
        assert!(
            refused
                .is("refused", "KeyRequired")
                .says("detached")
                .layers()
                .is_empty()
        );
        lab.sh(&format!("HEADER=header; echo pass | {}", refused.advice()));
        lab.verdict("volgrow grow mnt").is("grown", "");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn luks2_with_4k_sectors_on_a_partition_that_another_tool_made_odd_is_warned_of() {
    let lab = Lab::guest();
    lab.sh(&format!("disk a 256M; partition a 'label: gpt' ,200MiB; printf pass >key
        cryptsetup luksFormat -q --sector-size 4096 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file key a1
        cryptsetup open --key-file key a1 secret; undo 'cryptsetup close secret'
        format {DEVICE} ext4; mounted {DEVICE} mnt; start_writer mnt; resize a 1G; growpart $(readlink a) 1"));
    lab.verdict("volgrow plan mnt")
        .is("refused", "MisalignedDevice");
    let grown = lab.verdict("volgrow grow mnt --luks-key-file key");
    lab.sh(&grown
        .is("grown", "MisalignedDevice")
        .says("will not open again")
        .advice());
    lab.verdict("volgrow grow mnt --luks-key-file key")
        .is("unchanged", "");
    reopen_and_verify(&lab, "cryptsetup open --key-file key a1 secret");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn plain_dm_crypt_that_ends_before_its_device_takes_only_what_a_person_gives_it() {
    let (cluster, guest) = (Cluster::new(Some("auto")), Lab::guest());
    guest.sh(&format!(
        "disk a 2G; head -c 32 /dev/urandom >key; head -c 4096 /dev/urandom >other
        dd if=other of=a bs=1M seek=1280 conv=fsync status=none
        cryptsetup open --type plain -c aes-xts-plain64 -s 256 --size $((2**21)) --key-file key a secret
        undo 'cryptsetup close secret'; format {DEVICE} ext4; mounted {DEVICE} data"
    ));
    cluster.bound_in(&guest, "data");
    guest
        .verdict("volgrow grow data --size 1100Mi")
        .is("grown", "");
    cluster.start_in_guest(&guest, "");
    assert!(
        cluster
            .until_reason("data", "AwaitingApproval")
            .contains("may be other data")
    );
    assert_eq!(guest.size(DEVICE), 1100 * MIB);
    guest.sh("dd if=a bs=4k skip=$((1280 * 256)) count=1 iflag=direct status=none | cmp - other");

    guest
        .verdict("volgrow grow data --size max")
        .is("grown", "");
    cluster.until_capacity("data", "2Gi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn on_an_lv_with_no_key_the_advice_gives_the_size_that_was_asked_for() {
    let lab = Lab::guest();
    lab.sh(&format!(
        "disk a 1G; group vg a; lvcreate -qq -L 216M -n data vg; luks /dev/vg/data secret luks2
        format {DEVICE} ext4; mounted {DEVICE} mnt"
    ));
    let refused = lab.verdict("volgrow grow mnt --size 400Mi");
    assert!(refused.is("refused", "KeyRequired").layers().is_empty());
    lab.sh(&format!("{} --key-file key", refused.advice()));
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        400 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_size_for_an_lv_does_not_take_a_plain_mapping_in_its_group_over_other_data() {
    let lab = super::lvm::with_volume(&format!(
        "disk a 256M; disk b 256M; head -c 32 /dev/urandom >key
        cryptsetup open --type plain -c aes-xts-plain64 -s 256 --size $((2**17)) --key-file key b secret
        undo 'cryptsetup close secret'; group vg a {DEVICE}; lvcreate -qq -L 100M -n data vg $(readlink a)"
    ));
    lab.verdict("volgrow grow mnt --by 100Mi")
        .is("grown", "SharedDevice");
    assert_eq!(lab.size(DEVICE), 64 * MIB);
}
