//! A proxy between one drydock and its engine, which a test can tell to fail.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::support::{Project, wait_until};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Open,
    /// Hangs up on every new connection.
    Down,
    /// Takes connections, and passes nothing on.
    Hung,
    /// Cuts the first connection on which the engine has sent this many bytes, and is open again.
    CutAfter(usize),
    /// Answers a request that has this text as an engine with a full disk does.
    FullFor(&'static str),
}

#[derive(Default)]
struct Shared {
    mode: Mutex<Mode>,
    changed: Condvar,
    streams: Mutex<Vec<UnixStream>>,
}

pub struct Proxy {
    folder: tempfile::TempDir,
    shared: Arc<Shared>,
}

impl Proxy {
    /// A proxy to the engine that the other tests use.
    pub fn start() -> Self {
        let ask = ["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"];
        let host = String::from_utf8(Command::new("docker").args(ask).output().unwrap().stdout);
        Self::to(host.unwrap().trim().strip_prefix("unix://").expect("a local engine").into())
    }

    /// As with systemd's socket, a connection waits for an engine that is restarting.
    pub fn to(engine: PathBuf) -> Self {
        let proxy = Self { folder: tempfile::tempdir().unwrap(), shared: Arc::default() };
        let (listener, shared) =
            (UnixListener::bind(proxy.socket()).unwrap(), proxy.shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (shared, engine) = (shared.clone(), engine.clone());
                thread::spawn(move || shared.serve(&client, &engine));
            }
        });
        proxy
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("engine")
    }

    pub fn host(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// The project's job, through this proxy.
    pub fn job(&self, project: &Project, flags: &str) -> Command {
        let mut command = project.job(flags);
        command.env("DOCKER_HOST", self.host());
        command
    }

    pub fn set(&self, mode: Mode) {
        *self.shared.mode.lock().unwrap() = mode;
        self.shared.changed.notify_all();
    }

    /// Ends every open connection.
    pub fn cut(&self) {
        for stream in self.shared.streams.lock().unwrap().drain(..) {
            drop(stream.shutdown(Shutdown::Both));
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Mode::Down);
        self.cut();
    }
}

impl Shared {
    fn serve(&self, client: &UnixStream, engine: &Path) {
        let mut server = None;
        wait_until("the engine is up", || {
            *self.mode.lock().unwrap() == Mode::Down || {
                server = UnixStream::connect(engine).ok();
                server.is_some()
            }
        });
        let Some(server) = &server else { return };
        self.streams.lock().unwrap().extend([client, server].map(|it| it.try_clone().unwrap()));
        thread::scope(|scope| {
            scope.spawn(|| self.forward(client, server, false));
            self.forward(server, client, true);
        });
    }

    fn forward(&self, mut from: &UnixStream, mut to: &UnixStream, is_answer: bool) {
        let (mut buffer, mut forwarded) = (vec![0; 1 << 20], 0);
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            drop(self.changed.wait_while(self.mode.lock().unwrap(), |mode| *mode == Mode::Hung));
            let mode = *self.mode.lock().unwrap();
            if let (Mode::FullFor(text), false) = (mode, is_answer)
                && String::from_utf8_lossy(&buffer[..length]).contains(text)
            {
                let body = r#"{"message": "mkdir /var/lib/docker/x: no space left on device"}"#;
                let head = format!("connection: close\r\ncontent-length: {}", body.len());
                drop(write!(from, "HTTP/1.1 500 Error\r\n{head}\r\n\r\n{body}"));
                break;
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                break;
            }
            forwarded += length;
            let mut mode = self.mode.lock().unwrap();
            if is_answer && matches!(*mode, Mode::CutAfter(bytes) if forwarded >= bytes) {
                *mode = Mode::Open;
                break;
            }
        }
        if is_answer {
            // The engine's side must end too. Docker hangs on a stream that is open and never read.
            drop((to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both)));
        } else {
            drop(to.shutdown(Shutdown::Write));
        }
    }
}
