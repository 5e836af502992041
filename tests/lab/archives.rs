//! What `deploy/package` puts into its archive and its .deb. Another program stands in for the release build.

use crate::harness::{Lab, REPOSITORY};

#[test]
#[ignore = "needs root: run tests/run"]
fn every_packaged_file_is_roots_and_has_the_usual_mode_whoever_built_it() {
    let lab = Lab::here();
    let target = "x86_64-unknown-linux-gnu";
    lab.sh(&format!(
        "cp -r {REPOSITORY}/{{deploy,Cargo.toml,LICENSE}} .; install -D /bin/true target/{target}/release/volgrow; shim cargo true
        chown -R 1234:1234 .; chmod -R go= .; umask 077
        shimmed env -u CARGO_TARGET_DIR TMPDIR=$PWD setpriv --reuid 1234 --regid 1234 --clear-groups deploy/package {target}"
    ));

    let unpacked = lab.sh(
        "mkdir unpacked; tar -xzf dist/*.tar.gz -C unpacked; cd unpacked; stat -c '%u:%g %a %n' volgrow volgrow.service LICENSE",
    );
    assert_eq!(
        unpacked,
        "0:0 755 volgrow\n0:0 644 volgrow.service\n0:0 644 LICENSE"
    );
    let kinds_in_the_deb = lab.sh(
        "for part in fsys ctrl; do dpkg-deb --$part-tarfile dist/*.deb | tar --numeric-owner -tv; done | cut -c1-14 | LC_ALL=C sort -u",
    );
    assert_eq!(
        kinds_in_the_deb,
        "-rw------- 0/0\n-rw-r--r-- 0/0\n-rwxr-xr-x 0/0\ndrwxr-xr-x 0/0\nlrwxrwxrwx 0/0"
    );
}
