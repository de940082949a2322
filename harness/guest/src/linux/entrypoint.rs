//! Runs the image's entrypoint beside the guest, and remembers how it ended.

use std::time::Duration;

use drydock_bridge::{Exec, Local, Result};
use drydock_guest::{AwaitEntrypoint, EntrypointExit};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// What a shell gives for a program that it cannot start.
const NOT_STARTED: i32 = 127;

#[derive(Default)]
pub struct Entrypoint(watch::Sender<Option<EntrypointExit>>);

impl Entrypoint {
    pub fn start(&self, local: &Local, argv: Vec<String>) {
        let began = Instant::now();
        let exec = Exec { argv, merge_stderr: true, ..Exec::default() };
        let running = local.start_unlisted(exec, MAX_OUTPUT_BYTES);
        let exit = self.0.clone();
        tokio::spawn(async move {
            let (code, output) = match running {
                Ok(running) => {
                    let ended = running.await;
                    (ended.exit_code.unwrap_or(-1), ended.stdout.text().into_owned())
                }
                Err(error) => (NOT_STARTED, error.message),
            };
            exit.send_replace(Some(EntrypointExit { code, output, lifetime: began.elapsed() }));
        });
    }

    pub async fn exit(&self, wait: AwaitEntrypoint) -> Result<Option<EntrypointExit>> {
        let mut exit = self.0.subscribe();
        drop(timeout(wait.limit.unwrap_or(Duration::MAX), exit.wait_for(Option::is_some)).await);
        Ok(self.0.borrow().clone())
    }
}
