//! A server on loopback for a project's files: over HTTP, and as git repositories.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

pub struct Server {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// For each connection, `git` or the HTTP status that it got.
    log: Vec<&'static str>,
    /// From this many connections on, git's are accepted and never answered.
    stall_from: Option<usize>,
    stalled: Vec<TcpStream>,
}

impl Server {
    pub fn start(root: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (root, state) = (root.clone(), state.clone());
                std::thread::spawn(move || serve(stream, &root, &state));
            }
        });
        server
    }

    pub fn url(&self, scheme: &str, path: &str) -> String {
        format!("{scheme}://127.0.0.1:{}/{path}", self.port)
    }

    /// The connections since the last call.
    pub fn take_log(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.state.lock().unwrap().log)
    }

    pub fn stall_from(&self, connections: Option<usize>) {
        self.state.lock().unwrap().stall_from = connections;
    }

    pub fn has_stalled(&self) -> bool {
        !self.state.lock().unwrap().stalled.is_empty()
    }

    pub fn hang_up(&self) {
        self.state.lock().unwrap().stalled.clear();
    }
}

fn serve(stream: TcpStream, root: &Path, state: &Mutex<State>) {
    let mut first = [0];
    stream.peek(&mut first).unwrap();
    if first == *b"G" {
        return serve_http(stream, root, state);
    }
    {
        let mut state = state.lock().unwrap();
        if state.stall_from.is_some_and(|from| state.log.len() >= from) {
            return state.stalled.push(stream);
        }
        state.log.push("git");
    }
    let mut daemon = Command::new("git");
    daemon.args(["daemon", "--inetd", "--export-all", "--log-destination=none"]);
    daemon.arg(format!("--base-path={}", root.display())).stderr(Stdio::null());
    daemon.stdin(OwnedFd::from(stream.try_clone().unwrap())).stdout(OwnedFd::from(stream));
    daemon.status().unwrap();
}

fn serve_http(mut stream: TcpStream, root: &Path, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = request[0].split([' ', '?']).nth(1).unwrap();
    let file = std::fs::read(root.join(&path[1..])).ok();
    let etag = format!("\"{}\"", drydock_core::digest::of_bytes(file.as_deref().unwrap_or(b"")));
    let (status, body) = match file {
        Some(_) if request.iter().any(|header| header.ends_with(&etag)) => ("304", Vec::new()),
        Some(body) => ("200", body),
        None => ("404", Vec::new()),
    };
    state.lock().unwrap().log.push(status);
    let length = body.len();
    let head = format!("HTTP/1.1 {status} -\r\nETag: {etag}\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
}
