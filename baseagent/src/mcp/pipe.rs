//! Byte streams into the environment: to a process there, or to a port that only it can reach.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use drydock_bridge::{Environment, Exec, Kill, Read, Spawn, Write};
use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::UnixListener,
    task::JoinSet,
};

use crate::workspace::lock;

const BUFFER_BYTES: usize = 64 << 10;
const KEPT_ERROR_BYTES: usize = 1_000;
/// Joins standard input and output to a TCP port, with whichever of bash and nc there is.
const RELAY: &str = r#"[ -n "$BASH_VERSION" ] || exec nc "$RELAY_HOST" "$RELAY_PORT"
exec 3<>"/dev/tcp/$RELAY_HOST/$RELAY_PORT" || exit
cat <&0 >&3 &
cat <&3
kill $!"#;

/// The end of what a process wrote to standard error.
pub(super) type Complaints = Arc<Mutex<Vec<u8>>>;

/// Runs `exec` with `stream` as its input and output, until either side closes.
pub(super) async fn attach(
    environment: Environment,
    exec: Exec,
    stream: impl AsyncRead + AsyncWrite,
    complaints: Complaints,
) {
    let handle = match environment.call(Spawn(exec)).await {
        Ok(handle) => handle,
        Err(error) => return *lock(&complaints) = error.message.into(),
    };
    let (mut reader, mut writer) = tokio::io::split(stream);
    let inward = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let Ok(length @ 1..) = reader.read(&mut buffer).await {
            // If it has exited, the other direction finds out why.
            _ = environment
                .call(Write { handle, data: buffer[..length].into(), close: false })
                .await;
        }
    };
    let outward = async {
        while let Ok(output) = environment.call(Read { handle, ..Read::default() }).await {
            keep_tail(&complaints, &output.stderr);
            if writer.write_all(&output.stdout).await.is_err() || output.exit_code.is_some() {
                break;
            }
        }
    };
    tokio::select! { () = inward => {}, () = outward => {} }
    _ = environment.call(Kill { handle }).await;
}

fn keep_tail(complaints: &Complaints, bytes: &[u8]) {
    let mut kept = lock(complaints);
    kept.extend_from_slice(bytes);
    let excess = kept.len().saturating_sub(KEPT_ERROR_BYTES);
    kept.drain(..excess);
}

/// A private Unix socket on the agent's side whose connections come out at `host` and `port` as
/// the environment sees them. It lasts as long as the task put in `tasks`.
pub(super) fn tunnel(
    environment: Environment,
    (host, port): (&str, u16),
    complaints: Complaints,
    tasks: &mut JoinSet<()>,
) -> std::io::Result<PathBuf> {
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder: TempDir = tempfile::Builder::new().permissions(owner_only).tempdir()?;
    let path = folder.path().join("mcp");
    let listener = UnixListener::bind(&path)?;
    let env = [("RELAY_HOST".into(), host.into()), ("RELAY_PORT".into(), port.to_string())];
    let relay = Exec { env: env.into(), ..Exec::new(RELAY) };
    tasks.spawn(async move {
        let _folder = folder;
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(attach(environment.clone(), relay.clone(), stream, complaints.clone()));
        }
    });
    Ok(path)
}
