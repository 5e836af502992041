# shellcheck shell=bash
# What the scripts under tests/ share. Sourced from the repository's root.
. deploy/lib/install.sh

need_lab() {
    need_root
    need_cargo
    need_commands mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs mkfs.ext4:e2fsprogs sfdisk:fdisk sgdisk:gdisk strace:strace \
        script:bsdutils qemu-system-x86_64:qemu-system-x86 cpio:cpio depmod:kmod xzcat:xz-utils zstdcat:zstd strip:binutils
    need_commands libvirtd:libvirt-daemon virsh:libvirt-clients qemu-img:qemu-utils jq:jq
    need_emulators
    need_control_plane
    need_helm
    need_unpacked prometheus prometheus
    VOLGROW_GUEST=$(tests/lab/build-guest)
    export VOLGROW_GUEST
}

# The servers that stand in for providers, the real Cinder and Keystone, and Google's discovery document.
need_emulators() {
    from_pypi emulators 'moto==5.2.*' flask flask-cors 'fakepve==0.5.*' 'google-api-python-client==2.*'
    from_pypi openstack 'cinder==29.*' 'keystone==30.*' fixtures testtools oslotest ddt
    export VOLGROW_EMULATORS=$CACHE/emulators VOLGROW_OPENSTACK=$CACHE/openstack
    need_vcenter
}

# govmomi's simulator, built from the distribution's source of it. It need not be fast, so it is not optimised.
need_vcenter() {
    local source=tests/lab/enlarger/servers/vcenter.go
    VOLGROW_VCENTER=$CACHE/vcenter-$(sha256sum $source | cut -c1-12)
    export VOLGROW_VCENTER
    [ ! -x "$VOLGROW_VCENTER" ] || return 0
    say "Building $VOLGROW_VCENTER"
    with_govmomi build -gcflags='all=-N -l' -o "$VOLGROW_VCENTER" $source
}

# with_govmomi GO-ARGUMENT...
with_govmomi() {
    need_commands go:golang-go
    [ -d /usr/share/gocode/src/github.com/vmware/govmomi ] || need_commands govmomi-source:golang-github-vmware-govmomi-dev
    GO111MODULE=off GOPATH=/usr/share/gocode GOCACHE=$CACHE/go go "$@"
}

# The distribution's PostgreSQL. It is unpacked, since installing it would create a cluster and start a service.
need_postgres() {
    export VOLGROW_POSTGRES=$CACHE/postgres
    local server libraries
    if [ -e "$VOLGROW_POSTGRES/.complete" ] && [[ $(ldd "$VOLGROW_POSTGRES"/bin/{postgres,psql}) != *'not found'* ]]; then return; fi
    say "Unpacking PostgreSQL into $VOLGROW_POSTGRES, and installing its libraries with apt"
    apt_update postgresql
    server=$(apt-cache depends postgresql | sed -En 's/^ *Depends: (postgresql-[0-9]+)$/\1/p')
    # LLVM is large, and serves only to compile queries, which the tests turn off.
    mapfile -t libraries < <(apt-cache depends "$server" "${server/-/-client-}" | awk '$1 ~ /Depends:/ && $2 ~ /^lib/ && $2 !~ /llvm/ { print $2 }')
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade "${libraries[@]}" >/dev/null
    rm -rf "$VOLGROW_POSTGRES"
    mkdir -p "$VOLGROW_POSTGRES"
    (
        cd "$VOLGROW_POSTGRES" || exit
        apt-get download -qq -o APT::Sandbox::User=root "$server" "${server/-/-client-}"
        for deb in ./*.deb; do dpkg-deb -x "$deb" .; done
        rm -rf ./*.deb usr/share/{doc,locale} usr/lib/postgresql/*/lib/bitcode
        ln -s usr/lib/postgresql/*/bin bin
        touch .complete
    )
}

# Has the labs run an optimised build, unless VOLGROW_TEST_BINARY names one already.
need_release() {
    [ -z "${VOLGROW_TEST_BINARY:-}" ] || return 0
    cargo build --locked --release
    VOLGROW_TEST_BINARY=$(realpath "${CARGO_TARGET_DIR:-target}/release/volgrow")
    export VOLGROW_TEST_BINARY
}

# In namespaces of their own, the tests' mounts and ports meet nobody else's.
isolated() { unshare --mount --net bash -c 'mount --make-rshared / && ip link set lo up && exec "$@"' isolated "$@"; }

# tests_of SCRIPT: a word that selects each test whose `ignore` attribute says to run that script.
tests_of() { grep -rh -A1 "run $1\"]" tests/lab --include='*.rs' | sed -n 's/^fn \([a-z0-9_]*\).*/::\1/p'; }

# need_tests CARGO-TEST-ARGUMENT...: each word that selects tests must select one. Cargo passes when none is run.
need_tests() {
    local selected
    selected=$(cargo test --locked --offline --quiet --tests "$@" --list | sed -n 's/: test$//p')
    while [ "$1" != -- ]; do shift; done
    while [ $# -gt 0 ]; do
        case $1 in
        --skip | --test-threads) shift ;;
        -*) ;;
        *) [[ $selected == *"$1"* ]] || die "no test that this script runs has '$1' in its name" ;;
        esac
        shift
    done
}

run_tests() {
    # Many tests mostly wait, so two more than there are cores keep those busy.
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 2))}
    # The servers in Go then spend less of the cores on collecting garbage.
    export GOGC=${GOGC:-300}
    cargo test --locked --no-run
    need_tests "$@"
    isolated cargo test --locked --offline --no-fail-fast "$@"
}
