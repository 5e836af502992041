# shellcheck shell=bash
# Storage targets in the guest's own kernel, on loop devices. None of them announces growth.
# `resize NAME.backing SIZE` enlarges the disk that ./NAME links to. It needs the prelude.

TARGET=/sys/kernel/config/target

configfs() {
    modprobe -a "$@"
    mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
}

# directories PATH...: makes them in order, and has them removed again.
directories() {
    local path
    for path in "$@"; do
        mkdir "$path"
        undo "rmdir $path"
    done
}

# backstore NAME SIZE: a thin-provisioned LIO disk with a write cache, with ./NAME.store as a link to it.
backstore() {
    local store=$TARGET/core/iblock_0/$1
    disk "$1.backing" "$2"
    [ -e "$TARGET/core/iblock_0" ] || directories "$TARGET/core/iblock_0"
    directories "$store"
    echo "udev_path=$(readlink "$1.backing")" >"$store/control"
    cat /proc/sys/kernel/random/uuid >"$store/wwn/vpd_unit_serial"
    echo 1 >"$store/enable"
    echo 1 >"$store/attrib/emulate_tpu"
    ln -s "$store" "$1.store"
}

# export_lun NAME PORTAL-GROUP
export_lun() {
    directories "$2/lun/lun_0"
    ln -s "$(readlink "$1.store")" "$2/lun/lun_0/disk"
    undo "rm $2/lun/lun_0/disk"
}

# await_link NAME PATTERN: links ./NAME to the block device whose sysfs directory matches.
await_link() {
    until compgen -G "$2" >/dev/null; do nap 0.1; done
    ln -s "/dev/$(basename "$(compgen -G "$2")")" "$1"
    until [ -b "$1" ]; do nap 0.1; done
    udevadm settle
}

# scsi_disk NAME SIZE: a disk behind LIO's loopback adapter.
scsi_disk() {
    local group=$TARGET/loopback/naa.5001405000000001/tpgt_1
    configfs target_core_iblock tcm_loop
    backstore "$1" "$2"
    directories "$TARGET/loopback" "${group%/*}" "$group"
    echo naa.5001405000000002 >"$group/nexus"
    export_lun "$1" "$group"
    await_link "$1" "/sys/bus/scsi/devices/$(cat "$group/address"):0/block/*"
}

# access NAME optimized|standby|unavailable: sets the ALUA state of a LIO disk.
access() {
    local -A states=([optimized]=0 [standby]=2 [unavailable]=3)
    echo "${states[$2]}" >"$1.store/alua/default_tg_pt_gp/alua_access_state"
}

# commands DEVICE: how many commands the kernel has sent to a SCSI disk.
commands() { echo $(($(cat "$(sysfs "$1")/device/iorequest_cnt"))); }

# iscsi_disk NAME SIZE: open-iscsi logs in to LIO at 127.0.0.1 and 127.0.0.2, for the paths ./NAME.1 and ./NAME.2.
iscsi_disk() {
    local name=iqn.2026-01.io.volgrow:test number
    local group=$TARGET/iscsi/$name/tpgt_1
    configfs target_core_iblock iscsi_target_mod iscsi_tcp
    backstore "$1" "$2"
    directories "$TARGET/iscsi" "${group%/*}" "$group" "$group"/np/127.0.0.{1,2}:3260
    export_lun "$1" "$group"
    echo 0 | tee "$group"/attrib/{authentication,demo_mode_write_protect} >/dev/null
    echo 1 | tee "$group"/{attrib/generate_node_acls,enable} >/dev/null
    echo InitiatorName=iqn.2026-01.io.volgrow:guest >/etc/iscsi/initiatorname.iscsi
    printf 'node.session.timeo.replacement_timeout = 2\nnode.session.initial_login_retry_max = 4\n' >/etc/iscsi/iscsid.conf
    start iscsid exec iscsid --foreground
    undo 'iscsiadm -m node --logout; iscsiadm -m node -o delete'
    until iscsiadm -m discovery -t sendtargets -p 127.0.0.1 >/dev/null 2>&1; do nap 0.2; done
    for number in 1 2; do
        iscsiadm -m node -p "127.0.0.$number" --login >/dev/null
        await_link "$1.$number" "$(dirname "$(grep -lx "127.0.0.$number" /sys/class/iscsi_connection/*/persistent_address)")/device/../target*/*/block/*"
    done
}

# hide_from_lvm DEVICE: LVM would take a device that backs another one in the same guest for a duplicate PV.
hide_from_lvm() {
    cp /etc/lvm/lvmlocal.conf .
    undo cp lvmlocal.conf /etc/lvm/
    echo "devices { global_filter = [ \"r|^$(realpath "$1")\$|\" ] }" >>/etc/lvm/lvmlocal.conf
}

# path_down NUMBER: breaks the connection to that iSCSI portal, and refuses new ones until `paths_up`.
path_down() {
    undo paths_up
    iptables-legacy -A INPUT -p tcp -d "127.0.0.$1" --dport 3260 -j REJECT --reject-with tcp-reset
}

paths_up() { iptables-legacy -F INPUT; }

# multipath_daemon [CONFIGURATION-LINE...]: runs multipathd, which makes /dev/mapper/mpatha of the disks that it finds.
multipath_daemon() {
    modprobe -a dm_multipath dm_round_robin dm_service_time
    mkdir -p /etc/multipath
    rm -f /etc/multipath/*
    printf 'defaults {\nfind_multipaths greedy\nuser_friendly_names yes\npolling_interval 1\nmax_polling_interval 1\n}\n' >/etc/multipath.conf
    printf '%s\n' "$@" >>/etc/multipath.conf
    undo 'multipath -F'
    start multipathd exec multipathd -d
    undo 'signal multipathd TERM; finish multipathd'
    until [ -b /dev/mapper/mpatha ] && [ "$(find "$(sysfs /dev/mapper/mpatha)/slaves/" -type l | wc -l)" = 2 ]; do nap 0.2; done
    udevadm settle
}

# nvme_disks SIZE NAME...: the namespaces of one NVMe controller, over TCP.
nvme_disks() {
    local subsystem=/sys/kernel/config/nvmet/subsystems/test port=/sys/kernel/config/nvmet/ports/1 name number=0
    configfs nvmet nvmet_tcp nvme_tcp
    directories $subsystem $port
    echo 1 >$subsystem/attr_allow_any_host
    for name in "${@:2}"; do
        disk "$name.backing" "$1"
        directories "$subsystem/namespaces/$((++number))"
        readlink "$name.backing" >"$subsystem/namespaces/$number/device_path"
        echo 1 >"$subsystem/namespaces/$number/enable"
    done
    echo tcp >$port/addr_trtype
    echo ipv4 >$port/addr_adrfam
    echo 127.0.0.1 >$port/addr_traddr
    echo 4420 >$port/addr_trsvcid
    ln -s $subsystem $port/subsystems/
    undo "rm $port/subsystems/test"
    echo transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn=test,keep_alive_tmo=120 >/dev/nvme-fabrics
    undo 'echo 1 >/sys/class/nvme/nvme0/delete_controller'
    number=0
    # Since Linux 6.12 namespaces are scanned side by side, so a device's name need not follow its namespace's ID.
    for name in "${@:2}"; do
        number=$((number + 1))
        until grep -qsx $number /sys/block/nvme0n*/nsid; do nap 0.1; done
        await_link "$name" "$(dirname "$(grep -lsx $number /sys/block/nvme0n*/nsid)")"
    done
}
