# shellcheck shell=bash
# One volume of the campaign, in a directory of its own in which ./disk is its disk. It needs the prelude.
# TABLE is none, gpt, mbr or logical; CRYPT is none, luks1 or luks2; LVM is none, linear or thin.

# layers build|open NAME TABLE CRYPT LVM: leaves ./top as a link to the filesystem's device.
layers() {
    local top=disk number=1
    [ "$3" != logical ] || number=5
    if [ "$1" = build ]; then
        case $3 in
        gpt) partition disk 'label: gpt' , ;;
        mbr) partition disk 'label: dos' , ;;
        logical) partition disk 'label: dos' ,8M ,,E , ;;
        esac
    elif [ "$3" != none ]; then
        link_partitions disk
    fi
    [ "$3" = none ] || top=disk$number
    if [ "$4" != none ]; then
        printf 'correct horse' >key
        if [ "$1" = build ]; then luks $top "$2" "$4"; else cryptsetup open --key-file key $top "$2"; fi
        top=/dev/mapper/$2
    fi
    if [ "$5" != none ]; then
        modprobe -a dm_snapshot dm_thin_pool
        if [ "$1" = build ]; then logical_volume "$2" "$top" "$5"; else vgchange -qq -ay "$2"; fi
        top=/dev/$2/data
    fi
    ln -sfn "$(realpath "$top")" top
}

# It leaves some extents free, for snapshots, and to show that nothing takes them unasked.
logical_volume() {
    group "$1" "$2"
    case $3 in
    linear) lvcreate -qq -L 1040M -n data "$1" ;;
    thin) lvcreate -qq -L 1040M --poolmetadatasize 4M --chunksize 4M -Zn -T "$1/pool" -V 1040M -n data ;;
    esac
}

# close_layers NAME: the agent and udev may each hold a device for a moment.
close_layers() {
    rm -f top
    while [ -e "/dev/$1" ] && ! vgchange -qq -an "$1"; do nap 0.2; done
    while [ -e "/dev/mapper/$1" ] && ! cryptsetup close "$1"; do nap 0.2; done
}

resume_writer() {
    rm -f writer.stop
    # Several nodes share this machine, and each write starts five processes.
    WRITER_NAPS=8 start_writer mnt
}

resume() {
    mount top mnt
    resume_writer
}

# The agent keeps a volume mounted for the length of a step.
unmount() {
    local deadline=$((SECONDS + 120))
    until umount mnt 2>/dev/null; do [ $SECONDS -lt $deadline ] && nap 0.05 || return; done
}

pause() {
    stop_writer
    unmount
}

# recover FILESYSTEM: what an administrator does for a filesystem that has met write errors.
recover() {
    touch writer.stop
    finish writer >/dev/null
    unmount
    [ "$1" != ext4 ] || e2fsck -fy top >&2 || [ $? = 1 ]
    resume
}

# exhaust DIRECTORY: leaves not one block free.
exhaust() {
    fallocate -l $(($(df -B1 --output=avail "$1" | tail -n 1) - 4194304)) "$1/filler.most" 2>/dev/null || true
    fails_with 'No space left' dd if=/dev/zero of="$1/filler.rest" bs=1M conv=fsync status=none
    fails_with 'No space left' dd if=/dev/zero of="$1/filler.rest" bs=4k oflag=append conv=notrunc,fsync status=none
}

is_short() { [ $(($(df -B1 --output=avail mnt | tail -n 1) * 10)) -lt "$(df_bytes mnt)" ]; }

# Takes the device numbers that were just freed with a filesystem that has room to grow, or frees them again.
toggle_decoy() {
    if [ -e decoy.size ]; then
        check_decoy
        (cd decoy && teardown)
        rm -r decoy decoy.size
        return
    fi
    mkdir decoy
    undo 'cd decoy && teardown'
    (
        cd decoy || exit
        disk disk 400M
        # Any call of dmsetup leaves that node behind, also where the kernel has no device-mapper.
        if [ -e /dev/mapper/control ] && dmsetup version &>/dev/null; then
            name=decoy$RANDOM
            dmsetup create $name --table "0 819200 linear $(readlink disk) 0"
            undo dmsetup remove --retry $name
            ln -sfn /dev/mapper/$name disk
        fi
        format disk btrfs --byte-count 260M
        mounted disk mnt
    )
    df_bytes decoy/mnt >decoy.size
}

check_decoy() { [ ! -e decoy.size ] || [ "$(df_bytes decoy/mnt)" = "$(<decoy.size)" ]; }

# overfill_pool NAME: another thin volume takes two chunks more than the pool has left.
overfill_pool() {
    local used total chunk writes=()
    IFS=/ read -r used total < <(dmsetup status "$1-pool-tpool" | cut -d' ' -f6)
    # It warns of the overcommitment, which is the aim here. If it fails, so does xfs_io.
    lvcreate -V "$(((total - used + 2) * 4))M" -T "$1/pool" -n hog &>/dev/null
    for ((chunk = 0; chunk < total - used + 2; chunk++)); do writes+=(-c "pwrite -q $((chunk * 4))m 4k"); done
    xfs_io -d "${writes[@]}" "/dev/$1/hog"
}

remove_volume() { until lvremove -qq -f "$1"; do nap 0.5; done; }

filesystem_bytes() {
    case $1 in
    xfs) xfs_db -r -c 'sb 0' -c 'print dblocks' top | sed 's/.* = /4096*/' ;;
    btrfs) btrfs inspect-internal dump-super top | sed -n 's/^total_bytes\s*//p' ;;
    *) dumpe2fs -h top 2>/dev/null | sed -n 's/^Block count: */4096*/p' ;;
    esac
}

# sizes FILESYSTEM: those of the device and of the filesystem, which must not be mounted.
sizes() { echo "$(blockdev --getsize64 top) $(($(filesystem_bytes "$1")))"; }

# examine FILESYSTEM: fsck and checksums. Prints the sizes, and how many files it checked.
examine() {
    rm -f mnt/filler.*
    pause
    echo "$(sizes "$1") $(wc -l <writer.sums)"
    verify top mnt
    check_decoy
    resume_writer
}

# mend_lvm_header DEVICE: points the header at the newest whole metadata on the device.
mend_lvm_header() {
    local offset
    offset=$(pvck --dump metadata_search "$1" | awk '/^ *metadata at/ { print $11, $3 }' | sort -n | tail -n 1 | cut -d' ' -f2)
    rm -f metadata.txt
    pvck --dump metadata_search --settings "metadata_offset=$offset" --file metadata.txt "$1"
    pvck --repair --yes --file metadata.txt "$1"
}
