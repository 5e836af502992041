//! A QEMU guest with a shell on a serial port. Booting is slow, so tests take turns with a guest.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    sync::Mutex,
    time::Duration,
};

use serde_json::{Value, json};

use super::{Janitor, Output, REPOSITORY, binary, eventually, scratch_directory};

const HARDWARE: &str = "-smp 1 -nic user,model=virtio-net-pci";
/// With fixed addresses QEMU can reuse its translations, and programs start three times as fast. Clearing memory is slow too.
const KERNEL_OPTIONS: &str = "console=ttyAMA0 console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests norandmaps init_on_alloc=0 transparent_hugepage=never";

/// The firmware has it where that of an EC2 instance does.
pub const INSTANCE_ID: &str = "i-0123456789abcdef0";

static IDLE: Mutex<Vec<Guest>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attachment {
    Virtio,
    Scsi,
    /// A SCSI disk that does not announce growth, like VMware's.
    Silent,
    TwoSilentPaths,
}

impl Attachment {
    pub fn paths(self) -> usize {
        if self == Self::TwoSilentPaths { 2 } else { 1 }
    }
}

/// Which of the two guests to boot.
#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    /// The distribution's own.
    Default,
    /// The newest series that the distribution offers.
    Newest,
}

pub struct Guest {
    pub dir: String,
    kernel: Kernel,
    shell: BufReader<UnixStream>,
    monitor: BufReader<UnixStream>,
    /// Of the present test: each name with its QEMU devices.
    disks: Vec<(String, String)>,
    /// The files that were made for the present test's disks.
    files: Vec<File>,
    plugged: u32,
    waiting: bool,
    reusable: bool,
    _janitor: Janitor,
}

impl Guest {
    pub fn take(kernel: Kernel) -> Self {
        let idle = IDLE
            .lock()
            .unwrap()
            .extract_if(.., |guest| guest.kernel == kernel)
            .next();
        idle.unwrap_or_else(|| Self::boot(kernel, "", HARDWARE))
    }

    pub fn with_files(add_files: &str) -> Self {
        Self::boot(Kernel::Default, add_files, HARDWARE)
    }

    /// With the files under `payload`, and a network on which this machine's loopback is 10.0.2.2.
    pub fn node(payload: &str) -> Self {
        let network = "-nic user,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:10250-:10250";
        Self::boot(
            Kernel::Default,
            &format!("cp -a {payload}/. payload"),
            &format!("-smp 2 {network}"),
        )
    }

    pub fn give_back(mut self) {
        for (_, device) in std::mem::take(&mut self.disks) {
            self.command("device_del", json!({ "id": device }));
        }
        // QEMU keeps them open, so only emptying them gives their space back before the guest ends.
        for file in std::mem::take(&mut self.files) {
            file.set_len(0).unwrap();
        }
        if self.reusable {
            IDLE.lock().unwrap().push(self);
        }
    }

    /// Run by a libvirtd of its own, as the domain `node`. Its directory has that daemon's socket, `libvirt-sock`.
    pub fn under_libvirt(disk_type: &str) -> Self {
        let start = format!("{REPOSITORY}/tests/lab/start-under-libvirt");
        let mut guest = Self::start(Kernel::Default, "", |image| {
            format!("{start} {image} '{KERNEL_OPTIONS}' {disk_type}")
        });
        guest.reusable = false;
        guest
    }

    fn boot(kernel: Kernel, add_files: &str, hardware: &str) -> Self {
        Self::start(kernel, add_files, |image| {
            format!(
                "${{VOLGROW_GUEST_EMULATOR:-qemu-system-x86_64 -cpu qemu64}} -accel tcg {hardware} -m 3072 -nodefaults -display none -no-reboot -smbios type=2,asset={INSTANCE_ID} \\
                  -kernel {image}/vmlinuz -initrd initrd -append '{KERNEL_OPTIONS}' \\
                  -serial file:console -qmp unix:monitor,server=on,wait=off \\
                  -drive if=virtio,file={image}/root.img,format=raw,snapshot=on \\
                  -device virtio-serial-pci -chardev socket,id=shell,path=shell,server=on -device virtserialport,chardev=shell \\
                  -device virtio-scsi-pci,id=loud -device virtio-scsi-pci,id=silent,param_change=off"
            )
        })
    }

    /// `command` is given the image's directory, and runs the machine until it is sent SIGTERM.
    fn start(kernel: Kernel, add_files: &str, command: impl Fn(&str) -> String) -> Self {
        let (variable, script) = match kernel {
            Kernel::Newest => ("VOLGROW_NEWEST_GUEST", "tests/matrix"),
            Kernel::Default => ("VOLGROW_GUEST", "tests/run"),
        };
        let image = std::env::var(variable)
            .unwrap_or_else(|_| panic!("{variable} is not set: run {script}"));
        let (dir, binary) = (scratch_directory("volgrow-guest."), binary());
        let command = command(&image);
        let boot = format!(
            "cd {dir}; mkdir -p payload/usr/bin; ${{STRIP:-strip}} -o payload/usr/bin/volgrow {binary}; {add_files}
            {{ cat {image}/initrd; find payload | cpio --quiet -o -H newc; }} >initrd
            {command} </dev/null >qemu.log 2>&1 &"
        );
        let janitor = Janitor::new(&boot, &format!("kill $!; wait; rm -rf {dir}"));
        let connect = |name: &str| {
            let socket = eventually("QEMU to start", || {
                UnixStream::connect(format!("{dir}/{name}")).ok()
            });
            socket
                .set_read_timeout(Some(Duration::from_secs(600)))
                .unwrap();
            BufReader::new(socket)
        };
        let (shell, monitor) = (connect("shell"), connect("monitor"));
        let mut guest = Self {
            dir,
            kernel,
            shell,
            monitor,
            disks: Vec::new(),
            files: Vec::new(),
            plugged: 0,
            waiting: false,
            reusable: add_files.is_empty(),
            _janitor: janitor,
        };
        guest.command("qmp_capabilities", json!({}));
        assert_eq!(guest.line(), "ready\n");
        guest
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.waiting = true;
        let read = self.shell.read_line(&mut line);
        assert!(
            read.is_ok_and(|count| count > 0),
            "the guest is silent:\n{}",
            fs::read_to_string(format!("{}/console", self.dir)).unwrap()
        );
        self.waiting = false;
        line
    }

