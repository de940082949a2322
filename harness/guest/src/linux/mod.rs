mod disk;
mod interfaces;
mod leftovers;
mod pod;
mod tunnel;
mod usage;
mod watch;

use std::{io, path::Path, sync::OnceLock, time::Duration};

use drydock_bridge::{
    Backend, Defaults, Detach, Environment, Error, ErrorKind, Exec, Local, MakeDir, Reply, Request,
    Result, Spawn, rpc,
};
use drydock_guest::{
    Accept, BeginTurn, Configure, EndTurn, Findings, GuestMethod, Interfaces, Listen, Receive,
    StopCommands, Transmit, WatchDisk,
};
use futures_util::future::BoxFuture;
use rustix::{process, thread::CapabilitySet};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Mutex;

use self::{tunnel::Tunnel, watch::Baseline};

/// With no arguments, serves standard input and output. The rest is for a pod: see [`pod`].
pub fn main() -> io::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["hold"] => pod::hold(),
        ["install", path] => pod::install(path),
        ["link", network] => pod::link(network == "offline"),
        ["linked"] => pod::take_stream().and_then(|_link| serve()),
        _ => serve(),
    }
}

fn serve() -> io::Result<()> {
    // A process whose group ids differ among themselves cannot have its limits changed by another.
    let (root, other) = (process::Gid::ROOT, process::Gid::from_raw(65_533));
    rustix::thread::set_thread_res_gid(root, root, other)?;
    // Otherwise root in the container could write into this process's stream through /proc.
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        // Otherwise the image's RUST_MIN_STACK would decide.
        .thread_stack_size(2 << 20)
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .build()?;
    // One thread for file work starts now and stays, since a fork bomb leaves room for none later.
    runtime.spawn_blocking(|| ());
    runtime.block_on(async {
        let (reader, writer) = rpc::stdio().map_err(io::Error::other)?;
        rpc::serve(reader, writer, usize::MAX, &Guest::default()).await;
        std::process::exit(0)
    })
}

#[derive(Default)]
struct Guest {
    /// With the defaults that it has while no agent is in.
    local: OnceLock<(Local, Defaults)>,
    baseline: Mutex<Option<Baseline>>,
    tunnel: Tunnel,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Operation(Reply),
    Received(drydock_guest::Received),
    GuestMethod(Box<RawValue>),
}

type Work<'a> = Result<BoxFuture<'a, Result<Answer>>>;

impl rpc::Service for Guest {
    type Reply = Answer;

    fn call(&self, method: &str, params: &RawValue) -> Work<'_> {
        let tunnel = &self.tunnel;
        match method {
            Interfaces::METHOD => control(params, |Interfaces {}| live_interfaces(), plain),
            Configure::METHOD => control(params, |configure| self.configure(configure), plain),
            BeginTurn::METHOD => control(params, |admit| self.admit(admit), plain),
            StopCommands::METHOD => control(params, |StopCommands {}| self.halt(), plain),
            EndTurn::METHOD => control(params, |settle| self.settle(settle), plain),
            WatchDisk::METHOD => control(params, disk::watch, plain),
            Listen::METHOD => control(params, |Listen { port }| tunnel.listen(port), plain),
            Accept::METHOD => {
                control(params, |Accept { port }| tunnel.accept(port), |r| Ok(Answer::Received(r)))
            }
            Receive::METHOD => {
                control(params, |from| tunnel.receive(from), |r| Ok(Answer::Received(r)))
            }
            Transmit::METHOD => control(params, |to| tunnel.transmit(to), plain),
            _ => {
                let work = self.configured()?.0.request(Request::parse(method, params)?);
                Ok(Box::pin(async { work.await.map(Answer::Operation) }))
            }
        }
    }
}

fn control<'a, C: GuestMethod, F: Future<Output = Result<C::Output>> + Send + 'a>(
    params: &RawValue,
    handler: impl FnOnce(C) -> F,
    wrap: fn(C::Output) -> Result<Answer>,
) -> Work<'a> {
    let work = handler(rpc::params(C::METHOD, params)?);
    Ok(Box::pin(async move { wrap(work.await?) }))
}

fn plain(output: impl Serialize) -> Result<Answer> {
    to_raw_value(&output).map(Answer::GuestMethod).map_err(|error| Error::new(ErrorKind::Io, error))
}

async fn live_interfaces() -> Result<Vec<String>> {
    interfaces::live().map_err(|error| Error::io("listing network interfaces", &error))
}

impl Guest {
    fn configured(&self) -> Result<&(Local, Defaults)> {
        self.local
            .get()
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "the guest is not configured"))
    }

    async fn configure(&self, configure: Configure) -> Result<()> {
        let local = Local::new(configure.defaults.clone())?;
        let environment =
            Environment::new(self.local.get_or_init(|| (local, configure.defaults)).0.clone());
        for path in configure.folders.into_iter().filter(|path| !Path::new(path).exists()) {
            environment
                .call(MakeDir { path, mode: Some(0o777), user: Some("root".into()) })
                .await?;
        }
        if configure.drop_capabilities {
            for capability in CapabilitySet::all().iter() {
                // The kernel refuses only capabilities that it does not know.
                _ = rustix::thread::remove_capability_from_bounding_set(capability);
            }
        }
        if !configure.entrypoint.is_empty() {
            let entrypoint = Exec { argv: configure.entrypoint, ..Exec::default() };
            let handle = environment.call(Spawn(entrypoint)).await?;
            environment.call(Detach { handle }).await?;
        }
        Ok(())
    }

    async fn admit(&self, admit: BeginTurn) -> Result<()> {
        let (local, defaults) = self.configured()?;
        let env = defaults.env.clone().into_iter().chain(admit.env).collect();
        local.set_defaults(Defaults { user: Some(admit.user), env, ..defaults.clone() });
        leftovers::start_generation().map_err(|error| Error::io("marking processes", &error))?;
        *self.baseline.lock().await = admit.watch.then(Baseline::take);
        Ok(())
    }

    async fn halt(&self) -> Result<()> {
        self.tunnel.close().await;
        let (local, defaults) = self.configured()?;
        local.settle().await;
        local.set_defaults(defaults.clone());
        Ok(())
    }

    async fn settle(&self, settle: EndTurn) -> Result<Findings> {
        self.halt().await?;
        let processes = leftovers::describe();
        if settle.end_leftovers {
            leftovers::end().await?;
        }
        let changes = self.baseline.lock().await.take().map(Baseline::changes).unwrap_or_default();
        Ok(Findings {
            processes,
            peak_memory_bytes: usage::peak_memory_bytes(),
            cpu_seconds: usage::cpu_seconds(),
            ..changes
        })
    }
}

/// The most examples of one kind of finding.
const MAX_EXAMPLES: usize = 20;
