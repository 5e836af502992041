# shellcheck shell=bash
# Helpers for the lab's scripts, which run in a directory of their own, here or in the guest.
set -eo pipefail

# `sleep`, for loops: it starts a process only the first time.
nap() {
    [ -n "${silence:-}" ] || exec {silence}<> <(:)
    read -rt "$1" -u "$silence" || true
}

# The pause in a loop that waits. Under emulation, one that turned as fast as here would take much of the processor.
if [ -e /sbin/guest-init ]; then loop_pause=0.2; else loop_pause=0.02; fi

# Registers a command for `teardown`, which runs them last first.
undo() { echo "$*" >>undo.list; }

teardown() {
    local command
    if [ -e undo.list ]; then
        tac undo.list | while read -r command; do bash -c "$(declare -f); $command" </dev/null >/dev/null 2>&1 || true; done
    fi
    rm -f undo.list
}

# disk NAME SIZE [LOSETUP-OPTION...]: a loop device, with ./NAME as a link to it.
disk() {
    truncate -s "$2" "$1.img"
    attach "$1" "${@:3}"
    undo "detach $1"
}

attach() { ln -sfn "$(losetup --find --show --partscan "${@:2}" "$1.img")" "$1"; }

# By file, since a loop device's number may have passed to another test.
detach() { losetup --noheadings --output NAME --associated "$1.img" | xargs -r losetup -d; }

resize() {
    truncate -s "$2" "$1.img"
    losetup --set-capacity "$(readlink "$1")"
}

# partition NAME SFDISK-LINE...: writes a table, and links ./NAME1 and so on to the partitions.
partition() {
    printf '%s\n' "${@:2}" | sfdisk -q --no-reread --no-tell-kernel "$(readlink "$1")"
    link_partitions "$1"
}

link_partitions() {
    local device number
    device=$(readlink "$1")
    partx -a "$device" 2>/dev/null || true
    for number in $(partx --noheadings --output NR "$device"); do
        if [[ $device == *[0-9] ]]; then ln -sfn "${device}p$number" "$1$number"; else ln -sfn "$device$number" "$1$number"; fi
    done
}

# format DEVICE TYPE [MKFS-OPTION...]
format() {
    # The mount table may keep the name that mkfs.btrfs was given, and a relative one means another device elsewhere.
    local device
    device=$(realpath "$1")
    if [[ $2 == ext? ]]; then mkfs."$2" -q -F -b 4096 -E nodiscard "${@:3}" "$device"; else mkfs."$2" -q "${@:3}" "$device" >/dev/null; fi
}

# Now and then the guest's udevd hangs up on a client, which fails with "Broken pipe". So each call gets a second try.
udevadm() { command udevadm "$@" || command udevadm "$@"; }

# mounted DEVICE DIRECTORY [MOUNT-OPTION...]
mounted() {
    mkdir -p "$2"
    mount "${@:3}" "$1" "$2"
    undo "unmount_when_free $(printf %q "$2")"
}

# The children of a killed process hold a mount for a moment longer. A lazy unmount would leave the devices
# under it busy when their turn comes, so it is the last resort.
unmount_when_free() {
    local complaint tries
    for ((tries = 0; tries < 50; tries++)); do
        if complaint=$(LC_ALL=C umount "$1" 2>&1); then return; fi
        [[ $complaint == *busy* ]] || break
        nap 0.1
    done
    umount -l "$1"
}

# Lists the mappings, arrays and loop devices that exist. In a guest, all of them are a test's.
virtual_devices() {
    compgen -G '/sys/block/dm-*' || true
    compgen -G '/sys/block/md*' || true
    compgen -G '/sys/block/loop*/loop' || true
}

# volume NAME TYPE [SIZE]: a disk with a filesystem, mounted at ./NAME.mnt.
volume() {
    disk "$1" "${3:-1G}"
    format "$1" "$2"
    mounted "$1" "$1.mnt"
}

# fill DIRECTORY PERCENT: takes space until only that much is available.
fill() {
    local size available
    read -r size available < <(df -B1 --output=size,avail "$1" | tail -n 1)
    fallocate -l $((available - size * $2 / 100)) "$(mktemp "$1/filler.XXXX")"
}

# not QUESTION...: the answer of grep, or of a command like it, must be no. Those say no with the status 1, and any
# other means that they could not answer, as when the file is missing. A bare `!` would not stop a script at all.
not() {
    local status=0
    "$@" || status=$?
    [ $status = 1 ] || { echo "not: $* ended with $status" >&2 && false; }
}

# fails_with TEXT COMMAND...: the command must fail, and give TEXT as its reason.
fails_with() {
    local output status=0
    output=$(LC_ALL=C "${@:2}" 2>&1) || status=$?
    [[ $status != 0 && $output == *"$1"* ]] || { echo "fails_with '$1': ${*:2} ended with $status: $output" >&2 && false; }
}

df_bytes() { df -B1 --output=size "$1" | tail -n 1; }

freeze() {
    fsfreeze --freeze "$1"
    undo "fsfreeze --unfreeze $1"
}

