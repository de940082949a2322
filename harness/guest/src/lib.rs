//! The methods that the guest offers to drydock alone, beside the bridge's operations.

use drydock_bridge::{Data, Defaults};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A method of the guest: its parameters are `Self`.
pub trait GuestMethod: Serialize + DeserializeOwned {
    /// Its name on the wire.
    const METHOD: &str;
    /// Its result.
    type Output: Serialize + DeserializeOwned + Send + 'static;
}

macro_rules! controls {
    ($($method:literal: $name:ident -> $output:ty,)*) => {$(
        impl GuestMethod for $name {
            const METHOD: &str = $method;
            type Output = $output;
        }
    )*};
}

controls! {
    "guest.interfaces": Interfaces -> Vec<String>,
    "guest.configure": Configure -> (),
    "guest.admit": BeginTurn -> (),
    "guest.halt": StopCommands -> (),
    "guest.settle": EndTurn -> Findings,
    "guest.watch_disk": WatchDisk -> ResourceReading,
    "guest.listen": Listen -> u16,
    "guest.accept": Accept -> Received,
    "guest.receive": Receive -> Received,
    "guest.send": Transmit -> (),
}

/// Names the network interfaces that lead out of the container.
#[derive(Serialize, Deserialize)]
pub struct Interfaces {}

/// Sets the container up. It comes once, and before any method that runs something.
#[derive(Default, Serialize, Deserialize)]
pub struct Configure {
    /// The working directory, user and variables of commands.
    pub defaults: Defaults,
    /// Folders to make if they are missing, open to every user.
    pub folders: Vec<String>,
    /// A program to start and leave running.
    pub entrypoint: Vec<String>,
    /// Put every capability out of reach of the guest's children.
    pub drop_capabilities: bool,
}

/// Marks the agent's arrival: what starts or changes from here on is the agent's doing.
#[derive(Serialize, Deserialize)]
pub struct BeginTurn {
    /// Who the agent acts as.
    pub user: String,
    /// Variables for the agent's commands alone.
    pub env: std::collections::BTreeMap<String, String>,
    /// Note the state of what could sway a verifier, for [`EndTurn`] to compare.
    pub watch: bool,
}

/// Ends the commands in flight, and closes any listener.
#[derive(Serialize, Deserialize)]
pub struct StopCommands {}

/// Marks the agent's departure: does what [`StopCommands`] does, and looks at what is left.
#[derive(Serialize, Deserialize)]
pub struct EndTurn {
    /// Also end the processes that it left running.
    pub end_leftovers: bool,
}

/// What the agent left behind.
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
    /// The container's peak memory so far, where the kernel tells.
    pub peak_memory_bytes: Option<u64>,
    /// The container's CPU time so far, where the kernel tells.
    pub cpu_seconds: Option<f64>,
}

/// Waits for the disk under the container to fill.
#[derive(Serialize, Deserialize)]
pub struct WatchDisk {
    /// Answer once no more than this many bytes are free.
    pub below: u64,
    /// Answer after this long in any case.
    pub within_ms: u32,
}

/// How things stood when a [`WatchDisk`] ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ResourceReading {
    /// On the disk under the container.
    pub free_bytes: u64,
    /// As in [`Findings`], which a container that is lost never gives.
    pub peak_memory_bytes: Option<u64>,
    /// Likewise.
    pub cpu_seconds: Option<f64>,
}

/// Listens on the container's loopback, and gives the port.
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
    /// From [`Accept`], what had arrived already. From [`Receive`], nothing means the end.
    pub data: Data,
}

/// Sends bytes down a connection.
#[derive(Serialize, Deserialize)]
pub struct Transmit {
    /// The connection.
    pub connection: u64,
    /// The bytes. None closes the connection.
    pub data: Data,
}
