//! An administrator's own program. docs/providers.md has the protocol.

use std::{io, path::PathBuf, process::Stdio, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::{Caveat, Description, Failure, Storage, Target};
use crate::{
    enlarge::record::new_id,
    model::{
        Budget, Bytes,
        text::{digest, printable},
    },
};

/// Of standard output, and of standard error.
const OUTPUT_LIMIT: usize = 64 << 10;
/// The exit status that means "try again later". It is sysexits.h's EX_TEMPFAIL.
const TRY_LATER: i32 = 75;
/// How long the pipes are read after the program has ended. A child that it leaves, such as ssh's shared connection,
/// may keep them open for hours.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub struct Exec {
    pub program: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Answer {
    id: String,
    size_bytes: Bytes,
    snapshots: Option<u32>,
    busy: Option<String>,
    max_changes: Option<usize>,
    window_seconds: Option<u32>,
    free_bytes: Option<Bytes>,
    storage: Option<String>,
    caveat: Option<String>,
}

/// Ends a program that is given up on, with whatever it has started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // A program that has been waited for has no ID any more.
        if let Some(id) = self.0.id().and_then(|id| i32::try_from(id).ok()) {
            let _ = killpg(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
}

impl Exec {
    pub async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        let answer = self.run(&request("describe", target, &new_id())).await?;
        let budget = |(changes, seconds): (usize, u32)| Budget {
            changes: changes.max(1),
            window: Duration::from_secs(seconds.into()),
            pause: Duration::ZERO,
        };
        Ok(Description {
            id: printable(&answer.id, 200),
            // Two long IDs may differ only in the part that is cut off.
            unique_id: digest(&answer.id),
            storage: answer.free_bytes.map(|free| Storage {
                name: printable(answer.storage.as_deref().unwrap_or("of the program"), 300),
                free,
            }),
            size: answer.size_bytes,
            busy: answer.busy.map(|why| printable(&why, 300)),
            budget: answer.max_changes.zip(answer.window_seconds).map(budget),
            snapshots: answer.snapshots,
            ..Description::default()
        })
    }

    pub async fn snapshot(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
    ) -> Result<Caveat, Failure> {
        let mut request = request("snapshot", target, id);
        request["id"] = json!(disk.id);
        Ok(self
            .run(&request)
            .await?
            .caveat
            .map(|text| printable(&text, 500)))
    }

    pub async fn enlarge(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
        to: Bytes,
    ) -> Result<Bytes, Failure> {
        let mut request = request("enlarge", target, id);
        request["id"] = json!(disk.id);
        request["toBytes"] = json!(to);
        Ok(self.run(&request).await?.size_bytes)
    }

    async fn run(&self, request: &Value) -> Result<Answer, Failure> {
        let cannot_run = |error: io::Error| {
            Failure::Refused(format!("cannot run {}: {error}", self.program.display()))
        };
        let mut command = Command::new(&self.program);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut running = Running(command.spawn().map_err(cannot_run)?);
        let child = &mut running.0;
        if let Some(mut input) = child.stdin.take() {
            // The request fits in a pipe. A program need not read it, and then its exit status tells the rest.
            let _ = input.write_all(format!("{request}\n").as_bytes()).await;
        }
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let pipes = (child.stdout.take(), child.stderr.take());
        let reading =
            async { tokio::try_join!(read(pipes.0, &mut output), read(pipes.1, &mut errors)) };
        let has_ended = async {
            let _ = child.wait().await;
            tokio::time::sleep(LAST_OUTPUT).await;
        };
        tokio::select! {
            biased;
            read = reading => drop(read?),
            () = has_ended => {}
        }
        let status = child.wait().await.map_err(cannot_run)?;
        let errors = String::from_utf8_lossy(&errors);
        let reason = match errors.trim() {
            "" => format!("the program gave no reason ({status})"),
            words => words.to_owned(),
        };
        match status.code() {
            Some(0) => parse(&output),
            Some(TRY_LATER) => Err(Failure::Unavailable(reason)),
            Some(_) => Err(Failure::Refused(reason)),
            None => Err(Failure::Unavailable(format!(
                "the program was killed ({status})"
            ))),
        }
    }
}

fn request(action: &str, target: &Target, id: &str) -> Value {
    json!({ "version": 1, "action": action, "node": target.node, "disk": target.disk, "requestId": id })
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> Result<(), Failure> {
    let pipe = pipe.expect("the program's output is piped");
    match pipe.take(OUTPUT_LIMIT as u64 + 1).read_to_end(bytes).await {
        Ok(length) if length <= OUTPUT_LIMIT => Ok(()),
        Ok(_) => Err(Failure::Refused(
            "the program printed more than 64 KiB".to_owned(),
        )),
        Err(error) => Err(Failure::Unavailable(format!(
            "cannot read the program's output: {error}"
        ))),
    }
}

/// The output itself is not repeated, since a program gone wrong may print its credentials.
pub(super) fn parse(output: &[u8]) -> Result<Answer, Failure> {
    let nonsense = |cause: String| {
        Failure::Refused(format!(
            "the program must print one JSON object with a text `id` and a number `sizeBytes`, but {cause}"
        ))
    };
    let answer: Answer = serde_json::from_slice(output).map_err(|error| {
        nonsense(format!(
            "its {} bytes go wrong at line {}, column {}",
            output.len(),
            error.line(),
            error.column()
        ))
    })?;
    if answer.id.trim().is_empty() || answer.size_bytes == Bytes(0) {
        return Err(nonsense("one of them is empty".to_owned()));
    }
    Ok(answer)
}
