//! Answers the calls that the real guest would answer. It never starts or signals a process.

use std::future::pending;
use std::time::Duration;

use drydock_bridge::{Backend, Exec, Output, Remove, Reply, Request, Result, Spawn, rpc};
use drydock_guest::{
    Accept, BeginTurn, ChangePage, Clear, EndTurn, EndWatch, Findings, GuestMethod, ListChanges,
    Listen, NameHost, PauseProcesses, ResourceReading, StopCommands, TestActivity, TrackChanges,
    WatchDisk, WatchTests,
};
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::files::Files;
use super::script::Script;

const FREE_BYTES: u64 = 1 << 40;

pub(super) struct Guest {
    pub(super) files: Files,
    /// The container's one spawned program. Each `read` runs its next line.
    spawned: Mutex<Script>,
    frozen: CancellationToken,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Answer {
    Nothing,
    Port(u16),
    Findings(Findings),
    Changes(ChangePage),
    Activity(TestActivity),
    Reading(ResourceReading),
    Operation(Reply),
}

impl Guest {
    pub(super) fn new(files: Files) -> Self {
        Self { files, spawned: Mutex::default(), frozen: CancellationToken::new() }
    }

    async fn answer(&self, method: &str, params: &RawValue) -> Result<Answer> {
        Ok(match method {
            BeginTurn::METHOD | StopCommands::METHOD | NameHost::METHOD => Answer::Nothing,
            // Nothing in a fake container connects to a listener.
            Listen::METHOD => Answer::Port(1),
            Accept::METHOD => pending().await,
            EndTurn::METHOD => Answer::Findings(Findings::default()),
            Clear::METHOD => {
                let Clear { path } = rpc::params(method, params)?;
                let remove = Remove { path, recursive: true, user: None };
                Answer::Operation(self.operate(Request::Remove(remove)).await?)
            }
            // A fake container reports no changes, so its tests are never run again.
            TrackChanges::METHOD | PauseProcesses::METHOD | WatchTests::METHOD => Answer::Nothing,
            ListChanges::METHOD => Answer::Changes(ChangePage::default()),
            EndWatch::METHOD => Answer::Activity(TestActivity::default()),
            WatchDisk::METHOD => Answer::Reading(watch_disk(rpc::params(method, params)?).await),
            _ => Answer::Operation(self.operate(Request::parse(method, params)?).await?),
        })
    }

    async fn operate(&self, request: Request) -> Result<Reply> {
        Ok(match request {
            Request::Exec(exec) => Reply::Exec(self.exec(exec).await?),
            Request::Spawn(Spawn(Exec { mut argv, cwd, .. })) => {
                let name = argv.pop().unwrap_or_default();
                let path = format!("{}/{name}", cwd.as_deref().unwrap_or("."));
                *self.spawned.lock().await = Script::load(&self.files, path).await?;
                Reply::Spawn(1)
            }
            Request::Read(_) => {
                Reply::Read(self.spawned.lock().await.step(&self.files, &self.frozen).await?)
            }
            Request::Write(_) => Reply::Write(()),
            request => self.files.request(request).await?,
        })
    }

    /// Runs the script whose path is the command, or else the command as one line of a script.
    async fn exec(&self, exec: Exec) -> Result<Output> {
        let mut script = match exec.command.starts_with('/') {
            true => Script::load(&self.files, exec.command).await?,
            false => Script::of(&exec.command),
        };
        let mut output = Output::default();
        let run = async {
            while output.exit_code.is_none() {
                let step = script.step(&self.files, &self.frozen).await?;
                output.stdout.0.extend(step.stdout.0);
                output.exit_code = step.exit_code;
            }
            Ok(())
        };
        match timeout(exec.timeout_ms.map_or(Duration::MAX, Duration::from_millis), run).await {
            Ok(ran) => ran.map(|()| output),
            Err(_) => Ok(Output { exit_code: Some(143), timed_out: true, ..output }),
        }
    }
}

impl rpc::Service for Guest {
    type Reply = Answer;

    fn call(&self, method: &str, params: &RawValue) -> Result<BoxFuture<'_, Result<Answer>>> {
        let method = method.to_owned();
        let params = params.to_owned();
        Ok(Box::pin(async move {
            let answer = self.answer(&method, &params).await;
            if self.frozen.is_cancelled() { pending().await } else { answer }
        }))
    }
}

/// The fake's disk never fills.
async fn watch_disk(watch: WatchDisk) -> ResourceReading {
    if watch.below < FREE_BYTES {
        sleep(Duration::from_millis(watch.within_ms.into())).await;
    }
    ResourceReading { free_bytes: FREE_BYTES, ..ResourceReading::default() }
}
