# shellcheck shell=bash
# One volume of the campaign, in a directory of its own in which ./disk is its disk. It needs the prelude.
# TABLE is none, gpt, mbr or logical; CRYPT is none, luks1 or luks2; LVM is none or lvm.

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
        cp ../key .
        if [ "$1" = build ]; then luks $top "$2" "$4"; else cryptsetup open --key-file key $top "$2"; fi
        top=/dev/mapper/$2
    fi
    if [ "$5" = lvm ]; then
        if [ "$1" = build ]; then group "$2" "$top" && lvcreate -qq -l 100%FREE -n data "$2"; else vgchange -qq -ay "$2"; fi
        top=/dev/$2/data
    fi
    ln -sfn "$(realpath "$top")" top
}

resume() {
    mount top mnt
    rm -f writer.stop
    start_writer mnt
}

# The agent keeps a volume mounted for the length of a step.
pause() {
    stop_writer
    until umount mnt 2>/dev/null; do sleep 0.05; done
}

filesystem_bytes() {
    case $1 in
    xfs) xfs_db -r -c 'sb 0' -c 'print dblocks' top | sed 's/.* = /4096*/' ;;
    btrfs) btrfs inspect-internal dump-super top | sed -n 's/^total_bytes\s*//p' ;;
    *) dumpe2fs -h top 2>/dev/null | sed -n 's/^Block count: */4096*/p' ;;
    esac
}

# examine FILESYSTEM: fsck and checksums. Prints the sizes of the device and the filesystem, and how many files it checked.
examine() {
    pause
    echo "$(blockdev --getsize64 top) $(($(filesystem_bytes "$1"))) $(wc -l <writer.sums)"
    verify top mnt
    rm -f writer.stop
    start_writer mnt
}
