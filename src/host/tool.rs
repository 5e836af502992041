//! The one runner for every external command.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    fs::File,
    io::{self, Read, Seek, Write},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStringExt, fs::PermissionsExt, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::ExitStatus,
};

use nix::{
    errno::Errno,
    spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp},
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::{SigSet, Signal},
        wait::{WaitStatus, waitpid},
    },
    unistd::Pid,
};

use super::{Context, Error, Host, Result};
use crate::model::Tool;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Run<'a> {
    host: &'a Host,
    tool: Tool,
    arguments: Vec<OsString>,
    input: Option<File>,
    held: &'a [&'a File],
}

pub(super) enum Program {
    Own(PathBuf),
    /// A path on the node, to be run with the node's root directory.
    Node(PathBuf),
}

/// These share locks, configuration and udev's semaphores with the node's own use of them.
fn belongs_to_node(tool: Tool) -> bool {
    matches!(tool, Tool::Lvm | Tool::Cryptsetup | Tool::Dmsetup | Tool::Multipathd)
}

pub(super) fn find(host: &Host, tool: Tool) -> Option<Program> {
    let name = tool.names().0;
    let on_node = || {
        let mut candidates = env::split_paths(SYSTEM_PATH).map(|directory| directory.join(name));
        candidates.find(|path| host.path(path).symlink_metadata().is_ok()).map(Program::Node)
    };
    let own = || {
        let search = env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.into());
        let executable =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        env::split_paths(&search)
            .filter(|directory| directory.is_absolute())
            .map(|directory| directory.join(name))
            .find(executable)
    };
    (host.in_container() && belongs_to_node(tool)).then(on_node).flatten().or_else(|| own().map(Program::Own))
}

impl<'a> Run<'a> {
    /// The tool inherits `held`, so that its locks and its mount stay even if this process dies.
    pub fn new(host: &'a Host, tool: Tool, held: &'a [&'a File]) -> Self {
        Self { host, tool, arguments: Vec::new(), input: None, held }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn input(mut self, text: &str) -> Result<Self> {
        let mut file = scratch()?;
        file.write_all(text.as_bytes()).and_then(|()| file.rewind()).doing("prepare a tool's input")?;
        self.input = Some(file);
        Ok(self)
    }

    pub fn input_from(mut self, path: &Path) -> Result<Self> {
        self.input = Some(File::open(path).doing(format_args!("open {}", path.display()))?);
        Ok(self)
    }

    /// Runs it to its end, however long that takes: a tool killed halfway is worse than a slow one.
    pub fn output(self) -> Result<String> {
        let name = self.tool.names().0;
        let command = self.command()?;
        // Files, not pipes, so that this process's death cannot kill the tool in mid-write.
        let (stdin, mut stdout, mut stderr) = (self.input.map_or_else(scratch, Ok)?, scratch()?, scratch()?);
        tracing::debug!(tool = name, arguments = ?self.arguments, "running");
        let status = run(command, [&stdin, &stdout, &stderr], self.held).doing(format_args!("run {name}"))?;
        let output = contents(&mut stdout)?;
        if status.success() {
            return Ok(output);
        }
        let complaint = Some(contents(&mut stderr)?).filter(|text| !text.trim().is_empty()).unwrap_or(output);
        Err(Error::Tool { tool: self.tool, status, stderr: complaint.split_whitespace().collect::<Vec<_>>().join(" ") })
    }

    fn command(&self) -> Result<Vec<OsString>> {
        let program = find(self.host, self.tool).ok_or(Error::MissingTool(self.tool))?;
        let mut words: Vec<OsString> = Vec::new();
        if self.host.in_container() && belongs_to_node(self.tool) {
            let option = |name: &str, on_node: &str| format!("--{name}={}", self.host.path(on_node).display()).into();
            words.extend(["nsenter".into(), option("ipc", "/proc/1/ns/ipc"), option("net", "/proc/1/ns/net")]);
            if matches!(program, Program::Node(_)) {
                words.extend([option("root", "/"), option("wd", "/")]);
            }
            words.push("--".into());
        }
        let (Program::Own(path) | Program::Node(path)) = program;
        Ok(words.into_iter().chain([path.into()]).chain(self.arguments.iter().cloned()).collect())
    }
}

/// The standard library can pass descriptors on only by a full fork, whose cost grows with this process's memory.
fn run(command: Vec<OsString>, standard: [&File; 3], held: &[&File]) -> io::Result<ExitStatus> {
    const OWN: [(&str, &str); 2] = [("LC_ALL", "C"), ("LVM_SUPPRESS_FD_WARNINGS", "1")];
    let c_strings = |words: Vec<OsString>| {
        words.into_iter().map(|word| CString::new(word.into_vec())).collect::<Result<Vec<_>, _>>()
    };
    let inherited = env::vars_os().filter(|(name, _)| OWN.iter().all(|(own, _)| name != own));
    let variables = inherited.chain(OWN.map(|(name, value)| (name.into(), value.into())));
    let environment = c_strings(variables.map(|(name, value)| [name, value].join(OsStr::new("="))).collect())?;
    let command = c_strings(command)?;

    let mut files = PosixSpawnFileActions::init()?;
    for (file, number) in standard.into_iter().zip(0..).chain(held.iter().map(|file| (*file, file.as_raw_fd()))) {
        files.add_dup2(file.as_raw_fd(), number)?;
    }
    // Its own process group keeps Ctrl-C from it.
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_pgroup(Pid::from_raw(0))?;
    attributes.set_sigdefault(&SigSet::from(Signal::SIGPIPE))?;
    attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETPGROUP | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;
    let child = posix_spawnp(&command[0], &files, &attributes, &command, &environment)?;
    loop {
        match waitpid(child, None) {
            Ok(WaitStatus::Exited(_, code)) => return Ok(ExitStatus::from_raw(code << 8)),
            Ok(WaitStatus::Signaled(_, signal, _)) => return Ok(ExitStatus::from_raw(signal as i32)),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn scratch() -> Result<File> {
    memfd_create("volgrow", MFdFlags::MFD_CLOEXEC).map(File::from).doing("create a file in memory")
}

fn contents(file: &mut File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).doing("read a tool's output")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