    /// All that the guest had in memory is lost, and it boots again with the same disks.
    pub fn cut_power(&mut self) {
        self.command("set-action", json!({ "reboot": "reset" }));
        self.command("system_reset", json!({}));
        self.reusable = false;
        assert_eq!(self.line(), "ready\n");
    }

    pub fn serial(&self, name: &str) -> String {
        let (_, device) = self.disks.iter().find(|(disk, _)| disk == name).unwrap();
        device.split('-').next().unwrap().to_owned()
    }

    pub fn answers(&self) -> bool {
        !self.waiting
    }

    pub fn run(&mut self, script: &str) -> Output {
        // The guest's shell reads a byte at a time, unless it is told how many to take.
        let request = format!(
            "head -c {} >/run/script; bash /run/script </dev/null >/run/out 2>/run/err 3>&-; echo $? $(stat -c %s /run/out /run/err); cat /run/out /run/err\n{script}",
            script.len()
        );
        self.shell.get_mut().write_all(request.as_bytes()).unwrap();
        let header: Vec<usize> = self
            .line()
            .split_whitespace()
            .map(|number| number.parse().unwrap())
            .collect();
        let mut text = |length| {
            let mut bytes = vec![0; length];
            self.shell.read_exact(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Output {
            code: header[0].try_into().unwrap(),
            stdout: text(header[1]),
            stderr: text(header[2]),
        }
    }

    fn command(&mut self, name: &str, arguments: Value) {
        let reply = self.try_command(name, arguments);
        assert!(reply.get("error").is_none(), "{name}: {reply}");
    }

    fn try_command(&mut self, name: &str, arguments: Value) -> Value {
        writeln!(
            self.monitor.get_mut(),
            "{}",
            json!({ "execute": name, "arguments": arguments })
        )
        .unwrap();
        let replies = self
            .monitor
            .by_ref()
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        { replies }
            .find(|reply| reply.get("return").or(reply.get("error")).is_some())
            .unwrap()
    }

    /// Leads an address on this machine's loopback to the same port in the guest.
    pub fn forward(&mut self, address: &str) {
        let port = address.rsplit(':').next().unwrap();
        self.command(
            "human-monitor-command",
            json!({ "command-line": format!("hostfwd_add tcp:{address}-:{port}") }),
        );
    }

    /// A serial number that no disk of this guest has had.
    pub fn new_serial(&mut self) -> String {
        self.plugged += 1;
        format!("volgrow{:04}", self.plugged)
    }

    pub fn plug_as(&mut self, name: &str, size: u64, attachment: Attachment, serial: &str) {
        let path = format!("{}/{serial}", self.dir);
        let file = File::create(&path).unwrap();
        file.set_len(size).unwrap();
        self.files.push(file);
        self.plug_file(name, &path, attachment, serial, None);
    }

    /// A SCSI disk's hypervisor calls it `drive-scsi1`, as Proxmox would, if its serial number is `proxmox`.
    /// QEMU appends every write and flush to the file `log`.
    pub fn plug_file(
        &mut self,
        name: &str,
        path: &str,
        attachment: Attachment,
        serial: &str,
        log: Option<&str>,
    ) {
        let file = |path| json!({ "driver": "file", "filename": path, "locking": "off", "cache": { "no-flush": true } });
        for index in 0..attachment.paths() {
            let id = format!("{serial}-{index}");
            let mut node = json!({ "driver": "raw", "node-name": id, "file": file(path) });
            if let Some(log) = log {
                (node["driver"], node["log"]) = (json!("blklogwrites"), file(log));
                node["log-super-update-interval"] = json!(1);
            }
            self.command("blockdev-add", node);
            let mut device = match attachment {
                Attachment::Virtio => json!({ "driver": "virtio-blk-pci" }),
                Attachment::Scsi => json!({ "driver": "scsi-hd", "bus": "loud.0" }),
                Attachment::Silent | Attachment::TwoSilentPaths => {
                    json!({ "driver": "scsi-hd", "bus": "silent.0" })
                }
            };
            (device["id"], device["drive"], device["serial"]) =
                (json!(id), json!(id), json!(serial));
            // By default a full host would pause the guest.
            device["werror"] = json!("report");
            if serial == "proxmox" {
                device["device_id"] = json!("drive-scsi1");
            }
            self.command("device_add", device);
            self.disks.push((name.to_owned(), id));
        }
    }

    /// Takes a disk away, and waits until QEMU has let go of its file.
    pub fn unplug(&mut self, name: &str) {
        let gone: Vec<_> = self
            .disks
            .extract_if(.., |(disk, _)| disk == name)
            .collect();
        for (_, id) in gone {
            self.command("device_del", json!({ "id": id }));
            eventually("the guest to give up a disk", || {
                let reply = self.try_command("blockdev-del", json!({ "node-name": id }));
                reply.get("return").map(drop)
            });
        }
    }

    pub fn enlarge(&mut self, name: &str, size: u64) {
        for (_, node) in self
            .disks
            .clone()
            .into_iter()
            .filter(|(disk, _)| disk == name)
        {
            self.command("block_resize", json!({ "node-name": node, "size": size }));
        }
    }
}
