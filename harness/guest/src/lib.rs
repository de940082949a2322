//! The guest's own methods, which only drydock may call. The guest is PID 1 of each container, and
//! also serves the bridge's operations.
//!
//! drydock first sends [`Configure`]. It then brackets each *turn*, the time during which an agent
//! works in the container, with [`BeginTurn`] and [`EndTurn`].

mod changes;

use std::ops::{Add, Sub};
use std::time::Duration;

use drydock_bridge::{Data, Defaults};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::changes::*;

/// The longest that [`AwaitStartUp`] waits for the entrypoint to hand over to its command.
pub const MAX_START_UP: Duration = Duration::from_secs(60);

/// A method of the guest. The implementing type holds the method's parameters.
pub trait GuestMethod: Serialize + DeserializeOwned {
    /// Its name on the wire.
    const METHOD: &str;
    /// Its result.
    type Output: Serialize + DeserializeOwned + Send + 'static;
}

macro_rules! guest_methods {
    ($($method:literal: $name:ident -> $output:ty,)*) => {$(
        impl GuestMethod for $name {
            const METHOD: &str = $method;
            type Output = $output;
        }
    )*};
}

guest_methods! {
    "guest.interfaces": Interfaces -> Vec<String>,
    "guest.configure": Configure -> (),
    "guest.name_host": NameHost -> (),
    "guest.start_up": AwaitStartUp -> StartUp,
    "guest.entrypoint": AwaitEntrypoint -> Option<EntrypointExit>,
    "guest.admit": BeginTurn -> (),
    "guest.halt": StopCommands -> (),
    "guest.settle": EndTurn -> Findings,
    "guest.clear": Clear -> (),
    "guest.track_changes": TrackChanges -> (),
    "guest.list_changes": ListChanges -> ChangePage,
    "guest.read_parts": ReadParts -> Data,
    "guest.apply_changes": ApplyChanges -> Applied,
    "guest.pause": PauseProcesses -> (),
    "guest.watch_tests": WatchTests -> (),
    "guest.end_watch": EndWatch -> TestActivity,
    "guest.watch_disk": WatchDisk -> ResourceReading,
    "guest.listen": Listen -> u16,
    "guest.accept": Accept -> Received,
    "guest.dial": Dial -> Received,
    "guest.receive": Receive -> Received,
    "guest.send": Transmit -> (),
}

/// Lists the network interfaces that lead out of the container.
#[derive(Serialize, Deserialize)]
pub struct Interfaces {}

/// Sets the container up. It is sent once, before any method that runs something.
#[derive(Default, Serialize, Deserialize)]
pub struct Configure {
    /// The working directory, user and variables of commands.
    pub defaults: Defaults,
    /// Folders to make if they are missing. Every user may write to them.
    pub folders: Vec<String>,
    /// Folders that every user may write to, even if the image has them with another mode.
    pub log_folders: Vec<String>,
    /// A program to start and leave running.
    pub start: Option<StartCommand>,
    /// Empty the capability bounding set, so that the guest's children cannot gain any capability.
    pub drop_capabilities: bool,
    /// Capabilities, such as `SETUID`, that the container has only for the guest's own use.
    pub withheld_capabilities: Vec<String>,
}

/// The container's own program, which would be PID 1 under Docker. It is `entrypoint` followed by
/// `command`, and either may be empty.
#[derive(Serialize, Deserialize)]
pub struct StartCommand {
    /// As in a Dockerfile's `ENTRYPOINT`.
    pub entrypoint: Vec<String>,
    /// As in a Dockerfile's `CMD`.
    pub command: Vec<String>,
    /// The folder that it starts in.
    pub folder: String,
}

/// Makes the container's host name resolve. [`Configure`] does so too, but the engine rewrites
/// `/etc/hosts` when the container's network changes.
#[derive(Serialize, Deserialize)]
pub struct NameHost {}

/// Waits until the [`StartCommand`] has set the container up. It is sent before an agent begins.
#[derive(Serialize, Deserialize)]
pub struct AwaitStartUp {}

/// How the wait for a container's start-up ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum StartUp {
    /// The container is set up.
    Done,
    /// The entrypoint has exited with an error.
    Failed,
    /// The entrypoint has not handed over to its command within [`MAX_START_UP`].
    Unfinished,
}

/// Waits for the entrypoint to exit.
#[derive(Serialize, Deserialize)]
pub struct AwaitEntrypoint {
    /// Answer with nothing if it is still running after this long.
    pub limit: Option<Duration>,
}

/// How the entrypoint ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct EntrypointExit {
    /// Its exit code, or 127 if it could not start.
    pub code: i32,
    /// The start and the end of what it printed.
    pub output: String,
    /// How long it ran.
    pub lifetime: Duration,
    /// It had ended when [`AwaitStartUp`] did, so no agent can have caused that.
    pub at_start_up: bool,
}