# start NAME COMMAND...: in the background, with NAME.log, and NAME.exit once it has ended.
start() {
    local name=$1
    shift
    rm -f "$name.exit" "$name.pid"
    (
        set +e
        (echo "$BASHPID" >"$name.pid" && "$@") &
        wait $!
        echo $? >"$name.exit.part" && mv "$name.exit.part" "$name.exit"
    ) </dev/null >>"$name.log" 2>&1 &
    until [ -s "$name.pid" ]; do nap 0.01; done
    # If the whole test was killed, the process is gone and nothing is left to write its exit status.
    undo "signal $name KILL && finish $name"
}

signal() { [ -e "$1.exit" ] || kill -"$2" "$(cat "$1.pid")"; }

# Waits for NAME to end, and prints its exit status.
finish() {
    local deadline=$((SECONDS + 60))
    until [ -e "$1.exit" ] || [ $SECONDS -gt $deadline ]; do nap $loop_pause; done
    cat "$1.exit"
}

# The writer syncs one random file after another, and keeps their checksums outside the volume.
write_until_told() {
    local count naps=${WRITER_NAPS:-1} pause=0.05 left
    # Under emulation a process is costly to start, and a busier writer would starve the steps.
    if [ -e /sbin/guest-init ]; then naps=8 pause=0.25; fi
    count=$(wc -l <writer.sums)
    until [ -e writer.stop ]; do
        count=$((count + 1))
        head -c 32768 /dev/urandom >writer.block &&
            dd if=writer.block of="$1/data.$count" bs=32k conv=fsync status=none &&
            echo "$(md5sum <writer.block | cut -c1-32)  data.$count" >>writer.sums || return 1
        for ((left = naps; left > 0; left--)); do
            nap $pause
            if [ -s writer.awaited ] || [ -e writer.stop ]; then break; fi
        done
    done
}

await_write() {
    local before now
    mapfile before <writer.sums
    echo >writer.awaited
    until mapfile now <writer.sums && [ ${#now[@]} -gt ${#before[@]} ] || [ -e writer.exit ]; do nap $loop_pause; done
    : >writer.awaited
}

start_writer() {
    touch writer.sums
    start writer write_until_told "$1"
    await_write
}

stop_writer() {
    await_write
    touch writer.stop
    [ "$(finish writer)" = 0 ] || { cat writer.log >&2 && false; }
}

# verify DEVICE DIRECTORY: unmounts, checks the filesystem, mounts it again and checks the writer's data.
verify() {
    if mountpoint -q "$2"; then umount "$2"; fi
    case $(blkid -p -o value -s TYPE "$1") in
    xfs) xfs_repair -n "$1" ;;
    btrfs) btrfs check --readonly "$1" ;;
    *) e2fsck -fn "$1" ;;
    esac >&2
    mount "$1" "$2"
    (cd "$2" && md5sum --check --quiet) <writer.sums
}

# shim TOOL SCRIPT: puts SCRIPT in the tool's place for commands run with PATH=$PWD/shims:$PATH.
# In SCRIPT, `real` runs the tool itself, and the working directory is the lab's.
shim() {
    mkdir -p shims
    # shellcheck disable=SC2016 # The shim expands it.
    printf '#!/bin/bash\ncd %s\narguments=("$@")\nreal() { %s "${arguments[@]}"; }\n%s\n' "$PWD" "$(command -v "$1")" "$2" >"shims/$1"
    chmod +x "shims/$1"
}

shimmed() { PATH=$PWD/shims:$PATH "$@"; }

# agent OPTION...: only events can wake it, unless an option says otherwise.
agent() { start agent exec env PATH="$PWD/shims:$PATH" VOLGROW_INTERVAL=1h VOLGROW_RESCAN_INTERVAL=0 volgrow agent "$@"; }

# pod OPTION...: the agent as process 1 of a PID namespace, so that its tools die with it.
pod() {
    start agent exec env PATH="$PWD/shims:$PATH" VOLGROW_INTERVAL=1h VOLGROW_RESCAN_INTERVAL=0 \
        unshare --pid --kill-child --mount-proc --propagation slave volgrow agent "$@"
}

# Kills that process 1. The kernel then kills the rest, and unshare ends once all of them have gone.
kill_pod() {
    local parent
    parent=$(<agent.pid)
    # shellcheck disable=SC2046 # The file holds one number and a space.
    kill -KILL $(<"/proc/$parent/task/$parent/children")
    finish agent >/dev/null
}

# metrics ADDRESS: the guest has no curl.
metrics() { if command -v curl >/dev/null; then curl -fs "$1/metrics"; else busybox wget -qO- "http://$1/metrics"; fi; }

# sysfs DEVICE: its directory.
sysfs() { echo "/sys/class/block/$(basename "$(realpath "$1")")"; }

# settings DEVICE...: every attribute of their queues and SCSI drivers, and their sizes.
settings() {
    local device
    for device in "$@"; do
        grep -sH '' "$(sysfs "$device")"/{size,ro,queue/*,queue/iosched/*,device/scsi_disk/*/*} || true
    done
}

# group NAME DEVICE...: a volume group.
group() {
    realpath "${@:2}" | xargs vgcreate -qq "$1"
    undo "vgchange -an $1"
}

# luks DEVICE NAME TYPE [OPEN-OPTION...]: formats with ./key and opens.
luks() {
    [ -e key ] || printf 'correct horse\nbattery' >key
    cryptsetup luksFormat -q --type "$3" --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file key "$1"
    cryptsetup open --key-file key "${@:4}" "$1" "$2"
    undo "cryptsetup close $2"
}
