//! JSON-RPC 2.0 with one message on each line. Neither peer is trusted, so every message has a size
//! limit.

mod client;
mod framing;
mod server;

use std::os::fd::AsFd;

pub use client::{BufferPermit, CallResult, Client};
pub use framing::{Encoding, MAX_MESSAGE_BYTES};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
pub use server::{Service, serve};
use tokio::net::unix::pipe;

use crate::{Error, ErrorKind, Result};

/// Reads a method's parameters.
pub fn params<T: DeserializeOwned>(method: &str, params: &RawValue) -> Result<T> {
    serde_json::from_str(params.get()).map_err(|error| {
        Error::new(ErrorKind::Invalid, format_args!("{method}: {:.500}", error.to_string()))
    })
}

/// This process's standard input and output as non-blocking pipes. tokio's own `stdin` and `stdout`
/// are slower, since they go through a thread.
///
/// A container engine may attach sockets instead of pipes. Plain reads and writes work on both, so
/// the file type is not checked.
pub fn stdio() -> Result<(pipe::Receiver, pipe::Sender)> {
    let open = || {
        let input = std::io::stdin().as_fd().try_clone_to_owned()?;
        let output = std::io::stdout().as_fd().try_clone_to_owned()?;
        rustix::io::ioctl_fionbio(&input, true)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let reader = pipe::Receiver::from_owned_fd_unchecked(input)?;
        Ok((reader, pipe::Sender::from_owned_fd_unchecked(output)?))
    };
    open().map_err(|error| Error::io("standard input and output must be pipes", &error))
}
