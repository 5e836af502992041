//! Cleans up when it is dropped, and also if the test process is killed: it waits for a pipe to close.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

pub struct Janitor(Child);

impl Janitor {
    pub fn new(first: &str, at_the_end: &str) -> Self {
        let script = format!("{first}\nread -r _\n{at_the_end}");
        // In a process group of its own, Ctrl-C does not reach it.
        let mut command = Command::new("bash");
        Self(
            command
                .args(["-c", &script])
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
                .unwrap(),
        )
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
