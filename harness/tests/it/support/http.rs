//! One of drydock's servers as it runs, and requests that reach it exactly as they are written.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::Project;

/// No more of an answer is read.
pub const MAX_ANSWER_BYTES: u64 = 8 << 20;

pub struct Server {
    pub process: Child,
    /// Such as `127.0.0.1:40000`.
    pub host: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Server {
    /// The viewer of `folder`.
    pub fn start(project: &Project, folder: &str) -> Self {
        Self::of(&mut project.command(&format!("view {folder} --listen 0")))
    }

    /// Starts a command that prints its address.
    pub fn of(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        let mut url = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        let host = url.strip_prefix("http://").and_then(|it| it.strip_suffix("/\n"));
        Self { host: host.expect("it prints its address").to_owned(), process }
    }

    /// Ends it as `kill -9` does.
    pub fn kill(mut self) {
        self.process.kill().unwrap();
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    /// `head` is the request's lines, without the empty one that ends them.
    pub fn send(&self, head: &str) -> Answer {
        Answer::read(self.begin(head))
    }

    /// Like [`Self::send`], but the body is still to be written, and the answer to be read.
    pub fn begin(&self, head: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let head = format!("{}\r\nConnection: close\r\n\r\n", head.replace('\n', "\r\n"));
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(&format!("GET {path} HTTP/1.1\nHost: {}", self.host))
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        self.get(path).is(200).json()
    }
}

impl Drop for Server {
    /// A server that is asked to stop removes its containers.
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        }
        drop(self.process.wait());
    }
}

impl Answer {
    pub fn read(stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        stream.take(MAX_ANSWER_BYTES).read_to_end(&mut bytes).unwrap();
        let end = bytes.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        let head = String::from_utf8_lossy(&bytes[..end]).into_owned();
        Self { status: head[9..12].parse().unwrap(), head, body: bytes.split_off(end + 4) }
    }

    #[track_caller]
    pub fn is(&self, status: u16) -> &Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("no JSON: {}", self.text()))
    }

    pub fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_default()
    }
}
