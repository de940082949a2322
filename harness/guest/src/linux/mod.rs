//! The guest's entry point, and its handlers for drydock's calls.

mod cgroup;
mod changes;
mod clear;
mod cpu_share;
mod entrypoint;
mod gvisor;
mod hosts;
mod interfaces;
mod leftovers;
mod pause;
mod pod;
mod resources;
mod start_up;
mod tampering;
mod tunnel;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use drydock_bridge::{
    Backend, Data, Defaults, Environment, Error, ErrorKind, Local, MakeDir, Reply, Request, Result,
    rpc,
};
use drydock_guest::*;
use futures_util::future::BoxFuture;
use rustix::process;
use rustix::thread::CapabilitySet;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Mutex;

use self::changes::Changes;
use self::entrypoint::Entrypoint;
use self::resources::Resources;
use self::tampering::Baseline;
use self::tunnel::Tunnel;

/// With no arguments, serves drydock on standard input and output. `visit` does so in a Compose
/// service, beside the service's own processes, and `open` lets every user write to folders.
/// `gvisor BYTES` serves in [`gvisor`], with that memory limit. The other subcommands are used in
/// Kubernetes pods: see [`pod`].
pub fn main() -> io::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["hold"] => pod::hold(),
        ["install", path] => pod::install(path),
        ["link", network] => pod::link(network == "offline"),
        ["linked"] => pod::take_stream().and_then(|_link| serve()),
        ["gvisor", memory] => gvisor::relay(&["relayed", memory]),
        ["relayed", memory] => {
            gvisor::enter()?;
            protect_limits()?;
            gvisor::memory::watch(memory.parse().map_err(io::Error::other)?)?;
            serve_stream()
        }
        ["visit"] => serve_stream(),
        ["open", ref folders @ ..] => folders.iter().try_for_each(open_to_all),
        _ => serve(),
    }
}

fn open_to_all(folder: impl AsRef<Path>) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o777))
}

fn serve() -> io::Result<()> {
    protect_limits().and_then(|()| serve_stream())
}

/// Keeps other processes from changing the guest's resource limits, which mark the agent's
/// processes. `prlimit` refuses a target whose real and saved group ids differ.
fn protect_limits() -> io::Result<()> {
    let root = process::Gid::ROOT;
    Ok(rustix::thread::set_thread_res_gid(root, root, process::Gid::from_raw(65_533))?)
}

fn serve_stream() -> io::Result<()> {
    // Otherwise root in the container could write into this process's stream through /proc.
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        // Otherwise the image's RUST_MIN_STACK would decide.
        .thread_stack_size(2 << 20)
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .build()?;
    // Start one thread for file operations now and keep it: none could start after a fork bomb.
    runtime.spawn_blocking(|| ());
    runtime.block_on(async {
        let (reader, writer) = rpc::stdio().map_err(io::Error::other)?;
        rpc::serve(reader, writer, usize::MAX, &Guest::default()).await;
        std::process::exit(0)
    })
}

#[derive(Default)]
struct Guest {
    /// Set by [`Configure`]: the environment, and the defaults to restore when a turn ends.
    local: OnceLock<(Local, Defaults)>,
    baseline: Mutex<Option<Baseline>>,
    changes: Changes,
    entrypoint: Entrypoint,
    resources: Resources,
    tunnel: Tunnel,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Operation(Reply),
    Received(Received),
    Bytes(Data),
    Json(Box<RawValue>),
}

type Work<'a> = Result<BoxFuture<'a, Result<Answer>>>;

impl rpc::Service for Guest {
    type Reply = Answer;

    fn call(&self, method: &str, params: &RawValue) -> Work<'_> {
        let tunnel = &self.tunnel;
        match method {
            Interfaces::METHOD => handle(params, |Interfaces {}| list_interfaces(), as_json),
            Configure::METHOD => handle(params, |configure| self.configure(configure), as_json),
            BeginTurn::METHOD => handle(params, |begin| self.begin_turn(begin), as_json),
            StopCommands::METHOD => handle(params, |StopCommands {}| self.stop_commands(), as_json),
            EndTurn::METHOD => handle(params, |end| self.end_turn(end), as_json),
            Clear::METHOD => handle(params, |clear| self.clear(clear), as_json),
            TrackChanges::METHOD => handle(params, |track| self.changes.track(track), as_json),
            ListChanges::METHOD => handle(params, |list| self.changes.list(list), as_json),
            ReadParts::METHOD => handle(params, changes::read, |data| Ok(Answer::Bytes(data))),
            ApplyChanges::METHOD => handle(params, changes::apply, as_json),
            PauseProcesses::METHOD => {
                handle(params, |PauseProcesses {}| self.changes.pause(), as_json)
            }
            WatchTests::METHOD => handle(params, |WatchTests {}| self.changes.watch(), as_json),
            EndWatch::METHOD => handle(params, |EndWatch {}| self.changes.end_watch(), as_json),
            WatchDisk::METHOD => handle(params, |watch| self.resources.watch_disk(watch), as_json),
            NameHost::METHOD => handle(params, |NameHost {}| name_host(), as_json),
            AwaitStartUp::METHOD => {
                handle(params, |AwaitStartUp {}| self.entrypoint.start_up(), as_json)
            }
            AwaitEntrypoint::METHOD => handle(params, |wait| self.entrypoint.exit(wait), as_json),
            Listen::METHOD => handle(params, |Listen { port }| tunnel.listen(port), as_json),
            Accept::METHOD => handle(params, |Accept { port }| tunnel.accept(port), with_bytes),
            Dial::METHOD => handle(params, |Dial { address }| tunnel.dial(address), with_bytes),
            Receive::METHOD => handle(params, |receive| tunnel.receive(receive), with_bytes),
            Transmit::METHOD => handle(params, |transmit| tunnel.transmit(transmit), as_json),
            _ => {
                let request = Request::parse(method, params)?;
                self.changes.note(&request);
                let work = self.configured()?.0.request(request);
                Ok(Box::pin(async { work.await.map(Answer::Operation) }))
            }
        }
    }
}

