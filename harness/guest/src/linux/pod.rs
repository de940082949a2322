//! How the guest gets its stream to drydock in a Kubernetes pod.
//!
//! Neither of the obvious ways works. Whatever PID 1 prints lands in the pod's log, and a process
//! started by `exec` in the same container could be killed by the agent.
//!
//! So the pod has a second container, the *link*. drydock runs [`link`] there with `exec`, and that
//! process passes its standard input and output to the guest over a Unix socket. Both listening
//! sockets close for good before anything else runs in the pod.

use std::fs;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::interfaces;

/// The guest listens here for its stream.
const HANDOVER_SOCKET: &str = "drydock-stream";
/// The link's PID 1 listens here, and exits when the guest disconnects.
const KEEPALIVE_SOCKET: &str = "drydock-lifeline";
/// If drydock has not connected within this time, the guest exits and the pod ends.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(180);
/// The link writes a blank line this often. That shows drydock that the connection still works, and
/// keeps load balancers from closing it as idle.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

/// Copies this program to where the pod's other container finds it.
pub fn install(path: &str) -> io::Result<()> {
    fs::copy(std::env::current_exe()?, path).map(drop)
}

/// Runs as the link's PID 1, and keeps that container alive for as long as the guest lives.
pub fn hold() -> io::Result<()> {
    let (mut guest, _) = listen(KEEPALIVE_SOCKET)?.accept()?;
    guest.read_to_end(&mut Vec::new()).map(drop)
}

/// Passes this process's standard input and output to the guest. If `offline` is set, it first
/// removes the pod's network interfaces.
pub fn link(offline: bool) -> io::Result<()> {
    let guest = connect(HANDOVER_SOCKET)?;
    for name in if offline { interfaces::list()? } else { Vec::new() } {
        interfaces::remove(&name)
            .map_err(|error| io::Error::other(format!("{name} cannot be removed: {error}")))?;
    }
    let input = io::stdin();
    let output = io::stdout();
    let fds = [input.as_fd(), output.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&fds));
    rustix::net::sendmsg(&guest, &[IoSlice::new(&[0])], &mut rights, SendFlags::empty())?;
    // The runtime keeps the stream open only while this process lives.
    guest.set_read_timeout(Some(HEARTBEAT_INTERVAL))?;
    let still_connected = [ErrorKind::WouldBlock, ErrorKind::Interrupted];
    while (&guest).read(&mut [0]).is_err_and(|error| still_connected.contains(&error.kind())) {
        io::stderr().write_all(b"\n")?;
    }
    Ok(())
}

/// Receives the link's stream as this process's standard input and output. The link container exits
/// when the returned sockets are dropped.
pub fn take_stream() -> io::Result<[UnixStream; 2]> {
    let keepalive = connect(KEEPALIVE_SOCKET)?;
    let listener = listen(HANDOVER_SOCKET)?;
    set_socket_timeout(&listener, Timeout::Recv, Some(HANDOVER_TIMEOUT))?;
    let (link, _) = listener.accept()?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(&link, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::empty())?;
    let fds: Vec<OwnedFd> = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
        _ => Vec::new(),
    };
    let [input, output] = fds.as_slice() else {
        return Err(io::Error::other("the link sent no stream"));
    };
    rustix::stdio::dup2_stdin(input)?;
    rustix::stdio::dup2_stdout(output)?;
    Ok([keepalive, link])
}

/// Listens on an abstract socket. Its name belongs to the network namespace, which a pod's
/// containers share.
fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Waits up to a minute for the other container to listen.
fn connect(name: &str) -> io::Result<UnixStream> {
    let address = SocketAddr::from_abstract_name(name)?;
    for _ in 0..6000 {
        match UnixStream::connect_addr(&address) {
            Ok(stream) => return Ok(stream),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    UnixStream::connect_addr(&address)
}
