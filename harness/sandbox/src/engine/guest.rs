//! The guest program, which every engine copies into its containers and runs as PID 1.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use drydock_bridge::rpc;
use drydock_core::awake;
use drydock_guest::{Configure, GuestMethod};

use super::timeout::engine_timeout;

/// The guest for each architecture. One that this build does not carry is empty.
static EMBEDDED: [(&str, &[u8]); 2] = [
    ("amd64", include_bytes!(concat!(env!("OUT_DIR"), "/guest-x86_64"))),
    ("arm64", include_bytes!(concat!(env!("OUT_DIR"), "/guest-aarch64"))),
];
/// Where the guest is mounted in a container.
pub(crate) const FOLDER: &str = "/.drydock";
pub(crate) const PROGRAM: &str = "/.drydock/guest";
/// The Linux capabilities that the guest needs to serve an unprivileged agent. The agent's
/// processes get none of them.
pub(crate) const CAPABILITIES: [&str; 7] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETPCAP", "SETUID"];

pub(crate) struct Program {
    bytes: Cow<'static, [u8]>,
    /// A checksum, which differs from one build to the next.
    pub(crate) version: String,
}

/// This program's architecture, as images spell it.
pub(crate) fn own_architecture() -> String {
    std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64")
}

impl Program {
    pub(crate) fn for_architecture(architecture: &str) -> Result<Self> {
        let embedded =
            EMBEDDED.iter().find(|(name, bytes)| *name == architecture && !bytes.is_empty());
        let bytes = match (std::env::var_os("DRYDOCK_GUEST"), embedded) {
            (Some(path), _) => {
                Cow::Owned(fs_err::read(path).context("DRYDOCK_GUEST names no guest")?)
            }
            (None, Some((_, bytes))) => Cow::Borrowed(*bytes),
            (None, None) => bail!(
                "the engine runs {architecture}, for which this drydock carries no guest; install a \
                 release, or set DRYDOCK_GUEST to a drydock-guest built for {architecture}"
            ),
        };
        let mut checksum = flate2::Crc::new();
        checksum.update(&bytes);
        Ok(Self { version: format!("{:08x}{:x}", checksum.sum(), bytes.len()), bytes })
    }

    /// A tar archive of the one file `guest`.
    pub(crate) fn archive(&self) -> Result<Vec<u8>> {
        let mut header = tar::Header::new_gnu();
        header.set_size(self.bytes.len() as u64);
        header.set_mode(0o755);
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_data(&mut header, "guest", &*self.bytes)?;
        Ok(archive.into_inner()?)
    }
}

/// Sets up the container at the other end of `client`.
pub(crate) async fn configure(client: &rpc::Client, configure: &Configure) -> Result<()> {
    let configured =
        awake::timeout(engine_timeout(), client.call(Configure::METHOD, configure)).await;
    configured
        .context("the container does not answer")?
        .context("the container could not be set up")
}
