//! How the guest gets its stream in a Kubernetes pod.
//!
//! What PID 1 prints lands in the pod's log, and what `exec` starts could be killed by the agent.
//! So drydock runs `exec` in a second container, the link, and that process hands its standard
//! input and output to the guest. Both sockets close for good before anything else runs in the pod.

use std::{
    fs,
    io::{
        self,
        ErrorKind::{Interrupted, WouldBlock},
        IoSlice, IoSliceMut, Read, Write,
    },
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    time::Duration,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
    sockopt::{Timeout, set_socket_timeout},
};

use super::interfaces;

/// The guest listens here for its stream.
const STREAM: &str = "drydock-stream";
/// The link's PID 1 listens here, and lasts as long as the guest stays connected.
const LIFELINE: &str = "drydock-lifeline";
/// A pod whose drydock has not come by now ends by itself.
const ABANDONED_AFTER: Duration = Duration::from_secs(180);
/// The link writes a blank line this often, which shows drydock that the whole way is open, and
/// keeps load balancers from closing it.
const BEAT: Duration = Duration::from_secs(10);

/// Copies this program to where the pod's other container finds it.
pub fn install(path: &str) -> io::Result<()> {
    fs::copy(std::env::current_exe()?, path).map(drop)
}

/// The link's PID 1.
pub fn hold() -> io::Result<()> {
    let (mut guest, _) = UnixListener::bind_addr(&address(LIFELINE)?)?.accept()?;
    guest.read_to_end(&mut Vec::new()).map(drop)
}

/// Takes the pod off the network if it is to be `offline`, and hands over the stream.
pub fn link(offline: bool) -> io::Result<()> {
    let guest = connect(STREAM)?;
    for name in if offline { interfaces::live()? } else { Vec::new() } {
        interfaces::remove(&name)
            .map_err(|error| io::Error::other(format!("{name} cannot be removed: {error}")))?;
    }
    let (input, output) = (io::stdin(), io::stdout());
    let ends = [input.as_fd(), output.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&ends));
    rustix::net::sendmsg(&guest, &[IoSlice::new(&[0])], &mut rights, SendFlags::empty())?;
    // The runtime keeps the stream open only while this process lives.
    guest.set_read_timeout(Some(BEAT))?;
    while (&guest)
        .read(&mut [0])
        .is_err_and(|error| matches!(error.kind(), WouldBlock | Interrupted))
    {
        io::stderr().write_all(b"\n")?;
    }
    Ok(())
}

/// Makes the link's stream this process's own. The link lasts until the result is dropped.
pub fn take_stream() -> io::Result<[UnixStream; 2]> {
    let lifeline = connect(LIFELINE)?;
    let listener = UnixListener::bind_addr(&address(STREAM)?)?;
    set_socket_timeout(&listener, Timeout::Recv, Some(ABANDONED_AFTER))?;
    let (link, _) = listener.accept()?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(&link, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::empty())?;
    let ends: Vec<OwnedFd> = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(ends)) => ends.collect(),
        _ => Vec::new(),
    };
    let [input, output] = ends.as_slice() else {
        return Err(io::Error::other("the link sent no stream"));
    };
    rustix::stdio::dup2_stdin(input)?;
    rustix::stdio::dup2_stdout(output)?;
    Ok([lifeline, link])
}

/// Abstract names belong to the network namespace, which a pod's containers share.
fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

/// Waits up to a minute for the other container to listen.
fn connect(name: &str) -> io::Result<UnixStream> {
    let address = address(name)?;
    for _ in 0..6000 {
        match UnixStream::connect_addr(&address) {
            Ok(stream) => return Ok(stream),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    UnixStream::connect_addr(&address)
}
