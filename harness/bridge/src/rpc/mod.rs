//! JSON-RPC 2.0, one message a line. Both peers are untrusted, so every message is bounded.

mod client;
mod framing;
mod server;

use std::os::fd::AsFd;

pub use client::{BufferPermit, Client};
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

/// This process's standard input and output, polled directly: tokio's own go through a thread.
///
/// Engines attach pipes or sockets, and plain reads and writes suit both.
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
