//! The one runner for every external command.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{Read, Seek, Write},
    os::{
        fd::AsRawFd,
        unix::{fs::PermissionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use command_fds::{CommandFdExt, FdMapping};
use nix::sys::memfd::{MFdFlags, memfd_create};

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
        let mut command = self.command()?;
        // Files, not pipes, so that this process's death cannot kill the tool in mid-write.
        let (mut stdout, mut stderr) = (scratch()?, scratch()?);
        let mut run = || {
            let inherit =
                |file: &&File| Ok(FdMapping { parent_fd: file.try_clone()?.into(), child_fd: file.as_raw_fd() });
            let held = self.held.iter().map(inherit).collect::<std::io::Result<Vec<_>>>()?;
            command.fd_mappings(held).map_err(std::io::Error::other)?;
            command.stdin(self.input.as_ref().map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from));
            command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).status()
        };
        tracing::debug!(tool = name, arguments = ?self.arguments, "running");
        let status = run().doing(format_args!("run {name}"))?;
        let output = contents(&mut stdout)?;
        if status.success() {
            return Ok(output);
        }
        let complaint = Some(contents(&mut stderr)?).filter(|text| !text.trim().is_empty()).unwrap_or(output);
        Err(Error::Tool { tool: self.tool, status, stderr: complaint.split_whitespace().collect::<Vec<_>>().join(" ") })
    }

    fn command(&self) -> Result<Command> {
        let program = find(self.host, self.tool).ok_or(Error::MissingTool(self.tool))?;
        let mut command = match &program {
            Program::Own(path) if !(self.host.in_container() && belongs_to_node(self.tool)) => Command::new(path),
            Program::Own(path) | Program::Node(path) => {
                let option = |name: &str, on_node: &str| format!("--{name}={}", self.host.path(on_node).display());
                let mut command = Command::new("nsenter");
                command.args([option("ipc", "/proc/1/ns/ipc"), option("net", "/proc/1/ns/net")]);
                if matches!(program, Program::Node(_)) {
                    command.args([option("root", "/"), option("wd", "/")]);
                }
                command.arg("--").arg(path);
                command
            }
        };
        // Its own process group keeps Ctrl-C from it. sfdisk would wait for the lock that we hold.
        command.args(&self.arguments).process_group(0).env_remove("LOCK_BLOCK_DEVICE");
        command.env("LC_ALL", "C").env("LVM_SUPPRESS_FD_WARNINGS", "1");
        Ok(command)
    }
}

pub(super) fn scratch() -> Result<File> {
    memfd_create("volgrow", MFdFlags::MFD_CLOEXEC).map(File::from).doing("create a file in memory")
}

fn contents(file: &mut File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).doing("read a tool's output")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
