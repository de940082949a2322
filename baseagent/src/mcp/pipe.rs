//! Byte streams into the environment: to a process there, or to a port that only it can reach.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use drydock_bridge::{Environment, Exec, Kill, Read, Spawn, Write};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::workspace::lock;

const BUFFER_BYTES: usize = 64 << 10;
const STDERR_TAIL_BYTES: usize = 1_000;
/// A script that connects its standard input and output to a TCP port. It uses bash's `/dev/tcp`,
/// or `nc` if the shell is not bash.
const RELAY: &str = r#"[ -n "$BASH_VERSION" ] || exec nc "$RELAY_HOST" "$RELAY_PORT"
exec 3<>"/dev/tcp/$RELAY_HOST/$RELAY_PORT" || exit
cat <&0 >&3 &
cat <&3
kill $!"#;

/// Opens streams into the environment for one server.
#[derive(Clone)]
pub(super) struct Pipes {
    pub environment: Environment,
    /// The last bytes that the processes wrote to standard error, for use in an error message.
    pub stderr: Arc<Mutex<Vec<u8>>>,
}

impl Pipes {
    /// Runs `exec` with `stream` as its input and output, until either side closes.
    pub async fn attach(self, exec: Exec, stream: impl AsyncRead + AsyncWrite) {
        let Self { environment, stderr } = self;
        let handle = match environment.call(Spawn(exec)).await {
            Ok(handle) => handle,
            Err(error) => {
                *lock(&stderr) = error.message.into();
                return;
            }
        };
        let (mut reader, mut writer) = tokio::io::split(stream);
        let to_process = async {
            let mut buffer = vec![0; BUFFER_BYTES];
            while let Ok(length @ 1..) = reader.read(&mut buffer).await {
                // A write fails if the process has exited. `from_process` then reads the rest.
                let write = Write { handle, data: buffer[..length].into(), close: false };
                _ = environment.call(write).await;
            }
        };
        let from_process = async {
            while let Ok(output) = environment.call(Read { handle, ..Read::default() }).await {
                keep_tail(&mut lock(&stderr), &output.stderr);
                if writer.write_all(&output.stdout).await.is_err() || output.exit_code.is_some() {
                    break;
                }
            }
        };
        tokio::select! { () = to_process => {}, () = from_process => {} }
        _ = environment.call(Kill { handle }).await;
    }

    /// Creates a private Unix socket on the agent's side, and returns its path. Each connection to
    /// it is relayed to `host` and `port` from inside the environment. The socket lasts until
    /// `tasks` is dropped.
    pub fn tunnel(self, host: &str, port: u16, tasks: &mut JoinSet<()>) -> io::Result<PathBuf> {
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(owner_only).tempdir()?;
        let path = folder.path().join("mcp");
        let listener = UnixListener::bind(&path)?;
        let env = [("RELAY_HOST".into(), host.into()), ("RELAY_PORT".into(), port.to_string())];
        let relay = Exec { env: env.into(), ..Exec::new(RELAY) };
        tasks.spawn(async move {
            let _folder = folder;
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(self.clone().attach(relay.clone(), stream));
            }
        });
        Ok(path)
    }
}

fn keep_tail(kept: &mut Vec<u8>, bytes: &[u8]) {
    kept.extend_from_slice(bytes);
    kept.drain(..kept.len().saturating_sub(STDERR_TAIL_BYTES));
}
