# shellcheck shell=bash
# Finds or installs what deploy/try, tests/run and tests/bench need, and says what it installs.

CACHE=${VOLGROW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/volgrow}
KUBERNETES_VERSION=1.34.3

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

need_root() {
    [ "$(id -u)" = 0 ] || die "loop devices and mounts need root: run  sudo -E $0"
    PATH=$PATH:/usr/sbin:/sbin
}

# sudo resets PATH, which hides a rustup that lives in the caller's home.
need_cargo() {
    local home
    home=$(getent passwd "${SUDO_USER:-$(id -un)}" | cut -d: -f6)
    if ! command -v cargo >/dev/null && [ -x "$home/.cargo/bin/cargo" ]; then
        export PATH=$home/.cargo/bin:$PATH RUSTUP_HOME=${RUSTUP_HOME:-$home/.rustup}
    fi
    command -v cargo >/dev/null || die "cargo is not on PATH: install Rust 1.95 or later"
    need_commands cc:build-essential
}

apt_update() {
    command -v apt-get >/dev/null || die "this is not Debian or Ubuntu: install $* by hand"
    [ -n "${APT_UPDATED:-}" ] || apt-get update -qq >&2
    APT_UPDATED=1
}

# need_commands COMMAND:PACKAGE...
need_commands() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing with apt: ${missing[*]}"
    apt_update "${missing[@]}"
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

conda_client() { command -v micromamba || command -v conda; }

# from_conda NAME PACKAGE...: installs into $CACHE/NAME, once.
from_conda() {
    local prefix=$CACHE/$1
    shift
    if [ ! -e "$prefix/.complete" ]; then
        say "Installing from conda-forge into $prefix: $*"
        rm -rf "$prefix"
        "$(conda_client)" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2
        touch "$prefix/.complete"
    fi
}

from_kubernetes_release() {
    local directory=$CACHE/kubernetes-release/bin name url
    need_commands curl:curl update-ca-certificates:ca-certificates
    mkdir -p "$directory"
    for name in "$@"; do
        [ ! -x "$directory/$name" ] || continue
        url=${KUBERNETES_RELEASES:-https://dl.k8s.io/release}/v$KUBERNETES_VERSION/bin/linux/$(dpkg --print-architecture)/$name
        say "Downloading $url"
        curl -fsSL -o "$directory/$name.part" "$url"
        echo "$(curl -fsSL "$url.sha256")  $directory/$name.part" | sha256sum --check --quiet ||
            die "$name does not match its published checksum"
        chmod +x "$directory/$name.part"
        mv "$directory/$name.part" "$directory/$name"
    done
}

# Unpacked rather than installed: the package would start a system-wide etcd.
need_etcd() {
    command -v etcd >/dev/null && return
    if [ ! -x "$CACHE/etcd/usr/bin/etcd" ]; then
        say "Unpacking the etcd-server package into $CACHE/etcd"
        apt_update etcd
        mkdir -p "$CACHE/etcd"
        (cd "$CACHE/etcd" && apt-get download -qq etcd-server 2>/dev/null && dpkg-deb -x etcd-server*.deb . && rm etcd-server*.deb) ||
            die "could not download the etcd-server package"
    fi
    PATH=$CACHE/etcd/usr/bin:$PATH
}

need_control_plane() {
    local name names=(kube-apiserver kube-controller-manager kubectl) complete=yes
    need_commands openssl:openssl curl:curl ss:iproute2
    [ -z "${KUBEBUILDER_ASSETS:-}" ] || PATH=$KUBEBUILDER_ASSETS:$PATH
    need_etcd
    for name in "${names[@]}"; do
        command -v "$name" >/dev/null || complete=no
    done
    [ $complete = no ] || return 0
    if conda_client >/dev/null; then
        from_conda "kubernetes-$KUBERNETES_VERSION" "kubernetes-server=$KUBERNETES_VERSION" "kubernetes-client=$KUBERNETES_VERSION"
        PATH=$CACHE/kubernetes-$KUBERNETES_VERSION/bin:$PATH
    else
        from_kubernetes_release "${names[@]}"
        PATH=$CACHE/kubernetes-release/bin:$PATH
    fi
    # KUBEBUILDER_ASSETS has no controller-manager; what it does have still comes first.
    [ -z "${KUBEBUILDER_ASSETS:-}" ] || PATH=$KUBEBUILDER_ASSETS:$PATH
}
