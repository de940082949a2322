//! Runs the container's entrypoint and command beside the guest, and remembers how they ended.

use std::sync::OnceLock;
use std::time::Duration;

use drydock_bridge::{Exec, Local, Result};
use drydock_guest::{AwaitEntrypoint, EntrypointExit, StartCommand, StartUp};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::start_up::HandOver;

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// What a shell gives for a program that it cannot start.
const NOT_STARTED: i32 = 127;

#[derive(Default)]
pub struct Entrypoint {
    hand_over: OnceLock<HandOver>,
    exit: watch::Sender<Option<EntrypointExit>>,
}

impl Entrypoint {
    /// `path` is the value of `PATH` in the container.
    pub fn start(&self, local: &Local, start: StartCommand, path: &str) {
        self.hand_over.get_or_init(|| HandOver::of(&start, path));
        let began = Instant::now();
        let argv = [start.entrypoint, start.command].concat();
        let exec = Exec { argv, cwd: Some(start.folder), merge_stderr: true, ..Exec::default() };
        let running = local.start_unlisted(exec, MAX_OUTPUT_BYTES);
        let exit = self.exit.clone();
        let report = move |code, output| {
            let lifetime = began.elapsed();
            exit.send_replace(Some(EntrypointExit { code, output, lifetime, at_start_up: false }));
        };
        match running {
            Ok(running) => drop(tokio::spawn(async move {
                let ended = running.await;
                report(ended.exit_code.unwrap_or(-1), ended.stdout.text().into_owned());
            })),
            Err(error) => report(NOT_STARTED, error.message),
        }
    }

    pub async fn start_up(&self) -> Result<StartUp> {
        let Some(hand_over) = self.hand_over.get() else { return Ok(StartUp::Done) };
        let exit_code = || self.exit.borrow().as_ref().map(|exit| exit.code);
        let is_done = hand_over.wait(exit_code).await;
        self.exit.send_modify(|exit| exit.iter_mut().for_each(|exit| exit.at_start_up = true));
        Ok(match exit_code() {
            Some(code) if code != 0 => StartUp::Failed,
            _ if is_done => StartUp::Done,
            _ => StartUp::Unfinished,
        })
    }

    pub async fn exit(&self, wait: AwaitEntrypoint) -> Result<Option<EntrypointExit>> {
        let mut exit = self.exit.subscribe();
        drop(timeout(wait.limit.unwrap_or(Duration::MAX), exit.wait_for(Option::is_some)).await);
        Ok(self.exit.borrow().clone())
    }
}
