//! A lab is a directory on this machine or in a guest, in which a test runs shell scripts.

pub mod cluster;
pub mod grpc;
mod guest;
mod janitor;

use std::{
    cell::{RefCell, RefMut},
    fs,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use guest::Guest;
pub use guest::{Attachment, INSTANCE_ID, Kernel};
use janitor::Janitor;
use serde_json::Value;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const PRELUDE: &str = concat!(include_str!("../prelude.sh"), include_str!("../targets.sh"));
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Lab {
    pub dir: String,
    guest: Option<RefCell<Guest>>,
    _janitor: Option<Janitor>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// What `plan` or `grow` said of one path.
#[derive(Debug)]
pub struct Verdict {
    pub code: i32,
    pub json: Value,
}

impl Lab {
    /// With loop devices on this machine.
    pub fn here() -> Self {
        let dir = scratch_directory("volgrow-lab.");
        let janitor = Janitor::new(
            "",
            &format!("{PRELUDE}\ncd {dir}; teardown; cd /; rm -rf --one-file-system {dir}"),
        );
        Self {
            dir,
            guest: None,
            _janitor: Some(janitor),
        }
    }

    /// For what needs device-mapper, real buses, or ext4's capability.
    pub fn guest() -> Self {
        Self::guest_on(Kernel::Default)
    }

    pub fn guest_on(kernel: Kernel) -> Self {
        Self::within(Guest::take(kernel))
    }

    /// A guest of its own. The script `add_files` puts what it is to have under ./payload.
    pub fn with_files(add_files: &str) -> Self {
        Self::within(Guest::with_files(add_files))
    }

    /// The same, booted with systemd.
    pub fn with_systemd(add_files: &str) -> Self {
        let lab = Self::with_files(&format!(
            "touch payload/boot-with-systemd; mkdir -p payload/etc/systemd/system
            # With no ID, systemd would take this for a first boot, and ask for a time zone.
            printf '%032d\\n' 1 >payload/etc/machine-id
            # It would also empty /tmp, where the lab is.
            ln -s /dev/null payload/etc/systemd/system/systemd-tmpfiles-setup.service
            {add_files}"
        ));
        lab.until("systemctl is-active basic.target");
        lab
    }

    /// A guest to run a kubelet in, with the files under `payload`.
    pub fn node(payload: &str) -> Self {
        Self::within(Guest::node(payload))
    }

    /// A guest that libvirt runs, with the URI of that libvirt. Its one data disk has 1 GiB, and the serial number `data`.
    /// `disk_type` is `file`, or `volume` for one in a storage pool.
    pub fn under_libvirt(disk_type: &str) -> (Self, String) {
        let guest = Guest::under_libvirt(disk_type);
        let uri = format!("qemu+unix:///session?socket={}/libvirt-sock", guest.dir);
        (Self::within(guest), uri)
    }

    fn within(mut guest: Guest) -> Self {
        let dir = guest.run("mktemp -d").stdout.trim().to_owned();
        Self {
            dir,
            guest: Some(RefCell::new(guest)),
            _janitor: None,
        }
    }

    pub fn try_sh(&self, script: &str) -> Output {
        // An agent that is given no state directory must not write to the machine's own.
        let script = format!(
            "{PRELUDE}\ncd {}; export VOLGROW_STATE_DIR=$PWD/volgrow.state\n{script}",
            self.dir
        );
        if let Some(guest) = &self.guest {
            return guest.borrow_mut().run(&script);
        }
        let path = format!(
            "{}:{}",
            Path::new(&binary()).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let output = Command::new("bash")
            .args(["-c", &script])
            .env("PATH", path)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.try_sh(script);
        assert_eq!(
            output.code, 0,
            "{script}\n{}{}",
            output.stdout, output.stderr
        );
        output.stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn number(&self, script: &str) -> u64 {
        self.sh(script).parse().unwrap()
    }

    #[track_caller]
    pub fn df(&self, mount: &str) -> u64 {
        self.number(&format!("df_bytes {mount}"))
    }

    #[track_caller]
    pub fn size(&self, device: &str) -> u64 {
        self.number(&format!("blockdev --getsize64 {device}"))
    }

    /// Runs a script whose last command is `volgrow plan` or `volgrow grow` on one path.
    #[track_caller]
    pub fn verdict(&self, script: &str) -> Verdict {
        let output = self.try_sh(&format!("{script} -o json"));
        let json: Value =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{script}\n{output:?}"));
        Verdict {
            code: output.code,
            json: json[0].clone(),
        }
    }

    /// Waits until a script succeeds.
    #[track_caller]
    pub fn until(&self, script: &str) {
        eventually(script, || (self.try_sh(script).code == 0).then_some(()));
    }

    /// Waits until `df` shows that a filesystem has most of `size`.
    #[track_caller]
    pub fn until_df(&self, mount: &str, size: u64) {
        self.until(&format!("[ $(df_bytes {mount}) -gt {} ]", size / 100 * 85));
    }

    /// The address that a daemon logged last for `what`.
    pub fn address(&self, daemon: &str, what: &str) -> String {
        let script =
            format!("grep 'serving {what}' {daemon}.log | tail -n 1 | grep -oE '127.0.0.1:[0-9]+'");
        self.until(&script);
        self.sh(&script)
    }

    /// Starts an agent and waits until it has measured a volume. Returns its health address.
    #[track_caller]
    pub fn watch(&self, flags: &str) -> String {
        self.sh(&format!(
            "rm -f agent.log; agent --health-listen 127.0.0.1:0 {flags}"
        ));
        let address = self.address("agent", "health");
        self.until(&format!("metrics {address} | grep volume_state{{"));
        address
    }

    /// Waits until the agent's periodic pass has come round `count` more times.
    #[track_caller]
    pub fn await_passes(&self, count: u64) {
        let address = self.address("agent", "health");
        let so_far = format!(
            r#"metrics {address} | sed -n 's/.*trigger="interval". //p' | grep . || echo 0"#
        );
        // A pass is counted when it is due, so one more shows that the last of them has had its time.
        self.until(&format!(
            "[ $({so_far}) -gt {} ]",
            self.number(&so_far) + count
        ));
    }

    fn machine(&self) -> RefMut<'_, Guest> {
        self.guest.as_ref().unwrap().borrow_mut()
    }

    /// Gives the guest a disk, and links `name` to it.
    pub fn plug(&self, name: &str, size: u64, attachment: Attachment) {
        let serial = self.machine().new_serial();
        self.plug_as(name, size, attachment, &serial);
    }

    /// The same with this serial number.
    pub fn plug_as(&self, name: &str, size: u64, attachment: Attachment, serial: &str) {
        self.machine().plug_as(name, size, attachment, serial);
        self.link(name, attachment.paths());
    }

    /// The same with a file of this machine's, and perhaps a log of its writes. Returns the serial number.
    pub fn plug_file(
        &self,
        name: &str,
        path: &str,
        attachment: Attachment,
        log: Option<&str>,
    ) -> String {
        let serial = self.machine().new_serial();
        self.machine()
            .plug_file(name, path, attachment, &serial, log);
        self.link(name, attachment.paths());
        serial
    }

    pub fn unplug(&self, name: &str) {
        self.machine().unplug(name);
        self.sh(&format!("rm -f {name}"));
    }

    /// Makes one of the guest's ports reachable at `address`.
    pub fn forward(&self, address: &str) {
        self.machine().forward(address);
    }

    /// Leaves this lab's directory empty.
    pub fn cut_power(&self) {
        let mut guest = self.machine();
        guest.cut_power();
        guest.run(&format!("mkdir {}", self.dir));
    }

    /// Waits for the guest to find one of its disks, and links `name` to it.
    pub fn link(&self, name: &str, paths: usize) {
        let serial = self.machine().serial(name);
        let find = format!(
            "grep -la {serial} /sys/block/*/{{serial,device/vpd_pg80}} 2>/dev/null | cut -d/ -f4 || true"
        );
        self.until(&format!("[ $({{ {find}; }} | wc -l) = {paths} ]"));
        self.sh(&format!(
            "udevadm settle; suffix=; for disk in $({find}); do ln -s /dev/$disk {name}$suffix; suffix=.other; done"
        ));
    }

    /// Enlarges a disk from outside the guest.
    pub fn enlarge(&self, name: &str, size: u64) {
        self.machine().enlarge(name, size);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = self
                .guest
                .as_ref()
                .is_none_or(|guest| guest.borrow().answers());
            eprintln!(
                "{}",
                if logs {
                    self.try_sh("tail -n 40 *.log || dmesg | tail").stdout
                } else {
                    "the guest is stuck".to_owned()
                }
            );
        } else if self.guest.is_some() {
            // A loop device that udev is still reading is detached only when udev has done.
            let left_behind = self.sh(&format!(
                r#"teardown; cd /; rm -rf {}
                [ -z "$(virtual_devices)" ] || udevadm settle --timeout 5 || true; virtual_devices"#,
                self.dir
            ));
            let guest = self.guest.take().unwrap().into_inner();
            // Tests use the same names for their devices, so one that is left would fail an innocent test.
            if left_behind.is_empty() {
                guest.give_back();
            } else {
                eprintln!("this guest is not used again, since it still has:\n{left_behind}");
            }
        }
    }
}

impl Output {
    /// The plan that `describe` has offered for approval.
    pub fn plan_id(&self) -> &str {
        let (_, rest) = self.stdout.split_once("approve plan ").unwrap();
        rest.split(':').next().unwrap()
    }

    /// Checks the exit status, and that it printed `text`.
    #[track_caller]
    pub fn is(&self, code: i32, text: &str) -> &Self {
        assert!(
            self.code == code && (self.stdout.contains(text) || self.stderr.contains(text)),
            "{code}, {text}: {self:#?}"
        );
        self
    }
}

impl Verdict {
    /// Checks the outcome, the reason (`""` for none) and the exit status that goes with them.
    #[track_caller]
    pub fn is(&self, outcome: &str, reason: &str) -> &Self {
        let code = match outcome {
            "failed" => 1,
            "refused" => 3,
            _ => 0,
        };
        let found = (
            self.json["outcome"].as_str().unwrap(),
            self.json["reason"].as_str().unwrap_or(""),
            self.code,
        );
        assert_eq!(found, (outcome, reason, code), "{:#}", self.json);
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.json["message"].as_str().unwrap().contains(text),
            "{:#}",
            self.json
        );
        self
    }

    /// The commands in the message, which stand between backquotes, as one script.
    pub fn advice(&self) -> String {
        commands_in(self.json["message"].as_str().unwrap())
    }

    pub fn after(&self) -> u64 {
        self.json["afterBytes"].as_u64().unwrap()
    }

    pub fn layers(&self) -> Vec<&str> {
        self.json["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step["layer"].as_str().unwrap())
            .collect()
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        let began = Instant::now();
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < TIMEOUT, "timed out waiting for: {what}");
        // In a guest an attempt is costly, and takes the one processor from what is awaited.
        let pause = (started.elapsed() / 10).max(began.elapsed() * 3);
        thread::sleep(pause.clamp(Duration::from_millis(50), Duration::from_secs(1)));
    }
}

/// What stands between backquotes in a message, as one script.
#[track_caller]
pub fn commands_in(message: &str) -> String {
    let commands: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    assert!(!commands.is_empty(), "no command in: {message}");
    // Someone who types them one by one gives udev time to let go of the devices.
    commands.join("\nif [ -e /sbin/guest-init ]; then udevadm settle; fi\n")
}

/// The cases of a slow matrix. CI runs those at the places `in_ci`, and `tests/matrix` runs them all.
pub fn cases<T>(all: impl IntoIterator<Item = T>, in_ci: &[usize]) -> Vec<T> {
    let wants_all = std::env::var_os("VOLGROW_WHOLE_MATRIX").is_some();
    let numbered = all.into_iter().enumerate();
    let chosen = numbered.filter(|(index, _)| wants_all || in_ci.contains(index));
    chosen.map(|(_, case)| case).collect()
}

/// Time in which something that must not happen would have.
pub fn linger(seconds: u64) {
    thread::sleep(Duration::from_secs(seconds));
}

/// The benchmark names the release build.
fn binary() -> String {
    std::env::var("VOLGROW_TEST_BINARY")
        .unwrap_or_else(|_| env!("CARGO_BIN_EXE_volgrow").to_owned())
}

fn scratch_directory(prefix: &str) -> String {
    let directory = tempfile::Builder::new()
        .prefix(prefix)
        .tempdir()
        .unwrap()
        .keep();
    fs::canonicalize(directory)
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned()
}