/// Parses a guest method's parameters, runs `handler` on them, and converts its result with `wrap`.
fn handle<'a, M: GuestMethod, F: Future<Output = Result<M::Output>> + Send + 'a>(
    params: &RawValue,
    handler: impl FnOnce(M) -> F,
    wrap: fn(M::Output) -> Result<Answer>,
) -> Work<'a> {
    let work = handler(rpc::params(M::METHOD, params)?);
    Ok(Box::pin(async move { wrap(work.await?) }))
}

/// Encodes a result that holds no raw bytes.
fn as_json(output: impl Serialize) -> Result<Answer> {
    to_raw_value(&output).map(Answer::Json).map_err(|error| Error::new(ErrorKind::Io, error))
}

/// Leaves a result for the connection to encode, so that its bytes are written as base64.
fn with_bytes(received: Received) -> Result<Answer> {
    Ok(Answer::Received(received))
}

async fn list_interfaces() -> Result<Vec<String>> {
    interfaces::list().map_err(|error| Error::io("listing network interfaces", &error))
}

async fn name_host() -> Result<()> {
    // A task may have made the file read-only, and then has its own entries there.
    _ = hosts::name_this_host();
    Ok(())
}

impl Guest {
    fn configured(&self) -> Result<&(Local, Defaults)> {
        let not_configured = || Error::new(ErrorKind::Invalid, "the guest is not configured");
        self.local.get().ok_or_else(not_configured)
    }

    async fn clear(&self, Clear { path }: Clear) -> Result<()> {
        clear::clear(&self.configured()?.0, &path).await
    }

    async fn configure(&self, configure: Configure) -> Result<()> {
        let local = Local::new(configure.defaults.clone())?;
        let (local, defaults) = self.local.get_or_init(|| (local, configure.defaults));
        let environment = Environment::new(local.clone());
        let folders = configure.folders.iter().chain(&configure.log_folders);
        for path in folders.filter(|path| !Path::new(path).exists()).cloned() {
            let make_dir = MakeDir { path, mode: Some(0o777), user: Some("root".into()) };
            environment.call(make_dir).await?;
        }
        for folder in &configure.log_folders {
            // This fails only for a mount that the task has made read-only.
            _ = open_to_all(folder);
        }
        if process::getpid().is_init() {
            name_host().await?;
        }
        let withheld = configure.withheld_capabilities.iter();
        let withheld = withheld.filter_map(|name| CapabilitySet::from_name(name)).collect();
        let dropped = if configure.drop_capabilities { CapabilitySet::all() } else { withheld };
        for capability in dropped.iter() {
            // The kernel refuses only capabilities that it does not know.
            _ = rustix::thread::remove_capability_from_bounding_set(capability);
        }
        if let Some(start) = configure.start {
            let path = defaults.env.get("PATH").cloned().or_else(|| std::env::var("PATH").ok());
            self.entrypoint.start(local, start, &path.unwrap_or_default());
        }
        Ok(())
    }

    async fn begin_turn(&self, begin: BeginTurn) -> Result<()> {
        let (local, defaults) = self.configured()?;
        let env = defaults.env.clone().into_iter().chain(begin.env).collect();
        local.set_defaults(Defaults { user: Some(begin.user), env, ..defaults.clone() });
        leftovers::mark_new_processes().map_err(|error| Error::io("marking processes", &error))?;
        *self.baseline.lock().await = begin.watch.then(Baseline::take);
        Ok(())
    }

    async fn stop_commands(&self) -> Result<()> {
        self.tunnel.close().await;
        let (local, defaults) = self.configured()?;
        local.settle().await;
        local.set_defaults(defaults.clone());
        Ok(())
    }

    async fn end_turn(&self, end: EndTurn) -> Result<Findings> {
        self.stop_commands().await?;
        let processes = leftovers::describe();
        if end.end_leftovers {
            leftovers::kill_all().await?;
        }
        let changes = self.baseline.lock().await.take().map(Baseline::changes).unwrap_or_default();
        Ok(Findings { processes, reading: self.resources.reading(), ..changes })
    }
}
