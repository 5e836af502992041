//! The .deb, on a guest that runs systemd. Run this with `tests/packages`.

use crate::harness::{GIB, Lab};

#[test]
#[ignore = "needs root and the package: run tests/packages"]
fn the_deb_installs_a_service_that_starts_only_when_asked_and_leaves_with_it() {
    let deb = std::env::var("VOLGROW_DEB").expect("VOLGROW_DEB is not set: run tests/packages");
    let lab = Lab::with_systemd(&format!("cp {deb} payload/volgrow.deb"));
    // The guest's root is unpacked packages, so dpkg starts with an empty database.
    lab.sh("rm /usr/bin/volgrow; mkdir -p /var/lib/dpkg/{info,updates} /var/log; touch /var/lib/dpkg/status
        dpkg --force-bad-path -i /volgrow.deb; fails_with inactive systemctl is-active volgrow
        fails_with disabled systemctl is-enabled volgrow");

    lab.sh("volume a xfs; echo VOLGROW_WATCH=$PWD/a.mnt >>/etc/default/volgrow; systemctl enable --now volgrow; resize a 2G");
    lab.until_df("a.mnt", 2 * GIB);

    // Its disk is a file of the guest's, which this program enlarges.
    lab.sh(r#"cat >program <<END
#!/bin/bash
if [[ \$(cat) =~ toBytes\":([0-9]+) ]]; then truncate -s ">\${BASH_REMATCH[1]}" $PWD/a.img; losetup -c $(readlink a); fi
echo '{"id": "a", "sizeBytes":' \$(stat -c %s $PWD/a.img) }
END
        chmod +x program; sed -i -E '/^#VOLGROW_(AUTOGROW|MAX_SIZE|ENLARGE|PROVIDER|MAX_DISK_SIZE)=/s/^#//; s/=aws/=exec/' /etc/default/volgrow
        echo VOLGROW_EXEC=$PWD/program >>/etc/default/volgrow; systemctl restart volgrow; fill a.mnt 10"#);
    lab.until("unset VOLGROW_STATE_DIR; volgrow history --state-dir /var/lib/volgrow | grep 'Filling *disk.*s$'; volgrow doctor a.mnt | grep 'ok *provider'");
    assert!(lab.df("a.mnt") > 2 * GIB);

    let process = || lab.sh("systemctl is-active volgrow; systemctl show -P MainPID volgrow");
    let before = process();
    lab.sh("dpkg --force-bad-path -i /volgrow.deb; grep a.mnt /etc/default/volgrow");
    assert_ne!(process(), before);
    lab.sh("dpkg --force-bad-path --purge volgrow; fails_with inactive systemctl is-active volgrow; [ ! -e /usr/bin/volgrow ]; [ ! -e /etc/default/volgrow ]");
}