/// Begins the agent's turn. Processes that start and files that change from now on are attributed
/// to the agent.
#[derive(Serialize, Deserialize)]
pub struct BeginTurn {
    /// The default user for the agent's operations.
    pub user: String,
    /// Environment variables that only the agent's commands get.
    pub env: std::collections::BTreeMap<String, String>,
    /// Record the state of the files that could influence a verifier, for [`EndTurn`] to compare.
    pub watch: bool,
}

/// Kills the commands in flight, and closes every listener and its connections.
#[derive(Serialize, Deserialize)]
pub struct StopCommands {}

/// Removes a file or a folder as root, even while a process writes in it. A volume is left empty.
#[derive(Serialize, Deserialize)]
pub struct Clear {
    /// What to remove.
    pub path: String,
}

/// Ends the agent's turn. Does what [`StopCommands`] does, then reports what the agent left behind.
#[derive(Serialize, Deserialize)]
pub struct EndTurn {
    /// Also kill the processes that the agent left running.
    pub end_leftovers: bool,
}

/// What the agent left behind. Each list holds at most 20 examples.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The command lines of its processes that were still running.
    pub processes: Vec<String>,
    /// What it changed under `/tests`.
    pub test_writes: Vec<String>,
    /// What it changed under `/logs/verifier`.
    pub reward_writes: Vec<String>,
    /// Executables of the image that it replaced, hid or removed.
    pub executables: Vec<String>,
    /// The container's resources by then.
    pub reading: ResourceReading,
}

/// Waits until the disk that holds the container's files is nearly full.
#[derive(Serialize, Deserialize)]
pub struct WatchDisk {
    /// Answer once no more than this many bytes are free, or the free space has risen by as much as
    /// it would have had to fall.
    pub below: u64,
    /// Answer after this long in any case.
    pub within_ms: u32,
    /// The CPUs that the container is due, for [`CpuShare`].
    pub reserved_cpus: f64,
}

/// The container's resources at one moment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ResourceReading {
    /// The free space on the disk that holds the container's files.
    pub free_bytes: u64,
    /// The container's peak memory so far, if the kernel reports it.
    pub peak_memory_bytes: Option<u64>,
    /// The container's CPU time so far, if the kernel reports it.
    pub cpu_seconds: Option<f64>,
    /// The CPU time that it has wanted and got.
    pub cpu_share: CpuShare,
    /// The kernel has killed one of its processes for lack of memory.
    pub killed_for_memory: bool,
    /// A process or a thread has failed to start, because of the limit on them.
    pub refused_a_process: bool,
    /// `/dev/shm` has been seen full.
    pub shm_was_full: bool,
}

/// Totals over the time in which a [`WatchDisk`] was running.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuShare {
    /// The CPU time that its processes were ready to use, up to what the container is due.
    pub wanted_seconds: f64,
    /// The CPU time that they used.
    pub given_seconds: f64,
    /// The whole machine's idle CPU time while they wanted some.
    pub machine_idle_ticks: u64,
    /// The whole machine's CPU time, idle or not, while they wanted some.
    pub machine_ticks: u64,
}

impl Add for CpuShare {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            wanted_seconds: self.wanted_seconds + other.wanted_seconds,
            given_seconds: self.given_seconds + other.given_seconds,
            machine_idle_ticks: self.machine_idle_ticks.saturating_add(other.machine_idle_ticks),
            machine_ticks: self.machine_ticks.saturating_add(other.machine_ticks),
        }
    }
}

impl Sub for CpuShare {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            wanted_seconds: self.wanted_seconds - earlier.wanted_seconds,
            given_seconds: self.given_seconds - earlier.given_seconds,
            machine_idle_ticks: self.machine_idle_ticks.saturating_sub(earlier.machine_idle_ticks),
            machine_ticks: self.machine_ticks.saturating_sub(earlier.machine_ticks),
        }
    }
}

/// Listens on the container's loopback interface, and returns the port.
#[derive(Serialize, Deserialize)]
pub struct Listen {
    /// The port wanted, or 0 for any.
    pub port: u16,
}

/// Waits for a connection to a listener.
#[derive(Serialize, Deserialize)]
pub struct Accept {
    /// The listener's port.
    pub port: u16,
}

/// Opens a connection from inside the container.
#[derive(Serialize, Deserialize)]
pub struct Dial {
    /// Where to.
    pub address: std::net::SocketAddr,
}

/// Waits for bytes from a connection.
#[derive(Serialize, Deserialize)]
pub struct Receive {
    /// The connection.
    pub connection: u64,
}

/// Bytes from a connection.
#[derive(Serialize, Deserialize)]
pub struct Received {
    /// The connection.
    pub connection: u64,
    /// From [`Accept`], any bytes that have already arrived. From [`Receive`], empty data means
    /// that the peer has closed the connection.
    pub data: Data,
}

/// Sends bytes down a connection.
#[derive(Serialize, Deserialize)]
pub struct Transmit {
    /// The connection.
    pub connection: u64,
    /// The bytes. Empty data closes the connection.
    pub data: Data,
}
