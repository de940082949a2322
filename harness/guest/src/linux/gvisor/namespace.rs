//! Keeps drydock's stream from the container's commands.
//!
//! The first process holds the stream, and only relays it. It starts the real guest as PID 1 of a new
//! namespace, from which it cannot be seen. That guest's stream is a socket, which cannot be opened
//! through `/proc`.
//!
//! gVisor also lets root stop PID 1, which could then watch nothing. So that ends the container.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, exit};
use std::{env, io};

use drydock_bridge::rpc;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::thread::{
    CapabilitySet, UnshareFlags, capabilities, remove_capability_from_bounding_set,
    set_capabilities, unshare_unsafe,
};
use tokio::io::{BufReader, copy_buf};
use tokio::signal::unix::{SignalKind, signal};

const BUFFER_BYTES: usize = 256 << 10;
/// The exit code of a killed PID 1. With 0, drydock would blame the engine for the stream's end.
const KILLED: i32 = 137;

/// Starts this program again with `arguments`, and carries its stream until it ends.
pub fn relay(arguments: &[&str]) -> io::Result<()> {
    // gVisor allows this only while there is one thread, and no thread can start afterwards.
    unshare(UnshareFlags::NEWPID)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let mut stopped_or_ended = signal(SignalKind::child())?;
        let (own_end, guest_s_end) = UnixStream::pair()?;
        let stream = OwnedFd::from(guest_s_end);
        let mut guest = Command::new(env::current_exe()?);
        guest.args(arguments).stdin(stream.try_clone()?).stdout(stream).spawn()?;
        let side = tokio::select! {
            biased;
            _ = stopped_or_ended.recv() => Side::Guest,
            side = carry(own_end) => side?,
        };
        exit(if side == Side::Drydock { 0 } else { KILLED })
    })
}

#[derive(PartialEq)]
enum Side {
    Drydock,
    Guest,
}

/// Copies between drydock's stream and the guest's, and says which of them has ended.
async fn carry(guest: UnixStream) -> io::Result<Side> {
    guest.set_nonblocking(true)?;
    let (from_guest, mut to_guest) = tokio::net::UnixStream::from_std(guest)?.into_split();
    let (input, mut output) = rpc::stdio().map_err(io::Error::other)?;
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut from_guest = BufReader::with_capacity(BUFFER_BYTES, from_guest);
    Ok(tokio::select! {
        copied = copy_buf(&mut input, &mut to_guest) => match copied {
            Ok(_) => Side::Drydock,
            Err(_) => Side::Guest,
        },
        copied = copy_buf(&mut from_guest, &mut output) => match copied {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Side::Drydock,
            _ => Side::Guest,
        },
    })
}

/// Shows the new namespace in `/proc`, and gives up the capability that could undo that.
pub fn enter() -> io::Result<()> {
    unshare(UnshareFlags::NEWNS)?;
    unmount("/proc", UnmountFlags::DETACH)?;
    mount("proc", "/proc", "proc", MountFlags::NOEXEC, None)?;

    remove_capability_from_bounding_set(CapabilitySet::SYS_ADMIN)?;
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(CapabilitySet::SYS_ADMIN);
    }
    Ok(set_capabilities(None, sets)?)
}

#[expect(unsafe_code)]
fn unshare(namespace: UnshareFlags) -> io::Result<()> {
    // SAFETY: only the flag `FILES` is unsafe, and no caller passes it.
    Ok(unsafe { unshare_unsafe(namespace) }?)
}
