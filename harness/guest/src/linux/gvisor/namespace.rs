//! Keeps drydock's stream from the container's commands.
//!
//! The first process holds the stream, and only relays it. It starts the real guest as PID 1 of a new
//! namespace, from which it cannot be seen. That guest's stream is a socket, which cannot be opened
//! through `/proc`.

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

const BUFFER_BYTES: usize = 256 << 10;

/// Starts this program again with `arguments`, and carries its stream until it ends.
pub fn relay(arguments: &[&str]) -> io::Result<()> {
    // gVisor allows this only while there is one thread, and no thread can start afterwards.
    unshare(UnshareFlags::NEWPID)?;
    let (own_end, guest_s_end) = UnixStream::pair()?;
    let stream = OwnedFd::from(guest_s_end);
    let mut guest = Command::new(env::current_exe()?)
        .args(arguments)
        .stdin(stream.try_clone()?)
        .stdout(stream)
        .spawn()?;
    own_end.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(carry(own_end))?;
    exit(guest.wait()?.code().unwrap_or(1))
}

/// Copies between drydock's stream and the guest's, until either ends.
async fn carry(guest: UnixStream) -> io::Result<()> {
    let (from_guest, mut to_guest) = tokio::net::UnixStream::from_std(guest)?.into_split();
    let (input, mut output) = rpc::stdio().map_err(io::Error::other)?;
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut from_guest = BufReader::with_capacity(BUFFER_BYTES, from_guest);
    tokio::select! {
        copied = copy_buf(&mut input, &mut to_guest) => copied.map(drop),
        copied = copy_buf(&mut from_guest, &mut output) => copied.map(drop),
    }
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
