//! Keeps drydock's stream from the container's commands.
//!
//! The first process holds the stream, and only relays it. It starts the real guest as PID 1 of a new
//! namespace, from which it cannot be seen. That guest's stream is a socket, which cannot be opened
//! through `/proc`.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, exit};
use std::{env, fs, thread};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::thread::{
    CapabilitySet, UnshareFlags, capabilities, remove_capability_from_bounding_set,
    set_capabilities, unshare_unsafe,
};

/// Starts this program again with `arguments`, and carries its stream until it ends.
pub fn relay(arguments: &[&str]) -> io::Result<()> {
    let (from_guest, guest_s_end) = UnixStream::pair()?;
    let to_guest = from_guest.try_clone()?;
    // No thread can start once the namespace has been made.
    let input = own_file(io::stdin())?;
    thread::spawn(move || {
        _ = io::copy(&mut &input, &mut &to_guest);
        to_guest.shutdown(Shutdown::Write)
    });

    unshare(UnshareFlags::NEWPID)?;
    let stream = OwnedFd::from(guest_s_end);
    let mut guest = Command::new(env::current_exe()?)
        .args(arguments)
        .stdin(stream.try_clone()?)
        .stdout(stream)
        .spawn()?;
    _ = io::copy(&mut &from_guest, &mut &own_file(io::stdout())?);
    exit(guest.wait()?.code().unwrap_or(1))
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

/// A standard stream with no buffer before it.
fn own_file(stream: impl std::os::fd::AsFd) -> io::Result<fs::File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

#[expect(unsafe_code)]
fn unshare(namespace: UnshareFlags) -> io::Result<()> {
    // SAFETY: only the flag `FILES` is unsafe, and no caller passes it.
    Ok(unsafe { unshare_unsafe(namespace) }?)
}
