//! Times a disk's resize to the new size in `df`: volgrow's agent beside the tools alone, interleaved.
//! Run it with `tests/bench`.

#[path = "../lab/harness/janitor.rs"]
mod janitor;

use std::{
    fs::File,
    os::fd::AsRawFd,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use janitor::Janitor;
use nix::{libc, sys::statvfs::statvfs};

const PRELUDE: &str = include_str!("../lab/prelude.sh");
const GIB: u64 = 1 << 30;
const ROUNDS: usize = 21;

#[derive(Clone, Copy, PartialEq)]
enum Grower {
    Agent,
    Tools,
}

struct Bench {
    dir: String,
    _janitor: Janitor,
}

impl Bench {
    fn sh(&self, script: &str) -> String {
        let output =
            Command::new("bash").args(["-c", &format!("{PRELUDE}\n{script}")]).current_dir(&self.dir).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// One fresh XFS volume, from 1 GiB to 10 GiB.
    fn round(&self, grower: Grower, gpt: bool) -> Duration {
        let mount = format!("{}/{}", self.dir, if grower == Grower::Agent { "watched" } else { "unwatched" });
        let (table, device) = if gpt { ("partition a 'label: gpt' ,", "a1") } else { ("true", "a") };
        let disk = self.sh(&format!(
            "disk a 1G; {table}; format {device} xfs; mounted {device} {mount}; sync; truncate -s 10G a.img; sleep 0.3; readlink a"
        ));
        let file = File::open(&disk).unwrap();

        let mut started = Instant::now();
        set_capacity(&file);
        let tools = (grower == Grower::Tools).then(|| {
            // The tools' clock starts after the resize, and the agent's before it.
            started = Instant::now();
            let mount = mount.clone();
            let run = |program, arguments: &[&str]| {
                assert!(Command::new(program).args(arguments).stdout(Stdio::null()).status().unwrap().success());
            };
            thread::spawn(move || {
                if gpt {
                    run("growpart", &[&disk, "1"]);
                }
                run("xfs_growfs", &[&mount]);
            })
        });
        while statvfs(mount.as_str()).map(|usage| usage.blocks() * usage.fragment_size()).unwrap() < 9 * GIB {
            assert!(started.elapsed() < Duration::from_secs(30), "the volume did not grow");
            thread::sleep(Duration::from_micros(100));
        }
        let took = started.elapsed();

        tools.into_iter().for_each(|tools| tools.join().unwrap());
        drop(file);
        self.sh(&format!("sleep 0.2; umount {mount}; detach a; rm a.img"));
        took
    }

    /// Prints both series, and returns the agent's median over the tools'.
    fn compare(&self, tools: &str, gpt: bool) -> f64 {
        let mut series = [(Grower::Agent, "volgrow agent", Vec::new()), (Grower::Tools, tools, Vec::new())];
        for round in 0..ROUNDS {
            for index in [round % 2, 1 - round % 2] {
                let (grower, _, times) = &mut series[index];
                times.push(self.round(*grower, gpt).as_secs_f64() * 1000.0);
            }
        }
        let [agent, tools] = series.map(|(_, name, mut times)| {
            times.sort_by(f64::total_cmp);
            let [low, median, high] = [1, 2, 3].map(|quarter| times[(ROUNDS - 1) * quarter / 4]);
            println!("  {name:24} median {median:6.1} ms, quartiles {low:.1} to {high:.1}");
            median
        });
        agent / tools
    }
}

/// What `losetup -c` does, without the time that starting it takes.
#[allow(unsafe_code)]
fn set_capacity(device: &File) {
    const LOOP_SET_CAPACITY: libc::Ioctl = 0x4c07;
    // SAFETY: this request takes no argument.
    assert_eq!(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_SET_CAPACITY, 0) }, 0);
}

fn main() {
    if !std::env::args().any(|argument| argument == "--run") {
        return println!("The benchmark needs root and loop devices: run tests/bench.");
    }
    let dir = tempfile::Builder::new().prefix("volgrow-bench.").tempdir().unwrap().keep().to_str().unwrap().to_owned();
    let janitor = Janitor::new("", &format!("{PRELUDE}\ncd {dir}; teardown; cd /; rm -rf --one-file-system {dir}"));
    let bench = Bench { dir, _janitor: janitor };
    bench.sh(&format!("start agent exec {} agent --watch watched", env!("CARGO_BIN_EXE_volgrow")));

    println!("From the disk's resize to the new size in df: XFS, 1 GiB to 10 GiB, {ROUNDS} rounds each.\n\nWhole disk");
    println!("  volgrow takes {:.2} times as long\n\nGPT", bench.compare("xfs_growfs", false));
    println!("  volgrow is {:.1} times as fast", 1.0 / bench.compare("growpart, xfs_growfs", true));
}
