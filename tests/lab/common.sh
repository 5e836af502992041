# shellcheck shell=bash
# What the scripts under tests/ share. Sourced from the repository's root.
. deploy/lib/install.sh

need_lab() {
    need_root
    need_cargo
    need_commands mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs mkfs.ext4:e2fsprogs sfdisk:fdisk sgdisk:gdisk strace:strace \
        script:bsdutils qemu-system-x86_64:qemu-system-x86 cpio:cpio depmod:kmod xzcat:xz-utils zstdcat:zstd strip:binutils
    need_control_plane
    need_helm
    need_unpacked prometheus prometheus
    VOLGROW_GUEST=$(tests/lab/build-guest)
    VOLGROW_NEWEST_GUEST=$(tests/lab/build-guest --newest)
    export VOLGROW_GUEST VOLGROW_NEWEST_GUEST
}

# In namespaces of their own, the tests' mounts and ports meet nobody else's.
isolated() { unshare --mount --net bash -c 'mount --make-rshared / && ip link set lo up && exec "$@"' isolated "$@"; }

run_tests() {
    cargo test --locked --no-run
    isolated cargo test --locked --offline --no-fail-fast "$@"
}
