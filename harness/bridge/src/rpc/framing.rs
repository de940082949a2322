//! Reads and writes messages as lines of JSON.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::Error as _;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Error, ErrorKind, Result};

/// The longest message accepted. Both of a command's output streams fit in it, even as base64.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// How a connection encodes [`crate::Data`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// A string, decoded lossily.
    Text,
    /// `{"base64": "..."}`.
    Base64,
}

impl serde_json::ser::Formatter for Encoding {
    fn write_byte_array<W: ?Sized + Write>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Text => Ok(serde_json::to_writer(out, &String::from_utf8_lossy(bytes))?),
            Self::Base64 => {
                write!(out, r#"{{"base64":"{}"}}"#, Base64Display::new(bytes, &BASE64_STANDARD))
            }
        }
    }
}

/// Encodes a message as one line. The message is taken by value, so that a large one is freed
/// before the line is written.
pub(super) fn encode(message: impl Serialize, encoding: Encoding) -> Result<Vec<u8>> {
    let mut line = Vec::with_capacity(256);
    message
        .serialize(&mut serde_json::Serializer::with_formatter(&mut line, encoding))
        .map_err(|error| Error::new(ErrorKind::Invalid, error))?;
    line.push(b'\n');
    Ok(line)
}

pub(super) async fn write_line(writer: &mut (impl AsyncWrite + Unpin), line: &[u8]) -> Result<()> {
    writer.write_all(line).await.map_err(stream_error)?;
    writer.flush().await.map_err(stream_error)
}

/// The next line that is not blank. The end of the stream is [`ErrorKind::Closed`].
pub(super) async fn read_line(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>> {
    loop {
        let mut line = Vec::new();
        let mut bounded = (&mut *reader).take(MAX_MESSAGE_BYTES as u64 + 1);
        match bounded.read_until(b'\n', &mut line).await.map_err(stream_error)? {
            0 => return Err(Error::new(ErrorKind::Closed, "the stream ended")),
            length if length > MAX_MESSAGE_BYTES => return Err(too_long(ErrorKind::Malformed)),
            _ if line.trim_ascii_start().is_empty() => {}
            // serde would accept an array as a struct, matching its items to the fields in order.
            _ if line.trim_ascii_start().starts_with(b"[") => {
                return Err(malformed(&line, &serde_json::Error::custom("it is an array")));
            }
            _ => return Ok(line),
        }
    }
}

pub(super) fn too_long(kind: ErrorKind) -> Error {
    Error::new(kind, format_args!("a message is over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20))
}

pub(super) fn malformed(line: &[u8], cause: &serde_json::Error) -> Error {
    let start = String::from_utf8_lossy(line[..line.len().min(80)].trim_ascii_end());
    let message = format!("not a JSON-RPC message: {start:?} ({:.200})", cause.to_string());
    Error::new(ErrorKind::Malformed, message)
}

fn stream_error(error: io::Error) -> Error {
    Error::new(ErrorKind::Closed, format_args!("the stream broke: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_array_is_no_message() {
        for line in [r#"[1, "exec", {}]"#, " [0, null, null]"] {
            let error = read_line(&mut line.as_bytes()).await.unwrap_err();
            let message = format!("not a JSON-RPC message: {line:?} (it is an array)");
            assert_eq!(error, Error::new(ErrorKind::Malformed, message));
        }
    }
}
