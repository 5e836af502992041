//! A line on the terminal for steps that take long. The tools give no percentage, so it shows time.

use std::{
    io::{IsTerminal, Write, stderr},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use crate::{grow::Observer, model::Step};

const REDRAW: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Progress(Mutex<Vec<(Step, Instant)>>);

impl Progress {
    pub fn show<T>(work: impl FnOnce(&Self) -> T) -> T {
        let progress = &Self::default();
        thread::scope(|scope| {
            let (_running, finished) = mpsc::channel::<()>();
            if stderr().is_terminal() {
                scope.spawn(move || progress.draw_until(&finished));
            }
            work(progress)
        })
    }

    fn steps(&self) -> MutexGuard<'_, Vec<(Step, Instant)>> {
        self.0.lock()
    }

    fn draw_until(&self, finished: &mpsc::Receiver<()>) {
        let mut frames = ['|', '/', '-', '\\'].into_iter().cycle();
        let mut drawn = false;
        while finished.recv_timeout(REDRAW) == Err(mpsc::RecvTimeoutError::Timeout) {
            let steps = self.steps();
            let Some((step, started)) = steps.first() else {
                continue;
            };
            let more = if steps.len() > 1 {
                format!(", and {} more", steps.len() - 1)
            } else {
                String::new()
            };
            // Wrapping is off while it is written, so that the next redraw covers all of it.
            let frame = frames.next().unwrap_or(' ');
            let _ = write!(
                stderr(),
                "\x1b[K\x1b[?7l{frame} {}s  {step}{more}\x1b[?7h\r",
                started.elapsed().as_secs()
            );
            drawn = true;
        }
        if drawn {
            let _ = write!(stderr(), "\x1b[K");
        }
    }
}

impl Observer for Progress {
    fn begin(&self, step: &Step) -> bool {
        self.steps().push((step.clone(), Instant::now()));
        true
    }

    fn end(&self, step: &Step, _: Duration, _: bool) {
        self.steps().retain(|(other, _)| other != step);
    }
}
