//! Helpers for the targets that speak the bridge's protocol.

use std::collections::BTreeMap;

use drydock_bridge::{Entry, Kind};
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, DuplexStream};

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime").block_on(work)
}

/// A stream that gives `bytes` in chunks of `size + 1`, once `ready` has completed, and then ends.
pub fn in_chunks(bytes: &[u8], size: u8, ready: impl Future + Send + 'static) -> DuplexStream {
    let (reader, mut writer) = tokio::io::duplex(usize::from(size) + 1);
    let bytes = bytes.to_vec();
    tokio::spawn(async move {
        ready.await;
        writer.write_all(&bytes).await
    });
    reader
}

/// A message's members, parsed without the code under test.
pub type Message = BTreeMap<String, Box<RawValue>>;

/// The lines of a stream that are not blank, up to the first that is not a JSON object. `None` if
/// it holds serde_json's reserved key, which cannot be read this way.
pub fn messages(stream: &[u8]) -> Option<Vec<Message>> {
    let text = String::from_utf8_lossy(stream);
    let lines = text.split('\n').filter(|line| !line.trim_ascii().is_empty());
    let messages = lines.map_while(|line| serde_json::from_str(line).ok());
    (!text.contains("$serde_json")).then(|| messages.collect())
}

/// The JSON of a member, which is `null` if it is missing.
pub fn member<'a>(message: &'a Message, name: &str) -> &'a str {
    message.get(name).map_or("null", |value| value.get())
}

pub fn entry(path: String, kind: Kind, mode: u32, target: Option<String>) -> Entry {
    let (size, inode, modified_ns, changed_ns, observed_ns) = Default::default();
    Entry { path, kind, size, mode, inode, modified_ns, changed_ns, observed_ns, target }
}
